"""An agent's releases: the gate's verdict, the heat map, and any two side by side."""

from fastapi import Response

from failgraph.api.web.forms import Done, form
from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest
from failgraph.api.web.routing import pages

_COLUMNS = 12


@pages.get("/releases")
def releases_page(request: CurrentRequest, release: str = "", baseline: str = "") -> Response:
    service, agent, environment = request.service, request.one_agent().name, request.environment
    releases = service.releases.list(agent).releases
    trends = service.releases.trends(agent, environment=environment)
    names = [each.name for each in trends.releases]
    release = release or next((each.name for each in reversed(trends.releases) if each.runs), "")
    candidates = [each.name for each in releases if each.candidate]
    release = release or next(reversed(candidates), "")
    columns = _columns_around(names.index(release) if release in names else len(names), len(names))
    gate = None
    if release:
        gate = service.releases.regressions(
            agent, release, baseline=baseline or None, environment=environment
        )
    return request.render(
        "releases.html",
        trends=trends,
        gate=gate,
        baseline=baseline,
        bases=[each.name for each in releases if each.runs and each.name != release],
        candidates=candidates,
        accepted={each.name for each in releases if each.accepted},
        environments=sorted({name for each in releases for name in each.environments}),
        columns=columns,
        rows=[
            row
            for row in trends.patterns
            if any(row.runs[column] or names[column] in row.fixed_in for column in columns)
        ],
        suggestions=service.fixes.list(agent=agent).suggestions,
    )


@form("/releases/accept", on=releases_page)
def accept_form(request: CurrentRequest, release: str = "") -> Done:
    accepted = request.typed("accepted") == "yes"
    request.service.releases.accept(request.one_agent().name, release, accepted=accepted)
    note = "Accepted. Later releases are compared with it." if accepted else "No longer accepted."
    return Done(url("releases", release=release), [note])


@form("/releases/ship", on=releases_page)
def ship_form(request: CurrentRequest, release: str = "") -> Done:
    shipped = request.typed("shipped") == "yes"
    request.service.releases.ship(request.one_agent().name, release, shipped=shipped)
    return Done(
        url("releases", release=release), ["Marked as shipped." if shipped else "It is a candidate again."]
    )


def _columns_around(chosen: int, count: int) -> range:
    first = max(0, min(chosen - _COLUMNS // 2, count - _COLUMNS))
    return range(first, min(count, first + _COLUMNS))


@pages.get("/compare")
def compare_page(request: CurrentRequest, base: str = "", release: str = "") -> Response:
    """By default the latest release, against the one before it."""
    service, agent = request.service, request.one_agent().name
    releases = service.releases.list(agent).releases
    names = [each.name for each in releases if each.runs]
    release = release or next((name for name in reversed(names) if name != base), "")
    earlier = names[: names.index(release)] if release in names else names
    base = base or next((name for name in (*reversed(earlier), *names) if name != release), "")
    unrun = [each.name for each in releases if each.name in (base, release) and not each.runs]
    comparison = None
    if base and release and not unrun:
        with request.noting_refusal():
            comparison = service.releases.compare(agent, base, release, environment=request.environment)
    return request.render(
        "compare.html",
        agent=agent,
        names=names,
        unrun=unrun,
        environments=sorted({name for each in releases for name in each.environments}),
        filters={"base": base, "release": release, "environment": request.environment or ""},
        comparison=comparison,
    )
