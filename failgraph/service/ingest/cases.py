"""One checked run on its way to a verdict."""

from functools import cached_property

from sqlalchemy import bindparam, exists, select

from failgraph.analysis import Analysis
from failgraph.diagnosis import judge_by_evidence
from failgraph.diagnosis.judge import Twin
from failgraph.diagnosis.reading import MOST_PATTERNS, Dossier, Reading, read_run
from failgraph.graph_schema import Knowledge, KnownPattern, ValidationLog, Verdict
from failgraph.graph_schema.verdicts import CONSIDERED
from failgraph.memory.diagnoses import has_considered_verdict
from failgraph.memory.matching import Recognition
from failgraph.memory.patterns import patterns_of_causes, read_catalogue
from failgraph.service.ingest.twins import find_twins
from failgraph.service.ingest.verdicts import remembered_verdict
from failgraph.service.llm_sessions import llm_session
from failgraph.service.runtime import Runtime
from failgraph.storage.models import DiagnosisNode, RootCause

_ANY_CONSIDERED = select(
    exists().where(
        DiagnosisNode.root_cause_id.in_(select(RootCause.id).where(RootCause.team == bindparam("team"))),
        DiagnosisNode.current,
        DiagnosisNode.source.in_(CONSIDERED),
    )
)


class Case:
    """Each step is worked out when it is first needed. Refresh the matcher before asking."""

    def __init__(
        self,
        runtime: Runtime,
        team: str,
        analysis: Analysis,
        log: ValidationLog,
        knowledge: Knowledge,
    ) -> None:
        self._runtime, self._team, self._partial = runtime, team, analysis.partial
        self.analysis, self.run, self.log, self.knowledge = analysis, analysis.run, log, knowledge
        self.signature = runtime.matcher.sign(analysis, log)

    @cached_property
    def twins(self) -> list[Twin]:
        # A run that is still going has not yet missed the calls that its twins made.
        if self._partial:
            return []
        return find_twins(self._runtime, self._team, self.run, self.signature)

    @cached_property
    def found(self) -> Verdict:
        """The evidence judge's verdict."""
        return judge_by_evidence(self.analysis, self.log, self.knowledge, self.twins)

    @cached_property
    def recognition(self) -> Recognition:
        found = self.found
        with self._runtime.store.read() as tx:
            return self._runtime.matcher.match(
                tx, self._team, self.run, self.signature, verdict=found, partial=self._partial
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
