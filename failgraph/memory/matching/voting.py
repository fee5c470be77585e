"""Let the stored runs vote on a run's root cause, against its being healthy or a new kind of failure."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from failgraph.graph_schema import SURE, Outcome, Verdict
from failgraph.memory.matching.comparison import OTHER_TASK, SAME_TASK, Comparison
from failgraph.memory.matching.index import Scores
from failgraph.memory.matching.recognition import DOUBT, Support
from failgraph.memory.matching.signatures import broken_term

_SAME_FINGERPRINT = "The checks find exactly this root cause in this run."
_BLAMED_ELSEWHERE = "However, the checks blame something that the earlier run did not show."
_NEW_TASK = "However, no earlier failure is of this task, and matches across tasks are often wrong."
_PASSED = "However, this run passed."
_PROBABLY_PASSED = "However, the detector finds that this run probably passed."

_SYMPTOM_RELIEF = 0.8  # how much of the runs' differences a distinctive symptom makes irrelevant
_NO_COUNTERPART_YET = 0.2  # of that weight, for a run that is still going
_HEALTHY = 3.0  # its distance with no passed run stored; it nears that of a new failure as they gather
_HALF_KNOWN_HEALTH = 20  # passed runs
_FINGERPRINT_ODDS, _SUREST_VERDICT = 3.0, 0.97
_CORRECTION_REACH, _CORRECTION_HEAD_START = 0.6, 0.14  # of the greatest difference between two runs
_CORRECTION_ODDS = 50.0


class Weights(NamedTuple):
    """What each finding adds to the distance between two runs. One unit divides a vote by e.

    `python -m benchmarks.fit_matcher` fits them.
    """

    other_request: float = 6.47
    other_words: float = 4.22
    other_actions: float = 1.49
    no_counterpart: float = 5.22
    """It has nothing like the stored run's critical step."""
    cleared: float = 4.3
    """Its counterpart is a call that was sound in another run."""
    preceded: float = 1.8
    """Another suspect change comes before its counterpart."""
    same_lack: float = -2.46
    """Both lack a call that passed runs make."""
    extra_change: float = 2.04
    suspect_change: float = 2.68
    """The stored run left something undone, and this one makes a change that no stored run clears."""
    unvouched: float = 2.0
    """A passed run does not vouch for a change or an error that it lacks."""
    other_agent: float = 1.0
    by_rules: float = 2.0
    rules_differ: float = 5.0
    """Only the rules diagnosed the stored run, and they find something else in this one."""
    new_failure: float = 11.92
    """The distance of the failures that memory has never seen."""
    unfamiliar: float = 0.75
    """Not a distance: the share of a vote that counts when no stored run is of this run's task."""


@dataclass(frozen=True)
class Question:
    team: str
    agent: str
    outcome: Outcome
    probably_passed: bool
    verdict: Verdict | None
    cause_id: str | None
    """The root cause that has the verdict's fingerprint, stored or not."""

    @property
    def sure_verdict(self) -> Verdict | None:
        return self.verdict if self.cause_id and self.verdict and self.verdict.confidence >= SURE else None


