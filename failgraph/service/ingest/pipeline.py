"""Take stored runs to their end: check, look up in memory, judge if still unknown, remember.

Slow work happens outside any transaction. Each result is saved only if the run is still pending at the
version that the work began from, so any number of processes can take up the same run.
"""

import random
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from failgraph.detection import Reading, Score, signals_in, step_scores
from failgraph.diagnosis import abridged, facts_of, unabridged
from failgraph.diagnosis.llm import CALLS_PER_RUN
from failgraph.graph_schema import NotFound, Run, Verdict, now
from failgraph.graph_schema.nodes import (
    DiagnosisNode,
    Exemplar,
    FixNode,
    RootCause,
    RunFeatures,
    RunNode,
    Screening,
    Validation,
)
from failgraph.memory.baselines import record_validation
from failgraph.memory.detectors import record_features
from failgraph.memory.diagnoses import (
    current_diagnosis,
    record_diagnosis,
    refine_diagnosis,
    retire_diagnosis,
    verdict_of,
)
from failgraph.memory.graph import link_tool
from failgraph.memory.matching import exemplar_of
from failgraph.memory.patterns import (
    Drafts,
    draft_causes,
    evolve_taxonomy,
    patterns_of_causes,
    place_cause,
    require_pattern,
)
from failgraph.memory.tallies import recounting
from failgraph.memory.transcripts import load_runs
from failgraph.memory.usage import add_usage
from failgraph.service.detect.learning import Learner, sample_id
from failgraph.service.ingest.cases import Case
from failgraph.service.ingest.checking import Checker
from failgraph.service.ingest.twins import failures_to_revisit, release_twins
from failgraph.service.ingest.verdicts import imported_verdict
from failgraph.service.llm_sessions import stored_session
from failgraph.service.operations import Progress
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Reader, Writer

CLAIM = timedelta(seconds=15)
"""How long others leave a run alone once one process has taken it up."""


@dataclass
class _Work:
    node: RunNode
    case: Case
    earlier: Verdict | None
    facts: set[str]
    """What it adds to its agent's baseline."""
    score: Score
    inferred: bool = False

    @property
    def failed(self) -> bool:
        return self.node.outcome == "failure" or self.inferred


