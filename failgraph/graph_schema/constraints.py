"""Rules that a run should keep, and what came of checking them."""

from collections import Counter
from typing import Literal, Self

from pydantic import Field, model_validator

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
    title: str | None = None
    """What a violation is called, where the assertion would name it badly."""
    guard: str
    """When the rule applies, in words."""
    assertion: str
    """What must then hold, in words."""
    evidence: str | None = None
    """What the rule rests on: the prompt line it came from, or the counts it was learned from."""
    scope: Literal["call", "step", "run"] = "step"
    guard_cel: str | None = None
    assertion_cel: str | None = None
    """A policy or per-run rule without CEL is left to an LLM."""
    suggested_fix: str | None = None
    proves: bool = False
    """Whether a violation can prove that the run failed. Otherwise the check is a hint."""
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
    recovered: bool = False
    """Whether the run went on to make this violation good."""
    proves: bool = False
    """Whether this violation shows that the run failed. Otherwise it is a hint."""

    @property
    def standing(self) -> str:
        """In one word, for a person."""
        if self.status != "violated":
            return self.status
        return "proof" if self.proves else "made good" if self.recovered else "hint"


class ValidationLog(Record):
    """What the checks found in a run. Evaluations that passed are only counted."""

    evaluations: list[Evaluation] = Field(default_factory=list)
    """The violations, and the checks that ended in an error, in step order."""
    passed: dict[str, int] = Field(default_factory=dict)
    """By check, how often it applied and held."""
    constraints: dict[str, Constraint] = Field(default_factory=dict)
    """The rule behind each of the evaluations, by id."""

    @model_validator(mode="after")
    def _keep_findings(self) -> Self:
        held = Counter(entry.constraint_id for entry in self.evaluations if entry.status == "passed")
        found = [entry for entry in self.evaluations if entry.status in ("violated", "error")]
        named = {entry.constraint_id for entry in found}
        self.evaluations = sorted(found, key=lambda entry: entry.step or 0)
        self.passed = dict(held + Counter(self.passed))
        self.constraints = {name: rule for name, rule in self.constraints.items() if name in named}
        return self

    @property
    def violations(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if evaluation.status == "violated"]

    def joined(self, other: "ValidationLog") -> "ValidationLog":
        return ValidationLog(
            evaluations=[*self.evaluations, *other.evaluations],
            passed=Counter(self.passed) + Counter(other.passed),
            constraints=self.constraints | other.constraints,
        )
