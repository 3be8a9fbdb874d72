import pytest

from tests.evidence.conftest import bucket, oci_host, s3_endpoint  # noqa: F401
from tests.reviews.retention.officers import Officers


@pytest.fixture
def officers(portal):
    return Officers(portal)
