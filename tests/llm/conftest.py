import os

import pytest

from failgraph.checks.cel import CelSandbox
from failgraph.llm import LlmClient, Session
from tests.scripted_llm import ScriptedLlm


class Account(dict):
    """The cached replies, and in `paid` the calls that reached the model."""

    cached, cache = dict.get, dict.__setitem__

    def __init__(self):
        self.paid = []

    def reserve(self):
        return "call"

    def settle(self, call_id, completion):
        self.paid += [completion] * bool(completion)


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
def account():
    return Account()


@pytest.fixture
def open_session(llm, account):
    """Opens a session on a new client, with these settings."""
    clients = []

    def open_session(**settings):
        clients.append(LlmClient(llm.settings(**settings)))
        return Session(clients[-1], account)

    yield open_session
    for client in clients:
        client.close()
