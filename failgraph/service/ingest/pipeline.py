"""Take stored runs through: analyse, check, score, recognise, remember. This never waits for a model.

A run that is still unknown is stored with the checks' verdict, and waits for `reading`.

Slow work happens outside any transaction. Each result is saved only if the run is as it was when the work
began, so any number of processes can take up the same run.
"""

import logging
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum
from functools import cached_property
from itertools import groupby

from sqlalchemy import ColumnElement, or_, select, update

from failgraph.checks import facts_of
from failgraph.detection import Extraction, Score, step_scores
from failgraph.graph_schema import IncompatibleStore, NotFound, Run, Unavailable, Verdict, now, one_line
from failgraph.graph_schema.verdicts import GIVEN
from failgraph.memory.baselines import record_validation
from failgraph.memory.detectors import record_features
from failgraph.memory.diagnoses import (
    current_diagnosis,
    latest_diagnoses,
    record_diagnosis,
    refine_diagnosis,
    retire_diagnosis,
)
from failgraph.memory.matching import exemplar_of
from failgraph.memory.patterns import (
    Drafts,
    evolve_taxonomy,
    patterns_of_causes,
    place_cause,
    require_pattern,
)
from failgraph.memory.patterns.membership import link_tool
from failgraph.memory.transcripts import load_runs
from failgraph.memory.usage import add_usage
from failgraph.service.detect.learning import Learner, sample_id
from failgraph.service.ingest.cases import Case
from failgraph.service.ingest.checking import Checker
from failgraph.service.ingest.twins import failures_to_revisit, release_twins
from failgraph.service.ingest.verdicts import imported_verdict
from failgraph.service.jobs import job, rows_of
from failgraph.service.operations import Progress
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Reader, Writer
from failgraph.storage.models import (
    Exemplar,
    FixNode,
    ReadingNode,
    RootCause,
    RunFeatures,
    RunNode,
    Validation,
)
from failgraph.storage.tallies import recounting

logger = logging.getLogger(__name__)

SAMPLE_SHARE = 0.1

PENDING = ("stored", "checked")

_HEAD_START = timedelta(seconds=15)
"""How long jobs leave a run to the request that waits for it."""
_PAGE = 200
_MOST_ATTEMPTS = 3


class Priority(IntEnum):
    """Why a run waits to be read. Below these, a priority is the run's score in thousandths."""

    SAMPLE = 1001
    FAILURE = 1002
    AGAIN = 1003
    """Someone wants it read again, unless memory knows it."""
    CLOSELY = 1004
    """Someone wants a second look at this very run."""


@dataclass
class Work:
    """One run on its way through."""

    node: RunNode
    case: Case
    score: Score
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
        """An outcome outranks a verdict that was given, that a reading, and a reading the detector."""
        if self.node.outcome != "unknown":
            return self.node.outcome == "failure"
        if self.given:
            return True
        if self.reading and self.reading.outcome != "unknown":
            return self.reading.outcome == "failure"
        return self.score.failed

    @property
    def in_sample(self) -> bool:
        """Drawn by the run's id alone, so that nothing in the run sways the failure rate."""
        is_drawn = random.Random(f"sample {self.node.id}").random() < SAMPLE_SHARE
        return is_drawn and self.node.outcome == "unknown"


def schedule(tx: Writer, nodes: Iterable[RunNode], *, wait: bool) -> None:
    """Leave the pending runs to a job. With `wait`, it steps in only if the caller does not finish them."""
    for node in nodes:
        if node.stage != "done" and wait:
            node.due_at = now() + _HEAD_START
        elif node.stage != "done":
            check_runs.enqueue(tx, node.team, node.agent)


def _is_due() -> ColumnElement[bool]:
    return RunNode.stage.in_(PENDING) & or_(RunNode.due_at.is_(None), RunNode.due_at <= now())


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


