"""The intervals and tests that Failgraph uses. Every test is one-sided: is the second rate the higher?"""

from collections.abc import Iterable, Sequence
from math import exp, lgamma, log, sqrt, tanh
from statistics import NormalDist, fmean
from typing import NamedTuple

_NORMAL = NormalDist()
_STEPS = 12
"""The paired test rounds each task's rate to twelfths."""
_MOST_CONVOLVED = 200
_ODDS_RATIOS = (1.15, 1.5, 2.5, 5, 12, 50)


class Share(NamedTuple):
    """So many cases in so many independent runs. Neither need be a whole number."""

    cases: float
    runs: float

    @property
    def rate(self) -> float:
        return self.cases / self.runs if self.runs else 0.0


class Interval(NamedTuple):
    low: float
    high: float


class Moments(NamedTuple):
    """Enough of some values for their mean and variance."""

    runs: float = 0
    total: float = 0
    squares: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.runs if self.runs else 0.0

    @property
    def squared_error(self) -> float:
        """Of the mean."""
        return max(self.squares / self.runs - self.mean**2, 0) / max(self.runs - 1, 1)


def total(shares: Iterable[Share]) -> Share:
    return Share(*map(sum, zip(Share(0, 0), *shares, strict=True)))


def _z(confidence: float) -> float:
    return _NORMAL.inv_cdf((1 + confidence) / 2)


def interval(share: Share, confidence: float = 0.9) -> Interval:
    """Wilson's."""
    if not share.runs:
        return Interval(0.0, 1.0)
    rate, doubt = min(share.rate, 1.0), _z(confidence) ** 2 / share.runs
    centre, half = rate + doubt / 2, sqrt(doubt * (rate * (1 - rate) + doubt / 4))
    low, high = (centre - half) / (1 + doubt), (centre + half) / (1 + doubt)
    return Interval(min(max(low, 0.0), rate), max(min(high, 1.0), rate))


def clustered(groups: Sequence[Share]) -> Share:
    """The trials of some tasks, as the independent runs that the spread between tasks makes them worth."""
    groups = [group for group in groups if group.runs]
    whole = total(groups)
    rate, worth = whole.rate, float(len(groups))
    if len(groups) > 1 and 0 < rate < 1:
        squares = sum((group.cases - rate * group.runs) ** 2 for group in groups)
        spread = squares * len(groups) / (len(groups) - 1) / whole.runs**2
        worth = min(rate * (1 - rate) / spread, whole.runs) if spread else whole.runs
    return Share(rate * worth, worth)


def difference(before: Share, after: Share, confidence: float = 0.9) -> Interval:
    """Newcombe's interval for the second rate less the first."""
    old, new = interval(before, confidence), interval(after, confidence)
    change = after.rate - before.rate
    return Interval(
        change - sqrt((after.rate - new.low) ** 2 + (old.high - before.rate) ** 2),
        change + sqrt((new.high - after.rate) ** 2 + (before.rate - old.low) ** 2),
    )


def paired_difference(changes: Sequence[float], confidence: float = 0.9) -> Interval:
    """For the mean of each task's change. As Bonett and Price do, it adds one that broke and one mended."""
    padded, mean = [*changes, 1.0, -1.0], fmean(changes)
    centre = fmean(padded)
    half = _z(confidence) * sqrt(sum((change - centre) ** 2 for change in padded)) / len(padded)
    return Interval(min(max(centre - half, -1.0), mean), max(min(centre + half, 1.0), mean))


def difference_from_odds(before: Share, after: Share, confidence: float = 0.9) -> Interval:
    """The widest difference that the odds ratio allows. A bias that both samples share cancels out of it."""
    cells = [cell + 0.5 for share in (before, after) for cell in (share.cases, share.runs - share.cases)]
    centre = log(cells[2] / cells[3]) - log(cells[0] / cells[1])
    half = _z(confidence) * sqrt(sum(1 / cell for cell in cells))
    return Interval(min(tanh((centre - half) / 4), 0.0), max(tanh((centre + half) / 4), 0.0))


def z_score(before: Share, after: Share) -> float:
    """How many standard errors the rate has risen by."""
    if not before.runs or not after.runs:
        return 0.0
    pooled = (before.cases + after.cases) / (before.runs + after.runs)
    spread = pooled * (1 - pooled) * (1 / before.runs + 1 / after.runs)
    return (after.rate - before.rate) / sqrt(spread) if spread > 0 else 0.0


