import json
import zlib

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from failgraph.traces.compression import zstd
from tests.made_up_spans import TRACE_ID, chat_span, export, root_span, tool_span
from tests.scripted_llm import Response, ScriptedLlm
from tests.servers import eventually, serving
from tests.stored import all_text, assert_whole


def finished_run(http, trace_id=TRACE_ID, steps=1):
    def look():
        run = http.get(f"/api/v1/runs/{trace_id}").json()
        return run.get("pending") is False and run["step_count"] >= steps and run

    return eventually(look)


def calls(run):
    return [call["name"] for step in run["steps"] for call in step["tool_calls"]]


def completion(message, finish_reason):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    reply = {"id": "c", "object": "chat.completion", "created": 1, "model": "scripted", "choices": [choice]}
    return Response(body=json.dumps(reply).encode())


def test_an_instrumented_agent_needs_only_the_endpoint(store_location, monkeypatch):
    with serving(store_location) as http, ScriptedLlm() as model:
        call = {
            "id": "c1",
            "type": "function",
            "function": {"name": "cancel", "arguments": '{"booking": "BK-55555"}'},
        }
        model.script(
            completion({"tool_calls": [call]}, "tool_calls"), completion({"content": "Sorry."}, "stop")
        )
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str(http.base_url))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        provider = TracerProvider(resource=Resource({"service.name": "desk", "service.version": "2.10"}))
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
        chat = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=model.url, api_key="none"))
        agent = Agent(chat, instructions="You manage bookings.")
        agent.instrument = InstrumentationSettings(tracer_provider=provider)

        @agent.tool_plain
        def cancel(booking: str) -> str:
            """Cancel a booking."""
            raise ModelRetry(f"booking {booking} not found")

        with provider.get_tracer("test").start_as_current_span("request") as span:
            agent.run_sync("Cancel my stay.")
        provider.shutdown()
        trace_id = f"{span.get_span_context().trace_id:032x}"
        assert http.put(f"/api/v1/runs/{trace_id}/outcome", json={"outcome": "failure"}).is_success

        run = finished_run(http, trace_id)

    assert (run["agent"], run["release"], run["model"], run["outcome"]) == (
        "desk",
        "2.10",
        "scripted",
        "failure",
    )
    assert [step["role"] for step in run["steps"]] == ["system", "user", "assistant", "tool", "assistant"]
    assert (calls(run), run["steps"][3]["is_error"], run["diagnosis"]["step"]) == (["cancel"], True, 3)


def test_deflate_and_zstd_are_read_and_another_compression_is_named(http):
    def send(span, encoding, compress):
        headers = {"content-type": "application/json", "content-encoding": encoding}
        return http.post("/v1/traces", content=compress(json.dumps(export(span)).encode()), headers=headers)

    send(chat_span(1), "deflate", zlib.compress)
    send(tool_span(), "deflate", lambda data: zlib.compress(data, wbits=-15))
    send(chat_span(2), "zstd", zstd.compress)
    assert "cut off" in send(root_span(), "deflate", lambda data: zlib.compress(data)[:-9]).text
    assert send(root_span(), "snappy", bytes).status_code == 415
    send(root_span(), "identity", bytes)

    assert finished_run(http)["step_count"] == 4


def test_spans_out_of_order_twice_and_across_a_restart_make_one_run(store_location):
    with serving(store_location) as http:
        for spans in ([chat_span(2), tool_span()], [tool_span(), chat_span(1)]):
            assert http.post("/v1/traces", json=export(*spans)).json() == {}
        assert http.get(f"/api/v1/runs/{TRACE_ID}").status_code == 404

    with serving(store_location) as http:
        http.post("/v1/traces", json=export(root_span(), chat_span(2)))
        run = finished_run(http)
        assert (calls(run), run["step_count"], http.get("/api/v1/runs").json()["total"]) == (
            ["list_rooms"],
            4,
            1,
        )

        http.delete(f"/api/v1/runs/{run['id']}")
    assert "Which rooms" not in all_text(store_location)


def test_a_quiet_trace_becomes_a_run_and_late_spans_complete_it(tmp_path):
    with serving(tmp_path, trace_quiet_seconds=0.1) as http:
        early = http.put(f"/api/v1/runs/{TRACE_ID.upper()}/outcome", json={"outcome": "success"})
        assert (early.status_code, early.json()["run"]) == (202, None)
        http.post("/v1/traces", json=export(chat_span(1)))
        first = finished_run(http)

        http.post("/v1/traces", json=export(tool_span(), chat_span(2), root_span()))
        whole = finished_run(http, steps=4)

    assert (first["step_count"], whole["id"], whole["outcome"]) == (2, first["id"], "success")
    assert_whole(tmp_path)


def test_a_bad_span_is_a_partial_success(tmp_path):
    with serving(tmp_path) as http:
        reply = http.post("/v1/traces", json=export(chat_span(1), chat_span(2) | {"traceId": ""}))

    assert (reply.status_code, reply.json()["partialSuccess"]["rejectedSpans"]) == (200, "1")


@pytest.mark.parametrize(
    ("kind", "status"), [("application/x-protobuf", 400), ("application/json", 400), ("text/plain", 415)]
)
def test_a_body_that_is_not_otlp_is_refused(tmp_path, kind, status):
    with serving(tmp_path) as http:
        reply = http.post("/v1/traces", content=b"\xff\xff not spans", headers={"Content-Type": kind})

    assert reply.status_code == status
    assert reply.headers["content-type"] == (kind if status == 400 else "application/json")
