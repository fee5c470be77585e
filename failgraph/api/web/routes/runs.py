"""The list of runs, one run's timeline, and a person's word on its outcome and its diagnosis."""

from typing import Annotated, cast

from fastapi import Query, Response
from fastapi.responses import PlainTextResponse
from pydantic import validate_call

from failgraph.api.web.forms import Done, form
from failgraph.api.web.rendering import url
from failgraph.api.web.request import PAGE_SIZE, CurrentRequest, PageNumber, PageRequest
from failgraph.api.web.routing import pages
from failgraph.api.web.timeline import Timeline, arguments_text
from failgraph.graph_schema import Category, Conflict, InvalidInput, NotFound, Outcome, printable
from failgraph.service.detect.review import GivenAnswer
from failgraph.service.investigate.run_views import RunDetail


@pages.get("/runs")
def runs_page(
    request: CurrentRequest, pattern: str = "", monitor: str = "", page: PageNumber = 1
) -> Response:
    service, listed = request.service, None
    with request.noting_refusal():
        listed = service.runs.list(**request.run_filter, limit=PAGE_SIZE, offset=(page - 1) * PAGE_SIZE)
    return request.render(
        "runs.html",
        listed=listed,
        pattern=service.patterns.get(pattern) if pattern else None,
        monitor=service.monitors.get(monitor, limit=1) if listed and monitor else None,
    )


@pages.get("/runs/{run_id}")
def run_page(
    request: CurrentRequest, run_id: str, step: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    service = request.service
    run = service.runs.get(run_id)
    pattern_id = run.diagnosis and run.diagnosis.pattern_id
    return request.render(
        "run.html",
        run=run,
        elsewhere=service.patterns.elsewhere(pattern_id, run.agent).agents if pattern_id else [],
        answer=_answer(request, run),
        timeline=Timeline(run, around=step),
        constraints=service.runs.log(run.id).constraints,
        patterns=service.patterns.list(limit=1000).patterns if request.may_write and run.diagnosis else [],
    )


@pages.get("/runs/{run_id}/steps/{index}")
def step_text(request: CurrentRequest, run_id: str, index: int) -> Response:
    """All of one step, however long."""
    steps = request.service.runs.get(run_id).steps
    if not 1 <= index <= len(steps):
        raise NotFound(f"the run has no step {index}")
    step = steps[index - 1]
    parts = [step.content, *(f"{call.name}\n{arguments_text(call)}" for call in step.tool_calls)]
    return PlainTextResponse(printable("\n\n".join(filter(None, parts))))


@form("/runs/{run_id}/outcome", on=run_page)
def outcome_form(request: CurrentRequest, run_id: str) -> Done:
    reviews, run = request.service.reviews, request.service.runs.get(run_id)
    answer = _answer(request, run)
    request.require_unchanged((run.outcome, answer and answer.answered_at), "the outcome")
    if request.typed("outcome") == "undo":
        reviews.undo(run.id)
        return Done(url("runs", run.id), ["The outcome is as it was before."])
    validate_call(reviews.overrule)(run.id, outcome=cast(Outcome, request.typed("outcome")))
    return Done(url("runs", run.id), ["The outcome is saved."])


def _answer(request: PageRequest, run: RunDetail) -> GivenAnswer | None:
    """The answer that gave the run its outcome, if a person's did."""
    answers = request.service.reviews.answers([run.id])
    return next((one for one in answers if one.outcome == run.outcome != one.outcome_before), None)


@form("/runs/{run_id}/correct", on=run_page)
def correct_form(request: CurrentRequest, run_id: str) -> Done:
    """The form shows the present diagnosis, so only what differs from that is a correction."""
    run = request.service.runs.get(run_id)
    if (before := run.diagnosis) is None:
        raise Conflict("this run has no diagnosis to correct; if it failed, mark it so first")
    request.require_unchanged(before.id, "the diagnosis")
    step, category, root_cause, pattern_id = map(request.typed, ("step", "category", "root_cause", "pattern"))
    if step and not (step.isdecimal() and len(step) < 10):
        raise InvalidInput(f"the step must be a number from 1 to {len(run.steps):,}")
    if category not in ("", *Category):
        raise InvalidInput("choose one of the categories")
    reworded = root_cause not in ("", printable(before.root_cause).strip())
    moved = pattern_id not in ("", before.pattern_id)
    recategorised = category not in ("", before.category)
    if not (reworded or moved or recategorised or step not in ("", str(before.step))):
        raise InvalidInput("nothing differs from the diagnosis, so there is no correction to save")
    validate_call(request.service.runs.correct)(
        run.id,
        root_cause=root_cause if reworded else None,
        step=int(step) if step else None,
        category=Category(category) if recategorised or (category and reworded and not moved) else None,
        pattern_id=pattern_id or None,
        author=request.typed("author") or None,
    )
    return Done(url("runs", run.id), ["The diagnosis is corrected."])
