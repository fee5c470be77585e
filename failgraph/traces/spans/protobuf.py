"""OTLP's binary form. It is imported only when needed, since protobuf is slow to load."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from failgraph.graph_schema import InvalidInput, TooLarge
from failgraph.traces.limits import MAX_VALUES
from failgraph.traces.spans.span import SPAN_ID_BYTES, TRACE_ID_BYTES, Span, SpanEvent, hex_id, service_of
from failgraph.traces.values import Fields, as_time


def protobuf_spans(body: bytes) -> Iterator[Span | None]:
    # Each small field has a byte below 32 for its length, and takes far more room once it is parsed.
    if len(body) > MAX_VALUES and len(body) - len(body.translate(None, bytes(range(32)))) > MAX_VALUES:
        raise TooLarge(f"one OTLP request may hold {MAX_VALUES:,} values; send smaller batches")
    try:
        request = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise InvalidInput("not a valid OTLP protobuf request: it is cut off or damaged") from None
    for resource in request.resource_spans:
        attributes = _attributes(resource.resource.attributes)
        for scope in resource.scope_spans:
            for span in scope.spans:
                yield _span(span, attributes)


def _span(span: trace_pb2.Span, resource: Fields) -> Span | None:
    trace_id, span_id = hex_id(span.trace_id.hex(), TRACE_ID_BYTES), hex_id(span.span_id.hex(), SPAN_ID_BYTES)
    if not trace_id or not span_id:
        return None
    attributes = _attributes(span.attributes)
    return Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=hex_id(span.parent_span_id.hex(), SPAN_ID_BYTES),
        name=_text(span.name),
        started_at=as_time(span.start_time_unix_nano),
        ended_at=as_time(span.end_time_unix_nano),
        error=_text(span.status.message) if span.status.code == trace_pb2.Status.STATUS_CODE_ERROR else None,
        attributes=attributes,
        events=[
            SpanEvent(name=event.name, attributes=_attributes(event.attributes)) for event in span.events
        ],
        **service_of(attributes | resource),
    )


def _attributes(pairs: Iterable[KeyValue]) -> Fields:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(typed: AnyValue) -> Any:
    match typed.WhichOneof("value"):
        case "string_value":
            return _text(typed.string_value)
        case "int_value":
            return typed.int_value
        case "bool_value":
            return typed.bool_value
        case "double_value" if math.isfinite(typed.double_value):
            return typed.double_value
        case "array_value":
            return [_value(item) for item in typed.array_value.values]
        case "kvlist_value":
            return _attributes(typed.kvlist_value.values)
    return None


def _text(text: str) -> str:
    return text.replace("\0", "")
