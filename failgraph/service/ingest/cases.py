"""One run on its way to a verdict, and from there into memory. Triage and `diagnose` stop before that."""

from collections.abc import Sequence
from functools import cached_property

from sqlalchemy import bindparam, exists, select

from failgraph.detection import Extraction, Score
from failgraph.diagnosis import judge_by_evidence
from failgraph.diagnosis.judge import NEAR_REQUEST, Outline, Twin, goal_of, is_same_goal, outline_of
from failgraph.diagnosis.reading import MOST_PATTERNS, Dossier, Reading, read_run
from failgraph.graph_schema import KnownPattern, Outcome, Run, ValidationLog, Verdict
from failgraph.graph_schema.verdicts import CONSIDERED
from failgraph.memory.diagnoses import current_diagnosis, has_considered_verdict, record_diagnosis
from failgraph.memory.matching import Recognition, exemplar_of, sign
from failgraph.memory.patterns import Drafts, patterns_of_causes, place_cause, read_catalogue
from failgraph.memory.patterns.membership import link_tool
from failgraph.memory.transcripts import load_runs
from failgraph.memory.usage import add_usage
from failgraph.service.detect.learning import Learner, sample_id
from failgraph.service.ingest.checking import Checker
from failgraph.service.ingest.verdicts import remembered_verdict
from failgraph.service.llm_sessions import llm_session
from failgraph.service.runtime import Runtime
from failgraph.storage import Reader, Writer
from failgraph.storage.models import DiagnosisNode, RootCause, RunNode
from failgraph.storage.selection import shipped

MOST_TWINS = 4
_PROBABLY_PASSED = 0.5

_ANY_CONSIDERED = select(
    exists().where(
        DiagnosisNode.root_cause_id.in_(select(RootCause.id).where(RootCause.team == bindparam("team"))),
        DiagnosisNode.current,
        DiagnosisNode.source.in_(CONSIDERED),
    )
)


class Examiner(Checker):
    """All that a run is held against: the checks, the detector and memory, as they are when it is made."""

    def __init__(self, runtime: Runtime, team: str) -> None:
        super().__init__(runtime, team)
        self.learner = Learner(runtime, team)
        runtime.matcher.refresh(team)


