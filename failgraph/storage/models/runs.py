"""What happened: runs, their text, their checks and their diagnoses."""

from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import Boolean, CheckConstraint, Column, ColumnElement, Computed, Index, Table
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema import Category, Evidence
from failgraph.graph_schema.base import now
from failgraph.graph_schema.constraints import ValidationLog
from failgraph.graph_schema.runs import Outcome, OutcomeSource, Run, ToolSpec
from failgraph.graph_schema.verdicts import Certainty, Contrast, Ending, Fingerprint, Source, Suspect, Verdict
from failgraph.storage.columns import CompressedJson, Json, PlainText, UtcTime, references
from failgraph.storage.models.base import AgentNode, Attributed, Base, RunPart

Stage = Literal["stored", "done"]

_EARLIEST_START = datetime(2000, 1, 1, tzinfo=UTC)
_OCCURRED_AT = (
    "CASE WHEN started_at >= '2000-01-01 00:00:00+00' AND started_at < received_at "
    "THEN started_at ELSE received_at END"
)


class RunNode(AgentNode):
    """A run without its text, cheap to list."""

    __tablename__ = "runs"
    label = "Run"
    indexes = (
        ("team", "received_at"),
        ("team", "agent", "received_at"),
        ("team", "agent", "release", "received_at"),
        ("team", "external_id"),
        ("team", "session"),
        ("team", "user"),
        ("team", "agent", "occurred_at"),
        ("team", "agent", "task", "outcome", "received_at"),
        ("team", "failed", "received_at"),
        ("team", "agent", "failed", "received_at"),
        ("team", "unexplained", "received_at"),
        ("team", "agent", "outcome", "received_at"),
        ("root_cause_id", "received_at"),
        ("tally_id", "root_cause_id", "received_at"),
        ("stage", "received_at"),
        ("team", "agent", "reading_priority", "received_at"),
        ("reading_priority",),
    )
    schema_items = (
        CheckConstraint("outcome IN ('success', 'failure', 'unknown')", name="outcome"),
        Column("failed", Boolean, Computed("outcome = 'failure' OR inferred_failure", True), nullable=False),
        Column("occurred_at", UtcTime, Computed(_OCCURRED_AT, True), nullable=False),
    )
    __mapper_args__ = {"exclude_properties": ["failed", "occurred_at"]}  # noqa: RUF012

    external_id: Mapped[str | None] = mapped_column(default=None)
    release: Mapped[str | None] = mapped_column(default=None)
    model: Mapped[str | None] = mapped_column(default=None)
    domain: Mapped[str | None] = mapped_column(default=None)
    task: Mapped[str | None] = mapped_column(default=None)
    session: Mapped[str | None] = mapped_column(default=None)
    user: Mapped[str | None] = mapped_column(default=None)
    environment: Mapped[str | None] = mapped_column(default=None)
    tags: Mapped[dict[str, str]] = mapped_column(Json(dict[str, str]), default_factory=dict)
    outcome: Mapped[Outcome] = mapped_column(default="unknown")
    outcome_source: Mapped[OutcomeSource] = mapped_column(default="sent")
    inferred_failure: Mapped[bool] = mapped_column(default=False)
    failure_probability: Mapped[float | None] = mapped_column(default=None)
    """The detector's estimate, made without knowing this run's outcome. None until the run is scored."""
    step_count: Mapped[int] = mapped_column(default=0)
    costs: Mapped[dict[str, int]] = mapped_column(Json(dict[str, int]), default_factory=dict)
    """What the run is known to have taken beside steps, in the units of `Tally.costs`."""
    tools_called: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    started_at: Mapped[datetime | None] = mapped_column(default=None)
    request: Mapped[str | None] = mapped_column(default=None)
    """The start of what the user asked. None for a run of format 1."""
    received_at: Mapped[datetime] = mapped_column(default_factory=now)
    release_id: Mapped[str | None] = mapped_column(references("releases"), default=None)
    task_id: Mapped[str | None] = mapped_column(default=None)
    domain_id: Mapped[str | None] = mapped_column(default=None)
    config_id: Mapped[str] = mapped_column(references("configs"))
    tally_id: Mapped[str] = mapped_column(references("tallies"))
    version: Mapped[int] = mapped_column(default=1)
    """Grows with each update, so that work on an older version is not saved over it."""
    stage: Mapped[Stage] = mapped_column(default="stored")
    due_at: Mapped[datetime | None] = mapped_column(default=None)
    """Jobs leave it alone until then, since the request that brought it is seeing it through."""
    attempts: Mapped[int] = mapped_column(default=0)
    """How often a job has begun it since it was last finished."""
    error: Mapped[str | None] = mapped_column(default=None)
    """Why it was set aside unchecked."""
    reading_priority: Mapped[int | None] = mapped_column(default=None)
    """Set while the run waits to be read. The highest goes first."""
    diagnosis_id: Mapped[str | None] = mapped_column(default=None)
    root_cause_id: Mapped[str | None] = mapped_column(references("root_causes"), default=None)
    sure: Mapped[bool] = mapped_column(default=False)
    unexplained: Mapped[bool] = mapped_column(default=False)

    @hybrid_property
    def failed(self) -> bool:
        return self.outcome == "failure" or self.inferred_failure

    @failed.inplace.expression
    @classmethod
    def _failed_column(cls) -> ColumnElement[bool]:
        return cls.__table__.c.failed

    @hybrid_property
    def occurred_at(self) -> datetime:
        """Its start, or its arrival where the clock ran ahead, was never set or is not known."""
        started = self.started_at
        return started if started and _EARLIEST_START <= started < self.received_at else self.received_at

    @occurred_at.inplace.expression
    @classmethod
    def _occurred_at_column(cls) -> ColumnElement[datetime]:
        return cls.__table__.c.occurred_at


