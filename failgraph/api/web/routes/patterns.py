"""The ranked patterns and their taxonomy, one pattern with its brief, and what people decide about it."""

from typing import Any, Literal

from fastapi import Response
from fastapi.responses import PlainTextResponse
from pydantic import validate_call

from failgraph.api.web.forms import Done, form
from failgraph.api.web.next_steps import next_steps
from failgraph.api.web.rendering import url
from failgraph.api.web.request import PAGE_SIZE, CurrentRequest, PageNumber, PageRequest, redirect
from failgraph.api.web.routing import pages
from failgraph.fixes.brief import render_brief
from failgraph.graph_schema import Conflict, InvalidInput
from failgraph.releases.report import GateReport
from failgraph.service.investigate.agents import AgentSummary

_MOST_AGENTS = 5
"""How many one page charts or gates."""


@pages.get("/")
def patterns_page(
    request: CurrentRequest,
    agent: str = "",
    release: str = "",
    category: str = "",
    state: Literal["", "active", "gone", "muted"] = "",
    search: str = "",
    page: PageNumber = 1,
) -> Response:
    service, agents = request.service, request.agents
    if not any(each.runs for each in agents):
        return request.render("welcome.html")
    listed = first = gate = steps = None
    with request.noting_refusal():
        listed = validate_call(service.patterns.list)(
            **request.scope,
            category=category or None,
            state=state or None,
            search=search or None,
            limit=PAGE_SIZE,
            offset=(page - 1) * PAGE_SIZE,
        )
        if page == 1 and not (search or category or state):
            first = next((each for each in listed.patterns if each.state == "active"), None)
            # These are all that the gate goes by.
            if request.scope.keys() <= {"agent", "release", "environment"}:
                name = agent or (first.agents[0] if first else request.one_agent().name)
                busiest = sorted(agents, key=lambda one: (one.name != name, -one.runs))
                watched = [one for one in busiest[:_MOST_AGENTS] if agent in ("", one.name)]
                gates = {one.name: found for one in watched if (found := _gate(request, one, release))}
                gate = gates.get(name)
                steps = None if release else next_steps(request, listed, watched, gates)
    return request.render(
        "patterns.html",
        listed=listed,
        first=first,
        gate=gate,
        steps=steps,
        pending=sum(one.pending for one in agents if agent in ("", one.name)),
        filters={"search": search, "agent": agent, "release": release, "category": category, "state": state},
    )


def _gate(request: PageRequest, agent: AgentSummary, release: str) -> GateReport | None:
    """The verdict on that release, or else on the last that has runs."""
    gate = request.service.releases.regressions
    names = [name for name in reversed(agent.releases) if release in ("", name)]
    reports = (gate(agent.name, name, environment=request.environment) for name in names)
    return next((report for report in reports if report.runs), None)


@pages.get("/patterns/{pattern_id}")
def pattern_page(request: CurrentRequest, pattern_id: str) -> Response:
    service = request.service
    pattern = service.patterns.get(pattern_id)
    if pattern.id != pattern_id and not request.refusal:
        return redirect(url("patterns", pattern.id))
    agent = request.agent if request.agent in pattern.agents else None
    scope: dict[str, Any] = request.scope | {"agent": agent}
    shown = service.patterns.get(pattern.id, **scope) if any(scope.values()) else pattern
    listed = service.patterns.list(search=pattern.id, **scope)
    others = service.patterns.list(limit=1000).patterns if request.may_write else []
    alike = service.patterns.elsewhere(pattern.id, shown.agents[0]).agents if shown.agents else []
    elsewhere = [one for one in alike if one.pattern_id != pattern.id or one.agent not in shown.agents]
    across_releases = {name: value for name, value in scope.items() if name not in ("agent", "release")}
    offers = service.graph.related_fixes(pattern.id).fixes
    on_page = [fix for other in elsewhere for fix in other.fixes]
    return request.render(
        "pattern.html",
        pattern=pattern,
        agent=agent,
        shown=shown,
        elsewhere=elsewhere,
        related_fixes=[offer for offer in offers if offer.fix not in on_page],
        proposal=next(iter(service.proposals.list(pattern.id, agent=agent).proposals), None),
        state=listed.state_of(shown),
        others=[other for other in others if other.id != pattern.id],
        trends=[service.releases.trends(name, **across_releases) for name in shown.agents[:_MOST_AGENTS]],
    )


@pages.get("/patterns/{pattern_id}/brief")
def brief_page(request: CurrentRequest, pattern_id: str) -> Response:
    brief = request.service.patterns.brief(pattern_id, **request.scope)
    return request.render("brief.html", brief=brief, markdown=render_brief(brief))


