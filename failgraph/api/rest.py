"""The REST routes, made from the service's operations."""

from collections.abc import Awaitable, Callable, Iterator
from functools import cache
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from failgraph.api.access import CurrentRuntime, Reading, Writing
from failgraph.api.errors import NothingAccepted
from failgraph.api.limits import MAX_SMALL_BODY_BYTES, slow_turn
from failgraph.api.monitoring import CurrentMetrics, Metrics
from failgraph.graph_schema import InvalidInput, Rejection, Run
from failgraph.service.ingest.sources import PerRun
from failgraph.service.investigate.triage import Triage
from failgraph.service.local import TeamService
from failgraph.service.operations import Name, Operation, operations_of, parts_of
from failgraph.traces import MAX_REQUEST_BYTES, read_runs

PREFIX = "/api/v1"

_RUN_SCHEMA = {
    "type": "object",
    "properties": {"messages": {"type": "array", "items": {"type": "object"}}},
    "examples": [{"id": "r1", "outcome": "failure", "messages": [{"role": "user", "content": "Hello"}]}],
}
_TRACE_FILE = {
    "requestBody": {
        "required": True,
        "description": "A trace file in any known format, compressed or not. The content type is ignored.",
        "content": {
            "application/json": {"schema": _RUN_SCHEMA},
            "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
        },
    }
}


class _Text(BaseModel):
    text: str
    messages: None = None


class _TraceFile:
    def __init__(self, body: bytes, format: str | None, paths: list[str] | None) -> None:
        self._body, self._format, self._paths = body, format, paths

    def __iter__(self) -> Iterator[Run | Rejection]:
        return read_runs(
            self._body, "request", format=self._format, map=self._paths, max_bytes=MAX_REQUEST_BYTES
        )

    def text(self) -> str | None:
        """The text of a `{"text": ...}` body."""
        if self._format or self._paths or len(self._body) > MAX_SMALL_BODY_BYTES:
            return None
        try:
            return _Text.model_validate_json(self._body).text
        except ValidationError:
            return None


async def _trace_file(
    request: Request,
    format: Name | None = None,
    map: Annotated[list[str] | None, Query(description="FIELD=PATH, once for each field.")] = None,
) -> _TraceFile:
    return _TraceFile(await request.body(), format, map)


async def _wait(
    runtime: CurrentRuntime,
    wait: Annotated[
        bool | None, Query(description="Answer once diagnosed. The default without an LLM.")
    ] = None,
) -> bool:
    return runtime.llm is None if wait is None else wait


_Traces = Annotated[_TraceFile, Depends(_trace_file)]
_Wait = Annotated[bool, Depends(_wait)]


def trace_paths() -> set[str]:
    """The routes whose body may be large."""
    return {PREFIX + operation.path for operation in operations_of(TeamService) if operation.takes_traces}


@cache
def rest_routes() -> APIRouter:
    router = APIRouter(prefix=PREFIX)
    # Two operations share this route, and the body decides between them.
    router.post(
        "/triage",
        name="triage",
        tags=["service"],
        dependencies=[Depends(_known_query(_triage))],
        openapi_extra=_TRACE_FILE,
    )(_triage)
    declared = [
        (part, operation)
        for part, kind in {"": TeamService, **parts_of(TeamService)}.items()
        for operation in operations_of(kind)
        if operation.path != "/triage"
    ]
    # The first route that fits is taken, and a caller's id may hold slashes.
    declared.sort(key=lambda entry: (entry[1].path.endswith(":path}"), entry[1].path.count("{")))
    for part, operation in declared:
        answer = operation.signature.return_annotation
        responses: dict[int | str, dict[str, Any]] = {202: {"model": answer}} if operation.deferred else {}
        if operation.outputs:
            responses[200] = {"content": {media_type: {} for media_type, _ in operation.outputs.values()}}
        endpoint = _endpoint(part, operation)
        router.add_api_route(
            operation.path,
            endpoint,
            methods=[operation.method],
            name=operation.name,
            description=operation.function.__doc__,
            tags=[part or "service"],
            response_model=answer,
            responses=responses,
            dependencies=[Depends(_known_query(endpoint))] + [Depends(slow_turn)] * operation.slow,
            openapi_extra=_TRACE_FILE if operation.takes_traces else None,
        )
    return router


