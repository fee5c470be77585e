import pytest

from failgraph import Conflict, Failgraph, InvalidInput, NotFound
from failgraph.diagnosis.report import render_text
from tests.builders import call, make_run, say, user
from tests.made_up import guessed, lines, passed, silent, timed_out
from tests.stored import all_nodes, assert_whole


def test_failed_runs_are_diagnosed_and_grouped_by_cause(graph, store_location):
    result = graph.ingest([passed(1), guessed(2), guessed(3), timed_out(4), silent(5)])

    assert [run.external_id for run in result.runs] == ["r1", "r2", "r3", "r4", "r5"]
    fine, first, second, timeout, unexplained = (run.diagnosis for run in result.runs)
    assert fine is None
    assert (first.step, first.category, first.source) == (3, "invented_information", "rules")
    assert first.pattern_id == second.pattern_id != timeout.pattern_id
    assert (unexplained.category, unexplained.pattern_id) == ("inconclusive", None)
    assert [run.external_id for run in graph.runs.list(unexplained=True).runs] == ["r5"]
    assert graph.runs.list(pattern_id=first.pattern_id).total == 2
    assert_whole(store_location)


def test_another_service_finds_what_the_first_stored(graph, store_location):
    stored = graph.ingest([passed(1), guessed(2), guessed(3)]).runs[1]

    with Failgraph(store_location) as other:
        [result] = other.triage(guessed(9)).results

    assert result.known
    assert (result.matches[0].pattern_id, result.matches[0].step) == (stored.diagnosis.pattern_id, 3)


def test_sending_runs_again_changes_nothing(graph, store_location):
    runs = [passed(1), guessed(2), guessed(3, id=None), guessed(3, id=None)]
    first = graph.ingest(lines(runs))
    before = all_nodes(store_location)

    again = graph.ingest(lines(runs))

    assert [run.status for run in first.runs] == ["created"] * 4
    assert [run.status for run in again.runs] == ["unchanged"] * 4
    assert [run.diagnosis for run in again.runs] == [run.diagnosis for run in first.runs]
    assert all_nodes(store_location) == before


def test_triage_diagnose_and_audit_store_nothing(graph, store_location):
    graph.ingest([passed(1), guessed(2)])
    before = all_nodes(store_location)

    graph.triage(timed_out(3))
    graph.triage_text("booking not found")
    assert graph.diagnose(timed_out(3)).reports[0].diagnosis.category == "system_failure"
    assert graph.audit(timed_out(3)).audits[0].score < 1

    assert all_nodes(store_location) == before


def test_one_id_in_two_releases_is_two_runs(embedded):
    embedded.ingest([passed(1), passed(1, release="1.1")])

    assert embedded.stats().runs == 2
    with pytest.raises(Conflict, match="several runs"):
        embedded.runs.get("r1")


def test_an_outcome_and_a_diagnosis_can_come_later(graph, store_location):
    bare = silent(1) | {"outcome": "unknown"}
    assert graph.ingest(bare).runs[0].diagnosis is None

    assert graph.ingest(silent(1)).runs[0].diagnosis.source == "rules"
    [labelled] = graph.ingest(silent(1, diagnosis={"key": "k", "root_cause": "It did not check."})).runs

    assert (labelled.status, labelled.diagnosis.source) == ("updated", "imported")
    assert graph.ingest(bare).runs[0].status == "unchanged"
    assert (graph.stats().runs, graph.stats().failed, graph.stats().unexplained) == (1, 1, 0)
    assert_whole(store_location)


def test_a_run_that_extends_a_stored_one_replaces_it(embedded):
    whole = passed(1)
    start = whole | {"messages": whole["messages"][:4], "outcome": "unknown"}

    statuses = [embedded.ingest(run).runs[0].status for run in (start, whole, start)]

    assert statuses == ["created", "updated", "unchanged"]
    assert len(embedded.runs.get("r1").steps) == len(whole["messages"])


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (timed_out(1), "step 2 differs"),
        (guessed(1) | {"outcome": "success"}, "its outcome"),
        (
            guessed(
                1,
                messages=[
                    *guessed(1)["messages"][:4],
                    {"role": "Critic", "content": "Sorry, I could not cancel it."},
                ],
            ),
            "step 5",
        ),
    ],
)
def test_any_other_change_is_a_conflict_that_stops_no_other_run(embedded, changed, cause):
    embedded.ingest(guessed(1))

    result = embedded.ingest(lines([changed, passed(2)]))

    assert [run.external_id for run in result.runs] == ["r2"]
    [error] = result.errors
    assert (error.reason, "line 1" in error.place, cause in error.detail) == ("conflict", True, True)
    assert embedded.runs.get("r1").outcome == "failure"


