"""Take stored runs through: analyse, check, score, recognise, remember. This never waits for a model.

A run that is still unknown is stored with the checks' verdict, and waits for `reading`.

Slow work happens outside any transaction. Each result is saved only if the run is as it was when the work
began, so any number of processes can take up the same run.
"""

import logging
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import ColumnElement, or_, select, update

from failgraph.checks import facts_of
from failgraph.graph_schema import IncompatibleStore, Run, Unavailable, Verdict, now, one_line
from failgraph.memory.baselines import record_validation
from failgraph.memory.detectors import record_features
from failgraph.memory.diagnoses import Priority, latest_diagnoses, retire_diagnosis
from failgraph.memory.matching import forget_exemplars
from failgraph.memory.patterns import evolve_taxonomy, follow_readings
from failgraph.memory.transcripts import load_runs
from failgraph.service.ingest.cases import Case, Examiner, teach_matcher
from failgraph.service.ingest.twins import follow_twins
from failgraph.service.ingest.verdicts import imported_verdict
from failgraph.service.jobs import job, rows_of
from failgraph.service.operations import Progress
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Writer
from failgraph.storage.models import Exemplar, ReadingNode, RunFeatures, RunNode, Validation
from failgraph.storage.tallies import recounting

logger = logging.getLogger(__name__)

SAMPLE_SHARE = 0.1

Pending = Sequence[tuple[RunNode, Run]]

_HEAD_START = timedelta(seconds=15)
"""How long jobs leave a run to the request that waits for it."""
_PAGE = 200
_MOST_ATTEMPTS = 3


@dataclass
class Work:
    """One run on its way through."""

    node: RunNode
    case: Case
    facts: set[str]
    """What it adds to its agent's baseline."""
    earlier: Verdict | None
    reading: ReadingNode | None
    verdict: Verdict | None = None
    pattern_id: str | None = None
    priority: int | None = None
    """Set if it is left waiting to be read."""
    error: str | None = None

    @cached_property
    def given(self) -> Verdict | None:
        """A person's verdict, or the one that came with the run."""
        run = self.case.run
        if run.outcome == "success":
            return None
        if self.earlier and self.earlier.source == "person":
            return self.earlier
        return imported_verdict(run, run.diagnosis, self.case.found) if run.diagnosis else None

    @property
    def failed(self) -> bool:
        read = self.reading.outcome if self.reading else "unknown"
        return self.case.has_failed("failure" if self.given else read)

    @property
    def in_sample(self) -> bool:
        """Drawn by the run's id alone, so that nothing in the run sways the failure rate."""
        is_drawn = random.Random(f"sample {self.node.id}").random() < SAMPLE_SHARE
        return is_drawn and self.node.outcome == "unknown"


class _Past(NamedTuple):
    """What was found of runs that are checked again, by run id."""

    verdicts: dict[str, Verdict]
    readings: dict[str, ReadingNode]
    counted_as_failed: set[str]


