import json

import pytest

from failgraph import NotFound
from failgraph.service.ingest.live import receive_spans
from failgraph.storage.models import AgentConfig, Exemplar, HeldFeedback, LiveTrace, LlmReply, RuleEvent
from failgraph.traces import decode_otlp
from tests.conversations import answer, trace_id, turn, user
from tests.made_up import PROMPT, guessed, passed, release, silent, timed_out
from tests.made_up_spans import export
from tests.stored import all_nodes, all_text, assert_whole, on_both_databases


def test_deleting_a_run_removes_its_text_vectors_and_counts(graph, store_location):
    lonely = timed_out(3, prompt="A prompt of its own.", release="0.9")
    graph.ingest([passed(1), guessed(2), lonely])
    assert graph.triage(timed_out(4)).results[0].known

    graph.runs.delete("r3")

    text = all_text(store_location)
    assert [words for words in ("Which rooms", "A prompt of its own", "timed out") if words in text] == []
    assert not graph.triage(timed_out(4)).results[0].known
    assert (graph.stats().runs, graph.stats().patterns) == (2, 1)
    assert graph.agents.list().agents[0].releases == ["1.0"]
    assert_whole(store_location)


def test_deleting_an_agent_leaves_nothing_of_it_and_all_of_the_others(llm, graph, store_location):
    graph.ingest([passed(1), guessed(2)])
    doomed = graph.ingest(timed_out(3, agent="concierge", model="rare-model", domain="rare-domain")).runs[0]
    graph.fixes.record(
        doomed.diagnosis.pattern_id, agent="concierge", release="2", description="Retry twice."
    )

    assert graph.agents.delete("concierge").runs == 1

    text = all_text(store_location)
    assert [words for words in ("concierge", "rare-", "Which rooms", "Retry twice") if words in text] == []
    assert graph.stats().runs == 2
    with pytest.raises(NotFound):
        graph.runs.get(doomed.id)
    assert_whole(store_location)


def test_pruning_removes_text_and_keeps_trends(graph, store_location):
    runs = release("1.0", failures=4, runs=10)
    graph.ingest(runs)
    trends = graph.releases.trends("hotel")

    assert graph.runs.prune(older_than_days=1).runs == 0
    assert graph.runs.prune(older_than_days=0).runs == 10

    assert "Ada Stone" not in all_text(store_location)
    assert all_nodes(store_location)[Exemplar] == []
    assert {run.status for run in graph.ingest(runs).runs} == {"unchanged"}
    assert graph.releases.trends("hotel") == trends
    assert graph.patterns.list().patterns[0].runs == 4


def send_spans(service, *spans):
    """No worker runs, so they stay spans."""
    batch = decode_otlp(json.dumps(export(*spans)).encode(), protobuf=False)
    receive_spans(service._runtime, "default", batch.spans)


@on_both_databases
@pytest.mark.parametrize("erased", [{"user": "ada@example.com"}, {"session": "hers"}])
def test_erasure_reaches_spans_and_feedback_that_are_not_runs_yet(graph, store_location, erased):
    send_spans(
        graph, *turn(1, [], user("I am Adalind."), answer("Hi."), session="hers", user="ada@example.com")
    )
    send_spans(graph, *turn(2, [], user("I am Boris."), answer("Hi."), session="his", user="bo"))
    graph.feedback.send(trace=trace_id(1), comment="Adalind left.")
    graph.feedback.send(session="hers", comment="Adalind is cross.")
    graph.feedback.send(trace=trace_id(2), comment="Fine.")

    graph.runs.delete_all(**erased)

    left = all_nodes(store_location)
    assert "Adalind" not in all_text(store_location)
    assert ([trace.user for trace in left[LiveTrace]], len(left[HeldFeedback])) == (["bo"], 1)


def test_a_trace_that_is_no_run_yet_is_deleted_by_its_id(graph, store_location):
    send_spans(graph, *turn(1, [], user("I am Adalind."), answer("Hi.")))

    graph.runs.delete(trace_id(1))

    assert "Adalind" not in all_text(store_location)
    with pytest.raises(NotFound):
        graph.runs.delete(trace_id(1))


