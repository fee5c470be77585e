import json
import subprocess
import sys
import textwrap
from datetime import timedelta

import pytest

from failgraph.storage.models import LiveSpan, Transcript
from failgraph.traces import assemble_trace
from tests.conversations import answer, call, chat, result, trace_id, turn, user
from tests.made_up_spans import export
from tests.servers import environment, eventually, serving
from tests.stored import all_nodes, assert_whole
from tests.traces.reading import HELLO


@pytest.fixture
def http(tmp_path):
    with serving(tmp_path, trace_quiet_seconds=0.1) as client:
        yield client
    assert_whole(tmp_path)


def send(http, *spans):
    assert http.post("/v1/traces", json=export(*spans)).json() == {}


def run_with(http, name, **wanted):
    def look():
        run = http.get(f"/api/v1/runs/{name}").json()
        return run.get("pending") is False and wanted.items() <= run.items() and run

    return eventually(look)


def total(http):
    return http.get("/api/v1/runs").json()["total"]


def test_turns_join_as_they_arrive_and_a_late_root_moves_its_trace(store_location):
    first, second, third, (root, *fourth) = chat()
    with serving(store_location, trace_quiet_seconds=0.1) as http:
        send(http, *second)
        started = run_with(http, trace_id(2))
        send(http, *first, *third, *fourth)
        run_with(http, trace_id(1), step_count=9)
        assert run_with(http, trace_id(4))["id"] != started["id"]

        send(http, root)

        assert run_with(http, trace_id(4), id=started["id"])["step_count"] == 13
        assert total(http) == 1
    assert_whole(store_location)


@pytest.mark.parametrize(("feedback", "outcome"), [(None, "success"), ("failure", "failure")])
def test_a_late_root_overrules_the_failure_read_off_its_children_but_not_feedback(http, feedback, outcome):
    root, chat_span = turn(1, [], *HELLO, session=None, outcome="success")
    agent = root | {
        "spanId": "00000000000000aa",
        "parentSpanId": root["spanId"],
        "status": {"code": 2, "message": "The first attempt timed out."},
        "attributes": [{"key": "gen_ai.operation.name", "value": {"stringValue": "invoke_agent"}}],
    }
    send(http, agent, chat_span)
    assert run_with(http, trace_id(1), outcome="failure")["diagnosis"]
    if feedback:
        http.post("/api/v1/feedback", json={"trace": trace_id(1), "outcome": feedback})
    root["attributes"].append({"key": "failgraph.task", "value": {"stringValue": "greet"}})

    send(http, root)

    run = run_with(http, trace_id(1), task="greet")
    assert (run["outcome"], run["diagnosis"] is None) == (outcome, outcome == "success")


def test_the_calls_of_an_instrumented_client_are_one_run(http):
    said = [
        user("Any rooms?"),
        call("c1"),
        result("c1", "the attic"),
        call("c2"),
        result("c2", "no"),
        answer("One."),
    ]

    for number in (1, 3, 5):
        _, alone = turn(number, said[:number], said[number])
        send(http, alone | {"parentSpanId": ""})
        run_with(http, trace_id(1), step_count=number + 2)

    assert total(http) == 1


def test_a_trace_that_breaks_the_assembly_holds_up_no_other(http, monkeypatch):
    def assemble(spans):
        if spans[0].trace_id == trace_id(1):
            raise RecursionError
        return assemble_trace(spans)

    monkeypatch.setattr("failgraph.service.ingest.live.assemble_trace", assemble)
    send(http, *turn(1, [], *HELLO, session=None), *turn(2, [], *HELLO, session=None))

    assert (run_with(http, trace_id(2))["step_count"], total(http)) == (3, 1)


def test_a_straggler_does_not_replace_the_trace_whose_spans_are_gone(tmp_path, monkeypatch):
    monkeypatch.setattr("failgraph.service.ingest.live._LATE_SPANS", timedelta(0))
    monkeypatch.setattr("failgraph.service.ingest.live._PAUSE", timedelta(0))
    root, *calls = chat()[0]
    with serving(tmp_path, trace_quiet_seconds=0.1) as http:
        send(http, root, *calls)
        run_with(http, trace_id(1), step_count=5)
        eventually(lambda: not all_nodes(tmp_path)[LiveSpan])

        send(http, calls[0], *turn(9, [], *HELLO, session=None))
        run_with(http, trace_id(9))
        eventually(lambda: not all_nodes(tmp_path)[LiveSpan])

        assert (run_with(http, trace_id(1))["step_count"], total(http)) == (5, 2)


