"""The review queue: one run at a time, for a person to say whether it failed."""

from functools import partial
from typing import Annotated, cast

from fastapi import Query, Response
from pydantic import validate_call

from failgraph.api.web.forms import Done, form
from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest, PageRequest
from failgraph.api.web.routing import pages
from failgraph.api.web.timeline import Timeline
from failgraph.graph_schema import Conflict, NotFound
from failgraph.service.detect.review import Answer, GivenAnswer, Pick

_STEPS_AT_ONCE = 500
_ANSWERS_COOKIE = "failgraph_answers"
"""The answers that this browser gave, newest first, so that Undo never takes back a colleague's."""
_UNDOABLE = 30


@pages.get("/review")
def review_page(request: CurrentRequest, again: str = "", step: Annotated[int, Query(ge=1)] = 1) -> Response:
    """`again` comes before the queue: a long run that is being read on, or one whose answer was undone."""
    service, agent, scope = request.service, request.one_agent(), _scope(request)
    release, environment = scope["release"], request.environment
    if release and release not in {one.name for one in service.releases.list(agent.name).releases}:
        raise NotFound(f"{agent.name} has no release {release!r}")
    queue = service.reviews.queue(
        agent.name, release=release, environment=environment, random=bool(scope["random"]), limit=1
    )
    picks = {item.run.id: item.picked for item in queue.items}
    runs = (service.runs.get(run_id) for run_id in (again, *picks) if run_id)
    run = next((run for run in runs if run.outcome == "unknown"), None)
    timeline = None
    if run:
        # Without the diagnosis and the violations, which would sway the answer.
        bare = run.model_copy(update={"diagnosis": None, "violations": []})
        timeline = Timeline(bare, step, _STEPS_AT_ONCE, partial(url, "review", again=run.id, **scope))
    return request.render(
        "review.html",
        agent=agent,
        scope=scope,
        queue=queue,
        run=run,
        picked=run and picks.get(run.id, "uncertain"),
        timeline=timeline,
        undoable=_own_latest(request),
        total=service.releases.overview(agent.name, environment=environment).total,
        reading=service.readings.status(agent.name),
    )


@pages.get("/suspected")
def suspected_page(request: CurrentRequest, release: str = "") -> Response:
    found = request.service.detectors.suspected(
        request.one_agent().name, release=release or None, environment=request.environment, limit=50
    )
    return request.render("suspected.html", found=found, release=release)


@form("/review/answer", on=review_page)
def answer_form(request: CurrentRequest) -> Done:
    reviews, run = request.service.reviews, request.service.runs.get(request.typed("run"))
    if run.outcome != "unknown":
        raise Conflict("that run got an outcome after you opened it, so your answer was not saved")
    validate_call(reviews.answer)(
        run.id,
        cast(Answer, request.typed("answer")),
        picked=cast(Pick, request.typed("picked") or "uncertain"),
    )
    stamps = [*dict.fromkeys([*map(_stamp, reviews.answers([run.id])), *_stamps(request)])]
    return Done(url("review", **_scope(request)), cookies={_ANSWERS_COOKIE: "|".join(stamps[:_UNDOABLE])})


@form("/review/undo", on=review_page)
def undo_form(request: CurrentRequest) -> Done:
    own = _own_latest(request)
    if own is None or own.run.id != request.typed("run"):
        raise Conflict("that is no longer your latest answer, so nothing was undone")
    run = request.service.reviews.undo(own.run.id)
    note = f"Your answer about {run.external_id or run.id} is undone."
    return Done(url("review", again=run.id, **_scope(request)), [note])


def _own_latest(request: PageRequest) -> GivenAnswer | None:
    """This browser's latest answer about the agent that nobody has undone or overruled."""
    stamps, agent = _stamps(request), request.one_agent().name
    answers = request.service.reviews.answers([stamp.partition(".")[0] for stamp in stamps])
    return next((one for one in answers if one.run.agent == agent and _stamp(one) in stamps), None)


def _stamps(request: PageRequest) -> list[str]:
    return [*filter(None, request.http.cookies.get(_ANSWERS_COOKIE, "").split("|"))][:_UNDOABLE]


def _stamp(answer: GivenAnswer) -> str:
    return f"{answer.run.id}.{answer.answered_at.timestamp()}"


def _scope(request: PageRequest) -> dict[str, str | None]:
    """What the queue is drawn from. Every form and address keeps it."""
    asked = request.http.query_params
    return {
        "agent": request.one_agent().name,
        **{name: asked.get(name) or None for name in ("release", "random")},
    }
