"""Tool calls, each joined to its result, and which failed ones the run made good."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from failgraph.analysis.commands import (
    is_sql,
    names_tests,
    runs_tests,
    shell_effect,
    simple_commands,
    sql_effect,
)
from failgraph.analysis.errors import Error, read_error
from failgraph.analysis.values import (
    JsonObject,
    Listing,
    find_listings,
    is_reference,
    leaves,
    names_a_reference,
    parse_result,
)
from failgraph.analysis.wording import says
from failgraph.analysis.written_calls import WRITTEN
from failgraph.graph_schema import Evidence, Step, ToolCall
from failgraph.text import ToolEffect, language, name_words, opening, stem, stems, tool_verb

_COMMAND_FIELDS = frozenset({"command", "cmd", "commands", "script"})
_SHELLS = frozenset({"bash", "sh", "shell", "terminal", "console", "powershell", "cli"})
_SQL_FIELDS = frozenset({"query", "sql", "statement", "q", "input", "command"})
_COMMAND_WORDS = 20
_LONGEST_NOTICE = 300
_SENTINEL = re.compile(r"\becho ['\"]?([A-Z]{2,20}(?:_[A-Z]{1,20}){1,10})\b")
_CALLED = re.compile(r"^\s*+([\w.]++)\(")
_PATH_FIELDS = ("path", "file", "filename", "file_name")


class Tool(NamedTuple):
    effect: ToolEffect
    is_declared: bool
    """Whether a hint or the user says so. Otherwise it is a guess from the name."""


@dataclass(frozen=True, eq=False)
class Call:
    step: int
    request: ToolCall
    tool: Tool
    result: Step | None = None

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def failed(self) -> bool:
        return self.result is not None and self.result.is_error

    @property
    def succeeded(self) -> bool:
        return self.result is not None and not self.result.is_error

    @property
    def changes_state(self) -> bool:
        """Whether it is a write that did not fail, was not declined, and did not find its work done."""
        return self.effect == "write" and not (self.failed or self.declined or self._says("changed_nothing"))

    @cached_property
    def declined(self) -> bool:
        """Whether a result that is no error says that the action was turned down."""
        if self.effect == "read" or self.runs_anything:
            return False
        refuses = not language.words("refusing_verbs").isdisjoint(name_words(self.name))
        if not isinstance(self.data, dict):
            return self.data is None and (
                self._says("not_carried_out") or (self._says("turns_down") and not refuses)
            )
        fields = {
            "".join(name_words(field)[-1:]): value
            for field, value in self.data.items()
            if not (value is False and field in self.request.arguments)
        }
        denied = {stem(field) for field, value in fields.items() if value is False}
        if denied & {"ok", "success", stem(self.verb or "ok")}:
            return True
        # A record that comes back with no reason has a state of its own, as an invitation not yet accepted.
        is_record = any(map(names_a_reference, fields)) and language.words("reason_fields").isdisjoint(fields)
        if refuses or (is_record and self.verb in language.words("editing_verbs")):
            return False
        asked = stems(" ".join([*name_words(self.name), *(value for _, value in self.values)]))
        statuses = {str(fields.get(field)).lower() for field in ("status", "state", "result", "outcome")}
        return any(stem(status) not in asked for status in statuses & language.words("refused_statuses")) or (
            not is_record and any(fields.get(flag) is False for flag in ("approved", "accepted"))
        )

    def _says(self, phrase: str) -> bool:
        return self.succeeded and len(self.output) <= _LONGEST_NOTICE and says(phrase, self.output)

    @cached_property
    def error(self) -> Error | None:
        if self.result is None or not self.failed:
            return None
        return read_error(self.result, (value for _, value in self.values), verifies=self.verifies)

    @property
    def evidence(self) -> Evidence:
        quote = opening(self.values[0][1]) if self.is_code else self.name
        return Evidence(step=self.step, quote=quote)

    @property
    def is_written(self) -> bool:
        """Whether it stands in the text of the agent's message."""
        return (self.request.id or "").startswith(WRITTEN)

    @property
    def is_code(self) -> bool:
        """Whether it is a block of code in the agent's message, and no call of a named tool."""
        return self.is_written and self.name in ("python", "bash", "sql") and bool(self.values)

    @property
    def is_recorded(self) -> bool:
        """False where the trace has only the tool's name, so that two such calls cannot be told apart."""
        return bool(
            self.request.arguments
            or self.request.malformed_arguments
            or (self.result and self.result.content)
        )

    @cached_property
    def values(self) -> list[tuple[str, str]]:
        """Each argument's name and value, with lists and objects taken apart."""
        return list(leaves(self.request.arguments))

    @cached_property
    def references(self) -> list[tuple[str, str]]:
        """The arguments that name one thing."""
        return [(field, value) for field, value in self.values if is_reference(value)]

    @property
    def target(self) -> str | None:
        """What the call acts on: its file, or else by convention the first thing that it names."""
        return self.path or next((value for _, value in self.references), None)

    @cached_property
    def path(self) -> str | None:
        return next((value for field, value in self.values if field.lower().endswith(_PATH_FIELDS)), None)

    @cached_property
    def signature(self) -> tuple[object, ...]:
        """Equal for two calls that ask the same of the same tool."""
        return self.name, self.request.malformed_arguments, *sorted(self.values)

    @cached_property
    def command(self) -> str | None:
        """The command line, for a tool that runs one."""
        if self.sql:
            return None
        parts = [value for field, value in self.values if field.lower() in _COMMAND_FIELDS]
        if not parts and self.tool.effect == "other" and not _SHELLS.isdisjoint(name_words(self.name)[-1:]):
            parts = [value for _, value in self.values[:1]]
        return " ".join(parts) or None

    @cached_property
    def sql(self) -> str | None:
        return next((value for field, value in self.values if field in _SQL_FIELDS and is_sql(value)), None)

    @property
    def script(self) -> str | None:
        """The code, for a tool that runs some. A voucher's code calls nothing."""
        return next((value for field, value in self.values if field == "code" and "(" in value), None)

    @property
    def program(self) -> str | None:
        """What the command runs, where that is a plain name."""
        return next((words[0] for words in simple_commands(self.command or "") if words[0].isalpha()), None)

    @cached_property
    def verifies(self) -> bool:
        """Whether it runs tests or a build, whose failure only a later pass makes good."""
        return runs_tests(self.command) if self.command else self.effect == "other" and names_tests(self.name)

    @cached_property
    def effect(self) -> ToolEffect:
        """The tool's effect or, where it runs any command or SQL and may write, that of this one."""
        if self.tool.effect == "handoff" or self.tool == Tool("read", is_declared=True):
            return self.tool.effect
        return (
            sql_effect(self.sql)
            if self.sql
            else shell_effect(self.command)
            if self.command
            else self.tool.effect
        )

    @property
    def runs_anything(self) -> bool:
        """Whether the tool takes a command or SQL, so that its name says nothing of what was done."""
        return bool(self.command or self.sql)

    @property
    def verb(self) -> str | None:
        """The word of the tool's name that says how it changes things."""
        return tool_verb(self.name) if self.effect == "write" else None

    @cached_property
    def _parsed(self) -> tuple[object, list[JsonObject]]:
        return parse_result(self.result.content) if self.result and self.succeeded else (None, [])

    @property
    def output(self) -> str:
        return self.result.content if self.result else ""

    @property
    def data(self) -> object:
        """The result, where it is JSON and no error."""
        return self._parsed[0]

    @cached_property
    def is_note(self) -> bool:
        """Whether the agent only thinks or plans with it."""
        return _is_note_tool(self.name)

    @property
    def closes(self) -> bool:
        """Whether the agent ends the run with it, as it does with `submit`, a marker or `final_answer()`."""
        last_line = (self.script or "").rstrip().rpartition("\n")[2]
        names = [self.name, *_CALLED.findall(last_line)[:1]]
        names += _SENTINEL.findall(self.command or "")
        names += [words[0] for words in simple_commands(self.command or "") if words[0] == "submit"]
        return not language.words("closing_tools").isdisjoint(name_words(" ".join(names)))

    @property
    def speaks(self) -> bool:
        """Whether it stands in for a reply: it ends the run, hands it over, or writes to the user."""
        replies = self.effect != "read" and not language.words("replying_tools").isdisjoint(
            name_words(self.name)
        )
        return self.closes or self.effect == "handoff" or replies

    @cached_property
    def listings(self) -> list[Listing]:
        """A result that is itself a list goes by the tool's name."""
        fields = (field for record in self.records for field in record.items())
        return list(find_listings([(self.name, self._parsed[0]), *fields]))

    @property
    def records(self) -> list[JsonObject]:
        """Every JSON object in the result, however deep."""
        return self._parsed[1]