RunTag = Table(
    "run_tags",
    Base.metadata,
    Column("run_id", PlainText, references("runs", cascade=True), nullable=False),
    Column("name", PlainText, nullable=False),
    Column("value", PlainText, nullable=False),
    Index(None, "run_id"),
    Index(None, "name", "value", "run_id"),
)
"""`RunNode.tags` again, for the filter to look up."""


class PrunedRun(Attributed):
    """Marks a run that only its tally still counts, so that sending it again does not count it twice."""

    __tablename__ = "pruned_runs"
    label = "PrunedRun"

    config_id: Mapped[str | None] = mapped_column(default=None)
    cause_ids: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    """The config and the root causes that may still hold its words."""


class Prompt(AgentNode):
    """The system messages that open a run, kept once for all the runs that have them."""

    __tablename__ = "prompts"
    label = "Prompt"

    texts: Mapped[list[str]] = mapped_column(CompressedJson(list[str]))


class ToolSet(AgentNode):
    __tablename__ = "tool_sets"
    label = "ToolSet"

    tools: Mapped[list[ToolSpec]] = mapped_column(CompressedJson(list[ToolSpec]))


class Transcript(RunPart):
    """The redacted run, without the prompt and the tools that it names. It has its `RunNode`'s id."""

    __tablename__ = "transcripts"
    label = "Transcript"
    indexes = (("prompt_id",), ("tool_set_id",))
    sensitive = True

    run: Mapped[Run] = mapped_column(CompressedJson(Run))
    prompt_id: Mapped[str | None] = mapped_column(references("prompts"), default=None)
    tool_set_id: Mapped[str | None] = mapped_column(references("tool_sets"), default=None)


class Validation(RunPart):
    """A run's validation log. It has its `RunNode`'s id."""

    __tablename__ = "validations"
    label = "Validation"

    log: Mapped[ValidationLog] = mapped_column(CompressedJson(ValidationLog))
    facts: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    """What it added to the baselines, under this config and outcome, so that it can be taken back."""
    config_id: Mapped[str]
    outcome: Mapped[Outcome]


class DiagnosisNode(AgentNode):
    """A run's `Verdict`, with a column for each of that one's fields."""

    __tablename__ = "diagnoses"
    label = "Diagnosis"
    indexes = (("team", "agent", "id"), ("run_id",), ("root_cause_id", "current", "source"), ("twin_id",))

    source: Mapped[Source]
    certainty: Mapped[Certainty] = mapped_column(default="unknown")
    step: Mapped[int | None] = mapped_column(default=None)
    agent_at_fault: Mapped[str | None] = mapped_column(default=None)
    category: Mapped[Category]
    root_cause: Mapped[str]
    title: Mapped[str | None] = mapped_column(default=None)
    mechanism: Mapped[str | None] = mapped_column(default=None)
    explanation: Mapped[str | None] = mapped_column(default=None)
    evidence: Mapped[list[Evidence]] = mapped_column(Json(list[Evidence]), default_factory=list)
    suggested_fix: Mapped[str | None] = mapped_column(default=None)
    ending: Mapped[Ending | None] = mapped_column(Json(Ending), default=None)
    symptom_step: Mapped[int | None] = mapped_column(default=None)
    path: Mapped[list[int]] = mapped_column(Json(list[int]), default_factory=list)
    constraint_ids: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    fingerprint: Mapped[Fingerprint | None] = mapped_column(Json(Fingerprint), default=None)
    confidence: Mapped[float] = mapped_column(default=1.0)
    suspects: Mapped[list[Suspect]] = mapped_column(Json(list[Suspect]), default_factory=list)
    contrast: Mapped[Contrast | None] = mapped_column(Json(Contrast), default=None)
    twin_similarity: Mapped[float] = mapped_column(default=0.0)
    llm_error: Mapped[str | None] = mapped_column(default=None)

    run_id: Mapped[str] = mapped_column(references("runs", cascade=True))
    root_cause_id: Mapped[str | None] = mapped_column(references("root_causes"), default=None)
    twin_id: Mapped[str | None] = mapped_column(default=None)
    """The passed run that its contrast quotes."""
    description: Mapped[str | None] = mapped_column(default=None)
    """The failure in a line, as it was embedded."""
    vector: Mapped[bytes] = mapped_column(default=b"")
    """Its embedding, where no root cause holds it."""
    cited_ids: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    current: Mapped[bool] = mapped_column(default=True)
    """False once a later diagnosis of the run has replaced it."""
    author: Mapped[str | None] = mapped_column(default=None)
    created_at: Mapped[datetime] = mapped_column(default_factory=now)

    @property
    def verdict(self) -> Verdict:
        return Verdict(**{field: getattr(self, field) for field in Verdict.model_fields})
