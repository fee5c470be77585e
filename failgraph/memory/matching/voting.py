"""Let the stored runs vote on a run's root cause, against its being healthy or a new kind of failure."""

import math
from dataclasses import dataclass

from failgraph.graph_schema import SURE, Outcome, Verdict
from failgraph.memory.matching.comparison import Comparison
from failgraph.memory.matching.reasons import BLAMED_ELSEWHERE, PASSED, SAME_FINGERPRINT, reasons_for
from failgraph.memory.matching.recognition import Support
from failgraph.memory.matching.signatures import broken_term

# Distances, in the units of `comparison`. The first two stand for the runs that memory has never seen.
_NEW_FAILURE = 11.5
_HEALTHY = 3.0  # with no passed run stored; it nears that of a new failure as they gather
_OTHER_AGENT = 1.0
_BY_RULES = 2.0
_RULES_DIFFER = 5.0
_LIKE_A_CORRECTION = 8.0
_CORRECTION_HEAD_START = 2.0

_HALF_KNOWN_HEALTH = 20  # passed runs
_CROWDING = 0.15  # a common cause gains from its many runs, but less than in proportion
_FINGERPRINT_ODDS = 3.0
_SUREST_VERDICT = 0.97
_CORRECTION_ODDS = 50.0


@dataclass(frozen=True)
class Question:
    team: str
    agent: str
    outcome: Outcome
    verdict: Verdict | None
    cause_id: str | None
    """The root cause that has the verdict's fingerprint, stored or not."""

    @property
    def sure_verdict(self) -> Verdict | None:
        return self.verdict if self.cause_id and self.verdict and self.verdict.confidence >= SURE else None


def vote(
    question: Question, comparisons: list[Comparison], *, passed_runs: int, fingerprint_stored: bool
) -> list[Support]:
    unseen = math.exp(-_NEW_FAILURE)
    if question.outcome == "failure" or question.sure_verdict:
        comparisons = [comparison for comparison in comparisons if comparison.entry.group != "passed"]
    else:
        acquaintance = passed_runs / (passed_runs + _HALF_KNOWN_HEALTH)
        unseen += math.exp(-_HEALTHY - (_NEW_FAILURE - _HEALTHY) * acquaintance)
    weights = [_weight(question, comparison) for comparison in comparisons]
    verdict, fingerprint = question.verdict, 0.0
    if verdict and fingerprint_stored:
        sureness = min(verdict.confidence, _SUREST_VERDICT)
        fingerprint = math.exp(-_NEW_FAILURE) * _FINGERPRINT_ODDS * sureness / (1 - sureness)
    if (ruling := _ruling_correction(question, comparisons)) is not None:
        weights[ruling] = _CORRECTION_ODDS * (sum(weights) + fingerprint + unseen)
    total = sum(weights) + fingerprint + unseen
    supports = [
        _support(question, comparison, weight / total)
        for comparison, weight in zip(comparisons, weights, strict=True)
        if comparison.entry.group != "passed"
    ]
    if verdict and fingerprint and question.cause_id:
        supports.append(Support(question.cause_id, fingerprint / total, [SAME_FINGERPRINT], verdict.step))
    return [support.doubted(PASSED) for support in supports] if question.outcome == "success" else supports


def _weight(question: Question, comparison: Comparison) -> float:
    exemplar, distance = comparison.entry.exemplar, comparison.distance
    if (exemplar.team, exemplar.agent) != (question.team, question.agent):
        distance += _OTHER_AGENT
    if exemplar.source == "rules":
        distance += _BY_RULES
        # The same judge has looked at this run, and found something else.
        if (
            question.verdict
            and exemplar.team == question.team
            and exemplar.root_cause_id != question.cause_id
        ):
            distance += _RULES_DIFFER
    return math.exp(-distance) / math.pow(comparison.shelf_size, _CROWDING)


def _ruling_correction(question: Question, comparisons: list[Comparison]) -> int | None:
    """The place of a person's verdict on a run about as like this one as any. It outweighs all others."""
    valid = {place: comparison for place, comparison in enumerate(comparisons) if comparison.validity == 1}
    nearest = min((comparison.unlikeness for comparison in valid.values()), default=0.0)
    reach = min(_LIKE_A_CORRECTION, nearest + _CORRECTION_HEAD_START)
    if question.outcome != "failure":
        reach = min([reach, *(c.unlikeness for c in comparisons if c.entry.group == "passed")])
    corrections = [
        (round(comparison.distance, 2), -comparison.entry.exemplar.revision, place)
        for place, comparison in valid.items()
        if comparison.entry.group == "corrected"
        and comparison.entry.exemplar.team == question.team
        and comparison.unlikeness <= reach
    ]
    return min(corrections)[-1] if corrections else None


def _support(question: Question, comparison: Comparison, share: float) -> Support:
    exemplar = comparison.entry.exemplar
    assert exemplar.root_cause_id is not None
    own = exemplar.team == question.team
    reasons, run_id = reasons_for(comparison, own_team=own), exemplar.id if own else None
    if question.verdict and exemplar.root_cause_id == question.cause_id:
        return Support(
            exemplar.root_cause_id, share, [SAME_FINGERPRINT, *reasons], question.verdict.step, run_id
        )
    step = comparison.counterpart.moment.step if comparison.counterpart else None
    support = Support(exemplar.root_cause_id, share * comparison.validity, reasons, step, run_id)
    if (sure := question.sure_verdict) and _contradicts(sure, comparison):
        return support.doubted(BLAMED_ELSEWHERE)
    return support


def _contradicts(sure: Verdict, comparison: Comparison) -> bool:
    """Whether the checks blame something that the stored run did not show."""
    exemplar = comparison.entry.exemplar
    if exemplar.source == "person" or not sure.constraint_ids:
        return False
    blamed = tuple(map(broken_term, sure.constraint_ids))
    return not any(term.startswith(blamed) for term in comparison.entry.actions)
