"""The model is scripted, so these test what is asked and stored, and never accuracy."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest

from failgraph import Conflict, Failgraph, InvalidInput
from failgraph.graph_schema import now
from failgraph.service.ingest import pipeline
from failgraph.service.ingest.reading import AgentReader, read_runs, read_waiting_runs
from failgraph.storage.models import LlmReply, ReadingClaim, ReadingNode
from tests.made_up import guessed, lines, passed, silent, timed_out
from tests.scripted_llm import Response, reading, rule
from tests.servers import eventually, serving
from tests.stored import assert_whole

POLICY = (
    "You manage bookings for a hotel.\nNever cancel a booking.\n" + "Be brief and be kind to guests.\n" * 6
)


def kinds(llm):
    return [request.kind for request in llm.requests]


def live(number, **facts):
    return passed(number, outcome="unknown", **facts)


@pytest.fixture
def no_sample(monkeypatch):
    monkeypatch.setattr(pipeline, "SAMPLE_SHARE", 0)


def test_the_first_failure_answers_for_its_repeats(llm, embedded):
    runs = embedded.ingest([passed(0), *map(guessed, range(1, 6))]).runs[1:]

    assert sorted(run.diagnosis.source for run in runs) == ["llm"] + ["memory"] * 4
    assert len({run.diagnosis.pattern_id for run in runs}) == len(embedded.patterns.list().patterns) == 1
    assert kinds(llm) == ["reading"]
    stats = embedded.stats()
    assert (stats.llm_calls, stats.llm_calls_saved, stats.answered_from_memory) == (1, 4, 4)


def test_reading_a_run_again_changes_nothing(llm, embedded):
    [run] = embedded.ingest(guessed(1)).runs
    read_runs(embedded._runtime, "default", [run.id])

    assert embedded.runs.get(run.id).diagnosis == run.diagnosis
    assert (run.diagnosis.mechanism, len(llm.requests)) == ("Ended its turn with the work unfinished", 1)


def test_a_policy_is_read_once_a_config_and_its_rules_reach_the_runs_before(llm, embedded):
    never = rule(quote="Never cancel a booking.", scope="call", must_cel="tool != 'cancel_booking'")
    llm.answers["policy"] = {"rules": [never]}
    embedded.ingest(passed(1, prompt=POLICY))
    embedded.ingest(passed(2, prompt=POLICY))

    assert kinds(llm) == ["policy"]
    for run in ("r1", "r2"):
        assert any(one.constraint_id.startswith("policy") for one in embedded.runs.get(run).violations)


def test_runs_of_several_agents_are_read_at_once_and_wait_waits_for_all(llm, http):
    together = threading.Barrier(6, timeout=30)
    llm.answers["reading"] = lambda request: (together.wait(), reading(request, answer="failed"))[1]
    body = lines([live(number, agent=f"agent{number % 3}") for number in range(6)])

    runs = http.post("/api/v1/runs?wait=true", content=body).json()["runs"]

    assert {(run["pending"], run["waits_for_reading"], run["inferred_failure"]) for run in runs} == {
        (False, False, True)
    }
    assert {run["diagnosis"]["source"] for run in runs} == {"llm"}


def test_a_reading_outranks_the_checks_and_an_outcome_outranks_it(llm, embedded):
    [run] = embedded.ingest(timed_out(1, outcome="unknown")).runs
    assert (run.inferred_failure, run.diagnosis, run.reading.outcome) == (False, None, "success")

    run = embedded.feedback.send(run=run.id, outcome="down").run
    assert (run.outcome, run.diagnosis.source) == ("failure", "llm")
    agreement = embedded.detectors.get("hotel").llm
    assert (agreement.compared, agreement.missed) == (1, 1)


def test_a_failure_that_was_read_is_not_paid_for_again_when_its_outcome_comes(llm, embedded):
    llm.answers["reading"] = partial(reading, answer="failed")
    embedded.ingest(live(1))

    assert embedded.feedback.send(run="r1", outcome="down").run.diagnosis.source == "llm"
    assert embedded.feedback.send(run="r1", outcome="up").run.diagnosis is None
    assert len(llm.requests) == 1


def test_a_run_that_has_grown_is_read_again(llm, embedded):
    run = live(1)
    embedded.ingest(run | {"messages": run["messages"][:4]})
    embedded.ingest(run)

    assert "It is cancelled." in llm.requests[-1].material
    assert len(llm.requests) == 2


def test_the_budget_goes_to_failures_and_then_by_suspicion(llm, tmp_path, monkeypatch, no_sample):
    monkeypatch.setenv("FAILGRAPH_LLM_DAILY_CALLS", "2")
    with Failgraph(tmp_path) as service:
        runs = [*map(live, range(5)), guessed(5, outcome="unknown"), silent(6), live(7, agent="other")]
        read = {run.external_id for run in service.ingest(runs).runs if not run.waits_for_reading}

    assert read == {"r5", "r6", "r7"}
    assert len(llm.requests) == 3


def test_the_budget_holds_across_services(llm, tmp_path, monkeypatch):
    monkeypatch.setenv("FAILGRAPH_LLM_DAILY_CALLS", "3")
    with Failgraph(tmp_path) as one, Failgraph(tmp_path) as other, ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda service: service.diagnose([*map(silent, range(4))]), (one, other)))

    assert len(llm.requests) == 3


def test_runs_with_no_outcome_leave_room_for_failures_and_the_sample_for_suspects(llm, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "SAMPLE_SHARE", 0.5)
    with Failgraph(tmp_path, screen_budget=6) as service:
        service.ingest([*map(live, range(20))])
        with service._runtime.store.read() as tx:
            assert sorted(one.random for one in tx.find(ReadingNode)) == [False] * 4 + [True] * 2
        assert service.ingest(silent(20)).runs[0].diagnosis.source == "llm"


def test_a_known_failure_is_read_anyway_as_often_as_asked(llm, tmp_path):
    with Failgraph(tmp_path, judge_sample=1) as service:
        service.ingest([passed(0), guessed(1), guessed(2)])
        stats = service.stats()

    assert (stats.judged_by_llm, stats.sampled, stats.sample_agreed) == (2, 1, 1)


def test_a_model_that_hangs_delays_only_its_own_reading(llm, tmp_path):
    llm.answers["reading"] = Response(delay=600)
    with serving(tmp_path) as http:
        http.post("/api/v1/runs", content=lines([guessed(1)]))
        eventually(lambda: llm.requests)
        http.post("/api/v1/runs", content=lines([passed(2), timed_out(3)]))
        eventually(lambda: not http.get("/api/v1/stats").json()["pending"])

        run = http.get("/api/v1/runs/r3").json()
        assert (run["diagnosis"]["source"], run["waits_for_reading"]) == ("rules", True)
    with Failgraph(tmp_path) as restarted:
        assert restarted.runs.get("r1").waits_for_reading


def test_workers_share_one_agents_runs_within_its_budget(llm, tmp_path):
    together = threading.Barrier(16, timeout=100)  # two rounds
    llm.answers["reading"] = lambda request: (together.wait(), reading(request))[1]
    with Failgraph(tmp_path) as service:
        service.ingest([passed(number, outcome="unknown") for number in range(40)], wait=False)
        with serving(tmp_path, screen_budget=32), serving(tmp_path, screen_budget=32):
            eventually(lambda: service.stats().judged_by_llm >= 32)

    assert sum(request.kind == "reading" for request in llm.requests) == 32


def test_the_runs_that_a_dead_worker_was_reading_are_read(llm, embedded):
    [run] = embedded.ingest(guessed(1), wait=False).runs
    with embedded._store.write() as tx:
        tx.put(ReadingClaim(id=run.id, team="default", agent="hotel", until=now() + timedelta(seconds=1)))

    assert embedded.ingest(guessed(1)).runs[0].diagnosis.source == "llm"


def test_pruning_the_sample_changes_no_rate(llm, embedded, monkeypatch):
    monkeypatch.setattr(pipeline, "SAMPLE_SHARE", 1)
    llm.answers["reading"] = lambda request: reading(
        request, answer="failed" if "Which rooms" in request.material else "did_not_fail"
    )
    embedded.ingest([*map(live, range(24)), *(timed_out(n, outcome="unknown") for n in range(24, 32))])
    before = embedded.releases.trends("hotel")

    embedded.runs.prune(older_than_days=0, failed=True)

    assert embedded.releases.trends("hotel") == before
    assert embedded.releases.overview("hotel").total.failure_rate.estimate == pytest.approx(8 / 32)


def test_a_reading_that_was_told_of_a_failure_goes_when_that_is_undone(llm, embedded, no_sample, monkeypatch):
    monkeypatch.setattr(embedded._runtime.settings, "screen_budget", 0)
    embedded.ingest(live(1))
    assert embedded.reviews.answer("r1", "fail").diagnosis.source == "llm"

    embedded.reviews.undo("r1")

    run = embedded.runs.get("r1")
    assert (run.inferred_failure, run.diagnosis, run.reading, run.waits_for_reading) == (
        False,
        None,
        None,
        True,
    )


def test_while_the_model_is_down_runs_wait_and_spend_no_budget(llm, tmp_path):
    llm.script(Response(status=500))
    with Failgraph(tmp_path) as service:
        runs = service.ingest([*map(guessed, range(6))]).runs
        assert {(run.waits_for_reading, run.diagnosis.source) for run in runs} == {(True, "rules")}
        read_waiting_runs(service._runtime, "default", "hotel", "0")
        assert (len(llm.requests), service.stats().llm_calls) == (1, 0)

        service.runs.rediagnose()
        assert sorted(run.diagnosis.source for run in service.runs.list().runs) == ["llm"] + ["memory"] * 5
    assert_whole(tmp_path)


def test_an_unusable_reply_is_named_and_a_named_run_gets_a_second_look(llm, embedded):
    llm.script("la la la")
    [run] = embedded.ingest(guessed(1)).runs
    assert (run.waits_for_reading, run.diagnosis.source) == (False, "rules")
    assert "no JSON" in run.diagnosis.llm_error

    embedded.runs.rediagnose([run.id])
    assert kinds(llm) == ["reading", "expectations", "reading"]
    assert embedded.runs.get(run.id).diagnosis.source == "llm"


def test_a_reading_outlasts_rediagnosis_without_an_llm(llm, embedded, tmp_path, monkeypatch):
    embedded.ingest(guessed(1))
    monkeypatch.delenv("FAILGRAPH_LLM_MODEL")

    with Failgraph(tmp_path / "store") as plain:
        plain.runs.rediagnose(everything=True)
        assert plain.runs.get("r1").diagnosis.source == "llm"


def test_a_reader_is_offered_the_agents_patterns_and_may_reuse_one(llm, embedded):
    first = embedded.ingest(guessed(1)).runs[0].diagnosis
    llm.answers["reading"] = partial(reading, mechanism="Quite other words", same_as=first.pattern_id)
    second = embedded.ingest(silent(2)).runs[0].diagnosis

    assert first.mechanism in llm.requests[-1].section("Known patterns")[0]
    assert second.pattern_id == first.pattern_id


def test_a_reader_is_shown_the_owners_rules_in_words(llm, tmp_path):
    (tmp_path / "rules.yaml").write_text("constraints:\n- id: kind\n  description: Always offer a voucher.\n")
    with Failgraph(tmp_path / "store", constraints=tmp_path / "rules.yaml") as service:
        service.ingest(live(1))

    assert "Always offer a voucher." in llm.requests[0].section("The owner's rules")[0]


def test_a_reading_and_its_cached_reply_go_with_their_run(llm, embedded):
    def stored():
        with embedded._runtime.store.read() as tx:
            return tx.count(LlmReply), tx.count(ReadingNode)

    embedded.ingest(guessed(1))
    assert stored() == (1, 1)
    embedded.runs.delete("r1")
    assert stored() == (0, 0)


@pytest.mark.parametrize(
    ("fault", "error"), [(ValueError("bad"), "ValueError: bad"), (SystemExit(), "3 times")]
)
def test_a_run_that_never_finishes_is_set_aside_and_no_other(embedded, tmp_path, monkeypatch, fault, error):
    """`SystemExit` stands for a process that is killed."""
    working = pipeline.facts_of

    def failing(analysis, log):
        if analysis.run.external_id == "r1":
            raise fault
        return working(analysis, log)

    monkeypatch.setattr(pipeline, "facts_of", failing)
    embedded.ingest([guessed(1), guessed(2), passed(3)], wait=False)
    for _ in range(7):
        with suppress(SystemExit):
            pipeline.check_runs(embedded._runtime, "default", "hotel")

    aside, other = embedded.runs.get("r1"), embedded.runs.get("r2")
    assert error in aside.error
    assert (embedded.stats().pending, other.error, other.diagnosis.step) == (0, None, 3)
    assert_whole(tmp_path / "store")

    monkeypatch.undo()
    embedded.runs.rediagnose()
    assert (embedded.runs.get("r1").error, embedded.runs.get("r1").diagnosis.step) == (None, 3)


def answer_to(request, **fields):
    return reading(SimpleNamespace(material=request.material), **fields)


def test_a_caller_reads_with_no_model_set_and_memory_answers_for_the_repeats(embedded):
    embedded.ingest([passed(0), *map(guessed, range(1, 4))])
    waiting = embedded.readings.waiting()
    [request] = waiting.requests
    assert waiting.waiting == 3

    for wrong in ({"quote": "never said"}, {"answer": "perhaps"}):
        with pytest.raises(InvalidInput):
            embedded.readings.submit(request.run_id, answer_to(request, **wrong))
    answer = answer_to(request, cause="It mailed ada@example.com.")
    run = embedded.readings.submit(request.run_id, answer, reader="a coding agent")

    assert (run.diagnosis.source, run.diagnosis.mechanism) == ("llm", answer["mechanism"])
    assert "ada@example.com" not in run.model_dump_json()
    assert embedded.readings.waiting().waiting == 0
    with pytest.raises(Conflict):
        embedded.readings.submit(request.run_id, answer)


def test_a_caller_gets_the_models_own_prompt_and_a_dry_run_sends_nothing(llm, tmp_path, monkeypatch):
    with monkeypatch.context() as unset:
        unset.delenv("FAILGRAPH_LLM_MODEL")
        with Failgraph(tmp_path) as plain:
            plain.ingest(silent(1))
            [request] = plain.readings.waiting().requests
    with Failgraph(tmp_path) as service:
        plan = service.readings.run(dry_run=True)
        assert (plan.runs, plan.waiting, llm.requests) == (1, 1, [])
        assert service.readings.run().waiting == 0

    [sent] = llm.requests
    assert sent.prompt == request.instructions + request.material
    assert plan.prompt_tokens == pytest.approx(len(sent.prompt) / 3, rel=0.2)


def test_health_and_the_pages_say_when_reading_is_stuck(llm, http):
    assert http.get("/healthz").json()["reading"] == "ok"
    llm.answers["reading"] = Response(status=500)
    http.post("/api/v1/runs?wait=true", content=lines([guessed(1)]))

    assert http.get("/healthz").json()["reading"] == "stuck"
    assert "Reading is stuck: the LLM server answered HTTP 500" in http.get("/overview").text


def test_review_shows_how_often_people_agree(llm, embedded):
    embedded.ingest([*map(live, range(3))])
    embedded.reviews.answer("r0", "pass")
    embedded.reviews.answer("r1", "fail")

    [status] = embedded.readings.status().agents
    assert (status.read, status.reviewed, status.agreed) == (3, 2, 1)


def test_triage_reads_an_unknown_run_only_when_asked(llm, embedded):
    known = embedded.ingest(guessed(1)).runs[0].diagnosis
    assert not embedded.triage(silent(2)).results[0].known
    assert len(llm.requests) == 1

    [result] = embedded.triage(silent(2), read=True).results
    assert (result.known, result.matches[0].pattern_id, result.finding.source) == (
        True,
        known.pattern_id,
        "llm",
    )


def test_triage_reads_over_rest_too(llm, http):
    assert http.post("/api/v1/triage", json=silent(2)).is_success and not llm.requests
    [result] = http.post("/api/v1/triage?read=true", json=silent(2)).json()["results"]
    assert result["finding"]["source"] == "llm"


def test_an_audit_checks_rules_in_words_on_a_passed_run(llm, embedded):
    run = passed(1, prompt=POLICY)
    embedded.ingest(run)
    assert embedded.audit(run).audits[0].violations == []

    broken = [{"rule": 2, "step": 5, "quote": "cancel_booking"}, {"rule": 1, "step": 5, "quote": "made up"}]
    llm.script({"broken": broken, "kept": [3]})
    [audit] = embedded.audit(run, read=True).audits
    assert [(one.step, one.constraint.assertion) for one in audit.violations] == [
        (5, "Never cancel a booking.")
    ]
    assert audit.errors == 1


def test_a_persons_diagnosis_counts_in_the_sample_whatever_is_read_and_whenever(embedded, monkeypatch):
    monkeypatch.setattr(pipeline, "SAMPLE_SHARE", 1)
    embedded.ingest([*map(live, range(10))])

    embedded.runs.correct("r0", root_cause="It never named the fee.")
    for number in range(10):
        embedded.readings.submit(f"r{number}", {"answer": "did_not_fail", "confidence": "high", "cause": ""})
    embedded.runs.correct("r1", root_cause="It cancelled the wrong booking.")

    assert embedded.releases.overview("hotel").total.failure_rate.estimate == pytest.approx(2 / 10)
    assert embedded.runs.get("r0").diagnosis.source == "person"


def test_a_reading_says_nothing_of_a_run_that_has_grown_since(embedded):
    run = live(1)
    embedded.ingest(run)
    embedded.readings.submit("r1", {"answer": "did_not_fail", "confidence": "high", "cause": "All is well."})
    more = [{"role": "user", "content": "And the fee?"}, {"role": "assistant", "content": "There is none."}]

    [grown] = embedded.ingest(run | {"messages": [*run["messages"], *more]}).runs

    assert (grown.reading.outcome, grown.waits_for_reading) == ("unknown", True)


def test_a_dry_run_plans_no_more_runs_with_no_outcome_than_their_budget(tmp_path, no_sample):
    with Failgraph(tmp_path, screen_budget=2) as service:
        service.ingest([*map(live, range(5)), silent(5)])

        assert service.readings.run(dry_run=True).runs == 3


def test_an_idle_worker_looks_at_no_agent_that_has_nothing_to_read(llm, embedded, monkeypatch):
    embedded.ingest([passed(0, agent="spa"), silent(1, agent="bank")])
    embedded.ingest([silent(2, agent="bank"), passed(3, prompt=POLICY)], wait=False)
    asked = []
    monkeypatch.setattr(AgentReader, "jobs_wanted", lambda reader: asked.append(reader._agent) or 0)
    embedded.runs.rediagnose(["r2"], wait=False)

    read_waiting_runs.due(embedded._runtime)

    assert sorted(asked) == ["bank", "hotel"]
