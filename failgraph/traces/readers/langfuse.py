"""Langfuse traces and observations, from its API, its SDK and its UI."""

from typing import Any

from failgraph.graph_schema import InvalidInput, Run
from failgraph.traces.readers.facts import scored_outcome
from failgraph.traces.readers.protocol import Piece
from failgraph.traces.spans.assembly import join_spans
from failgraph.traces.spans.attributes import LANGFUSE_KIND
from failgraph.traces.spans.otlp import read_attributes
from failgraph.traces.spans.span import Span, service_of
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_text,
    dicts,
    first,
    name_in,
    time_in,
    unpacked,
    word_in,
)

_TYPES = (
    "span", "generation", "event", "agent", "tool", "chain", "retriever", "evaluator", "embedding",
    "guardrail",
)  # fmt: skip


class LangfuseReader:
    def read(self, record: Any) -> list[Run | Piece] | None:
        if _is_observation(record):
            trace_id = name_in(record, "traceId", "trace_id") or ""
            return [Piece(trace_id, _span(record, trace_id), join_spans)]
        trace = as_dict(first(record, "trace") or record)
        listed = first(record, "observations") or trace.get("observations")
        is_trace = ("projectId" in trace and "messages" not in trace) or any(map(_has_type, dicts(listed)))
        return [_run(trace, dicts(listed))] if is_trace and name_in(trace, "id") else None


def _has_type(observation: object) -> bool:
    return word_in(observation, "type") in _TYPES


def _is_observation(record: object) -> bool:
    fields = as_dict(record)
    has_place = not fields.keys().isdisjoint(["parentObservationId", "parent_observation_id", "level"])
    return (
        has_place
        and _has_type(fields)
        and bool(name_in(fields, "id") and name_in(fields, "traceId", "trace_id"))
    )


def _run(trace: Fields, observations: list[Fields]) -> Run:
    trace_id = name_in(trace, "id") or ""
    spans = [_span(observation, trace_id) for observation in observations]
    # The trace's own input and output stand in where no observation has any.
    whole = _span(trace | {"id": f"trace {trace_id}", "type": "agent", "name": None}, trace_id)
    whole.started_at = min((span.started_at for span in spans if span.started_at), default=whole.started_at)
    run = join_spans(
        [*spans, whole],
        agent=next((span.service for span in spans if span.service), name_in(trace, "name")),
        release=name_in(trace, "release", "version"),
        outcome=scored_outcome(
            {
                as_text(score.get("name")): first(score, "stringValue", "string_value", "value")
                for score in dicts(trace.get("scores"))
            }
        ),
    )
    if run is None or not (observations or first(trace, "input", "output")):
        raise InvalidInput("the Langfuse trace has no observations; export it with them")
    return run


def _span(observation: Fields, trace_id: str) -> Span:
    metadata = as_dict(unpacked(observation.get("metadata")))
    kind = word_in(observation, "type")
    model = first(observation, "model", "providedModelName", "provided_model_name")
    own = {
        LANGFUSE_KIND: None if kind == "span" else kind,
        "input.value": _payload(observation.get("input")),
        "output.value": _payload(observation.get("output")),
        "llm.model_name": None if kind == "span" else model,
        "llm.invocation_parameters": first(observation, "modelParameters", "model_parameters"),
        "llm.request.functions": metadata.get("tools"),
        "agent.name": observation.get("name") if kind == "agent" else None,
    }
    failed = word_in(observation, "level") == "error"
    return Span(
        trace_id=trace_id,
        span_id=name_in(observation, "id") or "",
        parent_id=name_in(observation, "parentObservationId", "parent_observation_id"),
        name=as_text(observation.get("name")),
        started_at=time_in(observation, "startTime", "start_time", "timestamp"),
        ended_at=time_in(observation, "endTime", "end_time"),
        error=as_text(first(observation, "statusMessage", "status_message")) if failed else None,
        attributes=read_attributes(metadata.get("attributes"))
        | {key: value for key, value in own.items() if value is not None},
        **service_of(read_attributes(metadata.get("resourceAttributes"))),
    )


def _payload(value: object) -> object:
    """The UI's export spells each value in JSON, a string too."""
    if (
        isinstance(value, str)
        and value.startswith('"')
        and isinstance(decoded := unpacked(f"[{value}]"), list)
    ):
        return decoded[0]
    return value
