"""Accept runs: redact and commit them, with their job. For a caller who waits, do that job at once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from failgraph.graph_schema import Overloaded, Rejection, Run
from failgraph.memory.transcripts import load_run
from failgraph.service.detect.learning import Learner, add_opinions
from failgraph.service.detect.retraining import train_if_due
from failgraph.service.ingest.checking import redacted_runs
from failgraph.service.ingest.conversations import Admitted, Admitter
from failgraph.service.ingest.pipeline import Pipeline, schedule
from failgraph.service.ingest.reading import read_runs
from failgraph.service.ingest.sources import in_parts
from failgraph.service.investigate.run_views import IngestedRun, IngestResult, candidate_notes, summaries
from failgraph.service.monitoring import check_monitors
from failgraph.service.operations import Progress
from failgraph.service.runtime import Runtime
from failgraph.storage import Condition, Reader
from failgraph.storage.models import LiveTrace, RunNode
from failgraph.traces import is_trace

_BULK_PART = 100
_IN_ORDER = 1000
"""So many runs in bulk come before the other cores help. That repays their start, and makes sure that a
file of ordinary size is diagnosed the same each time."""
_AS_SENT = ("external_id", "agent", "release", "outcome", "place", "notes")
"""All that is said of a run that was pruned."""

Part = Sequence[Run | Rejection]


class _Taken(NamedTuple):
    result: IngestResult
    conversations: set[str]
    """The runs that later traces may join."""


def ingest(
    runtime: Runtime,
    team: str,
    items: Iterable[Run | Rejection],
    wait: bool,
    progress: Progress | None,
    *,
    revise: bool = False,
    candidate: bool = False,
) -> IngestResult:
    """Accept the runs, take them through the pipeline, and read those that are still unknown.

    With `revise`, each run is a trace as its source has it now, and replaces what was stored of it.
    `candidate` says that the sender knows that the release has not shipped.
    """
    if runtime.has_worker and not wait:
        require_room(runtime, team)
    result = _joined(_take_parts(runtime, _Intake(team, wait, revise), in_parts(items), progress))
    if wait:
        # Only now that all are checked, so that the budget goes to the most suspected runs of the input.
        run_ids = [run.id for run in result.runs]
        read_runs(runtime, team, run_ids)
        check_monitors(runtime, team, run_ids)
    with runtime.store.read() as tx:
        result.runs = _as_stored(tx, result.runs)
        notes = {} if candidate else candidate_notes(tx, team)
    for run in result.runs:
        if note := notes.get((run.agent, run.release)):
            run.notes = [*run.notes, note]
    if wait:
        if not runtime.has_worker:
            train_if_due(runtime, team, {run.agent for run in result.runs if run.status != "unchanged"})
        runtime.graph.settle(team)
    return result


def count_backlog(runtime: Runtime, **scope: Condition) -> int:
    """The runs that wait to be checked, and the traces that have ended and wait to become runs."""
    with runtime.store.read() as tx:
        traces = tx.count(LiveTrace, ~LiveTrace.assembled, root_seen=True, **scope)
        return traces + tx.count(RunNode, stage="stored", **scope)


def require_room(runtime: Runtime, team: str) -> None:
    if (waiting := count_backlog(runtime, team=team)) >= runtime.settings.max_backlog:
        raise Overloaded(f"{waiting:,} runs wait to be checked; send these again shortly, or add a worker")


class _Intake(NamedTuple):
    team: str
    wait: bool
    revise: bool

    def take(self, runtime: Runtime, part: Part, progress: Progress | None = None) -> _Taken:
        taken = _Taken(IngestResult(), set())
        admitted, pending = self._accept(runtime, part, taken.result.errors)
        works = Pipeline(runtime, self.team, progress).process(pending)
        train_if_due(runtime, self.team, {node.agent for node, _ in pending}, last=False)
        if progress and not self.wait:
            progress(len(admitted))
        with runtime.store.read() as tx:
            nodes = tx.get_many(RunNode, [one.id for one in admitted])
        extractions = {work.node.id: work.case.extraction for work in works}
        detections = Learner(runtime, self.team).explain([*nodes.values()], extractions)
        for one in admitted:
            sent = one.sent
            taken.result.runs.append(
                IngestedRun(
                    id=one.id,
                    status=one.status,
                    detection=detections.get(one.id),
                    step_count=len(sent.steps),
                    **{name: getattr(sent, name) for name in _AS_SENT},
                )
            )
            if sent.session and is_trace(sent):
                taken.conversations.add(one.id)
        return taken

    def _accept(
        self, runtime: Runtime, part: Part, errors: list[Rejection]
    ) -> tuple[list[Admitted], list[tuple[RunNode, Run]]]:
        """What became of each run and, with `wait`, those that have yet to be checked."""
        runs, pending = [*redacted_runs(runtime, part, errors, join=False)], {}
        with runtime.store.write(self.team) as tx:
            runtime.matcher.check(tx)
            admitter = Admitter(tx, runtime, self.team, live=self.revise)
            admitted = admitter.admit_all(runs)
            schedule(tx, [one.node for one in admitted if one.node], wait=self.wait)
            for one in admitted:
                if self.wait and one.node and one.node.stage != "done":
                    as_sent = one.status == "created" and one.node.outcome_source == "sent"
                    pending[one.id] = one.node, one.run if as_sent else load_run(tx, one.node)
        errors += admitter.rejections
        return admitted, [*pending.values()]


def _take_parts(
    runtime: Runtime, intake: _Intake, parts: Iterator[Part], progress: Progress | None
) -> Iterator[_Taken]:
    for part in parts:
        is_bulk = len(part) >= _BULK_PART
        runtime.bulk_runs += len(part) * is_bulk
        if not (is_bulk and runtime.bulk_runs > _IN_ORDER and runtime.pool.size > 1):
            yield intake.take(runtime, part, progress)
            continue
        for taken in runtime.in_pool(intake.take, chain([part], parts)):
            if progress:
                progress(len(taken.result.runs))
            yield taken


def _as_stored(tx: Reader, answers: Sequence[IngestedRun]) -> list[IngestedRun]:
    """A later part's twin, a reading or a monitor may have changed a run since it was checked."""
    stored = summaries(tx, [answer.id for answer in answers])
    add_opinions(tx, {answer.id: answer.detection for answer in answers if answer.detection})
    return [answer.model_copy(update=dict(stored.get(answer.id, ()))) for answer in answers]


def _joined(parts: Iterable[_Taken]) -> IngestResult:
    result = IngestResult()
    conversations: dict[str, int] = {}
    for taken in parts:
        result.errors += taken.result.errors
        for answer in taken.result.runs:
            if (number := conversations.get(answer.id)) is not None:  # its traces were in several parts
                earlier = result.runs[number]
                answer.status = answer.status if earlier.status == "unchanged" else earlier.status
                result.runs[number] = answer
                continue
            if answer.id in taken.conversations:
                conversations[answer.id] = len(result.runs)
            result.runs.append(answer)
    return result
