"""One span, the same whichever tracing system wrote it."""

import base64
import re
from collections.abc import Iterable

from pydantic import AwareDatetime, Field, JsonValue

from failgraph.graph_schema import Record
from failgraph.traces.values import Fields, as_name, name_in

TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8
_SDK_ATTRIBUTE_LIMIT = 128
_RUN_ATTRIBUTES = ("failgraph.", "deployment.environment", "session.id", "user.id", "enduser.")

_HEX = re.compile(r"(?:0x)?([0-9a-f]+)", re.IGNORECASE)
_BASE64 = {
    TRACE_ID_BYTES: re.compile(r"[\w+/-]{22}==", re.ASCII),
    SPAN_ID_BYTES: re.compile(r"[\w+/-]{11}=", re.ASCII),
}


class SpanEvent(Record):
    name: str
    attributes: dict[str, JsonValue] = Field(default_factory=dict)


class Span(Record):
    trace_id: str
    span_id: str
    parent_id: str | None = None
    name: str = ""
    service: str | None = None
    """The resource's `service.name`, unless it is the SDK's stand-in for none."""
    version: str | None = None
    """The resource's `service.version`."""
    started_at: AwareDatetime | None = None
    ended_at: AwareDatetime | None = None
    error: str | None = None
    """Set, though it may be empty, when the span's status is an error."""
    attributes: dict[str, JsonValue] = Field(default_factory=dict)
    events: list[SpanEvent] = Field(default_factory=list)
    truncated: bool = False
    """The SDK dropped some of its attributes or events."""
    from_log: bool = False
    """It is a log record, with one event for the span that `parent_id` names."""


def is_complete(spans: Iterable[Span]) -> bool:
    """Whether the root has arrived and no span lacks its parent."""
    parents = {span.span_id: span.parent_id for span in spans}
    return None in parents.values() and all(
        parent is None or parent in parents for parent in parents.values()
    )


def hex_id(value: object, size: int) -> str | None:
    """An id in lower-case hex, from hex, base64 or a number. One in any other form stays as it is."""
    if isinstance(value, int) and not isinstance(value, bool):
        value = f"{value:0{size * 2}x}"
    text = as_name(value) or ""
    if _BASE64[size].fullmatch(text):
        text = base64.urlsafe_b64decode(text).hex()
    if digits := _HEX.fullmatch(text):
        return digits[1].lower() if digits[1].strip("0") else None
    return text or None


def service_of(resource: object) -> dict[str, str | None]:
    """A span's `service` and `version`, from the attributes of its resource."""
    name, version = (name_in(resource, key) for key in ("service.name", "service.version"))
    return {"service": None if (name or "").startswith("unknown_service") else name, "version": version}


def span_fields(attributes: Fields, resource: Fields, dropped: object) -> Fields:
    """What a span takes from its attributes and its resource's. `dropped` counts what the SDK left out."""
    inherited = {key: value for key, value in resource.items() if key.startswith(_RUN_ATTRIBUTES)}
    # Some exports have no count, and the limit shows only in the number of attributes.
    truncated = as_name(dropped) not in (None, "0") or len(attributes) == _SDK_ATTRIBUTE_LIMIT
    return {"attributes": inherited | attributes, "truncated": truncated} | service_of(attributes | resource)
