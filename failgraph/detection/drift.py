"""Notice when an agent's new runs no longer look like those that its detector learned from."""

from collections.abc import Sequence

import numpy as np

from failgraph.detection.cold import LEAST_RUNS
from failgraph.detection.features import BLOCK_NUMBERS, MEASURES, Observed
from failgraph.detection.linear import blocks_of

_LEAST_DRIFT = 1.0
"""In standard deviations of the labelled runs."""
_LEAST_SPREAD = 0.3
_NEW_SHARE = 0.2
_KINDS = {"actions": "tool calls", "request": "words in requests", "agent": "words from the agent"}


def drift_warnings(labelled: Sequence[Observed], new: Sequence[Observed]) -> list[str]:
    if min(len(labelled), len(new)) < LEAST_RUNS:
        return []
    return [*_new_tokens(labelled, new), *_drifted_measures(labelled, new)]


def _drifted_measures(labelled: Sequence[Observed], new: Sequence[Observed]) -> list[str]:
    before, after = (np.array([run.example.measures for run in runs]) for runs in (labelled, new))
    drifts = np.abs(after.mean(axis=0) - before.mean(axis=0)) / np.maximum(before.std(axis=0), _LEAST_SPREAD)
    old, now = np.expm1(before.mean(axis=0)), np.expm1(after.mean(axis=0))
    nouns = [measure.noun for measure in MEASURES.values()]
    return [
        f"A new run has about {now[place]:,.0f} {nouns[place]}, and a labelled one {old[place]:,.0f}."
        for place in np.argsort(-drifts)[:3]
        if drifts[place] > _LEAST_DRIFT
    ]


def _new_tokens(labelled: Sequence[Observed], new: Sequence[Observed]) -> list[str]:
    """The share of tokens that only one labelled run has is how many new ones to expect (Good, 1953)."""
    before, after = (np.concatenate([run.example.columns for run in runs]) for runs in (labelled, new))
    warnings = []
    for block, noun in _KINDS.items():
        old, now = (columns[blocks_of(columns) == BLOCK_NUMBERS[block]] for columns in (before, after))
        known, counts = np.unique(old, return_counts=True)
        expected = (counts == 1).sum() / max(len(old), 1)
        if len(now) and (unseen := 1 - np.isin(now, known).mean()) > expected + _NEW_SHARE:
            warnings.append(f"{unseen:.0%} of the {noun} in new runs are in no labelled run.")
    return warnings
