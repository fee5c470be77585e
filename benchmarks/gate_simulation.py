"""Measure the gate's false alarms and detections, and the ledger's false comfort, on simulated releases.

    python -m benchmarks.gate_simulation [--trials 400] [--seed 1] [--sizes]

Each run fails in at most one of 30 patterns. Three unchanged releases come before the one under test, which
ships a fix for the watched pattern. A simulated detector scores each run, at an AUROC of about 0.8.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from failgraph.graph_schema.nodes import CauseCount, FixNode, Sums, Tally
from failgraph.releases.counts import Counts
from failgraph.releases.effects import weigh_fixes
from failgraph.releases.gate import Gate, Limits, judge
from failgraph.releases.history import History

WATCHED = "watched"
OTHER_RATES = np.geomspace(0.002, 0.04, 29)
NAMES = [WATCHED, *(f"other-{number}" for number in range(len(OTHER_RATES)))]
PATTERN_OF_CAUSE = {name: name for name in NAMES}
PASSED = len(NAMES)
SEPARATION = 1.2
"""Between the detector's raw scores of failed and passed runs, in standard deviations."""
FLAGGED_ABOVE = NormalDist().inv_cdf(0.95)
RISES = ((0.0, 0.05), (0.01, 0.05), (0.02, 0.06), (0.02, 0.12), (0.05, 0.15), (0.10, 0.20), (0.10, 0.30))
SIZES = (20, 30, 50, 75, 100, 150, 200, 300, 400, 500, 750, 1000, 1500, 2000)

Coverage = tuple[float, float]
"""The shares of the failed and of the passed runs that get an outcome."""


@dataclass(frozen=True)
class Scenario:
    name: str
    coverage: Coverage = (1, 1)
    earlier_coverage: Coverage | None = None
    """Where the earlier releases' differs."""
    trials: int = 1
    """Of each task. They end alike four times in five."""
    same_tasks: bool = False
    asks: int = 1
    """How often the gate and the ledger are asked while the release's runs arrive."""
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
    Scenario("On passed runs alone, after releases with all", (0, 1), (1, 1)),
    Scenario("Four trials of the same tasks", trials=4, same_tasks=True),
    Scenario("Four trials of new tasks", trials=4),
    Scenario("Asked 20 times as runs arrive", asks=20),
    Scenario("Asked 4 times as runs arrive", asks=4),
)


@dataclass
class Runs:
    """One release's, as columns."""

    name: str
    pattern: np.ndarray
    labelled: np.ndarray
    sampled: np.ndarray
    score: np.ndarray
    flagged: np.ndarray
    guess: np.ndarray
    """The pattern that a flagged run is put in: its own, or any for one that passed."""
    tasks: list[str]

    def counts(self, first: int | None = None, batches: int = 1) -> Counts:
        """What the tallies would hold of the first so many."""
        pattern, labelled, sampled, score, flagged, guess = (
            column[:first]
            for column in (self.pattern, self.labelled, self.sampled, self.score, self.flagged, self.guess)
        )
        failed, passed = labelled & (pattern != PASSED), labelled & (pattern == PASSED)
        inferred = flagged & ~labelled
        groups = {
            "success": passed & ~sampled,
            "failure": failed & ~sampled,
            "sampled_success": passed & sampled,
            "sampled_failure": failed & sampled,
            "unknown": ~labelled,
        }
        confirmed, guessed = (Counter(names.tolist()) for names in (pattern[failed], guess[inferred]))
        tally = Tally(
            **_ANY_TALLY,
            runs=len(pattern),
            passed=passed.sum(),
            failed=failed.sum() + inferred.sum(),
            inferred=inferred.sum(),
            batches=batches,
            reviews={name: groups[name].sum() for name in ("sampled_success", "sampled_failure")},
            scores={
                name: Sums(runs=own.sum(), total=score[own].sum(), squares=(score[own] ** 2).sum())
                for name, own in groups.items()
            },
            causes={
                NAMES[number]: CauseCount(runs=runs, sure=confirmed[number], inferred=guessed[number])
                for number, runs in (confirmed + guessed).items()
            },
        )
        counts = Counts(self.name)
        counts.add(tally, PATTERN_OF_CAUSE)
        for task, number in zip(self.tasks, pattern.tolist(), strict=False):
            counts.tasks.trials[task] += 1
            if number != PASSED:
                counts.tasks.failed[task] += 1
                counts.tasks.patterns[NAMES[number]][task] += 1
        return counts


_ANY_TALLY = {"id": "tally", "team": "team", "agent": "agent", "config_id": "config"}


