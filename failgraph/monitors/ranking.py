"""Guess which runs match a question, from their words, their embeddings and the answers so far."""

from collections.abc import Sequence

import numpy as np

from failgraph.detection.linear import Columns, Floats
from failgraph.monitors.examples import FIELDS, Example, question_columns
from failgraph.storage.models import Classifier

MOST_LABELS = 400
"""The latest answers that a ranking or a classifier learns from."""
_FEATURES = 30
_FOLDS = 5
_TOLERATED = 0.05
"""The share of the matches that may be missed, or be wrong, when the thresholds are set."""
_CLEARLY_NOT, _CLEARLY = 0.25, 0.75


def rank(question: str, unread: Sequence[Example], read: Sequence[tuple[Example, bool]]) -> Floats:
    """Higher is likelier. Once some runs have matched, what they share counts for more than the question."""
    examples = [*unread, *(example for example, _ in read)]
    asked = question_columns(question)
    has = np.array([np.isin(asked, example.columns) for example in examples])
    rarity = np.log((len(examples) + 1) / (has.sum(axis=0) + 0.5))
    words = (has * rarity * [*FIELDS.values()]).max(axis=2).sum(axis=1)
    scores = _standard(_standard(words) + _standard(np.array([example.nearness for example in examples])))
    if matches := sum(matched for _, matched in read):
        # Few unread runs match, so they stand in for the misses that a good ranking has not met.
        labels = np.array([False] * len(unread) + [matched for _, matched in read])
        trust = np.array([min(len(read) / len(unread), 0.5)] * len(unread) + [1.0] * len(read))
        model = _fit(asked, examples, labels, trust)
        scores += min(matches, 4) * _standard(np.array([_logit(model, example) for example in examples]))
    return scores[: len(unread)]


def train(question: str, read: Sequence[tuple[Example, bool]]) -> Classifier:
    """Its thresholds come from runs that were held out, so a question that it cannot learn is all unclear."""
    ordered = sorted(read, key=lambda pair: pair[1])  # which spreads the matches over the folds
    examples, labels = [example for example, _ in ordered], np.array([matched for _, matched in ordered])
    asked, held_out = question_columns(question), np.zeros(len(examples))
    for fold in range(_FOLDS):
        kept = np.arange(len(examples)) % _FOLDS != fold
        model = _fit(asked, [examples[at] for at in np.flatnonzero(kept)], labels[kept], np.ones(kept.sum()))
        held_out[~kept] = [_probability(model, example) for example in examples[fold::_FOLDS]]
    model, spare = _fit(asked, examples, labels, np.ones(len(labels))), int(_TOLERATED * labels.sum())
    misses = np.sort(held_out[~labels])[::-1]
    model.low = min(float(np.sort(held_out[labels])[spare]) / 2, _CLEARLY_NOT)
    model.high = max((1 + float(misses[min(spare, len(misses) - 1)])) / 2, _CLEARLY)
    return model


def decide(model: Classifier, example: Example) -> bool | None:
    """None where the run is unclear."""
    probability = _probability(model, example)
    return None if model.low <= probability <= model.high else probability > model.high


def _fit(asked: Columns, examples: Sequence[Example], labels: np.ndarray, trust: Floats) -> Classifier:
    """Among thousands of words some fit a few answers by chance, so asked and quoted ones are preferred."""
    from sklearn.linear_model import LogisticRegression

    columns, places = np.unique(np.concatenate([one.columns for one in examples]), return_inverse=True)
    rows = np.repeat(np.arange(len(examples)), [len(example.columns) for example in examples])
    share = np.bincount(places, trust[rows]) / trust.sum()
    joint, rate = np.bincount(places, (trust * labels)[rows]) / trust.sum(), trust @ labels / trust.sum()
    correlation = (joint - share * rate) / np.sqrt(np.abs(share * (1 - share)) * rate * (1 - rate) + 1e-6)
    quoted = [
        np.isin(columns, example.quoted) for example, label in zip(examples, labels, strict=True) if label
    ]
    preference = 1 + np.isin(columns, asked) + 2 * np.mean(quoted, axis=0)
    scales = correlation**2 * preference
    best = np.argsort(-scales)[:_FEATURES]
    scales = (scales[best] / (scales.max(initial=0) or 1)) ** 2
    matrix = [[*np.isin(columns[best], example.columns) * scales, example.nearness] for example in examples]
    fitted = LogisticRegression(C=10).fit(matrix, labels, trust)
    *weights, nearness = fitted.coef_[0]
    by_column = dict(zip(columns[best].tolist(), (weights * scales).tolist(), strict=True))
    return Classifier(weights=by_column, nearness=nearness, bias=fitted.intercept_[0])


def _logit(model: Classifier, example: Example) -> float:
    words = np.isin([*model.weights], example.columns) @ np.array([*model.weights.values()])
    return float(words + model.nearness * example.nearness + model.bias)


def _probability(model: Classifier, example: Example) -> float:
    return float(1 / (1 + np.exp(-_logit(model, example))))


def _standard(values: Floats) -> Floats:
    scaled: Floats = (values - values.mean()) / (values.std() or 1)
    return scaled
