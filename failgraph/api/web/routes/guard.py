"""Guard rules: propose or write one, replay it on stored runs, and switch it."""

from fastapi import APIRouter, Response

from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest, Done
from failgraph.api.web.routing import PageRoute
from failgraph.graph_schema import InvalidInput, NotFound

router = APIRouter(route_class=PageRoute)

_OFFERED_PATTERNS = 200
_QUICK_REPLAY, _THOROUGH_REPLAY = 50, 1000
_STATES = ("enabled", "shadow", "proposed", "disabled")


@router.get("/guard")
def guard_page(request: CurrentRequest, pattern: str = "") -> Response:
    if not request.agents:
        return request.render("welcome.html")
    service, agent = request.service, request.agent or None
    rules = service.rules.list(agent=agent, pattern_id=pattern or None).rules
    return request.render(
        "guard.html",
        pattern=service.patterns.get(pattern) if pattern else None,
        patterns=service.patterns.list(agent=agent, limit=_OFFERED_PATTERNS).patterns,
        # Proposals are stored best first, so the oldest lead.
        rules=sorted(rules, key=lambda rule: (_STATES.index(rule.state), rule.since)),
    )


@router.post("/guard/propose")
def propose_form(request: CurrentRequest) -> Response:
    def propose() -> Done:
        if not (pattern := request.typed("pattern")):
            raise InvalidInput("choose the pattern to guard against")
        found = request.service.rules.propose(pattern, agent=request.agent or None)
        if not found.proposals:
            raise InvalidInput(" ".join(found.notes))
        return Done(url("guard", pattern=pattern), found.notes)

    return request.change(propose, retry=lambda: guard_page(request))


@router.post("/guard/add")
def add_form(request: CurrentRequest) -> Response:
    def add() -> str:
        rule = request.service.rules.add(
            agent=request.typed("agent"),
            description=request.typed("description"),
            scope="step" if request.typed("scope") == "step" else "call",
            when=request.typed("when") or None,
            require=request.typed("require"),
            pattern_id=request.typed("pattern") or None,
            new_tool=bool(request.typed("new_tool")),
        )
        return url("guard", rule.id)

    return request.change(add, retry=lambda: guard_page(request))


@router.get("/guard/{rule_id}")
def rule_page(request: CurrentRequest, rule_id: str, more: bool = False) -> Response:
    replay = request.service.rules.replay(rule_id, limit=_THOROUGH_REPLAY if more else _QUICK_REPLAY)
    tried = sum(share.runs for share in (replay.pattern, replay.failed, replay.passed, replay.unknown))
    return request.render(
        "rule.html",
        replay=replay,
        entries=request.service.rules.log(rule_id).entries,
        may_be_more=not more and tried + replay.redacted >= _QUICK_REPLAY,
    )


@router.post("/guard/{rule_id}/switch")
def switch_form(request: CurrentRequest, rule_id: str) -> Response:
    rules, state = request.service.rules, request.typed("state")

    def switch() -> str:
        rule = next((rule for rule in rules.list().rules if rule.id == rule_id), None)
        if rule is None:
            raise NotFound(f"no guard rule has the id {rule_id!r}")
        request.require_unchanged(rule.state, "the rule")
        match state:
            case "shadow":
                rules.shadow(rule.id)
            case "enabled":
                rules.enable(rule.id)
            case "disabled":
                rules.disable(rule.id)
            case "deleted":
                rules.delete(rule.id)
                return url("guard")
            case _:
                raise InvalidInput("a rule can be put in shadow, enabled, disabled or deleted")
        return url("guard", rule.id)

    return request.change(switch, retry=lambda: rule_page(request, rule_id))
