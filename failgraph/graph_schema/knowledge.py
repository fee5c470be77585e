"""What memory hands to diagnosis."""

from collections.abc import Iterable

from pydantic import Field

from failgraph.graph_schema.base import Record
from failgraph.graph_schema.constraints import Constraint


class Baseline(Record):
    """How many passed and failed runs showed each fact. Diagnosis decides what the facts are."""

    passed: int = 0
    failed: int = 0
    facts: dict[str, tuple[int, int]] = Field(default_factory=dict)

    def counts(self, fact: str) -> tuple[int, int]:
        """The passed and the failed runs that showed `fact`."""
        return self.facts.get(fact, (0, 0))

    def add(self, facts: Iterable[str], *, failed: bool, runs: int = 1) -> None:
        """Count one run's facts, or with `runs=-1` take them back."""
        passes, failures = (0, runs) if failed else (runs, 0)
        self.passed += passes
        self.failed += failures
        for fact in facts:
            before = self.counts(fact)
            self.facts[fact] = (before[0] + passes, before[1] + failures)
            if not any(self.facts[fact]):
                del self.facts[fact]


class KnownPattern(Record):
    id: str
    title: str
    mechanism: str | None = None


class Knowledge(Record):
    baseline: Baseline = Field(default_factory=Baseline)
    constraints: list[Constraint] = Field(default_factory=list)
    """The config's policy rules and the user's own."""
    disabled: frozenset[str] = frozenset()
    """Ids of the constraints that are switched off."""
