"""What a judge concludes about one failed run."""

from typing import Any, Literal

from pydantic import Field, model_validator

from failgraph.graph_schema.base import Record
from failgraph.graph_schema.constraints import Evidence
from failgraph.graph_schema.taxonomy import Category

Source = Literal["rules", "llm", "memory", "imported", "person"]
GIVEN: tuple[Source, ...] = ("person", "imported")
"""The sources that nothing of Failgraph's overrules."""
CONSIDERED: tuple[Source, ...] = (*GIVEN, "llm")
"""The sources that read the run, and so may answer for its repeats."""
Certainty = Literal["explained", "symptom", "likely_step", "unknown"]
"""A cause is known; or only how the run differs from one that passed; or only a step; or nothing."""
CERTAINTY_LABELS: dict[Certainty, str] = {
    "explained": "Root cause",
    "symptom": "Symptom",
    "likely_step": "Likely step",
    "unknown": "Finding",
}
Basis = Literal["violation", "expected", "contrast", "evidence", "flow", "detector", "position", "llm"]
"""`detector` is only in stored diagnoses."""
Difference = Literal["extra_call", "other_arguments", "missing_call", "other_answer"]

SURE = 0.9
"""From this confidence on, one occurrence is enough to say that a failure is back."""

DESCRIBED = "described"
"""The mechanism of a cause that an LLM or a person put into words. Its `error` is the masked wording."""

NOT_INSTALLED = "not_installed"
"""The mechanism of a missing program or package. Each is a cause of its own, and all are one problem."""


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


class Suspect(Record):
    """A step where the run may have gone wrong."""

    step: int
    agent: str | None = None
    reason: str
    basis: Basis
    """The kind of evidence that weighs most."""
    evidence: list[Evidence] = Field(default_factory=list)
    confidence: float
    """The estimated chance that this is the critical step. A run's suspects add up to less than 1."""


class Side(Record):
    """What one run did where two part."""

    step: int | None = None
    """None for an answer key, which has no steps."""
    summary: str


class Contrast(Record):
    """The first difference that matters between a failed run and runs that passed, or its answer key."""

    against: Literal["expected", "task", "request"]
    """The answer key, passed runs of the same task, or passed runs of the nearest requests."""
    kind: Difference
    tool: str | None = None
    arguments: list[str] = Field(default_factory=list)
    """The names of those that differ."""
    failed: Side
    passed: Side
    twin_id: str | None = None
    """The stored run that `passed` comes from."""
    twins: int = 0
    """How many passed runs were compared."""
    agreeing: int = 0
    """How many of them show this difference."""


class Verdict(Record):
    source: Source
    certainty: Certainty = "unknown"
    """Only an `explained` verdict has a cause and a fix. The category of any other is a guess."""
    step: int | None = None
    """The critical step: the first failure that the run never recovered from."""
    agent_at_fault: str | None = None
    category: Category
    root_cause: str
    title: str | None = None
    """The cause in a few words that hold for every run with it: no value or quote from this run."""
    mechanism: str | None = None
    """What went wrong, in about twelve English words with no name, tool or word of the domain."""
    explanation: str | None = None
    """A sentence that adds to the title, and that also holds for every run with this cause."""
    evidence: list[Evidence] = Field(default_factory=list)
    suggested_fix: str | None = None
    ending: Ending | None = None
    symptom_step: int | None = None
    """Where the failure showed."""
    path: list[int] = Field(default_factory=list)
    """The steps that lead from the critical step to the symptom."""
    constraint_ids: list[str] = Field(default_factory=list)
    fingerprint: Fingerprint | None = None
    """None when nothing names the failure, which leaves it unexplained."""
    confidence: float = 1.0
    suspects: list[Suspect] = Field(default_factory=list)
    """Up to three, the likeliest first."""
    contrast: Contrast | None = None
    twin_similarity: float = 0.0
    """How near the nearest passed run was: 1 for the same task, and 0 when none was near."""
    llm_error: str | None = None
    """Set when the run could not be read, and the checks' verdict was kept."""

    @model_validator(mode="before")
    @classmethod
    def _certain_as_its_cause(cls, fields: Any) -> Any:
        """A verdict that does not say how certain it is counts as explained when it names a cause."""
        if isinstance(fields, dict) and "certainty" not in fields:
            unexplained = "likely_step" if fields.get("step") else "unknown"
            return fields | {"certainty": "explained" if fields.get("fingerprint") else unexplained}
        return fields

    @property
    def headline(self) -> str:
        """The verdict in a line that never passes a symptom or a guess off as a cause."""
        if self.certainty == "explained":
            return self.title or self.root_cause
        if self.certainty == "symptom":
            return f"Symptom: {self.title or self.root_cause}"
        return f"Likely at step {self.step}, cause unknown" if self.step else "Cause unknown"
