"""From past runs of more or less similar configs to an expected rate and its interval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from failgraph.memory.releases.history import Counts

CONFIG_SPREAD = 0.03
"""How far a rate moves between configs at distance one, as a share of its greatest possible variance."""
RELEASE_SPREAD = 0.002
"""The same between releases of one config, since code and traffic change too."""
NEAR = 0.25
"""A config at this distance counts half as much as the same config does."""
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
    """What all its samples together are worth."""
    nearest: float
    shares: list[float]


def estimate(pattern_id: str, samples: Sequence[Sample]) -> Estimate:
    """`samples` are the closest first. Each counts for less, so that many distant ones cannot outvote it."""
    nearest = min(sample.distance for sample in samples)
    weights = [
        sample.worth * DECAY**rank * (nearest + NEAR) / (sample.distance + NEAR)
        for rank, sample in enumerate(samples)
    ]
    worth = sum(weights)
    shares = [weight / worth for weight in weights]
    rates = (sample.counts.patterns[pattern_id] / sample.counts.runs for sample in samples)
    rate = sum(share * rate for share, rate in zip(shares, rates, strict=True))
    return Estimate(min(rate, 1.0), worth, nearest, shares)


def interval(guess: Estimate, runs: int) -> tuple[float, float]:
    """Where the rate seen in the next `runs` runs should fall, by a beta-binomial."""
    from scipy.special import betaln

    # Jeffreys' prior keeps room for a pattern never seen, and an untried config adds a doubt of its own.
    mean = (guess.rate * guess.worth + 0.5) / (guess.worth + 1)
    certainty = 1 / (1 / (guess.worth + 1) + CONFIG_SPREAD * guess.nearest)
    hits, misses = mean * certainty, (1 - mean) * certainty
    counts = np.arange(runs + 1)
    logs = betaln(counts + hits, runs - counts + misses) - betaln(counts + 1, runs - counts + 1)
    cumulative = np.cumsum(np.exp(logs - logs.max()))
    tail = (1 - COVERAGE) / 2
    low, high = np.searchsorted(cumulative / cumulative[-1], [tail, 1 - tail]) / runs
    return min(float(low), guess.rate), max(float(high), guess.rate)
