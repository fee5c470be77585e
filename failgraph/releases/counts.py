"""What was counted of some runs, and the failure rate that follows from it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from operator import add
from typing import Literal, NamedTuple

from pydantic import computed_field

from failgraph import statistics
from failgraph.graph_schema import Record, percent
from failgraph.statistics import Moments, Share, z_score

Failures = str | frozenset[str]
"""Those of the pattern with this id, or all but those of these patterns."""
ALL: Failures = frozenset()
Basis = Literal["outcomes", "sample", "readings", "reported"]

NEARLY_ALL = 0.95
SMALLEST_SAMPLE = 10
FEWEST_OF_EACH = 5
"""Reported passes, and failures, that it takes to believe that both get reported."""
CLEARLY = 2.0
"""In standard errors."""
TOLERATED_PENDING = 0.1
RECENT_RELEASES = 3
RECENT_RUNS = 100
MOST_RECENT_RELEASES = 10


class Rate(Record):
    count: int
    """The runs in which it was seen, confirmed or inferred."""
    runs: int
    inferred: int
    """Those of the count that have no outcome."""
    coverage: float
    """The share of the runs that have an outcome."""
    estimate: float | None
    """The share of all the runs that have it, seen or not. None when nothing can carry one."""
    basis: Basis | None = None
    """What carries the estimate."""
    interval: list[float]
    """Low and high, at 90%. Without a random sample, it spans all that the missing outcomes allow."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rate(self) -> float:
        """The count over all the runs."""
        return self.count / self.runs if self.runs else 0.0

    @property
    def expected(self) -> float:
        """The estimate, and at least what was seen."""
        return max(self.estimate or 0, self.rate)

    def __str__(self) -> str:
        return f"{percent(self.rate)} ({self.count:,} of {self.runs:,})" + " seen" * (self.coverage < 1)

    def in_full(self) -> str:
        span = " to ".join(map(percent, self.interval))
        if self.coverage == 1:
            return f"{self}, 90% interval {span}"
        truth = "the rest unknown"
        if self.estimate is not None:
            whole = {"reported": "of those with an outcome", "readings": "in all, by an LLM's readings"}
            truth = f"about {percent(self.estimate)} {whole.get(self.basis or '', 'in all')}"
        inferred = f", {self.inferred:,} of them inferred" * bool(self.inferred)
        return f"{self}{inferred}; {truth}, 90% interval {span}; {percent(self.coverage)} have an outcome"


class Trials(NamedTuple):
    """Those of one task in one release that have an outcome."""

    runs: int
    failed: int
    patterns: dict[str, int]
    tools: frozenset[str] = frozenset()

    def rate(self, failures: Failures = ALL) -> float:
        return _having(failures, self.failed, self.patterns) / self.runs


def _having(failures: Failures, total: int, patterns: dict[str, int]) -> int:
    if isinstance(failures, str):
        return patterns.get(failures, 0)
    return total - sum(patterns.get(name, 0) for name in failures)


