"""What a risk assessment takes and gives."""

from typing import Literal

from pydantic import Field

from failgraph.graph_schema import Category, Record, ToolSpec, one_line
from failgraph.graph_schema.nodes import ConfigDiff
from failgraph.releases.gate import GateVerdict
from failgraph.releases.ledger import Fix, RelatedFix


class Candidate(Record):
    """What is left out is as in the agent's latest release."""

    agent: str = Field(min_length=1)
    model: str | None = None
    system_prompt: str | None = None
    tools: list[ToolSpec] | None = None
    domain: str | None = None
    environment: str | None = None
    release: str | None = None
    """One that holds some runs of the candidate already. What is left out is then as in it."""


class PastConfig(Record):
    config_id: str
    """The busiest, where several of a release are equally like the candidate."""
    agent: str
    release: str | None
    model: str | None
    runs: int
    pattern_runs: int
    weight: float
    """Its share of the estimate."""


class UndoneFix(Record):
    fix: Fix
    changes: list[str]
    """How the candidate undoes it, in words."""


class Risk(Record):
    pattern_id: str
    key: str | None
    title: str
    root_cause: str
    category: Category
    muted: bool
    expected_rate: float
    interval: list[float] = Field(min_length=2, max_length=2)
    """Low and high: nine in ten releases of the usual size should show a rate between them."""
    rate_known: bool
    """False when only failures were sent. The rate is then a share of the failures, so an upper limit."""
    reasons: list[str]
    undone_fix: UndoneFix | None = None
    fix: Fix | None = None
    """The fix that helped."""
    related_fixes: list[RelatedFix] = Field(default_factory=list)
    """Where none has helped this agent, those that held elsewhere."""
    configs: list[PastConfig] = Field(default_factory=list)
    example_runs: list[str] = Field(default_factory=list)
    shared_by: str | None = None
    """The other team that shared it."""


class Impact(Record):
    """One change of the candidate, and what the history says that it touches."""

    part: Literal["model", "prompt", "tool"]
    action: Literal["dropped", "reworded", "changed", "added"]
    subject: str
    """The prompt rule, or the name of the tool or model."""
    replacement: str | None = None
    tools: list[str] = Field(default_factory=list)
    """Those that the change is about."""
    patterns: list[str] = Field(default_factory=list)
    """The ids of the patterns that it bears on."""
    relied_on_by: int | None = None
    """The latest release's runs that called the most used of those tools and did not fail."""
    out_of: int | None = None

    def __str__(self) -> str:
        name, new = (
            f'"{one_line(text or "", 160)}"' if self.part == "prompt" else text
            for text in (self.subject, self.replacement)
        )
        parts = [f"{self.part.capitalize()} {self.action}: {name}" + f" → {new}" * bool(self.replacement)]
        if self.relied_on_by is not None:
            parts.append(f"{self.relied_on_by:,} of {self.out_of:,} passed runs used {self.tools[0]}")
        if self.patterns:
            parts.append(f"bears on {', '.join(self.patterns)}")
        return "; ".join(parts)


class SmokeTask(Record):
    task: str
    reason: str


class RiskReport(Record):
    agent: str
    has_history: bool
    """False when no past run bears on the candidate. No risks then means unknown, not safe."""
    summary: str
    failure_rate: float | None = None
    """Of all failures, unexplained ones too. None when too few of the agent's runs have an outcome."""
    failure_interval: list[float] | None = None
    unexplained_rate: float | None = None
    """The part of it that no pattern accounts for."""
    coverage: float | None = None
    """The share of the runs behind the forecast that have an outcome."""
    familiar: bool = False
    """False when the candidate is far from anything that ran, so that the rates may not hold for it."""
    unfamiliar_because: list[str] = Field(default_factory=list)
    candidate_runs: int = 0
    """The runs of this very config that the forecast includes."""
    latest_release: str | None
    changes: ConfigDiff | None
    """How the candidate differs from the latest release."""
    impacts: list[Impact] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    smoke_test: list[SmokeTask] = Field(default_factory=list)
    """The past tasks most likely to fail with this change, to run before it ships."""
    risks: list[Risk]
    """Undone fixes first, then by expected rate. Muted patterns come last."""
    notes: list[str]

    def reaching(self, threshold: float) -> list[Risk]:
        """The risks that should stop a CI job."""
        return [risk for risk in self.risks if not risk.muted and risk.expected_rate >= threshold]

    def verdict(self, threshold: float | None, max_failure_rate: float | None = None) -> GateVerdict:
        """For a CI job. Unexplained failures count as one pattern."""
        if threshold is not None and (self.reaching(threshold) or (self.unexplained_rate or -1) >= threshold):
            return "fail"
        if max_failure_rate is not None and (self.failure_rate or 0) > max_failure_rate:
            return "fail"
        # Shares of the failures alone are upper limits, so they can show that a pattern stays below.
        upper_limits = max_failure_rate is None and self.coverage == 1
        return (
            "pass"
            if self.familiar and (self.failure_rate is not None or upper_limits)
            else "insufficient_data"
        )
