"""Measure readings on your own endpoint and labelled runs, beside the verdicts with no LLM.

    FAILGRAPH_LLM_MODEL=... python -m benchmarks.llm_accuracy RUNS... [--labels FILE] [--limit N]

A run's label is its own `diagnosis`, or its entry in the labels file: {"RUN_ID": {"step", "category"}}.
Labels are taken off before a run is diagnosed. Runs that passed teach the baseline.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from pydantic import BaseModel, TypeAdapter, ValidationError

from failgraph import Category, Failgraph, FailgraphError, InvalidInput
from failgraph.graph_schema import Run
from failgraph.traces import read_path


class Label(BaseModel):
    step: int | None = None
    category: Category | None = None


def read_labels(path: Path | None) -> dict[str, Label]:
    try:
        content = path.read_text(encoding="utf-8-sig") if path else "{}"
        return TypeAdapter(dict[str, Label]).validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidInput(f"{path}, {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    except (OSError, ValueError) as error:
        raise InvalidInput(f"{path} cannot be read: {error}") from None


def read_cases(paths: list[Path], labels: dict[str, Label]) -> tuple[list[Run], list[tuple[Run, Label]]]:
    """The runs that passed, and the labelled runs without their labels."""
    passed, labelled = [], []
    for run in (item for path in paths for item in read_path(path)):
        if not isinstance(run, Run):
            raise InvalidInput(f"{run.place}: {run.detail}")
        label = labels.get(run.external_id or "") or run.diagnosis
        if run.outcome == "success":
            passed.append(run.model_copy(update={"diagnosis": None}))
        elif label and (label.step or label.category):
            blind = run.model_copy(update={"diagnosis": None, "outcome": "failure"})
            labelled.append((blind, Label(step=label.step, category=label.category)))
    return passed, labelled


def measure(passed: list[Run], labelled: list[tuple[Run, Label]]) -> dict[str, str]:
    marks: dict[str, list[bool]] = {"step": [], "step within 2": [], "category": []}
    # A scratch store, in which the judge is asked even where memory knows the failure.
    with tempfile.TemporaryDirectory() as store, Failgraph(store, judge_sample=1.0) as failgraph:
        failgraph.ingest(passed)
        for run, label in labelled:
            result = failgraph.ingest(run)
            if result.errors:
                raise InvalidInput(f"{run.place}: {result.errors[0].detail}")
            found = result.runs[0].diagnosis
            if found.llm_error:
                print(f"{run.place}: {found.llm_error}", file=sys.stderr)
            if label.step:
                marks["step"].append(found.step == label.step)
                marks["step within 2"].append(found.step is not None and abs(found.step - label.step) <= 2)
            if label.category:
                marks["category"].append(found.category == label.category)
        stats = failgraph.stats()
    shares = {name: f"{sum(m)}/{len(m)} ({sum(m) / len(m):.0%})" for name, m in marks.items() if m}
    return shares | {
        "judged by the LLM": f"{stats.judged_by_llm:,}",
        "LLM failed, rules kept": f"{stats.llm_failures:,}",
        "calls": f"{stats.llm_calls:,}",
        "prompt tokens": f"{stats.prompt_tokens:,}",
        "completion tokens": f"{stats.completion_tokens:,}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+", help="trace files or folders")
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--limit", type=int, help="judge only so many labelled runs")
    arguments = parser.parse_args()
    if not os.environ.get("FAILGRAPH_LLM_MODEL", "").strip():
        parser.error("set FAILGRAPH_LLM_MODEL to the model to measure")
    try:
        passed, labelled = read_cases(arguments.runs, read_labels(arguments.labels))
        labelled = labelled[: arguments.limit]
        if not labelled:
            raise InvalidInput("no failed run has a labelled step or category")
        with mock.patch.dict(os.environ, FAILGRAPH_LLM_MODEL=""):
            without = measure(passed, labelled)
        judged = measure(passed, labelled)
    except FailgraphError as error:
        parser.error(str(error))
    print(f"{'':24}{'no LLM':>16}{'with the LLM':>16}")
    for name, value in judged.items():
        print(f"{name:24}{without[name]:>16}{value:>16}")


if __name__ == "__main__":
    main()
