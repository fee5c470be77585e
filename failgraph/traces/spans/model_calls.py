"""What went into and came out of the model, in one span."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from failgraph.graph_schema import InvalidInput, Step, TooLarge, ToolSpec
from failgraph.traces.conversation import Conversation
from failgraph.traces.messages import add_request, add_response, is_message, messages_in
from failgraph.traces.messages.chat import finish_reason
from failgraph.traces.spans.attributes import INPUT, OUTPUT, nested, unflattened
from failgraph.traces.spans.span import Span
from failgraph.traces.tool_specs import tool_specs
from failgraph.traces.values import Fields, as_dict, as_list, as_text, dicts, dig, first, unpacked

_REQUESTS = (
    "gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages", "request_data", *INPUT,
)  # fmt: skip
_RESPONSES = (
    "gen_ai.output.messages",
    "gcp.vertex.agent.llm_response",
    "response_data",
    "gen_ai.output",
    *OUTPUT,
)
_ROLE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE_EVENT = "gen_ai.choice"
_ENVELOPE_KEYS = {
    "choices",
    "candidates",
    "generations",
    "output",
    "messages",
    "message",
    "content",
    "completion",
    "usage",
}


class ModelCall(NamedTuple):
    request: Conversation
    response: Conversation
    tools: list[ToolSpec]


def read_model_call(span: Span) -> ModelCall:
    """A span often holds its messages in several forms, some of them cut short. The fullest one counts."""
    attributes = attributes_with_events(span)
    requests = _attempts(_add_request, _requests(attributes, span))
    responses = _attempts(add_response, _responses(attributes, span))
    request, response = _fullest(requests), _fullest(responses)
    found = (conversation.tools for conversation in [*requests, *responses])
    tools = _declared_tools(attributes) or next(filter(None, found), [])
    reported = [finish_reason({"finish_reason": reason}) for reason in _finish_reasons(attributes)]
    reported += [step.finish_reason for other in responses for step in other.steps]
    if reason := next(filter(None, reported), None):
        if not response.steps and reason in ("content_filter", "length"):
            response.add("assistant")
        if response.last_is("assistant"):
            response.steps[-1].finish_reason = response.steps[-1].finish_reason or reason
    _add_echoed_instructions(request, attributes)
    answering = dicts(dig(unpacked(attributes.get("model_request_parameters")), "output_tools"))
    for conversation in (request, response):
        _as_answers(conversation, {as_text(tool.get("name")) for tool in answering})
    return ModelCall(request, response, tools)


def _as_answers(conversation: Conversation, output_tools: set[str]) -> None:
    """A tool that only carries the structured answer never runs, so its call is that answer."""
    if not output_tools:
        return
    for step in conversation.steps:
        answers = [as_text(call.arguments) for call in step.tool_calls if call.name in output_tools]
        step.content = "\n".join(filter(None, [step.content, *answers]))
        step.tool_calls = [call for call in step.tool_calls if call.name not in output_tools]
        if answers and not step.tool_calls:
            step.finish_reason = "stop"
        if step.tool_name in output_tools:
            step.role, step.content = "user", step.content if step.is_error else ""


def read_whole_conversation(span: Span) -> list[Step]:
    """The messages that an agent's own span holds, for a trace with none in its model calls."""
    attributes = attributes_with_events(span)
    if logged := first(attributes, "pydantic_ai.all_messages", "all_messages_events"):
        return _fullest(_attempts(_add_request, [unpacked(logged)])).steps
    request, response, _ = read_model_call(span)
    if any(step.role == "user" for step in response.steps):  # a graph returns its whole state
        return response.steps
    answer = response.steps or _fullest(_attempts(add_response, [attributes.get("final_result")])).steps
    return [*request.steps, *answer]


def attributes_with_events(span: Span) -> Fields:
    """Some instrumentations put the message attributes on an event."""
    held = [event.attributes for event in span.events if event.name.startswith("gen_ai.c")]
    return {key: value for attributes in [*held, span.attributes] for key, value in attributes.items()}


def logged_events(span: Span) -> Iterator[tuple[str, Fields]]:
    """The older form, with an event for each message. Logfire lists them in an attribute."""
    listed = [
        (as_text(event.get("event.name")), event) for event in dicts(unpacked(span.attributes.get("events")))
    ]
    for name, fields in [*((event.name, event.attributes) for event in span.events), *listed]:
        body = as_dict(unpacked(first(fields, "gen_ai.event.content", "body"))) or fields
        flat = {key: value for key, value in body.items() if key.startswith(("message.", "tool_calls."))}
        yield (
            name,
            body
            | as_dict(unflattened(flat))
            | {key: _parts(body[key]) for key in ("content", "message") if key in body},
        )


def _parts(value: Any) -> Any:
    """An event's content is either text, or parts or a message in JSON."""
    parsed = unpacked(value)
    keys = ("type", "text", "toolUse", "toolResult", "reasoningContent")
    return parsed if is_message(parsed) or any(first(part, *keys) for part in dicts(parsed)) else value


def _attempts(add: Callable[[Conversation, Any], None], sources: Iterable[Any]) -> list[Conversation]:
    conversations = []
    for source in filter(None, sources):
        conversation = Conversation()
        try:
            add(conversation, source)
        except TooLarge:
            raise
        except InvalidInput:
            continue  # such as messages that were logged as Python reprs
        conversations.append(conversation)
    return conversations


