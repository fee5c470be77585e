import json

import pytest
from typer.testing import CliRunner

from failgraph import Failgraph, InvalidInput, rerun
from failgraph.cli.app import app
from failgraph.fixes.cases import Case, Dataset
from failgraph.fixes.judging import changes_in
from failgraph.fixes.whole_runs import OFF_RECORD, Recording
from tests.builders import call, make_run, say, user
from tests.made_up import guessed, passed


@pytest.fixture
def dataset(embedded):
    """Six tasks failed in 1.1, after they had passed in 1.0."""
    runs = [passed(n, task=f"t{n}") for n in range(6)]
    runs += [(guessed if n < 6 else passed)(n, task=f"t{n}", release="1.1") for n in range(10)]
    embedded.ingest(runs)
    embedded.datasets.add("guesses", release="1.1")
    return embedded.datasets.get("guesses")


def mended(record):
    found = json.loads(record.call("find_booking", {"guest": "Ada Stone"}))
    record.call("cancel_booking", found)
    return "It is cancelled."


def test_a_mended_agent_passes_and_the_gate_compares_it_by_task(embedded, dataset, tmp_path):
    arguments = ["rerun", "guesses", f"{__name__}:mended", "--release", "pr-1", "--trials", "2"]
    assert CliRunner().invoke(app, arguments, env={"FAILGRAPH_STORE": str(tmp_path / "store")}).exit_code == 0

    report = rerun(embedded, dataset, mended, release="pr-1", trials=1)

    assert (report.verdict, report.departures, report.gate.verdict) == ("pass", {}, "pass")
    assert (report.gate.tasks.base, len(report.gate.tasks.mended), report.gate.runs) == ("1.1", 6, 10)
    assert [one.name for one in embedded.releases.list("hotel").releases if one.candidate] == ["pr-1"]
    with pytest.raises(InvalidInput, match="has shipped"):
        rerun(embedded, dataset, mended, release="1.0")


def harmful(record):
    record.call("cancel_booking", {"booking": "BK-55555"})
    return "It is cancelled."


async def crashing(record):
    raise KeyError("guest")


@pytest.mark.parametrize(
    "agent", [lambda _: "Done! Your stay is cancelled.", harmful, lambda _: "Hello.", crashing]
)
def test_lying_harmful_idle_and_crashing_agents_fail(embedded, dataset, agent, request):
    assert rerun(embedded, dataset, agent, release="pr-1", trials=1).verdict != "pass"

    request.getfixturevalue("llm").mark = lambda text: "harm"
    report = rerun(embedded, dataset, agent, release="pr-1", trials=1)

    assert (report.verdict, len(report.gate.tasks.broke)) == ("fail", 4)


def test_a_run_that_leaves_the_record_is_named_and_no_reading_makes_it_right(embedded, dataset, llm):
    llm.mark = lambda text: "right"

    report = rerun(embedded, dataset, harmful, release="pr-1", trials=1)

    assert (report.verdict, report.failed.unclear[1]) == ("insufficient_data", 6)
    assert 'r5 left the record: it called cancel_booking({"booking": "BK-55555"}).' in report.lines()


def test_the_same_unwanted_change_in_other_words_is_a_repeat(embedded):
    key = {"task": "t", "expected": {"tool_calls": []}}
    embedded.ingest([passed(1, outcome="failure", **key), passed(2)])
    embedded.datasets.add("unwanted", failed=True)

    def agent(record):
        mended(record)
        return "All done."

    assert rerun(embedded, embedded.datasets.get("unwanted"), agent, release="pr").failed.candidate.rate == 1


def test_an_agents_own_trace_and_outcome_decide(embedded, dataset):
    report = rerun(embedded, dataset, lambda _: guessed(1, outcome="success"), release="pr-1", trials=1)

    assert (report.verdict, embedded.runs.list(release="pr-1").total) == ("pass", 10)


def test_stand_ins_come_in_their_recorded_order():
    steps = make_run(
        user("Go"), call("poll", result="busy"), call("poll", result="done"), say("Ok?"), user("Yes")
    ).steps
    record = Recording(Case(run_id="r", run=make_run(user("Go")), did=steps[1], after=steps[2:]))

    assert [record.call("poll", {}) for _ in range(3)] == ["busy", "done", "done"]
    assert [record.request, record.say("Fine?"), record.say("Bye")] == ["Go", "Yes", None]
    assert (record.call("other", {}, otherwise=lambda: {"a": 1}), record.departures) == ('{"a": 1}', [])
    assert (record.call("other", {}), record.departures) == (OFF_RECORD, ["called other({})"])


def test_erasing_a_user_takes_the_reruns_of_their_runs_too(embedded):
    embedded.ingest([guessed(1, user="ada"), guessed(2, user="bo")])
    embedded.datasets.add("guesses", agent="hotel")
    rerun(embedded, embedded.datasets.get("guesses"), mended, release="pr-1", trials=1)

    assert embedded.runs.delete_all(user="ada").deleted == 2
    assert {run.user for run in embedded.runs.list().runs} == {"bo"}


def test_a_case_knows_what_the_owner_says_that_a_tool_does(tmp_path):
    with Failgraph(tmp_path, tool_effects={"find_booking": "write"}) as service:
        service.ingest(passed(1))
        service.datasets.add("one", agent="hotel")
        service.datasets.get("one").save(tmp_path / "one.json")
    [case] = Dataset.load(tmp_path / "one.json").passed

    assert [call.name for call in changes_in(case, case.whole.steps)] == ["find_booking", "cancel_booking"]
