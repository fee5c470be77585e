"""Something that may have made a run fail."""

from dataclasses import dataclass, field

from failgraph.graph_schema import Basis, Category, Certainty, Contrast, Evidence, Fingerprint, Step
from failgraph.text import opening


@dataclass(frozen=True)
class Cause:
    """What a finding would mean, in words that hold for every run with it."""

    fingerprint: Fingerprint
    category: Category
    title: str
    mechanism: str | None
    explanation: str
    fix: str | None = None


@dataclass(frozen=True)
class Finding:
    step: int | None
    basis: Basis
    chance: float
    """That this is the critical step, before other findings are considered."""
    detail: str
    evidence: list[Evidence] = field(default_factory=list)
    cause: Cause | None = None
    decisive: bool = False
    """Whether it names the critical step by itself. Other findings are added up, step by step."""
    certainty: Certainty = "symptom"
    """The most that a verdict may claim from its `cause`."""
    contrast: Contrast | None = None
    tool: str | None = None
    category: Category = Category.INCONCLUSIVE
    """A guess, for a finding with no `cause`."""


def suspect_at(step: Step, basis: Basis, chance: float, detail: str, quote: str | None = None) -> Finding:
    quote = quote or opening(step.content) or next((call.name for call in step.tool_calls), "")
    evidence = [Evidence(step=step.index, quote=quote)] if quote else []
    return Finding(step.index, basis, chance, detail, evidence)
