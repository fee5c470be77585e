"""Redact runs, spans and tool lists."""

import re
from collections.abc import Callable, Sequence

from pydantic import JsonValue
from pydantic_core import to_json

from failgraph.graph_schema import InvalidInput, Run, Step, ToolCall, ToolSpec
from failgraph.traces.limits import MAX_NAME_LENGTH
from failgraph.traces.redaction.rules import SECRET
from failgraph.traces.redaction.scrubber import Scrubber, replace_words, rewrite_value
from failgraph.traces.spans.span import Span, SpanEvent

_Redact = Callable[[str, str], str]
"""Takes the name that a value stands under, which may be empty, and the value."""

_KEYED = "keyed-"
_SECRET_PLACEHOLDER = re.compile(rf"\[{SECRET}:[0-9a-f]+\]")
_MODEL_ATTRIBUTE = re.compile(r"\.model(?:_name)?$")
_LONGEST_CACHED_TOOLS = 500_000


class Redactor:
    """Equal values get equal placeholders, which cannot be guessed without `secret`."""

    def __init__(self, secret: bytes, patterns: Sequence[str] = (), *, builtin: bool = True) -> None:
        self._builtin = builtin
        self._scrubber = Scrubber(secret, [_compiled(pattern) for pattern in patterns], builtin=builtin)
        self._field = self._scrubber.field
        self._tools_by_json: dict[bytes, list[ToolSpec]] = {}

    def text(self, text: str) -> str:
        return self._field("", text)

    def run(self, run: Run) -> Run:
        """A copy with its text redacted. Ids and the names of agent, release and model stay."""
        redacted = _run(run, self._field)
        text = to_json([redacted.steps, redacted.diagnosis], exclude_none=True).decode()
        # A password that one step names as such may stand bare in another.
        known = set(_SECRET_PLACEHOLDER.findall(text)) if self._builtin else set()
        if known and (bare := self._scrubber.words_behind(known, text)):
            redacted = _run(redacted, lambda _, value: replace_words(bare, value))
        redacted.tools = self.tools(run.tools)
        if run.content_id and not run.content_id.startswith(_KEYED):
            redacted.content_id = _KEYED + self._scrubber.digest(run.content_id)[:32]
        return redacted

    def tools(self, tools: list[ToolSpec]) -> list[ToolSpec]:
        key = to_json(tools)
        if (redacted := self._tools_by_json.get(key)) is None:
            redacted = [_tool(tool, self._field) for tool in tools]
            if len(self._tools_by_json) >= 64:
                self._tools_by_json.clear()
            if len(key) <= _LONGEST_CACHED_TOOLS:
                self._tools_by_json[key] = redacted
        return list(redacted)

    def span(self, span: Span) -> Span:
        events = [
            SpanEvent(name=self.text(event.name), attributes=self._attributes(event)) for event in span.events
        ]
        error = span.error and self.text(span.error)
        return span.model_copy(
            update={
                "name": self.text(span.name),
                "error": error,
                "attributes": self._attributes(span),
                "events": events,
            }
        )

    def _attributes(self, owner: Span | SpanEvent) -> dict[str, JsonValue]:
        return {
            name: value if _MODEL_ATTRIBUTE.search(name) else rewrite_value(value, self._field, name)
            for name, value in owner.attributes.items()
        }


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InvalidInput(
            f"the redaction pattern {pattern!r} is not a regular expression: {error}"
        ) from None


def _run(run: Run, redact: _Redact) -> Run:
    diagnosis = run.diagnosis and run.diagnosis.model_copy(
        update={"root_cause": redact("", run.diagnosis.root_cause)}
    )
    steps = [_step(step, redact) for step in run.steps]
    notes = [redact("", note) for note in run.notes]
    return run.model_copy(update={"steps": steps, "notes": notes, "diagnosis": diagnosis})


def _step(step: Step, redact: _Redact) -> Step:
    return Step(
        index=step.index,
        role=step.role,
        content=redact("", step.content),
        agent=step.agent and redact("", step.agent),
        tool_calls=[_call(call, redact) for call in step.tool_calls],
        tool_call_id=step.tool_call_id and redact("", step.tool_call_id),
        tool_name=step.tool_name and redact("", step.tool_name)[:MAX_NAME_LENGTH],
        is_error=step.is_error,
        finish_reason=step.finish_reason and redact("", step.finish_reason),
        time=step.time,
    )


def _call(call: ToolCall, redact: _Redact) -> ToolCall:
    return ToolCall(
        id=call.id and redact("", call.id),
        name=redact("", call.name)[:MAX_NAME_LENGTH],
        arguments=rewrite_value(call.arguments, redact),
        malformed_arguments=call.malformed_arguments and redact("", call.malformed_arguments),
    )


def _tool(tool: ToolSpec, redact: _Redact) -> ToolSpec:
    return ToolSpec(
        name=redact("", tool.name)[:MAX_NAME_LENGTH],
        description=redact("", tool.description),
        parameters=rewrite_value(tool.parameters, redact),
    )
