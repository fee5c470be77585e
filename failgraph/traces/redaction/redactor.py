"""Redact runs, spans and tool lists."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from threading import Lock
from typing import Any, TypeVar

from cachetools import LRUCache, cached
from pydantic import JsonValue
from pydantic_core import to_json

from failgraph.graph_schema import (
    MAX_NAME_LENGTH,
    Expected,
    ExpectedCall,
    GivenDiagnosis,
    InvalidInput,
    Record,
    Run,
    Step,
    ToolCall,
    ToolSpec,
    Turn,
)
from failgraph.traces.redaction.rules import SECRET
from failgraph.traces.redaction.scrubber import PLACEHOLDER, Scrubber, replace_words, rewrite_value
from failgraph.traces.spans.span import Span, SpanEvent

_Redact = Callable[[str, str], str]
"""Takes the name that a value stands under, which may be empty, and the value."""

_Record = TypeVar("_Record", bound=Record)

_TEXT_FIELDS: dict[type[Record], tuple[str, ...]] = {
    Run: (
        "steps", "turns", "notes", "diagnosis", "expected", "evidence", "task", "session", "user",
        "environment", "tags",
    ),
    Step: ("content", "agent", "tool_calls", "tool_call_id", "tool_name", "finish_reason", "redacted_values"),
    ToolCall: ("id", "name", "arguments", "malformed_arguments"),
    ToolSpec: ("name", "description", "parameters"),
    Turn: ("evidence",),
    GivenDiagnosis: ("root_cause", "mechanism"),
    Expected: ("tool_calls", "answer"),
    ExpectedCall: ("name", "arguments"),
}  # fmt: skip
_NAME_FIELDS = {"name", "tool_name", "task", "session", "user", "environment"}
_PASSED_ON = "redaction.passed_on"
_USER_NAME = re.compile(r"(?<![\w.+:-])(\w[\w.+-]{2,63}+)@[\w-]{1,63}+\.\w")
_KEYED = "keyed-"
_SECRET_OPENING = f"[{SECRET}:"
_SECRET_PLACEHOLDER = re.compile(rf"\[{SECRET}:[0-9a-f]+\]")
_MODEL_ATTRIBUTE = re.compile(r"\.model(?:_name)?$")
_CACHED_TOOLS = 8_000_000
"""In bytes of JSON."""
_WORD = re.compile(r"\w[\w.+-]{2,}(?<=\w)")


class Redactor:
    """Equal values get equal placeholders, which cannot be guessed without `secret`."""

    def __init__(self, secret: bytes, patterns: Sequence[str] = (), *, builtin: bool = True) -> None:
        self._builtin = builtin
        self._scrubber = Scrubber(secret, [_compiled(pattern) for pattern in patterns], builtin=builtin)
        self._field = self._scrubber.field
        self._tools = cached(LRUCache(_CACHED_TOOLS, lambda tools: len(to_json(tools))), to_json, Lock())(
            lambda tools: [_redacted(tool, self._field) for tool in tools]
        )

    def text(self, text: str) -> str:
        return self._field("", text)

    def spellings(self, name: str, under: str = "") -> list[str]:
        """How a user, session, task or tag's value may be stored, so that a filter finds it as typed."""
        return [*dict.fromkeys([name, self._field(under, name)[:MAX_NAME_LENGTH]])]

    def run(self, run: Run) -> Run:
        """A copy with its text redacted. Ids and the names of agent, release and model stay."""
        known: set[str] = set()

        def redact(name: str, value: str) -> str:
            text = self._field(name, value)
            if _SECRET_OPENING in text:
                known.update(_SECRET_PLACEHOLDER.findall(text))
            return text

        redacted = self.without(_redacted(run, redact), known).model_copy()
        _note_redacted_values(run, redacted)
        redacted.tools = self.tools(run.tools)
        if run.content_id and not run.content_id.startswith(_KEYED):
            redacted.content_id = _KEYED + self._scrubber.digest(run.content_id)[:32]
        return redacted

    def without(self, run: Run, secrets: set[str]) -> Run:
        """Hide the words behind these placeholders: a password that one step names may be bare in another."""
        if not (secrets and self._builtin):
            return run
        bare = self._scrubber.words_behind(secrets, run.model_dump_json(exclude={"tools"}, exclude_none=True))
        return _redacted(run, lambda _, value: replace_words(bare, value)) if bare else run

    def span_without(self, span: Span, secrets: set[str]) -> Span:
        bare = secrets and self._builtin and self._scrubber.words_behind(secrets, span.model_dump_json())
        return _span(span, lambda _, value: replace_words(bare, value)) if bare else span

    def json_without(self, text: str, secrets: set[str]) -> str:
        bare = self._scrubber.words_behind(secrets, text)
        return replace_words(bare, text) if bare else text

    def tools(self, tools: list[ToolSpec]) -> list[ToolSpec]:
        return list(self._tools(tools))

    def span(self, span: Span) -> Span:
        """It notes the user names of its addresses that it also holds alone, for `live_run`."""
        names: set[str] = set()

        def redact(name: str, value: str) -> str:
            text = self._field(name, value)
            if "[EMAIL:" in text:
                near = (f"{before[-66:]}@{after[:66]}" for before, after in pairwise(value.split("@")))
                names.update(_USER_NAME.findall(" ".join(near)))
            return text

        redacted = _span(span, redact)
        written = redacted.model_dump_json() if names else ""
        if any(name in written for name in names) and (
            passed_on := names.intersection(_WORD.findall(written))
        ):
            redacted.attributes[_PASSED_ON] = " ".join(sorted(passed_on))
        return redacted

    def live_run(self, run: Run, spans: list[Span]) -> Run:
        """As `run`, for one that was assembled from redacted spans."""
        run = self.run(run)
        words = {word for span in spans for word in str(span.attributes.get(_PASSED_ON, "")).split()}
        arguments = _leaves([call.arguments for step in run.steps for call in step.tool_calls])
        values = {value for value in arguments if value in words}
        holders = (
            step for step in run.steps if step.role != "assistant" and PLACEHOLDER.search(step.content)
        )
        if values and (step := next(holders, None)):
            step.redacted_values = sorted(values.union(step.redacted_values))
        return run


