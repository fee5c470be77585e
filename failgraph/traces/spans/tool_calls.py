"""The call and the result that a tool's span holds."""

from collections import Counter
from typing import NamedTuple

from failgraph.graph_schema import ToolCall
from failgraph.traces.conversation import tool_call
from failgraph.traces.messages import is_message, result_text
from failgraph.traces.messages.parts import Result, read_parts, reports_failure
from failgraph.traces.spans.attributes import ARGUMENTS, CALL_ID, HIDDEN, RESULT, TOOL_NAME, error_of
from failgraph.traces.spans.payloads import attributes_with_events, logged_events
from failgraph.traces.spans.span import Span
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_literal,
    dicts,
    dig,
    first,
    name_in,
    unpacked,
    word_in,
)

_NAME_PREFIXES = ("execute_tool ", "running tool: ", "Tool: ")


class ToolRun(NamedTuple):
    call: ToolCall
    result: str
    failed: bool
    has_arguments: bool = True
    """Whether they were recorded. A call that was made with none has them."""
    has_result: bool = True


def tool_name(span: Span) -> str:
    name = name_in(span.attributes, *TOOL_NAME) or span.name
    for prefix in _NAME_PREFIXES:
        name = name.removeprefix(prefix)
    return name


def read_tool_run(span: Span, dropped: Counter[str]) -> ToolRun:
    attributes, events = attributes_with_events(span), dict(logged_events(span))
    recorded = first(attributes, *ARGUMENTS)
    given = recorded or dig(events, "gen_ai.tool.message", "content")
    output = first(attributes, *RESULT)
    if output is None:
        output = dig(events, "gen_ai.choice", "message")
    message = _tool_message(output)
    result = result_text(message["content"] if message else output, dropped)
    given = given or next(
        (part.get("arguments") for part in _parts(attributes, "gen_ai.input.messages")), None
    )
    for part in read_parts(_parts(attributes, "gen_ai.output.messages"), dropped):
        result = result or (part.content if isinstance(part, Result) else "")
    call_id = first(attributes, *CALL_ID) or message.get("tool_call_id")
    error = error_of(span)
    failed = (
        error is not None or reports_failure(message) or word_in(attributes, "gen_ai.tool.status") == "error"
    )
    call = tool_call(call_id, tool_name(span), _arguments(given, attributes))
    has_arguments = (given or recorded) not in (None, *HIDDEN)
    has_result = failed or result not in HIDDEN or (not result and "" in map(attributes.get, RESULT))
    return ToolRun(call, result or error or "", failed, has_arguments, has_result)


def _parts(attributes: Fields, key: str) -> list[Fields]:
    return [part for message in dicts(unpacked(attributes.get(key))) for part in dicts(message.get("parts"))]


def _tool_message(output: object) -> Fields:
    """LangChain's spans hold the whole message that the result became."""
    value = unpacked(output)
    for message in (value, dig(value, "output")):
        fields = as_dict(first(message, "kwargs", "data") or message)
        if is_message(message) and "content" in fields and "tool_call_id" in fields:
            return fields
    return {}


def _arguments(given: object, attributes: Fields) -> Fields:
    """The span shows what the function received, so text that is no object is no fault of the model's."""
    value = as_literal(given)
    fields = as_dict(value)
    if isinstance(fields.get("inputs"), dict) and "input_str" in fields:
        return as_dict(fields["inputs"])
    if fields.keys() == {"input"} and isinstance(inner := as_literal(fields["input"]), dict):
        return inner
    if isinstance(fields.get("args"), list) and isinstance(fields.get("kwargs"), dict):
        parameters = as_dict(unpacked(attributes.get("tool.parameters")))
        names = [*as_dict(parameters.get("properties", parameters))]
        names += [f"arg{number}" for number in range(len(names), len(fields["args"]))]
        return dict(zip(names, as_list(fields["args"]), strict=False)) | as_dict(fields["kwargs"])
    return fields if isinstance(value, dict) or value is None else {"input": value}
