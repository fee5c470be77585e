"""The service and its server, with and without a scripted LLM."""

import pytest

from failgraph import Failgraph
from tests.scripted_llm import ScriptedLlm
from tests.servers import serving


@pytest.fixture
def graph(store_location):
    """The service on each sort of store."""
    with Failgraph(store_location) as service:
        yield service


@pytest.fixture
def embedded(tmp_path):
    """The service on the embedded store alone, for behaviour that the store has no part in."""
    with Failgraph(tmp_path / "store") as service:
        yield service


@pytest.fixture
def http(tmp_path):
    """A client of a server on the embedded store."""
    with serving(tmp_path / "store") as client:
        yield client


@pytest.fixture
def llm(monkeypatch):
    """Services and servers that start after this fixture use its scripted model."""
    with ScriptedLlm() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server
