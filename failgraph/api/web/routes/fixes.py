"""Every fix with its state, and the patterns that still need one."""

from fastapi import APIRouter, Response

from failgraph.api.web.request import CurrentRequest
from failgraph.api.web.routing import PageRoute

router = APIRouter(route_class=PageRoute)

_PATTERNS = 8


@router.get("/fixes")
def fixes_page(request: CurrentRequest) -> Response:
    if not request.agents:
        return request.render("welcome.html")
    service, agent = request.service, request.agent or None
    return request.render(
        "fixes.html",
        ledger=service.fixes.list(agent=agent),
        listed=service.patterns.list(agent=agent, state="active", limit=_PATTERNS),
    )