def _known_query(endpoint: Callable[..., object]) -> Callable[[Request], Awaitable[None]]:
    """Ignoring a misspelt or repeated parameter would count, store or delete other runs than were meant."""
    known = {*signature(endpoint).parameters}
    if "traces" in known:
        known |= {"format", "map"}

    async def check(request: Request) -> None:
        for name in request.query_params:
            if name not in known:
                raise InvalidInput(f"there is no parameter {name[:50]!r}")
            if name not in ("tag", "map") and len(request.query_params.getlist(name)) > 1:
                raise InvalidInput(f"{name} can be given only once")

    return check


def _triage(
    service: Reading,
    traces: _Traces,
    metrics: CurrentMetrics,
    agent: Name | None = None,
    partial: bool = False,
    read: bool = False,
) -> Triage:
    """Match runs, or `{"text": "..."}`, to known patterns. Stores nothing. Only `read` calls an LLM."""
    if (text := traces.text()) is None:
        answer = service.triage(traces, agent=agent, partial=partial, read=read)
    else:
        answer = service.triage_text(text)
    _account(answer, metrics)
    return answer


def _endpoint(part: str, operation: Operation) -> Callable[..., object]:
    def endpoint(
        service: TeamService,
        response: Response,
        metrics: Metrics,
        body: BaseModel | None = None,
        output: str = "json",
        **arguments: object,
    ) -> object:
        scope = getattr(service, part) if part else service
        answer = operation.function(scope, **arguments, **dict(body or {}))
        if operation.takes_traces:
            _account(answer, metrics)
        if operation.deferred and operation.deferred(answer):
            response.status_code = 202
        if output == "json":
            return answer
        media_type, render = operation.outputs[output]
        return Response(render(answer), media_type=media_type)

    vars(endpoint)["__signature__"] = Signature([*_parameters(operation)])
    return endpoint


def _parameters(operation: Operation) -> Iterator[Parameter]:
    """What FastAPI is to pass to the endpoint."""

    def parameter(name: str, annotation: object, default: object = Parameter.empty) -> Parameter:
        return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)

    yield parameter("service", Reading if operation.read_only or operation.method == "GET" else Writing)
    yield parameter("response", Response)
    yield parameter("metrics", CurrentMetrics)
    if operation.outputs:
        yield parameter("output", Literal[("json", *operation.outputs)], "json")
    fields: dict[str, Any] = {}
    for name, declared in operation.signature.parameters.items():
        place = operation.place_of(name)
        if place == "body":
            fields[name] = (
                declared.annotation,
                ... if declared.default is declared.empty else declared.default,
            )
        elif name in ("traces", "wait"):
            yield parameter(name, _Traces if name == "traces" else _Wait)
        elif place == "path":
            yield parameter(name, declared.annotation)
        elif place == "query" and not (name in ("format", "map") and operation.takes_traces):
            yield parameter(name, Annotated[declared.annotation, Query()], declared.default)
    if fields:
        # A misspelt field is refused, because ignoring it would give a wrong answer in silence.
        title = f"{operation.name.title().replace('_', '')}Request"
        yield parameter("body", create_model(title, __config__=ConfigDict(extra="forbid"), **fields))


def _account(answer: PerRun, metrics: Metrics) -> None:
    """A trace file is refused only when nothing in it could be used."""
    metrics.count(answer)
    if not any(entries for field, entries in answer if field != "errors" and isinstance(entries, list)):
        raise NothingAccepted(answer.errors)