def draw(random: np.random.Generator, scenario: Scenario, runs: int, rates: list[float]) -> Iterator[Runs]:
    """A release for each of these rates of the watched pattern."""
    tasks = runs // scenario.trials
    luck = random.random(tasks)
    for number, rate in enumerate(rates):
        is_last = number == len(rates) - 1
        # A task keeps its luck in most releases, so some tasks are hard and some are flaky.
        luck = np.where(random.random(tasks) < 0.7 * scenario.same_tasks, luck, random.random(tasks))
        drawn = np.repeat(luck, scenario.trials)
        drawn = np.where(random.random(len(drawn)) < 0.8, drawn, random.random(len(drawn)))
        # The watched pattern comes last, so that a rise in it takes only runs that would have passed.
        place = np.searchsorted(np.cumsum([*OTHER_RATES, rate]), drawn)
        pattern = np.where(place == PASSED, PASSED, (place + 1) % PASSED)
        failed = pattern != PASSED
        coverage = scenario.coverage if is_last else scenario.earlier_coverage or scenario.coverage
        reported = random.random(len(drawn)) < np.where(failed, *coverage)
        sampled = np.zeros(len(drawn), bool)
        sampled[random.permutation(np.flatnonzero(~reported))[: scenario.reviewed * is_last]] = True
        raw = random.normal(SEPARATION * failed)
        prefix = "" if scenario.same_tasks else f"{number}-"
        yield Runs(
            name=f"1.{number}",
            pattern=pattern,
            labelled=reported | sampled,
            sampled=sampled,
            score=(1000 / (1 + np.exp(1.2 - SEPARATION * raw))).astype(int),
            flagged=raw > FLAGGED_ABOVE,
            guess=np.where(failed, pattern, random.integers(PASSED, size=len(drawn))),
            tasks=[f"{prefix}{run // scenario.trials}" for run in range(len(drawn))] * (scenario.trials > 1),
        )


def simulate(
    runs: int,
    before: float,
    after: float,
    scenario: Scenario = COMPLETE,
    *,
    trials: int,
    seed: int,
    earlier: int = 3,
) -> dict[str, float]:
    """How often the release would `fail` or `pass`, its pattern be `named` and its fix `held`, at any ask."""
    random = np.random.default_rng(seed)
    totals: Counter[str] = Counter()
    for _ in range(trials):
        *past, last = draw(random, scenario, runs, [before] * earlier + [after])
        releases = [release.counts() for release in past]
        fix = FixNode.model_construct(pattern_id=WATCHED, release=last.name)
        happened: set[str] = set()
        approved: list[Counts] = []
        for ask in range(1, scenario.asks + 1):
            counts = last.counts(runs * ask // scenario.asks, ask)
            history = History("team", "agent", [*releases, counts])
            approved = approved or judge(history, last.name, Limits()).approved
            gate = Gate(history, counts, releases, approved, Limits(), looks=ask)
            happened.add(str(gate.verdict))
            if any(gate.blocks(signal) and signal.pattern_id == WATCHED for signal in gate.signals):
                happened.add("named")
            fixed = History("team", "agent", [*releases, counts], fixes=[fix])
            happened.add(weigh_fixes(fixed, WATCHED, fixed.releases)[0].state)
        totals.update(happened)
    return {name: totals[name] / trials for name in ("fail", "pass", "named", "held")}


def runs_needed(before: float, after: float, *, trials: int, seed: int) -> int | None:
    """The smallest of the sizes at which the gate names the pattern nine times in ten."""
    enough = (
        runs for runs in SIZES if simulate(runs, before, after, trials=trials, seed=seed)["named"] >= 0.9
    )
    return next(enough, None)


def print_scenarios(trials: int, seed: int) -> None:
    sizes = (60, 600)
    print(f"With {' / '.join(map(str, sizes))} runs a release, and 200 in the last two columns.\n")
    print("| Outcomes | Unchanged fails | Useless fix held | 10% to 35% fails, passes | Real fix held |")
    print("|---|---|---|---|---|")
    for scenario in SCENARIOS:
        null = [simulate(runs, 0.1, 0.1, scenario, trials=trials, seed=seed) for runs in sizes]
        worse, mended = (
            simulate(200, 0.1, rate, scenario, trials=trials // 4, seed=seed) for rate in (0.35, 0)
        )
        fails, held = (" / ".join(f"{each[name]:.1%}" for each in null) for name in ("fail", "held"))
        detected = f"{worse['fail']:.0%}, {worse['pass']:.0%}"
        print(f"| {scenario.name} | {fails} | {held} | {detected} | {mended['held']:.0%} |", flush=True)


def print_sizes(trials: int, seed: int) -> None:
    print("| Rise | Runs a release to name it nine times in ten |\n|---|---|")
    for before, after in RISES:
        runs = runs_needed(before, after, trials=trials // 4, seed=seed)
        print(f"| {before:.0%} to {after:.0%} | {runs or f'over {SIZES[-1]}'} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sizes", action="store_true", help="find the runs needed to name a rise instead")
    options = parser.parse_args()
    (print_sizes if options.sizes else print_scenarios)(max(options.trials, 4), options.seed)


if __name__ == "__main__":
    main()
