"""Compare a run with stored ones. A comparison gives both the score and the reasons for it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from failgraph.graph_schema import one_line
from failgraph.memory.matching.index import Entry, TeamIndex, evidence_of, situations
from failgraph.memory.matching.recognition import DOUBT
from failgraph.memory.matching.signatures import (
    Event,
    Signature,
    change_term,
    error_term,
    event_term,
    symptoms,
)
from failgraph.storage.models import RootCause
from failgraph.storage.models.exemplars import CriticalEvent, Exemplar, term_hash

OTHER_TASK, SAME_TASK = 0.55, 0.75
"""The similarity of two situations."""
_ENOUGH_WORDS = 0.7
_LEAST_VALIDITY = 0.05
_EVENTS_PER_ACTOR = 200
_WORTH_SAYING = 0.5
_USUAL_CALL = 0.5
"""The share of the passed runs in a situation from which a call is expected there."""
_NAME = re.compile(r"\w+(?:[.-]\w+)*")


@dataclass(slots=True)
class Counterpart:
    """The part of a run that is most like a stored failure's critical step."""

    event: Event
    fit: float
    same_arguments: bool
    specificity: float
    """How far an error or a violation that both have there points to that failure's cause alone."""
    cleared: bool
    """That very call was sound in a stored run."""
    preceded: bool
    """It is a change of state, but not the first that no stored run clears."""

    @property
    def is_routine(self) -> bool:
        """A lookup or a command, alike only in its tool. Runs with any other request make those too."""
        is_plain_call = self.event.kind == "call" and not self.event.changes_state
        return is_plain_call and not (self.same_arguments or self.specificity)

    def __str__(self) -> str:
        event = self.event
        if event.error:
            return f'Step {event.step} gets "{one_line(event.error, 100)}" from {event.actor}'
        deed = {"message": "is a message from", "repeat": "repeats a call of"}.get(event.kind, "calls")
        return f"Step {event.step} {deed} {event.actor}"


@dataclass(slots=True)
class Comparison:
    entry: Entry
    situation: float
    said: float
    actions: float
    """Three similarities, each from 0 to 1."""
    counterpart: Counterpart | None
    lacking: str | None
    """A tool that neither run called, though this share of the passed runs in this situation did."""
    lacking_share: float
    extra_change: bool
    """This run changes something that the stored one left alone, or changes it twice."""
    suspect_change: bool
    """This run makes a change that no stored run clears."""
    other_error: bool
    """This run has a lasting error that the stored one does not explain."""
    lacks_evidence: bool
    """This run shows nothing of what set the stored run's cause apart from passed runs."""
    partial: bool

    @property
    def is_about_a_step(self) -> bool:
        """False for an omission. A reader blames the message that came in its place, whose words vary."""
        if self.lacking_share >= _USUAL_CALL and not (self.counterpart and self.counterpart.fit == 1):
            return False
        return bool(self.entry.exemplar.critical)

    @property
    def validity(self) -> float:
        """How far the similarity means the same failure. The rest of the vote goes to one not yet seen."""
        if self.is_about_a_step:
            fit = self.counterpart.fit if self.counterpart else 0.0
            shown = max(fit, DOUBT if self.partial else _LEAST_VALIDITY)
            if self.counterpart and self.counterpart.is_routine and self.situation < OTHER_TASK:
                shown = min(shown, DOUBT)
        else:
            shown = DOUBT if self.partial or self.extra_change else 1.0
        return shown * DOUBT if self.other_error or self.lacks_evidence else shown

    @property
    def reasons(self) -> list[str]:
        """They quote the run that was asked about, and never the stored one."""
        return [*self._for(), *self._against()] or ["It is only loosely like the earlier runs."]

    def _for(self) -> Iterator[str]:
        if self.entry.group == "corrected":
            yield "A person gave this diagnosis to the closest earlier run."
        if (found := self.counterpart) and found.fit >= _WORTH_SAYING:
            arguments = " with the very same arguments" if found.same_arguments and found.event.worked else ""
            how = "as in" if found.fit == 1 else "somewhat like"
            yield f"{found}{arguments}, {how} an earlier run's critical step."
        if self.lacking and self.lacking_share >= _USUAL_CALL:
            yield f"Like an earlier run it never calls {self.lacking}, which similar passed runs do."
        if self.situation >= OTHER_TASK:
            how = "much the same" if self.situation >= SAME_TASK else "similar"
            yield f"The request is {how} ({self.situation:.0%} alike)."
        if self.actions >= _WORTH_SAYING:
            yield f"The agent's calls, their order and their errors are {self.actions:.0%} alike."

    def _against(self) -> Iterator[str]:
        found, has_step = self.counterpart, self.is_about_a_step
        if has_step and (found is None or found.fit < _WORTH_SAYING):
            yield f"However, no step{' so far' * self.partial} is like the earlier run's critical step."
        if found and found.cleared:
            yield "However, the very same call was sound in another run."
        if not has_step and self.extra_change:
            yield "However, it makes a change that the earlier run did not make."
        if self.lacks_evidence:
            yield "However, it shows nothing of what set the earlier runs apart from passed ones."
        if self.other_error:
            yield "However, it has an error that the earlier run did not have."


