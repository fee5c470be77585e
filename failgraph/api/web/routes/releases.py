"""An agent's releases: the gate's verdict, what changed, and the heat map."""

from fastapi import APIRouter, Response

from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest, Done
from failgraph.api.web.routing import PageRoute

router = APIRouter(route_class=PageRoute)

_COLUMNS = 12


@router.get("/releases")
def releases_page(
    request: CurrentRequest, release: str = "", environment: str = "", baseline: str = ""
) -> Response:
    service = request.service
    agents = request.agents
    if not agents:
        return request.render("welcome.html")
    agent = request.one_agent().name
    releases = service.releases.list(agent).releases
    trends = service.releases.trends(agent, environment=environment or None)
    names = [each.name for each in trends.releases]
    release = release or next((each.name for each in reversed(trends.releases) if each.runs), "")
    candidates = [each.name for each in releases if each.candidate]
    release = release or next(reversed(candidates), "")
    columns = _columns_around(names.index(release) if release in names else len(names), len(names))
    return request.render(
        "releases.html",
        agents=agents,
        trends=trends,
        gate=service.releases.regressions(
            agent, release, baseline=baseline or None, environment=environment or None
        )
        if release
        else None,
        baseline=baseline,
        bases=[each.name for each in releases if each.runs and each.name != release],
        candidates=candidates,
        accepted={each.name for each in releases if each.accepted},
        environment=environment,
        environments=sorted({name for each in releases for name in each.environments}),
        columns=columns,
        rows=[
            row
            for row in trends.patterns
            if any(row.runs[column] or names[column] in row.fixed_in for column in columns)
        ],
        suggestions=service.fixes.list(agent=agent).suggestions,
    )


@router.post("/releases/accept")
def accept_form(request: CurrentRequest, release: str = "", environment: str = "") -> Response:
    def accept() -> Done:
        accepted = request.typed("accepted") == "yes"
        request.service.releases.accept(request.one_agent().name, release, accepted=accepted)
        note = "Accepted. Later releases are compared with it." if accepted else "No longer accepted."
        return Done(url("releases", release=release, environment=environment), [note])

    return request.change(accept, retry=lambda: releases_page(request, release, environment))


@router.post("/releases/ship")
def ship_form(request: CurrentRequest, release: str = "", environment: str = "") -> Response:
    def ship() -> Done:
        request.service.releases.ship(request.one_agent().name, release)
        return Done(url("releases", release=release, environment=environment), ["Marked as shipped."])

    return request.change(ship, retry=lambda: releases_page(request, release, environment))


def _columns_around(chosen: int, count: int) -> range:
    first = max(0, min(chosen - _COLUMNS // 2, count - _COLUMNS))
    return range(first, min(count, first + _COLUMNS))
