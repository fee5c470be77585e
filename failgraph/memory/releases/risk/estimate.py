"""From past runs of more or less similar configs to an expected rate and its interval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from failgraph.memory.releases.history import Counts

CONFIG_SPREAD = 0.03
"""How far a rate moves between configs at distance one, as a share of its greatest possible variance."""
RELEASE_SPREAD = 0.002
"""The same between releases of one config, since code and traffic change too."""
DECAY = 0.85
COVERAGE = 0.9


@dataclass(frozen=True)
class Sample:
    """The runs of one release that are equally like the candidate."""

    team: str
    agent: str
    counts: Counts
    distance: float
    age: int
    """How many releases have come since."""
    has_rates: bool

    @property
    def worth(self) -> float:
        """As so many runs of the candidate. Runs of another config are worth only so much, however many."""
        return 1 / (1 / self.counts.runs + RELEASE_SPREAD + CONFIG_SPREAD * self.distance)


@dataclass(frozen=True)
class Estimate:
    rate: float
    worth: float
    shares: list[float]


def estimate(pattern_id: str, samples: Sequence[Sample]) -> Estimate:
    """`samples` are the closest first. Each counts for less, so that many distant ones cannot outvote it."""
    nearest = min(sample.distance for sample in samples)
    weights = [
        sample.worth * DECAY**rank * _closeness(sample.distance, nearest)
        for rank, sample in enumerate(samples)
    ]
    total = sum(weights)
    shares = [weight / total for weight in weights]
    rates = (sample.counts.patterns[pattern_id] / sample.counts.runs for sample in samples)
    rate = sum(share * rate for share, rate in zip(shares, rates, strict=True))
    return Estimate(min(rate, 1.0), 1 / (1 / total + CONFIG_SPREAD * nearest), shares)


def _closeness(distance: float, nearest: float) -> float:
    return 1 / (1 + 4 * (distance - nearest))


def interval(guess: Estimate, runs: int) -> tuple[float, float]:
    """Where the rate seen in the next `runs` runs should fall: a beta-binomial with Jeffreys' prior."""
    from scipy.special import betaln

    counts = np.arange(runs + 1)
    hits, misses = guess.rate * guess.worth + 0.5, (1 - guess.rate) * guess.worth + 0.5
    logs = betaln(counts + hits, runs - counts + misses) - betaln(counts + 1, runs - counts + 1)
    cumulative = np.cumsum(np.exp(logs - logs.max()))
    tail = (1 - COVERAGE) / 2
    low, high = np.searchsorted(cumulative / cumulative[-1], [tail, 1 - tail]) / runs
    return min(float(low), guess.rate), max(float(high), guess.rate)
