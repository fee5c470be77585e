"""Stores for every test.

Tests run on SQLite. Those that use a `postgres` or `neo4j` fixture get that marker, and start a real server.
FAILGRAPH_TEST_POSTGRES_URL and FAILGRAPH_TEST_NEO4J_URL name running ones instead, which each test wipes.
"""

import os
from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import create_engine

from failgraph.storage import open_store
from tests.neo4j.server import Neo4jServer, missing_tools, wipe
from tests.postgres import server as postgres

pytest_plugins = ["tests.fixtures"]


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes hold the time, and parallel workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None


def pytest_itemcollected(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}
    for server in ("neo4j", "postgres"):
        if names & {server, f"{server}_url", f"{server}_server"}:
            item.add_marker(server)
            item.add_marker(pytest.mark.xdist_group("servers"))  # so that one of each starts


@pytest.fixture(scope="session", autouse=True)
def _no_user_settings():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("COLUMNS", raising=False)  # parallel workers inherit one that readline sets
        for name in list(os.environ):
            if name.startswith("FAILGRAPH_") and not name.startswith("FAILGRAPH_TEST_"):
                patch.delenv(name)
        yield


class _CompiledStatements(dict):
    """SQLAlchemy's key opens with the engine's own dialect object, which this leaves out."""

    def get(self, key):
        return super().get(key[1:])

    def __setitem__(self, key, compiled):
        super().__setitem__(key[1:], compiled)


@pytest.fixture(scope="session", autouse=True)
def _compile_once():
    """Each new SQLite store would otherwise spend half a second on the same statements."""
    shared = partial(create_engine, execution_options={"compiled_cache": _CompiledStatements()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("failgraph.storage.sqlite.create_engine", shared)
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


@pytest.fixture(scope="session")
def _own_postgres():
    if reason := postgres.missing_tools():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with closing(postgres.PostgresServer()) as server:
        yield server


@pytest.fixture
def postgres_server(_own_postgres):
    """An empty PostgreSQL that the test may stop, kill and start. It is never the one in the setting."""
    _own_postgres.start()
    postgres.wipe(_own_postgres.url)
    return _own_postgres


@pytest.fixture
def postgres_url(request):
    """The URL of an empty PostgreSQL database."""
    if url := os.environ.get("FAILGRAPH_TEST_POSTGRES_URL"):
        postgres.wipe(url)
        return url
    return request.getfixturevalue("postgres_server").url


@pytest.fixture
def store_location(request, tmp_path):
    """The location of an empty store: a folder, and for a test marked `on_both_databases` also a URL."""
    on_postgres = getattr(request, "param", None) == "postgres"
    return request.getfixturevalue("postgres_url") if on_postgres else str(tmp_path / "store")


@pytest.fixture
def store(store_location):
    with closing(open_store(store_location)) as opened:
        yield opened


@pytest.fixture
def sqlite_store(tmp_path):
    with closing(open_store(str(tmp_path / "sqlite-store"))) as opened:
        yield opened
