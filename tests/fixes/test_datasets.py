import runpy

import pytest
from typer.testing import CliRunner

import failgraph
from failgraph import Client, InvalidInput, NotFound, replay
from failgraph.cli.app import app
from tests.fixes.conftest import CURED, PROMPT, hotel_model
from tests.made_up import guessed, passed, silent, timed_out


def test_cases_stop_before_the_mistake_and_before_the_same_call_in_passed_runs(graph, teach):
    graph.datasets.add("guesses", pattern_id=teach(graph), runs=3, passed=5)

    cases = graph.datasets.get("guesses")

    assert [(len(case.run.steps), case.did.index, len(case.after)) for case in cases.failed] == [
        (2, 3, 2)
    ] * 3
    assert [(case.did.index, case.did.tool_calls[0].name) for case in cases.passed] == [
        (5, "cancel_booking")
    ] * 5


def test_runs_are_chosen_by_filter_or_one_at_a_time_and_leave_when_deleted(http):
    with Client(str(http.base_url)) as client:
        client.ingest([silent(1), guessed(2), timed_out(3), passed(4), passed(5)])
        client.ingest(guessed(6, release="pr"), candidate=True)
        first = client.datasets.add("a/b c", unexplained=True, passed=1)
        client.datasets.add("a/b c", run_ids=["r3", "r1"], passed=1)
        client.runs.delete("r1")
        dataset = client.datasets.get("a/b c")

        assert (first.failed, first.passed, client.datasets.add("all").failed) == (1, 1, 2)
        assert ([(case.name, case.whole_only) for case in dataset.failed], len(dataset.passed)) == (
            [("r3", True)],
            1,
        )
        assert dataset.notes == ["It has lost 1 run to deletion or pruning."]
        assert [one.name for one in client.datasets.delete("a/b c").datasets] == ["all"]
        with pytest.raises(NotFound, match="no run meets"):
            client.datasets.add("none", agent="other")
        with pytest.raises(InvalidInput, match="not both"):
            client.datasets.add("both", run_ids=["r2"], failed=True)


def test_one_command_writes_a_test_that_needs_no_store(embedded, teach, tmp_path, monkeypatch):
    prompt, test = tmp_path / "my prompt.txt", tmp_path / "tests" / "test_guesses.py"
    prompt.write_text(CURED)
    arguments = ["datasets", "save", teach(embedded), str(test), "--prompt", str(prompt)]

    first, again = (
        CliRunner().invoke(app, arguments, env={"FAILGRAPH_STORE": str(tmp_path / "store")}) for _ in "12"
    )

    assert (first.exit_code, "exists" in str(again.exception)) == (0, True)
    monkeypatch.setattr(
        failgraph, "replay", lambda *a, **k: replay(*a, **k, respond=hotel_model), raising=False
    )
    written = runpy.run_path(str(test))["test_the_failure_is_gone"]
    written()
    prompt.write_text(PROMPT)
    with pytest.raises(AssertionError, match="repeats in 100%"):
        written()
