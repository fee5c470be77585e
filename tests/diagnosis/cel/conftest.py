import pytest

from failgraph.diagnosis.cel import CelSandbox


@pytest.fixture(scope="module")
def sandbox():
    sandbox = CelSandbox()
    yield sandbox
    sandbox.close()
