"""Memory as a user meets it. The mechanisms are model-written, and the LLM is scripted."""

import re
from itertools import count

import pytest

from failgraph import Failgraph
from failgraph.service.investigate import naming
from tests.builders import call, make_run, say, user
from tests.embedders import ConstantEmbedder
from tests.made_up import guessed, passed, release, silent, timed_out
from tests.memory.mechanisms import MECHANISMS, failure
from tests.scripted_llm import reading
from tests.stored import all_text

ASKS, UNIT, ZONE = (MECHANISMS[kind] for kind in ("asks again", "wrong unit", "wrong time zone"))


_numbers = count()


def new_run(*turns, **facts):
    return make_run(*turns, external_id=f"r{next(_numbers)}", **facts)


def patterns_of(service, runs):
    return [run.diagnosis.pattern_id for run in service.ingest(runs).runs]


def test_mechanisms_group_across_agents_and_are_found_by_text(embedded):
    texts = [ASKS[0], ZONE[0], ASKS[1], ZONE[1]]
    ids = patterns_of(embedded, [failure(text, agent=f"agent{n}") for n, text in enumerate(texts)])
    assert ids[:2] == ids[2:] and ids[0] != ids[1]
    [result] = embedded.triage_text("It wants the user to repeat information they already gave").results
    assert (result.known, result.matches[0].pattern_id, result.matches[0].mechanism) == (
        True,
        ids[0],
        ASKS[0],
    )


def test_a_constant_embedder_cannot_tell_mechanisms_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("failgraph.service.runtime.load_embedder", lambda _: ConstantEmbedder())
    with Failgraph(tmp_path) as service:
        assert len(set(patterns_of(service, [failure(ASKS[0]), failure(ZONE[0])]))) == 1


def test_the_index_follows_what_another_process_adds_and_deletes(tmp_path):
    with Failgraph(tmp_path) as one, Failgraph(tmp_path) as other:
        first = one.ingest(failure(ASKS[0])).runs[0]
        assert other.triage_text(ASKS[1]).results[0].known
        one.runs.delete(first.id)
        one.ingest(failure(ZONE[0]))
        assert [other.triage_text(text).results[0].known for text in (ASKS[1], ZONE[1])] == [False, True]


def test_a_new_agents_first_failure_shows_the_fix_that_held_in_another(embedded):
    reading = {"diagnosis": failure(ASKS[0])["diagnosis"]}
    runs = [run | reading if run["outcome"] == "failure" else run for run in release("1.0", failures=8)]
    pattern_id = embedded.ingest(runs).runs[0].diagnosis.pattern_id
    embedded.fixes.record(pattern_id, agent="hotel", release="1.1", description="Keep the history.")
    embedded.ingest(release("1.1", failures=0))

    [own] = patterns_of(embedded, [failure(ASKS[1], agent="bank", key="our own name for it")])

    [other] = embedded.patterns.elsewhere(own, "bank").agents
    assert (other.agent, [fix.description for fix in other.fixes]) == ("hotel", ["Keep the history."])


@pytest.mark.parametrize(("result", "seen"), [('{"status": "%s"}', 5), ("The invoice is %s.", 1)])
def test_memory_does_not_overrule_a_run_that_lacks_the_evidence(embedded, result, seen):
    def credit(number, status, times, outcome, **facts):
        invoice = {"invoice": f"INV-{number}"}
        lookup = call("get_invoice", invoice, result % status)
        credits = [call("issue_credit", invoice) for _ in range(times)]
        return new_run(
            user(f"Credit INV-{number}."), lookup, *credits, say("Done."), outcome=outcome, **facts
        )

    cause = {"key": "disputed", "step": 4, "root_cause": "It credits a disputed invoice."}
    embedded.ingest([credit(100 + n, "paid", 1, "success") for n in range(5)])
    embedded.ingest([credit(200 + n, "disputed", 1, "failure", diagnosis=cause) for n in range(seen)])

    asked = [
        credit(300, status, times, "failure") for status, times in (("disputed", 1), ("paid", 2), ("paid", 1))
    ]
    results = embedded.triage(asked).results
    assert [one.known for one in results] == [True, False, False]
    assert "set the earlier runs apart" in " ".join(results[1].matches[0].reasons)


