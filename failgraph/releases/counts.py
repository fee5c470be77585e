"""What was counted of some runs, and the failure rate that follows when outcomes are missing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt
from typing import NamedTuple

from failgraph.graph_schema.nodes import RateCounter, Sums, Tally, TaskTally
from failgraph.releases.rates import Rate, Share, wilson_interval

Failures = str | frozenset[str]
"""Those of the pattern with this id, or all but those of these patterns."""
ALL: Failures = frozenset()

TOLERATED_PENDING = 0.1
FEWEST_OUTCOMES = 10
"""An estimate from fewer would mislead."""
FEWEST_OF_EACH = 5
"""Passed and failed runs that it takes to measure the detector."""
UNLIKE_SAMPLE = 4.0
"""In standard errors. Outcomes that score so far from the other runs are corrected, and no surer."""
MOST_EXPLAINED = 0.8
"""The detector is never credited with more of the variance: a few outcomes can miss its rare errors."""


@dataclass
class Tasks:
    """The trials of one release that have an outcome, by task."""

    trials: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    patterns: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    tallies: list[TaskTally] = field(default_factory=list)
    is_sample: bool = False

    def add(self, tally: TaskTally, pattern_of_cause: Mapping[str, str]) -> None:
        self.tallies.append(tally)
        failed = tally.failed - tally.inferred
        if tally.passed or failed:
            self.trials[tally.task] += tally.passed + failed
        if failed:
            self.failed[tally.task] += failed
            for cause_id, seen in tally.causes.items():
                if pattern_id := pattern_of_cause.get(cause_id):
                    self.patterns[pattern_id][tally.task] += seen.runs - seen.inferred

    def having(self, failures: Failures) -> Counter[str]:
        if isinstance(failures, str):
            return self.patterns.get(failures) or Counter()
        left = self.failed
        for pattern_id in failures & self.patterns.keys():
            left = left - self.patterns[pattern_id]
        return left


@dataclass(eq=False)
class Counts:
    """The runs of one release, of one config within it, or of some days."""

    release: str
    runs: int = 0
    passed: int = 0
    failed: int = 0
    inferred: int = 0
    pending: int = 0
    unexplained: int = 0
    batches: int = 0
    patterns: Counter[str] = field(default_factory=Counter)
    sure: Counter[str] = field(default_factory=Counter)
    inferred_patterns: Counter[str] = field(default_factory=Counter)
    counters: list[RateCounter] = field(default_factory=list)
    tasks: Tasks = field(default_factory=Tasks)

    @property
    def tallies(self) -> list[Tally]:
        return [counter for counter in self.counters if isinstance(counter, Tally)]

    @property
    def evidence(self) -> int:
        """Grows with each run and each outcome."""
        return self.runs + self.passed + self.failed - self.inferred

    @property
    def has_rates(self) -> bool:
        """False when only failures were sent, since they are a share of an unknown whole."""
        return self.failed - self.inferred < self.runs

    @property
    def is_settled(self) -> bool:
        """Undiagnosed runs make a release look better than it is, but a live one always has a few."""
        return self.pending <= max(TOLERATED_PENDING * self.failed, 1)

    @cached_property
    def repeats(self) -> int:
        """Over the runs with an outcome, the other trials of each one's task."""
        trials = self.tasks.trials
        repeats = sum(number * (number - 1) for number in trials.values())
        labelled = self.passed + self.failed - self.inferred
        return repeats * labelled // trials.total() if repeats and self.tasks.is_sample else repeats

    def add(self, counter: RateCounter, pattern_of_cause: Mapping[str, str]) -> None:
        self.counters.append(counter)
        self.runs += counter.runs
        self.passed += counter.passed
        self.failed += counter.failed
        self.inferred += counter.inferred
        self.pending += counter.pending
        self.unexplained += counter.unexplained
        # One write may reach several tallies.
        self.batches = max(self.batches, counter.batches)
        patterns = self.patterns
        for cause_id, seen in counter.causes.items():
            if pattern_id := pattern_of_cause.get(cause_id):
                patterns[pattern_id] = patterns.get(pattern_id, 0) + seen.runs
                if seen.sure:
                    self.sure[pattern_id] += seen.sure
                if seen.inferred:
                    self.inferred_patterns[pattern_id] += seen.inferred


