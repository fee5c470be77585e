"""A pattern's brief, to read or to copy into an issue or a coding agent."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from failgraph.api.web.request import CurrentRequest
from failgraph.api.web.routing import PageRoute
from failgraph.fixes.brief import render_brief

router = APIRouter(route_class=PageRoute)


@router.get("/patterns/{pattern_id}/brief")
def brief_page(request: CurrentRequest, pattern_id: str) -> Response:
    brief = request.service.patterns.brief(pattern_id, **request.scope)
    return request.render("brief.html", brief=brief, markdown=render_brief(brief))


@router.get("/patterns/{pattern_id}/brief.md")
def brief_text(request: CurrentRequest, pattern_id: str) -> Response:
    return PlainTextResponse(render_brief(request.service.patterns.brief(pattern_id, **request.scope)))
