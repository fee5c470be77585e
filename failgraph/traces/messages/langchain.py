"""LangChain's messages, as `dumpd`, `messages_to_dict` and `model_dump` write them."""

from failgraph.traces.conversation import Conversation
from failgraph.traces.messages.chat import add_chat_message
from failgraph.traces.values import Fields, as_dict, as_list, as_text, dicts, dig, first, name_in, word_in

_KINDS = ("human", "ai", "system", "tool", "function", "chat", "remove")


def _unwrap(message: Fields) -> tuple[str, Fields]:
    if "lc" in message and (path := as_list(message.get("id"))):
        kind, fields = as_text(path[-1]).lower(), as_dict(message.get("kwargs"))
    else:
        kind, fields = word_in(message, "type"), as_dict(message.get("data")) or message
    return kind.removesuffix("chunk").removesuffix("message"), fields


def is_langchain_message(message: Fields) -> bool:
    kind, fields = _unwrap(message)
    return kind in _KINDS and ("content" in fields or "tool_calls" in fields)


def add_langchain_message(conversation: Conversation, message: Fields) -> None:
    kind, fields = _unwrap(message)
    if kind == "remove":
        return
    metadata = as_dict(fields.get("response_metadata"))
    conversation.model = conversation.model or name_in(metadata, "model_name", "model")
    calls = [*dicts(fields.get("tool_calls")), *dicts(fields.get("invalid_tool_calls"))]
    chat = {
        "role": fields.get("role") if kind == "chat" else kind,
        "tool_calls": calls,
        "finish_reason": first(metadata, "finish_reason", "stop_reason", "stopReason")
        or dig(metadata, "incomplete_details", "reason"),
    }
    add_chat_message(conversation, fields | chat)
