"""Questions that are put to runs, and their answers."""

from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import ColumnElement, true
from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema import Category, Constraint
from failgraph.graph_schema.base import Record, now, stable_id
from failgraph.storage.columns import Json, references
from failgraph.storage.models.base import AgentNode, RunPart

Trigger = Literal["never", "match", "rise"]
AnswerSource = Literal["person", "llm", "rule", "classifier"]
NEVER = datetime.fromtimestamp(0, UTC)


class Classifier(Record):
    """A logistic model over a few hashed words, and how near a run's steps come to the question."""

    weights: dict[int, float]
    nearness: float
    bias: float
    low: float = 0.0
    high: float = 1.0
    """A run is unclear when its probability lies from `low` to `high`."""


class MonitorNode(AgentNode):
    __tablename__ = "monitors"
    label = "Monitor"

    name: Mapped[str]
    question_id: Mapped[str]
    question: Mapped[str | None] = mapped_column(default=None)
    when: Mapped[str | None] = mapped_column(default=None)
    scope: Mapped[Literal["run", "call", "step"]] = mapped_column(default="run")
    alert: Mapped[Trigger] = mapped_column(default="never")
    gate: Mapped[Trigger] = mapped_column(default="never")
    is_failure: Mapped[bool] = mapped_column(default=False)
    classifier: Mapped[Classifier | None] = mapped_column(Json(Classifier), default=None)
    labels: Mapped[int] = mapped_column(default=0)
    """How many answers it had when its classifier was last trained or dropped."""
    trusted_since: Mapped[datetime | None] = mapped_column(default=None)
    """When it last began to use a classifier. The audit counts from then."""
    checked_until: Mapped[datetime] = mapped_column(default=NEVER)
    """It has checked the runs that came before this, so that looking for work reads only the later ones."""
    revision: Mapped[int] = mapped_column(default=0)
    """Grows with its answers, so that alerts know when to look."""
    created_at: Mapped[datetime] = mapped_column(default_factory=now)

    @property
    def answers(self) -> list[ColumnElement[bool]]:
        """What selects its answers."""
        own = AnswerNode.team == self.team, AnswerNode.agent == self.agent
        return [AnswerNode.question_id == self.question_id, *own]

    @property
    def matches(self) -> list[ColumnElement[bool]]:
        return [*self.answers, AnswerNode.matched == true(), AnswerNode.monitored == true()]

    @property
    def needs_proof(self) -> bool:
        """Whether a single match has consequences. A classifier may then only rule runs out."""
        return self.is_failure or "match" in (self.alert, self.gate)

    @property
    def constraint(self) -> Constraint:
        """A monitor is a check that a matching run violates."""
        return Constraint(
            id=self.id,
            source="user",
            kind="output",
            category=Category.PLAN_ADHERENCE,
            title=self.name,
            guard=self.question or self.when or "",
            assertion=f"No run matches the monitor: {self.name}",
            scope=self.scope,
            guard_cel=self.when,
            assertion_cel="false" if self.when else None,
            proves=self.is_failure,
        )


class AnswerNode(AgentNode):
    """Whether one run matches one question. Asks and monitors with the same words share it."""

    __tablename__ = "answers"
    label = "Answer"
    indexes = (("team", "agent"), ("question_id", "team", "agent", "matched"), ("run_id", "question_id"))
    sensitive = True

    question_id: Mapped[str]
    run_id: Mapped[str] = mapped_column(references("runs", cascade=True))
    step_count: Mapped[int]
    """The steps that the run had then."""
    day: Mapped[str]
    """The run's, in UTC."""
    source: Mapped[AnswerSource]
    matched: Mapped[bool] = mapped_column(default=False)
    step: Mapped[int | None] = mapped_column(default=None)
    quote: Mapped[str | None] = mapped_column(default=None)
    error: Mapped[str | None] = mapped_column(default=None)
    """Why there is no yes or no."""
    sampled: Mapped[bool] = mapped_column(default=False)
    """An ask read it at random. The ranking must not learn from it, or the sample would be biased."""
    monitored: Mapped[bool] = mapped_column(default=False)
    """A monitor has come to this run in its turn. Rates count only these, since an ask reads likely runs."""
    audited: Mapped[bool] = mapped_column(default=False)
    guess: Mapped[bool | None] = mapped_column(default=None)
    """What the classifier said of an audited run. None where it was unclear."""
    calls: Mapped[float] = mapped_column(default=0.0)
    tokens: Mapped[int] = mapped_column(default=0)
    """Its share of a call that several questions had."""
    created_at: Mapped[datetime] = mapped_column(default_factory=now)

    @staticmethod
    def id_for(question_id: str, run_id: str) -> str:
        return stable_id("answer", question_id, run_id)


class RunProfile(RunPart):
    """A run's hashed words and the embeddings of some steps. It is made when a question first needs it."""

    __tablename__ = "run_profiles"
    label = "RunProfile"

    stamp: Mapped[str]
    """A digest of what it was made from."""
    columns: Mapped[bytes]
    vectors: Mapped[bytes]
