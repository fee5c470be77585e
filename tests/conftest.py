import os
from contextlib import closing

import pytest

from failgraph.memory.stores import open_store


@pytest.fixture(autouse=True)
def _no_user_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("FAILGRAPH_") and not name.startswith("FAILGRAPH_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture(params=["sqlite"])
def store_location(request, tmp_path):
    return str(tmp_path / "store")


@pytest.fixture
def store(store_location):
    with closing(open_store(store_location)) as opened:
        yield opened


@pytest.fixture
def sqlite_store(tmp_path):
    with closing(open_store(str(tmp_path / "sqlite-store"))) as opened:
        yield opened
