"""Measure what the guard stops and whom it disturbs, and time it beside a triage.

python -m benchmarks.guard [releases] [undiagnosed] [customers] [agents] [speed] [--data DIR]
"""

import argparse
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from benchmarks.speed import in_turn, medians, post, report
from failgraph import Failgraph
from tests.made_up import lines
from tests.servers import ServerProcess

FOLDS = 3
STEPS = 50


def read(*files: Path) -> list[list[dict]]:
    return [[json.loads(line) for line in file.read_bytes().splitlines()] for file in sorted(files)]


def airline(data: Path) -> list[list[dict]]:
    """By release. Each run has its `customer` as a tag."""
    labels = json.loads((data / "airline" / "labels.json").read_bytes())

    def labelled(run: dict) -> dict:
        label = labels[run["id"]]
        return run | {"diagnosis": label["diagnosis"], "tags": {"customer": label["scenario"]}}

    return [[*map(labelled, runs)] for runs in read(*(data / "airline").glob("*.jsonl"))]


def cut(run: dict, step: int) -> dict:
    return run | {"messages": run["messages"][:step], "outcome": "unknown", "diagnosis": None}


def calls_in(run: dict) -> list[int]:
    return [step for step, message in enumerate(run["messages"], 1) if message.get("tool_calls")]


def objections(service: Failgraph, runs: list[dict]) -> Iterator[tuple[bool, set[str]]]:
    """Whether each run passed, and what objected: at any call if it did, and else at its critical step."""
    service._runtime.call_models.refresh()  # which otherwise happens in the background
    for run in runs:
        passed, critical = run["outcome"] == "success", (run.get("diagnosis") or {}).get("step")
        if passed or critical:
            asked = [cut(run, step) for step in (calls_in(run) if passed else [critical])]
            results = service.guard(asked).results if asked else []
            yield passed, {objection.source for result in results for objection in result.objections}


def summarise(name: str, found: list[tuple[bool, set[str]]]) -> None:
    for verb, side in [("stops", False), ("disturbs", True)]:
        if not (sources := [sources for passed, sources in found if passed == side]):
            continue
        alone = ", ".join(f"{kind} {mean(kind in s for s in sources):.1%}" for kind in ("check", "memory"))
        print(f"{name}: {verb} {mean(map(bool, sources)):.1%} of {len(sources)} ({alone})", flush=True)


def in_order(name: str, history: list[list[dict]], **changes: None) -> None:
    """Each release is asked about before it is stored."""
    found = []
    with TemporaryDirectory() as store, Failgraph(store) as service:
        for number, runs in enumerate(history):
            found += objections(service, runs) if number else []
            service.ingest([run | changes for run in runs])
    summarise(name, found)


def releases(data: Path) -> None:
    in_order("the next release", airline(data))


def undiagnosed(data: Path) -> None:
    in_order("with Failgraph's own diagnoses", airline(data), diagnosis=None)


def agents(data: Path) -> None:
    for folder in sorted((data / "agents").iterdir()):
        in_order(folder.name, read(*folder.glob("*.jsonl")))


def customers(data: Path) -> None:
    runs, found = [run for release in airline(data) for run in release], []
    names = sorted({run["tags"]["customer"] for run in runs})
    for hidden in (names[fold::FOLDS] for fold in range(FOLDS)):
        with TemporaryDirectory() as store, Failgraph(store) as service:
            service.ingest([run for run in runs if run["tags"]["customer"] not in hidden])
            found += objections(service, [run for run in runs if run["tags"]["customer"] in hidden])
    summarise("new customers", found)


def speed(data: Path) -> None:
    """Both are sent the same runs, each cut at its call nearest to step 50."""
    runs = [run for release in airline(data) for run in release]
    nearest = [(run, min(calls_in(run), key=lambda step: abs(step - STEPS), default=0)) for run in runs]
    bodies = [lines([cut(run, step)]) for run, step in nearest if abs(step - STEPS) <= 5]
    with TemporaryDirectory() as store, ServerProcess(store) as server:
        post(server, "runs", lines(runs))

        def compare(name: str) -> None:
            rivals = [in_turn(partial(post, server, route), bodies) for route in ("guard", "triage")]
            guard, triage = medians(rivals)
            report(f"{name}, on {len(bodies)} runs", guard, triage, "ms", "a triage")

        compare("a guard call")
        for tool in ("cancel_reservation", "update_reservation_flights", "update_reservation_baggages"):
            rule = {
                "agent": runs[0]["agent"],
                "description": "Look it up first.",
                "when": f"tool == '{tool}'",
            }
            rule["require"] = "called('get_reservation_details', {'reservation_id': args.reservation_id})"
            added = server.http.post("/api/v1/guard/rules", json=rule).raise_for_status().json()
            server.http.post(f"/api/v1/guard/rules/{added['id']}/enable", json={}).raise_for_status()
        compare("with three rules")


def main() -> None:
    parts = {part.__name__: part for part in (releases, undiagnosed, customers, agents, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
