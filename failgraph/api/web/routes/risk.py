"""Edit a candidate config, and see which known failures to expect of it."""

import json

from fastapi import Response
from pydantic import validate_call

from failgraph.api.web.request import CurrentRequest, PageRequest
from failgraph.api.web.routing import pages
from failgraph.graph_schema import InvalidInput, printable
from failgraph.releases.risk.report import RiskReport
from failgraph.traces import parse_json


@pages.get("/risk")
def risk_page(request: CurrentRequest) -> Response:
    agent = request.one_agent().name
    config = request.service.agents.config(agent)
    tools = [tool.model_dump(exclude_defaults=True) for tool in config.tools]
    latest = {
        "prompt": config.system_prompt,
        "model": config.model or "",
        "tools": json.dumps(tools, indent=2, ensure_ascii=False) if tools else "",
    }
    report = None
    with request.noting_refusal():
        report = _assess(request, agent, latest)
    return request.render("risk.html", agent=agent, latest=latest, report=report)


@pages.post("/risk")
def risk_form(request: CurrentRequest) -> Response:
    request.agent = request.typed("agent")
    return risk_page(request)


def _assess(request: PageRequest, agent: str, latest: dict[str, str]) -> RiskReport:
    """A field that still holds what the page put there is left out, which means as in the latest release."""
    edited = {
        field: request.typed(field)
        for field, shown in latest.items()
        if field in request.form and request.typed(field) != printable(shown).strip()
    }
    if emptied := [field for field, value in edited.items() if not value]:
        raise InvalidInput(f"fill in the {emptied[0]}: an empty one cannot be compared with past releases")
    try:
        tools = parse_json(edited["tools"].encode()) if "tools" in edited else None
    except InvalidInput as error:
        raise InvalidInput(f"the tools: {error}") from None
    return validate_call(request.service.releases.risk)(
        agent,
        model=edited.get("model"),
        system_prompt=edited.get("prompt"),
        tools=tools,
        domain=request.typed("domain") or None,
        environment=request.environment,
    )
