"""The same service, on a server."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from itertools import groupby
from types import MethodType
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from failgraph.graph_schema import InvalidInput, Overloaded, Record, Rejection, Run, Unavailable
from failgraph.graph_schema.errors import error_for
from failgraph.integrations.connection import http_client
from failgraph.service.ingest.sources import PerRun, in_parts, read_traces
from failgraph.service.local import TeamService
from failgraph.service.operations import Operation, operations_of, parts_of
from failgraph.traces import dump_run

R = TypeVar("R", bound=BaseModel)

# No limit on waiting for the reply: a part may be waiting for an LLM.
_MOST_TRIES, _RETRY_SECONDS = 24, 5
_TIMEOUT = httpx2.Timeout(60, connect=10, read=None)
_READING_OPTIONS = {"format", "map", "agent", "release", "outcome"}


class _Refusal(Record):
    detail: str
    errors: list[Rejection] | None = None


def _by_first_sight(parts: Iterable[list[Run | Rejection]]) -> Iterator[tuple[list[Run | Rejection], bool]]:
    """Cut the parts by release, and say which opens its release. A later one must not replace that."""
    seen = set()
    for part in parts:
        for release, items in groupby(
            part, lambda item: isinstance(item, Run) and (item.agent, item.release)
        ):
            yield [*items], release not in seen
            seen.add(release)


class _Connection:
    def __init__(self, url: str, key: str | None) -> None:
        try:
            self._http = http_client(f"{url.rstrip('/')}/api/v1", key, _TIMEOUT)
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        self._address = self._http.base_url.netloc.decode()

    def bind(self, scope: object) -> None:
        """Make each operation of `scope` a request."""
        for operation in operations_of(type(scope)):
            setattr(scope, operation.function.__name__, MethodType(self._caller(operation), scope))

    def close(self) -> None:
        self._http.close()

    def _caller(self, operation: Operation) -> Callable[..., BaseModel]:
        @wraps(operation.function)
        def call(scope: object, /, *positional: object, **named: object) -> BaseModel:
            arguments = operation.signature.bind(*positional, **named)
            arguments.apply_defaults()
            return (self._send_runs if operation.takes_traces else self._call)(operation, arguments.arguments)

        return call

    def _call(self, operation: Operation, arguments: dict[str, Any]) -> BaseModel:
        placed: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, value in arguments.items():
            placed[operation.place_of(name)][name] = value
        segments = {name: quote(value, safe="").replace(".", "%2E") for name, value in placed["path"].items()}
        path = operation.path.replace(":path}", "}").format(**segments)
        body = to_jsonable_python(placed["body"]) if placed["body"] else None
        response = self._request(operation.method, path, placed["query"], json=body)
        answer: BaseModel = self._parse(operation.signature.return_annotation, response)
        if progress := arguments.get("progress"):
            progress(getattr(answer, "runs", 0))
        return answer

    def _send_runs(self, operation: Operation, arguments: dict[str, Any]) -> PerRun:
        """In parts, so that a file of any size fits."""
        traces, progress = arguments.pop("traces"), arguments.pop("progress", None)
        reading = {name: arguments.pop(name) for name in _READING_OPTIONS & arguments.keys()}
        result: PerRun = operation.signature.return_annotation()
        parts, replace = in_parts(read_traces(traces, **reading)), arguments.get("replace")
        for part, first in _by_first_sight(parts) if replace else ((part, False) for part in parts):
            result.errors.extend(item for item in part if isinstance(item, Rejection))
            if not (runs := [dump_run(item) for item in part if isinstance(item, Run)]):
                continue
            query = arguments | {"replace": first} if replace else arguments
            response = self._request("POST", operation.path, query, content=b"".join(runs))
            if response.is_client_error and (rejected := self._refusal(response).errors):
                result.errors.extend(rejected)
            else:
                result.extend(self._parse(type(result), response))
            if progress:
                progress(len(runs))
        return result

    def _request(self, method: str, path: str, query: Mapping[str, Any], **content: Any) -> httpx2.Response:
        given = {name: value for name, value in query.items() if value is not None}
        try:
            for _ in range(_MOST_TRIES):
                response = self._http.request(method, path, params=given, **content)
                if response.status_code != Overloaded.status:
                    break
                time.sleep(_RETRY_SECONDS)
            return response
        except httpx2.RequestError as error:
            raise Unavailable(f"cannot reach the server at {self._address}: {error}") from None

    def _parse(self, reply: type[R], response: httpx2.Response) -> R:
        if not response.is_success:
            raise error_for(response.status_code, self._refusal(response).detail)
        try:
            return reply.model_validate_json(response.content)
        except ValidationError:
            raise Unavailable(f"{self._address} did not answer as a Failgraph server does") from None

    def _refusal(self, response: httpx2.Response) -> _Refusal:
        try:
            return _Refusal.model_validate_json(response.content)
        except ValidationError:
            return _Refusal(
                detail=f"{self._address} answered {response.status_code} {response.reason_phrase}"
            )


class Client(TeamService):
    """Use a Failgraph server as the team that `key` belongs to. Files are read here and redacted there."""

    def __init__(self, url: str, key: str | None = None) -> None:
        self._connection = _Connection(url, key)
        self._connection.bind(self)
        for name, kind in parts_of(TeamService).items():
            part: object = object.__new__(kind)  # it needs no store, as its operations become requests
            self._connection.bind(part)
            setattr(self, name, part)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
