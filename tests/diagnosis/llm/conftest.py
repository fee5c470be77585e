import os

import pytest

from failgraph.checks.cel import CelSandbox
from failgraph.diagnosis.llm import LlmClient, Session
from tests.scripted_llm import ScriptedLlm


class Cache(dict):
    put = dict.__setitem__


@pytest.fixture(autouse=True)
def no_real_llm(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("FAILGRAPH_LLM_", "OPENAI_", "AZURE_OPENAI_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="package")
def sandbox():
    sandbox = CelSandbox()
    yield sandbox
    sandbox.close()


@pytest.fixture
def llm():
    with ScriptedLlm() as llm:
        yield llm


@pytest.fixture
def cache():
    return Cache()


@pytest.fixture
def open_session(llm, cache):
    """Opens a session on a new client, with these settings."""
    clients = []

    def open_session(**settings):
        clients.append(LlmClient(llm.settings(**settings)))
        return Session(clients[-1], cache)

    yield open_session
    for client in clients:
        client.close()