class Pipeline(TeamScope):
    def __init__(self, runtime: Runtime, team: str, progress: Progress | None = None) -> None:
        super().__init__(runtime, team)
        self._progress = progress or (lambda runs: None)

    def finish(self, run_ids: Sequence[str]) -> None:
        """Take up those of the stored runs that are pending."""
        with self._store.read() as tx:
            nodes = [node for node in tx.get_many(RunNode, run_ids).values() if node.stage != "done"]
            runs = load_runs(tx, [node.id for node in nodes])
        self.process([(node, runs[node.id]) for node in nodes if node.id in runs])

    def process(self, pending: Pending) -> list[Work]:
        """Take the runs through together. One that trips a bug is set aside, and holds up no other."""
        finished: list[Work] = []
        with self._isolating_bugs([node for node, _ in pending]):
            for group in _in_learning_order(pending):
                works = self.examine(group)
                self.remember(works)
                self._progress(len(works))
                finished += works
            follow_twins(self._runtime, self._team, [(work.node, work.case) for work in finished])
        return finished

    def examine(self, pending: Pending) -> list[Work]:
        """Analyse, check, score and recognise each run. No result is saved yet."""
        past = self._past_of([node for node, _ in pending if node.version > 1 or node.stage != "stored"])
        examiner, works = Examiner(self._runtime, self._team), []
        for node, run in pending:
            case = Case(examiner, run, node)
            facts = facts_of(case.analysis, case.log)
            works.append(Work(node, case, facts, past.verdicts.get(node.id), past.readings.get(node.id)))
        # The judge weighs a violation by all the failures that are known, and these are not stored yet.
        for work in works:
            if work.node.outcome == "failure" and work.node.id not in past.counted_as_failed:
                work.case.knowledge.baseline.add(work.facts, failed=True)
        for work in works:
            self._recognise(work)
        return works

    def take_up(self, node: RunNode) -> list[Work]:
        """A finished run as the checks and memory see it now, unless it has been deleted."""
        with self._store.read() as tx:
            runs = load_runs(tx, [node.id])
        return self.examine([(node, run) for run in runs.values()])

    def _recognise(self, work: Work) -> None:
        """Give a failure the best verdict that needs no call, and decide whether the run waits to be read."""
        if work.failed:
            read = work.earlier if work.earlier and work.earlier.source == "llm" else None
            work.verdict = work.given or read or work.case.recalled or work.case.found
        if work.given:  # it needs no cause, but a sample without such failures would give too low a rate
            work.priority = Priority.SAMPLE if work.in_sample and not work.reading else None
        elif work.node.outcome != "success":
            work.priority = self._priority(work)

    def _priority(self, work: Work) -> int | None:
        node, source = work.node, work.verdict and work.verdict.source
        is_audited = random.Random(node.id).random() < self._runtime.settings.judge_sample
        if node.reading_priority == Priority.CLOSELY:
            return Priority.CLOSELY
        if node.reading_priority == Priority.AGAIN and source != "memory":
            return Priority.AGAIN
        # A run that was read as passed and then turned out to have failed still lacks a cause.
        was_read = work.reading and not (work.reading.asked_whether and node.outcome == "failure")
        if was_read or source == "llm" or (work.case.analysis.incomplete and not work.failed):
            return None
        if work.in_sample:
            return Priority.SAMPLE
        if source == "memory" and not is_audited:
            return None
        return Priority.FAILURE if work.failed else round(1000 * work.case.score.probability)

    def remember(self, works: Sequence[Work], also: Callable[[Writer, Work], None] | None = None) -> None:
        """Save the log, the diagnosis, its pattern and the counts, in one commit with `also`."""
        if not works:
            return
        run_ids = [work.node.id for work in works]
        drafts = self._runtime.matcher.draft(self._team, {w.node.id: (w.case.run, w.verdict) for w in works})
        scores = {work.node.id: work.case.score for work in works}  # slow, so before the write

        with self._store.write(self._team) as tx:
            tx.get_many(Validation, run_ids)
            tx.get_many(RunFeatures, run_ids)
            nodes = _unchanged(tx, [work.node for work in works])
            current = [(nodes[work.node.id], work) for work in works if work.node.id in nodes]
            waited = {node.root_cause_id for node, _ in current if node.reading_priority is not None}
            for node, work in current:
                if node.version > 1 and work.reading is None:
                    _withdraw_reading(tx, node)
                record_validation(tx, node, work.case.log, work.facts)
                record_features(tx, node, work.case.extraction.observed.packed())
                with recounting(tx, node):
                    node.inferred_failure = node.outcome == "unknown" and work.failed
                    node.failure_probability, node.stage = scores[node.id].probability, "done"
                if work.verdict:
                    work.case.remember(tx, drafts, node, work.verdict, work.pattern_id)
                else:
                    retire_diagnosis(tx, node)
                node.reading_priority = None if work.priority is None else int(work.priority)
                node.attempts, node.error = 0, work.error
                tx.put(node)
                if also:
                    also(tx, work)
            left = waited - {node.root_cause_id for node, _ in current}
            follow_readings(tx, self._team, filter(None, left))
            if any(work.verdict or work.earlier for work in works):
                evolve_taxonomy(tx, self._team)
            # Guesses that a model is about to replace would outvote the first of them that it reads.
            settled = [
                (node, work) for node, work in current if work.priority is None or not self._runtime.llm
            ]
            teach_matcher(tx, self._runtime, [(node, work.case, work.verdict) for node, work in settled])

    def set_aside(self, seen: RunNode, error: str) -> None:
        """It keeps its text and its outcome, and `rediagnose` takes it up again."""
        with self._store.write(self._team) as tx:
            if (node := tx.get(RunNode, seen.id)) and node.version == seen.version and node.stage != "done":
                with recounting(tx, node):
                    node.stage, node.unexplained = "done", node.failed and node.root_cause_id is None
                    node.error, node.reading_priority = error, None
        logger.error("%s is set aside", seen.id)

    @contextmanager
    def _isolating_bugs(self, nodes: Sequence[RunNode]) -> Iterator[None]:
        try:
            yield
        except (Unavailable, IncompatibleStore):  # no run's doing
            raise
        except Exception as error:
            logger.exception("could not check %d runs, from %s on", len(nodes), nodes[0].id)
            if len(nodes) == 1:
                self.set_aside(nodes[0], one_line(f"{type(error).__name__}: {error}", 300))
            else:
                for node in nodes:
                    self.finish([node.id])

    def _past_of(self, nodes: Sequence[RunNode]) -> _Past:
        """Memory forgets them, since a run must not be recognised as a repeat of itself."""
        if not nodes:
            return _Past({}, {}, set())
        run_ids = [node.id for node in nodes]
        with self._store.read() as tx:
            verdicts = {run_id: one.verdict for run_id, one in latest_diagnoses(tx, nodes).items()}
            readings = tx.get_many(ReadingNode, run_ids)
            counted = {v.id for v in tx.get_many(Validation, run_ids).values() if v.outcome == "failure"}
            is_remembered = bool(tx.get_many(Exemplar, run_ids))
        if is_remembered:
            with self._store.write(self._team) as writer:
                forget_exemplars(writer, _unchanged(writer, nodes))
        for node in nodes:
            if node.id in readings and _is_outdated(readings[node.id], node):
                del readings[node.id]
                if node.id in verdicts and verdicts[node.id].source == "llm":
                    del verdicts[node.id]
        return _Past(verdicts, readings, counted)


