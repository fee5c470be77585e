"""What the detector keeps, and the labels that reach it apart from their runs."""

from datetime import UTC, datetime

from pydantic import AwareDatetime, Field

from failgraph.graph_schema.base import now, stable_id
from failgraph.graph_schema.detection import Checkpoint, DetectorModel, Features
from failgraph.graph_schema.nodes.node import AgentNode, TeamNode
from failgraph.graph_schema.runs import Outcome, OutcomeSource


class RunFeatures(AgentNode):
    """It has its `RunNode`'s id."""

    label = "RunFeatures"

    features: Features
    outcome: Outcome = "unknown"
    """The outcome that the run had then, so that a change is noticed."""


class DetectorState(AgentNode):
    """Says whether an agent's model is out of date, without loading it. It has its `Agent`'s id."""

    label = "DetectorState"
    increments = ("new_runs", "new_labels", "unscreened", "changed_at")

    model_digest: str | None = None
    trained_at: AwareDatetime | None = None
    runs: int = 0
    labels: int = 0
    """What the model learned from."""
    new_runs: int = 0
    new_labels: int = 0
    """Labels added, changed or removed since."""
    changed_at: AwareDatetime = datetime.fromtimestamp(0, UTC)
    """When a label last was."""
    unscreened: int = 0
    """Runs that came since the LLM last looked for some to screen."""
    rescored: bool = True
    """Whether the recent runs have been scored by this model."""
    curve: list[Checkpoint] = Field(default_factory=list)
    """The latest trainings that could be measured, the fewest labels first."""


class DetectorNode(AgentNode):
    """It has its `Agent`'s id."""

    label = "Detector"
    compressed = True

    model: DetectorModel


class ReadingNode(AgentNode):
    """Whether a run failed, as a model read it. It has its `RunNode`'s id. The cause is in the diagnosis."""

    label = "Screening"
    indexes = (("team", "agent", "created_at"), ("team", "created_at"))

    outcome: Outcome = "unknown"
    """Unknown when it could not tell."""
    confidence: float | None = None
    reader: str | None = None
    """The model, or whoever submitted the reading."""
    step_count: int | None = None
    """The steps that the run had then."""
    asked_whether: bool = True
    """False when the reader was told that the run had failed, so that its answer is no label."""
    step: int | None = None
    reason: str = ""
    random: bool = False
    """The run is in the random sample, which gives the failure rate."""
    created_at: AwareDatetime = Field(default_factory=now)


Screening = ReadingNode


class Review(AgentNode):
    """A person's latest answer about a run, with what undoing it restores. It has its `RunNode`'s id."""

    label = "Review"
    indexes = (("team", "agent", "created_at"), ("team", "created_at"))

    outcome: Outcome
    """Unknown means that the run was skipped."""
    outcome_before: Outcome
    source_before: OutcomeSource
    probability_before: float | None = None
    """What the detector gave the run before it could learn the answer."""
    created_at: AwareDatetime = Field(default_factory=now)


class HeldFeedback(TeamNode):
    """Feedback that came before its run."""

    label = "HeldFeedback"
    indexes = (("team", "received_at"),)

    agent: str | None = None
    release: str | None = None
    """Where given, the run must have these too."""
    outcome: Outcome = "unknown"
    comments: list[str] = Field(default_factory=list)
    received_at: AwareDatetime = Field(default_factory=now)

    @staticmethod
    def id_for(team: str, name: str, *, session: bool = False) -> str:
        """`name` is a run's or a trace's id, or else a session's."""
        return stable_id("feedback", team, session, name)
