"""The score that needs no label: a run's signals, and how far it is from its agent's usual runs."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from failgraph.detection.features import BLOCK_NUMBERS, MEASURES, Observed
from failgraph.detection.linear import Columns, blocks_of
from failgraph.graph_schema.detection import Usual

COLD_BLOCKS = ("ending", "sequence")
LEAST_RUNS = 20
"""With fewer, nothing is known to be usual."""

# Log-odds, rounded from fits on public agents.
_START = -1.45
"""Set so that about one in twenty passed runs of those agents comes out above a half."""
_MOST_FROM_SIGNALS = 2.5
_MOST_FROM_DISTANCE = 1.3
"""Less than `_START` takes away: being unusual is never enough to be suspected."""
WEIGHTS = {
    "signal": 1.0,
    "violated": 0.1,
    "length": 0.02,
    "size": 1.0,
    "idle": 1.2,
    "answer": 0.2,
    "sequence": 0.15,
    "ending": 0.4,
}

_COMMON_LENGTH = 5
_RARE = 0.05
_LEAST_SPREAD = 0.3
_PLACES = {name: place for place, name in enumerate(MEASURES)}
SIZES = ("steps", "said", "heard", "arguments")


class Term(NamedTuple):
    kind: str
    """A key of `WEIGHTS`."""
    subject: str | int
    """A check, a measure or a token's column."""
    amount: float
    """Before it is weighted."""


def learn_usual(runs: Sequence[Observed]) -> Usual | None:
    if len(runs) < LEAST_RUNS:
        return None
    low, middle, high = np.percentile([run.example.measures for run in runs], [25, 50, 75], axis=0)
    columns, counts = np.unique(np.concatenate([_routes(run) for run in runs]), return_counts=True)
    return Usual(
        runs=len(runs),
        centre=middle.tolist(),
        spread=np.maximum((high - low) / 1.35, _LEAST_SPREAD).tolist(),
        common=columns[counts > _RARE * len(runs)].tolist(),
    )


def usual_count(usual: Usual, measure: str) -> int:
    return round(float(np.expm1(usual.centre[_PLACES[measure]])))


def _routes(run: Observed) -> Columns:
    columns = run.example.columns
    blocks = blocks_of(columns)
    routes: Columns = columns[(blocks == BLOCK_NUMBERS["ending"]) | (blocks == BLOCK_NUMBERS["sequence"])]
    return routes


class Cold:
    def __init__(self, usual: Usual | None, habits: Collection[str] = ()) -> None:
        self._usual, self._habits = usual, habits
        self._common = frozenset(usual.common if usual else ())

    def log_odds(self, run: Observed) -> float:
        return _START + sum(weight for _, weight in self.weighed(run))

    def weighed(self, run: Observed) -> list[tuple[Term, float]]:
        return [
            *self._capped(self.signals(run), _MOST_FROM_SIGNALS),
            *self._capped(self.distances(run), _MOST_FROM_DISTANCE),
        ]

    def signals(self, run: Observed) -> list[Term]:
        priors = {check: prior for check, prior in run.signals.items() if check not in self._habits}
        standing = [Term("signal", check, prior) for check, prior in priors.items() if prior]
        return standing + [Term("violated", check, 1) for check in priors]

    def distances(self, run: Observed) -> list[Term]:
        measures = run.example.measures
        if self._usual is None:
            # Where nothing else shows, long runs failed more often for three of four public agents.
            length = float(np.mean([measures[_PLACES[name]] for name in SIZES]))
            return [Term("length", "steps", length - _COMMON_LENGTH)] if run.whole else []
        scores = np.clip((measures - self._usual.centre) / self._usual.spread, -3, 3)
        sizes = {name: float(scores[_PLACES[name]]) for name in SIZES}
        size = max(sum(sizes.values()) / len(sizes), -0.5)
        terms = [
            Term("size", max(sizes, key=lambda name: sizes[name] * size), size),
            Term("answer", "answer", abs(float(scores[_PLACES["answer"]]))),
        ]
        if not measures[_PLACES["calls"]] and usual_count(self._usual, "calls") >= 2:
            terms.append(Term("idle", "calls", 1))
        routes = _routes(run)
        rare = {
            block: column
            for column, block in zip(routes.tolist(), blocks_of(routes).tolist(), strict=True)
            if column not in self._common
        }
        return terms + [
            Term(kind, rare[BLOCK_NUMBERS[kind]], 1) for kind in COLD_BLOCKS if BLOCK_NUMBERS[kind] in rare
        ]

    def _capped(self, terms: Sequence[Term], most: float) -> list[tuple[Term, float]]:
        """Past `most`, more still ranks a run higher, but barely."""
        weights = [WEIGHTS[term.kind] * term.amount for term in terms]
        total = sum(weights)
        scale = (most + 0.1 * np.tanh(total - most)) / total if total > most else 1
        return [(term, weight * float(scale)) for term, weight in zip(terms, weights, strict=True)]
