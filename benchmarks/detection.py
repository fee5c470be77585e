"""Measure failure detection, with no LLM: with no labels, with all of them, and label by label.

python -m benchmarks.detection [DATA] [--only cold|learned|curves|cost]
"""

import argparse
import json
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from threading import Thread
from timeit import timeit

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from failgraph import Failgraph
from failgraph.analysis import analyse
from failgraph.checks import check_run
from failgraph.detection import (
    Detector,
    Extraction,
    Observed,
    Sample,
    explain,
    is_random_turn,
    most_instructive,
    train,
)
from failgraph.detection.calibration import auroc, calibration_of
from failgraph.detection.linear import Example
from failgraph.graph_schema import Knowledge, Run
from failgraph.traces import read_path

FALSE_ALARM_RATE = 0.05
BUDGETS = (0, 10, 30, 100)
SEEDS = 3


@dataclass(frozen=True, eq=False)
class Row:
    id: str
    run: Run
    observed: Observed
    task: str

    @property
    def failed(self) -> bool:
        return self.run.outcome == "failure"

    @property
    def text(self) -> str:
        return " ".join(
            f"{step.content} {' '.join(f'{call.name} {call.written_arguments}' for call in step.tool_calls)}"
            for step in self.run.steps
            if step.role != "system"
        )

    def sample(self, *, labelled: bool = True) -> Sample:
        outcome = self.run.outcome if labelled else "unknown"
        return Sample(self.id, self.observed, outcome, task=self.task)


Scorer = Callable[[Sequence[Row], Sequence[Row]], Sequence[float]]
"""Learns from the first runs, and scores the second."""


def load(data: Path) -> dict[str, list[Row]]:
    tasks = {
        name: label.get("task")
        for name, label in json.loads((data / "airline/labels.json").read_bytes()).items()
    }
    files = {
        folder.name: sorted(folder.glob("*.jsonl"))
        for folder in (data / "airline", *sorted((data / "agents").iterdir()))
    }
    agents = {}
    for agent, paths in (files | {"retail": [data / "diagnosis/retail.jsonl"]}).items():
        agents[agent] = []
        for run in (run for path in paths for run in read_path(path) if isinstance(run, Run)):
            analysis, name = analyse(run), f"{run.release} {run.external_id}"
            extraction = Extraction(analysis, check_run(analysis, Knowledge()))
            agents[agent].append(
                Row(name, run, extraction.observed, run.task or tasks.get(run.external_id) or name)
            )
    return agents


def within_releases(scores: dict[Row, float]) -> float:
    """AUROC over the pairs of one release, so that knowing which model is weaker earns nothing."""
    parts = []
    for release in {row.run.release for row in scores}:
        rows = [row for row in scores if row.run.release == release]
        labels = np.array([row.failed for row in rows], float)
        if pairs := labels.sum() * (1 - labels).sum():
            parts.append((auroc(np.array([scores[row] for row in rows]), labels), pairs))
    return float(np.average([value for value, _ in parts], weights=[pairs for _, pairs in parts]))


def task_folds(rows: Sequence[Row]) -> Iterator[tuple[list[Row], list[Row]]]:
    tasks = sorted({row.task for row in rows})
    for fold in range(4):
        hidden = set(tasks[fold::4])
        yield [row for row in rows if row.task not in hidden], [row for row in rows if row.task in hidden]


def next_releases(rows: Sequence[Row]) -> Iterator[tuple[list[Row], list[Row]]]:
    releases = [*dict.fromkeys(row.run.release for row in rows)]
    for number, release in enumerate(releases[1:], 1):
        past = [row for row in rows if row.run.release in releases[:number]]
        yield past, [row for row in rows if row.run.release == release]


def scored(scorer: Scorer, splits: Iterator[tuple[list[Row], list[Row]]]) -> dict[Row, float]:
    return {
        row: score for past, asked in splits for row, score in zip(asked, scorer(past, asked), strict=True)
    }


def fitted(samples: Sequence[Sample]) -> Detector:
    return Detector(train(samples[::-1], FALSE_ALARM_RATE))


