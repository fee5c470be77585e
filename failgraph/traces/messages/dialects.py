"""Tell each message's dialect from its shape, since one list may mix them."""

from typing import Any

from failgraph.graph_schema import InvalidInput, Role, TooLarge
from failgraph.text import language, name_words
from failgraph.traces.conversation import (
    ATTACHMENT,
    BOOKKEEPING,
    REASONING,
    UNKNOWN_PART,
    Conversation,
    tool_call,
)
from failgraph.traces.limits import check_steps
from failgraph.traces.messages.autogen import add_autogen_message, is_autogen_message
from failgraph.traces.messages.chat import add_chat_message, finish_reason, known_role
from failgraph.traces.messages.parts import read_call, reports_failure, result_text, text_of
from failgraph.traces.messages.sharegpt import add_sharegpt_message, is_sharegpt_message
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    dicts,
    dig,
    first,
    name_in,
    time_in,
    word_in,
)

_LANGCHAIN_KINDS = ("human", "ai", "system", "tool", "function", "chat", "remove")
_OTHER_RESPONSE_ITEMS = (
    "reasoning", "item_reference", "compaction", "compaction_summary", "context_compaction", "mcp_list_tools",
    "mcp_approval_request", "mcp_approval_response", "tool_search_output",
)  # fmt: skip


def is_message(value: object) -> bool:
    return isinstance(value, dict) and ("role" in value or _dialect(value) is not None)


def dialect_of(messages: list[Any]) -> str:
    """The name of the format that a list of messages is in."""
    for message in dicts(messages):
        if (name := _dialect(message)) and message.get("type") != "SystemMessage":  # two dialects have that
            return name
        kinds = {word_in(part, "type") for part in dicts(first(message, "parts", "content"))}
        if "blocks" in message:
            return "llamaindex"
        if not kinds.isdisjoint(["tool_use", "tool_result"]):
            return "anthropic"
        if "toolInvocations" in message or any(kind.startswith(("tool-", "step-")) for kind in kinds):
            return "vercel-ai"
    return "native"


def add_message(conversation: Conversation, message: Fields) -> None:
    add = _DIALECTS[name][1] if (name := _dialect(message)) else add_chat_message
    add(conversation, message)


def _dialect(message: Fields) -> str | None:
    """None for a message with a role, in which only the parts differ."""
    if "role" in message and "type" not in message:
        return "sharegpt" if is_sharegpt_message(message) else None
    return next((name for name, (fits, _) in _DIALECTS.items() if fits(message)), None)


def add_messages(conversation: Conversation, messages: list[Any], start: int = 0) -> None:
    """The conversation already has those before `start`."""
    check_steps(len(messages))
    roles = {role for message in dicts(messages) if isinstance(role := message.get("role"), str)}
    names_agents = not all(known_role(role.strip() or "user") for role in roles)
    is_group_chat = _is_group_chat(dicts(messages))
    is_asked = any(dig(message, "role") != "system" for message in messages[:start])
    for number, message in enumerate(messages[start:], start + 1):
        if isinstance(message, list) and len(message) == 2:  # LangChain's (role, content) shorthand
            message = {"role": message[0], "content": message[1]}
        if not isinstance(message, dict):
            raise InvalidInput(f"message {number} is not a JSON object")
        if names_agents and message.get("role") == "Assistant":  # among named agents, it is one of them
            message = {"name": "Assistant"} | message
        if is_group_chat and is_asked and message.get("role") == "user" and name_in(message, "name"):
            message = message | {"role": "assistant"}
        is_asked = is_asked or message.get("role") != "system"
        try:
            add_message(conversation, message)
        except TooLarge:
            raise
        except InvalidInput as error:
            raise InvalidInput(f"message {number} {error}") from None


def _is_group_chat(messages: list[Fields]) -> bool:
    """To one agent of a group the others are named users. People have names too, but no job in them."""
    users, assistants = (
        {name_in(message, "name") for message in messages if message.get("role") == role}
        for role in ("user", "assistant")
    )
    names = [name_words(name) for name in users if name]
    return (
        len(names) > 1 and None not in assistants and not all(map(language.words("jobs").isdisjoint, names))
    )


def _unwrap(message: Fields) -> tuple[str, Fields]:
    if "lc" in message and (path := as_list(message.get("id"))):
        kind, fields = as_text(path[-1]).lower(), as_dict(message.get("kwargs"))
    else:
        kind, fields = word_in(message, "type"), as_dict(message.get("data")) or message
    return kind.removesuffix("chunk").removesuffix("message"), fields


def _is_langchain_message(message: Fields) -> bool:
    kind, fields = _unwrap(message)
    return kind in _LANGCHAIN_KINDS and ("content" in fields or "tool_calls" in fields)


