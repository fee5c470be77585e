"""Measure the errors of the gate, the alerts, the ledger and the rate's interval on simulated releases.

    python -m benchmarks.gate_simulation [--trials 400] [--seed 1] [--sizes]

Each run fails in at most one of 30 patterns. Three unchanged releases come before the one under test. Of the
runs with no outcome, a third of the failed ones and 2% of the others are held to have failed.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlogy

from failgraph.releases.counts import Counts, Trials
from failgraph.releases.gate import OVERALL_LEVEL, Gate, Limits, judge
from failgraph.releases.history import History
from failgraph.releases.ledger import PatternFixes
from failgraph.statistics import anytime
from failgraph.storage.models import FixNode

Numbers = np.ndarray
Coverage = tuple[float, float]
"""The shares of the failed and of the passed runs that get an outcome."""

NAMES = [f"pattern-{number}" for number in range(30)]
WEIGHTS = np.array([*np.geomspace(0.002, 0.04, 29), 0.1])
WATCHED, PASSED = NAMES[-1], len(NAMES)
FAILURE_RATES = (0.1, 0.45)
"""The histories alternate between these."""
SIZES = (5, 20, 50, 200, 600)


@dataclass(frozen=True)
class Scenario:
    name: str
    coverage: Coverage = (1, 1)
    earlier_coverage: Coverage | None = None
    """Where the earlier releases' differs."""
    trials: int = 1
    """Of each task. Each ends as its task does four times in five."""
    same_tasks: bool = False
    reviewed: int = 0
    """Runs without an outcome that a person then labels, picked at random."""


COMPLETE = Scenario("Outcomes on every run")
SCENARIOS = (
    COMPLETE,
    Scenario("On 20%", (0.2, 0.2)),
    Scenario("On 20%, after releases with all", (0.2, 0.2), (1, 1)),
    Scenario("On none", (0, 0)),
    Scenario("On none, after releases with all", (0, 0), (1, 1)),
    Scenario("On none, and 60 runs reviewed", (0, 0), (1, 1), reviewed=60),
    Scenario("On 60% of failed and 10% of passed runs", (0.6, 0.1)),
    Scenario("The same, after releases with all", (0.6, 0.1), (1, 1)),
    Scenario("On 30% of failed runs alone", (0.3, 0)),
    Scenario("On a third of passed runs alone", (0, 1 / 3)),
    Scenario("On passed runs alone, after releases with all", (0, 1), (1, 1)),
    Scenario("Four trials of the same tasks", trials=4, same_tasks=True),
    Scenario("Four trials of new tasks", trials=4),
)


@dataclass
class Runs:
    """One release's, as columns."""

    name: str
    pattern: Numbers
    labelled: Numbers
    sampled: Numbers
    inferred: Numbers
    """The pattern that a run with no outcome is held to have, or PASSED."""
    tasks: list[str]

    def counts(self, first: int | None = None) -> Counts:
        pattern, labelled, sampled = self.pattern[:first], self.labelled[:first], self.sampled[:first]
        confirmed, inferred = _by_name(pattern[labelled]), _by_name(self.inferred[:first])
        found = int((sampled & (pattern != PASSED)).sum())
        counts = Counts(
            self.name,
            runs=len(pattern),
            passed=int(labelled.sum()) - confirmed.total(),
            failed=confirmed.total(),
            inferred=inferred.total(),
            patterns=confirmed + inferred,
            inferred_patterns=inferred,
            sure=confirmed,
            reviews=Counter(sampled_failure=found, sampled_success=int(sampled.sum()) - found),
        )
        for task, own in zip(self.tasks, np.split(pattern, range(4, len(pattern), 4)), strict=False):
            failed = Counter(NAMES[number] for number in own.tolist() if number != PASSED)
            counts.tasks[task] = [Trials(len(own), failed.total(), failed)]
        return counts

    def running_totals(self) -> tuple[Numbers, Numbers]:
        """After each run, the cases and the runs of every share that the alerts test."""
        cases, runs = [], []
        for pattern, among in (
            (np.where(self.labelled, self.pattern, PASSED), True),
            (self.inferred, ~self.labelled),
        ):
            each = pattern[:, None] == np.arange(PASSED)
            cases.append(np.column_stack([each, each.any(axis=1)]).cumsum(axis=0))
            runs.append(
                np.broadcast_to(np.broadcast_to(among, len(pattern)).cumsum()[:, None], cases[-1].shape)
            )
        return np.hstack(cases), np.hstack(runs)


