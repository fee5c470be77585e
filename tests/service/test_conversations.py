import itertools
from datetime import timedelta

import pytest

from failgraph import Conflict, Failgraph, NotFound
from failgraph.graph_schema import now
from failgraph.memory.transcripts import load_run
from failgraph.storage.models import RunAlias, RunNode
from failgraph.traces import JoinedRun
from tests.conversations import answer, call, chat, result, trace_id, turn, user
from tests.made_up_spans import export
from tests.stored import all_nodes, assert_whole
from tests.traces.reading import HELLO, only_run, outline

WHOLE = [
    "system: Help the guest.",
    *("user: Any rooms?", "assistant: look()", "look: the attic", "assistant: The attic. Book it?"),
    *("user: Yes.", "assistant: Sure?") * 2,
    *("user: Yes.", "assistant: book()", "book: booked", "assistant: Done."),
]


def text_only(history):
    return [message for message in history if message["role"] != "tool" and "content" in message]


def reworded(history):
    return [
        answer(f"<p>{one['content']}</p>") if one["role"] == "assistant" else one
        for one in text_only(history)
    ]


def joined(turns):
    """Each trace is added to the run as it would have been stored after the last."""
    run = None
    for spans in turns:
        conversation = JoinedRun(run)
        conversation.add(only_run(export(*spans)))
        run = conversation.run()
    return run


def file_of(turns):
    return export(*itertools.chain(*turns))


@pytest.mark.parametrize(
    "keep",
    [list, text_only, reworded, lambda history: text_only(history)[-2:], lambda history: []],
    ids=["all", "text", "reworded", "window", "nothing"],
)
def test_each_message_stands_once_whatever_history_the_prompts_repeat(keep):
    assert outline(joined(chat(keep))) == WHOLE


def test_the_order_of_arrival_and_repeats_change_nothing():
    history = []
    turns = []
    for number in range(1, 5):
        said = [user(f"Q{number}"), call(f"c{number}"), result(f"c{number}", "ok"), answer(f"A{number}")]
        turns.append(turn(number, history, *said))
        history = [*history, *said]
    in_order = joined(turns)

    for order in itertools.permutations(turns):
        run = joined([*order, order[1]])
        assert (outline(run), run.usage.input_tokens) == (outline(in_order), 80)
    assert len(in_order.steps) == 17


def test_a_turn_that_was_never_sent_is_taken_from_the_history():
    first, _, *rest = chat()

    assert outline(joined([first, *rest])) == WHOLE


def test_a_call_that_is_resumed_in_a_later_trace_stands_once():
    asked = [user("Book it."), call("c1", "book")]

    run = joined([turn(1, [], *asked), turn(2, asked, result("c1", "booked"), answer("Done."))])

    assert outline(run)[1:] == ["user: Book it.", "assistant: book()", "book: booked", "assistant: Done."]


@pytest.mark.parametrize(
    ("first", "second", "outcome"),
    [
        ({}, {"outcome": "success"}, "success"),
        ({"outcome": "failure"}, {"outcome": "success"}, "failure"),
        ({"error": "timeout"}, {}, "failure"),
        ({"error": "timeout"}, {"outcome": "success"}, "success"),
        ({"outcome": "success"}, {"error": "timeout"}, "failure"),
    ],
)
def test_the_outcome_of_a_conversation(first, second, outcome):
    assert joined([turn(1, [], *HELLO, **first), turn(2, HELLO, *HELLO, **second)]).outcome == outcome


def test_a_conversation_grows_across_files_and_is_known_by_any_trace(graph, store_location):
    turns = chat()
    [started] = graph.ingest(file_of(turns[1:3])).runs
    graph.feedback.send(trace=trace_id(3), outcome="failure", comment="Too many questions.")

    [grown] = graph.ingest(file_of(turns)).runs
    [again] = graph.ingest(file_of(turns)).runs

    assert (grown.id, grown.status, grown.outcome, again.status) == (
        started.id,
        "updated",
        "failure",
        "unchanged",
    )
    assert outline(graph.runs.get(trace_id(4))) == WHOLE
    assert graph.runs.list().total == len(graph.triage(file_of(turns)).results) == 1
    assert_whole(store_location)

    graph.runs.delete(grown.id)
    assert all_nodes(store_location)[RunAlias] == []
    with pytest.raises(NotFound):
        graph.runs.get(trace_id(4))