class Pipeline(TeamScope):
    def __init__(self, runtime: Runtime, team: str, progress: Progress | None = None) -> None:
        super().__init__(runtime, team)
        self.extractions: dict[str, Extraction] = {}
        """What the detector read in each run that this took up."""
        self._progress = progress or (lambda runs: None)

    def finish(self, run_ids: Sequence[str]) -> None:
        """Take up those of the stored runs that are pending."""
        with self._store.read() as tx:
            nodes = [node for node in tx.get_many(RunNode, run_ids).values() if node.stage != "done"]
            runs = load_runs(tx, [node.id for node in nodes])
        self.process([(node, runs[node.id]) for node in nodes if node.id in runs])

    def process(self, pending: Sequence[tuple[RunNode, Run]]) -> None:
        """Take the runs through together. One that trips a bug is set aside, and holds up no other."""
        try:
            self._take_through(pending)
        except (Unavailable, IncompatibleStore):  # no run's doing
            raise
        except Exception as error:
            logger.exception("could not check %d runs, from %s on", len(pending), pending[0][0].id)
            if len(pending) == 1:
                self.set_aside(pending[0][0], one_line(f"{type(error).__name__}: {error}", 300))
            else:
                for node, _ in pending:
                    self.finish([node.id])

    def set_aside(self, seen: RunNode, error: str) -> None:
        """It keeps its text and its outcome, and `rediagnose` takes it up again."""
        with self._store.write(self._team) as tx:
            if (node := tx.get(RunNode, seen.id)) and node.version == seen.version and node.stage != "done":
                with recounting(tx, node):
                    node.stage, node.unexplained = "done", node.failed and node.root_cause_id is None
                    node.error, node.reading_priority = error, None
        logger.error("%s is set aside", seen.id)

    def _take_through(self, pending: Sequence[tuple[RunNode, Run]]) -> None:
        finished: list[Work] = []
        for group in _in_learning_order(pending):
            works = self.examine(group)  # analyse, check, score
            for work in works:
                self.recognise(work)
            self.remember(works)
            self._progress(len(works))
            finished += works
        self._follow_twins(finished)

    def examine(self, pending: Sequence[tuple[RunNode, Run]]) -> list[Work]:
        """Analyse, check and score each run."""
        again = [node for node, _ in pending if node.version > 1 or node.stage != "stored"]
        earlier, counted = self._what_was_found(again)
        with self._store.read() as tx:
            readings = tx.get_many(ReadingNode, [node.id for node in again])
        self._runtime.matcher.refresh(self._team)
        checker, learner, works = Checker(self._runtime, self._team), Learner(self._runtime, self._team), []
        for node, run in pending:
            analysis = checker.analyse(run)
            case = Case(self._runtime, self._team, analysis, checker.check(analysis), checker.knowledge(run))
            seen = self.extractions[node.id] = Extraction(analysis, case.log)
            detector = learner.detector(node.agent)
            score = detector.score(seen.observed, sample_id(node))
            work = Work(node, case, score, facts_of(analysis, case.log), earlier.get(node.id), None)
            reading = readings.get(node.id)
            if reading is None or reading.step_count in (None, node.step_count):
                work.reading = reading
            elif work.earlier and work.earlier.source == "llm":  # the run has grown since it was read
                work.earlier = None
            if work.failed and (steps := step_scores(detector, seen)):
                case.knowledge = case.knowledge.model_copy(update={"step_scores": steps})
            works.append(work)
        # The judge weighs a violation by all the failures that are known, and these are not stored yet.
        for work in works:
            if work.node.outcome == "failure" and work.node.id not in counted:
                work.case.knowledge.baseline.add(work.facts, failed=True)
        return works

    def recognise(self, work: Work) -> None:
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
        return Priority.FAILURE if work.failed else round(1000 * work.score.probability)

    def remember(self, works: Sequence[Work], also: Callable[[Writer, Work], None] | None = None) -> None:
        """Save the log, the diagnosis, its pattern and the counts, in one commit with `also`."""
        if not works:
            return
        run_ids = [work.node.id for work in works]
        drafts = self._runtime.matcher.draft(self._team, {w.node.id: (w.case.run, w.verdict) for w in works})

        with self._store.write(self._team) as tx:
            tx.get_many(Validation, run_ids)
            tx.get_many(RunFeatures, run_ids)
            current = list(_unchanged(tx, works))
            for node, work in current:
                if node.version > 1 and work.reading is None:
                    _withdraw_reading(tx, node)
                record_validation(tx, node, work.case.log, work.facts)
                record_features(tx, node, self.extractions[node.id].observed.packed())
                with recounting(tx, node):
                    node.inferred_failure = node.outcome == "unknown" and work.failed
                    node.failure_probability, node.stage = work.score.probability, "done"
                if work.verdict:
                    remember_verdict(
                        tx, self._runtime, drafts, node, work.case, work.verdict, work.pattern_id
                    )
                else:
                    retire_diagnosis(tx, node)
                node.reading_priority = None if work.priority is None else int(work.priority)
                node.attempts, node.error = 0, work.error
                tx.put(node)
                if also:
                    also(tx, work)
            if any(work.verdict or work.earlier for work in works):
                evolve_taxonomy(tx, self._team)
            # Guesses that a model is about to replace would outvote the first of them that it reads.
            settled = [
                (node, work) for node, work in current if work.priority is None or not self._runtime.llm
            ]
            teach_matcher(tx, self._runtime, [(node, work.case, work.verdict) for node, work in settled])

    def _follow_twins(self, finished: Sequence[Work]) -> None:
        """An earlier failure may have lost the passed run that it was held against, or gained one."""
        others = [work.node for work in finished if work.node.outcome != "success"]
        if changed := [node.id for node in others if node.version > 1]:
            with self._store.write(self._team) as tx:
                orphaned = release_twins(tx, changed)
            self._revisit(orphaned)
        if twins := [(work.node, work.case.signature) for work in finished if work.node.outcome == "success"]:
            self._revisit(failures_to_revisit(self._runtime, self._team, twins, {node.id for node in others}))

    def _revisit(self, nodes: Sequence[RunNode]) -> None:
        """Judge earlier failures again, now that they have a twin. Their checks stand."""
        if not nodes:
            return
        with self._store.read() as tx:
            runs = load_runs(tx, [node.id for node in nodes])
            logs = tx.get_many(Validation, runs)
        checker, cases = Checker(self._runtime, self._team), {}
        for run_id, stored in logs.items():
            analysis, knowledge = checker.analyse(runs[run_id]), checker.knowledge(runs[run_id])
            cases[run_id] = Case(self._runtime, self._team, analysis, stored.log, knowledge)
        found = {run_id: (case.run, case.found) for run_id, case in cases.items()}
        drafts = self._runtime.matcher.draft(self._team, found)
        seen = {node.id: (node.version, node.diagnosis_id, node.stage) for node in nodes}

        with self._store.write(self._team) as tx:
            changed = []
            for node in tx.get_many(RunNode, cases).values():
                case, diagnosis = cases[node.id], current_diagnosis(tx, node)
                if diagnosis is None or seen[node.id] != (node.version, node.diagnosis_id, node.stage):
                    continue
                if refined := _same_conclusion(tx, node, diagnosis.verdict, case.found):
                    refine_diagnosis(tx, diagnosis, refined)
                else:
                    remember_verdict(tx, self._runtime, drafts, node, case, case.found)
                    changed.append((node, case, case.found))
            if changed:
                evolve_taxonomy(tx, self._team)
                teach_matcher(tx, self._runtime, changed)

    def _what_was_found(self, nodes: Sequence[RunNode]) -> tuple[dict[str, Verdict], set[str]]:
        """Of runs that were checked before: their verdicts, and those that a baseline counts as failed."""
        if not nodes:
            return {}, set()
        run_ids = [node.id for node in nodes]
        with self._store.read() as tx:
            diagnoses = latest_diagnoses(tx, nodes)
            counted = {
                one.id for one in tx.get_many(Validation, run_ids).values() if one.outcome == "failure"
            }
            remembered = [*tx.get_many(Exemplar, run_ids)]
        if remembered:  # a run must not be recognised as a repeat of itself
            with self._store.write(self._team) as writer:
                current = writer.get_many(RunNode, remembered)
                stale = [n.id for n in nodes if n.id in current and _state(current[n.id]) == _state(n)]
                self._runtime.matcher.forget(writer, stale)
        return {diagnosis.run_id: diagnosis.verdict for diagnosis in diagnoses.values()}, counted


