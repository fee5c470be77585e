"""AutoGen's messages and events, and those of a model's context."""

from failgraph.traces.conversation import BOOKKEEPING, REASONING, Conversation
from failgraph.traces.messages.chat import add_chat_message
from failgraph.traces.values import Fields, as_dict, as_text, dicts, dig, name_in, word_in

_RESULTS = ("FunctionExecutionResultMessage", "ToolCallExecutionEvent", "ToolCallResultMessage")
_SPOKEN_EVENTS = ("ToolCallRequestEvent", "CodeGenerationEvent")


def is_autogen_message(message: Fields) -> bool:
    kind = as_text(message.get("type")).partition("[")[0]  # as in StructuredMessage[Answer]
    is_typed = kind.endswith(("Message", "Event")) or "models_usage" in message
    is_typed = is_typed or message.keys() == {"source", "content"}  # the first versions wrote no type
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
        # A summary repeats its calls and their results, whose own events a log may leave out.
        if message.get("tool_calls") and not conversation.last_is("tool"):
            _add_spoken(conversation, message | {"content": message["tool_calls"]})
            add_autogen_message(conversation, {"type": _RESULTS[0], "content": message.get("results")})
        _add_spoken(conversation, message)


def _add_spoken(conversation: Conversation, message: Fields) -> None:
    content = message.get("content")
    is_person = word_in(message, "source").startswith(("user", "human")) and not message.get("models_usage")
    role = "user" if is_person or message.get("type") == "UserMessage" else "assistant"
    if calls := [part for part in dicts(content) if "arguments" in part]:
        content = message.get("thought")
    elif isinstance(content, list):
        content = [{"type": "image"} if "data" in as_dict(part) else part for part in content]
    elif content:
        content = as_text(content)  # a structured answer's fields are its own, and name no kind of part
    chat = {"role": role, "name": name_in(message, "source"), "content": content, "tool_calls": calls}
    add_chat_message(conversation, message | chat)
