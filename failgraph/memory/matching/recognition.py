"""What memory answers when it is shown a run or a text."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pydantic import Field

from failgraph.graph_schema import Record
from failgraph.storage.models import RootCause

KNOWN = 0.7
"""From this confidence on, the best match is called known."""
DOUBT = 0.5
"""What is left of a vote for each thing that speaks against it. It is too little to be called known."""
_MOST_CONFIDENT = 0.99
_MATCHES = 5
_SIMILAR_RUNS = 3


class Match(Record):
    pattern_id: str
    root_cause_id: str
    """The one of the pattern's root causes that fits best."""
    team: str
    """The pattern's team, which is another one when the pattern is shared."""
    confidence: float
    """The chance that this is the failure."""
    reasons: list[str]
    step: int | None = None
    """The likely critical step in the run that was asked about."""
    similar_run_ids: list[str] = Field(default_factory=list)


class Recognition(Record):
    known: bool = False
    matches: list[Match] = Field(default_factory=list)
    """Up to five, one for each pattern, best first."""


@dataclass(frozen=True)
class Support:
    """One piece of evidence for a root cause."""

    cause_id: str
    share: float
    """Its part of the confidence."""
    reasons: list[str]
    step: int | None = None
    run_id: str | None = None

    def doubted(self, reason: str) -> "Support":
        return replace(self, share=self.share * DOUBT, reasons=[*self.reasons, reason])


def recognise(supports: Iterable[Support], causes: dict[str, RootCause]) -> Recognition:
    """Add up the evidence for each pattern. `causes` are by id."""
    by_pattern: dict[str, list[Support]] = defaultdict(list)
    for support in sorted(supports, key=lambda support: -support.share):
        by_pattern[causes[support.cause_id].pattern_id].append(support)
    ranked = sorted(by_pattern.values(), key=lambda group: -sum(support.share for support in group))
    matches = [_match(causes[group[0].cause_id], group) for group in ranked[:_MATCHES]]
    return Recognition(known=bool(matches) and matches[0].confidence >= KNOWN, matches=matches)


def _match(cause: RootCause, supports: list[Support]) -> Match:
    best = supports[0]
    return Match(
        pattern_id=cause.pattern_id,
        root_cause_id=best.cause_id,
        team=cause.team,
        confidence=round(min(_MOST_CONFIDENT, sum(support.share for support in supports)), 3),
        reasons=best.reasons,
        step=best.step,
        similar_run_ids=list(dict.fromkeys(s.run_id for s in supports if s.run_id))[:_SIMILAR_RUNS],
    )
