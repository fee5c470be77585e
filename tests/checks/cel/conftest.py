import pytest

from failgraph.checks.cel import CelSandbox


@pytest.fixture(scope="module")
def sandbox():
    sandbox = CelSandbox()
    yield sandbox
    sandbox.close()