def test_what_stays_apart(tmp_path):
    native = [{"id": name, "session": "s1", "messages": HELLO} for name in "ab"]
    tasks = [turn(number, HELLO * (number > 1), *HELLO, task=task) for number, task in enumerate("aab", 1)]

    with Failgraph(tmp_path) as graph:
        assert len(graph.ingest(native).runs) == 2
        assert [run.step_count for run in graph.ingest(file_of(tasks)).runs] == [5, 5]
        assert len(graph.ingest(file_of(tasks[:1]), release="2.0").runs) == 1
        assert graph.runs.list().total == 5


def test_traces_that_were_stored_apart_are_not_stored_again_as_a_conversation(tmp_path):
    with Failgraph(tmp_path, join_sessions=False) as graph:
        assert len(graph.ingest(file_of(chat())).runs) == len(graph.triage(file_of(chat())).results) == 4

    with Failgraph(tmp_path) as graph:
        assert {run.status for run in graph.ingest(file_of(chat())).runs} == {"unchanged"}
        assert graph.runs.list().total == 4


def test_a_pruned_conversation_is_not_counted_again(tmp_path):
    with Failgraph(tmp_path) as graph:
        graph.ingest(file_of(chat()))
        graph.runs.prune(older_than_days=0)

        assert [run.status for run in graph.ingest(file_of(chat())).runs] == ["unchanged"]
        assert graph.runs.list().total == 0


def exchange(number, history=(), topic="", **options):
    said = user(f"Tell me about {topic}room {number}, please."), answer(f"The {topic}room {number} is free.")
    return turn(number, list(history), *said, **options), [*history, *said]


def stored_run(service, name):
    with service._store.read() as tx:
        return load_run(tx, tx.get(RunNode, service.runs.get(name).id))


def test_unrelated_traces_under_one_session_stay_apart(embedded):
    examples = [user("An example question?"), answer("An example answer.")]
    traces = [exchange(number, examples * (number % 2), outcome="success")[0] for number in range(1, 20)]
    traces.append(exchange(20, outcome="failure")[0])

    outcomes = [run.outcome for run in embedded.ingest(file_of(traces)).runs]

    assert outcomes == ["success"] * 19 + ["failure"]
    assert len(embedded.triage(file_of(traces)).results) == 20


def test_two_conversations_under_one_session_are_told_apart_by_their_history(embedded):
    (east, said_east), (west, said_west) = exchange(1, topic="east "), exchange(2, topic="west ")

    for spans in (east, west, exchange(3, said_east)[0], exchange(4, said_west)[0]):
        embedded.ingest(file_of([spans]))

    one, two, three, four = (embedded.runs.get(trace_id(number)).id for number in range(1, 5))
    assert one == three != two == four


def test_a_chat_whose_history_the_provider_keeps_is_still_one_run(embedded):
    cancel = call("c9", "cancel")
    cancel["tool_calls"][0]["function"]["arguments"] = '{"booking": "B-771"}'
    booked = turn(
        5, [], user("What have I booked so far?"), call("c8"), result("c8", "B-771"), answer("One.")
    )
    cancelled = turn(6, [], user("Then please cancel that for me."), cancel)
    resumed = turn(7, [], result("c9", "cancelled"), answer("It is cancelled."))

    assert len(embedded.ingest(file_of(chat(lambda history: []))).runs) == 1
    assert len(embedded.ingest(file_of([booked, cancelled, resumed])).runs) == 1


