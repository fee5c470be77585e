"""Predict each release of the public airline runs from the earlier ones.

    python -m benchmarks.risk_backtest [DATA]

The runs are sent with their labels, so this measures the forecast and not the diagnosis.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from failgraph import Failgraph

Json = dict[str, Any]


class Prediction(NamedTuple):
    release: str
    observed: float
    expected: float
    low: float
    high: float
    pooled: float
    """The pattern's runs over all earlier runs."""


def labelled_releases(folder: Path) -> dict[str, list[Json]]:
    labels = json.loads((folder / "labels.json").read_bytes())
    releases = {}
    for path in sorted(folder.glob("*.jsonl")):
        runs = [json.loads(line) for line in path.read_bytes().splitlines()]
        releases[path.stem] = [run | {"diagnosis": labels[run["id"]]["diagnosis"]} for run in runs]
    return releases


def predictions(graph: Failgraph, releases: dict[str, list[Json]]) -> Iterator[Prediction]:
    """One for each release and each label seen before it. A label with no risk counts as a forecast of 0."""
    earlier: Counter[str] = Counter()
    earlier_runs = 0
    for release, runs in releases.items():
        seen = Counter(run["diagnosis"]["key"] for run in runs if run["diagnosis"])
        first = runs[0]
        report = graph.releases.risk(
            first["agent"],
            model=first.get("model"),
            system_prompt=first["messages"][0]["content"]
            if first["messages"][0]["role"] == "system"
            else None,
            tools=first.get("tools"),
            domain=first.get("domain"),
        )
        risks = {risk.key: (risk.expected_rate, *risk.interval) for risk in report.risks}
        for key, count in earlier.items():
            expected, low, high = risks.get(key, (0.0, 0.0, 0.0))
            yield Prediction(release, seen[key] / len(runs), expected, low, high, count / earlier_runs)
        graph.ingest(runs)
        earlier += seen
        earlier_runs += len(runs)


def row(name: str, found: list[Prediction]) -> str:
    error = fmean(abs(each.expected - each.observed) for each in found)
    pooled_error = fmean(abs(each.pooled - each.observed) for each in found)
    held = fmean(each.low <= each.observed <= each.high for each in found)
    width = fmean(each.high - each.low for each in found)
    return f"| {name} | {len(found)} | {error:.2%} | {pooled_error:.2%} | {held:.0%} | {width:.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    releases = labelled_releases(parser.parse_args().data / "airline")
    with tempfile.TemporaryDirectory() as folder, Failgraph(folder) as graph:
        found = list(predictions(graph, releases))

    print("| Release | Forecasts | Mean error | Pooled rate's error | 90% interval held | Mean width |")
    print("|---|---|---|---|---|---|")
    for release in dict.fromkeys(each.release for each in found):
        print(row(release, [each for each in found if each.release == release]))
    print(row("All", found))


if __name__ == "__main__":
    main()
