import pytest

from tests.evidence.collector.conftest import laptop  # noqa: F401
from tests.reviews.branches import Project


@pytest.fixture
def project(portal, laptop):  # noqa: F811
    return Project(portal, laptop)