@pytest.mark.parametrize("way", ["by trace", "by session", "before the traces"])
def test_a_thumb_belongs_to_its_turn(embedded, way):
    first, second, *rest = chat()

    for number, spans, thumb in ((1, first, "down"), (2, second, "up")):
        name = {"session": "s1"} if way == "by session" else {"trace": trace_id(number)}
        if way != "before the traces":
            embedded.ingest(file_of([spans]))
        embedded.feedback.send(**name, outcome=thumb)
    embedded.ingest(file_of([first, second, *rest]))

    run = stored_run(embedded, trace_id(2))
    assert (run.outcome, run.failed_turn) == ("failure", range(1, 6))
    assert embedded.feedback.send(trace=trace_id(1), outcome="up").run.outcome == "success"


def test_a_thumbs_up_hides_no_later_failure_and_a_verdict_on_the_run_covers_every_turn(embedded):
    first, said = exchange(1)
    embedded.ingest(file_of([first]))
    embedded.feedback.send(trace=trace_id(1), outcome="up")

    [run] = embedded.ingest(file_of([exchange(2, said, outcome="failure")[0]])).runs

    assert run.outcome == "failure"
    assert embedded.feedback.send(run=run.id, outcome="up").run.outcome == "success"


def test_feedback_finds_a_run_by_its_task_before_or_after_it_comes(embedded):
    assert embedded.feedback.send(task="t1", outcome="down").status == "waiting"
    [run] = embedded.ingest({"task": "t1", "release": "1", "messages": HELLO}).runs
    embedded.ingest({"task": "t1", "release": "2", "messages": HELLO})

    assert run.outcome == "failure"
    assert embedded.feedback.send(task="t1", release="2", outcome="up").run.outcome == "success"
    with pytest.raises(Conflict, match="give the agent and release"):
        embedded.feedback.send(task="t1", outcome="up")


@pytest.mark.parametrize("history", [True, False])
def test_a_password_that_one_trace_names_is_hidden_in_the_next(embedded, tmp_path, history):
    named = turn(
        1, [], user("My password is Tr0ub4dor33"), answer("Shall I sign in?" if history else "Noted.")
    )
    bare = turn(2, [], user("Yes."), answer("I signed in with Tr0ub4dor33."))

    embedded.ingest(file_of([named]))
    embedded.ingest(file_of([bare]))
    embedded.maintenance.export(tmp_path / "out.jsonl")

    assert embedded.runs.list().total == 2 - history
    assert "signed in with [SECRET:" in embedded.runs.get(trace_id(2)).steps[-1].content
    assert "Tr0ub4dor33" not in (tmp_path / "out.jsonl").read_text()


@pytest.mark.parametrize(
    ("field", "value"), [("started_at", "2026-03-0{}T09:00:00Z"), ("session", "s{}"), ("user", "u{}")]
)
def test_one_exchange_with_no_id_on_three_occasions_is_three_runs(embedded, field, value):
    runs = [{field: value.format(day), "messages": HELLO} for day in (1, 2, 3)]

    statuses = [embedded.ingest(run).runs[0].status for run in runs * 2]

    assert statuses == ["created"] * 3 + ["unchanged"] * 3


def test_an_old_conversation_with_a_new_turn_is_not_pruned(embedded):
    first, second, *_ = chat()
    [run] = embedded.ingest(file_of([first])).runs
    with embedded._store.write() as tx:
        node = tx.get(RunNode, run.id)
        node.received_at = now() - timedelta(days=90)
        tx.put(node)
    embedded.ingest(file_of([second]))

    assert embedded.runs.prune(older_than_days=30).runs == 0


@pytest.mark.parametrize(("kept", "incomplete"), [(slice(1, 2), True), (slice(1, 3), False)])
def test_a_trace_is_incomplete_where_its_root_is_missing_and_its_steps_break_off(embedded, kept, incomplete):
    spans = export(*chat()[0][kept])

    assert only_run(spans).incomplete == incomplete
    assert embedded.ingest(spans).runs[0].diagnosis is None