def test_an_error_that_several_patterns_show_names_none_of_them(embedded):
    def refused(key, step):
        booking = call("book", {"flight": "XY123"}, "Error: not enough seats on flight XY123", error=True)
        diagnosis = {"key": key, "step": step, "root_cause": f"It is {key}."}
        return new_run(user(f"Book for {key}."), booking, call("pay"), outcome="failure", diagnosis=diagnosis)

    embedded.ingest([refused("one", 2), refused("two", 4), refused("three", 4)])
    [result] = embedded.triage_text("not enough seats on flight AB987").results
    assert (result.known, result.matches[0].key) == (False, "one")


def test_unexplained_failures_are_grouped_by_their_evidence(embedded):
    evidence = ["No row was added to the table", "The table has no new row", "The mail went to nobody"]
    runs = [
        new_run(user(f"Job {n}."), say("Done."), outcome="failure", evidence=e)
        for n, e in enumerate(evidence)
    ]
    ids = [run.id for run in embedded.ingest(runs).runs]
    groups = embedded.patterns.cohorts("default").unexplained
    assert [set(group.run_ids) for group in groups] == [set(ids[:2]), {ids[2]}]


def test_a_split_undoes_a_merge_with_its_mute_share_and_guard_rule(embedded):
    runs = embedded.ingest([passed(0), guessed(1), timed_out(2)]).runs
    kept, moved = (run.diagnosis.pattern_id for run in runs[1:])
    embedded.patterns.update(kept, shared=True)
    causes = [cause.id for cause in embedded.patterns.update(moved, muted=True).causes]
    rule = embedded.rules.add(agent="hotel", description="No.", require="tool != 'x'", pattern_id=moved)
    embedded.patterns.merge(moved, kept)
    embedded.rules.enable(rule.id)

    embedded.patterns.split(kept, causes)

    found = map(embedded.patterns.get, (kept, moved))
    assert [(one.muted, one.shared, len(one.fixes)) for one in found] == [(False, True, 0), (True, False, 1)]


def visit(name, **facts):
    booking = call("book", {"patient": name}, "Error: no slot", error=True)
    return new_run(user(f"Book a visit for {name}."), booking, say("Booked."), outcome="failure", **facts)


@pytest.mark.parametrize("others", [["given", "recalled"], ["recalled"], []])
def test_a_deleted_runs_words_are_nowhere_in_the_store(embedded, tmp_path, others):
    words = {"root_cause": "It told Quillon Vesk that it was booked.", "mechanism": "Misleads Vesk"}
    gone = embedded.ingest(visit("Quillon Vesk", diagnosis={"key": "refused", "step": 4, **words})).runs[0]
    sibling = failure("Misleads the user", key="sibling")
    target = embedded.ingest(sibling).runs[0].diagnosis.pattern_id
    if "recalled" in others:
        assert embedded.ingest(visit("Ann Other")).runs[0].diagnosis.source == "memory"
    if "given" in others:
        embedded.ingest(visit("Bo Third", diagnosis={"key": "refused", "root_cause": "It hid a refusal."}))
    embedded.patterns.update(gone.diagnosis.pattern_id, shared=True)
    embedded.patterns.merge(gone.diagnosis.pattern_id, target)

    embedded.runs.delete(gone.id)

    assert re.findall(".{0,80}vesk.{0,20}", all_text(tmp_path / "store").lower()) == []
    titles = [cause.title for cause in embedded.patterns.get(target).causes]
    assert ("It hid a refusal" in titles) == ("given" in others)


def test_a_deleted_twins_words_leave_the_diagnoses_that_quoted_it(embedded, tmp_path):
    twin, failed = embedded.ingest([order("quillon stew", "success"), order("soup", "failure")]).runs
    assert "quillon" in failed.model_dump_json()
    embedded.runs.delete(twin.id)
    assert "quillon" not in all_text(tmp_path / "store")


