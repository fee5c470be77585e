"""Record a copy of each span, apart from the application's own tracing.

A tracer provider has one sampler and one set of limits for all its exporters, and the global one can be set
only once. So Failgraph joins none and sets none. It wraps `start_span`, as instrumentations wrap a library.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from opentelemetry import context as contexts
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, TraceFlags

RUN = contexts.create_key("failgraph-run")
"""In a context, the span of the run in progress."""
NEW_RUN = contexts.create_key("failgraph-new-run")

# OpenInference takes several attributes a message, and the SDK keeps the last 128 attributes and events.
_MOST, _ANY_LENGTH = 100_000, sdk.SpanLimits.UNSET
_LIMITS = sdk.SpanLimits(
    max_span_attributes=_MOST,
    max_event_attributes=_MOST,
    max_events=_MOST,
    max_attribute_length=_ANY_LENGTH,
    max_span_attribute_length=_ANY_LENGTH,
)
_CONTENT = (
    "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions",
    "gen_ai.tool.definitions", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result",
)  # fmt: skip
_IDS = RandomIdGenerator()


class Destination(NamedTuple):
    processor: sdk.SpanProcessor
    resource: Resource
    asked_for_content: bool
    """Whether OpenTelemetry's own instrumentations record messages only because Failgraph asked."""


class Copy(sdk.Span):
    """Stands in for the application's span, and passes each change on to it."""

    original: trace.Span = trace.INVALID_SPAN
    withheld: tuple[str, ...] = ()
    failgraph_context: SpanContext
    """Also reachable through a library's proxy of this span."""

    def get_span_context(self) -> SpanContext:
        """The original's, so that its children, its sampling and what is propagated stay as they were."""
        theirs = self.original.get_span_context()
        return theirs if theirs.is_valid else self.failgraph_context

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def set_attributes(self, attributes: Any) -> None:
        self.annotate(attributes)
        self.original.set_attributes(_without(self.withheld, attributes))

    def annotate(self, attributes: Any) -> None:
        """For Failgraph alone."""
        super().set_attributes(attributes)

    def add_event(self, *given: Any, **named: Any) -> None:  # record_exception comes here too
        super().add_event(*given, **named)
        self.original.add_event(*given, **named)

    def add_link(self, *given: Any, **named: Any) -> None:
        self.original.add_link(*given, **named)

    def update_name(self, name: str) -> None:
        super().update_name(name)
        self.original.update_name(name)

    def set_status(self, *given: Any, **named: Any) -> None:
        super().set_status(*given, **named)
        self.original.set_status(*given, **named)

    def end(self, end_time: int | None = None) -> None:
        self.original.end(end_time)
        super().end(end_time)


_destinations: dict[object, Destination] = {}
"""By the span processor of the provider that is copied, or by None for every provider."""


def copy_spans(destination: Destination, provider: sdk.TracerProvider | None) -> None:
    if not hasattr(sdk.Tracer.start_span, "copies_spans"):
        for tracer in (sdk.Tracer, trace.ProxyTracer):
            setattr(tracer, "start_span", _copying(tracer.start_span))  # noqa: B010
        # With no provider, this would go straight to a tracer that does nothing.
        setattr(trace.ProxyTracer, "start_as_current_span", _start_as_current_span)  # noqa: B010
    _destinations[provider and provider._active_span_processor] = destination


def start_copy(
    destination: Destination,
    original: trace.Span,
    name: str,
    context: Context | None = None,
    *,
    resource: Resource | None = None,
    start_time: int | None = None,
    **fields: Any,
) -> Copy:
    """It has the original's ids, except that a run inside another trace gets a trace of its own."""
    above, theirs = trace.get_current_span(context), original.get_span_context()
    if not hasattr(above, "failgraph_context"):
        above = contexts.get_value(RUN) or above  # type: ignore[assignment]
    parent: SpanContext | None = getattr(above, "failgraph_context", None) or above.get_span_context()
    if parent and parent.is_valid and contexts.get_value(NEW_RUN, context):
        parent, trace_id = None, _IDS.generate_trace_id()
    elif parent and parent.is_valid:
        trace_id = parent.trace_id
    else:
        parent, trace_id = None, theirs.trace_id or _IDS.generate_trace_id()
    own = SpanContext(
        trace_id, theirs.span_id or _IDS.generate_span_id(), False, TraceFlags(TraceFlags.SAMPLED)
    )
    span = Copy(
        name,
        own,
        parent,
        resource=resource.merge(destination.resource) if resource else destination.resource,
        span_processor=destination.processor,
        limits=_LIMITS,
        **fields,
    )
    span.original, span.failgraph_context = original, own
    span.start(start_time)
    return span


def _copying(start_span: Callable[..., trace.Span]) -> Callable[..., trace.Span]:
    @functools.wraps(start_span)
    def start_with_copy(
        tracer: Any,
        name: str,
        context: Context | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: Any = None,
        links: Any = (),
        start_time: int | None = None,
        *given: Any,
        **named: Any,
    ) -> trace.Span:
        is_proxy = isinstance(tracer, trace.ProxyTracer)
        destination = _destinations.get(getattr(tracer, "span_processor", None)) or _destinations.get(None)
        if not destination or (is_proxy and not isinstance(tracer._tracer, trace.NoOpTracer)):
            return start_span(tracer, name, context, kind, attributes, links, start_time, *given, **named)
        scope = (
            InstrumentationScope(tracer._instrumenting_module_name)
            if is_proxy
            else tracer._instrumentation_scope
        )
        withheld = (
            _CONTENT if destination.asked_for_content and scope.name.startswith("opentelemetry.") else ()
        )
        original: trace.Span = trace.INVALID_SPAN
        if not is_proxy:
            shared = attributes and _without(withheld, attributes)
            original = start_span(tracer, name, context, kind, shared, links, start_time, *given, **named)
        span = start_copy(
            destination,
            original,
            name,
            context,
            resource=getattr(tracer, "resource", None),
            start_time=start_time,
            kind=kind,
            attributes=attributes,
            instrumentation_scope=scope,
            **{flag: named.get(flag, True) for flag in ("record_exception", "set_status_on_exception")},
        )
        span.withheld = withheld
        return span

    setattr(start_with_copy, "copies_spans", True)  # noqa: B010
    return start_with_copy


def _start_as_current_span(tracer: trace.ProxyTracer, *given: Any, **named: Any) -> Any:
    """The SDK's own, which needs nothing of its tracer but `start_span`."""
    return sdk.Tracer.start_as_current_span(tracer, *given, **named)  # type: ignore[arg-type]


def _without(names: tuple[str, ...], attributes: Any) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}