def _add_langchain_message(conversation: Conversation, message: Fields) -> None:
    kind, fields = _unwrap(message)
    if kind == "remove":
        return
    metadata = as_dict(fields.get("response_metadata"))
    conversation.model = conversation.model or name_in(metadata, "model_name", "model")
    conversation.add_usage(fields.get("usage_metadata") or first(metadata, "token_usage", "usage"))
    calls = [*dicts(fields.get("tool_calls")), *dicts(fields.get("invalid_tool_calls"))]
    chat = {
        "role": fields.get("role") if kind == "chat" else kind,
        "tool_calls": calls,
        "finish_reason": first(metadata, "finish_reason", "stop_reason", "stopReason")
        or dig(metadata, "incomplete_details", "reason"),
    }
    add_chat_message(conversation, fields | chat)


def _is_pydantic_ai_message(message: Fields) -> bool:
    return message.get("kind") in ("request", "response") and isinstance(message.get("parts"), list)


def _add_pydantic_ai_message(conversation: Conversation, message: Fields) -> None:
    conversation.model = conversation.model or name_in(message, "model_name")
    conversation.add_usage(message.get("usage"))
    # Every request repeats the instructions.
    if not conversation.steps and (instructions := as_text(message.get("instructions"))):
        conversation.add("system", instructions)
    start = len(conversation.steps)
    for part in dicts(message["parts"]):
        _add_part(conversation, part, continues=len(conversation.steps) > start)
    if message["kind"] == "response" and len(conversation.steps) == start:
        conversation.add("assistant")
    for step in conversation.steps[start:]:
        step.time = step.time or time_in(message, "timestamp")
        if step.role == "assistant":
            step.finish_reason = finish_reason(message)


def _add_part(conversation: Conversation, part: Fields, *, continues: bool) -> None:
    kind, content, time = word_in(part, "part_kind"), part.get("content"), time_in(part, "timestamp")
    if kind.endswith("tool-call"):
        conversation.add_call(read_call(part, conversation.dropped))
    elif kind.endswith("tool-return") or (kind == "retry-prompt" and part.get("tool_name")):
        conversation.add_result(
            result_text(content, conversation.dropped),
            part.get("tool_call_id"),
            part.get("tool_name"),
            failed=kind == "retry-prompt" or word_in(part, "outcome") not in ("", "success"),
            time=time,
        )
    elif kind == "text":
        joins = continues and conversation.last_is("assistant")
        conversation.add("assistant", as_text(content))
        if joins:
            conversation.join_last_two()
    elif kind == "retry-prompt":
        conversation.add("user", as_text(content), time=time)
    elif kind in ("system-prompt", "user-prompt"):
        role: Role = "system" if kind == "system-prompt" else "user"
        conversation.add(role, text_of(_typed(content), conversation.dropped), time=time)
    else:
        conversation.dropped[{"thinking": REASONING, "file": ATTACHMENT}.get(kind, UNKNOWN_PART)] += 1


def _typed(content: object) -> object:
    """A prompt's attachments have a `kind` where other dialects have a `type`."""
    if not isinstance(content, list):
        return content
    return [{"type": item["kind"]} | item if "kind" in as_dict(item) else item for item in content]


def _is_response_item(item: Fields) -> bool:
    kind = word_in(item, "type")
    return kind.endswith(("_call", "_call_output")) or kind in _OTHER_RESPONSE_ITEMS


def _add_response_item(conversation: Conversation, item: Fields) -> None:
    kind = word_in(item, "type")
    if kind in ("function_call", "custom_tool_call", "tool_call"):
        conversation.add_call(read_call(item, conversation.dropped))
    elif kind.endswith("_output"):
        output = result_text(first(item, "output", "tools"), conversation.dropped)
        conversation.add_result(output, first(item, "call_id", "id"), failed=reports_failure(item))
    elif kind.endswith("_call"):
        _add_hosted_call(conversation, item, kind.removesuffix("_call"))
    else:
        conversation.dropped[REASONING if kind == "reasoning" else BOOKKEEPING] += 1


def _add_hosted_call(conversation: Conversation, item: Fields, tool: str) -> None:
    """The provider ran the tool, so one item holds both the call and what came of it."""
    arguments = item.get("arguments") or as_dict(first(item, "action", "operation"))
    arguments = arguments or {key: item[key] for key in ("queries", "code", "revised_prompt") if key in item}
    call = tool_call(first(item, "call_id", "id"), item.get("name") or tool, arguments)
    conversation.add_call(call)
    if not item.get("call_id"):
        output = first(item, "error", "output", "outputs", "results", "status")
        text = result_text(output, conversation.dropped)
        conversation.add_result(text, call.id, call.name, failed=reports_failure(item))


_DIALECTS = {
    "langchain": (_is_langchain_message, _add_langchain_message),
    "pydantic-ai": (_is_pydantic_ai_message, _add_pydantic_ai_message),
    "openai-responses": (_is_response_item, _add_response_item),
    "autogen": (is_autogen_message, add_autogen_message),
    "sharegpt": (is_sharegpt_message, add_sharegpt_message),
}
