"""Each form in which a span may hold the model's request and its response, as plain messages."""

from collections.abc import Iterator
from typing import Any

from failgraph.traces.messages import is_message, messages_in
from failgraph.traces.spans.attributes import INPUT, OUTPUT, nested, unflattened
from failgraph.traces.spans.span import Span, SpanEvent
from failgraph.traces.values import Fields, as_dict, as_list, as_text, dicts, dig, first, name_in, unpacked

_REQUESTS = (
    "gen_ai.input.messages", "genai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages",
    "request_data", *INPUT,
)  # fmt: skip
_RESPONSES = (
    "gen_ai.output.messages", "gen_ai.output", "genai.output", "gcp.vertex.agent.llm_response",
    "response_data", *OUTPUT,
)  # fmt: skip
_ROLE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE_EVENT = "gen_ai.choice"
_ENVELOPE_KEYS = {
    "choices", "candidates", "generations", "output", "messages", "message", "content", "completion", "usage",
    "tool_calls",
}  # fmt: skip
_PART_KEYS = ("toolUse", "toolResult", "reasoningContent")
_PART_TYPES = (
    "text", "tool_use", "tool_result", "tool-call", "tool-result", "thinking", "image_url", "image",
)  # fmt: skip


def attributes_with_events(span: Span) -> Fields:
    """Some instrumentations put the message attributes on an event, or in its body."""
    held: Fields = {}
    for event in span.events:
        if event.name.startswith(("gen_ai.cl", "gen_ai.co")):
            held |= as_dict(unpacked(event.attributes.get("body"))) | event.attributes
        for side in ("input", "output"):
            moved = _moved_messages(event, side)
            if len(moved) == 1 and isinstance(moved[0].get("content"), str):
                held[f"{side}.value"] = moved[0]["content"]
            elif moved and not as_dict(moved[-1].get("content")):
                held[f"{side}.value"] = moved
    return held | span.attributes


def _moved_messages(event: SpanEvent, side: str) -> list[Fields]:
    """AWS's distribution moves a span's content to one log record, with each value or event as a message."""
    return dicts(dig(unpacked(event.attributes.get("body")), side, "messages"))


def logged_events(span: Span) -> Iterator[tuple[str, Fields]]:
    """The older form, with an event for each message. Logfire lists them in an attribute."""
    events = [(event.name, event.attributes) for event in span.events]
    events += [
        (as_text(event.get("event.name")), event) for event in dicts(unpacked(span.attributes.get("events")))
    ]
    events += [
        (f"gen_ai.{message.get('role')}.message" if side == "input" else _CHOICE_EVENT, message["content"])
        for event in span.events
        for side in ("input", "output")
        for message in _moved_messages(event, side)
        if as_dict(message.get("content"))
    ]
    for name, fields in events:
        body = as_dict(unpacked(first(fields, "gen_ai.event.content", "body"))) or fields
        if dig(body, "content", "parts"):  # Google's instrumentations log a whole message as the content
            body = body | {"content": None} | as_dict(body["content"])
        flat = {key: value for key, value in body.items() if key.startswith(("message.", "tool_calls."))}
        content = {key: _parts(body[key]) for key in ("content", "message") if key in body}
        yield name, body | as_dict(unflattened(flat)) | content


def requests_in(attributes: Fields, span: Span) -> Iterator[Fields]:
    """Each has `messages`, and may have a model, instructions and tools."""
    sources = [
        [_openinference_message(entry) for entry in dicts(nested(attributes, "llm.input_messages"))],
        nested(attributes, "gen_ai.prompt"),
        [{"role": _ROLE_EVENTS[name]} | body for name, body in logged_events(span) if name in _ROLE_EVENTS],
        *(unpacked(attributes.get(key)) for key in _REQUESTS),
        "\n".join(map(as_text, as_list(nested(attributes, "llm.prompts")))),
    ]
    return map(as_request, filter(None, sources))


