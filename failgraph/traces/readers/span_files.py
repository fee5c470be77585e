"""Files of OpenTelemetry spans and log records: OTLP JSON, Tempo's and Jaeger's exports, and flat lists."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from failgraph.graph_schema import Rejection, Run
from failgraph.traces.readers import LoggedCall, RunPart
from failgraph.traces.spans.assembly import join_spans
from failgraph.traces.spans.attributes import kind_of
from failgraph.traces.spans.logs import holds_messages, log_span
from failgraph.traces.spans.otlp import (
    LOG_KEYS,
    RESOURCE_KEYS,
    json_logs,
    json_spans,
    read_attributes,
    read_span,
)
from failgraph.traces.spans.span import Span
from failgraph.traces.values import Fields, as_dict, as_text, dicts, first, is_true

_SPAN_FIELDS = ("attributes", "span_attributes", "span_kind", "start_time", "startTime", "startTimeUnixNano")
_LOG_FIELDS = {"severity_number", "severityNumber", "event_name", "eventName", "timeUnixNano"}


def span_parts(spans: Iterable[Span | None]) -> Iterator[RunPart | Rejection]:
    for number, span in enumerate(spans, 1):
        if span:
            yield RunPart(span.trace_id, span, _join, across_files=True)
        else:
            yield Rejection(place=f"span {number}", detail="the span has no trace id or no span id")


def _join(spans: list[Span]) -> Run | LoggedCall | None:
    """Where only the model's client is instrumented, each call is a trace of its own."""
    run = join_spans(spans)
    if run and run.session:  # its session joins it, and keeps each trace's id
        return run
    kinds = [kind for span in spans if not span.from_log and (kind := kind_of(span)) != "other"]
    return LoggedCall(run) if run and kinds in ([], ["llm"]) and not run.incomplete else run


def read_otlp(record: Any) -> Iterator[RunPart | Rejection] | None:
    request = as_dict(first(record, "trace", "result") or record)  # Tempo's and Jaeger's APIs wrap it
    if not isinstance(first(request, *RESOURCE_KEYS, *LOG_KEYS), list):
        return None
    return span_parts(chain(json_spans(request), json_logs(request)))


def read_flat(record: Any) -> Iterator[RunPart | Rejection] | None:
    if first(record, *_SPAN_FIELDS) is None or "messages" in record:
        return None
    resource = as_dict(first(record, "resource", "resource_attributes"))
    resource = read_attributes(resource.get("attributes", resource))
    if "body" in record and not _LOG_FIELDS.isdisjoint(record):
        return span_parts([log_span(record, resource, 0)] if holds_messages(record) else [])
    span = read_span(record, resource)
    return span_parts([span]) if span else None


def read_jaeger(record: Any) -> Iterator[RunPart | Rejection] | None:
    spans = dicts(first(record, "spans"))
    if not spans or "operationName" not in spans[0]:
        return None
    return span_parts(_span(span, as_dict(record.get("processes"))) for span in spans)


def _span(span: Fields, processes: Fields) -> Span | None:
    process = as_dict(span.get("process") or processes.get(as_text(span.get("processID"))))
    tags = read_attributes(span.get("tags"))
    references = sorted(dicts(span.get("references")), key=lambda link: link.get("refType") != "CHILD_OF")
    logs = [read_attributes(log.get("fields")) for log in dicts(span.get("logs"))]
    start, duration = span.get("startTime"), span.get("duration")
    otlp = {
        "traceId": span.get("traceID"),
        "spanId": span.get("spanID"),
        "parentSpanId": references[0].get("spanID") if references else span.get("parentSpanID"),
        "name": span.get("operationName"),
        "startTime": start,
        "endTime": start + duration if isinstance(start, int) and isinstance(duration, int) else None,
        "attributes": tags,
        "droppedAttributesCount": first(tags, "otel.dropped_attributes_count", "otel.dropped_events_count"),
        "events": [{"name": log.get("event"), "attributes": log} for log in logs],
        "status": {
            "code": "error" if is_true(tags.get("error")) else tags.get("otel.status_code"),
            "message": tags.get("otel.status_description"),
        },
    }
    return read_span(
        otlp, read_attributes(process.get("tags")) | {"service.name": process.get("serviceName")}
    )
