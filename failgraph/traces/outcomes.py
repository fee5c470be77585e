"""Make an outcome of a word, a reward, or a tracing platform's scores."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from failgraph.graph_schema import Outcome
from failgraph.traces.usage import amount
from failgraph.traces.values import as_text

VERDICT_NAMES = ("outcome", "success", "passed", "correct", "correctness")
OWN_SCORE = "failgraph"
"""What a diagnosis is written back as. It is never read, or a guess would come back as evidence."""

_OUTCOMES: dict[str, Outcome] = {
    **dict.fromkeys(["success", "succeeded", "successful", "pass", "passed", "ok", "true"], "success"),
    **dict.fromkeys(["failure", "failed", "fail", "error", "false"], "failure"),
    **dict.fromkeys(["unknown", ""], "unknown"),
}
_LABELS: dict[str, Outcome] = {
    **dict.fromkeys(["1", "yes", "correct", "resolved", "good", "positive", "thumbs_up"], "success"),
    **dict.fromkeys(["0", "no", "incorrect", "unresolved", "bad", "negative", "thumbs_down"], "failure"),
}


def known_outcome(value: object) -> Outcome | None:
    return _OUTCOMES.get(as_text(value).strip().lower())


def stated_outcome(value: object) -> Outcome | None:
    """Also from 1 and 0, or a grader's label, as a table or a score has them."""
    word = as_text(value).strip().lower().removesuffix(".0").replace("thumbs-", "thumbs_")
    return _LABELS.get(word) or known_outcome(word)


def reward_outcome(reward: object) -> Outcome:
    """Only a full reward is a success. A reward on another scale than 0 to 1 says nothing."""
    reward = amount(reward.replace(",", ".")) if isinstance(reward, str) else reward
    if not isinstance(reward, (int, float)) or reward > 1 + 1e-6:
        return "unknown"
    return "success" if reward >= 1 - 1e-6 else "failure"


class Score(NamedTuple):
    name: str
    value: object
    """A number, a truth value or a label."""
    comment: str | None = None
    label: str | None = None
    """The name of a number, where the score has both."""


@dataclass(frozen=True)
class OutcomeRule:
    names: Sequence[str] = VERDICT_NAMES
    """The first of these that a trace has decides."""
    threshold: float | None = None
    """The least number that passes. Without one, only 0 and 1 say anything."""
    passing: Sequence[str] = ()
    """The labels that pass. Any other label then fails."""
    lower_is_better: bool = False

    def uses(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.names)

    def verdict(self, score: Score) -> Outcome | None:
        """None where the value cannot be told to be a pass or a failure."""
        if score.value is None:
            return None
        text = as_text(score.value).strip().lower()
        if self.passing:
            label = (score.label or text).lower()
            return "success" if label in map(str.lower, self.passing) else "failure"
        number = _number(text)
        if number is None or (self.threshold is None and number not in (0, 1)):
            return None
        if self.lower_is_better:
            return "success" if number <= (self.threshold or 0) else "failure"
        return "success" if number >= (1 if self.threshold is None else self.threshold) else "failure"

    def facts(self, scores: Iterable[Score]) -> dict[str, Any]:
        """A run's outcome and evidence. Where scores of one name disagree, it has not been shown to pass."""
        scores = [score for score in scores if score.name != OWN_SCORE]
        outcome = None
        for name in self.names:
            found = {self.verdict(score) for score in scores if score.name.lower() == name.lower()}
            if outcome := "failure" if "failure" in found else "success" if "success" in found else None:
                break
        comments = {
            f"{score.name} = {as_text(score.value)}: {score.comment}"
            if score.value is not None
            else f"{score.name}: {score.comment}"
            for score in scores
            if score.comment
        }
        return {"outcome": outcome, "evidence": "\n".join(sorted(comments)) or None}


def _number(label: str) -> float | None:
    outcome = stated_outcome(label)
    if outcome in ("success", "failure"):
        return float(outcome == "success")
    try:
        number = float(label)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
