"""Compare a run with stored ones. A comparison gives both the score and the reasons for it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from failgraph.graph_schema import Peers
from failgraph.graph_schema.nodes.exemplars import Exemplar, Mark
from failgraph.memory.matching.index import Entry, Profile, TeamIndex, symptoms
from failgraph.memory.matching.recognition import DOUBT
from failgraph.memory.matching.signatures import Moment, Signature, change_term, error_term, moment_term
from failgraph.memory.matching.words import coverage, overlap

# What each finding adds to the distance between two runs. One unit divides a vote by e.
_OTHER_REQUEST = 7.5
_OTHER_WORDS = 4.0
_OTHER_ACTIONS = 3.0
_SAME_VALUES = -1.0
_NO_COUNTERPART = 5.5
_CLEARED = 6.0
_PRECEDED = 2.0
_NO_STEP = 1.0
_LACKING = -0.5
_EXTRA_CHANGE = 1.0
_UNVOUCHED = 2.0  # a passed run does not vouch for a change or an error that it lacks

_SYMPTOM_RELIEF = 0.8  # how much of the runs' unlikeness a telling symptom makes irrelevant
_ENOUGH_WORDS = 0.7  # a message or an error with this share of another's words says the same
_LEAST_VALIDITY = 0.05
_LIKE_REQUEST = 0.5
_MOMENTS_PER_ACTOR = 200


@dataclass(frozen=True, slots=True)
class Counterpart:
    """The part of a run that is most like a stored failure's critical step."""

    moment: Moment
    fit: float
    same_arguments: bool
    telling: float
    """How far an error or a violation that both have there points to that failure's cause alone."""
    cleared: bool
    """That very call was sound in a stored run."""
    preceded: bool
    """It is a change of state, but not the first that no stored run clears."""

    @property
    def is_routine(self) -> bool:
        """A lookup or a command, alike only in its tool. Runs with any other request make those too."""
        is_plain_call = self.moment.kind == "call" and not self.moment.changes_state
        return is_plain_call and not (self.same_arguments or self.telling)


@dataclass(frozen=True, slots=True)
class Comparison:
    entry: Entry
    shelf_size: int
    request: float
    asked: float
    said: float
    actions: float
    values: float
    """Five likenesses, each from 0 to 1."""
    counterpart: Counterpart | None
    lacking: str | None
    """A tool that neither run called, though this share of the passed runs in this situation did."""
    lacking_share: float
    extra_change: bool
    """This run changes something that the stored one left alone, or changes it twice."""
    other_error: bool
    """This run has a lasting error that the stored one does not explain."""
    partial: bool

    @property
    def unlikeness(self) -> float:
        return (
            _OTHER_REQUEST * (1 - self.request)
            + _OTHER_WORDS * (1 - self.said)
            + _OTHER_ACTIONS * (1 - self.actions)
        )

    @property
    def distance(self) -> float:
        distance = self.unlikeness + _SAME_VALUES * self.values
        if self.entry.group == "passed":
            return distance + _UNVOUCHED * (self.extra_change or self.other_error)
        if not self.entry.exemplar.marks:
            return distance + _NO_STEP + _LACKING * self.lacking_share + _EXTRA_CHANGE * self.extra_change
        absence = _NO_STEP if self.partial else _NO_COUNTERPART
        if (found := self.counterpart) is None:
            return distance + absence
        relief = _SYMPTOM_RELIEF * found.telling**2 * self.unlikeness
        return (
            distance
            - relief
            + absence * (1 - found.fit)
            + _CLEARED * found.cleared
            + _PRECEDED * found.preceded
        )

    @property
    def validity(self) -> float:
        """How far a likeness means the same failure. The rest of the vote goes to a failure not yet seen."""
        if self.entry.exemplar.marks:
            fit = self.counterpart.fit if self.counterpart else 0.0
            shown = max(fit, DOUBT if self.partial else _LEAST_VALIDITY)
            if self.counterpart and self.counterpart.is_routine and self.request < _LIKE_REQUEST:
                shown = min(shown, DOUBT)
        else:
            shown = DOUBT if self.partial or self.extra_change else 1.0
        return shown * DOUBT if self.other_error else shown


