"""A failed run beside its passed twin."""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest

from fastapi import Response

from failgraph.api.web.request import CurrentRequest
from failgraph.api.web.routing import pages
from failgraph.diagnosis.alignment import AlignedRow
from failgraph.graph_schema.verdicts import Contrast

_OFFERED_TWINS = 20


@pages.get("/runs/{run_id}/twin")
def twin_page(request: CurrentRequest, run_id: str, twin: str = "") -> Response:
    runs = request.service.runs
    run, alignment = runs.get(run_id), None
    with request.noting_refusal():
        alignment = runs.contrast(run.id, twin=twin.strip() or None)
    other = runs.get(alignment.twin_id) if alignment and alignment.twin_id else None
    contrast = run.diagnosis and run.diagnosis.contrast
    if not (contrast and other and contrast.twin_id == other.id):
        contrast = None
    rows = alignment.rows if alignment else []
    parting = _parting(rows, contrast)
    before, after = rows[: parting or 0], rows[parting or 0 :]
    if contrast and contrast.kind == "missing_call" and contrast.failed.step:
        before, instead = _cut_failed_run(before, contrast.failed.step)
        after = instead + after
    passed = runs.list(agent=run.agent, task=run.task, outcome="success", limit=_OFFERED_TWINS)
    return request.render(
        "twin.html",
        run=run,
        other=other,
        typed=twin,
        alignment=alignment,
        contrast=contrast,
        before=[*_side_by_side(before)],
        after=[*_side_by_side(after)],
        parts=parting is not None,
        offered=[each for each in passed.runs if each.id != run.id],
    )


def _parting(rows: Sequence[AlignedRow], contrast: Contrast | None) -> int | None:
    """The row of the difference that the diagnosis rests on, or else of the first call that differs."""
    differing = [place for place, row in enumerate(rows) if row.role == "tool" and row.match != "same"]
    if contrast:
        side = "passed" if contrast.kind == "missing_call" else "failed"
        for place in (*differing, *range(len(rows))):
            if (shown := getattr(rows[place], side)) and shown.step == getattr(contrast, side).step:
                return place
    return next(iter(differing), None)


def _cut_failed_run(rows: Sequence[AlignedRow], step: int) -> tuple[list[AlignedRow], list[AlignedRow]]:
    """Take out what the failed run did from that step on, to set it against the call that it never made."""
    kept, taken = [], []
    for row in rows:
        if row.failed and (row.failed.step or 0) >= step:
            kept.append(row.model_copy(update={"failed": None}))
            taken.append(row.model_copy(update={"passed": None}))
        else:
            kept.append(row)
    return kept, taken


def _side_by_side(rows: Sequence[AlignedRow]) -> Iterator[tuple[AlignedRow | None, AlignedRow | None]]:
    """Between two calls that both runs made, each run's rows move up, so that neither faces a blank."""
    for _, group in groupby(rows, lambda row: bool(row.role == "tool" and row.failed and row.passed)):
        stretch = [*group]
        yield from zip_longest((row for row in stretch if row.failed), (row for row in stretch if row.passed))
