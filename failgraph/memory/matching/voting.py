"""Let the stored runs vote on a run's root cause, against its being healthy or a new kind of failure."""

import math
from dataclasses import dataclass

from failgraph.graph_schema import SURE, Outcome, Verdict
from failgraph.memory.matching.comparison import Comparison
from failgraph.memory.matching.reasons import FINGERPRINT_REASON, reasons_for
from failgraph.memory.matching.recognition import Support

V = dict(new=13.0, healthy=6.0, size=0.3, rules=2.0, differs=3.0, agent=1.0, fp=1.0, disagree=0.5)
_OVERRULED = 0.02
_LIKE_A_CORRECTION = 9.0
_CORRECTION_HEAD_START = 2.0
_SUREST_VERDICT = 0.97


@dataclass(frozen=True)
class Question:
    team: str
    agent: str
    outcome: Outcome
    verdict: Verdict | None
    cause_id: str | None
    """The root cause that has the verdict's fingerprint, stored or not."""


@dataclass(frozen=True)
class Voter:
    comparison: Comparison
    shelf_size: int


def vote(question: Question, voters: list[Voter], fingerprint_stored: bool) -> list[Support]:
    verdict = question.verdict
    failed = question.outcome == "failure" or bool(
        verdict and verdict.confidence >= SURE and question.cause_id
    )
    voters = [voter for voter in voters if voter.comparison.entry.group != "passed" or not failed]
    weights = [_weight(question, voter) for voter in voters]
    unseen = math.exp(-V["new"] if failed else -V["healthy"])
    fingerprint = 0.0
    if verdict and fingerprint_stored:
        sureness = min(verdict.confidence, _SUREST_VERDICT)
        fingerprint = unseen * V["fp"] * sureness / (1 - sureness)
    if correction := _ruling_correction(question, voters):
        ruling = voters.index(correction)
        weights[ruling] = max(weights[ruling], (sum(weights) + fingerprint + unseen) / _OVERRULED)
    total = sum(weights) + fingerprint + unseen
    if question.outcome == "success":
        total *= 2  # a run that passed can at most resemble a failure
    supports = [
        _support(question, voter.comparison, weight / total)
        for voter, weight in zip(voters, weights, strict=True)
        if voter.comparison.entry.group != "passed"
    ]
    if verdict and fingerprint and question.cause_id:
        supports.append(Support(question.cause_id, fingerprint / total, [FINGERPRINT_REASON], verdict.step))
    return supports


def _weight(question: Question, voter: Voter) -> float:
    exemplar = voter.comparison.entry.exemplar
    distance = voter.comparison.distance
    if (exemplar.team, exemplar.agent) != (question.team, question.agent):
        distance += V["agent"]
    if exemplar.source == "rules":
        distance += V["rules"]
        if question.verdict and exemplar.root_cause_id != question.cause_id:
            distance += V["differs"]
    return math.exp(-distance) / math.pow(voter.shelf_size, V["size"])


def _ruling_correction(question: Question, voters: list[Voter]) -> Voter | None:
    """A person's verdict on a run about as like this one as any outweighs all the others together."""
    nearest = min(
        (voter.comparison.unlikeness for voter in voters if voter.comparison.validity == 1), default=0.0
    )
    reach = min(_LIKE_A_CORRECTION, nearest + _CORRECTION_HEAD_START)
    corrections = [
        voter
        for voter in voters
        if voter.comparison.entry.group == "corrected"
        and voter.comparison.entry.exemplar.team == question.team
        and voter.comparison.validity == 1
        and voter.comparison.unlikeness <= reach
    ]
    return min(
        corrections,
        key=lambda voter: (round(voter.comparison.distance, 2), -voter.comparison.entry.exemplar.revision),
        default=None,
    )


def _support(question: Question, comparison: Comparison, share: float) -> Support:
    exemplar, verdict = comparison.entry.exemplar, question.verdict
    assert exemplar.root_cause_id is not None
    own = exemplar.team == question.team
    reasons = reasons_for(comparison, own_team=own)
    step = comparison.moment.step if comparison.moment else None
    validity = comparison.validity
    if verdict and exemplar.root_cause_id == question.cause_id:
        reasons, step, validity = [FINGERPRINT_REASON, *reasons], verdict.step, 1.0
    return Support(exemplar.root_cause_id, share * validity, reasons, step, exemplar.id if own else None)