def _fullest(conversations: list[Conversation]) -> Conversation:
    def fullness(conversation: Conversation) -> tuple[int, int]:
        steps = conversation.steps
        return sum(len(step.tool_calls) for step in steps), sum(bool(step.content) for step in steps)

    return max(conversations, key=fullness, default=Conversation())


def _requests(attributes: Fields, span: Span) -> Iterator[Any]:
    yield [_openinference_message(entry) for entry in dicts(nested(attributes, "llm.input_messages"))]
    yield nested(attributes, "gen_ai.prompt")
    yield [{"role": _ROLE_EVENTS[name]} | body for name, body in logged_events(span) if name in _ROLE_EVENTS]
    yield from (unpacked(attributes.get(key)) for key in _REQUESTS)
    yield "\n".join(map(as_text, as_list(nested(attributes, "llm.prompts"))))


def _responses(attributes: Fields, span: Span) -> Iterator[Any]:
    yield [_openinference_message(entry) for entry in dicts(nested(attributes, "llm.output_messages"))]
    yield nested(attributes, "gen_ai.completion")
    yield [body for name, body in logged_events(span) if name == _CHOICE_EVENT][:1]
    text, calls = (first(attributes, f"ai.response.{part}") for part in ("text", "toolCalls"))
    yield {"content": text, "tool_calls": calls}
    for key in _RESPONSES:
        response = unpacked(attributes.get(key))
        yield response if not response or _is_envelope(response) else as_text(attributes[key])


def _is_envelope(response: Any) -> bool:
    """Any other JSON is the model's own structured answer."""
    if isinstance(response, list):
        return any(map(_is_envelope, response))
    return is_message(response) or not _ENVELOPE_KEYS.isdisjoint(as_dict(response))


def _openinference_message(entry: Fields) -> Fields:
    message = as_dict(_inner(entry, "message"))
    calls = [_inner(call, "tool_call") for call in dicts(message.get("tool_calls"))]
    if name := message.get("function_call_name"):
        calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    parts = [_inner(part, "message_content") for part in dicts(message.get("contents"))]
    spoken = [part for part in parts if dig(part, "type") != "tool_use"] if calls else parts
    return (
        {"role": "assistant"} | message | {"content": message.get("content") or spoken, "tool_calls": calls}
    )


def _inner(entry: Fields, key: str) -> Any:
    """Phoenix lists the entries, and leaves the keys of each one dotted."""
    return as_dict(unflattened(entry)).get(key)


def _add_request(conversation: Conversation, request: Any) -> None:
    prompt = first(request, "input", "prompt", "task", "question", "query") or request
    if isinstance(prompt, str) and messages_in(request) is None:
        messages: list[Any] = [{"role": "user", "content": prompt}]
    else:
        messages = [request] if is_message(request) else messages_in(request) or []
    # Langfuse appends each tool's definition to the prompt as if it were a result.
    definitions = [message["content"] for message in messages if _is_tool_definition(message)]
    spoken = [_history_message(message) for message in messages if not _is_tool_definition(message)]
    add_request(conversation, as_dict(request), [message for message in spoken if message])
    conversation.tools = conversation.tools or tool_specs(definitions)


def _is_tool_definition(message: object) -> bool:
    if dig(message, "role") != "tool" or first(message, "tool_call_id"):
        return False
    content = dig(message, "content")
    return bool(
        dig(content, "function", "name")
        or (first(content, "name") and first(content, "input_schema", "parameters"))
    )


def _history_message(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    if message.get("event.name") == _CHOICE_EVENT:
        return message.get("message")
    role = as_text(message.get("role")).lower().removeprefix("messagerole.").replace("_", "-")
    if role == "tool-call":  # the framework's retelling of a call that has its own span
        return None
    if role == "tool-response":
        return message | {"role": "user"}
    if role == "tool":
        return {"tool_call_id": message.get("id")} | message
    flat_parts = role and isinstance(message.get("content"), str)
    return message | {"content": _parts(message["content"])} if flat_parts else message


def _add_echoed_instructions(request: Conversation, attributes: Fields) -> None:
    """The Responses API takes its instructions apart from the input, and repeats them in the response."""
    has_system = any(step.role == "system" for step in request.steps)
    if not has_system and (instructions := first(unpacked(first(attributes, *OUTPUT)), "instructions")):
        request.steps.insert(0, Step(index=1, role="system", content=as_text(instructions)))


def _declared_tools(attributes: Fields) -> list[ToolSpec]:
    parameters = unpacked(attributes.get("model_request_parameters"))
    sources = [
        dig(parameters, "function_tools"),
        first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools"),
        [dig(_inner(entry, "tool"), "json_schema") for entry in dicts(nested(attributes, "llm.tools"))],
        nested(attributes, "llm.request.functions"),
        first(unpacked(attributes.get("llm.invocation_parameters")), "tools", "functions"),
    ]
    return max(map(tool_specs, sources), key=len)


def _finish_reasons(attributes: Fields) -> list[Any]:
    keys = ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason")
    reasons = unpacked(first(attributes, *keys))
    return reasons if isinstance(reasons, list) else [reasons]