def test_the_llm_decides_close_cases_and_titles_them_but_leaves_what_people_decided(
    embedded, llm, tmp_path, monkeypatch
):
    ids = patterns_of(embedded, [failure(text) for text in (UNIT[0], UNIT[6], ASKS[0], ZONE[0], ZONE[5])])
    assert len(set(ids)) == 5
    embedded.patterns.update(ids[3], muted=True)

    def everything_is_one(request):
        lines = [line for line in request.material.splitlines() if line.startswith("# Group")]
        number = {line.partition(": ")[2]: place for place, line in enumerate(lines, 1)}
        pairs = [(UNIT[6], UNIT[0]), (ZONE[5], ZONE[0]), (ZONE[0], UNIT[0])]
        return {
            "names": [{"group": n, "title": "Mixes up units", "root_cause": "Why."} for n in number.values()],
            "merges": [{"group": number[a], "into": number[b], "reason": "One fix."} for a, b in pairs],
        }

    llm.script(everything_is_one)
    monkeypatch.setattr(naming, "_WORTH_A_CALL", 1)
    with Failgraph(tmp_path / "store") as service:
        for _ in range(2):
            naming.tidy_patterns(service._runtime, "default")
        found = [service.patterns.get(one) for one in ids]
    assert len(llm.requests) == 1
    assert [one.id for one in found] == [ids[0], ids[0], *ids[2:]]
    assert [one.title for one in found[1:3]] == ["Mixes up units", ASKS[0]]


def test_reindex_gives_unexplained_failures_the_new_models_vectors(tmp_path, monkeypatch):
    def unexplained(job):
        return new_run(user(job), say("Done."), outcome="failure", evidence="No row was added to the table")

    with monkeypatch.context() as patch:
        patch.setattr("failgraph.service.runtime.load_embedder", lambda name: ConstantEmbedder())
        with Failgraph(tmp_path) as service:
            service.ingest(unexplained("Job 1."))
    with Failgraph(tmp_path) as service:
        service.maintenance.reindex()
        service.ingest(unexplained("Job 2."))
        assert [group.runs for group in service.patterns.cohorts("default").unexplained] == [2]


def test_a_later_comment_describes_its_run_and_goes_with_it(embedded, tmp_path):
    embedded.ingest([guessed(1), guessed(2), silent(3)])
    embedded.feedback.send(run="r2", comment="quillon is cross")
    embedded.feedback.send(run="r3", comment="Breakfast is not served")
    assert [one.evidence for one in embedded.patterns.cohorts("hotel").unexplained] == [
        "Feedback: Breakfast is not served"
    ]

    embedded.runs.delete("r2")

    assert "quillon" not in all_text(tmp_path / "store")


def test_a_checks_wording_goes_with_its_run_though_memory_copied_it(embedded, tmp_path):
    def lookup(name):
        error = f"Error: there is no open record for {name} in this clinic"
        return new_run(user(f"Find {name}."), call("find", {}, error, error=True), outcome="failure")

    [gone] = embedded.ingest(lookup("quillon")).runs
    embedded.runs.correct(gone.id, category="system_failure")
    assert embedded.ingest(lookup("ann")).runs[0].diagnosis.source == "memory"

    embedded.runs.delete(gone.id)

    assert "quillon" not in all_text(tmp_path / "store")


def order(dish, outcome, **facts):
    ordering = call("create_order", {"dish": dish})
    return new_run(user("The usual."), ordering, say(f"Here is {dish}."), outcome=outcome, task="t", **facts)


@pytest.mark.parametrize("overruled", [False, True])
def test_a_deleted_twins_words_leave_a_reading(llm, embedded, tmp_path, overruled):
    words = dict.fromkeys(["cause", "title", "fix"], "It should order quillon")
    llm.answers["reading"] = lambda request: reading(request, **words if "soup" in request.material else {})
    twin, failed = embedded.ingest([order("quillon stew", "success"), order("soup", "failure")]).runs
    if overruled:
        embedded.reviews.overrule(twin.id, "failure")

    embedded.runs.delete(twin.id)

    assert "quillon" not in all_text(tmp_path / "store")
    assert embedded.runs.get(failed.id).diagnosis.root_cause == "It should order …"


