"""Describe a run by its situation and, apart from that, by what the agent did."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from itertools import pairwise

from failgraph.analysis import Analysis, Call
from failgraph.graph_schema import Step, ValidationLog
from failgraph.memory.facts import result_facts
from failgraph.storage.models.exemplars import CriticalEvent, EventKind, pack_terms, pack_words
from failgraph.text import content_words

SIGNATURE_VERSION = 1
"""Raise it when stored signatures can no longer be compared with new ones, to ask for a re-index."""

_ASKED_WORDS = 100
_SAID_WORDS = 160
_ACTIONS = 200
_VALUES = 20
_SHORT_RESULT = 400
_RESULT_WORDS = 100
_TERM_CHARACTERS = 200


@dataclass
class Event:
    """One call with its result, or one message."""

    step: int
    kind: EventKind
    actor: str
    """The tool, or who spoke."""
    result_step: int | None = None
    changes_state: bool = False
    digest: str = ""
    """Of the call's exact arguments."""
    error: str = ""
    message: str = ""
    violations: dict[str, str] = field(default_factory=dict)
    """The id of each constraint that is broken here, by the violation's term."""

    @cached_property
    def words(self) -> list[str]:
        return content_words(self.error or self.message)

    @property
    def worked(self) -> bool:
        return self.kind in ("call", "repeat")


@dataclass(frozen=True)
class Signature:
    """It rests on neither the run's ids, its outcome, its diagnosis, `expected` nor `evidence`."""

    asked: bytes
    said: bytes
    values: bytes
    """The identifiers in its calls, which tell that two runs are of one task. A match needs none."""
    actions: bytes
    """Terms for the calls, the order of the state changes, the errors and the violations."""
    facts: bytes
    """The states and flags in its results."""
    events: list[Event]

    @property
    def tools(self) -> list[str]:
        return sorted({event.actor for event in self.events if event.worked})


def sign(analysis: Analysis, log: ValidationLog) -> Signature:
    events = list(_events(analysis))
    _attach_violations(events, log)
    asked = first_distinct((content_words(step.content) for step in analysis.user_turns), _ASKED_WORDS)
    turns = (step for step in analysis.steps if step.role == "assistant" and step.content)
    said = first_distinct((content_words(step.content) for step in turns), _SAID_WORDS)
    values = first_distinct(([value for _, value in call.references] for call in analysis.calls), _VALUES)
    return Signature(
        asked=pack_words(asked or content_words(analysis.run.system_prompt)[:_ASKED_WORDS]),
        said=pack_words(said),
        values=pack_words(values),
        actions=pack_terms(_actions(events)),
        facts=pack_terms(f"fact {name} {value}" for name, value in _facts(analysis)),
        events=events,
    )


def error_term(error: str) -> str:
    return f"error {error}"


def change_term(tool: str) -> str:
    return f"changed {tool}"


def event_term(event: Event | CriticalEvent) -> str:
    return f"{event.kind} {event.actor}"


def broken_term(constraint_id: str) -> str:
    return f"broke {constraint_id}"


def symptoms(event: Event | CriticalEvent) -> list[str]:
    """The terms of its error and its violations."""
    return [error_term(event.error), *event.violations] if event.error else list(event.violations)


def first_distinct(groups: Iterable[Iterable[str]], limit: int) -> list[str]:
    seen: dict[str, None] = {}
    for group in groups:
        seen.update(dict.fromkeys(group))
        if len(seen) >= limit:
            break
    return list(seen)[:limit]


def _facts(analysis: Analysis) -> list[tuple[str, str]]:
    """A short result that is no JSON says its states in words, as in `Order 12 is shipped`."""
    plain = [(call.name, call.result.content) for call in analysis.calls if call.result and not call.records]
    words = {
        (tool, word): None
        for tool, text in plain
        if len(text) <= _SHORT_RESULT
        for word in content_words(text)
    }
    return [*result_facts(analysis), *[*words][:_RESULT_WORDS]]


def _events(analysis: Analysis) -> Iterator[Event]:
    for step in analysis.steps:
        calls = analysis.calls_at(step.index)
        if step.role != "tool" and calls:
            yield from (_call_event(analysis, call) for call in calls if call.step == step.index)
        elif step.role != "system" and not calls:
            yield _step_event(analysis, step)


def _call_event(analysis: Analysis, call: Call) -> Event:
    result_step = call.result.index if call.result else None
    event = Event(call.step, "call", call.name, result_step, call.changes_state)
    if call.request.arguments:
        exact = json.dumps([call.name, call.request.arguments], sort_keys=True)
        event.digest = blake2b(exact.encode(), digest_size=8).hexdigest()
    if call.error:
        event.kind = "error" if call in analysis.unrecovered else "recovered"
        event.error = call.error.masked
    elif (first := analysis.repeats.get(call)) and not first.failed:
        event.kind = "repeat"
    return event


def _step_event(analysis: Analysis, step: Step) -> Event:
    """A message, or a result whose call was not recorded."""
    is_result = step.role == "tool"
    actor = (step.tool_name if is_result else step.agent) or step.role
    if error := analysis.errors.get(step.index):
        return Event(step.index, "error", actor, error=error.masked)
    return (
        Event(step.index, "call", actor)
        if is_result
        else Event(step.index, "message", actor, message=step.content)
    )


def _attach_violations(events: list[Event], log: ValidationLog) -> None:
    places: dict[tuple[int | None, str | None], Event] = {}
    for event in events:
        for step in (event.step, event.result_step or event.step):
            places.setdefault((step, event.actor), event)
            places.setdefault((step, None), event)
    for violation in log.violations:
        broken = places.get((violation.step, violation.tool)) or places.get((violation.step, None))
        # A rule about the whole run is broken by the time that the run ends.
        if broken := broken or (events[-1] if events else None):
            about = f"{violation.tool or ''} {violation.subject or ''}"[:_TERM_CHARACTERS]
            broken.violations[f"{broken_term(violation.constraint_id)} {about}"] = violation.constraint_id


def _actions(events: list[Event]) -> list[str]:
    changes = [event.actor for event in events if event.changes_state]
    return first_distinct(
        [
            map(change_term, changes),
            (error_term(event.error) for event in events if event.error),
            (broken_term(name) for event in events for name in event.violations.values()),
            map(event_term, events),
            (term for event in events for term in event.violations),
            (f"order {first} {then}" for first, then in pairwise(["start", *changes, "end"])),
        ],
        _ACTIONS,
    )