def _in_learning_order(pending: Sequence[tuple[RunNode, Run]]) -> list[list[tuple[RunNode, Run]]]:
    """Passed runs teach the checks and are twins, and a given diagnosis can answer for a run with none."""

    def turn(pair: tuple[RunNode, Run]) -> int:
        return 0 if pair[0].outcome == "success" else 1 if pair[1].diagnosis else 2

    return [[*group] for _, group in groupby(sorted(pending, key=turn), turn)]


def reopen(node: RunNode, *, wait: bool = False) -> None:
    """Send a run through the pipeline again. Call it while `recounting`."""
    node.version, node.stage, node.attempts = node.version + 1, "stored", 0
    node.due_at = now() + _HEAD_START if wait else None


def is_evidence(verdict: Verdict) -> bool:
    """Whether later runs are matched against it. Never memory's own, or a mistake would reinforce itself."""
    return verdict.source != "memory"


def remember_verdict(
    tx: Writer,
    runtime: Runtime,
    drafts: Drafts,
    node: RunNode,
    case: Case,
    verdict: Verdict,
    pattern_id: str | None = None,
    author: str | None = None,
) -> RootCause | None:
    """Store the diagnosis with its root cause and pattern."""
    cause = None
    if verdict.fingerprint:
        pattern_id = _if_present(tx, node.team, pattern_id)
        cause = place_cause(tx, drafts, node, verdict, pattern_id=pattern_id)
        link_tool(tx, cause, (call.name for call in case.analysis.calls_at(verdict.step)))
    earlier = current_diagnosis(tx, node)
    if verdict.source in GIVEN:
        node.reading_priority = None
    record_diagnosis(tx, node, verdict, cause, case.log, drafts, author)
    if verdict.source == "memory" and not (earlier and earlier.source == "memory"):
        add_usage(tx, node.team, answered_from_memory=1, llm_calls_saved=int(bool(runtime.llm)))
    return cause


