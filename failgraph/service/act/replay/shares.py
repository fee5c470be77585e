"""How often something happened over several trials of several cases, and how sure that is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from failgraph import statistics
from failgraph.graph_schema import Record


@dataclass(frozen=True)
class Trials:
    """Of one case."""

    count: int
    total: int


class Share(Record):
    count: int
    trials: int
    rate: float
    low: float
    high: float
    """The 95% interval. Trials of one case count as one as far as they agree."""

    @classmethod
    def of(cls, cases: Sequence[Trials]) -> Self:
        count, total = sum(case.count for case in cases), sum(case.total for case in cases)
        if not total:
            return cls(count=0, trials=0, rate=0, low=0, high=1)
        worth = statistics.clustered([statistics.Share(case.count, case.total) for case in cases])
        low, high = statistics.interval(worth, 0.95)
        return cls(count=count, trials=total, rate=count / total, low=low, high=high)

    def __str__(self) -> str:
        if not self.trials:
            return "no answers"
        return f"{self.rate:.0%} ({self.count} of {self.trials}; {self.low:.0%} to {self.high:.0%})"


def chance_of_so_few(fewer: Sequence[Trials], more: Sequence[Trials]) -> float:
    """How often two configs that act alike leave the first with so few: Fisher's exact test within cases."""
    pairs = zip(fewer, more, strict=True)
    shares = ([statistics.Share(side.count, side.total) for side in pair] for pair in pairs)
    return statistics.stratified_fisher((one, other) for one, other in shares)