def by_detector(past: Sequence[Row], asked: Sequence[Row]) -> list[float]:
    detector = fitted([row.sample() for row in past])
    return [detector.score(row.observed).probability for row in asked]


def by_tfidf(past: Sequence[Row], asked: Sequence[Row]) -> Sequence[float]:
    if len({row.failed for row in past}) < 2:
        return [0.5] * len(asked)
    model = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10, max_iter=1000))
    model.fit([row.text for row in past], [row.failed for row in past])
    return model.predict_proba([row.text for row in asked])[:, 1]


def by_length(past: Sequence[Row], asked: Sequence[Row]) -> list[float]:
    return [len(row.run.steps) for row in asked]


def flagged(flags: dict[Row, bool]) -> str:
    found, alarms = (
        np.mean([flag for row, flag in flags.items() if row.failed == side]) for side in (True, False)
    )
    return f"{found:.0%} of failures and {alarms:.0%} of passes flagged"


def report_cold(agents: dict[str, list[Row]]) -> None:
    print("With no labels: AUROC of the signals, and of length alone")
    for agent, rows in agents.items():
        detector = fitted([row.sample(labelled=False) for row in rows])
        scores = {row: detector.score(row.observed) for row in rows}
        ranking = within_releases({row: score.probability for row, score in scores.items()})
        length = within_releases({row: len(row.run.steps) for row in rows})
        print(f"  {agent}: {ranking:.2f} ({length:.2f});", flagged({r: s.failed for r, s in scores.items()}))


def report_learned(agents: dict[str, list[Row]]) -> None:
    print("With every label: AUROC of the detector, and of TF-IDF")
    pooled: dict[Row, float] = {}
    for agent, rows in agents.items():
        unseen, flags = {}, {}
        for past, asked in task_folds(rows):
            detector = fitted([row.sample() for row in past])
            for row in asked:
                unseen[row], flags[row] = detector.score(row.observed)
        pooled |= unseen
        error = np.mean([(chance - row.failed) ** 2 for row, chance in unseen.items()])
        skill = 1 - error / np.var([row.failed for row in rows])
        baseline = within_releases(scored(by_tfidf, task_folds(rows)))
        print(
            f"  {agent}: unseen tasks {within_releases(unseen):.2f} ({baseline:.2f}), skill {skill:.2f}",
            end="",
        )
        if len({row.run.release for row in rows}) > 1:
            ours, theirs = (
                within_releases(scored(by, next_releases(rows))) for by in (by_detector, by_tfidf)
            )
            print(f"; next release {ours:.2f} ({theirs:.2f})", end="")
        print(";", flagged(flags))
    for part in calibration_of(np.array([*pooled.values()]), np.array([row.failed for row in pooled], float)):
        print(f"  of {part.runs} runs given {part.predicted:.0%}, {part.observed:.0%} failed")


def with_reviews(pool: Sequence[Row], chosen: Sequence[Row]) -> Detector:
    return fitted([row.sample(labelled=row in chosen) for row in pool])


def review_order(pool: Sequence[Row], drawn: Sequence[Row]) -> list[Row]:
    """The order in which the review queue offers runs, with the detector trained after every ten."""
    chosen: list[Row] = []
    while len(chosen) < min(len(pool), BUDGETS[-1]):
        detector, turns = with_reviews(pool, chosen), [is_random_turn(turn) for turn in range(10)]
        chosen += [row for row in drawn if row not in chosen][: sum(turns)]
        rest = [row for row in pool if row not in chosen]
        candidates = [(row.observed, detector.score(row.observed).probability) for row in rest]
        places = most_instructive(candidates, [row.observed for row in chosen], turns.count(False))
        chosen += [rest[place] for place in places]
    return chosen


