"""Answer "have we seen this?" from memory. Stores no run, and calls an LLM only when asked to."""

from collections.abc import Iterable

from pydantic import Field

from failgraph.detection import explain
from failgraph.graph_schema import InvalidInput, Outcome, Record, Rejection, Run, TooLarge, Verdict
from failgraph.graph_schema.detection import Detection
from failgraph.llm import LlmError
from failgraph.memory.matching import Recognition
from failgraph.memory.patterns import PatternFacts, PatternOutline, outline_patterns
from failgraph.releases import Fix, list_fixes
from failgraph.releases.ledger import RelatedFix
from failgraph.service.ingest.cases import Case, Examiner
from failgraph.service.ingest.checking import redacted_runs
from failgraph.service.ingest.sources import PerRun
from failgraph.service.investigate.graph import related_fixes
from failgraph.service.llm_sessions import require_llm
from failgraph.service.runtime import Runtime
from failgraph.storage import Reader

MAX_TEXT = 100_000


class Match(PatternFacts):
    pattern_id: str
    confidence: float
    """The calibrated chance that this is the same failure."""
    reasons: list[str]
    step: int | None
    """The likely critical step in the run that was asked about."""
    fixes: list[Fix]
    related_fixes: list[RelatedFix] = Field(default_factory=list)
    """On a known failure that no fix has held for, those that held for a related pattern."""
    shared_by: str | None = None
    """The team that shared the pattern."""
    similar_run_ids: list[str] = Field(default_factory=list)


class TriageResult(Record):
    external_id: str | None = None
    place: str
    outcome: Outcome = "unknown"
    """As it came with the run."""
    known: bool
    failure_probability: float | None = None
    """None for a text, which is no run."""
    detection: Detection | None = None
    matches: list[Match]
    """Up to five, best first, also when `known` is false."""
    finding: Verdict | None = None
    """What the checks, or a reading, see in the run itself, if anything."""
    notes: list[str] = Field(default_factory=list)


class Triage(PerRun):
    results: list[TriageResult] = Field(default_factory=list)


def triage_runs(
    runtime: Runtime, team: str, items: Iterable[Run | Rejection], partial: bool, read: bool = False
) -> Triage:
    if read:
        require_llm(runtime)
        if partial:
            raise InvalidInput("only a finished run can be read")
    triage, examiner, patterns = Triage(), Examiner(runtime, team), _Patterns(runtime, team)
    for run in redacted_runs(runtime, items, triage.errors):
        case = Case(examiner, run, partial=partial)
        finding: Verdict | None = case.found
        recognition, notes = case.recognition, run.notes
        if read and not recognition.known and run.outcome != "success":
            finding, recognition, note = _read(runtime, team, case)
            notes = [*notes, note]
        with runtime.store.read() as tx:
            matches = patterns.describe(tx, recognition)
        triage.results.append(
            TriageResult(
                external_id=run.external_id,
                place=run.place,
                outcome=run.outcome,
                known=recognition.known and bool(matches),
                failure_probability=case.score.probability,
                detection=explain(case.detector, case.extraction),
                matches=matches,
                finding=finding if finding and finding.fingerprint else None,
                notes=notes,
            )
        )
    return triage


def _read(runtime: Runtime, team: str, case: Case) -> tuple[Verdict | None, Recognition, str]:
    """The reading's verdict, the patterns nearest to its mechanism, and a note on what it said."""
    try:
        reading = case.read()
    except LlmError as error:
        return case.found, case.recognition, f"It could not be read: {error}."
    if reading.verdict and reading.verdict.mechanism:
        with runtime.store.read() as tx:
            recognition = runtime.matcher.match_text(tx, team, reading.verdict.mechanism)
        return reading.verdict, recognition, f"Read as failed: {reading.verdict.mechanism}."
    if reading.outcome == "unknown":
        return case.found, case.recognition, f"Its reading cannot tell whether it failed: {reading.reason}"
    finding = case.found if case.run.outcome == "failure" else None
    return finding, case.recognition, f"Read as not failed: {reading.reason}"


def triage_text(runtime: Runtime, team: str, text: str) -> Triage:
    if not text.strip():
        raise InvalidInput("the text is empty")
    if len(text) > MAX_TEXT:
        raise TooLarge(f"the text has more than {MAX_TEXT:,} characters; send the run, or its error alone")
    runtime.matcher.refresh(team)
    redacted = runtime.redactor().text(text.encode(errors="replace").decode())
    with runtime.store.read() as tx:
        recognition = runtime.matcher.match_text(tx, team, redacted)
        matches = _Patterns(runtime, team).describe(tx, recognition)
    return Triage(
        results=[TriageResult(place="text", known=recognition.known and bool(matches), matches=matches)]
    )


class _Patterns:
    """Reads each pattern once, however many runs of a request match it."""

    def __init__(self, runtime: Runtime, team: str) -> None:
        self._runtime, self._team = runtime, team
        self._outlines: dict[str, PatternOutline] = {}
        self._fixes: list[Fix] = []
        self._related: dict[str, list[RelatedFix]] = {}

    def describe(self, tx: Reader, recognition: Recognition) -> list[Match]:
        unread = [match for match in recognition.matches if match.pattern_id not in self._outlines]
        self._outlines |= outline_patterns(tx, self._team, [match.pattern_id for match in unread])
        for team in {match.team for match in unread}:
            fixes = list_fixes(tx, team, pattern_ids=[one.pattern_id for one in unread if one.team == team])
            self._fixes += fixes if team == self._team else [fix.for_other_teams() for fix in fixes]
        matches = [
            Match(
                **outline.model_dump(exclude={"id", "shared"}),
                **found.model_dump(
                    include={"pattern_id", "confidence", "reasons", "step", "similar_run_ids"}
                ),
                fixes=[fix for fix in self._fixes if fix.pattern_id == outline.id],
                shared_by=None if found.team == self._team else found.team,
            )
            for found in recognition.matches
            if (outline := self._outlines.get(found.pattern_id))
        ]
        best = matches[0] if matches and recognition.known else None
        if best and not (best.shared_by or any(fix.state == "held" for fix in best.fixes)):
            if best.pattern_id not in self._related:
                found_fixes = related_fixes(tx, self._runtime, self._team, None, [best.pattern_id])
                self._related[best.pattern_id] = found_fixes.get(best.pattern_id, [])
            best.related_fixes = self._related[best.pattern_id]
        return matches
