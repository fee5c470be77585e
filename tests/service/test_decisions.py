from types import SimpleNamespace

import pytest

from failgraph import Conflict, Failgraph, IncompatibleStore, InvalidInput
from failgraph.graph_schema import GivenDiagnosis
from failgraph.memory.matching import Matcher
from failgraph.storage.models import Exemplar
from tests.builders import call, make_run, say, user
from tests.made_up import guessed, passed, release, silent, timed_out
from tests.stored import all_nodes, assert_whole

LABEL = {"key": "no-lookup", "step": 3, "root_cause": "It skips the lookup."}


def test_a_known_failure_takes_its_cause_from_memory_and_its_step_from_itself(graph, store_location):
    taught = graph.ingest([passed(1), guessed(2, diagnosis=LABEL), guessed(3, diagnosis=LABEL)]).runs[1]
    longer = guessed(4)
    longer["messages"][2:2] = [{"role": "assistant", "content": "Now?"}, {"role": "user", "content": "Yes."}]

    [run] = graph.ingest(longer).runs

    assert (run.diagnosis.source, run.diagnosis.step) == ("memory", 5)
    assert (run.diagnosis.root_cause, run.diagnosis.pattern_id) == (
        LABEL["root_cause"],
        taught.diagnosis.pattern_id,
    )
    assert run.id not in {exemplar.id for exemplar in all_nodes(store_location)[Exemplar]}


def test_rewording_one_run_does_not_hide_its_fixed_pattern_from_the_gate(embedded):
    pattern_id = embedded.ingest(release("1.0", failures=8)).runs[0].diagnosis.pattern_id
    embedded.fixes.record(pattern_id, agent="hotel", release="1.1", description="Look it up.")
    [earlier] = embedded.runs.list(pattern_id=pattern_id, limit=1).runs
    embedded.ingest(release("1.1", failures=0))

    corrected = embedded.runs.correct(earlier.id, root_cause="The lookup tool is hidden from it.")
    embedded.ingest(release("1.2", failures=1))

    assert corrected.diagnosis.pattern_id == pattern_id
    assert embedded.releases.regressions("hotel", "1.2").verdict == "fail"


@pytest.mark.parametrize(("failure", "verdict"), [(timed_out, "fail"), (guessed, "pass")])
def test_one_run_is_a_return_only_where_a_check_is_sure_of_its_cause(embedded, failure, verdict):
    def runs(name, failures):
        return [(failure if n < failures else passed)(n, release=name) for n in range(30)]

    pattern_id = embedded.ingest(runs("1.0", 8)).runs[0].diagnosis.pattern_id
    embedded.fixes.record(pattern_id, agent="hotel", release="1.1", description="Mended.")
    embedded.ingest([*runs("1.1", 0), *runs("1.2", 1)])

    report = embedded.releases.regressions("hotel", "1.2")
    assert (report.verdict, [finding.kind for finding in report.findings]) == (verdict, ["regressed"])


def test_rediagnosing_saves_no_call_twice(embedded):
    embedded.ingest([passed(1), guessed(2, diagnosis=LABEL), guessed(3)])
    embedded.runs.rediagnose()

    assert embedded.stats().answered_from_memory == 1


def test_the_same_lookup_for_another_request_is_no_known_failure(embedded):
    def asked(question, sql, **facts):
        return make_run(
            user(question), call("run_sql", {"query": sql}, [{"v": 10}]), say("It is 10."), **facts
        )

    label = GivenDiagnosis(step=2, root_cause="A join fans out rows.")
    revenue = "What is the total revenue by customer?"
    embedded.ingest(asked(revenue, "select sum(x) from a join b", outcome="failure", diagnosis=label))

    others = [asked(text, "select 1", outcome="failure") for text in (revenue, "List the warehouses in Ohio")]
    assert [answer.known for answer in embedded.triage(others).results] == [True, False]


def test_a_correction_keeps_the_history_and_guides_the_next_run(graph, store_location):
    graph.ingest([passed(1), guessed(2)])

    corrected = graph.runs.correct(
        "r2", root_cause="The lookup tool is hidden from it.", author="kim"
    ).diagnosis
    [later] = graph.ingest(guessed(3)).runs

    assert (corrected.source, corrected.step, corrected.author) == ("person", 3, "kim")
    assert [old.source for old in graph.runs.get("r2").history] == ["rules"]
    assert later.diagnosis.pattern_id == corrected.pattern_id
    assert_whole(store_location)


def test_decisions_survive_a_restart_rediagnose_and_reindex(graph, store_location):
    _, guess, timeout, _ = graph.ingest([passed(1), guessed(2), timed_out(3), silent(4)]).runs
    kept, merged = guess.diagnosis.pattern_id, timeout.diagnosis.pattern_id
    graph.patterns.merge(merged, kept)
    graph.patterns.update(kept, title="Ours", muted=True)
    graph.runs.correct("r4", pattern_id=kept, step=3)

    with Failgraph(store_location) as restarted:
        restarted.runs.rediagnose(everything=True)
        restarted.maintenance.reindex()
        pattern = restarted.patterns.get(merged)
        assert (pattern.id, pattern.title, pattern.muted, pattern.runs) == (kept, "Ours", True, 3)
        assert restarted.runs.get("r4").diagnosis.source == "person"
        assert restarted.triage(timed_out(5)).results[0].matches[0].pattern_id == kept

        apart = restarted.patterns.split(kept, [timeout.diagnosis.root_cause_id])
        assert restarted.ingest(timed_out(6)).runs[0].diagnosis.pattern_id == apart.id != kept
    assert_whole(store_location)


def test_rediagnosing_an_unchanged_run_adds_no_history(embedded):
    embedded.ingest([passed(1), timed_out(2)])

    assert embedded.runs.rediagnose().runs == 1
    assert embedded.runs.get("r2").history == []


def test_a_correction_of_a_run_without_an_outcome_lasts(embedded):
    embedded.ingest(silent(1), outcome="unknown", wait=False)
    embedded.runs.correct("r1", root_cause="It never asked the kitchen.")

    embedded.runs.rediagnose(everything=True)

    assert (embedded.runs.get("r1").diagnosis.source, embedded.stats().failed) == ("person", 1)


@pytest.mark.parametrize(
    ("run_id", "change", "error"),
    [("r1", {"step": 2}, Conflict), ("r2", {"step": 99}, InvalidInput), ("r2", {}, InvalidInput)],
)
def test_an_impossible_correction_is_refused(embedded, run_id, change, error):
    embedded.ingest([passed(1), guessed(2)])

    with pytest.raises(error):
        embedded.runs.correct(run_id, **change)


def test_vectors_of_another_model_are_refused_until_a_reindex(graph, store):
    graph.ingest([passed(1), guessed(2), guessed(3)])
    with store.write() as tx:
        Matcher(store, SimpleNamespace(name="another-model"), None).reset(tx)

    for attempt in (graph.triage, graph.ingest):
        with pytest.raises(IncompatibleStore, match="failgraph reindex"):
            attempt(guessed(4))
    graph.maintenance.reindex()

    assert graph.triage(guessed(4)).results[0].known