class Ballot:
    """All that a vote needs apart from the weights, so that fitting them counts the same votes."""

    def __init__(
        self, question: Question, comparisons: list[Comparison], *, passed_runs: int, fingerprint_stored: bool
    ) -> None:
        self._question, self._passed_runs = question, passed_runs
        self._may_be_healthy = question.outcome != "failure" and not question.sure_verdict
        self.comparisons = [c for c in comparisons if self._may_be_healthy or c.entry.group != "passed"]
        findings = [self._findings(comparison) for comparison in self.comparisons]
        self._findings_matrix = np.array(findings, dtype=float).reshape(len(findings), len(Weights._fields))
        self._validity = np.array([self._validity_of(comparison) for comparison in self.comparisons])
        nearest = max((c.situation for c in self.comparisons if c.entry.group != "passed"), default=0.0)
        familiarity = min(1.0, max(0.0, (nearest - OTHER_TASK) / (SAME_TASK - OTHER_TASK)))
        self._novelty = np.array([1 - max(familiarity, self._directness(c)) for c in self.comparisons])
        self._fingerprint_odds = 0.0
        if question.verdict and fingerprint_stored:
            sureness = min(question.verdict.confidence, _SUREST_VERDICT)
            self._fingerprint_odds = _FINGERPRINT_ODDS * sureness / (1 - sureness)

    def shares(self, weights: Weights) -> tuple[Scores, float]:
        """The part of the confidence that each comparison brings, and the part of an equal fingerprint."""
        votes, unseen = np.exp(-self._findings_matrix @ weights), math.exp(-weights.new_failure)
        fingerprint = unseen * self._fingerprint_odds
        if self._may_be_healthy:
            acquaintance = self._passed_runs / (self._passed_runs + _HALF_KNOWN_HEALTH)
            unseen += math.exp(-_HEALTHY - (weights.new_failure - _HEALTHY) * acquaintance)
        if (ruling := self._ruling_correction(weights)) is not None:
            votes[ruling] = _CORRECTION_ODDS * (votes.sum() + fingerprint + unseen)
        total = float(votes.sum()) + fingerprint + unseen
        trust = self._validity * (1 - self._novelty * (1 - weights.unfamiliar))
        return votes * trust / total, fingerprint / total

    def supports(self, weights: Weights) -> list[Support]:
        question, (shares, fingerprint) = self._question, self.shares(weights)
        supports, explained = [], set()
        for place in np.argsort(-shares, kind="stable").tolist():
            exemplar = self.comparisons[place].entry.exemplar
            if cause_id := exemplar.root_cause_id:
                # Only a cause's best comparison is ever put into words.
                reasons, step = ([], None) if cause_id in explained else self._explain(place)
                run_id = exemplar.id if exemplar.team == question.team else None
                supports.append(Support(cause_id, float(shares[place]), reasons, step, run_id))
                explained.add(cause_id)
        if question.verdict and question.cause_id and fingerprint:
            supports.append(
                Support(question.cause_id, fingerprint, [_SAME_FINGERPRINT], question.verdict.step)
            )
        if question.outcome == "success":
            return [support.doubted(_PASSED) for support in supports]
        if question.probably_passed and self._may_be_healthy:
            return [support.doubted(_PROBABLY_PASSED) for support in supports]
        return supports

    def _findings(self, comparison: Comparison) -> list[float]:
        """How far each of the things that have a weight is true of the two runs."""
        question, exemplar, found = self._question, comparison.entry.exemplar, comparison.counterpart
        relevance = 1 - _SYMPTOM_RELIEF * found.specificity**2 if found else 1.0
        own_team, by_rules = exemplar.team == question.team, exemplar.source == "rules"
        findings = {
            "other_request": relevance * (1 - comparison.situation),
            "other_words": relevance * (1 - comparison.said),
            "other_actions": relevance * (1 - comparison.actions),
            "other_agent": not own_team or exemplar.agent != question.agent,
            "by_rules": by_rules,
            "rules_differ": by_rules
            and own_team
            and bool(question.verdict)
            and not self._is_found(comparison),
        }
        if comparison.entry.group == "passed":
            findings["unvouched"] = comparison.extra_change or comparison.other_error
        elif comparison.is_about_a_step:
            absence = 1 - found.fit if found else 1.0
            findings["no_counterpart"] = absence * (_NO_COUNTERPART_YET if comparison.partial else 1)
        else:
            findings["same_lack"] = comparison.lacking_share
            findings["extra_change"] = comparison.extra_change
            findings["suspect_change"] = comparison.suspect_change
        if found:
            findings["cleared"], findings["preceded"] = found.cleared, found.preceded
        return [findings.get(name, 0.0) for name in Weights._fields]

    def _is_found(self, comparison: Comparison) -> bool:
        """Whether the checks find the stored run's root cause in this run."""
        cause_id = self._question.cause_id
        return cause_id is not None and comparison.entry.exemplar.root_cause_id == cause_id

    def _validity_of(self, comparison: Comparison) -> float:
        if self._is_found(comparison):
            return 1.0
        return comparison.validity * (DOUBT if self._is_contradicted(comparison) else 1.0)

    def _directness(self, comparison: Comparison) -> float:
        """How far the run itself shows the stored failure, so that its task does not matter."""
        verdict = self._question.verdict
        if verdict and verdict.certainty in ("explained", "symptom") and self._is_found(comparison):
            return 1.0
        return comparison.counterpart.specificity if comparison.counterpart else 0.0

    def _is_contradicted(self, comparison: Comparison) -> bool:
        """Whether the checks are sure of something that the stored run did not show."""
        sure = self._question.sure_verdict
        if not (sure and sure.constraint_ids) or comparison.entry.group == "corrected":
            return False
        return not any(comparison.entry.has(broken_term(name)) for name in sure.constraint_ids)

    def _ruling_correction(self, weights: Weights) -> int | None:
        """The place of a person's verdict on a run about as like this one as any. It outweighs all others."""
        corrected = [
            place
            for place, comparison in enumerate(self.comparisons)
            if comparison.entry.group == "corrected" and comparison.entry.exemplar.team == self._question.team
        ]
        if not corrected:
            return None
        similarities = [(c.situation, c.said, c.actions) for c in self.comparisons]
        gaps = 1 - np.average(similarities, axis=1, weights=weights[:3])
        valid = np.array([comparison.validity == 1 for comparison in self.comparisons])
        passed = np.array([comparison.entry.group == "passed" for comparison in self.comparisons])
        reach = min(
            _CORRECTION_REACH,
            gaps[valid].min(initial=1) + _CORRECTION_HEAD_START,
            gaps[passed].min(initial=1),
        )
        distances = (self._findings_matrix @ weights).round(2)
        return min(
            (place for place in corrected if valid[place] and gaps[place] <= reach),
            key=lambda place: (distances[place], -self.comparisons[place].entry.exemplar.revision),
            default=None,
        )

    def _explain(self, place: int) -> tuple[list[str], int | None]:
        """A comparison's reasons, and the step that it blames."""
        question, comparison = self._question, self.comparisons[place]
        team, found = comparison.entry.exemplar.team, comparison.counterpart
        reasons = comparison.reasons
        if team != question.team:
            reasons = [f"It resembles a failure that team {team} has shared.", *([f"{found}."] * bool(found))]
        elif self._novelty[place] == 1:
            reasons.append(_NEW_TASK)
        if question.verdict and self._is_found(comparison):
            return [_SAME_FINGERPRINT, *reasons], question.verdict.step
        if self._is_contradicted(comparison):
            reasons.append(_BLAMED_ELSEWHERE)
        return reasons, found.event.step if found else None
