"""Ask memory about trace files, a pasted trace or an error message."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from fastapi import APIRouter, Response
from starlette.datastructures import UploadFile

from failgraph.api.web.request import CurrentRequest, PageRequest
from failgraph.api.web.routing import PageRoute
from failgraph.graph_schema import InvalidInput, Rejection, Run
from failgraph.service.investigate.triage import Triage, TriageResult
from failgraph.traces import read_runs, read_uploads

router = APIRouter(route_class=PageRoute)

MOST_RUNS = 1000


class Groups(NamedTuple):
    known: list[list[TriageResult]]
    """The runs of each pattern, the largest pattern and the surest match first."""
    new: list[TriageResult]
    """Failed, and match no pattern."""
    undecided: list[TriageResult]
    """Came without an outcome, and match no pattern. The likeliest failure is first."""
    passed: list[TriageResult]


@router.get("/triage")
def triage_page(request: CurrentRequest) -> Response:
    return request.render("triage.html", triage=None)


@router.post("/triage")
def triage_form(request: CurrentRequest) -> Response:
    with request.noting_refusal():
        triage, more = _triage(request)
        if not triage.results:
            cause = next(iter(triage.errors), Rejection(place="the file", detail="it holds no runs"))
            raise InvalidInput(f"{cause.place}: {cause.detail}")
        groups = _grouped(triage.results)
        return request.render("triage.html", triage=triage, groups=groups, stopped_at=more and MOST_RUNS)
    return triage_page(request)


def _triage(request: PageRequest) -> tuple[Triage, bool]:
    """The answer, and whether runs were left unread."""
    if (items := _traces(request)) is None:
        return request.service.triage_text(request.typed("text")), False
    agent, partial = request.typed("agent"), bool(request.typed("partial"))
    triage = request.service.triage(islice(items, MOST_RUNS), agent=agent, partial=partial)
    return triage, next(items, None) is not None


def _traces(request: PageRequest) -> Iterator[Run | Rejection] | None:
    """The runs of the files, or of the text if that is a trace. An error message may be JSON too."""
    uploads = [file for file in request.form.getlist("file") if isinstance(file, UploadFile)]
    if files := [(upload.filename, upload.file) for upload in uploads if upload.filename]:
        return read_uploads(files)
    if not (text := request.typed("text")):
        raise InvalidInput("choose a trace file, or paste an error")
    pasted = [*islice(read_runs(text.encode(), "pasted text"), MOST_RUNS + 1)]
    return iter(pasted) if any(isinstance(item, Run) for item in pasted) else None


def _grouped(results: Sequence[TriageResult]) -> Groups:
    by_pattern = defaultdict(list)
    rest: dict[str, list[TriageResult]] = defaultdict(list)
    for result in sorted(results, key=lambda result: -(result.failure_probability or 0)):
        if result.known and result.outcome != "success":
            by_pattern[result.matches[0].pattern_id].append(result)
        else:
            rest[result.outcome].append(result)
    known = [sorted(runs, key=lambda run: -run.matches[0].confidence) for runs in by_pattern.values()]
    return Groups(sorted(known, key=len, reverse=True), rest["failure"], rest["unknown"], rest["success"])