def secrets_in(redacted: Run | Span) -> set[str]:
    """The placeholders of the secrets that it held."""
    return set(_SECRET_PLACEHOLDER.findall(redacted.model_dump_json(exclude={"tools"}, exclude_none=True)))


def _span(span: Span, redact: _Redact) -> Span:
    def attributes(owner: Span | SpanEvent) -> dict[str, JsonValue]:
        return {
            name: value if _MODEL_ATTRIBUTE.search(name) else rewrite_value(value, redact, name)
            for name, value in owner.attributes.items()
        }

    events = [SpanEvent(name=redact("", event.name), attributes=attributes(event)) for event in span.events]
    error = span.error and redact("", span.error)
    fields = {"name": redact("", span.name), "error": error, "attributes": attributes(span), "events": events}
    return span.model_copy(update=fields)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InvalidInput(
            f"the redaction pattern {pattern!r} is not a regular expression: {error}"
        ) from None


def _redacted(record: _Record, redact: _Redact) -> _Record:
    """Most records hold nothing to redact, and are not copied."""
    changes = {}
    for field in _TEXT_FIELDS[type(record)]:
        if (value := getattr(record, field)) and (new := _redacted_field(field, value, redact)) != value:
            changes[field] = new
    return record.model_copy(update=changes) if changes else record


def _redacted_field(field: str, value: Any, redact: _Redact) -> Any:
    """A placeholder may be longer than what it replaces, so a name is cut to its limit again."""
    if isinstance(value, str):
        return redact("", value)[: MAX_NAME_LENGTH if field in _NAME_FIELDS else None]
    if isinstance(value, list):
        return [_redacted_field(field, item, redact) for item in value]
    if field == "tags":
        tags = rewrite_value(value, redact)
        return {tag[:MAX_NAME_LENGTH]: text[:MAX_NAME_LENGTH] for tag, text in tags.items()}
    return rewrite_value(value, redact) if isinstance(value, dict) else _redacted(value, redact)


def _note_redacted_values(run: Run, redacted: Run) -> None:
    """An agent may take an argument from within a redacted value, and would then seem to have invented it."""
    arguments: dict[str, str] | None = None
    for old, new in zip(run.steps, redacted.steps, strict=True):
        if old.content == new.content:
            continue
        if arguments is None:
            values = _leaves([call.arguments for step in redacted.steps for call in step.tool_calls])
            arguments = {value.lower(): value for value in values if len(value) <= MAX_NAME_LENGTH}
        gone = " ".join(set(old.content.split()).difference(new.content.split())).lower()
        if passed_on := arguments.keys() & _WORD.findall(gone):
            lost = passed_on.difference(_WORD.findall(new.content.lower()))
            new.redacted_values = sorted({*new.redacted_values, *(arguments[word] for word in lost)})


def _leaves(values: list[object]) -> Iterator[str]:
    while values:
        value = values.pop()
        if isinstance(value, (dict, list)):
            values += value.values() if isinstance(value, dict) else value
        else:
            yield str(value)
