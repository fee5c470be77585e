"""How often each check fires on real runs, and what the checks make of the made-up cases.

python -m benchmarks.checks [DATA]
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np

from failgraph.analysis import analyse
from failgraph.checks import check_run, registered_checks
from failgraph.detection import Detector, Extraction, Sample, train
from failgraph.detection.calibration import auroc
from failgraph.graph_schema import Knowledge, Run
from failgraph.traces import read_path, read_runs

AGENTS = {
    "airline": "airline/*.jsonl",
    "retail": "diagnosis/retail.jsonl",
    "magentic": "diagnosis/magentic.jsonl",
    "telecom": "agents/telecom/*",
    "terminal": "agents/terminal/*",
}


def read(run: Run) -> Extraction:
    analysis = analyse(run)
    return Extraction(analysis, check_run(analysis, Knowledge()))


def made_up(fields: object) -> Extraction:
    (run,) = read_runs(json.dumps(fields).encode(), "case.json")
    assert isinstance(run, Run)
    return read(run)


def report_agents(data: Path) -> None:
    """A violation counts once a run, and not where the run made it good. No outcome is shown to a check."""
    fired, proved = Counter[tuple[str, bool]](), Counter[tuple[str, bool]]()
    print("| Agent | Failed runs held failed | Passed runs held failed | AUROC |\n|---|---|---|---|")
    for agent, files in AGENTS.items():
        runs = [run for file in sorted(data.glob(files)) for run in read_path(file) if isinstance(run, Run)]
        seen, failed = [read(run).observed for run in runs], np.array([r.outcome == "failure" for r in runs])
        for one, label in zip(seen, failed.tolist(), strict=True):
            fired.update((check, label) for check, prior in one.signals.items() if prior)
            proved.update((check, label) for check in one.proofs)
        detector = Detector(train([Sample(str(at), one) for at, one in enumerate(seen)], 0.05))
        chances, held = (np.array(column) for column in zip(*map(detector.score, seen), strict=True))
        ranking = "" if failed.all() else f"{auroc(chances, failed.astype(float)):.2f}"
        shares = (f"{held[part].sum()} of {part.sum()}" for part in (failed, ~failed))
        print("", agent, *shares, ranking, "", sep=" | ")
    print("\n| Check | Fires on failed | On passed | Proves on failed | On passed |\n|---|---|---|---|---|")
    for name, check in registered_checks().items():
        proofs = (proved[name, True], proved[name, False]) if check.proves else ("hint", "")
        print("", f"`{name}`", fired[name, True], fired[name, False], *proofs, "", sep=" | ")


def report_cases(data: Path) -> None:
    for folder in ("cases", "more_cases"):
        cases = [json.loads(path.read_bytes()) for path in sorted((data / folder).glob("*.json"))]
        pairs = [
            [Detector().score(made_up(case[s]).observed) for s in ("failing", "healthy")] for case in cases
        ]
        found, alarms = (sum(pair[side].failed for pair in pairs) for side in (0, 1))
        ranked = sum(failing.probability > healthy.probability for failing, healthy in pairs)
        print(f"{folder}: of {len(cases)}, {found} proven, {ranked} above their twin, {alarms} false alarms")
    lines = (data / "healthy.jsonl").read_bytes().splitlines()
    alarms = sum(bool(made_up({"messages": json.loads(line)["messages"]}).observed.proofs) for line in lines)
    print(f"healthy lookalikes: {alarms} false alarms in {len(lines)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    data = parser.parse_args().data
    report_agents(data)
    print()
    report_cases(data)


if __name__ == "__main__":
    main()