def test_a_proof_marks_a_run_without_an_outcome_until_one_comes(embedded, tmp_path):
    stopped = timed_out(1)
    stopped["messages"].pop()
    [run, fine] = embedded.ingest([stopped, passed(2)], outcome="unknown").runs
    assert (run.inferred_failure, run.diagnosis.category) == (True, "system_failure")
    assert (fine.inferred_failure, fine.diagnosis) == (False, None)

    after = embedded.runs.set_outcome("r1", "success").run

    assert (after.inferred_failure, after.diagnosis, embedded.stats().failed) == (False, None, 0)
    assert_whole(tmp_path / "store")


def test_a_templated_prompt_is_one_config_and_a_changed_limit_is_another(embedded):
    prompts = [
        "Today is 2026-03-01. The guest is U48213. Refund up to 50 euros.",
        "Today is 2026-03-02. The guest is U77120. Refund up to 50 euros.",
        "Today is 2026-03-02. The guest is U77120. Refund up to 80 euros.",
    ]
    runs = embedded.ingest([passed(number, prompt=prompt) for number, prompt in enumerate(prompts)]).runs

    assert runs[0].config_id == runs[1].config_id != runs[2].config_id


def test_runs_left_waiting_are_finished_by_sending_them_again(embedded):
    assert embedded.ingest(guessed(1), wait=False).runs[0].pending
    assert embedded.stats().pending == 1

    [run] = embedded.ingest(guessed(1)).runs

    assert (run.status, run.pending, run.diagnosis.step) == ("unchanged", False, 3)


def test_the_validation_log_reads_back(graph):
    graph.ingest(guessed(1))

    log = graph.runs.log("r1")

    assert {entry.status for entry in log.evaluations} == {"violated"} and log.passed["arguments_are_json"]
    assert 3 in {violation.step for violation in log.violations}
    assert set(log.constraints) == {entry.constraint_id for entry in log.evaluations}


def test_a_switched_off_constraint_stops_firing(embedded):
    [cited] = embedded.ingest(guessed(1)).runs[0].diagnosis.constraint_ids[:1]

    listed = embedded.agents.switch_constraint("hotel", cited, enabled=False)
    embedded.ingest(guessed(2))

    [usage] = [usage for usage in listed.constraints if usage.constraint.id == cited]
    assert (usage.enabled, usage.fired_on_failed, usage.failed_runs) == (False, 1, 1)
    assert cited not in {violation.constraint_id for violation in embedded.runs.get("r2").violations}
    with pytest.raises(NotFound):
        embedded.agents.switch_constraint("hotel", "no-such-rule", enabled=False)


def test_a_bad_setting_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("FAILGRAPH_MIN_RUNS", "many")

    with pytest.raises(InvalidInput, match="FAILGRAPH_MIN_RUNS"):
        Failgraph(tmp_path)


def test_a_success_flag_is_an_outcome_and_an_unused_diagnosis_is_noted(embedded):
    flagged = guessed(1, outcome=None, success=False)
    failed, labelled = embedded.ingest([flagged, passed(2, diagnosis={"root_cause": "Slow."})]).runs

    assert failed.outcome == "failure"
    assert (labelled.diagnosis, labelled.notes) == (
        None,
        ["Its diagnosis is not used, since its outcome is success."],
    )


def test_diagnose_holds_a_run_with_only_a_hint_to_be_suspected(embedded):
    def cancels(request, booking, **facts):
        return make_run(user(request), call("cancel", {"booking_id": booking}), say("Cancelled."), **facts)

    embedded.ingest([cancels(f"Drop BK-700{n}.", f"BK-700{n}", outcome="success") for n in range(10, 30)])
    run = cancels("Cancel my stay.", "BK-80001")
    [report] = embedded.diagnose(run).reports

    assert report.diagnosis is None and "suspected" in render_text(report)
    assert embedded.diagnose(run, outcome="failure").reports[0].diagnosis.certainty == "explained"


def test_runs_that_the_caller_built_with_no_id_are_each_stored_once(embedded):
    runs = [make_run(user(text), say("No.")) for text in ("One?", "Two?", "Two?")]
    assert {run.status for run in embedded.ingest(runs).runs} == {"created"}
    assert {run.status for run in embedded.ingest(runs).runs} == {"unchanged"}
    assert embedded.stats().runs == 3


def test_runs_that_arrive_unflagged_for_a_candidate_are_told_that_they_raise_no_alert(embedded):
    [flagged] = embedded.ingest(passed(1), candidate=True).runs
    [unflagged] = embedded.ingest(passed(2), wait=False).runs
    embedded.releases.ship("hotel", "1.0")
    [shipped] = embedded.ingest(passed(3)).runs

    assert ["no alert" in " ".join(run.notes) for run in (flagged, unflagged, shipped)] == [
        False,
        True,
        False,
    ]
