"""Ask the runs a question, mark its matches, and keep it as a monitor."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import validate_call

from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest, Done, PageRequest
from failgraph.api.web.routes.runs import ChosenRuns, RunChoice
from failgraph.api.web.routing import PageRoute
from failgraph.service.operations import Offset
from failgraph.service.questions.monitors import STARTERS

router = APIRouter(route_class=PageRoute)


@router.get("/ask")
def ask_page(request: CurrentRequest, runs: ChosenRuns, question: str = "", budget: Offset = 0) -> Response:
    """Shows the answers so far. Only a form makes the LLM read."""
    return _findings(request, runs, question, budget, reading=False)


@router.post("/ask")
def ask_form(request: CurrentRequest, runs: ChosenRuns, question: str = "", budget: Offset = 0) -> Response:
    """Reads one round. The page sends this again until it is done or stopped."""
    return _findings(request, runs, request.typed("question") or question, budget, reading=True)


def _findings(
    request: PageRequest, runs: RunChoice, question: str, budget: int, *, reading: bool
) -> Response:
    found = None
    with request.noting_refusal():
        if question:
            found = request.service.ask(question, budget=budget or None, batch=int(reading), **runs.filter)
    return request.render(
        "ask.html",
        found=found,
        question=question,
        reading=reading and found and not found.done,
        filters={**request.scope, **runs.fields},
        budget=budget,
        starters=STARTERS,
    )


@router.post("/ask/{question_id}/mark/{run_id}")
def mark_form(
    request: CurrentRequest,
    question_id: str,
    run_id: str,
    runs: ChosenRuns,
    question: str = "",
    budget: Offset = 0,
) -> Response:
    """With no `question`, the id is a monitor's."""

    def mark() -> Done:
        request.service.monitors.mark(question_id, run_id, matches=request.typed("mark") == "right")
        back = url("ask", question=question, budget=budget, **{**request.scope, **runs.fields})
        return Done(back if question else url("monitors", question_id), ["The mark is saved."])

    return request.change(mark, retry=lambda: ask_page(request, runs, question, budget))


@router.get("/monitors")
def monitors_page(request: CurrentRequest) -> Response:
    if not request.agents:
        return request.render("welcome.html")
    return request.render("monitors.html", listed=request.service.monitors.list(agent=request.agent or None))


@router.post("/monitors")
def create_form(request: CurrentRequest) -> Response:
    def create() -> str:
        texts: dict[str, Any] = {name: request.typed(name) or None for name in ("question", "when")}
        made = validate_call(request.service.monitors.create)(
            agent=request.typed("agent"), name=request.typed("name"), **texts
        )
        return url("monitors", made.id)

    return request.change(create, retry=lambda: monitors_page(request))


@router.get("/monitors/{monitor_id}")
def monitor_page(request: CurrentRequest, monitor_id: str) -> Response:
    return request.render("monitor.html", monitor=request.service.monitors.get(monitor_id))


@router.post("/monitors/{monitor_id}/settings")
def settings_form(request: CurrentRequest, monitor_id: str) -> Response:
    def save() -> Done:
        triggers: dict[str, Any] = {name: request.typed(name) or None for name in ("alert", "gate")}
        update = validate_call(request.service.monitors.update)
        saved = update(monitor_id, is_failure=bool(request.typed("is_failure")), **triggers)
        return Done(url("monitors", saved.id), ["Saved."])

    return request.change(save, retry=lambda: monitor_page(request, monitor_id))


@router.post("/monitors/{monitor_id}/delete")
def delete_form(request: CurrentRequest, monitor_id: str) -> Response:
    def delete() -> Done:
        request.service.monitors.delete(monitor_id)
        return Done(url("monitors"), ["The monitor is deleted."])

    return request.change(delete, retry=lambda: monitors_page(request))