def fisher(before: Share, after: Share) -> float:
    """Fisher's exact p-value, or 1 where the rate did not rise. It holds for one look at the data.

    The tail is summed here because importing `scipy.stats` takes a second, which every command would pay.
    """
    old, runs_before, new, runs_after = map(round, (*before, *after))
    if new * runs_before <= old * runs_after:
        return 1.0
    tail, term = 0.0, _split(new, runs_after, old, runs_before)
    while term > tail * 1e-12:
        tail += term
        term *= (runs_after - new) * old / ((new + 1) * (runs_before - old + 1))
        new, old = new + 1, old - 1
    return min(tail, 1.0)


def stratified_fisher(pairs: Iterable[tuple[Share, Share]]) -> float:
    """Fisher's test within groups, such as the cases of a replay, of the total of the second shares."""
    import numpy

    chances, observed = numpy.ones(1), 0
    for before, after in pairs:
        old, runs_before, new, runs_after = map(round, (*before, *after))
        splits = [_split(own, runs_after, old + new - own, runs_before) for own in range(old + new + 1)]
        chances, observed = numpy.convolve(chances, splits), observed + new
    return min(float(chances[observed:].sum()), 1.0)


def paired_test(rows: Iterable[Sequence[float]]) -> float:
    """A permutation test. Each row is a task's rates, and its last could be any of them if nothing changed.

    For two rates of one trial each, this is McNemar's exact test.
    """
    import numpy

    steps = [[round(_STEPS * rate) for rate in row] for row in rows if min(row) < max(row)]
    observed, expected = sum(row[-1] for row in steps), sum(map(fmean, steps))
    if observed <= expected:
        return 1.0
    if len(steps) > _MOST_CONVOLVED:
        spread = sum(fmean(step**2 for step in row) - fmean(row) ** 2 for row in steps)
        return _NORMAL.cdf((expected - observed + _STEPS / 2) / sqrt(spread))
    chances = numpy.ones(1)
    for row in steps:
        chances = numpy.convolve(chances, numpy.bincount(row) / len(row))
    return float(chances[observed:].sum())


def e_value(before: Share, after: Share) -> float:
    """Evidence of a rise that may be read after every run: chance ever takes it to 20 one time in 20 at most.

    It is the likelihood ratio of Turner, Ly and Grünwald (arXiv 2106.02693), averaged over some sizes of
    a rise. The null takes its most favourable common rate, so the order of the runs does not matter.
    """
    if z_score(before, after) < 2:  # too little for any level in use
        return 0.0
    import numpy

    rise, part = (grid.ravel() for grid in numpy.meshgrid(numpy.log(_ODDS_RATIOS), numpy.linspace(0, 1, 5)))
    low, high = 0.0, 1.0
    for _ in range(4):  # the ratio is convex in the common rate, so each round closes in on its least
        rates = numpy.linspace(low, high, 33)
        logs = sum(
            cases * shift - runs * numpy.log1p(rates[:, None] * numpy.expm1(shift))
            for (cases, runs), shift in ((before, -part * rise), (after, (1 - part) * rise))
        )
        ratios = numpy.logaddexp.reduce(logs, axis=1)
        least = int(ratios.argmin())
        low, high = rates[max(least - 1, 0)], rates[min(least + 1, 32)]
    return exp(min(ratios[least], 700)) / len(rise)


def anytime(before: Share, after: Share) -> float:
    """The e-value as a p-value, to stand in for `fisher` where runs are watched as they arrive."""
    return 1 / max(e_value(before, after), 1.0)


def welch(before: Moments, after: Moments) -> float:
    """The p-value of a rise in the mean, by the normal approximation."""
    error = sqrt(before.squared_error + after.squared_error)
    return _NORMAL.cdf((before.mean - after.mean) / error) if error else float(after.mean <= before.mean)


def shared_level(level: float, pairs: Iterable[tuple[Share, Share]]) -> float:
    """Tarone's correction: equal parts of the level, but none for a pair too rare to ever reach its part."""
    floors = []
    for before, after in pairs:
        cases = round(before.cases) + round(after.cases)
        most = min(cases, round(after.runs))
        floors.append(_split(most, round(after.runs), cases - most, round(before.runs)))
    floors.sort()
    parts = 1
    while parts < len(floors) and floors[parts] <= level / parts:
        parts += 1
    return level / parts


def _split(cases: int, runs: int, other_cases: int, other_runs: int) -> float:
    """The chance that so many of all the cases fall among the first runs."""
    if cases > runs or other_cases > other_runs:
        return 0.0
    ways = _log_choose(runs, cases) + _log_choose(other_runs, other_cases)
    return exp(ways - _log_choose(runs + other_runs, cases + other_cases))


def _log_choose(items: int, chosen: int) -> float:
    return lgamma(items + 1) - lgamma(chosen + 1) - lgamma(items - chosen + 1)
