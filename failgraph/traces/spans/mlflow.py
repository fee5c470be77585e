"""Spans that MLflow's tracer wrote, with their attributes under the names that the other conventions use."""

import json
import re
from collections import defaultdict, deque
from typing import Any

from failgraph.traces.messages import text_of
from failgraph.traces.spans.attributes import KIND, TOOL_NAME
from failgraph.traces.spans.model_calls import read_model_call
from failgraph.traces.spans.span import Span
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    decoded,
    dig,
    first,
    name_in,
    unpacked,
)

TYPE, INPUTS, OUTPUTS = "mlflow.spanType", "mlflow.spanInputs", "mlflow.spanOutputs"

_KINDS = {"LLM": "llm", "CHAT_MODEL": "llm", "TOOL": "tool", "AGENT": "agent"}
_NUMBERED = re.compile(r"(.+)_\d+")
_METHOD = re.compile(r"([A-Z]\w*)\.\w+")
_TOOL_PREFIX = re.compile(r"^tool(?::\s*|\.)", re.IGNORECASE)


def with_standard_attributes(spans: list[Span]) -> list[Span]:
    """Spans from any other tracer come back as they are."""
    if not any(TYPE in span.attributes for span in spans):
        return spans
    names = {span.name for span in spans}
    spans = [_translated(span, names) if TYPE in span.attributes else span for span in spans]
    _name_tools_by_their_calls(spans)
    return spans


def _translated(span: Span, names: set[str]) -> Span:
    given = {key: decoded(value) for key, value in span.attributes.items()}
    name = span.name
    # Older versions number the spans that share a name.
    if (numbered := _NUMBERED.fullmatch(name)) and {f"{numbered[1]}_1", f"{numbered[1]}_2"} <= names:
        name = numbered[1]
    kind = _KINDS.get(as_text(given.pop(TYPE)).upper())
    if kind == "llm" and "._prepare" in name:  # LlamaIndex builds its request in a span of the model's type
        kind = None
    kind = kind or ("chain" if span.parent_id else "agent")
    inputs, outputs = given.pop(INPUTS, None), given.pop(OUTPUTS, None)
    if as_dict(outputs).keys() == {"_value"}:
        outputs = outputs["_value"]
    if kind == "tool":
        own = _tool_run(name, given, inputs, outputs)
    elif kind == "chain":
        own = {"input.value": inputs, "output.value": outputs}
    else:
        own = _exchange(given, inputs, outputs) | (_model(given, inputs) if kind == "llm" else {})
    if kind == "agent" and span.parent_id and not _METHOD.fullmatch(name):
        own["agent.name"] = name
    attributes = {key: value for key, value in ({KIND: kind} | own | given).items() if value is not None}
    return span.model_copy(update={"name": name, "attributes": attributes})


def _exchange(given: Fields, inputs: Any, outputs: Any) -> Fields:
    request = first(inputs, "request", "model_input", "user_prompt", "user_msg") or inputs
    # Version 2 also lists the prompt and the reply together, in OpenAI's form.
    chat = as_list(given.pop("mlflow.chat.messages", None))
    replied = bool(chat) and dig(chat[-1], "role") == "assistant"
    return {
        "input.value": request,
        "output.value": outputs,
        "gen_ai.input.messages": (chat[:-1] if replied else chat) or None,
        "gen_ai.output.messages": chat[-1:] if replied else None,
        "gen_ai.tool.definitions": given.get("mlflow.chat.tools"),
    }


def _model(given: Fields, inputs: Any) -> Fields:
    usage, parameters = given.get("mlflow.chat.tokenUsage"), given.get("invocation_params")
    return {
        "gen_ai.system_instructions": given.get("instructions"),
        "model_request_parameters": dig(inputs, "model_request_parameters"),
        "llm.invocation_parameters": parameters,
        "llm.model_name": name_in(given, "mlflow.llm.model", "model", "model_name")
        or name_in(parameters, "model", "model_name"),
        "gen_ai.usage.input_tokens": dig(usage, "input_tokens"),
        "gen_ai.usage.output_tokens": dig(usage, "output_tokens"),
        "gen_ai.usage.cost": dig(given.get("mlflow.llm.cost"), "total_cost"),
    }


def _tool_run(name: str, given: Fields, inputs: Any, outputs: Any) -> Fields:
    """Autologging traces a framework's own method, whose parameters and result wrap the tool's."""
    call_id = first(given, "tool_call_id", "tool_id")
    tool = name_in(given, "tool_name") or name_in(outputs, "tool_name")
    if _METHOD.fullmatch(name):
        call = as_dict(first(inputs, "call", "message", "tool_call") or inputs)
        call_id = call_id or call.get("tool_call_id")
        tool = tool or name_in(given, "name") or name_in(call, "tool_name")
        if "tool_args" in call or name.endswith(".call_tool"):
            tool = tool or name_in(call, "name")
        inputs = next(
            (call[key] for key in ("tool_args", "arguments", "kwargs", "args") if key in call), inputs
        )
    elif dig(inputs, "type") == "tool_call":
        call_id, inputs = call_id or inputs.get("id"), inputs.get("args")
    failed = dig(outputs, "is_error") is True
    if "raw_output" in as_dict(outputs):
        outputs = outputs.get("content") or text_of(outputs.get("blocks")) or outputs["raw_output"]
    return {
        "tool.name": tool or (None if _METHOD.fullmatch(name) else _TOOL_PREFIX.sub("", name)),
        "tool_call.id": call_id,
        "input.value": inputs,
        "output.value": outputs,
        "gen_ai.tool.status": "error" if failed else None,
    }


def _name_tools_by_their_calls(spans: list[Span]) -> None:
    """A span such as `SimpleTool.__call__` names no tool. The model's call with the same arguments does."""
    tools = (span for span in spans if span.attributes.get(KIND) == "tool")
    if not (nameless := [span for span in tools if not first(span.attributes, *TOOL_NAME)]):
        return
    called: dict[str, deque[str]] = defaultdict(deque)
    for span in spans:
        if span.attributes.get(KIND) == "llm":
            for step in read_model_call(span).response.steps:
                for call in step.tool_calls:
                    called[json.dumps(call.arguments, sort_keys=True)].append(call.name)
    for span in nameless:
        names = called[json.dumps(unpacked(span.attributes.get("input.value")) or {}, sort_keys=True)]
        span.attributes["tool.name"] = names.popleft() if names else span.name.partition(".")[0]
