"""pydantic-ai's message history, as `all_messages_json` writes it."""

from failgraph.graph_schema import Role
from failgraph.traces.conversation import ATTACHMENT, REASONING, UNKNOWN_PART, Conversation
from failgraph.traces.messages.chat import finish_reason
from failgraph.traces.messages.parts import read_call, result_text, text_of
from failgraph.traces.values import Fields, as_dict, as_text, dicts, name_in, time_in, word_in


def is_pydantic_ai_message(message: Fields) -> bool:
    return message.get("kind") in ("request", "response") and isinstance(message.get("parts"), list)


def add_pydantic_ai_message(conversation: Conversation, message: Fields) -> None:
    conversation.model = conversation.model or name_in(message, "model_name")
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
        conversation.add_call(read_call(part))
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
