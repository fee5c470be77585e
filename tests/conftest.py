"""Stores for every test.

`-m "not neo4j"` leaves out the tests that need Neo4j. They start one from Maven's jars, unless
FAILGRAPH_TEST_NEO4J_URL names a running one without a password. Each test wipes that database.
"""

import os
from contextlib import closing

import pytest

from failgraph.storage import open_store
from tests.neo4j.server import Neo4jServer, missing_tools, wipe

pytest_plugins = ["tests.fixtures"]


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and parallel workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None


def pytest_itemcollected(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}
    if names & {"neo4j", "neo4j_url", "neo4j_server"}:
        item.add_marker("neo4j")
        item.add_marker(pytest.mark.xdist_group("neo4j"))  # so that one server starts, and warms up


@pytest.fixture(scope="session", autouse=True)
def _no_user_settings():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("COLUMNS", raising=False)  # parallel workers inherit one that readline sets
        for name in list(os.environ):
            if name.startswith("FAILGRAPH_") and not name.startswith("FAILGRAPH_TEST_"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def _own_neo4j(tmp_path_factory):
    if reason := missing_tools():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    server = Neo4jServer(tmp_path_factory.mktemp("neo4j"))
    yield server
    server.kill()


@pytest.fixture
def neo4j_server(_own_neo4j):
    """An empty Neo4j that the test may stop, kill and start. It is never the one in the setting."""
    _own_neo4j.start()
    wipe(_own_neo4j.url)
    return _own_neo4j


@pytest.fixture
def neo4j_url(request):
    """The URL of an empty Neo4j."""
    if url := os.environ.get("FAILGRAPH_TEST_NEO4J_URL"):
        wipe(url)
        return url
    return request.getfixturevalue("neo4j_server").url


@pytest.fixture(params=["sqlite", "neo4j"])
def store_location(request, tmp_path):
    """The location of an empty store of each sort."""
    return request.getfixturevalue("neo4j_url") if request.param == "neo4j" else str(tmp_path / "store")


@pytest.fixture
def store(store_location):
    with closing(open_store(store_location)) as opened:
        yield opened


@pytest.fixture
def sqlite_store(tmp_path):
    with closing(open_store(str(tmp_path / "sqlite-store"))) as opened:
        yield opened