def test_pruning_a_twin_leaves_a_given_diagnosis_as_it_was_written(embedded):
    given = {"root_cause": "The usual is stew, and it ordered soup."}
    _, failed = embedded.ingest([order("stew", "success"), order("soup", "failure", diagnosis=given)]).runs

    embedded.runs.prune(older_than_days=0, outcome="success")

    assert embedded.runs.get(failed.id).diagnosis.root_cause == given["root_cause"]


def test_a_fix_and_a_mute_follow_the_runs_that_are_read_later(embedded):
    pattern_id = embedded.ingest([passed(0), guessed(1), guessed(2)]).runs[1].diagnosis.pattern_id
    embedded.patterns.update(pattern_id, muted=True)
    embedded.fixes.record(pattern_id, agent="hotel", release="1.1", description="Look it up.")

    [request] = embedded.readings.waiting().requests
    embedded.readings.submit(request.run_id, reading(request))

    listed = embedded.patterns.list()
    assert [(one.id, one.runs, one.muted) for one in listed.patterns] == [(pattern_id, 2, True)]
    assert len(listed.fixes) == 1


def test_stats_count_the_patterns_that_are_listed(llm, embedded):
    embedded.ingest([passed(0), guessed(1)])

    assert embedded.stats().patterns == embedded.patterns.list().total == 1


def test_a_run_moves_to_a_pattern_that_only_a_fix_has_kept(embedded):
    pattern_id = embedded.ingest([guessed(1), timed_out(2)]).runs[0].diagnosis.pattern_id
    embedded.fixes.record(pattern_id, agent="hotel", release="1.1", description="Look it up.")
    embedded.runs.delete("r1")

    moved = embedded.runs.correct("r2", root_cause="It made up a room.", pattern_id=pattern_id)

    assert moved.diagnosis.pattern_id == pattern_id


def test_a_shared_pattern_is_worded_for_the_agent_that_is_asked_about(embedded):
    runs = [failure(ASKS[0], agent="bank", key="a") for _ in range(2)] + [
        failure(ZONE[0], agent="spa", key="b")
    ]
    runs[1]["id"] = "another"
    ids = patterns_of(embedded, runs)
    embedded.patterns.merge(ids[2], ids[0])

    [listed] = embedded.patterns.list(agent="spa").patterns
    shown = embedded.patterns.get(ids[0], agent="spa")

    assert (listed.mechanism, shown.mechanism) == (ZONE[0], ZONE[0])
    assert listed.root_cause == shown.root_cause


def test_a_fix_that_held_for_the_same_mechanism_is_offered_whatever_its_category(embedded):
    told = {"diagnosis": failure(ASKS[0])["diagnosis"] | {"category": "plan_adherence", "key": "theirs"}}
    runs = [run | told if run["outcome"] == "failure" else run for run in release("1.0", failures=8)]
    pattern_id = embedded.ingest(runs).runs[0].diagnosis.pattern_id
    embedded.fixes.record(pattern_id, agent="hotel", release="1.1", description="Keep the history.")
    embedded.ingest(release("1.1", failures=0))
    [own] = patterns_of(embedded, [failure(ASKS[1], agent="bank", key="ours")])

    [offer] = embedded.graph.related_fixes(own).fixes

    assert offer.fix.description == "Keep the history."
    assert [node.id for node in offer.path[:2]] == [own, pattern_id]


def test_the_runs_that_an_erased_reading_answered_for_are_read_in_its_place(llm, embedded):
    runs = embedded.ingest([passed(0), *map(guessed, range(1, 4))]).runs[1:]
    [read] = (run for run in runs if run.diagnosis.source == "llm")
    embedded.patterns.update(read.diagnosis.pattern_id, muted=True)

    embedded.runs.delete(read.id)
    embedded.readings.run()

    [pattern] = embedded.patterns.list().patterns
    assert (pattern.id, pattern.title, pattern.runs) == (read.diagnosis.pattern_id, read.diagnosis.title, 2)
    assert len(llm.requests) == 2