class Case:
    """Its steps follow in their order, and each is worked out when it is first needed."""

    def __init__(
        self,
        examiner: Examiner,
        run: Run,
        node: RunNode | None = None,
        log: ValidationLog | None = None,
        *,
        partial: bool = False,
    ) -> None:
        """Analyses the run, and checks it unless its `log` is at hand. A stored run has a `node`."""
        self._examiner, self._runtime, self._team = examiner, examiner.runtime, examiner.team
        self._node, self.detector = node, examiner.learner.detector(run.agent)
        self.analysis = examiner.analyse(run, partial=partial)
        self.run, self.knowledge = self.analysis.run, examiner.knowledge(run)
        self.log = examiner.check(self.analysis) if log is None else log
        self.signature = sign(self.analysis, self.log)

    @cached_property
    def extraction(self) -> Extraction:
        """A stored run keeps every feature, for later training. Any other needs only today's model's."""
        if self._node:
            return Extraction(self.analysis, self.log)
        return Extraction(self.analysis, self.log, self.detector.blocks)

    @cached_property
    def score(self) -> Score:
        return self.detector.score(self.extraction.observed, sample_id(self._node) if self._node else None)

    def has_failed(self, *opinions: Outcome) -> bool:
        """Its outcome outranks the opinions, each of those the next, and they a proof or the detector."""
        known = [one for one in (self.run.outcome, *opinions) if one != "unknown"]
        return known[0] == "failure" if known else self.score.failed

    @cached_property
    def twins(self) -> list[Twin]:
        """The task's latest passed runs, or those with the nearest requests. None of another candidate."""
        run = self.run
        if self.analysis.partial:  # it has not yet missed the calls that its twins made
            return []
        if run.task:
            with self._runtime.store.read() as tx:
                same_task = latest_of_task(tx, self._team, run.agent, run.task, run.release, "success")
            if same_task:
                return [Twin(run_id, outline, None) for run_id, outline in self._outlines(same_task)]
        peers = self._runtime.matcher.peers(self._team, run.agent, self.signature)
        if not (nearest := near_enough(peers, MOST_TWINS)):
            return []
        with self._runtime.store.read() as tx:
            found = {
                node.id: node for node in tx.find(RunNode, shipped(self._team, run.release), id=[*nearest])
            }
        goal = goal_of(run)
        return [
            Twin(run_id, outline, nearest[run_id])
            for run_id, outline in self._outlines([found[run_id] for run_id in nearest if run_id in found])
            if is_same_goal(goal, outline.goal)
        ]

    @cached_property
    def found(self) -> Verdict:
        """The evidence judge's verdict."""
        return judge_by_evidence(self.analysis, self.log, self.knowledge, self.twins)

    @cached_property
    def recognition(self) -> Recognition:
        # The checks alone are not calibrated, so only what was learned from this agent can clear a run.
        is_cleared = self.detector.model.basis == "learned" and self.score.probability < _PROBABLY_PASSED
        found = self.found
        with self._runtime.store.read() as tx:
            return self._runtime.matcher.match(
                tx,
                self._team,
                self.run,
                self.signature,
                verdict=found,
                partial=self.analysis.partial,
                probably_passed=is_cleared,
            )

    @cached_property
    def recalled(self) -> Verdict | None:
        """Memory's verdict, when the failure is known and memory holds more than the rules can tell."""
        with self._runtime.store.read() as tx:
            if not tx.scalar(_ANY_CONSIDERED, {"team": self._team}):  # which spares matching the run
                return None
        if not self.recognition.known or (best := self.recognition.matches[0]).team != self._team:
            return None
        with self._runtime.store.read() as tx:
            cause = tx.get(RootCause, best.root_cause_id)
            if cause is None or not has_considered_verdict(tx, cause.id):
                return None
            pattern = patterns_of_causes(tx, [cause.id])[cause.id]
        return remembered_verdict(self.run, self.found, cause, pattern, best.step, best.confidence)

    def read(self) -> Reading:
        """Have the LLM read a run that is not stored."""
        session = llm_session(self._runtime, self._team, self.run.agent)
        return read_run(session, self._runtime.sandbox, self.dossier())

    def dossier(self) -> Dossier:
        rules = [one for one in self.knowledge.constraints if one.source == "user" and not one.assertion_cel]
        return Dossier(self.analysis, self.log, self.found, self._known_patterns(), rules)

    def remember(
        self,
        tx: Writer,
        drafts: Drafts,
        node: RunNode,
        verdict: Verdict,
        pattern_id: str | None = None,
        author: str | None = None,
    ) -> None:
        """Store the diagnosis with its root cause and pattern."""
        cause = None
        if verdict.fingerprint:
            cause = place_cause(tx, drafts, node, verdict, pattern_id=pattern_id)
            link_tool(tx, cause, (call.name for call in self.analysis.calls_at(verdict.step)))
        earlier = current_diagnosis(tx, node)
        record_diagnosis(tx, node, verdict, cause, self.log, drafts, author)
        if verdict.source == "memory" and not (earlier and earlier.source == "memory"):
            add_usage(tx, node.team, answered_from_memory=1, llm_calls_saved=int(bool(self._runtime.llm)))

    def _outlines(self, nodes: Sequence[RunNode]) -> list[tuple[str, Outline]]:
        """Of those that passed and are whole."""
        cache = self._runtime.outlines
        versions = {node.id: (node.version, node.received_at) for node in nodes if not node.failed}
        outlines = {run_id: cache.get(run_id, version) for run_id, version in versions.items()}
        if unread := [run_id for run_id, outline in outlines.items() if outline is None]:
            with self._runtime.store.read() as tx:
                runs = load_runs(tx, unread)
            for run_id, run in runs.items():
                if not (analysis := self._examiner.analyse(run)).incomplete:
                    outlines[run_id] = cache.put(run_id, versions[run_id], outline_of(analysis))
        return [(run_id, outline) for run_id, outline in outlines.items() if outline]

    def _known_patterns(self) -> list[KnownPattern]:
        """Those of the agent that have been read or were given: the nearest, and then the largest."""
        nearest = {match.root_cause_id for match in self.recognition.matches}
        known: dict[str, KnownPattern] = {}
        with self._runtime.store.read() as tx:
            catalogue = read_catalogue(tx, self._team)
            own = [cause for cause in catalogue.causes if self.run.agent in cause.runs]
            own.sort(key=lambda cause: (cause.id not in nearest, -cause.total_runs, cause.id))
            for cause in own[: 10 * MOST_PATTERNS]:
                for diagnosis in tx.find(
                    DiagnosisNode, root_cause_id=cause.id, current=True, source=CONSIDERED, limit=1
                ):
                    pattern = catalogue.patterns[cause.pattern_id]
                    entry = KnownPattern(id=pattern.id, title=pattern.title, mechanism=diagnosis.mechanism)
                    known.setdefault(pattern.id, entry)
                if len(known) == MOST_PATTERNS:
                    break
        # Counts change with every run, and an order that followed them would defeat the caches.
        return sorted(known.values(), key=lambda pattern: pattern.id)


def latest_of_task(
    tx: Reader, team: str, agent: str, task: str, release: str | None, outcome: str, limit: int = MOST_TWINS
) -> list[RunNode]:
    return tx.latest_runs(
        shipped(team, release), limit=limit, team=team, agent=agent, task=task, outcome=outcome
    )


def near_enough(peers: dict[str, float], limit: int) -> dict[str, float]:
    """The similarities of the first few, by run id."""
    return {
        run_id: similarity for run_id, similarity in [*peers.items()][:limit] if similarity >= NEAR_REQUEST
    }


def is_evidence(verdict: Verdict) -> bool:
    """Whether later runs are matched against it. Never memory's own, or a mistake would reinforce itself."""
    return verdict.source != "memory"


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
