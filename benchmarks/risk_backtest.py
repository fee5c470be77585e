"""Predict each release of the public agents from the earlier ones.

    python -m benchmarks.risk_backtest [DATA]

The airline runs are sent with their labels. The other agents' patterns are Failgraph's own diagnoses.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from failgraph import Failgraph
from failgraph.releases.risk.report import RiskReport
from failgraph.releases.trends import Trends

Json = dict[str, Any]


class Prediction(NamedTuple):
    observed: float
    expected: float
    pooled: float
    """The share of all earlier runs."""


class Smoke(NamedTuple):
    failing: int
    """The release's failing tasks that had run before."""
    chosen: int
    """Those of them in the smoke test."""
    by_chance: float


class Result(NamedTuple):
    patterns: list[Prediction]
    overall: Prediction
    smoke: Smoke


def read_agents(data: Path) -> Iterator[list[list[Json]]]:
    """Each agent's releases, oldest first."""
    labels = json.loads((data / "airline" / "labels.json").read_bytes())
    for folder in (data / "airline", *sorted((data / "agents").iterdir())):
        files = (path.read_bytes().splitlines() for path in sorted(folder.glob("*.jsonl")))
        releases = [[json.loads(line) for line in lines] for lines in files]
        for run in (run for runs in releases for run in runs if run["id"] in labels):
            run |= {name: labels[run["id"]][name] for name in ("diagnosis", "task")}
        yield releases


def forecast(graph: Failgraph, run: Json) -> RiskReport:
    opening = run["messages"][0]
    prompt = opening["content"] if opening["role"] == "system" else None
    return graph.releases.risk(
        run["agent"], model=run.get("model"), system_prompt=prompt, tools=run.get("tools")
    )


def score(report: RiskReport, before: Trends, after: Trends, runs: list[Json], known: set[str]) -> Result:
    """A forecast for each pattern seen before. One that is not among the risks counts as a forecast of 0."""
    earlier = sum(release.runs for release in before.releases)
    risks = {risk.pattern_id: risk.expected_rate for risk in report.risks}
    seen = {pattern.pattern_id: pattern.runs[-1] / len(runs) for pattern in after.patterns}
    patterns = [
        Prediction(seen.get(each.pattern_id, 0), risks.get(each.pattern_id, 0), sum(each.runs) / earlier)
        for each in before.patterns
    ]
    assert report.failure_rate is not None
    pooled = sum(release.failed for release in before.releases) / earlier
    overall = Prediction(after.releases[-1].failed / len(runs), report.failure_rate, pooled)
    failing = {run["task"] for run in runs if run["outcome"] == "failure"} & known
    chosen = {each.task for each in report.smoke_test}
    return Result(
        patterns, overall, Smoke(len(failing), len(failing & chosen), len(failing) * len(chosen) / len(known))
    )


def backtest(graph: Failgraph, releases: list[list[Json]]) -> Iterator[Result]:
    agent = releases[0][0]["agent"]
    graph.ingest(releases[0])
    for last, runs in pairwise(releases):
        report, before = forecast(graph, runs[0]), graph.releases.trends(agent)
        graph.ingest(runs)
        yield score(report, before, graph.releases.trends(agent), runs, {run["task"] for run in last})


def row(name: str, found: list[Prediction]) -> str:
    error = fmean(abs(each.expected - each.observed) for each in found)
    pooled_error = fmean(abs(each.pooled - each.observed) for each in found)
    return f"| {name} | {len(found)} | {error:.2%} | {pooled_error:.2%} |"


def report(results: dict[str, list[Result]]) -> None:
    results = results | {"All": [each for found in results.values() for each in found]}
    print("| Rate | Forecasts | Mean error | Error of all earlier runs' rate |")
    print("|---|---|---|---|")
    for agent, found in results.items():
        print(row(f"{agent}, patterns", [pattern for each in found for pattern in each.patterns]))
    for agent, found in results.items():
        print(row(f"{agent}, all failures", [each.overall for each in found]))
    print("\n| Agent | Failing tasks | In the chosen fifth | In a random fifth |\n|---|---|---|---|")
    for agent, found in results.items():
        failing, chosen, by_chance = map(sum, zip(*(each.smoke for each in found), strict=True))
        print(f"| {agent} | {failing} | {chosen} | {by_chance:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    results = {}
    for releases in read_agents(parser.parse_args().data):
        with tempfile.TemporaryDirectory() as folder, Failgraph(folder) as graph:
            results[releases[0][0]["agent"]] = list(backtest(graph, releases))
    report(results)


if __name__ == "__main__":
    main()
