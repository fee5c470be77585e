"""Readiness, Prometheus metrics and structured logs. None holds trace text or a name that a user chose."""

import asyncio
import json
import logging
import time
import traceback
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from failgraph import __version__
from failgraph.api.access import CurrentRuntime
from failgraph.api.errors import Problem, problem
from failgraph.graph_schema import Record
from failgraph.memory.graph import GraphState
from failgraph.service.ingest.intake import count_backlog
from failgraph.service.ingest.sources import PerRun
from failgraph.service.investigate.run_views import IngestResult
from failgraph.service.investigate.triage import Triage
from failgraph.service.runtime import Runtime

logger = logging.getLogger(__name__)
router = APIRouter(tags=["operations"])

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
_QUIET_ROUTES = {"/healthz", "/metrics"}


class Metrics:
    def __init__(self, runtime: Runtime) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "failgraph_requests", "HTTP requests.", ["method", "route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "failgraph_request_seconds", "Time to answer.", ["method", "route"], registry=registry
        )
        self.runs = Counter("failgraph_runs", "Runs sent, whole or as spans.", ["status"], registry=registry)
        self.spans = Counter("failgraph_spans", "Spans sent over OTLP.", ["status"], registry=registry)
        self.triages = Counter("failgraph_triages", "Runs and texts triaged.", ["known"], registry=registry)
        pending = Gauge("failgraph_pending_runs", "Runs that wait to be checked.", registry=registry)
        pending.set_function(lambda: count_backlog(runtime))
        runtime.count_run = lambda status: self.runs.labels(status).inc()

    def count(self, answer: PerRun) -> None:
        if isinstance(answer, IngestResult):
            self.runs.labels("rejected").inc(len(answer.errors))
            for run in answer.runs:
                self.runs.labels(run.status).inc()
        elif isinstance(answer, Triage):
            for result in answer.results:
                self.triages.labels(str(result.known).lower()).inc()


async def _metrics(request: Request) -> Metrics:
    metrics: Metrics = request.app.state.metrics
    return metrics


CurrentMetrics = Annotated[Metrics, Depends(_metrics)]


class Health(Record):
    status: Literal["ok"] = "ok"
    version: str = __version__
    reading: Literal["off", "ok", "stuck"]
    """Whether the LLM answers. The server is healthy either way, and `GET /readings` has the reason."""
    graph: GraphState
    """Whether Neo4j keeps up. The server is healthy either way, and `GET /stats` has the reason."""


@router.get("/healthz", responses={503: {"model": Problem}})
async def health(runtime: CurrentRuntime) -> Health:
    """Needs no key. Every request reads the store to see whether keys exist, so an outage gives 503."""
    return Health(
        reading="off" if runtime.llm is None else "stuck" if runtime.llm.breaker.outage else "ok",
        graph=(await asyncio.to_thread(runtime.graph.status)).state,
    )


@router.get("/metrics", include_in_schema=False)
def metrics(metrics: CurrentMetrics) -> Response:
    return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)


class RequestLog:
    """Logs and counts each request by its route's template, since a path or a query may hold user text."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 0

        async def noting_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_send)
        except Exception:  # a bug still gets a JSON reply, and a log entry without the error's text
            logger.exception("request failed")
            if not status:
                await problem(500, "an internal error; the server's log has the place")(
                    scope, receive, noting_send
                )
        self._record(scope, status, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = getattr(scope.get("route"), "path_format", "other")
        self._metrics.requests.labels(method, route, status).inc()
        self._metrics.seconds.labels(method, route).observe(seconds)
        if route not in _QUIET_ROUTES:
            fields = {"method": method, "route": route, "status": status, "ms": round(seconds * 1000, 1)}
            logger.info("request", extra={"fields": fields})


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's own message may quote a trace, so only its type and place are logged.
            entry["error"] = type(error).__name__
            entry["stack"] = [
                f"{f.filename}:{f.lineno} {f.name}" for f in traceback.extract_tb(error.__traceback__)
            ]
        return json.dumps(entry)