def teach_matcher(
    tx: Writer, runtime: Runtime, saved: Sequence[tuple[RunNode, Case, Verdict | None]]
) -> None:
    """Keep one team's passed runs and diagnosed failures for later matches."""
    kept = [
        exemplar_of(node, case.signature, verdict)
        for node, case, verdict in saved
        if (is_evidence(verdict) if verdict else node.outcome == "success" and runtime.matcher.wants(node))
    ]
    if kept:
        runtime.matcher.remember(tx, kept[0].team, kept)


def _same_conclusion(tx: Reader, node: RunNode, earlier: Verdict, found: Verdict) -> Verdict | None:
    """The earlier verdict with its new contrast, unless the twin changes what is concluded."""
    conclusions = {(verdict.step, verdict.certainty, verdict.title) for verdict in (earlier, found)}
    patterns = patterns_of_causes(tx, [node.root_cause_id] if node.root_cause_id else []).values()
    # A person's fix, name or mute was meant for the runs that the pattern had.
    is_held = found.fingerprint != earlier.fingerprint and any(
        pattern.muted or pattern.renamed or tx.count(FixNode, pattern_id=pattern.id) for pattern in patterns
    )
    lost_its_twin = earlier.certainty == "symptom" and not (earlier.contrast or earlier.constraint_ids)
    if len(conclusions) > 1 and (lost_its_twin or ((found.contrast or earlier.contrast) and not is_held)):
        return None
    support = ["contrast", "twin_similarity", *(["root_cause", "suspects"] if len(conclusions) == 1 else [])]
    return earlier.model_copy(update={field: getattr(found, field) for field in support})


def _withdraw_reading(tx: Writer, node: RunNode) -> None:
    """What was said of a run's beginning is no label for the whole, and is in no rate."""
    if (reading := tx.get(ReadingNode, node.id)) and reading.step_count not in (None, node.step_count):
        reading.outcome, reading.reason = "unknown", "The run has grown since it was read."
        reading.confidence = reading.step = None
        tx.put(reading)


def _if_present(tx: Writer, team: str, pattern_id: str | None) -> str | None:
    """A pattern may be deleted while the LLM is thinking."""
    try:
        return require_pattern(tx, team, pattern_id).id if pattern_id else None
    except NotFound:
        return None


def _unchanged(tx: Writer, works: Sequence[Work]) -> Iterator[tuple[RunNode, Work]]:
    """Those that nobody has updated, finished or read meanwhile."""
    stored = tx.get_many(RunNode, [work.node.id for work in works])
    for work in works:
        if (node := stored.get(work.node.id)) and _state(node) == _state(work.node):
            yield node, work


def _state(node: RunNode) -> object:
    return node.version, node.stage, node.reading_priority is None
