"""Turn scores into probabilities and a threshold, and measure them."""

from typing import TypeVar

import numpy as np

from failgraph.detection.linear import Floats
from failgraph.graph_schema.detection import CalibrationBin

Scores = TypeVar("Scores", float, Floats)

_BINS = 5


def sigmoid(log_odds: Scores) -> Scores:
    chance: Scores = 0.5 + 0.5 * np.tanh(log_odds / 2)
    return chance


def fit_slopes(scores: Floats, labels: Floats, trust: Floats, prior: Floats, firmness: Floats) -> Floats:
    """Logistic regression of the labels on each column, drawn towards `prior` where labels are few.

    The first column is the intercept's. No other slope is negative: a few labels never turn a score round.
    """
    from scipy.optimize import minimize

    def loss(slopes: Floats) -> tuple[float, Floats]:
        log_odds, pull = scores @ slopes, firmness * (slopes - prior)
        value = trust @ (np.logaddexp(0, log_odds) - labels * log_odds) + pull @ (slopes - prior) / 2
        return float(value), scores.T @ (trust * (sigmoid(log_odds) - labels)) + pull

    bounds = [(None, None), *((least, None) for least in prior[1:] / 10)]
    slopes: Floats = minimize(loss, prior, jac=True, bounds=bounds).x
    return slopes


def threshold_for(passed: Floats, false_alarm_rate: float) -> float | None:
    """The score that a new pass exceeds at most that often, or None if too few passes are known to tell.

    This is a split conformal bound on the scores of the `passed` runs.
    """
    allowed = int(false_alarm_rate * (len(passed) + 1) + 1e-9)
    return float(np.sort(passed)[-min(allowed, len(passed))]) if allowed and len(passed) else None


def auroc(scores: Floats, labels: Floats) -> float:
    """How often a failed run scores above a passed one."""
    passed = np.sort(scores[labels == 0])
    below, not_above = (np.searchsorted(passed, scores[labels == 1], side) for side in ("left", "right"))
    return float((below + not_above).mean() / 2 / len(passed))


def calibration_of(chances: Floats, labels: Floats) -> list[CalibrationBin]:
    bins = np.minimum(chances * _BINS, _BINS - 1).astype(int)
    return [
        CalibrationBin(
            runs=int((inside := bins == number).sum()),
            predicted=round(float(chances[inside].mean()), 3),
            observed=round(float(labels[inside].mean()), 3),
        )
        for number in np.unique(bins)
    ]