@pytest.mark.parametrize("how", ["run", "user", "pruned user"])
def test_erasure_reaches_the_guards_log_though_the_guard_was_told_no_names(graph, store_location, how):
    hers, his = guessed(1, user="ada"), guessed(2, user="bo")
    his["messages"][1]["content"] = "I am Bo. Cancel my stay."
    graph.ingest([hers, his])
    graph.rules.enable(graph.rules.add(agent="hotel", description="No.", require="args.booking == ''").id)
    graph.guard([{"agent": "hotel", "messages": run["messages"][:3]} for run in (hers, his)])
    if how == "pruned user":
        graph.runs.prune(older_than_days=0)

    graph.runs.delete("r1") if how == "run" else graph.runs.delete_all(user="ada")

    assert "BK-80001" not in all_text(store_location)
    assert ["BK-80002" in event.subject for event in all_nodes(store_location)[RuleEvent]] == [True]


def test_erasure_reaches_replies_whose_prompt_quoted_the_run(llm, graph, store_location):
    graph.ingest([passed(1, task="t"), guessed(2, task="t")])
    assert all_nodes(store_location)[LlmReply]

    graph.runs.delete("r1")

    assert all_nodes(store_location)[LlmReply] == []


@pytest.mark.parametrize("by", ["user", "id"])
def test_erasure_reaches_the_wording_that_a_pruned_run_left(graph, store_location, by):
    causes = {
        "ada": "The agent told Adalind about her divorce.",
        "bo": "It quoted a wrong price for parking.",
    }
    for number, name in enumerate(causes):
        graph.ingest(
            silent(number, user=name, diagnosis={"category": "plan_adherence", "root_cause": causes[name]})
        )
    graph.runs.prune(older_than_days=0)
    assert "Adalind" in all_text(store_location)

    graph.runs.delete("r0") if by == "id" else graph.runs.delete_all(user="ada")

    assert "Adalind" not in all_text(store_location) and "parking" in all_text(store_location)
    assert graph.releases.trends("hotel").releases[0].runs == 2


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 3, 0, 1), (1, 3, 0, 2), (3, 2, 1, 0)])
def test_a_password_leaves_the_other_spans_of_its_session_as_they_arrive(graph, store_location, order):
    spans = turn(1, [], user("My password is Tr0ub4dor33"), answer("Noted."))
    spans += turn(2, [], user("Sign in with Tr0ub4dor33 now."), answer("Done."))
    for place in order:
        send_spans(graph, spans[place])

    assert "Tr0ub4dor33" not in all_text(store_location) and "Sign in with [SECRET:" in all_text(
        store_location
    )


@on_both_databases
@pytest.mark.parametrize("live", [True, False])
def test_a_password_leaves_an_earlier_run_of_its_session_and_what_quotes_it(graph, store_location, live):
    graph.ingest(json.dumps(guessed(1, session="s1")).replace("BK-80001", "Tr0ub4dor33").encode())
    naming = turn(2, [], user("My password is Tr0ub4dor33"), answer("Noted."))

    send_spans(graph, *naming) if live else graph.ingest(export(*naming))

    assert "Tr0ub4dor33" not in all_text(store_location)
    assert graph.runs.list(search="Tr0ub4dor33", agent="hotel").total == 0
    assert graph.runs.get("r1").diagnosis.step == 3
    assert_whole(store_location)


@pytest.mark.parametrize("config", [None, "v1"])
@pytest.mark.parametrize("pruned", [False, True])
def test_erasure_reaches_the_prompt_that_a_config_kept(graph, store_location, config, pruned):
    graph.ingest(passed(1, user="ada", config=config, prompt="You serve Adalind, who is ill."))
    graph.ingest(passed(2, user="bo", config=config, prompt="You serve Boris."))
    if pruned:
        graph.runs.prune(older_than_days=0)

    graph.runs.delete_all(user="ada")

    assert "Adalind" not in all_text(store_location)
    # A named config keeps one prompt, and the other was pruned with its run.
    assert ("Boris" in all_text(store_location)) == (not (config and pruned))


def test_a_prompt_stays_while_a_pruned_run_had_it_and_returns_with_a_new_run(graph, store_location):
    def prompts():
        return [config.system_prompt for config in all_nodes(store_location)[AgentConfig]]

    graph.ingest([passed(1, user="ada"), passed(2, user="bo")])
    graph.runs.prune(older_than_days=0)

    graph.runs.delete_all(user="ada")
    assert prompts() == [PROMPT]
    graph.runs.delete_all(user="bo")
    assert prompts() == [""]
    graph.ingest(passed(3))
    assert prompts() == [PROMPT]
