"""Guard rules: propose or write one, replay it on stored runs, and switch it."""

from collections.abc import Callable

from fastapi import Response

from failgraph.api.web.forms import Done, form
from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest
from failgraph.api.web.routing import pages
from failgraph.graph_schema import InvalidInput

_OFFERED_PATTERNS = 200
_QUICK_REPLAY, _THOROUGH_REPLAY = 50, 1000
_STATES = ("enabled", "shadow", "proposed", "disabled")


@pages.get("/guard")
def guard_page(request: CurrentRequest, pattern: str = "") -> Response:
    service, agent = request.service, request.agent or None
    rules = service.rules.list(agent=agent, pattern_id=pattern or None).rules
    return request.render(
        "guard.html",
        pattern=service.patterns.get(pattern) if pattern else None,
        patterns=service.patterns.list(agent=agent, limit=_OFFERED_PATTERNS).patterns,
        # Proposals are stored best first, so the oldest lead.
        rules=sorted(rules, key=lambda rule: (_STATES.index(rule.state), rule.since)),
    )


@form("/guard/propose", on=guard_page)
def propose_form(request: CurrentRequest) -> Done:
    if not (pattern := request.typed("pattern")):
        raise InvalidInput("choose the pattern to guard against")
    found = request.service.rules.propose(pattern, agent=request.agent or None)
    if not found.proposals:
        raise InvalidInput(" ".join(found.notes))
    return Done(url("guard", pattern=pattern), found.notes)


@form("/guard/add", on=guard_page)
def add_form(request: CurrentRequest) -> Done:
    rule = request.service.rules.add(
        agent=request.typed("agent"),
        description=request.typed("description"),
        scope="step" if request.typed("scope") == "step" else "call",
        when=request.typed("when") or None,
        require=request.typed("require"),
        pattern_id=request.typed("pattern") or None,
        new_tool=bool(request.typed("new_tool")),
    )
    return Done(url("guard", rule.id))


@pages.get("/guard/{rule_id}")
def rule_page(request: CurrentRequest, rule_id: str, more: bool = False) -> Response:
    replay = request.service.rules.replay(rule_id, limit=_THOROUGH_REPLAY if more else _QUICK_REPLAY)
    tried = sum(share.runs for share in (replay.pattern, replay.failed, replay.passed, replay.unknown))
    return request.render(
        "rule.html",
        replay=replay,
        entries=request.service.rules.log(rule_id).entries,
        may_be_more=not more and tried + replay.redacted >= _QUICK_REPLAY,
    )


@form("/guard/{rule_id}/switch", on=rule_page)
def switch_form(request: CurrentRequest, rule_id: str) -> Done:
    rules, state = request.service.rules, request.typed("state")
    request.require_unchanged(rules.log(rule_id, limit=1).rule.state, "the rule")
    if state == "deleted":
        rules.delete(rule_id)
        return Done(url("guard"), ["The rule is deleted."])
    switches: dict[str, Callable[[str], object]] = {
        "shadow": rules.shadow,
        "enabled": rules.enable,
        "disabled": rules.disable,
    }
    if state not in switches:
        raise InvalidInput("a rule can be put in shadow, enabled, disabled or deleted")
    switches[state](rule_id)
    return Done(url("guard", rule_id))
