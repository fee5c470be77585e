"""Measure the gate's false alarms and detections on simulated releases.

    python -m benchmarks.gate_simulation [--trials 2000] [--seed 1]

Each run fails in at most one of 30 patterns. Three unchanged releases come before the one under test.
"""

import argparse
from collections import Counter

import numpy as np

from failgraph.memory.releases.gate import Gate
from failgraph.memory.releases.history import Counts, History

WATCHED = "watched"
OTHER_RATES = np.geomspace(0.002, 0.04, 29)
RISES = ((0.0, 0.05), (0.01, 0.05), (0.02, 0.06), (0.02, 0.12), (0.05, 0.15), (0.10, 0.20), (0.10, 0.30))
SIZES = (20, 30, 50, 75, 100, 150, 200, 300, 400, 500, 750, 1000, 1500, 2000)
MIN_RUNS = 20


def draw(random: np.random.Generator, name: str, runs: int, watched_rate: float) -> Counts:
    rates = [watched_rate, *OTHER_RATES]
    *failures, passed = random.multinomial(runs, [*rates, 1 - sum(rates)]).tolist()
    names = [WATCHED, *(f"other-{number}" for number in range(len(OTHER_RATES)))]
    patterns = +Counter(dict(zip(names, failures, strict=True)))
    return Counts(name, runs=runs, passed=passed, failed=runs - passed, patterns=patterns, sure=patterns)


def simulate(
    runs: int, before: float, after: float, *, trials: int, seed: int, earlier: int = 3
) -> tuple[float, float]:
    """The share of releases that fail the gate, and the share in which it blocks on the watched pattern."""
    random = np.random.default_rng(seed)
    failed = named = 0
    for _ in range(trials):
        releases = [draw(random, f"1.{number}", runs, before) for number in range(earlier)]
        history = History("team", "agent", [*releases, draw(random, "2.0", runs, after)])
        gate = Gate(history, "2.0", MIN_RUNS)
        failed += gate.verdict == "fail"
        named += any(gate.blocks(signal) and signal.pattern_id == WATCHED for signal in gate.signals)
    return failed / trials, named / trials


def runs_needed(before: float, after: float, *, trials: int, seed: int) -> int | None:
    """The smallest of the sizes at which the gate names the pattern nine times in ten."""
    enough = (runs for runs in SIZES if simulate(runs, before, after, trials=trials, seed=seed)[1] >= 0.9)
    return next(enough, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = vars(parser.parse_args())

    print("| Runs a release | False alarms on an unchanged release |\n|---|---|")
    for runs in (20, 50, 100, 300, 1000, 10_000):
        print(f"| {runs:,} | {simulate(runs, 0.02, 0.02, **options)[0]:.1%} |")

    print("\n| 2% to 12%, 300 runs, earlier releases | Gate fails | Pattern named |\n|---|---|---|")
    for earlier in (1, 3):
        failed, named = simulate(300, 0.02, 0.12, earlier=earlier, **options)
        print(f"| {earlier} | {failed:.1%} | {named:.1%} |")

    print("\n| Rise | Runs a release to name it nine times in ten |\n|---|---|")
    for before, after in RISES:
        runs = runs_needed(before, after, trials=max(options["trials"] // 4, 1), seed=options["seed"])
        print(f"| {before:.0%} to {after:.0%} | {runs or f'over {SIZES[-1]}'} |")


if __name__ == "__main__":
    main()
