"""Guess which runs match a question, from their words, their embeddings and the answers so far."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from failgraph.checks.questions import step_text
from failgraph.detection.linear import Columns, Floats, hash_tokens
from failgraph.graph_schema import Run
from failgraph.storage.models import Classifier
from failgraph.text import name_words, stems

_FIELDS = {"tool": 2, "failed": 1.5, "call": 1.5, "reading": 1.5, "user": 1, "assistant": 1, "result": 0.5}
"""Where a word can stand, and how much it says there about what happened."""
_MOST_WORDS = 5000
_PASSAGES, _PASSAGE_LENGTH = 10, 160
_FEATURES = 30
_FOLDS = 5
_TOLERATED = 0.05
"""The share of the matches that may be missed, or be wrong, when the thresholds are set."""
_CLEARLY_NOT, _CLEARLY = 0.25, 0.75


class Example(NamedTuple):
    """A run as one question sees it."""

    columns: Columns
    nearness: float
    """The cosine of its nearest passage."""
    quoted: Columns
    """Those of its columns that its answer quotes."""


def run_columns(run: Run, reading: str) -> Columns:
    """Without the system prompt, which tells what might happen and not what did."""
    fields = defaultdict(set, reading=stems(reading))
    for step in run.steps:
        if step.role == "tool" and step.is_error:
            fields["failed"] |= _stems(f"failed error {step.tool_name or ''} {step.content[:200]}")
            fields["failed"].add(f"{step.tool_name}()")
        if step.role != "system":
            fields["result" if step.role == "tool" else step.role] |= stems(step.content)
        for call in step.tool_calls:
            fields["tool"] |= {f"{call.name}()", *_stems(call.name)}
            fields["call"] |= _stems(call.written_arguments.replace("\\n", " "))
    hashed = (hash_tokens(block, fields[name], _MOST_WORDS) for block, name in enumerate(_FIELDS))
    return np.array(sorted(column for block in hashed for column in block), np.uint32)


def step_columns(run: Run, step: int, quote: str) -> Columns:
    """The quote's words where they stand, and the tools of its step."""
    own = run.steps[step - 1]
    names = {f"{name}()" for name in (own.tool_name, *(call.name for call in own.tool_calls))}
    wanted = np.ravel([_in_each_field(word) for word in _stems(quote) | names])
    return np.intersect1d(run_columns(run.model_copy(update={"steps": [own]}), ""), wanted).astype(np.uint32)


def passages(run: Run, reading: str) -> list[str]:
    """What is embedded: the reading, each tool that was called, and steps from the first to the last."""
    calls = {call.name: call for step in run.steps for call in step.tool_calls}
    tools = [f"{' '.join(name_words(name))} {call.written_arguments[:40]}" for name, call in calls.items()]
    said = [step_text(step) for step in run.steps if step.role in ("user", "assistant")]
    chosen = [reading, *tools[-_PASSAGES // 2 :]]
    chosen += [said[round(place)] for place in np.linspace(0, len(said) - 1, _PASSAGES - len(chosen)) if said]
    return [text[:_PASSAGE_LENGTH] for text in dict.fromkeys(chosen) if text] or [""]


def rank(question: str, unread: Sequence[Example], read: Sequence[tuple[Example, bool]]) -> Floats:
    """Higher is likelier. Once some runs have matched, what they share counts for more than the question."""
    examples = [*unread, *(example for example, _ in read)]
    asked = _question_columns(question)
    has = np.array([np.isin(asked, example.columns) for example in examples])
    rarity = np.log((len(examples) + 1) / (has.sum(axis=0) + 0.5))
    words = (has * rarity * [*_FIELDS.values()]).max(axis=2).sum(axis=1)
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
    asked, held_out = _question_columns(question), np.zeros(len(examples))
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


def _question_columns(question: str) -> Columns:
    """A row for each word."""
    rows = [_in_each_field(word) for word in sorted(stems(question)) or [""]]
    return np.array(rows, np.uint32)


def _in_each_field(word: str) -> list[int]:
    return [next(iter(hash_tokens(block, [word], 1))) for block in range(len(_FIELDS))]


def _stems(code: str) -> set[str]:
    return stems(f"{code} {' '.join(name_words(code))}")


def _standard(values: Floats) -> Floats:
    scaled: Floats = (values - values.mean()) / (values.std() or 1)
    return scaled
