"""Describe a run by its situation and, apart from that, by what the agent did."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import islice, pairwise

from pydantic import JsonValue

from failgraph.graph_schema import Run, Step, ToolCall, ValidationLog, mask_values, tool_effect
from failgraph.graph_schema.nodes.exemplars import Mark, MomentKind
from failgraph.memory.matching.words import content_words, first_distinct

SIGNATURE_VERSION = 1
"""Raise it when a run's signature changes, so that stores ask for a re-index."""

_REQUEST_WORDS = 20  # an embedding's cost grows with its length, and more words did not match better
_ASKED_WORDS = 100
_SAID_WORDS = 200
_ACTIONS = 200
_VALUES = 100
_LONGEST_VALUE = 60
_ERROR_CHARACTERS = 200
_PLACEHOLDER = re.compile(r"<(?:id|n|date|url|path)>")


@dataclass(slots=True)
class Moment:
    """One call with its result, or one message."""

    step: int
    kind: MomentKind
    actor: str
    """The tool, or who spoke."""
    result_step: int | None = None
    changes_state: bool = False
    digest: str = ""
    """Of the call's exact arguments."""
    error: str = ""
    words: list[str] = field(default_factory=list)
    """Of the message or the error."""
    violations: dict[str, str] = field(default_factory=dict)
    """The id of each constraint that is broken here, by the violation's term."""

    @property
    def worked(self) -> bool:
        return self.kind in ("call", "repeat")


@dataclass(frozen=True)
class Signature:
    request: str
    """The first content words of the user. The one text of a run that is embedded."""
    asked: list[str]
    said: list[str]
    actions: list[str]
    """Terms for the calls, the order of the state changes, the errors and the violations."""
    values: list[str]
    """The calls' arguments. Equal ones bring two runs a little closer, but none is needed for a match."""
    moments: list[Moment]

    @property
    def tools(self) -> list[str]:
        return sorted({moment.actor for moment in self.moments if moment.worked})


def sign(run: Run, log: ValidationLog) -> Signature:
    words = {
        step.index: content_words(step.content) for step in run.steps if step.role in ("user", "assistant")
    }
    moments = list(_moments(run, words))
    _mark_retries(moments)
    _attach_violations(moments, log)
    asked = first_distinct((words[step.index] for step in run.steps if step.role == "user"), _ASKED_WORDS)
    said = first_distinct((words[step.index] for step in run.steps if step.role == "assistant"), _SAID_WORDS)
    calls = (call for step in run.steps for call in step.tool_calls)
    values = first_distinct((islice(_values(call.arguments), _VALUES) for call in calls), _VALUES)
    return Signature(request_of(run), asked, said, _actions(moments), values, moments)


def request_of(run: Run) -> str:
    """The only text of a run that is embedded."""

    def opening(role: str) -> list[str]:
        texts = (step.content for step in run.steps if step.role == role)
        return first_distinct(map(content_words, texts), _REQUEST_WORDS)

    words = opening("user") or content_words(run.system_prompt)[:_REQUEST_WORDS] or opening("assistant")
    return " ".join(words)


def masked_error(text: str) -> str:
    """Long output keeps both ends, since a traceback names its error last."""
    half, text = _ERROR_CHARACTERS // 2, text.strip()
    if len(text) <= _ERROR_CHARACTERS * 10 and len(masked := mask_values(text)) <= _ERROR_CHARACTERS:
        return masked
    return f"{mask_values(text[: half * 10])[:half]} … {mask_values(text[-half * 10 :])[-half:]}"


def error_term(error: str) -> str:
    return f"error {error}"


def change_term(tool: str) -> str:
    return f"changed {tool}"


def moment_term(moment: Moment | Mark) -> str:
    return f"{moment.kind} {moment.actor}"


def broken_term(constraint_id: str) -> str:
    """How the term of each of the constraint's violations begins."""
    return f"broke {constraint_id} "


