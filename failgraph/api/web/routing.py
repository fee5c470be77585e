"""What every page goes through: sign-in, the check on forms, errors as HTML, and security headers."""

import secrets
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from failgraph.api.access import Caller
from failgraph.api.errors import public_detail
from failgraph.api.limits import MAX_SMALL_BODY_BYTES
from failgraph.api.web.rendering import MENU, url
from failgraph.api.web.request import NOTES_COOKIE, TOKEN_COOKIE, PageRequest, path_prefix, redirect
from failgraph.graph_schema import FailgraphError, Forbidden, Unauthorized
from failgraph.service.operate.keys import identify

MOST_FILES = 10_000
SIGN_IN = "/sign-in"
KEY_COOKIE = "failgraph_key"
_NEED_RUNS = {f"/{tab}" for tabs in MENU.values() for tab in tabs} - {"/upload", "/triage", "/alerts"}
"""While the store is empty, these say how to send the first trace."""

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    # Under `no-referrer` a browser sends our own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class StripPrefix:
    """Answers with or without the public path in front, since only some proxies remove it."""

    def __init__(self, app: ASGIApp, public_url: str | None) -> None:
        self._app, self._prefix = app, unquote(path_prefix(public_url))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._prefix and f"{scope.get('path')}/".startswith(f"{self._prefix}/"):
            scope = {**scope, "path": scope["path"].removeprefix(self._prefix) or "/"}
        await self._app(scope, receive, send)


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def checked(http: Request) -> Response:
            request = http.state.request = PageRequest(http)
            try:
                response = await _answer(request, handle)
            except FailgraphError as error:
                response = error_page(request, error.status, public_detail(error))
            except HTTPException as error:
                response = error_page(request, error.status_code, error.detail)
            except RequestValidationError as error:
                cause = error.errors()[0]
                response = error_page(request, 422, f"{cause['loc'][-1]}: {cause['msg']}")
            response.headers.update(SECURITY_HEADERS)
            if http.method == "POST":
                # With `no-store`, Back would ask to send the form again instead of showing its answer.
                response.headers["Cache-Control"] = "private, no-cache"
            if http.method == "GET" and not http.cookies.get(TOKEN_COOKIE):
                # Lax, or following a link from elsewhere would replace the token under every open form.
                request.set_cookie(response, TOKEN_COOKIE, request.token, samesite="lax")
            if http.method == "GET" and request.notes:
                request.set_cookie(response, NOTES_COOKIE, "", max_age=0)
            return response

        return checked


pages = APIRouter(route_class=PageRoute)


def error_page(request: PageRequest, status: int, detail: str) -> Response:
    return request.render("error.html", status, heading=HTTPStatus(status).phrase, detail=detail)


async def _answer(request: PageRequest, handle: Callable[[Request], Awaitable[Response]]) -> Response:
    http = request.http
    request.caller = request.caller or await run_in_threadpool(_signed_in, request)
    if request.caller is None and http.scope["path"] != SIGN_IN:
        query = http.scope["query_string"].decode("latin-1")
        wanted = request.prefix + quote(http.scope["path"]) + (f"?{query}" if query else "")
        return redirect(url("sign-in", agent=None, next=wanted if http.method == "GET" else None))
    if http.method == "GET":
        is_empty = http.scope["path"] in _NEED_RUNS and not await run_in_threadpool(lambda: request.agents)
        return request.render("welcome.html") if is_empty else await handle(http)
    _require_own_origin(request)
    async with http.form(max_files=MOST_FILES, max_part_size=MAX_SMALL_BODY_BYTES) as request.form:
        if not secrets.compare_digest(request.typed("token").encode(), request.token.encode()):
            raise Forbidden("the form has expired, or cookies are off; go back, reload and send it again")
        return await handle(http)


def _signed_in(request: PageRequest) -> Caller | None:
    """The cookie holds the key itself, so any replica can check it, and revoking the key ends the sign-in."""
    with suppress(Unauthorized):
        if key := identify(request.runtime, unquote(request.http.cookies.get(KEY_COOKIE, ""))):
            return Caller(key.team, key)
    return None


def _require_own_origin(request: PageRequest) -> None:
    """The token is not enough: a sibling domain, or another port, can plant the cookie that it must equal."""
    site, origin, host = map(request.http.headers.get, ("sec-fetch-site", "origin", "host"))
    origins = (None, f"http://{host}", f"https://{host}", request.public_origin)
    if not (site == "same-origin" if site else origin in origins):
        raise Forbidden("this form was sent from another site")
