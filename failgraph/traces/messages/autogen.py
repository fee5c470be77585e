"""AutoGen's messages and events, and those of a model's context."""

from failgraph.traces.conversation import BOOKKEEPING, REASONING, Conversation
from failgraph.traces.messages.chat import add_chat_message
from failgraph.traces.values import Fields, as_dict, as_text, dicts, dig, name_in, word_in

_RESULTS = ("FunctionExecutionResultMessage", "ToolCallExecutionEvent", "ToolCallResultMessage")
_SPOKEN_EVENTS = ("ToolCallRequestEvent", "CodeGenerationEvent")


def is_autogen_message(message: Fields) -> bool:
    kind = as_text(message.get("type")).partition("[")[0]  # as in StructuredMessage[Answer]
    is_typed = kind.endswith(("Message", "Event")) or "models_usage" in message
    return "role" not in message and (kind in _RESULTS or (is_typed and "source" in message))


def add_autogen_message(conversation: Conversation, message: Fields) -> None:
    kind, content = as_text(message.get("type")), message.get("content")
    conversation.add_usage(message.get("models_usage"))
    parts = dicts(content)
    if kind in _RESULTS or any("call_id" in part for part in parts):
        for result in parts:
            add_chat_message(conversation, result | {"role": "tool", "time": message.get("created_at")})
    elif kind == "CodeExecutionEvent":
        failed = dig(message, "result", "exit_code") not in (None, 0)
        conversation.add_result(as_text(dig(message, "result", "output")), failed=failed)
    elif kind.endswith("Event") and kind not in _SPOKEN_EVENTS:
        conversation.dropped[REASONING if kind == "ThoughtEvent" else BOOKKEEPING] += 1
    else:
        is_user = kind == "UserMessage" or word_in(message, "source").startswith("user")
        chat: Fields = {"role": "user" if is_user else "assistant", "name": name_in(message, "source")}
        if calls := [part for part in parts if "arguments" in part]:
            chat |= {"content": message.get("thought"), "tool_calls": calls}
        elif isinstance(content, list):
            content = [{"type": "image"} if "data" in as_dict(part) else part for part in content]
        add_chat_message(conversation, message | {"content": content} | chat)
