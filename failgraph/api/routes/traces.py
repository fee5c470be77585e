"""The routes whose body is a trace file."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import ValidationError

from failgraph.api.access import Reading, Writing
from failgraph.api.errors import NothingAccepted
from failgraph.api.limits import MAX_SMALL_BODY_BYTES
from failgraph.api.routes.parameters import SLOW, AnyCaseOutcome, Body, CurrentMetrics, Name, Wait
from failgraph.graph_schema import Rejection, Run
from failgraph.service.inspection import Audits, Reports
from failgraph.service.run_views import IngestResult
from failgraph.service.triage import Triage
from failgraph.traces import MAX_REQUEST_BYTES, read_runs

router = APIRouter(prefix="/api/v1", tags=["traces"])

_RUN_SCHEMA = {
    "type": "object",
    "properties": {"messages": {"type": "array", "items": {"type": "object"}}},
    "examples": [{"id": "r1", "outcome": "failure", "messages": [{"role": "user", "content": "Hello"}]}],
}
_TRACE_FILE = {
    "requestBody": {
        "required": True,
        "description": "A trace file in any supported format, gzipped or not. The content type is ignored.",
        "content": {
            "application/json": {"schema": _RUN_SCHEMA},
            "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
        },
    }
}


class _Text(Body):
    model_config = Body.model_config | {"extra": "ignore"}

    text: str
    messages: None = None


class _TraceFile:
    def __init__(self, body: bytes, format: str | None) -> None:
        self._body, self._format = body, format

    def __iter__(self) -> Iterator[Run | Rejection]:
        return read_runs(self._body, "request", format=self._format, max_bytes=MAX_REQUEST_BYTES)

    def text(self) -> str | None:
        """The text of a `{"text": ...}` body."""
        if self._format or len(self._body) > MAX_SMALL_BODY_BYTES:
            return None
        try:
            return _Text.model_validate_json(self._body).text
        except ValidationError:
            return None


async def _trace_file(request: Request, format: Name | None = None) -> _TraceFile:
    return _TraceFile(await request.body(), format)


TraceFile = Annotated[_TraceFile, Depends(_trace_file)]


@router.post("/runs", dependencies=SLOW, openapi_extra=_TRACE_FILE)
def ingest(
    service: Writing,
    file: TraceFile,
    wait: Wait,
    metrics: CurrentMetrics,
    agent: Name | None = None,
    release: Name | None = None,
    outcome: AnyCaseOutcome | None = None,
) -> IngestResult:
    """Store runs and diagnose the failed ones. A 4xx only when nothing was accepted."""
    result = service.ingest(file, agent=agent, release=release, outcome=outcome, wait=wait)
    metrics.runs.labels("rejected").inc(len(result.errors))
    for run in result.runs:
        metrics.runs.labels(run.status).inc()
    if not result.runs:
        raise NothingAccepted(result.errors)
    return result


@router.post("/triage", openapi_extra=_TRACE_FILE)
def triage(
    service: Reading,
    file: TraceFile,
    metrics: CurrentMetrics,
    agent: Name | None = None,
    partial: bool = False,
) -> Triage:
    """Match runs, or `{"text": "..."}`, to known patterns. Stores nothing and calls no LLM."""
    text = file.text()
    result = service.triage(file, agent=agent, partial=partial) if text is None else service.triage_text(text)
    for answer in result.results:
        metrics.triages.labels(str(answer.known).lower()).inc()
    if not result.results:
        raise NothingAccepted(result.errors)
    return result


@router.post("/diagnose", dependencies=SLOW, openapi_extra=_TRACE_FILE)
def diagnose(
    service: Reading, file: TraceFile, agent: Name | None = None, outcome: AnyCaseOutcome | None = None
) -> Reports:
    """Report on each run. Stores nothing."""
    result = service.diagnose(file, agent=agent, outcome=outcome)
    if not result.reports:
        raise NothingAccepted(result.errors)
    return result


@router.post("/audit", dependencies=SLOW, openapi_extra=_TRACE_FILE)
def audit(service: Reading, file: TraceFile, agent: Name | None = None) -> Audits:
    """List each run's violations, whatever its outcome. Stores nothing."""
    result = service.audit(file, agent=agent)
    if not result.audits:
        raise NothingAccepted(result.errors)
    return result