class Moments(NamedTuple):
    runs: int = 0
    total: int = 0
    squares: int = 0

    @classmethod
    def of(cls, parts: Iterable["Sums | Moments | None"]) -> "Moments":
        return cls(
            *map(sum, zip(*((each.runs, each.total, each.squares) for each in parts if each), strict=True))
        )

    @property
    def mean(self) -> float:
        return self.total / self.runs if self.runs else 0.0

    @property
    def variance(self) -> float:
        return (self.squares * self.runs - self.total**2) / self.runs**2 if self.runs else 0.0


class Estimate(NamedTuple):
    rate: float
    worth: float
    """As so many runs with an outcome."""
    outcomes: int
    """Those that it rests on."""


class Pool:
    """The runs of some releases, taken together."""

    def __init__(self, releases: Iterable[Counts]) -> None:
        self.releases = list(releases)
        self.runs = self.passed = self.failed = repeats = 0
        for counts in self.releases:
            self.runs += counts.runs
            self.passed += counts.passed
            self.failed += counts.failed - counts.inferred
            repeats += counts.repeats
        self.labelled = self.passed + self.failed
        self.unlabelled = self.runs - self.labelled
        self.coverage = self.labelled / self.runs if self.runs else 0.0
        # Trials of one task may all end alike, so together they count as one run.
        self._weight = self.labelled / (self.labelled + repeats) if repeats else 1.0

    @property
    def tallies(self) -> list[Tally]:
        return [tally for counts in self.releases for tally in counts.tallies]

    def seen(self, failures: Failures) -> int:
        if isinstance(failures, str):
            return sum(counts.patterns.get(failures, 0) for counts in self.releases)
        return sum(counts.failed for counts in self.releases) - sum(map(self.seen, failures))

    def inferred(self, failures: Failures) -> int:
        if not self.unlabelled:
            return 0
        if isinstance(failures, str):
            return sum(counts.inferred_patterns.get(failures, 0) for counts in self.releases)
        return sum(counts.inferred for counts in self.releases) - sum(map(self.inferred, failures))

    def confirmed(self, failures: Failures) -> int:
        return self.seen(failures) - self.inferred(failures)

    def share(self, cases: float, runs: float | None = None) -> Share:
        return Share(cases * self._weight, (self.runs if runs is None else runs) * self._weight)

    def estimated(self, failures: Failures, overall: Estimate) -> Share:
        """The failures that nobody saw are taken to be like those that were confirmed."""
        if not self.unlabelled:
            return self.share(self.seen(failures))
        part = self.confirmed(failures) / self.failed if self.failed else 0.0
        # The detector tells that a run failed, and not how.
        worth = min(overall.worth, overall.outcomes) if isinstance(failures, str) else overall.worth
        return self.share(overall.rate * part * worth, worth)

    def rate(self, failures: Failures = ALL) -> Rate:
        confirmed, estimate = self.confirmed(failures), self.estimate
        if estimate and (not self.unlabelled or estimate.outcomes >= FEWEST_OUTCOMES):
            share = self.estimated(failures, estimate)
            guess, interval = share.rate, wilson_interval(share.rate, share.runs)
        else:
            least, most = self.share(confirmed), self.share(confirmed + self.unlabelled)
            guess = None
            interval = [wilson_interval(least.rate, least.runs)[0], wilson_interval(most.rate, most.runs)[1]]
        return Rate(
            count=self.seen(failures),
            runs=self.runs,
            inferred=self.inferred(failures),
            coverage=self.coverage,
            estimate=guess,
            interval=interval,
        )

    @cached_property
    def reviews(self) -> Counter[str]:
        return sum((Counter(each.reviews) for counts in self.releases for each in counts.counters), Counter())

    @property
    def reported(self) -> tuple[int, int]:
        """The passes and the failures that came from outside the review queue."""
        reviews = self.reviews
        return (
            self.passed - reviews["sampled_success"] - reviews["chosen_success"],
            self.failed - reviews["sampled_failure"] - reviews["chosen_failure"],
        )

    @property
    def sampled(self) -> int:
        return self.reviews["sampled_success"] + self.reviews["sampled_failure"]

    def scores(self, *groups: str) -> Moments:
        counters = (counter for counts in self.releases for counter in counts.counters)
        return Moments.of(counter.scores.get(group) for counter in counters for group in groups)

    @cached_property
    def unbiased_estimate(self) -> Estimate | None:
        """One that holds whichever runs had their outcome reported: from all, or from a random sample."""
        if not self.unlabelled:
            return Estimate(self.failed / self.runs, self.runs, self.runs) if self.runs else None
        if self.sampled < FEWEST_OUTCOMES:
            return None
        return self._estimate(self.reviews["sampled_success"], self.reviews["sampled_failure"], "sampled_")

    @cached_property
    def estimate(self) -> Estimate | None:
        """It takes reported outcomes for a random sample, unless a real one says otherwise."""
        unbiased = self.unbiased_estimate
        if not self.unlabelled or not self.reported[0]:
            return unbiased
        passed, failed = self.reported
        assumed = self._estimate(
            passed + self.reviews["sampled_success"], failed + self.reviews["sampled_failure"], "", "sampled_"
        )
        error = sqrt(assumed.rate * (1 - assumed.rate) / unbiased.worth) if unbiased else 0.0
        return unbiased if unbiased and abs(unbiased.rate - assumed.rate) > 2 * error else assumed

    def _estimate(self, passed: int, failed: int, *sources: str) -> Estimate:
        """From a sample that stands for the runs without an outcome. The other runs count as they are."""
        sample = passed + failed
        stratum, known = sample + self.unlabelled, self.failed - failed
        rate, worth = self._prediction_powered(passed, failed, sources)
        smoothed = (rate * sample + 1) / (sample + 2)
        overall = (known + stratum * smoothed) / self.runs
        unseen = (stratum / self.runs) ** 2 * smoothed * (1 - smoothed) * (1 / worth - 1 / stratum)
        return Estimate(
            (known + stratum * rate) / self.runs,
            1 / (1 / self.runs + unseen / (overall * (1 - overall))),
            sample,
        )

    def _prediction_powered(self, passed: int, failed: int, sources: Iterable[str]) -> tuple[float, float]:
        """The rate in a sample and the unlabelled runs together, and how many outcomes that is worth.

        This is prediction-powered inference with a tuned weight: the detector's mean score on all the runs,
        corrected by its error on the sample. A useless detector gets no weight, and the sample's rate stands.
        """
        sample, rate = passed + failed, failed / (passed + failed)
        on_passed = self.scores(*(f"{source}success" for source in sources))
        on_failed = self.scores(*(f"{source}failure" for source in sources))
        labelled, unlabelled = Moments.of([on_passed, on_failed]), self.scores("unknown")
        scored = labelled.runs >= 0.9 * sample and unlabelled.runs >= 0.9 * self.unlabelled
        separation = on_failed.mean - on_passed.mean
        if not scored or min(on_passed.runs, on_failed.runs) < FEWEST_OF_EACH or separation <= 0:
            return rate, sample
        stratum = sample + self.unlabelled
        slope = rate * (1 - rate) * separation / labelled.variance
        shift = self.unlabelled / stratum * (unlabelled.mean - labelled.mean)
        unexplained = 1 - min(slope * separation, MOST_EXPLAINED)
        if shift**2 * sample > UNLIKE_SAMPLE**2 * labelled.variance:
            unexplained = 1.0
        doubt = unexplained * ((1 + shift**2 / labelled.variance) / sample - 1 / stratum) + 1 / stratum
        least, most = failed / stratum, (failed + self.unlabelled) / stratum
        return min(max(rate + slope * shift, least), most), 1 / doubt
