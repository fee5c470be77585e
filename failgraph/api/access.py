"""Who is calling, and what they may do."""

import ipaddress
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from failgraph.api.errors import refusal
from failgraph.graph_schema import FailgraphError, Forbidden, Unauthorized
from failgraph.service.local import TeamService
from failgraph.service.operate.keys import Key, identify
from failgraph.service.runtime import Runtime

# These need a key in a header. A web page may also be opened with a sign-in cookie, which it checks itself.
_MACHINE_PATHS = ("/api/", "/v1/", "/mcp", "/metrics", "/openapi.json")
_PROXY_HEADERS = (
    "forwarded", "x-forwarded-", "x-original-", "via", "x-real-ip", "true-client-ip", "cf-connecting-ip",
    "x-envoy-",
)  # fmt: skip

bearer = HTTPBearer(auto_error=False, description="A key from `failgraph keys create`, once one exists.")


@dataclass(frozen=True)
class Caller:
    team: str
    key: Key | None
    """None while the store has no keys."""

    @property
    def may_write(self) -> bool:
        return self.key is None or self.key.access == "write"


class Gatekeeper:
    """Sets `request.state.caller`, before any of the body is read."""

    def __init__(self, app: ASGIApp, runtime: Runtime) -> None:
        self._app, self._runtime = app, runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            try:
                scope.setdefault("state", {})["caller"] = await run_in_threadpool(self._caller, scope)
            except FailgraphError as error:
                app = refusal(error)
        await app(scope, receive, send)

    def _caller(self, scope: Scope) -> Caller | None:
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        secret = token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key")
        try:
            key = identify(self._runtime, secret)
        except Unauthorized:
            if scope["path"].startswith(_MACHINE_PATHS):
                raise
            return None
        if key is None:
            _require_local(headers, scope["http_version"])
        return Caller(key.team if key else self._runtime.settings.team, key)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _require_local(headers: Headers, http_version: str) -> None:
    """Without keys, any web page could otherwise reach us through the user's browser."""
    # A proxy makes the whole network look like localhost. One that adds no header, as nginx, speaks HTTP/1.0.
    if http_version == "1.0" or any(name.startswith(_PROXY_HEADERS) for name in headers):
        raise Forbidden("a server without keys does not answer through a proxy; run `failgraph keys create`")
    host, origin = headers.get("host", ""), headers.get("origin")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "") and "@" not in host
    except ValueError:
        local = False
    if not local:
        raise Forbidden("a server without keys answers only to localhost; run `failgraph keys create`")
    if origin not in (None, f"http://{host}"):
        raise Forbidden("a server without keys refuses requests from other web pages")


async def runtime_of(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


async def caller_of(request: Request) -> Caller:
    caller: Caller | None = request.state.caller
    if caller is None:
        raise Unauthorized("this server needs a key")
    return caller


async def writing_caller(caller: Annotated[Caller, Depends(caller_of)]) -> Caller:
    if not caller.may_write:
        raise Forbidden("this key may only read")
    return caller


CurrentRuntime = Annotated[Runtime, Depends(runtime_of)]
WritingCaller = Annotated[Caller, Depends(writing_caller)]


async def _reading(runtime: CurrentRuntime, caller: Annotated[Caller, Depends(caller_of)]) -> TeamService:
    return TeamService(runtime, caller.team)


async def _writing(runtime: CurrentRuntime, caller: WritingCaller) -> TeamService:
    return TeamService(runtime, caller.team)


Reading = Annotated[TeamService, Depends(_reading)]
Writing = Annotated[TeamService, Depends(_writing)]
