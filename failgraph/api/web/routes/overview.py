"""One agent at a glance, and the two reports that take too long to hold that up."""

from datetime import timedelta
from typing import Annotated, Literal, NamedTuple

from fastapi import Query, Response

from failgraph.api.web.request import CurrentRequest
from failgraph.api.web.routing import pages
from failgraph.releases import Rate
from failgraph.releases.trends import Overview
from failgraph.service.ship.releases import MOST_DAYS

_CHARTED_RELEASES = 30
_PATTERNS = 5


class Point(NamedTuple):
    label: str
    rate: Rate | None
    """None leaves a gap."""


@pages.get("/overview")
def overview_page(
    request: CurrentRequest,
    by: Literal["", "day", "release"] = "",
    days: Annotated[int, Query(ge=1, le=MOST_DAYS)] = 30,
) -> Response:
    service, agent = request.service, request.one_agent()
    scope = request.scope_of(agent.name)
    overview = service.releases.overview(days=days, **scope)
    trends = service.releases.trends(**scope)
    releases = [release for release in trends.releases if release.runs]
    # Runs that were loaded from files often share one day, which would make a chart of one bar.
    by = by or ("release" if len(overview.days) < 2 <= len(releases) else "day")
    by_release = [Point(release.name, release.failures) for release in releases[-_CHARTED_RELEASES:]]
    return request.render(
        "overview.html",
        agent=agent,
        overview=overview,
        filters={"by": by, "days": days, "environment": request.environment or ""},
        points=by_release if by == "release" else _by_day(overview),
        listed=service.patterns.list(state="active", limit=_PATTERNS, **scope),
        reading=service.readings.status(agent.name),
        stats=service.stats(),
    )


def _by_day(overview: Overview) -> list[Point]:
    if not overview.days:
        return []
    rates = {day.start: day.failure_rate for day in overview.days}
    days = (min(rates) + timedelta(offset) for offset in range((max(rates) - min(rates)).days + 1))
    return [Point(f"{day:%b} {day.day}", rates.get(day)) for day in days]


@pages.get("/overview/cohorts")
def cohorts_page(request: CurrentRequest) -> Response:
    report = request.service.patterns.cohorts(**request.scope_of(request.one_agent().name))
    return request.render("cohorts.html", report=report)


@pages.get("/overview/detector")
def detector_page(request: CurrentRequest) -> Response:
    return request.render("detector.html", report=request.service.detectors.get(request.one_agent().name))
