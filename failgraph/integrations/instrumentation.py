"""Send an agent's spans to a Failgraph server, and say where its runs begin and how they went."""

import atexit
import functools
import gzip
import inspect
import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, TypeVar, cast

import httpx2
from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from failgraph.integrations.connection import connect
from failgraph.integrations.span_copies import NEW_RUN, RUN, Destination, copy_spans, start_copy

logger = logging.getLogger(__name__)

_Function = TypeVar("_Function", bound=Callable[..., Any])

_TIMEOUT_SECONDS = 10.0
_RETRY_AFTER_SECONDS = (0.0, 1.0, 2.0, 4.0)
_SEND_EVERY_MILLISECONDS = 5_000
# Each model call's span holds the whole history, so the SDK's 512 spans a request can pass its size limit.
_SPANS_AT_ONCE = 32
_QUEUED_SPANS = 32_768
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def instrument(
    agent: str,
    release: str | None = None,
    *,
    environment: str | None = None,
    url: str | None = None,
    key: str | None = None,
    provider: TracerProvider | None = None,
) -> "Instrumentation":
    """Export this process's spans as runs of `agent`. Call it once, before the agent's own instrumentation.

    `url` and `key` default to FAILGRAPH_URL and FAILGRAPH_API_KEY. Failgraph gets a whole copy of each span,
    or of each of `provider`'s. The application's own tracing stays as it is, whenever it is set up.
    """
    exporter = _Exporter(connect(url, key, _TIMEOUT_SECONDS))
    processor = BatchSpanProcessor(exporter, _QUEUED_SPANS, _SEND_EVERY_MILLISECONDS, _SPANS_AT_ONCE)
    atexit.register(processor.shutdown)
    # Where the application traces already, recording prompts is for it to decide.
    is_alone = provider is None and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    asks_for_content = is_alone and _CAPTURE not in os.environ
    if is_alone:
        os.environ.setdefault("OTEL_SEMCONV_STABILITY_OPT_IN", "gen_ai_latest_experimental")
        os.environ.setdefault(_CAPTURE, "SPAN_ONLY")
    names = {"service.name": agent, "service.version": release, "deployment.environment.name": environment}
    resource = Resource({name: str(value) for name, value in names.items() if value})
    destination = Destination(
        processor, Resource.create().merge(resource) if is_alone else resource, asks_for_content
    )
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true":
        copy_spans(destination, provider)
    source = provider or trace.get_tracer_provider()
    if not isinstance(source, TracerProvider | trace.ProxyTracerProvider):
        logger.warning("The global tracer provider cannot be copied. Give libraries `tracing.provider`.")
        source = TracerProvider(resource=resource)
    return Instrumentation(destination, source)


class Instrumentation:
    def __init__(self, destination: Destination, provider: trace.TracerProvider) -> None:
        self.provider = provider
        """For a library that takes a tracer provider in place of the global one."""
        self._destination, self._tracer = destination, provider.get_tracer("failgraph")

    def run(
        self,
        *,
        session: str | None = None,
        user: str | None = None,
        task: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> "_Run":
        """Make one run of a block or a function, whatever span is above it. An exception fails the run."""
        return _Run(functools.partial(self._run, session=session, user=user, task=task, tags=tags))

    @contextmanager
    def _run(self, **facts: Any) -> Iterator[str]:
        with self._tracer.start_as_current_span("run", context.set_value(NEW_RUN, True)) as span:
            token = context.attach(context.set_value(RUN, span))
            try:
                self.annotate(**facts)
                own = getattr(span, "failgraph_context", None) or span.get_span_context()
                yield trace.format_trace_id(own.trace_id)
            finally:
                context.detach(token)

    def annotate(
        self,
        *,
        session: str | None = None,
        user: str | None = None,
        task: str | None = None,
        outcome: Literal["success", "failure"] | bool | None = None,
        evidence: str | None = None,
        expected: Mapping[str, object] | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        """Say what is known of the run in progress, from anywhere inside it.

        Outside a run, an `outcome` with a `session` goes to that conversation.
        """
        if isinstance(outcome, bool):
            outcome = "success" if outcome else "failure"
        if outcome not in (None, "success", "failure"):
            raise ValueError(f"outcome must be success or failure, not {outcome!r}")
        facts = {
            "session": session,
            "user": user,
            "task": task,
            "outcome": outcome,
            "evidence": evidence,
            "expected": json.dumps(expected, default=str) if expected else None,
            **{f"tags.{name}": value for name, value in (tags or {}).items()},
        }
        attributes = {f"failgraph.{name}": str(value) for name, value in facts.items() if value is not None}
        span: Any = trace.get_current_span()
        if span.is_recording() and hasattr(span, "failgraph_context"):
            span.annotate(attributes)
        elif span.get_span_context().is_valid or (session and outcome):
            # The current span has ended, or there is none.
            start_copy(self._destination, trace.INVALID_SPAN, "annotation", attributes=attributes).end()
        elif attributes:
            logger.warning("annotate() was called outside a run, and is ignored; wrap the agent in run()")

    def flush(self) -> None:
        """Send what is waiting. That happens at exit too, but a serverless function is frozen before it."""
        self._destination.processor.force_flush()


class _Run:
    """A block that gives its run's id, or a decorator."""

    def __init__(self, start: Callable[[], AbstractContextManager[str]]) -> None:
        self._start = start

    def __enter__(self) -> str:
        self._block = self._start()
        return self._block.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._block.__exit__(*error)

    def __call__(self, function: _Function) -> _Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator returns before it runs; put `with tracing.run():` round its loop")

        async def awaited(*given: Any, **named: Any) -> Any:
            with self._start():
                return await function(*given, **named)

        def called(*given: Any, **named: Any) -> Any:
            with self._start():
                return function(*given, **named)

        wrapper = awaited if inspect.iscoroutinefunction(function) else called
        return cast(_Function, functools.wraps(function)(wrapper))


class _Exporter(SpanExporter):
    """The standard one reads OTEL_EXPORTER_OTLP_*, whose headers and certificates are another vendor's."""

    def __init__(self, http: httpx2.Client) -> None:
        self._http = http

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        body = gzip.compress(encode_spans(spans).SerializeToString(), compresslevel=6)
        # A connection that stayed open would be shared with the processes that this one forks.
        headers = {
            "Content-Type": "application/x-protobuf",
            "Content-Encoding": "gzip",
            "Connection": "close",
        }
        for seconds in _RETRY_AFTER_SECONDS:
            time.sleep(seconds)
            try:
                response = self._http.post("/v1/traces", content=body, headers=headers)
            except httpx2.HTTPError as error:
                problem = f"{type(error).__name__}: {error}"
                continue
            if response.is_success:
                return SpanExportResult.SUCCESS
            problem = f"the server answered {response.status_code}"
            if response.status_code != 429 and not response.is_server_error:
                break
        logger.error("%d spans did not reach Failgraph: %s", len(spans), problem)
        return SpanExportResult.FAILURE

    def shutdown(self) -> None:
        self._http.close()
