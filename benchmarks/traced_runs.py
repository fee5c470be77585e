"""Trace a run with the OpenTelemetry SDK as an agent would: each model call repeats the history."""

import json
from collections.abc import Iterable, Iterator

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

BATCH = 512
"""The SDK's default."""

Trace = list[tuple[str, dict[str, str]]]
"""The root span's name and attributes, and then those of its children."""


def trace_of(run: dict) -> Trace:
    spans, history = [("invoke_agent", {"failgraph.outcome": run["outcome"]})], []
    for message in run["messages"]:
        said = {"role": message["role"], "parts": _parts(message)}
        if message["role"] == "assistant":
            sent = {"input.messages": history, "output.messages": [said]}
            spans.append(("chat", {f"gen_ai.{name}": json.dumps(value) for name, value in sent.items()}))
        history.append(said)
    return spans


def emit(traces: Iterable[Trace], processor: SpanProcessor) -> None:
    """Returns when the processor has sent or dropped every span."""
    provider = TracerProvider(resource=Resource({"service.name": "airline"}), shutdown_on_exit=False)
    provider.add_span_processor(processor)
    tracer = provider.get_tracer(__name__)
    for (root, facts), *children in traces:
        with tracer.start_as_current_span(root, attributes={"gen_ai.operation.name": root} | facts):
            for name, values in children:
                tracer.start_span(name, attributes={"gen_ai.operation.name": name} | values).end()
    provider.shutdown()


def requests_for(traces: Iterable[Trace]) -> Iterator[bytes]:
    exporter = InMemorySpanExporter()
    emit(traces, SimpleSpanProcessor(exporter))
    spans = exporter.get_finished_spans()
    for start in range(0, len(spans), BATCH):
        yield encode_spans(spans[start : start + BATCH]).SerializeToString()


def _parts(message: dict) -> list[dict]:
    if message["role"] == "tool":
        return [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    calls = [
        {"type": "tool_call", "id": call["id"], **call["function"]}
        for call in message.get("tool_calls") or []
    ]
    return [{"type": "text", "content": message["content"]}] * bool(message["content"]) + calls