@pages.get("/patterns/{pattern_id}/brief.md")
def brief_text(request: CurrentRequest, pattern_id: str) -> Response:
    return PlainTextResponse(render_brief(request.service.patterns.brief(pattern_id, **request.scope)))


@form("/patterns/{pattern_id}/fix", on=pattern_page)
def fix_form(request: CurrentRequest, pattern_id: str) -> Done:
    _require_unmerged(request, pattern_id)
    fix = validate_call(request.service.fixes.record)(
        pattern_id,
        agent=request.typed("agent"),
        release=request.typed("release"),
        description=request.typed("description"),
        link=request.typed("link") or None,
        author=request.typed("author") or None,
    )
    releases = request.service.releases.trends(fix.agent).releases
    shipped = any(release.runs for release in releases if release.name == fix.release)
    unknown = (
        f"No run of {fix.agent} has the release {fix.release} yet. "
        "If that name is a slip, withdraw the fix, and the release goes with it."
    )
    recorded = "The fix is recorded. The runs of its release will show whether it holds."
    address = url("patterns", fix.pattern_id, agent=request.agent and fix.agent)
    return Done(address, [recorded] if shipped else [recorded, unknown])


@form("/patterns/{pattern_id}/withdraw", on=pattern_page)
def withdraw_form(request: CurrentRequest, pattern_id: str) -> Done:
    _require_unmerged(request, pattern_id)
    request.service.fixes.delete(request.typed("fix"))
    return _done(pattern_id, "The fix is withdrawn.")


@form("/patterns/{pattern_id}/rename", on=pattern_page)
def rename_form(request: CurrentRequest, pattern_id: str) -> Done:
    _require_unmerged(request, pattern_id)
    request.require_unchanged(request.service.patterns.get(pattern_id).title, "the title")
    validate_call(request.service.patterns.update)(pattern_id, title=request.typed("title"))
    return _done(pattern_id, "Renamed.")


@form("/patterns/{pattern_id}/mute", on=pattern_page)
def mute_form(request: CurrentRequest, pattern_id: str) -> Done:
    _require_unmerged(request, pattern_id)
    pattern = request.service.patterns.update(pattern_id, muted=request.typed("muted") == "yes")
    if pattern.muted:
        return _done(pattern_id, "Muted. This pattern no longer blocks a release.")
    return _done(pattern_id, "Unmuted. This pattern can block a release again.")


@form("/patterns/{pattern_id}/share", on=pattern_page)
def share_form(request: CurrentRequest, pattern_id: str) -> Done:
    _require_unmerged(request, pattern_id)
    pattern = validate_call(request.service.patterns.update)(
        pattern_id, shared=request.typed("shared") == "yes", shared_text=request.typed("text") or None
    )
    return _done(pattern_id, "Shared with the other teams." if pattern.shared else "No longer shared.")


@form("/patterns/{pattern_id}/merge", on=pattern_page)
def merge_form(request: CurrentRequest, pattern_id: str) -> Done:
    _require_unmerged(request, pattern_id)
    if not request.typed("into"):
        raise InvalidInput("choose the pattern to merge this one into")
    _require_unmerged(request, request.typed("into"))
    merged = request.service.patterns.merge(pattern_id, request.typed("into"))
    return _done(merged.id, "Merged. To undo that, split its root causes out again.", *merged.changes)


@form("/patterns/{pattern_id}/split", on=pattern_page)
def split_form(request: CurrentRequest, pattern_id: str) -> Done:
    _require_unmerged(request, pattern_id)
    causes = [cause for cause in request.form.getlist("cause") if isinstance(cause, str)]
    pattern = request.service.patterns.split(pattern_id, causes)
    return _done(pattern.id, "The root causes that you chose are now this pattern.")


def _require_unmerged(request: PageRequest, pattern_id: str) -> None:
    """A merged pattern's id leads to the one that it went into, which a stale form did not mean."""
    pattern = request.service.patterns.get(pattern_id)
    if pattern.id != pattern_id:
        raise Conflict(
            f'{pattern_id} was merged into "{pattern.title}" after you opened this page, so nothing was saved'
        )


def _done(pattern_id: str, *notes: str) -> Done:
    return Done(url("patterns", pattern_id), notes)


@pages.get("/taxonomy")
def taxonomy_page(request: CurrentRequest) -> Response:
    return request.render("taxonomy.html", taxonomy=request.service.patterns.taxonomy(**request.scope))


@form("/taxonomy/{code}/rename", on=taxonomy_page)
def rename_subcategory_form(request: CurrentRequest, code: str) -> Done:
    patterns = request.service.patterns
    names = {sub.code: sub.name for each in patterns.taxonomy().categories for sub in each.subcategories}
    request.require_unchanged(names.get(code), "the name")
    validate_call(patterns.rename_subcategory)(code, name=request.typed("name"))
    return Done(url("taxonomy"), ["Renamed."])
