"""ShareGPT's `from` and `value`, and LLaMA-Factory's parts, which have a `type` and a `value`."""

from typing import Any

from failgraph.traces.conversation import REASONING, Conversation
from failgraph.traces.messages.chat import add_chat_message, known_role
from failgraph.traces.values import Fields, as_dict, as_list, as_literal, as_text, dicts, first, word_in

_CALLERS = ("function_call", "function-call", "tool_call")
_RESPONSE = "<tool_response>"


def is_sharegpt_message(message: Fields) -> bool:
    if "role" not in message:
        is_spoken = known_role(word_in(message, "from")) and first(message, "content", "text")
        return "from" in message and ("value" in message or bool(is_spoken))
    parts = message.get("content")
    has_values = isinstance(parts, list) and any(part.keys() == {"type", "value"} for part in dicts(parts))
    return has_values or message["role"] in (*_CALLERS, "observation", "tool_response")


def add_sharegpt_message(conversation: Conversation, message: Fields) -> None:
    role, content = word_in(message, "from", "role"), first(message, "value", "content", "text")
    text = content.lstrip() if isinstance(content, str) else ""
    if text.startswith("<think>") and "</think>" in text:
        content = text.partition("</think>")[2].lstrip()
        conversation.dropped[REASONING] += 1
    # Some chat templates have no role for a tool, and give its results to the user.
    if known_role(role) == "tool" or (text.startswith(_RESPONSE) and conversation.awaited):
        for result in _results(content, conversation.awaited):
            add_chat_message(conversation, message | {"role": "tool", "content": result})
        return
    if role in _CALLERS:
        role, content = "assistant", _tagged_calls(content) or _calls(content)
    elif known_role(role) == "assistant":
        content = _tagged_calls(content) or content
    if isinstance(content, list):
        content = [one for part in content for one in _unwrapped(part)]
    speaker = role if known_role(role) else first(message, "from", "role")
    add_chat_message(conversation, message | {"role": speaker, "content": content})


def _unwrapped(part: Any) -> list[Any]:
    is_wrapped = word_in(part, "type") == "tool_call" and "value" in part
    return _calls(part["value"]) if is_wrapped else [part]


def _calls(written: object) -> list[Any]:
    """One call or several, as JSON or as Python prints them. What does not parse stays text."""
    calls = dicts(parsed := as_literal(written)) or dicts([parsed])
    return [call | {"type": "tool_call"} for call in calls] or [as_text(written)]


def _tagged_calls(content: object) -> list[Any]:
    """Hermes and Qwen put each call between tags."""
    text, *tagged = content.split("<tool_call>") if isinstance(content, str) else [""]
    parts = [text.strip()] if tagged else []
    for piece in tagged:
        call, _, after = piece.partition("</tool_call>")
        parts += [*_calls(call.strip()), after.strip()]
    return parts


def _results(content: Any, awaited: int) -> list[Any]:
    """One message answers all the calls of a turn."""
    if dicts(content):
        texts = [as_dict(part).get("value", part) for part in content]
        if len(texts) == awaited:
            return texts
        content = "\n".join(map(as_text, texts))
    if isinstance(content, str) and content.lstrip().startswith(_RESPONSE):
        return [piece.partition("</tool_response>")[0].strip() for piece in content.split(_RESPONSE)[1:]]
    listed = as_list(as_literal(content))
    return listed if len(listed) == awaited > 1 else [content]
