"""Match plain text with the wording of root causes and with the errors of stored failures."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from failgraph.graph_schema import one_line
from failgraph.graph_schema.nodes import RootCause
from failgraph.memory.embeddings import Vectors
from failgraph.memory.matching.recognition import Support
from failgraph.memory.matching.signatures import error_words
from failgraph.memory.matching.words import coverage, overlap

_EVEN_ODDS = 0.6  # at this likeness a cause is as likely as none
_STEEPNESS = 20.0
_QUOTED_WORDS = 3  # fewer words than this are found inside a longer text by chance
_INCIDENTAL = 0.6  # an error that a failed run had, but not at its critical step, can only be a hint


def text_supports(
    team: str,
    masked: str,
    vector: Vectors,
    causes: Sequence[RootCause],
    errors: Iterable[tuple[str, str, bool, str]],
) -> list[Support]:
    """`errors` has the root cause's id, the masked error, whether it was critical and the run's id."""
    words = error_words(masked)
    best: dict[str, Support] = {}

    def offer(cause_id: str, likeness: float, reason: str, run_id: str | None = None) -> None:
        if likeness > 0 and (cause_id not in best or likeness > best[cause_id].share):
            best[cause_id] = Support(cause_id, likeness, [reason], run_id=run_id)

    for cause_id, error, critical, run_id in errors:
        likeness = _error_likeness(masked, words, error) * (1 if critical else _INCIDENTAL)
        where = "at its critical step" if critical else "though not at its critical step"
        offer(cause_id, likeness, f'An earlier run had the error "{one_line(error, 100)}", {where}.', run_id)
    for cause in causes:
        if cause.vector:
            likeness = float(np.frombuffer(cause.vector, dtype=np.float32) @ vector)
            offer(cause.id, likeness, f"The text is {likeness:.0%} like the root cause's wording.")
        if cause.team == team and cause.fingerprint.error:
            offer(
                cause.id,
                _error_likeness(masked, words, cause.fingerprint.error),
                "The text has the words of the root cause.",
            )
    visible = {cause.id for cause in causes}
    found = [support for support in best.values() if support.cause_id in visible]
    odds = [math.exp(_STEEPNESS * (support.share - _EVEN_ODDS)) for support in found]
    total = 1 + sum(odds)
    return [
        Support(s.cause_id, own / total, s.reasons, run_id=s.run_id)
        for s, own in zip(found, odds, strict=True)
    ]


def _error_likeness(masked: str, words: list[str], error: str) -> float:
    if masked.lower() == error.lower():
        return 1.0
    stored = error_words(error)
    likeness = overlap(words, stored)
    if min(len(words), len(stored)) >= _QUOTED_WORDS and 1 in (
        coverage(words, stored),
        coverage(stored, words),
    ):
        return max(likeness, 0.8 + 0.2 * likeness)
    return likeness
