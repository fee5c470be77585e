"""Measure the evidence judge, with no LLM: its accuracy, its calibration and its cost.

python -m benchmarks.diagnosis [DATA]
python -m benchmarks.diagnosis [DATA] --sample 60 --seed 1 > sample.jsonl
"""

import argparse
import json
import os
import random
import tempfile
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from statistics import mean

from failgraph import Failgraph
from failgraph.analysis import analyse
from failgraph.checks import check_run, facts_of
from failgraph.diagnosis import judge_by_evidence
from failgraph.diagnosis.judge import Twin, outline_of
from failgraph.graph_schema import Knowledge, Run
from failgraph.service.investigate.run_views import Diagnosis
from failgraph.traces import read_path

BANDS = (0.2, 0.4, 0.7)


def load(path: Path) -> list[Run]:
    files = sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    return [run for file in files for run in read_path(file) if isinstance(run, Run)]


def data_sets(data: Path) -> dict[str, tuple[list[Run], dict]]:
    """Each agent's runs, with the labels of those failures that have one."""
    people = json.loads((data / "diagnosis" / "labels.json").read_bytes())
    derived = json.loads((data / "airline" / "labels.json").read_bytes())
    airline = [
        run.model_copy(update={"task": derived[run.external_id]["task"]}) for run in load(data / "airline")
    ]
    return {
        **{path.stem: (load(path), people) for path in sorted((data / "diagnosis").glob("*.jsonl"))},
        "airline": (
            airline,
            {name: label["diagnosis"] for name, label in derived.items() if label["diagnosis"]},
        ),
        **{folder.name: (load(folder), {}) for folder in sorted((data / "agents").iterdir())},
    }


def diagnose(runs: list[Run]) -> dict[str, Diagnosis]:
    """Each failed run's diagnosis, once all the releases have been ingested in order into an empty store."""
    with tempfile.TemporaryDirectory() as store, Failgraph(store) as failgraph:
        for _, release in groupby(runs, lambda run: run.release):
            failgraph.ingest(list(release))
        stored = failgraph.ingest([run for run in runs if run.outcome == "failure"])
    return {run.external_id: run.diagnosis for run in stored.runs}


def share(hits: list[bool]) -> str:
    return f"{sum(hits)}/{len(hits)} ({mean(hits):.0%})" if hits else "none"


def report_accuracy(labelled: list[tuple[Diagnosis, dict]]) -> None:
    stepped = [(found, label["step"]) for found, label in labelled if label["step"]]
    print(f"  right step: {share([found.step == step for found, step in stepped])}")
    suspected = [step in [suspect.step for suspect in found.suspects] for found, step in stepped]
    print(f"  among the suspects: {share(suspected)}")
    print(f"  when explained: {share([f.step == step for f, step in stepped if f.certainty == 'explained'])}")
    if all("category" in label for _, label in labelled):
        print(
            f"  right category: {share([found.category == label['category'] for found, label in labelled])}"
        )
    else:
        grouped = [(found.pattern_id, label["key"]) for found, label in labelled if found.pattern_id]
        print(f"  pattern precision: {pairs(grouped) / pairs([pattern for pattern, _ in grouped]):.0%}")
        print(f"  pattern recall: {pairs(grouped) / pairs([label['key'] for _, label in labelled]):.0%}")


def pairs(items: list) -> int:
    return sum(count * (count - 1) // 2 for count in Counter(items).values())


def report_calibration(labelled: list[tuple[Diagnosis, dict]]) -> None:
    bands = defaultdict(list)
    for found, label in labelled:
        for suspect in found.suspects if label["step"] else ():
            bands[bisect_right(BANDS, suspect.confidence)].append(
                (suspect.confidence, suspect.step == label["step"])
            )
    for band, marks in sorted(bands.items()):
        stated, right = zip(*marks, strict=True)
        print(f"  from {(0, *BANDS)[band]}: stated {mean(stated):.0%}, right {share(list(right))}")


def seconds(work: Callable[[], object]) -> float:
    """The least processor time of three tries."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def joined(runs: list[Run], length: int) -> Run:
    """One long run, made of the steps of many."""
    steps = [step for run in runs for step in run.steps if step.role != "system"][:length]
    numbered = [step.model_copy(update={"index": index}) for index, step in enumerate(steps, 1)]
    return runs[0].model_copy(update={"steps": numbered})


def check(run: Run, twins: list[Twin] | None = None) -> None:
    """With `twins`, judge it too."""
    analysis = analyse(run)
    log = check_run(analysis, Knowledge())
    facts_of(analysis, log)
    if twins is not None:
        judge_by_evidence(analysis, log, Knowledge(), twins)


def report_cost(runs: list[Run]) -> None:
    failed = [run for run in runs if run.outcome == "failure"][:100]
    twins = [Twin("", outline_of(analyse(run))) for run in runs if run.outcome == "success"][:4]
    checking, both = (seconds(lambda t=t: [check(run, t) for run in failed]) for t in (None, twins))
    print(f"  judging a run against four twins costs {both / checking - 1:.2f} times as much as checking it")
    short, long = (seconds(lambda n=n: check(joined(runs, n), twins)) for n in (500, 5000))
    print(f"  5,000 steps cost {long / short:.1f} times as much as 500")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--sample", type=int, help="Print so many random diagnoses, for grading.")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("FAILGRAPH_")]:
        del os.environ[name]
    sets = data_sets(options.data)
    diagnoses = {name: diagnose(runs) for name, (runs, _) in sets.items()}
    if options.sample:
        population = [(name, run_id) for name, found in diagnoses.items() for run_id in found]
        for name, run_id in random.Random(options.seed).sample(population, options.sample):
            print(json.dumps({"set": name, "run": run_id, **diagnoses[name][run_id].model_dump(mode="json")}))
        return
    everything = []
    for name, (_, labels) in sets.items():
        found = diagnoses[name]
        print(name)
        print(f"  explained: {share([one.certainty == 'explained' for one in found.values()])}")
        print(f"  no suspect step: {share([not one.suspects for one in found.values()])}")
        if labelled := [(one, labels[run_id]) for run_id, one in found.items() if run_id in labels]:
            report_accuracy(labelled)
            everything += labelled
    print("confidence of the suspects")
    report_calibration(everything)
    print("cost")
    report_cost(sets["airline"][0])


if __name__ == "__main__":
    main()
