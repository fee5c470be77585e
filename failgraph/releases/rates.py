"""Shares of runs, and whether one is higher than another by more than chance."""

from collections.abc import Iterable
from math import exp, lgamma, sqrt
from typing import NamedTuple, Self

from pydantic import Field, computed_field, model_validator

from failgraph.graph_schema import Record

Z_90 = 1.645
_LEAST_SHARE_OF_LEVEL = 0.02


class Rate(Record):
    count: int
    """The runs in which it was seen, confirmed or inferred."""
    runs: int
    inferred: int = 0
    """Those of the count that have no outcome."""
    coverage: float = 1.0
    """The share of the runs that have an outcome."""
    estimate: float | None = None
    """The share of all the runs that have it, seen or not. None when too few outcomes tell."""
    interval: list[float] = Field(default_factory=list)
    """Low and high, at 90%. Without an estimate, it spans all that the missing outcomes allow."""

    @model_validator(mode="after")
    def _of_known_outcomes(self) -> Self:
        if not self.interval:
            self.estimate = self.rate if self.runs else None
            self.interval = wilson_interval(self.rate, self.runs)
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rate(self) -> float:
        """The count over all the runs."""
        return self.count / self.runs if self.runs else 0.0

    def __str__(self) -> str:
        seen = f"{percent(self.rate)} ({self.count:,} of {self.runs:,})"
        return seen if self.coverage == 1 else f"{seen} seen"

    def in_full(self) -> str:
        """With its interval and coverage."""
        span = " to ".join(map(percent, self.interval))
        if self.coverage == 1:
            return f"{self}, 90% interval {span}"
        truth = f"about {percent(self.estimate)} in all" if self.estimate is not None else "the rest unknown"
        inferred = f", {self.inferred:,} of them inferred" * bool(self.inferred)
        return f"{self}{inferred}; {truth}, 90% interval {span}; {percent(self.coverage)} have an outcome"


class Share(NamedTuple):
    """A rate as evidence: so many cases in so many independent runs, which need not be whole numbers."""

    cases: float
    runs: float

    @property
    def rate(self) -> float:
        return self.cases / self.runs if self.runs else 0.0


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}".replace(".0%", "%")


def wilson_interval(rate: float, runs: float) -> list[float]:
    if not runs:
        return [0.0, 1.0]
    doubt = Z_90**2 / runs
    centre, half = rate + doubt / 2, sqrt(doubt * (rate * (1 - rate) + doubt / 4))
    return [
        min(max((centre - half) / (1 + doubt), 0.0), rate),
        max(min((centre + half) / (1 + doubt), 1.0), rate),
    ]


def z_score(before: Share, after: Share) -> float:
    """How many standard errors the rate has risen by."""
    if not before.runs or not after.runs:
        return 0.0
    pooled = (before.cases + after.cases) / (before.runs + after.runs)
    variance = pooled * (1 - pooled) * (1 / before.runs + 1 / after.runs)
    return (after.rate - before.rate) / sqrt(variance) if variance > 0 else 0.0


def chance_of_rise(before: Share | Rate, after: Share | Rate, *, light: bool = False) -> float:
    """Fisher's exact test, one-sided: how often one unchanged rate puts this many or more in `after`.

    `scipy.stats` takes a second to import, so triage and the pattern list ask for the `light` test. It is
    the exact binomial one, which is a little more cautious.
    """
    (cases_before, runs_before), (cases_after, runs_after) = _whole(before), _whole(after)
    if cases_after * runs_before <= cases_before * runs_after:
        return 1.0
    cases, runs = cases_before + cases_after, runs_before + runs_after
    if not cases_before:
        return _least_chance(before, after)
    if light:
        from scipy.special import bdtrc

        return float(bdtrc(cases_after - 1, cases, runs_after / runs))
    from scipy.stats import hypergeom

    return float(hypergeom.sf(cases_after - 1, runs, cases, runs_after))


def share_of_budget(budget: float, comparisons: Iterable[tuple[Share, Share]]) -> float:
    """Tarone's correction: equal shares, but none for a pattern too rare to ever raise an alarm."""
    floors = sorted(_least_chance(before, after) for before, after in comparisons)
    shares = 1
    while shares < len(floors) and floors[shares] <= budget / shares:
        shares += 1
    return budget / shares


def level_after(level: float, looks: int) -> float:
    """Alpha spending: what a test may use of its level when its data could be looked at so many times.

    Close looks see nearly the same data, and a fixed baseline bounds what more runs can add, so the share
    need not fall to nothing. `benchmarks/gate_simulation.py` checks the total.
    """
    return level * (1.0 if looks <= 1 else max(1 / looks**2, _LEAST_SHARE_OF_LEVEL))


def _whole(share: Share | Rate) -> tuple[int, int]:
    return round(share.count if isinstance(share, Rate) else share.cases), round(share.runs)


def _least_chance(before: Share | Rate, after: Share | Rate) -> float:
    """That of the most lopsided split of the cases."""
    (cases_before, runs_before), (cases_after, runs_after) = _whole(before), _whole(after)
    cases = cases_before + cases_after
    most = min(cases, runs_after)
    ways = _log_choose(runs_after, most) + _log_choose(runs_before, cases - most)
    return exp(ways - _log_choose(runs_before + runs_after, cases))


def _log_choose(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)
