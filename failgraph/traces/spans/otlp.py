"""OTLP, as JSON and as protobuf."""

import io
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from failgraph.graph_schema import MAX_NAME_LENGTH, InvalidInput, Record, TooLarge, counted
from failgraph.traces.compression import check_size, decompressed
from failgraph.traces.decoding import parse_json
from failgraph.traces.limits import MAX_REQUEST_BYTES, MAX_SPANS
from failgraph.traces.spans.attributes import KIND, flattened
from failgraph.traces.spans.logs import holds_messages, log_span
from failgraph.traces.spans.span import SPAN_ID_BYTES, TRACE_ID_BYTES, Span, SpanEvent, hex_id, span_fields
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    dicts,
    dig,
    first,
    time_in,
    unpacked,
    word_in,
)

RESOURCE_KEYS = ("resourceSpans", "resource_spans", "batches")
LOG_KEYS = ("resourceLogs", "resource_logs")
_DROPPED = (
    "droppedAttributesCount", "dropped_attributes_count", "droppedEventsCount", "dropped_events_count",
)  # fmt: skip
_END = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime", "end_timestamp")
_PARENT = ("parentSpanId", "parent_span_id", "parent_id", "parentId", "parent", "parentSpanContext")
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "start_timestamp")
_SCOPE_KEYS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")


class OtlpBatch(Record):
    spans: list[Span] = Field(default_factory=list)
    rejected: int = 0
    message: str = ""
    """Why spans were rejected, for the reply's partial success."""


def decode_otlp(body: bytes, *, protobuf: bool, logs: bool = False, deflated: bool = False) -> OtlpBatch:
    """The spans of an export request, compressed or not. With `logs`, its records that hold messages."""
    check_size(body, MAX_REQUEST_BYTES, deflated=deflated)
    with decompressed(io.BytesIO(body), None, deflated=deflated) as (stream, _):
        body = stream.read()
    if protobuf:
        from failgraph.traces.spans.protobuf import protobuf_logs, protobuf_spans

        return _batch_of(protobuf_logs(body) if logs else protobuf_spans(body))
    request = parse_json(body)
    signal, keys = ("logs", LOG_KEYS) if logs else ("trace", RESOURCE_KEYS)
    if not isinstance(request, dict) or (request and not isinstance(first(request, *keys), list)):
        raise InvalidInput(f"not an OTLP {signal} request: expected an object with a list of {keys[0]}")
    return _batch_of(json_logs(request) if logs else json_spans(request))


def _batch_of(spans: Iterator[Span | None]) -> OtlpBatch:
    batch = OtlpBatch()
    for span in spans:
        if span and _can_be_stored(span):
            batch.spans.append(span)
        else:
            batch.rejected += 1
        if len(batch.spans) + batch.rejected > MAX_SPANS:
            raise TooLarge(f"one request may hold {MAX_SPANS:,} spans")
    if batch.rejected:
        batch.message = (
            f"{counted(batch.rejected, 'span')} had no trace id or span id, "
            f"or an id or service name of over {MAX_NAME_LENGTH} characters"
        )
    return batch


def _can_be_stored(span: Span) -> bool:
    names = (span.trace_id, span.span_id, span.service, span.version)
    return all(len(name or "") <= MAX_NAME_LENGTH for name in names)


def json_spans(request: Fields) -> Iterator[Span | None]:
    for resource in dicts(first(request, *RESOURCE_KEYS)):
        attributes = read_attributes(dig(resource, "resource", "attributes"))
        for scope in dicts(first(resource, *_SCOPE_KEYS)):
            for span in as_list(scope.get("spans")):
                yield read_span(as_dict(span), attributes)


def json_logs(request: Fields) -> Iterator[Span | None]:
    for resource in dicts(first(request, *LOG_KEYS)):
        attributes = read_attributes(dig(resource, "resource", "attributes"))
        for scope in dicts(first(resource, "scopeLogs", "scope_logs")):
            for position, typed in enumerate(dicts(first(scope, "logRecords", "log_records"))):
                record = typed | {"attributes": read_attributes(typed.get("attributes"))}
                record["body"] = _any_value(typed.get("body"))
                if holds_messages(record):
                    yield log_span(record, attributes, position)


def read_span(span: Fields, resource: Fields) -> Span | None:
    """A span in OTLP's JSON, or as SDKs and viewers list it with other names. None if it has no ids."""
    ids = as_dict(first(span, "context", "spanContext", "_spanContext")) | span
    trace_id = hex_id(first(ids, "traceId", "trace_id", "traceID", "context.trace_id"), TRACE_ID_BYTES)
    span_id = hex_id(first(ids, "spanId", "span_id", "spanID", "context.span_id", "id"), SPAN_ID_BYTES)
    if not trace_id or not span_id:
        return None
    parent = first(span, *_PARENT)
    columns = {
        key.removeprefix("attributes."): value
        for key, value in span.items()
        if key.startswith("attributes.") and value is not None
    }
    attributes = read_attributes(first(span, "attributes", "span_attributes")) | flattened(columns)
    if kind := span.get("span_kind"):  # Phoenix moves the attribute up
        attributes.setdefault(KIND, kind)
    return Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=hex_id(first(parent, "span_id", "spanId") or parent, SPAN_ID_BYTES),
        name=as_text(first(span, "name", "span_name")),
        started_at=time_in(span, *_START, "timestamp"),
        ended_at=time_in(span, *_END),
        error=_error(span),
        events=[_event(event) for event in dicts(first(span, "events", "span_events"))],
        **span_fields(attributes, resource, next(filter(None, map(span.get, _DROPPED)), None)),
    )


def _event(event: Fields) -> SpanEvent:
    attributes = read_attributes(event.get("attributes")) | (
        {"body": event["body"]} if "body" in event else {}
    )
    return SpanEvent(name=as_text(first(event, "name", "event_name")), attributes=attributes)


def _error(span: Fields) -> str | None:
    status = as_dict(span.get("status")) or span
    if not word_in(status, "code", "status_code", "status").endswith(("2", "error")):
        return None
    return as_text(first(status, "status_message", "message", "description"))


def read_attributes(attributes: object) -> Fields:
    """From OTLP's list of typed values, or from a plain object."""
    if isinstance(attributes := unpacked(attributes), dict):
        return flattened(attributes)
    return {as_text(pair.get("key")): _any_value(pair.get("value")) for pair in dicts(attributes)}


def _any_value(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    if array := first(typed, "arrayValue", "array_value"):
        return [_any_value(item) for item in as_list(dig(array, "values"))]
    if pairs := first(typed, "kvlistValue", "kvlist_value"):
        return read_attributes(as_list(dig(pairs, "values")))
    number = first(typed, "intValue", "int_value")
    if isinstance(number, str) and len(number) <= 20 and number.removeprefix("-").isdecimal():
        return int(number)
    return next((value for kind, value in typed.items() if not kind.startswith("bytes")), None)
