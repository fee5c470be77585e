"""How many failures need no call when the airline runs arrive in release order, and how well they group.

    FAILGRAPH_LLM_MODEL=... python -m benchmarks.reading_saved FOLDER [--last N]

FOLDER has one RELEASE.jsonl for each release, and `labels.json`. The model and the service get outcomes and
tasks, and never a label's diagnosis.
"""

import argparse
import json
import tempfile
from itertools import combinations
from pathlib import Path
from statistics import mean

from failgraph import Failgraph


def precision(pairs: list[tuple[dict, dict]]) -> str:
    """Of the pairs of labelled failures in one pattern, the share with the same label."""
    joined = [a["label"] == b["label"] for a, b in pairs if a["pattern"] and a["pattern"] == b["pattern"]]
    return f"{mean(joined):.0%} of {len(joined):,} pairs" if joined else "no pairs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--last", type=int, default=5, help="score only so many of the last releases")
    arguments = parser.parse_args()
    labels = json.loads((arguments.folder / "labels.json").read_bytes())
    files, failures = sorted(arguments.folder.glob("*.jsonl")), []
    with tempfile.TemporaryDirectory() as store, Failgraph(store) as failgraph:
        if failgraph.readings.status().model is None:
            parser.error("set FAILGRAPH_LLM_MODEL to the model to measure")
        for path in files:
            runs = [json.loads(line) for line in path.read_bytes().splitlines()]
            runs = [run | {"task": labels[run["id"]]["task"], "diagnosis": None} for run in runs]
            failed = [run for run in failgraph.ingest(runs).runs if run.outcome == "failure"]
            known = sum(run.diagnosis.source == "memory" for run in failed)
            print(f"{path.stem}: {known} of {len(failed)} failures needed no call", flush=True)
            failures += failed * (path in files[-arguments.last :])
        rows = [
            {
                "label": label["key"],
                "pattern": failgraph.runs.get(run.id).diagnosis.pattern_id,
                "known": run.diagnosis.source == "memory",
            }
            for run in failures
            if (label := labels[run.external_id]["diagnosis"])
        ]
        stats = failgraph.stats()
    pairs = [*combinations(rows, 2)]
    recalled = [(a, b) for a, b in pairs if a["known"] or b["known"]]
    known = mean(run.diagnosis.source == "memory" for run in failures)
    print(f"Last {arguments.last} releases: {known:.0%} of {len(failures)} failures needed no call.")
    print(f"Grouping precision: {precision(pairs)}.")
    print(f"Where memory placed one of the two: {precision(recalled)}.")
    print(f"In all: {stats.llm_calls:,} calls, {stats.prompt_tokens:,} prompt tokens.")


if __name__ == "__main__":
    main()
