"""What a run did, in the form in which two runs are compared."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from failgraph.analysis import Analysis, Call
from failgraph.analysis.calls import Tool
from failgraph.analysis.values import is_reference, names_a_reference
from failgraph.diagnosis.judge.flow import Answer, find_answer
from failgraph.graph_schema import ExpectedCall, Run, Side, Step, ToolCall, one_line
from failgraph.text import ToolEffect, language, stem, stems, words

SUMMARY_LENGTH = 400
_LONGEST_VALUE = 120
_MOST_WORDS = 8
_SAME_GOAL = 0.2
_LONG_TEMPLATE = 30
"""In words."""
_CREATED = "<created>"
_UNSET = frozenset({"", "0", "false", "none"})

Fields = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, eq=False, slots=True)
class Action:
    """A call, without what two runs may differ in harmlessly."""

    step: int | None
    tool: str
    effect: ToolEffect
    target: str | None
    arguments: Mapping[str, Fields | None]
    """By argument, the values of each field inside it. None for free text, which no two runs word alike."""
    summary: str
    signature: int
    subject: str | None = None
    """The argument that names what it acts on: by convention the first, if that is an id."""
    open_ended: bool = False
    """A command or an edit to a file, with which there are many ways to do one thing."""

    @property
    def side(self) -> Side:
        return Side(step=self.step, summary=self.summary)

    def distance(self, other: "Action") -> tuple[bool, int]:
        differences = self.differences(other)
        return self.subject in differences, len(differences)

    def differences(self, other: "Action") -> list[str]:
        """The arguments that the two fill differently. An answer key need not list every argument."""
        names = other.arguments if other.step is None else {**self.arguments, **other.arguments}
        return [
            name for name in names if _differ(self.arguments.get(name, {}), other.arguments.get(name, {}))
        ]


def _differ(mine: Fields | None, theirs: Fields | None) -> bool:
    if mine is None or theirs is None:
        return False
    if shared := mine.keys() & theirs.keys():
        return any(mine[field] != theirs[field] for field in shared)
    return not all(_UNSET.issuperset(values) for values in (*mine.values(), *theirs.values()))


@dataclass(frozen=True, slots=True)
class Outline:
    actions: tuple[Action, ...]
    """The calls that did not fail."""
    failures: tuple[Action, ...]
    goal: tuple[str, ...]
    answer: Answer | None

    @property
    def is_open_ended(self) -> bool:
        """Whether most of its work is commands and edits. Two such runs can both pass and share no call."""
        work = [action for action in self.actions if action.effect in ("write", "other")]
        return 2 * sum(action.open_ended for action in work) > len(work)


@dataclass(frozen=True, slots=True)
class Twin:
    """A passed run that a failed one is held against."""

    id: str
    outline: Outline
    similarity: float | None = None
    """Of the two requests, from 0 to 1. None when the runs name the same task."""


def outline_of(analysis: Analysis) -> Outline:
    calls = [
        call
        for call in analysis.calls
        if not call.failed and (call.effect == "write" or call not in analysis.repeats)
    ]
    return Outline(
        actions=tuple(action_of(analysis, call) for call in calls),
        failures=tuple(action_of(analysis, call) for call in analysis.calls if call.failed),
        goal=goal_of(analysis.run),
        answer=find_answer(analysis),
    )


def goal_of(run: Run) -> tuple[str, ...]:
    """The words of the request, without the values that the calls took from it, such as a name."""
    request = next((step.content for step in run.steps if step.role == "user" and step.content.strip()), "")
    arguments = (call.arguments for step in run.steps for call in step.tool_calls)
    values = (value for given in arguments for _, value in _leaves(given, "") if _is_short(value))
    taken = {word for value in values for word in words(value)}
    return tuple(word for word in words(request) if word.isalpha() and word not in taken)


def is_same_goal(mine: Sequence[str], theirs: Sequence[str]) -> bool:
    """Two requests that are mostly one template look alike, so compare what lies between its parts."""
    start = _shared_start(mine, theirs)
    rests = mine[start:][::-1], theirs[start:][::-1]
    end = _shared_start(*rests)
    if 2 * (start + end) < min(len(mine), len(theirs)):
        return True
    one, other = (stems(" ".join(rest[end:])) for rest in rests)
    # A person may open a conversation with any verb. In a template's slot, the verb is the task.
    if start + end >= _LONG_TEMPLATE and (one ^ other) & {*map(stem, language.words("changing_verbs"))}:
        return False
    return len(one & other) >= _SAME_GOAL * max(len(one), len(other))


def _shared_start(mine: Sequence[str], theirs: Sequence[str]) -> int:
    differing = (n for n, (one, other) in enumerate(zip(mine, theirs, strict=False)) if one != other)
    return next(differing, min(len(mine), len(theirs)))


def action_of(analysis: Analysis, call: Call) -> Action:
    def comparable(value: str) -> str | None:
        """Two runs differ harmlessly in the agent's own phrases, and in the ids of what they created."""
        if call.effect == "read" or not (" " in value or is_reference(value)):
            return value.casefold()
        origin = analysis.origin(value, call.step)
        if " " in value:
            return value.casefold() if origin else None
        created = any(source.effect == "write" for source in analysis.calls_at(origin))
        return _CREATED if created else value.casefold()

    return _action(analysis, call, call.step, comparable)