class Comparer:
    """Holds what is worked out once for a run."""

    def __init__(
        self,
        index: TeamIndex,
        agent: str,
        signature: Signature,
        causes: Mapping[str, RootCause],
        partial: bool,
    ) -> None:
        self._index, self._signature, self._partial = index, signature, partial
        self._causes, self._evidence = causes, evidence_of(signature)
        self._by_actor: dict[str, list[Event]] = defaultdict(list)
        for event in signature.events:
            self._by_actor[event.actor].append(event)
        self._digests = {event.digest for event in signature.events if event.digest}
        self._counterparts: dict[int, Counterpart | None] = {}
        changes = [event for event in signature.events if event.changes_state]
        self._changes = {term_hash(change_term(event.actor)) for event in changes}
        self._changes |= {term_hash(event_term(event)) for event in changes if event.kind == "repeat"}
        self._first_suspect = next((event for event in changes if not self._is_cleared(event)), None)
        lasting = {error_term(event.error) for event in signature.events if event.kind == "error"}
        self._grave_errors = {term_hash(term) for term in lasting if not index.was_incidental(term)}
        usual = {} if partial else index.usual_tools(agent, signature)
        missed = filter(index.changes, usual.keys() - signature.tools)
        self._lacking = sorted(((usual[tool], tool) for tool in missed), reverse=True)

    def compare(self, entries: Sequence[Entry]) -> list[Comparison]:
        if not entries:
            return []
        scores = self._index.similarities(self._signature, entries)
        own_values = scores["values"] * [self._is_own(entry.exemplar) for entry in entries]
        columns = situations(self._signature, scores["asked"], own_values), scores["said"], scores["actions"]
        return list(map(self._compare, entries, *(column.tolist() for column in columns)))

    def _compare(self, entry: Entry, situation: float, said: float, actions: float) -> Comparison:
        exemplar = entry.exemplar
        if any(event.digest in self._digests for event in exemplar.critical):
            counterpart = self._counterpart(exemplar)
        elif entry.failure in self._counterparts:
            counterpart = self._counterparts[entry.failure]
        else:
            counterpart = self._counterparts[entry.failure] = self._counterpart(exemplar)
        share, tool = next(self._both_lack(exemplar), (0.0, None))
        # What follows a plain repeat of the stored failure may be its consequence.
        plain = counterpart and (counterpart.same_arguments or counterpart.specificity)
        cause_id = exemplar.root_cause_id if self._is_own(exemplar) and exemplar.source != "person" else None
        apart = self._index.sets_apart(cause_id, exemplar.agent) if cause_id else None
        return Comparison(
            entry=entry,
            situation=situation,
            said=said,
            actions=actions,
            counterpart=counterpart,
            lacking=tool,
            lacking_share=share,
            extra_change=not self._changes <= entry.actions,
            suspect_change=self._first_suspect is not None,
            other_error=not plain and not self._grave_errors <= entry.actions,
            lacks_evidence=bool(apart and apart.isdisjoint(self._evidence)),
            partial=self._partial,
        )

    def _both_lack(self, exemplar: Exemplar) -> Iterator[tuple[float, str]]:
        """Where the stored run's root cause names the change that it left out, no other one counts."""
        if not self._lacking or any(event.kind != "message" for event in exemplar.critical):
            return
        cause = self._causes.get(exemplar.root_cause_id or "")
        names = [cause.fingerprint.tool or "", *_NAME.findall(cause.description)] if cause else []
        named = set(filter(self._index.changes, names))
        for share, tool in self._lacking:
            if tool in named or not (named or tool in exemplar.tools):
                yield share, tool

    def _counterpart(self, exemplar: Exemplar) -> Counterpart | None:
        pairs = [
            (_fit(critical, event, by_rules=exemplar.source == "rules"), critical, event)
            for critical in exemplar.critical
            for event in _both_ends(self._by_actor.get(critical.actor, []))
        ]
        best = max((fit for fit, _, _ in pairs), default=0.0)
        if not best:
            return None
        found = (self._describe(exemplar, *pair) for pair in pairs if pair[0] == best)
        return max(found, key=lambda one: (one.specificity, one.same_arguments, not one.cleared))

    def _describe(self, exemplar: Exemplar, fit: float, critical: CriticalEvent, event: Event) -> Counterpart:
        own, cause_id = self._is_own(exemplar), exemplar.root_cause_id
        same_arguments = own and bool(critical.digest) and critical.digest == event.digest
        shared = set(symptoms(critical)).intersection(symptoms(event))
        specificity = max((self._index.specificity(cause_id, s) if own else 1 for s in shared), default=0)
        # A person's word on a step stands, whatever other runs suggest about it.
        doubtable = event.changes_state and not (same_arguments or shared or exemplar.source == "person")
        return Counterpart(
            event=event,
            fit=fit,
            same_arguments=same_arguments,
            specificity=fit * specificity,
            cleared=doubtable and self._is_cleared(event),
            preceded=doubtable and event.kind == "call" and event is not self._first_suspect,
        )

    def _is_cleared(self, event: Event) -> bool:
        return event.kind == "call" and self._index.was_sound(event.digest)

    def _is_own(self, exemplar: Exemplar) -> bool:
        """Another team's values must have no effect, or a caller could find them out by trying."""
        return exemplar.team == self._index.team


def _both_ends(events: list[Event]) -> list[Event]:
    half = _EVENTS_PER_ACTOR // 2
    return events if len(events) <= _EVENTS_PER_ACTOR else events[:half] + events[-half:]


def _fit(critical: CriticalEvent, event: Event, *, by_rules: bool) -> float:
    """How far an event is what happened at a stored failure's critical step, from 0 to 1."""
    if critical.error and event.error:
        alike = 1.0 if critical.error == event.error else _share(critical.words, event.words, both=True)
        return alike * (DOUBT if (critical.kind, event.kind) == ("error", "recovered") else 1.0)
    if not event.violations.keys().isdisjoint(critical.violations):
        return 1.0
    if critical.kind != event.kind:
        return 0.0
    # The rules blamed the step for its violation, so without that it is another matter.
    return _share(critical.words, event.words) * (DOUBT if by_rules and critical.violations else 1.0)


def _share(stored: list[str], own: list[str], *, both: bool = False) -> float:
    """How far the run has the stored words or, with `both`, the two have the same. Most is enough."""
    wanted = {*stored, *own} if both else {*stored}
    return min(1.0, len({*stored} & {*own}) / len(wanted) / _ENOUGH_WORDS) if wanted else float(stored == own)
