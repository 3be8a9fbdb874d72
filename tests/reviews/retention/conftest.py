import pytest

from tests.reviews.retention.officers import Officers


@pytest.fixture
def officers(portal):
    return Officers(portal)
