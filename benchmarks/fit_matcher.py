"""Fit the matcher's weights, and show what they do on tasks that the fit has not seen.

python -m benchmarks.fit_matcher [DATA]

Each labelled failure is asked three times: of the earlier releases, of all other scenarios, and of a third
of those. So two questions in three are about a task that memory has never seen, and the confidence is
calibrated for that. Copy the weights that it prints into `failgraph/memory/matching/voting.py`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import minimize

from benchmarks.triage import FOLDS, Airline, Answer, empty_memory, print_accuracy
from failgraph import Failgraph
from failgraph.graph_schema import DEFAULT_TEAM, Fingerprint, Run
from failgraph.memory.matching.recognition import KNOWN
from failgraph.memory.matching.voting import Ballot, Weights
from failgraph.memory.patterns import cause_id_for
from failgraph.service.ingest.cases import Case, Examiner
from failgraph.service.ingest.checking import redacted_runs
from failgraph.storage.models import RootCause

# The labelled runs are one agent's and all failed, so they say nothing of the other weights.
PRIOR = {
    "other_request": 7, "other_words": 5, "other_actions": 3, "no_counterpart": 5,
    "cleared": 4, "preceded": 2, "same_lack": -0.5, "extra_change": 1, "suspect_change": 1,
    "new_failure": 11.5,
}  # fmt: skip
PULL_OF_PRIOR = 0.5
SLIP = 0.02  # the chance of a label that no evidence in the run could point to


@dataclass(frozen=True)
class Asked:
    question: str
    scenario: int
    ballot: Ballot
    pattern_ids: list[str]
    voters: np.ndarray
    """For each pattern, which of the comparisons and then the fingerprint vote for it."""
    truth: str | None
    """None when memory lacks the cause."""

    def confidences(self, weights: Weights) -> np.ndarray:
        shares, fingerprint = self.ballot.shares(weights)
        return self.voters @ np.append(shares, fingerprint)

    def surprise(self, weights: Weights) -> float:
        chances = self.confidences(weights)
        known = self.truth in self.pattern_ids
        return -np.log(SLIP + (chances[self.pattern_ids.index(self.truth)] if known else 1 - chances.sum()))

    def answer(self, weights: Weights) -> Answer:
        chances = self.confidences(weights)
        ranked = [self.pattern_ids[place] for place in np.argsort(-chances)]
        return Answer(self.truth, ranked, chances.max() >= KNOWN, chances.max())


def ask(data: Airline, failgraph: Failgraph, question: str, runs: list[Run]) -> Iterator[Asked]:
    runtime, team = failgraph._runtime, DEFAULT_TEAM
    examiner, scenarios = Examiner(runtime, team), sorted(set(data.scenarios.values()))
    for run in redacted_runs(runtime, runs, []):
        case = Case(examiner, run)
        found = case.found
        with runtime.store.read() as tx, patch.object(Ballot, "supports", autospec=True) as supports:
            failed = run.model_copy(update={"outcome": "failure"})
            runtime.matcher.match(tx, team, failed, case.signature, verdict=found)
            ballot, stored = supports.call_args.args[0], {one.id: one for one in tx.find(RootCause)}
        causes = [comparison.entry.exemplar.root_cause_id for comparison in ballot.comparisons]
        causes.append(found.fingerprint and cause_id_for(team, found.fingerprint))
        votes = [stored[cause].pattern_id if cause in stored else None for cause in causes]
        pattern_ids = sorted(set(filter(None, votes)))
        truth = stored.get(cause_id_for(team, Fingerprint(key=data.key(run))))
        voters = np.array([[vote == name for vote in votes] for name in pattern_ids], dtype=float)
        scenario = scenarios.index(data.scenarios[run.external_id])
        yield Asked(question, scenario, ballot, pattern_ids, voters, truth and truth.pattern_id)


def questions(data: Airline) -> Iterator[Asked]:
    later = [run for run in data.failures if run.release != data.releases[0]]
    with empty_memory() as failgraph:
        for release in data.releases:
            yield from ask(data, failgraph, "next release", [run for run in later if run.release == release])
            failgraph.ingest(data.labelled([run for run in data.runs if run.release == release]))
    scenarios = sorted(set(data.scenarios.values()))
    folds = {name: scenarios.index(scenario) % FOLDS for name, scenario in data.scenarios.items()}
    for fold in range(FOLDS):
        others = [(fold + step) % FOLDS for step in range(1, FOLDS)]
        with empty_memory() as failgraph:
            for question, added in (("unseen, small memory", others[:1]), ("unseen scenarios", others[1:])):
                failgraph.ingest(data.labelled([run for run in data.runs if folds[run.external_id] in added]))
                yield from ask(data, failgraph, question, [r for r in later if folds[r.external_id] == fold])


def fit(asked: list[Asked]) -> Weights:
    prior = np.array([*PRIOR.values()], dtype=float)

    def weights(values: np.ndarray) -> Weights:
        return Weights(**dict(zip(PRIOR, values.tolist(), strict=True)))

    def loss(values: np.ndarray) -> float:
        tried = weights(values)
        return sum(one.surprise(tried) for one in asked) + PULL_OF_PRIOR * np.square(values - prior).sum()

    return weights(minimize(loss, prior, method="L-BFGS-B", options={"maxiter": 25}).x.round(2))


def report(title: str, answered: list[tuple[Asked, Weights]]) -> None:
    answers: dict[str, list[Answer]] = {}
    for one, weights in answered:
        answers.setdefault(one.question, []).append(one.answer(weights))
    print_accuracy(title, answers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    asked = [*questions(Airline(parser.parse_args().data / "airline"))]
    report("Today's weights", [(one, Weights()) for one in asked])
    halves = [fit([one for one in asked if one.scenario // FOLDS % 2 != half]) for half in (0, 1)]
    report("Fitted on the other half of the scenarios", [(a, halves[a.scenario // FOLDS % 2]) for a in asked])
    fitted = fit(asked)
    report("Fitted on all", [(one, fitted) for one in asked])
    print("", *(f"{name}: float = {getattr(fitted, name)}" for name in PRIOR), sep="\n")


if __name__ == "__main__":
    main()