class Comparer:
    """Holds what is worked out once for a run."""

    def __init__(
        self, index: TeamIndex, signature: Signature, profile: Profile, peers: Peers, partial: bool
    ) -> None:
        self._index, self._profile, self._partial = index, profile, partial
        self._by_actor: dict[str, list[Moment]] = defaultdict(list)
        for moment in signature.moments:
            self._by_actor[moment.actor].append(moment)
        changes = [moment for moment in signature.moments if moment.changes_state]
        self._changes = {change_term(moment.actor) for moment in changes}
        self._changes |= {moment_term(moment) for moment in changes if moment.kind == "repeat"}
        self._first_suspect = next((moment for moment in changes if not self._is_cleared(moment)), None)
        lasting = {error_term(moment.error) for moment in signature.moments if moment.kind == "error"}
        self._grave_errors = {term for term in lasting if not index.was_incidental(term)}
        missed = set() if partial else set(peers.tool_shares).difference(signature.tools)
        self._lacking = sorted(((peers.tool_shares[t], t) for t in missed if index.changes(t)), reverse=True)

    def compare(self, entries: Sequence[Entry]) -> list[Comparison]:
        likeness = self._index.likeness(self._profile, entries)
        return [self._compare(entry, *row) for entry, row in zip(entries, likeness, strict=True)]

    def _compare(self, entry: Entry, asked: float, said: float, actions: float, values: float) -> Comparison:
        exemplar = entry.exemplar
        counterpart = self._counterpart(exemplar)
        lacking = (pair for pair in self._lacking if pair[1] not in exemplar.tools and not exemplar.marks)
        share, tool = next(lacking, (0.0, None))
        # What follows a plain repeat of the stored failure may be its consequence.
        plain = counterpart and (counterpart.same_arguments or counterpart.telling)
        return Comparison(
            entry=entry,
            shelf_size=self._index.shelf_sizes[exemplar.shelf_id] or 1,
            request=float(entry.profile.vector @ self._profile.vector),
            asked=asked,
            said=said,
            actions=actions,
            values=values if self._is_own(exemplar) else 0.0,
            counterpart=counterpart,
            lacking=tool,
            lacking_share=share,
            extra_change=not self._changes <= entry.actions,
            other_error=not plain and not self._grave_errors <= entry.actions,
            partial=self._partial,
        )

    def _counterpart(self, exemplar: Exemplar) -> Counterpart | None:
        pairs = [
            (_fit(mark, moment, by_rules=exemplar.source == "rules"), mark, moment)
            for mark in exemplar.marks
            for moment in _both_ends(self._by_actor.get(mark.actor, []))
        ]
        best = max((fit for fit, _, _ in pairs), default=0.0)
        if not best:
            return None
        found = (self._describe(exemplar, mark, moment, fit) for fit, mark, moment in pairs if fit == best)
        return max(found, key=lambda one: (one.telling, one.same_arguments, not one.cleared))

    def _describe(self, exemplar: Exemplar, mark: Mark, moment: Moment, fit: float) -> Counterpart:
        own = self._is_own(exemplar)
        same_arguments = own and bool(mark.digest) and mark.digest == moment.digest
        shared = set(symptoms(mark)).intersection(symptoms(moment))
        telling = max(
            (self._index.telling(exemplar.root_cause_id, s) if own else 1 for s in shared), default=0
        )
        # A person's word on a step stands, whatever other runs suggest about it.
        doubtable = moment.changes_state and not (same_arguments or shared or exemplar.source == "person")
        return Counterpart(
            moment=moment,
            fit=fit,
            same_arguments=same_arguments,
            telling=fit * telling,
            cleared=doubtable and self._is_cleared(moment),
            preceded=doubtable and moment.kind == "call" and moment is not self._first_suspect,
        )

    def _is_cleared(self, moment: Moment) -> bool:
        return moment.kind == "call" and moment.digest in self._index.sound_calls

    def _is_own(self, exemplar: Exemplar) -> bool:
        """Another team's values must have no effect, or a caller could find them out by trying."""
        return exemplar.id in self._index.entries


def _both_ends(moments: list[Moment]) -> list[Moment]:
    half = _MOMENTS_PER_ACTOR // 2
    return moments if len(moments) <= _MOMENTS_PER_ACTOR else moments[:half] + moments[-half:]


def _fit(mark: Mark, moment: Moment, *, by_rules: bool) -> float:
    """How far a moment is what happened at a stored failure's critical step, from 0 to 1."""
    if {mark.kind, moment.kind} <= {"error", "recovered"}:
        alike = 1.0 if mark.error == moment.error else overlap(mark.words, moment.words) / _ENOUGH_WORDS
        return min(1.0, alike) * (DOUBT if (mark.kind, moment.kind) == ("error", "recovered") else 1.0)
    if not moment.violations.keys().isdisjoint(mark.violations):
        return 1.0
    if mark.kind != moment.kind:
        return 0.0
    alike = 1.0 if mark.words == moment.words else coverage(mark.words, moment.words) / _ENOUGH_WORDS
    # The rules blamed the step for its violation, so without that it is another matter.
    return min(1.0, alike) * (DOUBT if by_rules and mark.violations else 1.0)
