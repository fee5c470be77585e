"""Bound the size of requests, and how many slow ones are worked on at once."""

from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager

import anyio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from failgraph.api.errors import problem
from failgraph.graph_schema import Unavailable
from failgraph.traces import MAX_REQUEST_BYTES

MAX_SMALL_BODY_BYTES = 4 * 2**20

_SMALL_INGEST_BYTES = 256 * 2**10
_DRAIN_SECONDS = 30


class BodyLimit:
    """Refuses a body past its limit, and lets any early reply reach a client that is still sending."""

    def __init__(self, app: ASGIApp, trace_paths: Container[str]) -> None:
        self._app, self._trace_paths = app, trace_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit = MAX_REQUEST_BYTES if scope["path"] in self._trace_paths else MAX_SMALL_BODY_BYTES
        headers = Headers(scope=scope)
        from_browser = "text/html" in headers.get("accept", "")
        advice = "go back and send less" if from_browser else "send it in parts, as the CLI does"
        detail = f"the request is larger than {limit // 2**20} MB; {advice}"
        declared = int(headers.get("content-length", 0))
        unread, received = declared > 0 or "transfer-encoding" in headers, 0

        async def counted_receive() -> Message:
            nonlocal unread, received
            message = await receive()
            unread, received = message.get("more_body", False), received + len(message.get("body", b""))
            if max(declared, received) > limit:
                raise HTTPException(413, detail)
            return message

        async def patient_send(message: Message) -> None:
            if unread and message["type"] == "http.response.body" and not message.get("more_body"):
                # Closing now would reset the connection, and the client would never read the reply.
                await send({**message, "more_body": True})
                with anyio.move_on_after(_DRAIN_SECONDS):
                    while (await receive()).get("more_body"):
                        pass
                message = {"type": "http.response.body"}
            await send(message)

        # A browser's form goes on to its route, which answers with a page when the first read is refused.
        app = problem(413, detail) if declared > limit and not from_browser else self._app
        await app(scope, counted_receive, patient_send)


class RequestQueue:
    """A queue for slow requests, so that they leave threads and memory for triage and health checks."""

    def __init__(self, at_once: int, waiting: int) -> None:
        self._turns, self._waiting = anyio.Semaphore(at_once), waiting

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self._turns.statistics().tasks_waiting >= self._waiting:
            raise Unavailable("the server is busy; try again shortly")
        async with self._turns:
            yield


async def slow_turn(request: Request) -> AsyncIterator[None]:
    """An ingest that is small, and waits for no model, does not queue behind the others."""
    state, size = request.app.state, int(request.headers.get("content-length", MAX_REQUEST_BYTES))
    is_small = request.scope["route"].name == "ingest" and size <= _SMALL_INGEST_BYTES
    reads = state.runtime.llm and request.query_params.get("wait", "").lower() not in ("false", "0")
    async with (state.small_queue if is_small and not reads else state.slow_queue).turn():
        yield
