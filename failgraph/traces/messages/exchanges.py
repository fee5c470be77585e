"""A request to a model and its response, in each provider's envelope."""

from typing import Any

from failgraph.traces.conversation import Conversation
from failgraph.traces.messages.chat import finish_reason
from failgraph.traces.messages.dialects import add_message, add_messages, is_message
from failgraph.traces.messages.parts import text_of
from failgraph.traces.tool_specs import tool_specs
from failgraph.traces.values import Fields, as_dict, as_list, as_text, dig, first, name_in, unpacked

MESSAGE_LISTS = ("messages", "input", "contents")
_SYSTEM = ("system", "instructions", "system_prompt", "system_instruction", "systemInstruction")


def messages_in(request: object) -> list[Any] | None:
    """The request's messages, or None if it has no list of them."""
    if isinstance(request, dict):
        request = unpacked(first(request, *MESSAGE_LISTS))
    if not isinstance(request, list):
        return None
    is_batch = len(request) == 1 and any(map(is_message, as_list(request[0])))  # LangChain's batch of one
    return as_list(request[0]) if is_batch else request


def add_request(conversation: Conversation, request: Fields, messages: list[Any]) -> None:
    config = as_dict(first(request, "config", "kwargs", "toolConfig"))
    system = first(request, *_SYSTEM) or first(config, *_SYSTEM)
    prompt = text_of(as_dict(system).get("parts", system), conversation.dropped)
    opening = as_dict(messages[0]) if messages else {}
    if prompt and prompt != text_of(first(opening, "content", "parts")):
        conversation.add("system", prompt)
    conversation.model = name_in(request, "model", "modelId") or conversation.model
    conversation.tools = tool_specs(first(request, "tools", "functions") or config.get("tools"))
    add_messages(conversation, messages)


def add_response(conversation: Conversation, response: Any) -> None:
    """Adds the first choice of `response`, or the error that came in its place."""
    start = len(conversation.steps)
    for message in _replies(response):
        add_message(conversation, message)
    conversation.model = conversation.model or name_in(response, "model", "modelVersion")
    conversation.tools = conversation.tools or tool_specs(dig(response, "tools"))
    if reason := finish_reason(response) or finish_reason(dig(response, "incomplete_details"), "reason"):
        if len(conversation.steps) == start:
            conversation.add("assistant")
        if conversation.last_is("assistant"):
            conversation.steps[-1].finish_reason = reason
    if error := dig(response, "error"):
        conversation.add_crash(as_text(first(error, "message") or error))


def _replies(response: Any) -> list[Fields]:
    if isinstance(response, str):
        return [{"role": "assistant", "content": response}] if response else []
    if isinstance(response, list):
        return [reply for item in response for reply in _replies(item)]
    if is_message(response):
        return [response]
    if choices := as_list(first(response, "choices", "candidates", "generations")):
        return _replies(choices[0])
    if output := first(response, "output", "messages"):
        return _replies(output)
    return _choice(as_dict(response))


def _choice(choice: Fields) -> list[Fields]:
    body = first(choice, "message", "content", "text", "completion")
    facts = {"finish_reason": finish_reason(choice), "tool_calls": choice.get("tool_calls")}
    if body is None and not any(facts.values()):
        return []
    if is_message(body):
        return [facts | body]
    return [facts | (body if isinstance(body, dict) else {"content": body}) | {"role": "assistant"}]