class Pipeline(TeamScope):
    def __init__(self, runtime: Runtime, team: str, progress: Progress | None = None) -> None:
        super().__init__(runtime, team)
        self.claimant = uuid.uuid4().hex
        self.readings: dict[str, Reading] = {}
        """What the detector read in each run that this took up."""
        self._progress = progress or (lambda runs: None)

    def finish(self, run_ids: Sequence[str], *, recall: bool = True) -> None:
        """Take up those of the stored runs that are pending."""
        with self._store.read() as tx:
            nodes = [node for node in tx.get_many(RunNode, run_ids).values() if node.stage != "done"]
            runs = load_runs(tx, [node.id for node in nodes])
        self.process([(node, runs[node.id]) for node in nodes if node.id in runs], recall=recall)

    def process(self, pending: Sequence[tuple[RunNode, Run]], *, recall: bool = True) -> None:
        """Without `recall`, the LLM judges even the failures that memory knows.

        Each group is saved before the next, which learns from it: passed runs teach the rules and are the
        twins of failed ones, and a diagnosis that was given can answer for a run that has none.
        """
        passed = self._check([(node, run) for node, run in pending if node.outcome == "success"])
        self._save([(work, None) for work in passed])
        others = self._check([(node, run) for node, run in pending if node.outcome != "success"])
        given = [(work, _given_verdict(work) if work.failed else None) for work in others]
        self._save([(work, verdict) for work, verdict in given if verdict or not work.failed])
        undecided = [work for work, verdict in given if work.failed and not verdict]
        if self._runtime.llm:
            self._save([(work, None) for work in undecided])
            for work in undecided:
                self._judge_with_llm(work, recall)
        elif undecided:
            self._runtime.matcher.refresh(self._team)
            self._save([(work, _without_llm(work)) for work in undecided])
        if changed := [work.node.id for work in others if work.node.version > 1]:
            self._revisit(self._store.write_concurrently(self._team, partial(release_twins, run_ids=changed)))
        if passed:
            just_judged = {work.node.id for work in others}
            twins = [(work.node, work.case.signature) for work in passed]
            self._revisit(failures_to_revisit(self._runtime, self._team, twins, just_judged))

    def judge_postponed(self, node: RunNode) -> None:
        """The run stays done meanwhile, so that the gate never waits for an LLM that may still be down."""
        with self._store.read() as tx:
            runs = load_runs(tx, [node.id])
        for work in self._check([(node, run) for run in runs.values()]):
            if work.failed:
                self._judge_with_llm(work, recall=True)
            else:
                self._save([(work, None)])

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
            cases[run_id] = Case(self._runtime, self._team, analysis, unabridged(stored.log), knowledge)
        verdicts = [case.found for case in cases.values()]
        drafts = draft_causes(self._store, self._runtime.embedder, self._team, verdicts)
        seen = {node.id: (node.version, node.diagnosis_id, node.stage) for node in nodes}

        def save(tx: Writer) -> None:
            changed = []
            for node in tx.get_many(RunNode, cases).values():
                case, diagnosis = cases[node.id], current_diagnosis(tx, node)
                if diagnosis is None or seen[node.id] != (node.version, node.diagnosis_id, node.stage):
                    continue
                if refined := _same_conclusion(tx, node, verdict_of(diagnosis), case.found):
                    refine_diagnosis(tx, diagnosis, refined)
                else:
                    remember_verdict(tx, self._runtime, drafts, node, case, case.found)
                    changed.append((node, case, case.found))
            if changed:
                evolve_taxonomy(tx, self._team)
                teach_matcher(tx, self._runtime, changed)

        self._store.write_concurrently(self._team, save)

    def _check(self, pending: Sequence[tuple[RunNode, Run]]) -> list[_Work]:
        """Analyse and check each run, and decide which of those with no outcome failed."""
        if not pending:
            return []
        again = [node for node, _ in pending if node.version > 1 or node.stage != "stored"]
        earlier, counted = self._what_was_found(again)
        with self._store.read() as tx:
            screened = tx.get_many(Screening, [node.id for node in again]) if again else {}
        self._runtime.matcher.refresh(self._team)
        checker = Checker(self._runtime, self._team, extract=True, keep=True)
        learner, works = Learner(self._runtime, self._team), []
        for node, run in pending:
            analysis = checker.analyse(run)
            case = Case(self._runtime, self._team, analysis, checker.check(analysis), checker.knowledge(run))
            reading = self.readings[node.id] = Reading(analysis, signals_in(analysis, case.log))
            detector = learner.detector(node.agent)
            score = detector.score(reading.observed, sample_id(node))
            work = _Work(node, case, earlier.get(node.id), facts_of(analysis, case.log), score)
            work.inferred = _is_inferred_failure(work, screened.get(node.id))
            if work.failed and (steps := step_scores(detector, reading)):
                case.base_knowledge = case.base_knowledge.model_copy(update={"step_scores": steps})
            works.append(work)
        # The judge weighs a violation by all the failures that are known, and these are not stored yet.
        for work in works:
            if work.node.outcome == "failure" and work.node.id not in counted:
                work.case.base_knowledge.baseline.add(work.facts, failed=True)
        return works

    def _what_was_found(self, nodes: Sequence[RunNode]) -> tuple[dict[str, Verdict], set[str]]:
        """Of runs that were checked before: their verdicts, and those that a baseline counts as failed."""
        if not nodes:
            return {}, set()
        run_ids = [node.id for node in nodes]
        with self._store.read() as tx:
            diagnoses = tx.get_many(DiagnosisNode, [node.diagnosis_id for node in nodes if node.diagnosis_id])
            counted = {
                one.id for one in tx.get_many(Validation, run_ids).values() if one.outcome == "failure"
            }
            remembered = [*tx.get_many(Exemplar, run_ids)]
        if remembered:  # a run must not be recognised as a repeat of itself
            self._store.write_concurrently(
                self._team, lambda tx: self._runtime.matcher.forget(tx, remembered)
            )
        return {diagnosis.run_id: verdict_of(diagnosis) for diagnosis in diagnoses.values()}, counted

    def _save(self, results: Sequence[tuple[_Work, Verdict | None]]) -> None:
        """In one commit. A failed run with no verdict is left waiting for the LLM."""
        if not results:
            return
        verdicts = {work.node.id: verdict for work, verdict in results}
        drafts = draft_causes(self._store, self._runtime.embedder, self._team, verdicts.values())

        def save(tx: Writer) -> None:
            tx.get_many(Validation, verdicts)
            tx.get_many(RunFeatures, verdicts)
            current = list(_unchanged(tx, [work for work, _ in results]))
            for node, work in current:
                record_validation(tx, node, abridged(work.case.log), work.facts)
                record_features(tx, node, self.readings[node.id].observed.packed())
                with recounting(tx, node):
                    node.inferred_failure, node.failure_probability = work.inferred, work.score.probability
                    node.stage, node.postponed_at = "checked" if node.failed else "done", None
                if verdict := verdicts[node.id]:
                    remember_verdict(tx, self._runtime, drafts, node, work.case, verdict)
                elif not node.failed:
                    retire_diagnosis(tx, node)
            if any(verdicts.values()):
                evolve_taxonomy(tx, self._team)
            teach_matcher(tx, self._runtime, [(node, work.case, verdicts[node.id]) for node, work in current])

        self._store.write_concurrently(self._team, save)
        self._progress(sum(bool(verdict) or not work.failed for work, verdict in results))

    def _judge_with_llm(self, work: _Work, recall: bool) -> None:
        """One run at a time, so that the first of fifty like failures answers for the other forty-nine."""
        self._runtime.matcher.refresh(self._team)
        case, node = work.case, work.node
        recalled = case.recalled if recall else None
        if recalled and random.Random(node.id).random() >= self._runtime.settings.judge_sample:
            self._save([(work, recalled)])
            return
        if node.stage != "done" and not self._claim(work):
            return
        with stored_session(self._runtime, self._team, node.agent, node.id) as session:
            judgement = case.ask_llm(session)
        verdict, case.log = judgement.verdict, judgement.log
        if verdict.llm_error:
            verdict = _llm_verdict(work.earlier) or recalled or verdict
        facts = facts_of(case.analysis, case.log)
        drafts = draft_causes(self._store, self._runtime.embedder, self._team, [verdict])

        def save(tx: Writer) -> None:
            for current, _ in _unchanged(tx, [work]):
                record_validation(tx, current, abridged(case.log), facts)
                cause = remember_verdict(
                    tx, self._runtime, drafts, current, case, verdict, judgement.pattern_id
                )
                evolve_taxonomy(tx, self._team)
                teach_matcher(tx, self._runtime, [(current, case, verdict)])
                if judgement.postponed:
                    current.postponed_at = now()
                    tx.put(current)
                if judgement.verdict.llm_error:
                    add_usage(tx, self._team, llm_failures=1)
                    continue
                agreed = bool(
                    recalled and cause and cause.pattern_id == case.recognition.matches[0].pattern_id
                )
                add_usage(tx, self._team, judged_by_llm=1, sampled=bool(recalled), sample_agreed=agreed)

        self._store.write_concurrently(self._team, save)
        self._progress(1)

    def _claim(self, work: _Work) -> bool:
        # Retries may outlast this, and then a run is paid for twice. Longer would stall it after a crash.
        assert self._runtime.llm is not None
        patience = timedelta(seconds=CALLS_PER_RUN * self._runtime.llm.settings.timeout)
        claim = partial(claim_runs, run_ids=[work.node.id], claimant=self.claimant, patience=patience)
        return bool(self._store.write_concurrently(self._team, claim))