def report_curves(agents: dict[str, list[Row]]) -> None:
    print(f"AUROC on unseen tasks with {BUDGETS} labels, or all there are; means of {SEEDS} draws")
    for agent, rows in agents.items():
        curves = {name: np.zeros(len(BUDGETS)) for name in ("review queue", "random", "TF-IDF, random")}
        for seed in range(SEEDS):
            scores = {(name, budget): {} for name in curves for budget in BUDGETS}
            for pool, asked in task_folds(rows):
                drawn = Random(seed).sample(pool, len(pool))
                orders = {"review queue": review_order(pool, drawn), "random": drawn}
                for budget in BUDGETS:
                    for name, order in orders.items():
                        detector = with_reviews(pool, order[:budget])
                        scores[name, budget] |= {
                            row: detector.score(row.observed).probability for row in asked
                        }
                    scores["TF-IDF, random", budget] |= dict(
                        zip(asked, by_tfidf(drawn[:budget], asked), strict=True)
                    )
            for (name, budget), found in scores.items():
                curves[name][BUDGETS.index(budget)] += within_releases(found) / SEEDS
        length = within_releases(scored(by_length, task_folds(rows)))
        lines = (f"{name} {' '.join(f'{value:.2f}' for value in curve)}" for name, curve in curves.items())
        print(f"  {agent}: {'; '.join(lines)}; length {length:.2f}", flush=True)


def report_cost(agents: dict[str, list[Row]]) -> None:
    rows = agents["airline"]
    past, asked = next(task_folds(rows))
    runs = [row.run.model_copy(update={"outcome": "unknown"}) for row in asked]
    with tempfile.TemporaryDirectory() as store, Failgraph(store) as failgraph:
        failgraph.ingest([row.run for row in past])
        failgraph.triage(runs[:5])
        whole = _seconds(lambda: [failgraph.triage(run) for run in runs])
        report_training(rows, lambda number: failgraph.triage(runs[number % len(runs)]))
    detector, analyses = fitted([row.sample() for row in past]), [analyse(run) for run in runs]
    logs = [check_run(analysis, Knowledge()) for analysis in analyses]

    def score() -> None:
        for analysis, log in zip(analyses, logs, strict=True):
            extraction = Extraction(analysis, log)
            detector.score(extraction.observed)
            explain(detector, extraction)

    scoring = _seconds(score)
    size = np.mean([len(row.observed.packed().model_dump_json()) for row in rows])
    print(
        f"Scoring adds {scoring / (whole - scoring):.0%} to triage. A run's features take {size:.0f} bytes."
    )


def report_training(rows: Sequence[Row], request: Callable[[int], object]) -> None:
    """A server trains in a thread, beside its requests."""
    samples = [*_varied(rows, 10_000)]
    seconds = _seconds(lambda: fitted(samples))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"Training on {len(samples):,} runs takes {seconds:.0f} s of CPU. Peak memory is {peak:.0f} MB.")
    training = Thread(target=fitted, args=[samples])
    training.start()
    during: list[float] = []
    while training.is_alive():
        during.append(timeit(partial(request, len(during)), number=1))
    idle = [timeit(partial(request, number), number=1) for number in range(len(during))]
    for name, waits in (("While it trains", during), ("Otherwise", idle)):
        print(f"{name}, triage takes {np.median(waits) * 1e3:.0f} ms, and at most {max(waits) * 1e3:.0f} ms.")


def _varied(rows: Sequence[Row], count: int) -> Iterator[Sample]:
    """Real runs with a fifth of their tokens changed, so that the vocabulary keeps growing."""
    random = np.random.default_rng(0)
    for number in range(count):
        row = rows[number % len(rows)]
        measures, columns = row.observed.example
        noise = random.integers(1, 64, len(columns), np.uint32) * (random.random(len(columns)) < 0.2)
        observed = Observed(
            Example(measures, np.unique(columns ^ noise)), row.observed.signals, row.observed.proofs
        )
        yield Sample(str(number), observed, row.run.outcome, task=f"{row.task} {number % 7}")


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


REPORTS = {
    "cold": report_cold,
    "learned": report_learned,
    "curves": report_curves,
    "cost": report_cost,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", choices=REPORTS, action="append")
    arguments = parser.parse_args()
    os.environ.pop("FAILGRAPH_LLM_MODEL", None)
    agents = load(arguments.data)
    for name in arguments.only or REPORTS:
        REPORTS[name](agents)


if __name__ == "__main__":
    main()
