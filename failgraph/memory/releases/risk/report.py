"""What a risk assessment takes and gives."""

from pydantic import Field

from failgraph.graph_schema import Category, Record, ToolSpec
from failgraph.memory.releases.configs import ConfigDiff
from failgraph.memory.releases.ledger import Fix


class Candidate(Record):
    """What is left out is as in the agent's latest release."""

    agent: str = Field(min_length=1)
    model: str | None = None
    system_prompt: str | None = Field(default=None, max_length=1_000_000)
    tools: list[ToolSpec] | None = Field(default=None, max_length=2_000)
    domain: str | None = None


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
    configs: list[PastConfig] = Field(default_factory=list)
    example_runs: list[str] = Field(default_factory=list)
    shared_by: str | None = None
    """The other team that shared it."""


class RiskReport(Record):
    agent: str
    has_history: bool
    """False when no past run bears on the candidate. No risks then means unknown, not safe."""
    summary: str
    latest_release: str | None
    changes: ConfigDiff | None
    """How the candidate differs from the latest release."""
    risks: list[Risk]
    """Undone fixes first, then by expected rate. Muted patterns come last."""
    notes: list[str]

    def reaching(self, threshold: float) -> list[Risk]:
        """The risks that should stop a CI job."""
        return [risk for risk in self.risks if not risk.muted and risk.expected_rate >= threshold]
