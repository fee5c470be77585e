"""Add the pages and their assets to the server."""

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException

from failgraph.api.web.guard import SECURITY_HEADERS, error_page
from failgraph.api.web.rendering import ASSETS
from failgraph.api.web.routes import patterns, releases, risk, runs, sign_in, taxonomy, triage
from failgraph.api.web.visit import Visit

_assets = APIRouter()


@_assets.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in ASSETS:
        raise HTTPException(404)
    # Pages ask for an asset by a URL that holds its digest, so it can be kept for good.
    headers = SECURITY_HEADERS | {"Cache-Control": "public, max-age=31536000, immutable"}
    return Response(ASSETS[name].content, headers=headers, media_type=ASSETS[name].media_type)


def mount_pages(app: FastAPI) -> None:
    app.include_router(_assets, include_in_schema=False)
    for routes in (patterns, runs, releases, triage, risk, taxonomy, sign_in):
        app.include_router(routes.router, include_in_schema=False)
    for status in (404, 405):
        app.exception_handler(status)(_no_such_page)


async def _no_such_page(request: Request, error: HTTPException) -> Response:
    from_browser = "text/html" in request.headers.get("accept", "")
    if not from_browser or request.scope["path"].startswith(("/api/", "/v1/")):
        return await http_exception_handler(request, error)
    response = error_page(Visit(request), error.status_code, "there is no page at this address")
    response.headers.update(SECURITY_HEADERS | dict(error.headers or {}))
    return response
