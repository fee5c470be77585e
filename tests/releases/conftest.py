import pytest

from tests.releases.shipping import Shop


@pytest.fixture
def shop(sqlite_store):
    return Shop(sqlite_store)