@lru_cache(maxsize=1024)
def _is_note_tool(name: str) -> bool:
    return bool(language.find("note_tool", " ".join(name_words(name))))


def pair_calls(steps: Sequence[Step], tool_named: Callable[[str], Tool]) -> tuple[Call, ...]:
    """A result answers the call with its id, or else the oldest open call of the latest turn."""
    requests: list[tuple[int, ToolCall]] = []
    results: dict[int, Step] = {}
    by_id: dict[str, int] = {}
    waiting: dict[str | None, deque[int]] = defaultdict(deque)
    for step in steps:
        if step.tool_calls and len(requests) - 1 in results:
            waiting.clear()
        for request in step.tool_calls:
            waiting[request.name].append(len(requests))
            waiting[None].append(len(requests))
            if request.id:
                by_id[request.id] = len(requests)
            requests.append((step.index, request))
        if step.role == "tool":
            asked = by_id.pop(step.tool_call_id or "", None)
            open_calls = waiting[step.tool_name]
            while (asked is None or asked in results) and open_calls:
                asked = open_calls.popleft()
            if asked is not None:
                results.setdefault(asked, step)
    return tuple(
        Call(index, request, tool_named(request.name), results.get(position))
        for position, (index, request) in enumerate(requests)
    )


_Achievement = tuple[object, ...]


