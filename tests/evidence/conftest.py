import secrets

import pytest

from tests.fakes import FakeArtifactory, serving
from tests.servers import docker_registry, s3_client, seaweedfs


@pytest.fixture(scope="module")
def s3_endpoint():
    """Stopped with each module, since an idle SeaweedFS sometimes spins a core."""
    with seaweedfs() as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint):
    s3_client(s3_endpoint).create_bucket(Bucket=(name := f"b{secrets.token_hex(6)}"))
    return name


@pytest.fixture(scope="session")
def oci_host():
    with docker_registry() as host:
        yield host


@pytest.fixture
def artifactory():
    with serving(fake := FakeArtifactory()) as fake.host:
        yield fake