def claim_runs(tx: Writer, run_ids: Sequence[str], claimant: str, patience: timedelta = CLAIM) -> list[str]:
    """Lease those of the runs that are pending and that nobody else is working on."""
    nodes = [
        node
        for node in tx.get_many(RunNode, run_ids).values()
        if node.stage != "done" and (node.claimed_by == claimant or is_unclaimed(node))
    ]
    for node in nodes:
        node.claimed_by, node.claimed_until = claimant, now() + patience
    tx.put(*nodes)
    return [node.id for node in nodes]


def is_unclaimed(node: RunNode) -> bool:
    return node.claimed_until is None or node.claimed_until <= now()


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
        cause = place_cause(tx, drafts, verdict, pattern_id=pattern_id)
        link_tool(tx, cause, (call.name for call in case.analysis.calls_at(verdict.step)))
    earlier = current_diagnosis(tx, node)
    record_diagnosis(tx, node, verdict, cause, case.log, author)
    if verdict.source == "memory" and not (earlier and earlier.source == "memory"):
        add_usage(tx, node.team, answered_from_memory=1, llm_calls_saved=CALLS_PER_RUN * bool(runtime.llm))
    return cause


def teach_matcher(
    tx: Writer, runtime: Runtime, saved: Sequence[tuple[RunNode, Case, Verdict | None]]
) -> None:
    """Keep one team's passed runs and diagnosed failures for later matches."""
    kept = [
        exemplar_of(
            node, case.signature, verdict, case.found if verdict and verdict.source != "person" else None
        )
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
    lost_its_twin = earlier.certainty == "symptom" and not earlier.contrast
    if len(conclusions) > 1 and (lost_its_twin or ((found.contrast or earlier.contrast) and not is_held)):
        return None
    support = ["contrast", "twin_similarity", *(["root_cause", "suspects"] if len(conclusions) == 1 else [])]
    return earlier.model_copy(update={field: getattr(found, field) for field in support})


def _if_present(tx: Writer, team: str, pattern_id: str | None) -> str | None:
    """A pattern may be deleted while the LLM is thinking."""
    try:
        return require_pattern(tx, team, pattern_id).id if pattern_id else None
    except NotFound:
        return None


def _unchanged(tx: Writer, works: Sequence[_Work]) -> Iterator[tuple[RunNode, _Work]]:
    stored = tx.get_many(RunNode, [work.node.id for work in works])
    for work in works:
        node = stored.get(work.node.id)
        if node and node.version == work.node.version and (node.stage != "done" or _is_postponed(node, work)):
            yield node, work


def _is_postponed(node: RunNode, work: _Work) -> bool:
    return node.postponed_at is not None and node.postponed_at == work.node.postponed_at


def _is_inferred_failure(work: _Work, screening: Screening | None) -> bool:
    """An outcome outranks a verdict that was given, that the LLM, and the LLM the detector."""
    case = work.case
    if case.run.outcome != "unknown":
        return False
    if case.run.diagnosis or (work.earlier and work.earlier.source == "person"):
        return True
    if screening and screening.outcome != "unknown":
        return screening.outcome == "failure"
    return work.score.failed


def _given_verdict(work: _Work) -> Verdict | None:
    if work.earlier and work.earlier.source == "person":
        return work.earlier
    run = work.case.run
    return imported_verdict(run, run.diagnosis, work.case.found) if run.diagnosis else None


def _without_llm(work: _Work) -> Verdict:
    return _llm_verdict(work.earlier) or work.case.recalled or work.case.found


def _llm_verdict(earlier: Verdict | None) -> Verdict | None:
    """What the LLM once concluded is kept while it cannot be asked again."""
    return earlier if earlier and earlier.source == "llm" else None