def _values(arguments: dict[str, JsonValue]) -> Iterator[str]:
    pending = deque(arguments.items())
    while pending:
        name, value = pending.popleft()
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += ((name, item) for item in value)
        elif len(term := f"{name}={value}") <= _LONGEST_VALUE:
            yield term


def _moments(run: Run, words: dict[int, list[str]]) -> Iterator[Moment]:
    descriptions = {tool.name: tool.description for tool in run.tools}
    by_id: dict[str | None, Moment] = {}
    by_tool: dict[str | None, deque[Moment]] = defaultdict(deque)
    for step in run.steps:
        if step.role == "tool":
            called = by_id.pop(step.tool_call_id, None) or _oldest_unanswered(by_tool[step.tool_name])
            moment = called or Moment(step.index, "call", step.tool_name or "tool")
            _answer(moment, step)
            if called is None:
                yield moment
        elif step.tool_calls:
            by_tool.clear()
            for call in step.tool_calls:
                moment = _call(step, call, descriptions.get(call.name, ""))
                by_tool[call.name].append(moment)
                by_tool[None].append(moment)
                if call.id:
                    by_id[call.id] = moment
                yield moment
        elif step.role != "system":
            moment = Moment(step.index, "message", step.agent or step.role, words=words[step.index])
            _answer(moment, step)
            yield moment


def _oldest_unanswered(calls: deque[Moment]) -> Moment | None:
    while calls and calls[0].result_step is not None:
        calls.popleft()
    return calls[0] if calls else None


def _call(step: Step, call: ToolCall, description: str) -> Moment:
    moment = Moment(
        step.index, "call", call.name, changes_state=tool_effect(call.name, description) == "write"
    )
    if call.arguments:
        exact = json.dumps([call.name, call.arguments], sort_keys=True)
        moment.digest = blake2b(exact.encode(), digest_size=8).hexdigest()
    return moment


def _answer(moment: Moment, result: Step) -> None:
    moment.result_step = result.index
    if result.is_error:
        moment.kind, moment.changes_state = "error", False
        moment.error = masked_error(result.content)
        moment.words = error_words(moment.error)


def error_words(error: str) -> list[str]:
    return content_words(_PLACEHOLDER.sub(" ", error))


def _mark_retries(moments: list[Moment]) -> None:
    last_success = {moment.actor: place for place, moment in enumerate(moments) if moment.kind != "error"}
    made = set()
    for place, moment in enumerate(moments):
        if moment.kind == "error" and place < last_success.get(moment.actor, -1):
            moment.kind = "recovered"
        elif moment.kind == "call":
            if (moment.actor, moment.digest) in made:
                moment.kind = "repeat"
            made.add((moment.actor, moment.digest))


def _attach_violations(moments: list[Moment], log: ValidationLog) -> None:
    places: dict[tuple[int | None, str | None], Moment] = {}
    for moment in moments:
        for step in (moment.step, moment.result_step or moment.step):
            places.setdefault((step, moment.actor), moment)
            places.setdefault((step, None), moment)
    for violation in log.violations:
        broken = places.get((violation.step, violation.tool)) or places.get((violation.step, None))
        # A rule about the whole run is broken by the time that the run ends.
        if broken := broken or (moments[-1] if moments else None):
            term = f"{violation.tool or ''} {violation.subject or ''}"[:_ERROR_CHARACTERS]
            broken.violations[broken_term(violation.constraint_id) + term] = violation.constraint_id


def _actions(moments: list[Moment]) -> list[str]:
    changes = [moment.actor for moment in moments if moment.changes_state]
    return first_distinct(
        [
            map(change_term, changes),
            (error_term(moment.error) for moment in moments if moment.error),
            map(moment_term, moments),
            (term for moment in moments for term in moment.violations),
            (f"order {first} {then}" for first, then in pairwise(["start", *changes, "end"])),
        ],
        _ACTIONS,
    )