def unrecovered_calls(calls: Sequence[Call]) -> frozenset[Call]:
    """The failed calls whose purpose no later call achieved."""
    if not any(call.failed for call in calls):
        return frozenset()
    achieved: set[_Achievement] = set()
    unrecovered = set()
    for call in reversed(calls):
        if call.succeeded:
            achieved.update(_achievements(call))
        elif call.command and call.effect == "read" and call is not calls[-1]:
            continue  # looking for something that is not there is how an agent finds its way
        elif call.failed and achieved.isdisjoint(_remedies(call)):
            unrecovered.add(call)
            if call.verifies:
                # Tests fail many times on the way to a fix. Only their last word counts.
                achieved.add(("verified",))
    return frozenset(unrecovered)


def _achievements(call: Call) -> Iterator[_Achievement]:
    yield ("anything",)
    yield "tool", call.name
    yield from _by_other_means(call)
    if call.effect != "read":
        yield ("action",)
        yield from (("file", "write", word) for word in (call.command or "").split()[:_COMMAND_WORDS])
    if call.verifies:
        yield ("verified",)
    for _, value in call.references:
        yield "tool on", call.name, value


def _remedies(call: Call) -> Iterator[_Achievement]:
    """What a later call can achieve to make up for this one."""
    if call.verifies:
        yield ("verified",)
        return
    yield from _by_other_means(call)
    if call.runs_anything or call.effect == "other":
        yield ("action",) if call.effect == "write" else ("anything",)
    elif call.effect == "write" and call.target and call.result and call.target not in call.result.content:
        # The target was not at fault, so success on another one makes up for nothing.
        yield "tool on", call.name, call.target
    else:
        yield "tool", call.name


def _by_other_means(call: Call) -> Iterator[_Achievement]:
    """What two different tools have in common when one can stand in for the other."""
    if call.effect == "read" and not call.runs_anything:
        yield "lookup", *name_words(call.name)[:2]
    if call.path:
        yield "file", call.effect, call.path
    if call.references:
        yield "references", call.effect, frozenset(value for _, value in call.references)