def _by_name(patterns: Numbers) -> Counter[str]:
    return Counter(
        {name: runs for name, runs in zip(NAMES, np.bincount(patterns).tolist(), strict=False) if runs}
    )


def draw(random: np.random.Generator, scenario: Scenario, runs: int, rates: list[Numbers]) -> list[Runs]:
    """A release for each of these rows of the patterns' rates."""
    tasks, releases = max(runs // scenario.trials, 1), []
    luck, size = random.random(tasks), tasks * scenario.trials
    for number, own in enumerate(rates):
        is_last = number == len(rates) - 1
        # A task keeps its luck in most releases, so some tasks are hard and some are flaky.
        luck = np.where(random.random(tasks) < 0.7 * scenario.same_tasks, luck, random.random(tasks))
        drawn = np.where(random.random(size) < 0.8, np.repeat(luck, scenario.trials), random.random(size))
        pattern = np.searchsorted(np.cumsum(own), drawn)
        failed = pattern != PASSED
        coverage = scenario.coverage if is_last else scenario.earlier_coverage or scenario.coverage
        labelled, sampled = random.random(size) < np.where(failed, *coverage), np.zeros(size, bool)
        sampled[random.permutation(np.flatnonzero(~labelled))[: scenario.reviewed * is_last]] = True
        flagged = ~(labelled | sampled) & (random.random(size) < np.where(failed, 1 / 3, 0.02))
        inferred = np.where(flagged, np.where(failed, pattern, random.integers(PASSED, size=size)), PASSED)
        prefix = "" if scenario.same_tasks else f"{number}-"
        names = [f"{prefix}{task}" for task in range(tasks)] if scenario.trials > 1 else []
        releases.append(Runs(f"1.{number}", pattern, labelled | sampled, sampled, inferred, names))
    return releases


def spread(rate: float) -> Numbers:
    return rate * WEIGHTS / WEIGHTS.sum()


def gates(
    scenario: Scenario, runs: int, rise: float, trials: int, seed: int
) -> Iterator[tuple[Gate, list[Runs]]]:
    """A rise is spread over all the patterns, so that none of them gives it away."""
    random = np.random.default_rng([seed, runs])
    for rate in np.resize(FAILURE_RATES, trials):
        releases = draw(random, scenario, runs, [spread(rate)] * 3 + [spread(rate + rise)])
        history = _history([release.counts() for release in releases])
        yield judge(history, releases[-1].name, "", Limits(min_runs=min(runs, 20))), releases


def _history(releases: list[Counts]) -> History:
    return History(
        "team", "agent", {each.name: {"": each} for each in releases}, [each.name for each in releases]
    )


def verdicts(scenario: Scenario, runs: int, rise: float, trials: int, seed: int) -> Counter[str]:
    return Counter(gate.verdict for gate, _ in gates(scenario, runs, rise, trials, seed))


def raises_alert(gate: Gate, releases: list[Runs]) -> bool:
    """Whether the watched gate fails after any run.

    No e-value exceeds the likelihood ratio, so the gate runs only where a failure has made one large enough.
    """
    *earlier, last = releases
    in_baseline = {counts.name for counts in gate.baseline_releases}
    totals = [each.running_totals() for each in earlier if each.name in in_baseline]
    old = [sum(pair[side][-1] for pair in totals) for side in (0, 1)]
    new = last.running_totals()
    ratio = _fit(*old) + _fit(*new) - _fit(old[0] + new[0], old[1] + new[1])
    rose = (new[0] * old[1] > old[0] * new[1]) & (np.diff(new[0], axis=0, prepend=0) > 0)
    large = (rose & (ratio >= -np.log(OVERALL_LEVEL))).any(axis=1)
    looks = np.flatnonzero(large | (last.sampled & (last.pattern != PASSED))) + 1
    return any(replace(gate, counts=last.counts(look), test=anytime).verdict == "fail" for look in looks)


def _fit(cases: Numbers, runs: Numbers) -> Numbers:
    return xlogy(cases, cases) + xlogy(runs - cases, runs - cases) - xlogy(runs, runs)


def fix_holds(scenario: Scenario, after: float, trials: int, seed: int) -> float:
    """How often the fix of a pattern in 10% of the runs is called held, at any of 20 looks at 200 runs."""
    random, held = np.random.default_rng(seed), 0
    for _ in range(trials):
        *earlier, last = draw(random, scenario, 200, [WEIGHTS] * 3 + [np.array([*WEIGHTS[:-1], after])])
        before = [release.counts() for release in earlier]
        history = _history([*before, Counts(last.name)])
        history.fixes = [
            FixNode(
                id="f",
                team="",
                agent="",
                pattern_id=WATCHED,
                release=last.name,
                release_id="",
                description="",
            )
        ]
        (evidence,) = PatternFixes(history, WATCHED, before).fixes
        held += any(evidence.is_shown_by([last.counts(look)]) for look in range(10, 201, 10))
    return held / trials


def interval_holds(scenario: Scenario, reviews: int, trials: int, seed: int) -> float:
    random, held = np.random.default_rng([seed, reviews]), 0
    for rate in random.uniform(0.05, 0.6, trials):
        (release,) = draw(random, replace(scenario, reviewed=reviews), 200, [spread(rate)])
        low, high = release.counts().rate().interval
        held += low <= rate <= high
    return held / trials


def print_scenarios(trials: int, seed: int) -> None:
    print(
        "| Outcomes | Unchanged fails, 60 / 200 runs | 15 points worse passes, worst of 5 to 600 runs "
        "| Unchanged passes, 200 runs | Alerts on unchanged | Interval holds, 10 / 20 / 50 reviews "
        "| Useless / real fix held |\n|---|---|---|---|---|---|---|"
    )
    for scenario in SCENARIOS:
        unchanged = Counter[str]()
        for gate, releases in gates(scenario, 200, 0, trials, seed):
            unchanged.update([gate.verdict, *["alert"] * raises_alert(gate, releases)])
        cells = [
            [verdicts(scenario, 60, 0, trials, seed)["fail"] / trials, unchanged["fail"] / trials],
            [
                max(verdicts(scenario, runs, 0.15, trials // 2, seed)["pass"] for runs in SIZES)
                / (trials // 2)
            ],
            [unchanged["pass"] / trials],
            [unchanged["alert"] / trials],
            [interval_holds(scenario, reviews, 4 * trials, seed) for reviews in (10, 20, 50)],
            [fix_holds(scenario, after, trials // 4, seed) for after in (0.1, 0)],
        ]
        row = (" / ".join(f"{share:.1%}" for share in cell) for cell in cells)
        print(f"| {scenario.name} | {' | '.join(row)} |", flush=True)


def print_sizes(trials: int, seed: int) -> None:
    print("| Runs a release | Unchanged passes | 15 points worse fails |\n|---|---|---|")
    for runs in (20, 50, 100, 200, 400):
        same, worse = (verdicts(COMPLETE, runs, rise, trials, seed) for rise in (0, 0.15))
        print(f"| {runs} | {same['pass'] / trials:.0%} | {worse['fail'] / trials:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--sizes", action="store_true", help="show what each size of release can decide instead"
    )
    options = parser.parse_args()
    (print_sizes if options.sizes else print_scenarios)(max(options.trials, 4), options.seed)


if __name__ == "__main__":
    main()