@dataclass(eq=False)
class Counts:
    """The runs of a release or a day, or of several taken together. Nothing changes it once it is built."""

    name: str = ""
    runs: int = 0
    passed: int = 0
    failed: int = 0
    """By their outcome."""
    inferred: int = 0
    """Runs with no outcome that are held to have failed. Suspected runs are not among them."""
    pending: int = 0
    unexplained: int = 0
    patterns: Counter[str] = field(default_factory=Counter)
    inferred_patterns: Counter[str] = field(default_factory=Counter)
    sure: Counter[str] = field(default_factory=Counter)
    """By pattern, the runs whose diagnosis is beyond reasonable doubt."""
    reviews: Counter[str] = field(default_factory=Counter)
    """As in `sampled_failure`: runs `sampled` or `chosen` for a person, or `read` at random by the LLM."""
    checked: Counter[str] = field(default_factory=Counter)
    unchecked: Counter[str] = field(default_factory=Counter)
    undecided: Counter[str] = field(default_factory=Counter)
    matches: Counter[str] = field(default_factory=Counter)
    """These four are by monitor. Only those that can block the gate are counted."""
    configs: Counter[str] = field(default_factory=Counter)
    models: Counter[str] = field(default_factory=Counter)
    domains: Counter[str] = field(default_factory=Counter)
    environments: Counter[str] = field(default_factory=Counter)
    """With an empty name for none."""
    tools: Counter[str] = field(default_factory=Counter)
    """The runs that called each tool and are not known to have failed."""
    costs: dict[str, Moments] = field(default_factory=dict)
    tasks: dict[str, list[Trials]] = field(default_factory=dict)
    """One entry for each release that tried the task."""
    is_whole: bool = False
    """It ran the tasks of the release before, so its runs are all there were, even if every one failed."""

    @property
    def labelled(self) -> int:
        return self.passed + self.failed

    @property
    def unknown(self) -> int:
        return self.runs - self.labelled

    @property
    def has_rates(self) -> bool:
        """False when only failures were sent, since they are a share of an unknown whole."""
        return self.is_whole or self.failed < self.runs

    @property
    def is_settled(self) -> bool:
        """Undiagnosed runs hide patterns, but a live release always has a few."""
        return self.pending <= max(TOLERATED_PENDING * self.seen(), 1)

    @property
    def is_measured(self) -> bool:
        """Whether its rate holds whichever runs had their outcome reported."""
        return self.basis not in (None, "reported")

    def seen(self, failures: Failures = ALL) -> int:
        return _having(failures, self.failed + self.inferred, self.patterns)

    def confirmed(self, failures: Failures = ALL) -> int:
        return self.seen(failures) - _having(failures, self.inferred, self.inferred_patterns)

    def matched(self, monitor_id: str) -> Share:
        return Share(self.matches[monitor_id], self.checked[monitor_id])

    def reviewed(self, *kinds: str) -> Share:
        passed, failed = (sum(self.reviews[f"{k}_{end}"] for k in kinds) for end in ("success", "failure"))
        return Share(failed, passed + failed)

    @cached_property
    def reported(self) -> Share:
        """The failures among the outcomes that came from outside the review queue."""
        reviewed = self.reviewed("sampled", "chosen")
        return Share(self.failed - reviewed.cases, self.labelled - reviewed.runs)

    @cached_property
    def sample(self) -> Share:
        """A random sample of the runs with no reported outcome. People overrule readings that disagree."""
        people = self.reviewed("sampled")
        overrule = people.runs >= SMALLEST_SAMPLE and abs(z_score(people, self.reviewed("read"))) >= CLEARLY
        return people if overrule else self.reviewed("sampled", "read")

    @cached_property
    def basis(self) -> Basis | None:
        if not self.has_rates:
            return None
        if self.labelled >= NEARLY_ALL * self.runs:
            return "outcomes"
        if self.sample.runs >= SMALLEST_SAMPLE:
            return "sample" if self.sample == self.reviewed("sampled") else "readings"
        failed, outcomes = self.reported
        hides_failures = z_score(self.reported, Share(self.inferred, self.unknown)) >= CLEARLY
        return "reported" if min(failed, outcomes - failed) >= FEWEST_OF_EACH and not hides_failures else None

    @cached_property
    def _weight(self) -> float:
        """Trials of one task tend to end alike, so each is worth less than a run."""
        groups = [each for trials in self.tasks.values() for each in trials]
        if (runs := sum(each.runs for each in groups)) == len(groups):
            return 1.0
        return statistics.clustered([Share(each.failed, each.runs) for each in groups]).runs / runs

    @cached_property
    def failing_tasks(self) -> set[str]:
        return {task for task, trials in self.tasks.items() for each in trials if each.failed}

    def out_of(self, cases: float, runs: float) -> Share:
        return Share(cases * self._weight, runs * self._weight)

    def share(self, failures: Failures = ALL) -> Share:
        """The estimate, with the number of independent runs that it is worth."""
        if self.basis not in ("sample", "readings"):
            return self.out_of(self.confirmed(failures), self.labelled)
        # The sample stands for the runs with no outcome, and every other run for itself.
        rate = (self.failed + self.unknown * self.sample.rate) / self.runs
        cautious = (self.sample.cases + 1) / (self.sample.runs + 2)
        overall = (self.failed + self.unknown * cautious) / self.runs
        drawn_from = self.unknown + self.reviewed("sampled").runs
        doubt = cautious * (1 - cautious) * max(1 / self.sample.runs - 1 / drawn_from, 0)
        worth = 1 / (1 / self.runs + (drawn_from / self.runs) ** 2 * doubt / (overall * (1 - overall)))
        if isinstance(failures, str):
            worth = min(worth, self.reported.runs + self.sample.runs)
        # Failures that nobody saw are taken to be like those that were seen.
        known = self.seen if self.basis == "readings" else self.confirmed
        part = known(failures) / known() if known() else float(not isinstance(failures, str))
        return self.out_of(rate * part * worth, worth)

    def bounds(self, failures: Failures = ALL) -> tuple[Share, Share]:
        """The least and the most that the rate can be, but for chance."""
        if self.basis in ("sample", "readings"):
            # Half a case each way, or the interval of a small sample would miss too often.
            cases, runs = self.share(failures)
            return Share(max(cases - 0.5, 0), runs), Share(min(cases + 0.5, runs), runs)
        confirmed = self.confirmed(failures)
        return self.out_of(confirmed, self.runs), self.out_of(confirmed + self.unknown, self.runs)

    def rate(self, failures: Failures = ALL) -> Rate:
        least, most = map(statistics.interval, self.bounds(failures))
        return Rate(
            count=self.seen(failures),
            runs=self.runs,
            inferred=self.seen(failures) - self.confirmed(failures),
            coverage=self.labelled / self.runs if self.runs else 0.0,
            estimate=self.share(failures).rate if self.basis else None,
            basis=self.basis,
            interval=[least.low, most.high] if self.has_rates else [0.0, 1.0],
        )

    def known_rate(self, failures: Failures = ALL) -> Rate | None:
        return self.rate(failures) if self.has_rates else None

    def match_rate(self, monitor_id: str) -> Rate | None:
        """Among the runs that the monitor has checked."""
        matches, checked = self.matches[monitor_id], self.checked[monitor_id]
        as_failures = Counts(runs=checked, passed=checked - matches, failed=matches, is_whole=checked > 0)
        return as_failures.known_rate()


def pooled(parts: Iterable[Counts], name: str = "") -> Counts:
    total = Counts(name)
    for part in parts:
        for attribute in _SUMS:
            setattr(total, attribute, getattr(total, attribute) + getattr(part, attribute))
        for attribute in _COUNTERS:
            if own := getattr(part, attribute):
                getattr(total, attribute).update(own)
        for measure, cost in part.costs.items():
            so_far = total.costs.get(measure, Moments())
            total.costs[measure] = Moments(*map(add, so_far, cost))
        for task, trials in part.tasks.items():
            total.tasks.setdefault(task, []).extend(trials)
        total.is_whole |= part.is_whole
    return total


_SUMS = [each.name for each in fields(Counts) if each.type is int]
_COUNTERS = [each.name for each in fields(Counts) if each.default_factory is Counter]


def recent(releases: Sequence[Counts]) -> list[Counts]:
    """The last three releases that have rates, and more of them while they hold few runs."""
    found: list[Counts] = []
    for counts in reversed(releases):
        enough = len(found) >= RECENT_RELEASES and sum(each.runs for each in found) >= RECENT_RUNS
        if enough or len(found) == MOST_RECENT_RELEASES:
            break
        if counts.has_rates:
            found.insert(0, counts)
    return found
