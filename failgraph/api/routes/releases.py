"""Releases, fixes, the gate and risk."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field, JsonValue

from failgraph.api.access import Reading, Writing
from failgraph.api.routes.parameters import Body, Name, Prose
from failgraph.memory.releases import Fix, GateReport, RiskReport, Trends, render_junit, render_markdown
from failgraph.service.releases import Ledger, ReleaseList

router = APIRouter(prefix="/api/v1", tags=["releases"])


class NewFix(Body):
    agent: Name
    release: Name
    """It may have no runs yet."""
    description: Prose
    link: Prose | None = None
    author: Name | None = None


class ReleaseOrder(Body):
    agent: Name
    releases: Annotated[list[Name], Field(max_length=10_000)]
    """Oldest first. An empty list goes back to the automatic order."""


class CandidateConfig(Body):
    """What is left out is as in the agent's latest release."""

    agent: Name
    model: Name | None = None
    system_prompt: Annotated[str, Field(max_length=1_000_000)] | None = None
    tools: list[JsonValue] | None = None
    domain: Name | None = None


@router.post("/patterns/{pattern_id}/fixes")
def record_fix(service: Writing, pattern_id: Name, body: NewFix) -> Fix:
    return service.fixes.record(pattern_id, **dict(body))


@router.get("/fixes")
def list_fixes(service: Reading, agent: Name | None = None) -> Ledger:
    return service.fixes.list(agent=agent)


@router.delete("/fixes/{fix_id}")
def delete_fix(service: Writing, fix_id: Name) -> Ledger:
    return service.fixes.delete(fix_id)


@router.get("/releases")
def list_releases(service: Reading, agent: Name) -> ReleaseList:
    return service.releases.list(agent)


@router.put("/releases/order")
def set_release_order(service: Writing, body: ReleaseOrder) -> ReleaseList:
    return service.releases.set_order(body.agent, body.releases)


@router.get(
    "/regressions",
    response_model=GateReport,
    responses={200: {"content": {"text/markdown": {}, "application/xml": {}}}},
)
def check_release(
    service: Reading,
    agent: Name,
    release: Name,
    min_runs: Annotated[int | None, Query(ge=1, le=10**9)] = None,
    output: Literal["json", "markdown", "junit"] = "json",
) -> GateReport | Response:
    """The gate: did this release bring back a failure, or make one worse?"""
    report = service.releases.regressions(agent, release, min_runs=min_runs)
    if output == "markdown":
        return Response(render_markdown(report), media_type="text/markdown")
    if output == "junit":
        return Response(render_junit(report), media_type="application/xml")
    return report


@router.get("/trends")
def get_trends(service: Reading, agent: Name) -> Trends:
    return service.releases.trends(agent)


@router.post("/risk")
def assess_risk(service: Reading, body: CandidateConfig) -> RiskReport:
    """The known failures to expect of a config."""
    return service.releases.risk(**dict(body))
