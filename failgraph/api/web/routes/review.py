"""The review queue: one run at a time, for a person to say whether it failed."""

from typing import get_args

from fastapi import APIRouter, Response

from failgraph.api.web.rendering import url
from failgraph.api.web.request import CurrentRequest, PageRequest
from failgraph.api.web.routing import PageRoute
from failgraph.api.web.timeline import Timeline
from failgraph.graph_schema import Conflict, InvalidInput, NotFound
from failgraph.service.detect.review import Answer, Pick

router = APIRouter(route_class=PageRoute)


@router.get("/review")
def review_page(request: CurrentRequest, again: str = "") -> Response:
    """`again` is a run whose answer was just undone. It comes before the queue."""
    if not request.agents:
        return request.render("welcome.html")
    service, agent, scope = request.service, request.one_agent(), _scope(request)
    if scope["release"] and scope["release"] not in agent.releases:
        raise NotFound(f"{agent.name} has no release {scope['release']!r}")
    total = service.releases.overview(agent.name).total
    # Only random answers measure the failure rate, so they come first until there are enough of them.
    random = bool(scope["random"] or (total and total.failure_rate.estimate is None))
    queue = service.reviews.queue(agent.name, release=scope["release"], random=random, limit=1)
    picks = {item.run.id: item.picked for item in queue.items}
    runs = (service.runs.get(run_id) for run_id in (again, *picks) if run_id)
    run = next((run for run in runs if run.outcome == "unknown"), None)
    return request.render(
        "review.html",
        agent=agent,
        scope=scope,
        queue=queue,
        run=run,
        picked=run and picks.get(run.id, "uncertain"),
        # Without the diagnosis and the violations, which would sway the answer.
        timeline=run and Timeline(run.model_copy(update={"diagnosis": None, "violations": []})),
        total=total,
        reading=service.readings.status(agent.name),
    )


@router.get("/suspected")
def suspected_page(request: CurrentRequest, release: str = "") -> Response:
    if not request.agents:
        return request.render("welcome.html")
    found = request.service.detectors.suspected(request.one_agent().name, release=release or None, limit=50)
    return request.render("suspected.html", found=found, release=release)


@router.post("/review/answer")
def answer_form(request: CurrentRequest) -> Response:
    def answer() -> str:
        run = request.service.runs.get(request.typed("run"))
        if run.outcome != "unknown":
            raise Conflict("that run got an outcome after you opened it, so your answer was not saved")
        given: Answer | None = next((one for one in get_args(Answer) if one == request.typed("answer")), None)
        if given is None:
            raise InvalidInput("the answer must be pass, fail or skip")
        picked: Pick = "random" if request.typed("picked") == "random" else "uncertain"
        request.service.reviews.answer(run.id, given, picked=picked)
        return url("review", **_scope(request))

    return request.change(answer, retry=lambda: review_page(request))


@router.post("/review/undo")
def undo_form(request: CurrentRequest) -> Response:
    def undo() -> str:
        # With no run named, the service would undo the team's latest answer, which may be someone else's.
        if not request.typed("run"):
            raise InvalidInput("name the run whose answer to undo")
        run = request.service.reviews.undo(request.typed("run"))
        return url("review", again=run.id, done="undone", **_scope(request))

    return request.change(undo, retry=lambda: review_page(request))


def _scope(request: PageRequest) -> dict[str, str | None]:
    """What the queue is drawn from. Every form and address keeps it."""
    asked = request.http.query_params
    return {
        "agent": request.one_agent().name,
        **{name: asked.get(name) or None for name in ("release", "random")},
    }
