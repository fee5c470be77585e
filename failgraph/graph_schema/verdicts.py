"""What a judge concludes about one failed run."""

from typing import Literal

from pydantic import Field

from failgraph.graph_schema.base import Record
from failgraph.graph_schema.constraints import Evidence
from failgraph.graph_schema.taxonomy import Category

Source = Literal["rules", "llm", "memory", "imported", "person"]

SURE = 0.9
"""From this confidence on, one occurrence is enough to say that a failure is back."""

DESCRIBED = "described"
"""The mechanism of a cause that an LLM or a person put into words. Its `error` is the masked wording."""


class Fingerprint(Record):
    """The exact identity of a root cause: a caller's key, or else mechanism, tool and masked error."""

    mechanism: str = DESCRIBED
    tool: str | None = None
    error: str | None = None
    key: str | None = None


class Ending(Record):
    """What stopped the run, which is often not what made it fail."""

    kind: Literal["completed", "handed_off", "error", "guardrail", "limit", "cut_short"]
    step: int | None = None
    description: str


class Verdict(Record):
    source: Source
    step: int | None = None
    """The critical step: the first failure that the run never recovered from."""
    agent_at_fault: str | None = None
    category: Category
    root_cause: str
    title: str | None = None
    """The cause in a few words that hold for every run with it: no value or quote from this run."""
    evidence: list[Evidence] = Field(default_factory=list)
    suggested_fix: str | None = None
    ending: Ending | None = None
    symptom_step: int | None = None
    """Where the failure showed."""
    path: list[int] = Field(default_factory=list)
    """The steps that lead from the critical step to the symptom."""
    constraint_ids: list[str] = Field(default_factory=list)
    fingerprint: Fingerprint | None = None
    """None when there is no evidence, which leaves the failure unexplained."""
    confidence: float = 1.0
    llm_error: str | None = None
    """Set when the LLM judge failed and the evidence judge's verdict was kept."""
