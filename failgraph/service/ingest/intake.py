"""Redact and store runs, then see them through the pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from failgraph.graph_schema import Rejection, Run
from failgraph.graph_schema.detection import Opinion
from failgraph.memory.transcripts import load_run
from failgraph.service.detect.learning import Learner
from failgraph.service.detect.retraining import train_if_due
from failgraph.service.ingest.checking import redacted_runs
from failgraph.service.ingest.conversations import Admitted, Admitter
from failgraph.service.ingest.pipeline import Pipeline, claim_runs
from failgraph.service.ingest.reading import read_runs
from failgraph.service.ingest.sources import in_parts
from failgraph.service.investigate.run_views import IngestedRun, IngestResult, RunSummary, summarise_runs
from failgraph.service.operations import Progress
from failgraph.service.runtime import Runtime
from failgraph.service.settings import Settings
from failgraph.storage import Writer
from failgraph.storage.models import RunNode
from failgraph.traces import is_trace

_SMALL_PART = 10
_BULK_PART = 100
_IN_ORDER = 1000
"""So many runs in bulk come before the other cores help. That repays their start, and makes sure that a
file of ordinary size is diagnosed the same each time."""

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
) -> IngestResult:
    """Accept the runs, take them through the pipeline, and read those that are still unknown.

    With `revise`, each run is a trace as its source has it now, and replaces what was stored of it.
    """
    result = _joined(_take_parts(runtime, _Intake(team, wait, revise), in_parts(items), progress))
    if wait:
        _read(runtime, team, result.runs)
    if wait and not runtime.has_worker:
        train_if_due(runtime, team, {run.agent for run in result.runs if run.status != "unchanged"})
    if wait:
        runtime.graph.settle(team)
    return result


def _read(runtime: Runtime, team: str, answers: Sequence[IngestedRun]) -> None:
    """After all are checked, so that the budget goes to the most suspected runs of the whole input."""
    if runtime.llm is None:
        return
    read_runs(runtime, team, [answer.id for answer in answers])
    with runtime.store.read() as tx:
        nodes = [*tx.get_many(RunNode, [answer.id for answer in answers]).values()]
        summaries = {summary.id: summary for summary in summarise_runs(tx, nodes)}
    for answer in answers:
        for field, value in summaries.get(answer.id, ()):
            setattr(answer, field, value)
        read = answer.reading if answer.outcome == "unknown" else None
        if answer.detection and read and read.outcome != "unknown":
            answer.detection.llm = Opinion(outcome=read.outcome, step=read.step, reason=read.reason)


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


class _Intake(NamedTuple):
    team: str
    wait: bool
    revise: bool

    def take(self, runtime: Runtime, parts: Sequence[Part], progress: Progress | None = None) -> list[_Taken]:
        """Store and diagnose the parts together, and answer for each."""
        team, pipeline = self.team, Pipeline(runtime, self.team, progress, will_read=True)
        answers = [_Taken(IngestResult(), set()) for _ in parts]
        runs = [
            list(redacted_runs(runtime, part, answer.result.errors, join=False))
            for part, answer in zip(parts, answers, strict=True)
        ]
        admissions, pending = runtime.store.write_concurrently(
            team, partial(self._admit, runtime, runs, pipeline.claimant)
        )
        if self.wait:
            pipeline.process(pending)
            train_if_due(runtime, team, {node.agent for node, _ in pending}, last=False)
        with runtime.store.read() as tx:
            nodes = tx.get_many(RunNode, [one.id for admitted, _ in admissions for one in admitted])
            stored = {view.id: view for view in summarise_runs(tx, [*nodes.values()])}
        detections = Learner(runtime, team).explain([*nodes.values()], pipeline.readings)
        for (admitted, conflicts), answer in zip(admissions, answers, strict=True):
            answer.result.errors += conflicts
            for one in admitted:
                summary, sent = stored.get(one.id) or _summary_of_pruned(one.id, one.sent), one.sent
                run = IngestedRun(**dict(summary), status=one.status, place=sent.place, notes=sent.notes)
                run.detection = detections.get(one.id)
                answer.result.runs.append(run)
                if sent.session and is_trace(sent):
                    answer.conversations.add(one.id)
        return answers

    def _admit(
        self, runtime: Runtime, parts: Sequence[Sequence[Run]], claimant: str, tx: Writer
    ) -> tuple[list[tuple[list[Admitted], list[Rejection]]], list[tuple[RunNode, Run]]]:
        """What became of each part's runs, and those of them all that have yet to be diagnosed."""
        runtime.matcher.check(tx)
        admissions, pending = [], {}
        for runs in parts:
            admitter = Admitter(tx, runtime, self.team, live=self.revise)
            admissions.append((admitter.admit_all(runs), admitter.rejections))
        for one in (one for admitted, _ in admissions for one in admitted):
            if self.wait and one.node and one.node.stage != "done":
                as_sent = one.status == "created" and one.node.outcome_source == "sent"
                pending[one.id] = one.node, one.run if as_sent else load_run(tx, one.node)
        claim_runs(tx, [*pending], claimant)  # keeps a server's background worker off them
        return admissions, [*pending.values()]


def _take_parts(
    runtime: Runtime, intake: _Intake, parts: Iterator[Part], progress: Progress | None
) -> Iterator[_Taken]:
    for part in parts:
        bulk = len(part) >= _BULK_PART
        if not (bulk or len(part) <= _SMALL_PART):
            yield from intake.take(runtime, [part], progress)
            continue
        runtime.bulk_runs += len(part) * bulk
        if not bulk:
            done: Iterable[_Taken] = [runtime.group_commit.join(intake, part, partial(intake.take, runtime))]
        elif runtime.bulk_runs > _IN_ORDER and runtime.pool.size > 1:
            work = partial(_take_in_pool, runtime.settings, runtime.has_worker, intake)
            done = runtime.pool.map(work, chain([part], parts))
        else:
            done = intake.take(runtime, [part])
        for taken in done:
            if progress:
                progress(len(taken.result.runs))
            yield taken


_pool_runtimes: list[Runtime] = []


def _take_in_pool(settings: Settings, has_worker: bool, intake: _Intake, part: Part) -> _Taken:
    """Each of the pool's processes opens the store once, as another server would."""
    if not _pool_runtimes:
        _pool_runtimes.append(Runtime(settings))
    [runtime] = _pool_runtimes
    runtime.has_worker = has_worker
    return intake.take(runtime, [part])[0]


def _summary_of_pruned(identity: str, run: Run) -> RunSummary:
    return RunSummary(
        id=identity,
        external_id=run.external_id,
        agent=run.agent,
        release=run.release,
        outcome=run.outcome,
        step_count=len(run.steps),
    )