@pytest.mark.parametrize("spans_kept", [True, False], ids=["for an hour", "for weeks"])
def test_a_trace_that_pauses_keeps_its_ending_and_its_outcome(tmp_path, monkeypatch, spans_kept):
    monkeypatch.setattr("failgraph.service.ingest.live._LATE_SPANS", timedelta(0))
    if not spans_kept:
        monkeypatch.setattr("failgraph.service.ingest.live._PAUSE", timedelta(0))
    said = [user("Book it."), call("c1", "book"), result("c1", "booked"), answer("Done.")]
    root, asking, ending = turn(1, [], *said, session=None, outcome="success")
    with serving(tmp_path, trace_quiet_seconds=0.1) as http:
        send(http, asking, *turn(9, [], *HELLO, session=None))
        run_with(http, trace_id(1), step_count=3)
        eventually(lambda: len(all_nodes(tmp_path)[LiveSpan]) == spans_kept)

        send(http, ending, root)

        assert run_with(http, trace_id(1), step_count=5, outcome="success")["steps"][-1]["content"] == "Done."
        assert total(http) == 2


def test_an_argument_from_within_a_redacted_value_does_not_look_invented(http, tmp_path):
    look_up = call("c1")
    look_up["tool_calls"][0]["function"]["arguments"] = '{"login": "ann.lee7"}'
    send(http, *turn(1, [], user("I am ann.lee7@example.com"), look_up, result("c1", "ok"), answer("Found.")))

    run_with(http, trace_id(1))

    assert [one.run.steps[1].redacted_values for one in all_nodes(tmp_path)[Transcript]] == [["ann.lee7"]]


def test_a_late_span_does_not_bring_a_deleted_run_back(http):
    root, *calls = chat()[0]
    send(http, *calls)
    http.delete(f"/api/v1/runs/{run_with(http, trace_id(1))['id']}")

    send(http, root, *calls, *turn(9, [], *HELLO, session=None))
    run_with(http, trace_id(9))

    assert total(http) == 1


def test_content_in_log_records_reaches_its_span(http):
    root, span = turn(1, [], *HELLO)
    span["attributes"] = span["attributes"][:1]
    ids = {"traceId": span["traceId"], "spanId": span["spanId"], "timeUnixNano": span["endTimeUnixNano"]}
    records = [
        ids | {"eventName": name, "body": {"stringValue": json.dumps(body)}}
        for name, body in [
            ("gen_ai.user.message", {"content": "Hello, I am ann@example.com."}),
            ("gen_ai.choice", {"index": 0, "message": {"role": "assistant", "content": "Hi."}}),
            ("app.started", {"content": "Not a message."}),
        ]
    ]

    send(http, root, span)
    reply = http.post("/v1/logs", json={"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]})

    asked, answered = (step["content"] for step in run_with(http, trace_id(1), step_count=2)["steps"])
    assert (reply.json(), asked[:19], answered) == ({}, "Hello, I am [EMAIL:", "Hi.")


AGENT = """
    import sys
    import failgraph
    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

    if sys.argv[1] == "shared":
        trace.set_tracer_provider(TracerProvider(resource=Resource({"service.name": "gateway"})))
    tracer = trace.get_tracer("client")
    tracing = failgraph.instrument(agent="desk", release="2.10", environment="staging")
    assert not {"numpy", "fastapi", "failgraph.service"} & set(sys.modules)

    history = [("system", "Help the guest.")]
    for turn in range(60):
        with tracing.run(session="chat-1", task="book", tags={"tier": "gold"}):
            history.append(("user", f"Question {turn}"))
            with tracer.start_as_current_span("chat") as span:  # as OpenInference writes it
                span.set_attribute("openinference.span.kind", "LLM")
                for number, (role, text) in enumerate(history):
                    span.set_attribute(f"llm.input_messages.{number}.message.role", role)
                    span.set_attribute(f"llm.input_messages.{number}.message.content", text)
                history.append(("assistant", f"Answer {turn}"))
                span.set_attribute("llm.output_messages.0.message.content", history[-1][1])
                if turn == 59 and sys.argv[1] == "own":
                    tracing.annotate(outcome="failure", evidence="No room was booked.")
    if sys.argv[1] == "shared":
        tracing.annotate(session="chat-1", outcome=False, evidence="No room was booked.")
"""


@pytest.mark.parametrize("provider", ["own", "shared"])
def test_sixty_turns_through_instrument_arrive_as_one_whole_run(tmp_path, provider):
    with serving(tmp_path) as http:
        command = [sys.executable, "-c", textwrap.dedent(AGENT), provider]
        subprocess.run(command, env=environment(url=http.base_url), check=True)
        [listed] = eventually(lambda: http.get("/api/v1/runs").json()["runs"])
        run = run_with(http, listed["id"], step_count=121, outcome="failure")
        assert total(http) == 1

    said = [f"{word} {turn}" for turn in range(60) for word in ("Question", "Answer")]
    assert [step["content"] for step in run["steps"]] == ["Help the guest.", *said]
    facts = [run[name] for name in ("agent", "release", "environment", "session", "task", "tags", "notes")]
    assert facts == ["desk", "2.10", "staging", "chat-1", "book", {"tier": "gold"}, []]