def schedule(tx: Writer, nodes: Iterable[RunNode], *, wait: bool) -> None:
    """Leave the pending runs to a job. With `wait`, it steps in only if the caller does not finish them."""
    for node in nodes:
        if node.stage != "done" and wait:
            node.due_at = now() + _HEAD_START
        elif node.stage != "done":
            check_runs.enqueue(tx, node.team, node.agent)


def reopen(node: RunNode, *, wait: bool = False) -> None:
    """Send a run through the pipeline again. Call it while `recounting`."""
    node.version, node.stage, node.attempts = node.version + 1, "stored", 0
    node.due_at = now() + _HEAD_START if wait else None


def _is_due() -> ColumnElement[bool]:
    return (RunNode.stage == "stored") & or_(RunNode.due_at.is_(None), RunNode.due_at <= now())


@job(due=rows_of(lambda: select(RunNode.team, RunNode.agent).where(_is_due())), every=1, queue="runs")
def check_runs(runtime: Runtime, team: str, agent: str) -> bool:
    """Take the agent's oldest pending runs through."""
    with runtime.store.read() as tx:
        nodes = tx.find(RunNode, _is_due(), team=team, agent=agent, order_by="received_at", limit=_PAGE)
    # An attempt that never ended took its process with it. Such runs go alone, until the culprit is known.
    nodes = [node for node in nodes if node.attempts][:1] or nodes
    pipeline, run_ids = Pipeline(runtime, team), [node.id for node in nodes]

    def count_attempt(step: int) -> None:
        with runtime.store.write(team) as tx:
            chosen = RunNode.id.in_(run_ids), RunNode.stage != "done", RunNode.attempts + step >= 0
            tx.connection.execute(update(RunNode).where(*chosen).values(attempts=RunNode.attempts + step))

    if nodes and nodes[0].attempts >= _MOST_ATTEMPTS:
        pipeline.set_aside(nodes[0], f"its checks were begun {_MOST_ATTEMPTS} times and never finished")
    elif nodes:
        count_attempt(1)
        try:
            pipeline.finish(run_ids)
        except (Unavailable, IncompatibleStore):
            count_attempt(-1)
            raise
    return bool(nodes)


def _in_learning_order(pending: Pending) -> list[Pending]:
    """Passed runs teach the checks and are twins, and a given diagnosis can answer for a run with none."""

    def turn(pair: tuple[RunNode, Run]) -> int:
        return 0 if pair[0].outcome == "success" else 1 if pair[1].diagnosis else 2

    return [[*group] for _, group in groupby(sorted(pending, key=turn), turn)]


def _is_outdated(reading: ReadingNode, node: RunNode) -> bool:
    """The run has grown, or the reader was told of a failure that has since been taken back."""
    is_outgrown = reading.step_count not in (None, node.step_count)
    return is_outgrown or (node.outcome == "unknown" and not reading.asked_whether)


def _withdraw_reading(tx: Writer, node: RunNode) -> None:
    """It is no label for the run as it is now, and is in no rate."""
    reading = tx.get(ReadingNode, node.id)
    if reading is None or not _is_outdated(reading, node):
        return
    if reading.asked_whether:  # it stays, since the day's budget is counted from these
        reading.outcome, reading.reason = "unknown", "The run has grown since it was read."
        reading.confidence = reading.step = None
        tx.put(reading)
    else:
        tx.delete(ReadingNode, [reading.id])


def _unchanged(tx: Writer, seen: Sequence[RunNode]) -> dict[str, RunNode]:
    """The stored rows of those that nobody has updated, finished or read meanwhile."""
    stored = tx.get_many(RunNode, [node.id for node in seen])
    return {n.id: stored[n.id] for n in seen if n.id in stored and _state(stored[n.id]) == _state(n)}


def _state(node: RunNode) -> object:
    return node.version, node.stage, node.reading_priority is None
