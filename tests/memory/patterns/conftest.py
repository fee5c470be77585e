import pytest


@pytest.fixture
def tx(store):
    with store.write() as writer:
        yield writer