def signature_of(call: Call) -> int:
    """Equal for two calls that ask exactly the same."""
    request = call.request
    return hash((call.name, request.malformed_arguments or json.dumps(request.arguments, sort_keys=True)))


def expected_action(analysis: Analysis, expected: ExpectedCall) -> Action:
    request = ToolCall(name=expected.name, arguments=expected.arguments)
    return _action(
        analysis,
        Call(0, request, Tool(analysis.effect_of(expected.name), is_declared=False)),
        None,
        str.casefold,
    )


def _action(
    analysis: Analysis, call: Call, step: int | None, comparable: Callable[[str], str | None]
) -> Action:
    arguments: dict[str, Fields | None] = {}
    for name, argument in call.request.arguments.items():
        fields, free_text = defaultdict(list), False
        for field, value in _leaves(argument, name):
            if _is_short(value) and (plain := comparable(value)) is not None:
                fields[field].append(plain)
            else:
                free_text = True
        arguments[name] = (
            None if free_text and not fields else {f: tuple(sorted(v)) for f, v in fields.items()}
        )
    spec = analysis.tools.get(call.name)
    declared = (spec.parameters or {}).get("properties") if spec else None
    first = next(iter(declared if isinstance(declared, dict) and declared else arguments), "")
    is_subject = names_a_reference(first) and isinstance(call.request.arguments.get(first), str | int)
    changed_nothing = call.effect == "write" and not (call.changes_state or call.failed)
    written = call.request.written_arguments[: 4 * SUMMARY_LENGTH]
    return Action(
        step=step,
        tool=call.name,
        effect="read" if changed_nothing else call.effect,
        target=str(call.request.arguments[first]) if is_subject else call.target,
        arguments=arguments,
        summary=one_line(f"{call.name}({written})", SUMMARY_LENGTH),
        signature=signature_of(call),
        subject=first if is_subject else None,
        open_ended=bool(call.path) or call.runs_anything,
    )


def side_of(step: Step) -> Side:
    calls = [f"{call.name}({call.written_arguments[:SUMMARY_LENGTH]})" for call in step.tool_calls]
    text = " ".join([*calls, step.content[: 4 * SUMMARY_LENGTH]])
    return Side(step=step.index, summary=one_line(text, SUMMARY_LENGTH))


def _leaves(value: JsonValue, field: str) -> Iterator[tuple[str, str]]:
    """Unlike a call's `values`, these include flags, and 2.0 is 2."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, field)
    elif value is not None:
        yield field, str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


def _is_short(value: str) -> bool:
    return len(value) <= _LONGEST_VALUE and value.count(" ") < _MOST_WORDS
