"""Passed runs as the twins of stored failures."""

import pytest

from failgraph import Failgraph
from failgraph.service.ingest import cases
from tests.builders import call, make_run, say, user
from tests.stored import assert_whole


def booking(name, nights, outcome, task="extend", room="R-20417"):
    return make_run(
        user(f"Please extend my stay in room {room} by two nights."),
        call("get_room", {"room_id": room}),
        call("update_stay", {"room_id": room, "nights": nights}),
        say("Anything else?"),
        external_id=name,
        agent="hotel",
        release="1.0",
        task=task,
        outcome=outcome,
    )


@pytest.mark.parametrize(("task", "against"), [("extend", "task"), (None, "request")])
def test_a_twin_that_arrives_later_improves_the_diagnosis(graph, store_location, task, against):
    [before] = graph.ingest(booking("bad", 3, "failure", task)).runs
    [twin] = graph.ingest(booking("good", 2, "success", task)).runs

    after = graph.runs.get("bad")

    assert (before.diagnosis.certainty, after.diagnosis.certainty) == ("likely_step", "symptom")
    assert after.diagnosis.pattern_title == "Calls update_stay with the wrong values"
    assert (after.diagnosis.contrast.against, after.diagnosis.contrast.twin_id) == (against, twin.id)
    assert_whole(store_location)


def test_a_twin_that_turns_out_to_have_failed_is_no_longer_quoted(embedded):
    embedded.ingest([booking("good", 2, "success"), booking("bad", 3, "failure")])
    embedded.patterns.update(embedded.runs.get("bad").diagnosis.pattern_id, title="Wrong nights")

    embedded.reviews.overrule("good", "failure")

    found = embedded.runs.get("bad").diagnosis
    assert (found.certainty, found.contrast) == ("likely_step", None) and "passed run" not in found.root_cause


def test_requests_that_share_a_long_template_are_not_one_task(embedded):
    template = "".join(
        f"Rule {n}: guests of wing {n} are greeted by name and offered tea. " for n in range(60)
    )

    def stay(ask, *calls, outcome):
        look = call("get_room", {"room_id": "R-20417"})
        return make_run(
            user(f"{template}{ask} R-20417."),
            look,
            *calls,
            say("Anything else?"),
            outcome=outcome,
            external_id=outcome,
        )

    embedded.ingest(stay("Tell me the price of", outcome="success"))
    [failed] = embedded.ingest(
        stay("Give up my booking of", call("cancel_stay", {"room_id": "R-20417"}), outcome="failure")
    ).runs

    assert (failed.diagnosis.contrast, failed.diagnosis.certainty) == (None, "likely_step")


def test_further_twins_cost_no_further_work(embedded, monkeypatch):
    embedded.ingest([booking("bad", 3, "failure"), booking("a", 2, "success"), booking("b", 2, "success")])
    monkeypatch.setattr(cases, "outline_of", pytest.fail)

    embedded.ingest(booking("c", 2, "success"))

    assert embedded.runs.get("bad").history == []


def test_a_later_twin_leaves_a_persons_diagnosis_alone(embedded):
    embedded.ingest(booking("bad", 3, "failure"))
    embedded.runs.correct("bad", root_cause="The guest was misheard.", step=2)

    embedded.ingest(booking("good", 2, "success"))

    assert embedded.runs.get("bad").diagnosis.root_cause == "The guest was misheard."


def test_a_later_twin_takes_no_run_from_a_pattern_with_a_fix(embedded):
    failed = booking("bad", 3, "failure")
    failed.steps[2].content, failed.steps[2].is_error = "Error: invalid room", True
    pattern_id = embedded.ingest(failed).runs[0].diagnosis.pattern_id
    embedded.fixes.record(pattern_id, description="Check the room.", agent="hotel", release="1.1")

    embedded.ingest(booking("good", 2, "success"))

    diagnosis = embedded.runs.get("bad").diagnosis
    assert (diagnosis.pattern_id, diagnosis.contrast.arguments) == (pattern_id, ["nights"])


def test_a_run_is_shown_beside_its_twin_until_that_is_deleted(graph):
    graph.ingest([booking("good", 2, "success"), booking("bad", 3, "failure")])

    aligned = graph.runs.contrast("bad")
    graph.runs.delete("good")

    assert (aligned.twin_external_id, aligned.same_task, aligned.step) == ("good", True, 4)
    assert [row.match for row in aligned.rows] == ["messages", "same", "differs", "messages"]
    assert graph.runs.contrast("bad").rows == []
    assert '"nights": 2' not in graph.runs.get("bad").diagnosis.contrast.passed.summary


def test_twins_never_cross_teams(tmp_path):
    with Failgraph(tmp_path, team="a") as one, Failgraph(tmp_path, team="b") as other:
        one.ingest(booking("good", 2, "success"))
        assert other.ingest(booking("bad", 3, "failure")).runs[0].diagnosis.contrast is None


def test_a_healthy_run_gets_no_diagnosis_unless_it_is_said_to_have_failed(embedded):
    run = booking("new", 2, "unknown")

    assert embedded.diagnose(run).reports[0].diagnosis is None
    assert embedded.diagnose(run, outcome="failure").reports[0].diagnosis.certainty == "likely_step"


def test_a_symptom_stays_one_until_someone_names_a_cause(embedded):
    embedded.ingest([booking("good", 2, "success"), *(booking(name, 3, "failure") for name in "abc")])
    pattern_id = embedded.runs.get("a").diagnosis.pattern_id

    embedded.runs.correct("a", category="misread_tool_output")
    embedded.runs.correct("b", pattern_id=pattern_id)
    [repeat] = embedded.ingest(booking("d", 3, "failure")).runs

    assert (repeat.diagnosis.source, repeat.diagnosis.certainty) == ("memory", "symptom")
    assert embedded.patterns.get(pattern_id).certainty == "symptom"

    embedded.patterns.update(pattern_id, muted=True)  # which keeps a corrected run in it
    embedded.runs.correct("c", root_cause="It counts the night of arrival too.")
    for pattern in (embedded.patterns.get(pattern_id), embedded.patterns.get(pattern_id, agent="hotel")):
        assert (pattern.certainty, pattern.root_cause) == ("explained", "It counts the night of arrival too.")
