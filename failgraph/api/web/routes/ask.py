"""Ask the runs a question, mark its matches, and keep it as a monitor."""

from typing import Any
from urllib.parse import quote

from fastapi import Response
from pydantic import validate_call

from failgraph.api.web.forms import Done, form
from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest, PageRequest
from failgraph.api.web.routing import pages
from failgraph.service.monitors import STARTERS
from failgraph.service.operations import Offset


@pages.get("/ask")
def ask_page(request: CurrentRequest, question: str = "", budget: Offset = 0) -> Response:
    """Shows the answers so far. Only a form makes the LLM read."""
    return _findings(request, question, budget, batch=0)


@pages.post("/ask")
def ask_form(request: CurrentRequest, question: str = "", budget: Offset = 0) -> Response:
    """A typed question gets its page at once. The page then sends this for each round, until it is done."""
    if typed := request.typed("question"):
        return _findings(request, typed, 0, batch=0)
    return _findings(request, question, budget, batch=1)


def _findings(request: PageRequest, question: str, budget: int, *, batch: int) -> Response:
    found = None
    with request.noting_refusal():
        if question:
            found = request.service.ask(question, budget=budget or None, batch=batch, **request.run_filter)
    return request.render("ask.html", found=found, question=question, budget=budget, starters=STARTERS)


@pages.get("/monitors")
def monitors_page(request: CurrentRequest) -> Response:
    return request.render("monitors.html", listed=request.service.monitors.list(agent=request.agent or None))


@form("/monitors", on=monitors_page)
def create_form(request: CurrentRequest) -> Done:
    texts: dict[str, Any] = {name: request.typed(name) or None for name in ("question", "when")}
    made = validate_call(request.service.monitors.create)(
        agent=request.typed("agent"), name=request.typed("name"), **texts
    )
    return Done(url("monitors", made.id))


@pages.get("/monitors/{monitor_id}")
def monitor_page(request: CurrentRequest, monitor_id: str) -> Response:
    return request.render("monitor.html", monitor=request.service.monitors.get(monitor_id))


@form("/ask/{question_id}/mark", on=ask_page)
def mark_answer_form(request: CurrentRequest, question_id: str, question: str, budget: Offset = 0) -> Done:
    return _mark(request, question_id, url("ask", question=question, budget=budget, **request.choice))


@form("/monitors/{monitor_id}/mark", on=monitor_page)
def mark_match_form(request: CurrentRequest, monitor_id: str) -> Done:
    return _mark(request, monitor_id, url("monitors", monitor_id))


def _mark(request: PageRequest, question_id: str, page: str) -> Done:
    """Leads to the next match, so that one key after another goes down the list."""
    is_right = request.typed("mark") == "right"
    run = request.service.monitors.mark(question_id, request.typed("run"), matches=is_right).run
    note = f"{run.external_id or run.id} is marked as {'a match' if is_right else 'no match'}."
    return Done(f"{page}#{quote(request.typed('next'))}", [note])


@form("/monitors/{monitor_id}/settings", on=monitor_page)
def settings_form(request: CurrentRequest, monitor_id: str) -> Done:
    monitor = request.service.monitors.get(monitor_id, limit=1)
    request.require_unchanged((monitor.alert, monitor.gate, monitor.is_failure), "the monitor")
    triggers: dict[str, Any] = {name: request.typed(name) or None for name in ("alert", "gate")}
    update = validate_call(request.service.monitors.update)
    saved = update(monitor_id, is_failure=bool(request.typed("is_failure")), **triggers)
    return Done(url("monitors", saved.id), ["Saved."])


@form("/monitors/{monitor_id}/delete", on=monitors_page)
def delete_form(request: CurrentRequest, monitor_id: str) -> Done:
    request.service.monitors.delete(monitor_id)
    return Done(url("monitors"), ["The monitor is deleted."])
