import pytest

from tests.memory.releases.shipping import Shop


@pytest.fixture
def shop(sqlite_store):
    return Shop(sqlite_store)
