"""The web pages, rendered on the server from the same service as the REST routes."""

import pkgutil
from importlib import import_module

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from starlette.exceptions import HTTPException

from failgraph.api.web import routes
from failgraph.api.web.rendering import ASSETS
from failgraph.api.web.request import PageRequest
from failgraph.api.web.routing import SECURITY_HEADERS, error_page, pages

_assets = APIRouter()


@_assets.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in ASSETS:
        raise HTTPException(404)
    # Pages ask for an asset by a URL that holds its digest, so it can be kept for good.
    headers = SECURITY_HEADERS | {"Cache-Control": "public, max-age=31536000, immutable"}
    return Response(ASSETS[name].content, headers=headers, media_type=ASSETS[name].media_type)


def mount_pages(app: FastAPI) -> None:
    for module in pkgutil.iter_modules(routes.__path__, f"{routes.__name__}."):
        import_module(module.name)  # which adds its pages
    for router in (_assets, pages):
        app.include_router(router, include_in_schema=False)
    for status in (404, 405):
        app.exception_handler(status)(_no_such_page)


async def _no_such_page(request: Request, error: HTTPException) -> Response:
    from_browser = "text/html" in request.headers.get("accept", "")
    if not from_browser or request.scope["path"].startswith(("/api/", "/v1/")):
        return await http_exception_handler(request, error)
    response = error_page(PageRequest(request), error.status_code, "there is no page at this address")
    response.headers.update(SECURITY_HEADERS | dict(error.headers or {}))
    return response
