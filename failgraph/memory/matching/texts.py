"""Match plain text with the wording of root causes and with the errors of stored failures."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from failgraph.graph_schema import one_line
from failgraph.graph_schema.nodes import Exemplar, RootCause
from failgraph.memory.embeddings import Vectors
from failgraph.memory.matching.recognition import Support
from failgraph.memory.matching.signatures import error_words
from failgraph.memory.matching.words import coverage, overlap

_EVEN_ODDS = 0.6  # at this likeness a cause is as likely as none
_STEEPNESS = 20.0
_QUOTED_WORDS = 3  # fewer words than this are found inside a longer text by chance
_QUOTED = 0.8
_INCIDENTAL = 0.6  # an error that a failed run had, but not at its critical step, can only be a hint


class TextQuery:
    def __init__(self, masked: str, vector: Vectors) -> None:
        self._masked, self._vector, self._words = masked, vector, error_words(masked)

    def supports(
        self, team: str, causes: Sequence[RootCause], exemplars: Iterable[Exemplar]
    ) -> list[Support]:
        """One for each root cause, from its best evidence. `exemplars` are the team's own."""
        visible = {cause.id for cause in causes}
        hints = sorted([*self._by_errors(exemplars), *self._by_wording(team, causes)], key=lambda s: s.share)
        best = {hint.cause_id: hint for hint in hints if hint.share > 0 and hint.cause_id in visible}
        odds = {name: math.exp(_STEEPNESS * (hint.share - _EVEN_ODDS)) for name, hint in best.items()}
        total = 1 + sum(odds.values())
        return [replace(hint, share=odds[name] / total) for name, hint in best.items()]

    def _by_wording(self, team: str, causes: Sequence[RootCause]) -> Iterator[Support]:
        for cause in causes:
            if cause.vector:
                likeness = float(np.frombuffer(cause.vector, dtype=np.float32) @ self._vector)
                yield Support(
                    cause.id, likeness, [f"The text is {likeness:.0%} like the root cause's wording."]
                )
            if cause.team == team and cause.fingerprint.error:
                likeness = self._likeness(cause.fingerprint.error)
                yield Support(cause.id, likeness, ["The text shares words with the root cause."])

    def _by_errors(self, exemplars: Iterable[Exemplar]) -> Iterator[Support]:
        latest_runs = {
            (exemplar.root_cause_id, error, any(mark.error == error for mark in exemplar.marks)): exemplar.id
            for exemplar in exemplars
            if exemplar.root_cause_id
            for error in exemplar.errors
        }
        for (cause_id, error, critical), run_id in latest_runs.items():
            where = "at its critical step" if critical else "though not at its critical step"
            reason = f'An earlier run had the error "{one_line(error, 100)}", {where}.'
            likeness = self._likeness(error) * (1 if critical else _INCIDENTAL)
            yield Support(cause_id, likeness, [reason], run_id=run_id)

    def _likeness(self, error: str) -> float:
        if self._masked.lower() == error.lower():
            return 1.0
        words = error_words(error)
        likeness = overlap(self._words, words)
        shorter, longer = sorted((self._words, words), key=len)
        quoted = len(shorter) >= _QUOTED_WORDS and coverage(shorter, longer) == 1
        return _QUOTED + (1 - _QUOTED) * likeness if quoted else likeness