def as_request(source: Any) -> Fields:
    messages = [source] if is_message(source) else messages_in(source)
    if messages is None:
        prompt = first(source, "input", "prompt", "task", "question", "query", "new_message") or source
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else []
        messages += [prompt] if is_message(prompt) else []
    # Langfuse appends each tool's definition to the prompt as if it were a result.
    definitions = [message["content"] for message in messages if _is_tool_definition(message)]
    spoken = _history([message for message in messages if not _is_tool_definition(message)])
    return {"tools": definitions} | as_dict(source) | {"messages": list(spoken)}


def responses_in(attributes: Fields, span: Span) -> Iterator[Any]:
    yield [_openinference_message(entry) for entry in dicts(nested(attributes, "llm.output_messages"))]
    yield nested(attributes, "gen_ai.completion")
    yield [body for name, body in logged_events(span) if name == _CHOICE_EVENT][:1]
    yield {
        "content": first(
            attributes, "ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object"
        ),
        "tool_calls": first(attributes, "ai.response.toolCalls", "ai.result.toolCalls"),
    }
    yield from (_as_response(attributes[key]) for key in _RESPONSES if key in attributes)


def _as_response(value: Any) -> Any:
    """JSON that is no envelope, list of parts or list of calls is the model's own structured answer."""
    response = unpacked(value)
    items = dicts(response if isinstance(response, list) else [response])
    if isinstance(response, list) and _is_part_list(response):
        return {"content": response}
    if any(is_message(item) or not _ENVELOPE_KEYS.isdisjoint(item) for item in items):
        return response
    calls = [{"name": item.get("tool.name"), "args": item.get("tool.args")} | item for item in items]
    if any(dig(item, "function", "name") or first(item, "toolName", "tool.name") for item in items):
        return {"tool_calls": [{key: part for key, part in call.items() if part} for call in calls]}
    return as_text(value) if response else None


def entry_field(entry: Fields, key: str) -> Any:
    """Phoenix lists the entries of a flattened attribute, and leaves the keys of each one dotted."""
    return as_dict(unflattened(entry)).get(key)


def _openinference_message(entry: Fields) -> Fields:
    message = as_dict(entry_field(entry, "message"))
    calls = [entry_field(call, "tool_call") for call in dicts(message.get("tool_calls"))]
    if name := message.get("function_call_name"):
        calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    parts = [entry_field(part, "message_content") for part in dicts(message.get("contents"))]
    spoken = [part for part in parts if dig(part, "type") != "tool_use"]
    return (
        {"role": "assistant"} | message | {"content": message.get("content") or spoken, "tool_calls": calls}
    )


def _is_part_list(value: object) -> bool:
    return any(
        part.get("type") in _PART_TYPES or part.keys() == {"text"} or first(part, *_PART_KEYS)
        for part in dicts(value)
    )


def _parts(value: Any) -> Any:
    """An attribute can hold no objects, so parts, or a whole message, stand in it as JSON text."""
    parsed = unpacked(value)
    return parsed if dig(parsed, "role") == "assistant" or _is_part_list(parsed) else value


def _is_tool_definition(message: object) -> bool:
    if dig(message, "role") != "tool" or first(message, "tool_call_id"):
        return False
    content = dig(message, "content")
    has_schema = first(content, "name") and first(content, "input_schema", "parameters")
    return bool(has_schema or dig(content, "function", "name"))


def _history(messages: list[Any]) -> Iterator[Any]:
    called: set[str | None] = set()
    for message in messages:
        role = name_in(message, "role")
        spelled = (role or "").lower().replace("_", "-")
        if dig(message, "event.name") == _CHOICE_EVENT:
            yield message.get("message")
        elif role is None:
            yield message
        elif role in called:  # some tracers give a result its tool's name for a role
            yield message | {"role": "tool", "name": role}
        elif spelled == "tool":
            result = {"tool_call_id": message.get("id")} | message
            yield result | {"role": "tool", "content": _parts(message.get("content"))}
        elif spelled == "tool-response":
            yield message | {"role": "user"}
        elif spelled != "tool-call":  # that is the framework's retelling of a call with a span of its own
            calls = first(message, "tool_calls") or dig(message, "additional_kwargs", "tool_calls")
            called.update(name_in(call.get("function", call), "name") for call in dicts(calls))
            yield message | {"content": _parts(message.get("content"))}
