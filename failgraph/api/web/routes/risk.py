"""Edit a candidate config, and see which known failures to expect of it."""

import json

from fastapi import APIRouter, Response

from failgraph.api.web.guard import PageRoute
from failgraph.api.web.routes.choices import chosen_agent
from failgraph.api.web.visit import CurrentVisit, Visit
from failgraph.graph_schema import InvalidInput, TooLarge, printable
from failgraph.memory.releases import RiskReport
from failgraph.traces import parse_json

router = APIRouter(route_class=PageRoute)

_LONGEST_PROMPT = 1_000_000


@router.get("/risk")
def risk_page(visit: CurrentVisit, agent: str = "") -> Response:
    agents = [each for each in visit.service.agents.list().agents if each.runs]
    if not agents:
        return visit.render("welcome.html")
    agent = chosen_agent(agents, agent).name
    config = visit.service.agents.config(agent)
    tools = [tool.model_dump(exclude_defaults=True) for tool in config.tools]
    latest = {
        "prompt": config.system_prompt,
        "model": config.model or "",
        "tools": json.dumps(tools, indent=2, ensure_ascii=False) if tools else "",
    }
    report = None
    with visit.noting_refusal():
        report = _assess(visit, agent, latest)
    return visit.render("risk.html", agents=agents, agent=agent, latest=latest, report=report)


@router.post("/risk")
def risk_form(visit: CurrentVisit) -> Response:
    return risk_page(visit, visit.typed("agent"))


def _assess(visit: Visit, agent: str, latest: dict[str, str]) -> RiskReport:
    """A field that still holds what the page put there is left out, which means as in the latest release."""
    edited = {
        field: visit.typed(field)
        for field, shown in latest.items()
        if field in visit.form and visit.typed(field) != printable(shown).strip()
    }
    if emptied := [field for field, value in edited.items() if not value]:
        raise InvalidInput(f"fill in the {emptied[0]}: an empty one cannot be compared with past releases")
    if len(edited.get("prompt", "")) > _LONGEST_PROMPT:
        raise TooLarge(f"the prompt may have at most {_LONGEST_PROMPT:,} characters")
    try:
        tools = parse_json(edited["tools"].encode()) if "tools" in edited else None
    except InvalidInput as error:
        raise InvalidInput(f"the tools: {error}") from None
    return visit.service.releases.risk(
        agent,
        model=edited.get("model"),
        system_prompt=edited.get("prompt"),
        tools=tools,
        domain=visit.typed("domain") or None,
    )
