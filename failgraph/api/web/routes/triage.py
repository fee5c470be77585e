"""Ask memory about trace files, a pasted trace or an error message."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from fastapi import Response

from failgraph.api.web.request import CurrentRequest, PageRequest
from failgraph.api.web.routing import pages
from failgraph.graph_schema import InvalidInput, Rejection, Run
from failgraph.service.investigate.triage import Triage, TriageResult
from failgraph.traces import read_runs, read_uploads

MOST_RUNS = 1000


class Groups(NamedTuple):
    known: list[list[TriageResult]]
    """The runs of each pattern, the largest pattern and the surest match first."""
    new: list[TriageResult]
    """Failed, and match no pattern."""
    undecided: list[TriageResult]
    """Came without an outcome, and match no pattern. The likeliest failure is first."""
    passed: list[TriageResult]


class Answer(NamedTuple):
    about: str
    triage: Triage
    groups: Groups
    stopped_at: int | None = None
    """How many runs were read, if more were sent."""


@pages.get("/triage")
def triage_page(request: CurrentRequest) -> Response:
    return request.render("triage.html", answers=[])


@pages.post("/triage")
def triage_form(request: CurrentRequest) -> Response:
    with request.noting_refusal():
        if not (answers := [*_answers(request)]):
            raise InvalidInput("choose a trace file, or paste an error")
        if not any(answer.triage.results for answer in answers):
            cause = next(
                iter(answers[0].triage.errors), Rejection(place="the file", detail="it holds no runs")
            )
            raise InvalidInput(f"{cause.place}: {cause.detail}")
        return request.render("triage.html", answers=answers)
    return triage_page(request)


def _answers(request: PageRequest) -> Iterator[Answer]:
    """One for the files and one for the text, which may be a trace. An error message may be JSON too."""
    if files := request.files():
        yield _of_runs(request, "Files", read_uploads(files))
    if text := request.typed("text"):
        pasted = [*islice(read_runs(text.encode(), "pasted text"), MOST_RUNS + 1)]
        if any(isinstance(item, Run) for item in pasted):
            yield _of_runs(request, "Pasted text", iter(pasted))
        else:
            triage = request.service.triage_text(text)
            yield Answer("Pasted text", triage, _grouped(triage.results))


def _of_runs(request: PageRequest, about: str, items: Iterator[Run | Rejection]) -> Answer:
    agent, partial = request.typed("agent"), bool(request.typed("partial"))
    triage = request.service.triage(islice(items, MOST_RUNS), agent=agent, partial=partial)
    return Answer(about, triage, _grouped(triage.results), MOST_RUNS if next(items, None) else None)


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
