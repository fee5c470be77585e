"""Compare a run with stored ones. A comparison gives both the score and the reasons for it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from failgraph.graph_schema import Peers
from failgraph.graph_schema.nodes.exemplars import Mark
from failgraph.memory.matching.index import Entry, Profile, TeamIndex, symptoms
from failgraph.memory.matching.signatures import Moment, Signature, change_term, error_term
from failgraph.memory.matching.words import coverage, overlap

# Each difference divides a stored run's vote by e to this power. `docs/triage.md` explains them.
W = dict(
    request=7.0,
    asked=0.0,
    said=8.0,
    actions=2.0,
    absent=5.0,
    cleared=5.0,
    later=2.0,
    nostep=2.0,
    lack=-1.0,
    extra=1.0,
    exact=-1.0,
    doubt=0.5,
)
_SYMPTOM_RELIEF = 0.8  # how much of the difference in situation a telling symptom makes irrelevant
_ENOUGH_WORDS = 0.7  # a message or an error with this share of another's words says the same
_MOMENTS_PER_ACTOR = 200
_LEAST_VALIDITY = 0.05


@dataclass(frozen=True, slots=True)
class Comparison:
    entry: Entry
    request: float
    asked: float
    said: float
    actions: float
    """Four likenesses, each from 0 to 1."""
    moment: Moment | None
    """The part of this run that is most like the stored run's critical step."""
    fit: float
    same_arguments: bool
    cleared: bool
    """That very call was sound in a stored run."""
    preceded: bool
    """Another state change that nothing clears comes before it."""
    telling: float
    lacking: str | None
    """A tool that neither run called, though passed runs in this situation do."""
    lacking_share: float
    extra_change: bool
    """This run changed something that the stored one left alone."""
    other_error: bool
    """This run has a lasting error that the stored one does not explain."""
    partial: bool

    @property
    def unlikeness(self) -> float:
        return (
            W["request"] * (1 - self.request)
            + W["asked"] * (1 - self.asked)
            + W["said"] * (1 - self.said)
            + W["actions"] * (1 - self.actions)
        )

    @property
    def distance(self) -> float:
        distance = self.unlikeness * (1 - _SYMPTOM_RELIEF * self.telling**2)
        if not self.entry.exemplar.marks:
            return distance + W["nostep"] + W["lack"] * self.lacking_share + W["extra"] * self.extra_change
        absence = W["nostep"] if self.partial else W["absent"]
        return (
            distance
            + absence * (1 - self.fit)
            + W["cleared"] * self.cleared
            + W["later"] * self.preceded
            + W["exact"] * self.same_arguments
        )

    @property
    def validity(self) -> float:
        """How far a likeness means the same failure. The rest of the vote goes to a failure not yet seen."""
        if self.entry.exemplar.marks:
            shown = max(self.fit, W["doubt"] if self.partial else _LEAST_VALIDITY)
        else:
            shown = W["doubt"] if self.partial or self.extra_change else 1.0
        return shown * (W["doubt"] if self.other_error else 1.0)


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
        self._first_suspect = next((m.step for m in changes if m.digest not in index.sound_calls), None)
        self._lasting_error = next((m for m in signature.moments if m.kind == "error"), None)
        called = set(signature.tools)
        self._lacking = sorted(
            (
                (share, tool)
                for tool, share in peers.tool_shares.items()
                if tool not in called and not partial
            ),
            reverse=True,
        )

    def compare(self, entries: Sequence[Entry]) -> list[Comparison]:
        asked = self._index.likeness("asked", self._profile, entries)
        said = self._index.likeness("said", self._profile, entries)
        actions = self._index.likeness("actions", self._profile, entries)
        return [self._compare(*row) for row in zip(entries, asked, said, actions, strict=True)]

    def _compare(self, entry: Entry, asked: float, said: float, actions: float) -> Comparison:
        exemplar = entry.exemplar
        fit, mark, moment = self._counterpart(exemplar.marks)
        same_arguments = bool(mark and moment and mark.digest and mark.digest == moment.digest)
        shared = set(symptoms(mark)).intersection(symptoms(moment)) if mark and moment else set()
        # A person's word on a step stands, whatever other runs suggest about it.
        doubtable = not (same_arguments or shared or exemplar.source == "person")
        change = moment if doubtable and moment and moment.changes_state else None
        lacking = (
            pair for pair in self._lacking if pair[1] not in exemplar.tools and self._index.changes(pair[1])
        )
        share, tool = (
            next(lacking, (0.0, None)) if exemplar.root_cause_id and not exemplar.marks else (0.0, None)
        )
        return Comparison(
            entry=entry,
            request=float(entry.profile.vector @ self._profile.vector),
            asked=asked,
            said=said,
            actions=actions,
            moment=moment,
            fit=fit,
            same_arguments=same_arguments,
            cleared=bool(change and self._is_cleared(change)),
            preceded=bool(change and change.step != self._first_suspect),
            telling=fit
            * max((self._index.telling(exemplar.root_cause_id, term) for term in shared), default=0.0),
            lacking=tool,
            lacking_share=share,
            extra_change=not self._changes <= entry.actions,
            other_error=self._has_other_error(entry, moment),
            partial=self._partial,
        )

    def _counterpart(self, marks: list[Mark]) -> tuple[float, Mark | None, Moment | None]:
        pairs = [
            (fit, mark, moment)
            for mark in marks
            for moment in self._by_actor.get(mark.actor, [])[:_MOMENTS_PER_ACTOR]
            if (fit := _fit(mark, moment))
        ]
        return max(
            pairs,
            key=lambda pair: (pair[0], pair[1].digest == pair[2].digest, not self._is_cleared(pair[2])),
            default=(0.0, None, None),
        )

    def _is_cleared(self, moment: Moment) -> bool:
        return moment.kind == "call" and moment.digest in self._index.sound_calls

    def _has_other_error(self, entry: Entry, counterpart: Moment | None) -> bool:
        error = self._lasting_error
        if error is None or (counterpart and counterpart.step <= error.step):
            return False
        return error_term(error.error) not in entry.actions


def _fit(mark: Mark, moment: Moment) -> float:
    """How far a moment is what happened at a stored failure's critical step, from 0 to 1."""
    if (
        mark.violations
        and not moment.violations.keys().isdisjoint(mark.violations)
        and mark.error == moment.error
    ):
        return 1.0
    fit = 0.0
    if {mark.kind, moment.kind} <= {"error", "recovered"}:
        fit = (
            1.0 if mark.error == moment.error else min(1.0, overlap(mark.words, moment.words) / _ENOUGH_WORDS)
        )
        fit *= W["doubt"] if (mark.kind, moment.kind) == ("error", "recovered") else 1.0
    elif mark.kind == moment.kind == "message":
        fit = (
            1.0
            if mark.words == moment.words
            else min(1.0, coverage(mark.words, moment.words) / _ENOUGH_WORDS)
        )
    elif mark.kind == moment.kind:
        fit = 1.0
    return fit * W["doubt"] if mark.violations and not mark.error else fit
