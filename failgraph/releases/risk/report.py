"""What a risk assessment takes and gives."""

from pydantic import Field

from failgraph.graph_schema import Category, Record, ToolSpec
from failgraph.releases.gate import GateVerdict
from failgraph.releases.ledger import Fix, RelatedFix
from failgraph.releases.risk.impact import Impact, SmokeTask
from failgraph.storage.models import ConfigDiff


class Proposal(Record):
    """A config to assess. What is left out is as in the agent's latest release."""

    agent: str = Field(min_length=1)
    model: str | None = None
    system_prompt: str | None = None
    tools: list[ToolSpec] | None = None
    domain: str | None = None
    environment: str | None = None
    release: str | None = None
    """One that holds some runs of the candidate already. What is left out is then as in it."""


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
    """The 90% interval of the pooled rate."""
    rate_known: bool
    """False when only failures were sent. The rate is then a share of the failures, so an upper limit."""
    reasons: list[str]
    undone_fix: UndoneFix | None = None
    fix: Fix | None = None
    """The fix that helped."""
    related_fixes: list[RelatedFix] = Field(default_factory=list)
    """Where none has helped this agent, those that held elsewhere."""
    example_runs: list[str] = Field(default_factory=list)
    shared_by: str | None = None
    """The other team that shared it."""


class RiskReport(Record):
    agent: str
    has_history: bool
    """False when no past run bears on the candidate. No risks then means unknown, not safe."""
    summary: str = ""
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
    """The runs of the candidate itself that the rates include."""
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
        is_known = self.failure_rate is not None or upper_limits
        return "pass" if self.familiar and is_known else "insufficient_data"
