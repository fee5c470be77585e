"""What the detector keeps, and the labels that reach it apart from their runs."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema.base import now, stable_id
from failgraph.graph_schema.detection import Checkpoint, DetectorModel, Features
from failgraph.graph_schema.runs import Outcome, OutcomeSource
from failgraph.storage.columns import CompressedJson, Json
from failgraph.storage.models.base import AgentNode, RunPart, TeamNode


class RunFeatures(RunPart):
    """It has its `RunNode`'s id."""

    __tablename__ = "run_features"
    label = "RunFeatures"

    features: Mapped[Features] = mapped_column(Json(Features))
    outcome: Mapped[Outcome] = mapped_column(default="unknown")
    """The outcome that the run had then, so that a change is noticed."""


class DetectorState(AgentNode):
    """Says whether an agent's model is out of date, without loading it. It has its `Agent`'s id."""

    __tablename__ = "detector_states"
    label = "DetectorState"

    model_digest: Mapped[str | None] = mapped_column(default=None)
    trained_at: Mapped[datetime | None] = mapped_column(default=None)
    runs: Mapped[int] = mapped_column(default=0)
    labels: Mapped[int] = mapped_column(default=0)
    """What the model learned from."""
    new_runs: Mapped[int] = mapped_column(default=0)
    new_labels: Mapped[int] = mapped_column(default=0)
    """Labels added, changed or removed since."""
    rescored: Mapped[bool] = mapped_column(default=True)
    """Whether the recent runs have been scored by this model."""
    curve: Mapped[list[Checkpoint]] = mapped_column(Json(list[Checkpoint]), default_factory=list)
    """The latest trainings that could be measured, the fewest labels first."""


class DetectorNode(AgentNode):
    """It has its `Agent`'s id."""

    __tablename__ = "detectors"
    label = "Detector"

    model: Mapped[DetectorModel] = mapped_column(CompressedJson(DetectorModel))


class ReadingNode(RunPart):
    """Whether a run failed, as a model read it. It has its `RunNode`'s id. The cause is in the diagnosis."""

    __tablename__ = "readings"
    label = "Screening"
    indexes = (("team", "agent", "created_at"), ("team", "agent", "random"), ("team", "created_at"))

    outcome: Mapped[Outcome] = mapped_column(default="unknown")
    """Unknown when it could not tell."""
    confidence: Mapped[float | None] = mapped_column(default=None)
    reader: Mapped[str | None] = mapped_column(default=None)
    """The model, or whoever submitted the reading."""
    step_count: Mapped[int | None] = mapped_column(default=None)
    """The steps that the run had then."""
    asked_whether: Mapped[bool] = mapped_column(default=True)
    """False when the reader was told that the run had failed, so that its answer is no label."""
    step: Mapped[int | None] = mapped_column(default=None)
    reason: Mapped[str] = mapped_column(default="")
    random: Mapped[bool] = mapped_column(default=False)
    """The run is in the random sample, which gives the failure rate."""
    created_at: Mapped[datetime] = mapped_column(default_factory=now)


class ReadingClaim(RunPart):
    """A job is reading the run, and renews this for as long as it lives."""

    __tablename__ = "reading_claims"
    label = "ReadingClaim"
    indexes = (("team", "agent"),)

    until: Mapped[datetime]


class Review(RunPart):
    """A person's latest answer about a run, with what undoing it restores. It has its `RunNode`'s id."""

    __tablename__ = "reviews"
    label = "Review"
    indexes = (("team", "agent", "created_at"), ("team", "created_at"))

    outcome: Mapped[Outcome]
    """Unknown means that the run was skipped."""
    outcome_before: Mapped[Outcome]
    source_before: Mapped[OutcomeSource]
    probability_before: Mapped[float | None] = mapped_column(default=None)
    """What the detector gave the run before it could learn the answer."""
    created_at: Mapped[datetime] = mapped_column(default_factory=now)


class HeldFeedback(TeamNode):
    """Feedback that came before its run."""

    __tablename__ = "held_feedback"
    label = "HeldFeedback"
    indexes = (("team", "received_at"),)

    agent: Mapped[str | None] = mapped_column(default=None)
    release: Mapped[str | None] = mapped_column(default=None)
    """Where given, the run must have these too."""
    outcome: Mapped[Outcome] = mapped_column(default="unknown")
    comments: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    received_at: Mapped[datetime] = mapped_column(default_factory=now)

    @staticmethod
    def id_for(team: str, name: str, *, session: bool = False) -> str:
        """`name` is a run's or a trace's id, or else a session's."""
        return stable_id("feedback", team, session, name)
