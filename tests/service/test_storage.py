"""What is kept of a run, and how it is found again."""

from collections import Counter

import pytest

from failgraph import Failgraph
from failgraph.analysis import Analysis
from failgraph.storage import Store
from failgraph.storage.models import Prompt, ToolSet
from tests.made_up import PROMPT, guessed, passed, silent, timed_out
from tests.stored import all_nodes

TOOLS = [{"type": "function", "function": {"name": "find_booking", "description": "Find a booking."}}]


@pytest.mark.parametrize("run", [passed(1), guessed(1), guessed(1, outcome="unknown")])
def test_one_run_is_analysed_once_and_commits_twice(embedded, monkeypatch, run):
    embedded.ingest([passed(2), guessed(3)])
    calls = Counter()
    for owner, name in ((Analysis, "__init__"), (Store, "write")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=real, **k: calls.update([f.__name__]) or f(*a, **k))

    [stored] = embedded.ingest(run).runs

    assert not stored.pending
    assert calls == {"__init__": 1, "write": 2}


def test_a_prompt_and_tools_are_kept_once_and_go_with_their_last_run(graph, store_location):
    def kept():
        nodes = all_nodes(store_location)
        return sorted(prompt.texts for prompt in nodes[Prompt]), len(nodes[ToolSet])

    graph.ingest([passed(1, tools=TOOLS), passed(2, tools=TOOLS), passed(3, prompt="Mine.")])
    assert kept() == ([["Mine."], [PROMPT]], 1)

    graph.runs.delete("r1")
    graph.runs.delete("r3")
    assert kept() == ([[PROMPT]], 1)
    left = graph.runs.get("r2")
    assert (left.steps[0].content, left.tools[0].description) == (PROMPT, "Find a booking.")

    graph.runs.delete("r2")
    assert kept() == ([], 0)


def test_runs_are_found_by_id_session_task_or_words(graph, store_location):
    def found(text, **filters):
        return {run.external_id for run in graph.runs.list(search=text, **filters).runs}

    first, *_ = graph.ingest(
        [passed(1, task="cancel 7", session="s-1"), timed_out(2, session="s-1"), silent(3, agent="spa")]
    ).runs
    with Failgraph(store_location, team="another") as other:
        other.ingest(silent(4))

    assert found(first.id) == found("r1") == found("cancel 7") == found("BK-70001") == {"r1"}
    assert found("s-1") == {"r1", "r2"}
    assert found("ROOMS timed") == {"r2"}
    assert found("breakfast?") == {"r3"}
    assert found("breakfast", agent="hotel") == found("rooms breakfast") == found('" OR *') == set()

    graph.runs.delete("r2")
    graph.ingest(silent(3, agent="spa", tags={"plan": "gold"}))
    assert (found("rooms"), found("gold breakfast")) == (set(), {"r3"})


def test_the_failed_filter_takes_in_inferred_failures(graph):
    graph.ingest(
        [passed(1), silent(2), silent(3, outcome="unknown", diagnosis={"root_cause": "It guessed."})]
    )

    listed = graph.runs.list(failed=True).runs

    assert {(run.external_id, run.request) for run in listed} == {
        ("r2", "Is breakfast good?"),
        ("r3", "Is breakfast good?"),
    }
