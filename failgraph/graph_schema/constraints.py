"""Rules that a run should keep, and what came of checking them."""

from typing import Literal

from pydantic import Field

from failgraph.graph_schema.base import Record
from failgraph.graph_schema.taxonomy import Category

ConstraintSource = Literal["static", "dynamic", "learned", "policy", "run", "user"]
ConstraintKind = Literal["arguments", "grounding", "output", "order", "transition", "routing", "execution"]
Status = Literal["passed", "violated", "not_applicable", "error"]


class Constraint(Record):
    id: str
    """Stable across runs and configs, so that its counts add up and it can be switched off."""
    source: ConstraintSource
    kind: ConstraintKind
    category: Category
    """The category that a violation points to."""
    guard: str
    """When the rule applies, in words."""
    assertion: str
    """What must then hold, in words."""
    evidence: str | None = None
    """What the rule rests on: the prompt line it came from, or the counts it was learned from."""
    scope: Literal["call", "step", "run"] = "step"
    guard_cel: str | None = None
    assertion_cel: str | None = None
    """A policy or per-run rule without CEL is left to the LLM judge."""
    suggested_fix: str | None = None
    in_any_order: bool = False
    """The calls of one message may run in any order, so the CEL must hold with and without the others."""


class Evidence(Record):
    step: int
    quote: str
    """Text that stands word for word in that step's content or in one of its calls."""


class Evaluation(Record, frozen=True):
    constraint_id: str
    status: Status
    step: int | None = None
    """None for a rule about the whole run, or one that applied nowhere."""
    detail: str | None = None
    tool: str | None = None
    call: int | None = None
    """For CEL on a call, its position among the run's calls."""
    subject: str | None = None
    """What was wrong, free of this run's values: an argument's name or a masked error."""
    evidence: list[Evidence] = Field(default_factory=list)
    proves: bool = False
    """Whether this violation shows that the run failed. Otherwise it is a hint."""


class ValidationLog(Record):
    evaluations: list[Evaluation] = Field(default_factory=list)
    constraints: dict[str, Constraint] = Field(default_factory=dict)
    """Every constraint that was evaluated, by id."""

    @property
    def violations(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if evaluation.status == "violated"]

    def joined(self, other: "ValidationLog") -> "ValidationLog":
        """Both logs as one, in step order."""
        evaluations = sorted([*self.evaluations, *other.evaluations], key=lambda entry: entry.step or 0)
        return ValidationLog(evaluations=evaluations, constraints=self.constraints | other.constraints)
