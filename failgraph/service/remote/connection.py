"""Make requests to a Failgraph server, and turn its refusals back into our errors."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, ValidationError

from failgraph.graph_schema import InvalidInput, Record, Rejection, Run, Unavailable
from failgraph.service.sources import in_parts
from failgraph.service.statuses import error_for
from failgraph.traces import dump_run

R = TypeVar("R", bound=BaseModel)

# No limit on waiting for the reply: a part may be waiting for an LLM.
_TIMEOUT = httpx2.Timeout(60, connect=10, read=None)


class _Refusal(Record):
    detail: str
    errors: list[Rejection] | None = None


class Connection:
    def __init__(self, url: str, key: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise InvalidInput("the server's URL must start with http:// or https://")
        if key and not (key.isascii() and key.isprintable()):
            raise InvalidInput("the key has characters that no key has")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            self._http = httpx2.Client(
                base_url=f"{url.rstrip('/')}/api/v1", headers=headers, timeout=_TIMEOUT
            )
        except httpx2.InvalidURL as error:
            raise InvalidInput(f"the server's URL is not valid: {error}") from None
        self._address = self._http.base_url.netloc.decode()

    def call(
        self, reply: type[R], method: str, path: str, body: Mapping[str, Any] | None = None, **query: Any
    ) -> R:
        return self._parse(reply, self._request(method, path, query, json=body))

    def send_runs(
        self,
        reply: type[R],
        path: str,
        items: Iterable[Run | Rejection],
        errors: list[Rejection],
        **query: Any,
    ) -> Iterator[R]:
        """Send runs in parts, so that a file of any size fits. What is rejected is added to `errors`."""
        for part in in_parts(items):
            errors.extend(item for item in part if isinstance(item, Rejection))
            if body := b"".join(dump_run(item) for item in part if isinstance(item, Run)):
                response = self._request("POST", path, query, content=body)
                if response.is_client_error and (rejected := self._refusal(response).errors):
                    errors.extend(rejected)
                else:
                    yield self._parse(reply, response)

    def close(self) -> None:
        self._http.close()

    def _request(self, method: str, path: str, query: Mapping[str, Any], **content: Any) -> httpx2.Response:
        given = {name: value for name, value in query.items() if value is not None}
        try:
            return self._http.request(method, path, params=given, **content)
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


def segment(name: str) -> str:
    """An id as one part of a path."""
    return quote(name, safe="").replace(".", "%2E")
