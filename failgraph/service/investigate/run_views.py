"""Runs and diagnoses as callers see them."""

from collections.abc import Iterable, Sequence

from pydantic import AwareDatetime, Field

from failgraph.graph_schema import Evaluation, Expected, Outcome, Record, RunUsage, Step, ToolSpec, Verdict
from failgraph.graph_schema.detection import Detection, Opinion
from failgraph.graph_schema.runs import OutcomeSource
from failgraph.memory.patterns import patterns_of_causes
from failgraph.memory.runs import Admission, request_of, require_run
from failgraph.memory.transcripts import load_runs
from failgraph.service.ingest.sources import PerRun
from failgraph.storage import Reader, Store
from failgraph.storage.models import DiagnosisNode, ReadingNode, Release, RunNode


class Page(Record):
    total: int
    limit: int
    offset: int


class Diagnosis(Verdict):
    id: str
    pattern_id: str | None = None
    pattern_title: str | None = None
    root_cause_id: str | None = None
    author: str | None = None
    created_at: AwareDatetime


class ReadingSummary(Opinion):
    """Whether a model read the run as failed, or could not tell. The cause that it found is the diagnosis."""

    confidence: float | None
    reader: str | None


class RunSummary(Record):
    id: str
    external_id: str | None
    agent: str
    release: str | None
    model: str | None = None
    domain: str | None = None
    config_id: str | None = None
    task: str | None = None
    session: str | None = None
    user: str | None = None
    environment: str | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    request: str | None = None
    """The start of what the user asked."""
    outcome: Outcome
    outcome_source: OutcomeSource = "sent"
    inferred_failure: bool = False
    """The run came without an outcome, and strong evidence says that it failed."""
    failure_probability: float | None = None
    """Made without knowing the run's outcome. None until the run has been checked."""
    pending: bool = False
    """The run is stored, and waits for its checks."""
    waits_for_reading: bool = False
    reading: ReadingSummary | None = None
    error: str | None = None
    """Why it could not be checked, and was set aside, or why it could not be read."""
    step_count: int
    received_at: AwareDatetime | None = None
    diagnosis: Diagnosis | None = None


class RunPage(Page):
    runs: list[RunSummary]
    pruned: int = 0
    """How many more runs the counts take in, which can no longer be listed."""


class RunDetail(RunSummary):
    detection: Detection | None = None
    steps: list[Step]
    tools: list[ToolSpec]
    expected: Expected | None = None
    evidence: str | None = None
    usage: RunUsage | None = None
    incomplete: bool = False
    violations: list[Evaluation]
    history: list[Diagnosis]
    """The diagnoses that were replaced, oldest first."""
    format: str
    notes: list[str]
    started_at: AwareDatetime | None
    ended_at: AwareDatetime | None


class IngestedRun(RunSummary):
    detection: Detection | None = None
    status: Admission
    place: str
    notes: list[str]


class IngestResult(PerRun):
    runs: list[IngestedRun] = Field(default_factory=list)


def view_diagnoses(tx: Reader, nodes: Sequence[DiagnosisNode]) -> list[Diagnosis]:
    patterns = patterns_of_causes(tx, sorted({node.root_cause_id for node in nodes if node.root_cause_id}))
    views = []
    for node in nodes:
        pattern = patterns.get(node.root_cause_id or "")
        views.append(
            Diagnosis(
                **dict(node.verdict),
                id=node.id,
                pattern_id=pattern.id if pattern else None,
                pattern_title=pattern.title if pattern else None,
                root_cause_id=node.root_cause_id,
                author=node.author,
                created_at=node.created_at,
            )
        )
    return views


def summarise_runs(tx: Reader, nodes: Sequence[RunNode]) -> list[RunSummary]:
    stored = tx.get_many(DiagnosisNode, [node.diagnosis_id for node in nodes if node.diagnosis_id])
    diagnoses = {view.id: view for view in view_diagnoses(tx, list(stored.values()))}
    shared_fields = (RunSummary.model_fields.keys() & set(RunNode.__table__.c.keys())) - {"request"}
    readings = {
        run_id: ReadingSummary(**{field: getattr(reading, field) for field in ReadingSummary.model_fields})
        for run_id, reading in tx.get_many(ReadingNode, [node.id for node in nodes]).items()
    }
    older = load_runs(tx, [node.id for node in nodes if node.request is None])
    return [
        RunSummary(
            **{field: getattr(node, field) for field in shared_fields},
            request=request_of(older[node.id]) if node.id in older else node.request,
            pending=node.stage != "done",
            waits_for_reading=node.reading_priority is not None,
            reading=readings.get(node.id),
            diagnosis=diagnoses.get(node.diagnosis_id or ""),
        )
        for node in nodes
    ]


def summaries(tx: Reader, run_ids: Iterable[str]) -> dict[str, RunSummary]:
    """By id, for those that are still stored."""
    return {view.id: view for view in summarise_runs(tx, [*tx.get_many(RunNode, run_ids).values()])}


def candidate_notes(tx: Reader, team: str) -> dict[tuple[str, str | None], str]:
    """By agent and release. One that went live and was never marked as shipped would fail in silence."""
    return {
        (one.agent, one.name): f"Release {one.name} is a candidate, so its runs are in no trend and raise "
        "no alert. Once it is live, mark it with `failgraph releases ship`."
        for one in tx.find(Release, team=team, candidate=True)
    }


def summary_of(store: Store, node: RunNode) -> RunSummary:
    """The run as it is now."""
    with store.read() as tx:
        return summarise_runs(tx, [require_run(tx, node.team, node.id)])[0]
