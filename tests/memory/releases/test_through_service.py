"""What needs real runs in the store, and not their counts alone."""

import json

import pytest

from failgraph import Failgraph
from tests.shared_data import SHARED_DATA, needs_shared_data


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}


def run(number, failed):
    call = {"id": "c1", "type": "function", "function": {"name": "cancel_table", "arguments": "{}"}}
    return {
        "id": f"run-{number}",
        "agent": "host",
        "release": "1.0",
        "outcome": "failure" if failed else "success",
        "tools": [tool("book_table"), tool("cancel_table")],
        "messages": [
            {"role": "user", "content": "Change my booking."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "done"},
            {"role": "assistant", "content": "It is cancelled."},
        ],
        "diagnosis": {"key": "cancelled", "step": 2, "root_cause": "It cancelled."} if failed else None,
    }


@pytest.fixture
def graph(tmp_path):
    with Failgraph(tmp_path / "store") as opened:
        yield opened


def test_a_risk_has_example_runs_and_goes_with_the_tool_at_its_critical_step(graph):
    stored = graph.ingest([run(number, failed=number < 2) for number in range(5)]).runs
    (risk,) = graph.releases.risk("host", tools=[tool("cancel_table")]).risks
    assert set(risk.example_runs) == {each.id for each in stored[:2]}
    assert graph.releases.risk("host", tools=[tool("book_table")]).risks == []


@needs_shared_data
def test_a_real_rerun_passes_without_labels(graph):
    paths = sorted((SHARED_DATA / "airline").glob("1.0.[01].jsonl"))
    graph.ingest(paths)
    agent = json.loads(paths[0].read_bytes().splitlines()[0])["agent"]
    assert graph.releases.regressions(agent, "1.0.1").verdict == "pass"
