"""Messages that have a role: OpenAI chat, Anthropic, Gemini, Bedrock and OpenTelemetry GenAI."""

import unicodedata
from typing import Any

from failgraph.graph_schema import MAX_NAME_LENGTH, InvalidInput, Role, ToolCall
from failgraph.traces.conversation import REASONING, UNKNOWN_PART, Conversation
from failgraph.traces.messages.parts import (
    Result,
    holds_unread,
    read_call,
    read_parts,
    reports_failure,
    result_text,
)
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    dicts,
    dig,
    first,
    is_true,
    name_in,
    time_in,
    unpacked,
)

_ROLES: dict[str, Role] = {
    "system": "system", "developer": "system",
    "user": "user", "human": "user", "customer": "user",
    "assistant": "assistant", "ai": "assistant", "model": "assistant", "gpt": "assistant",
    "chatbot": "assistant", "bot": "assistant",
    "tool": "tool", "function": "tool", "observation": "tool", "ipython": "tool", "tool_result": "tool",
    "tool_response": "tool", "function_response": "tool", "function-response": "tool",
}  # fmt: skip
_FINISH_REASONS = {
    **dict.fromkeys(["end_turn", "stop_sequence"], "stop"),
    **dict.fromkeys(["tool_use", "tool_call", "tool-calls", "function_call"], "tool_calls"),
    **dict.fromkeys(["max_tokens", "max_output_tokens", "model_context_window_exceeded"], "length"),
    **dict.fromkeys(["refusal", "safety", "prohibited_content", "guardrail_intervened"], "content_filter"),
    **dict.fromkeys(["content-filter", "content_filtered"], "content_filter"),
}
_PLAIN_ROLES = ("system", "user", "assistant", "tool")
_PLAIN_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id", "is_error"}
_CALL_ID = ("tool_call_id", "toolCallId", "tool_use_id", "call_id")
_TIME = ("timestamp", "time", "created_at", "createdAt", "ts")


def known_role(written: str) -> Role | None:
    """The role however it is typed, such as `User:` or `MessageRole.USER`. None for an agent's name."""
    if written in _ROLES:
        return _ROLES[written]
    plain = unicodedata.normalize("NFKC", written).lower()
    return _ROLES.get(plain.removeprefix("messagerole.").strip(" .:"))


def add_chat_message(conversation: Conversation, message: Fields) -> None:
    """Adds one step, or more where the message holds several tool results."""
    if _add_plain_message(conversation, message):
        return
    if results := dicts(message.get("tool_responses")):  # AutoGen 0.2 joins a turn's results in one message
        for result in results:
            add_chat_message(conversation, result | {"role": "tool"})
        return
    written = name_in(message, "role")
    if written is None:
        raise InvalidInput("has no role")
    known = known_role(written)
    role = known or "assistant"
    content = _content(message)
    calls = _listed_calls(conversation, message)
    if not content and not calls and holds_unread(message, "from"):
        conversation.dropped[UNKNOWN_PART] += 1
    if role == "tool" and not _holds_results(content):
        conversation.add_result(
            result_text(content, conversation.dropped),
            first(message, *_CALL_ID) or first(message.get("additional_kwargs"), *_CALL_ID),
            first(message, "name", "tool_name") or first(message.get("additional_kwargs"), "name"),
            failed=reports_failure(message),
            time=time_in(message, *_TIME),
        )
        return
    if first(message, "reasoning_content", "reasoning"):
        conversation.dropped[REASONING] += 1
    agent = name_in(message, "agent", "name") if known else written
    turn = _Turn(conversation, message, "user" if role == "tool" else role, agent)
    for part in read_parts(content, conversation.dropped):
        turn.take(part)
    turn.finish(calls)


def _content(message: Fields) -> Any:
    """Where there are both, `content` is only the text of the parts."""
    listed = (message.get("parts"), message.get("blocks"), dig(message, "content", "parts"))
    parts = next(filter(None, (as_list(unpacked(one)) for one in listed)), [])
    content = parts or first(message, "content", "parts", "refusal", "text", "output", "result")
    if content is None and isinstance(message.get("message"), str):
        content = message["message"]
    invocations = [{"type": "dynamic-tool"} | one for one in dicts(message.get("toolInvocations"))]
    if not invocations or any("toolInvocation" in part for part in dicts(parts)):
        return content
    return [*invocations, *(parts or [content])]


def _add_plain_message(conversation: Conversation, message: Fields) -> bool:
    """Most messages are OpenAI's, with only text for content. They need none of the general work."""
    role, content = message.get("role"), message.get("content")
    content = "" if content is None else content
    if role not in _PLAIN_ROLES or type(content) is not str or not message.keys() <= _PLAIN_FIELDS:
        return False
    if role == "tool":
        failed = is_true(message.get("is_error"))
        conversation.add_result(content, message.get("tool_call_id"), message.get("name"), failed=failed)
    elif "name" in message or "is_error" in message:
        return False
    elif message.get("tool_calls"):
        conversation.add(role, content, tool_calls=_listed_calls(conversation, message))
    else:
        conversation.add(role, content)
    return True


def _holds_results(content: object) -> bool:
    kinds = ("tool_result", "tool-result", "tool_call_response")
    keys = ("function_response", "functionResponse", "toolResult")
    return any(part.get("type") in kinds or first(part, *keys) for part in dicts(content))


def _listed_calls(conversation: Conversation, message: Fields) -> list[ToolCall]:
    listed = first(message, "tool_calls", "toolCalls") or message.get("function_call")
    listed = unpacked(listed or first(message.get("additional_kwargs"), "tool_calls", "function_call"))
    if not listed:
        return []
    calls = listed if isinstance(listed, list) else [listed]
    return [read_call(as_dict(call), conversation.dropped) for call in calls if call]


class _Turn:
    """Gathers a message's text and calls into a step, which ends where a result stands between them."""

    def __init__(self, conversation: Conversation, message: Fields, role: Role, agent: str | None) -> None:
        self._conversation, self._role = conversation, role
        self._first_step = len(conversation.steps)
        self._texts: list[str] = []
        self._calls: list[ToolCall] = []
        self._fields: dict[str, Any] = {"time": time_in(message, *_TIME)}
        if role == "assistant":
            self._fields |= {
                "agent": agent and agent[:MAX_NAME_LENGTH],
                "is_error": is_true(message.get("is_error")),
                "finish_reason": finish_reason(message),
            }

    def take(self, part: str | ToolCall | Result) -> None:
        if isinstance(part, ToolCall):
            self._calls.append(part)
        elif isinstance(part, Result):
            if self._texts or self._calls:
                self._flush()
            self._conversation.add_result(*part[:3], failed=part.failed, time=self._fields["time"])
        elif part:
            self._texts.append(part)

    def finish(self, listed_calls: list[ToolCall]) -> None:
        # LangChain holds each call twice: among the content's parts, and in a list that is more complete.
        self._calls = listed_calls or self._calls
        if self._texts or self._calls or len(self._conversation.steps) == self._first_step:
            self._flush()

    def _flush(self) -> None:
        self._conversation.add(self._role, "\n".join(self._texts), tool_calls=self._calls, **self._fields)
        self._texts, self._calls = [], []


def finish_reason(fields: object, *keys: str) -> str | None:
    """Why the model stopped, in OpenAI's words where another provider has its own for the same."""
    reason = first(fields, "finish_reason", "stop_reason", "finishReason", "stopReason", *keys)
    word = as_text(as_dict(reason).get("reason", reason)).lower()[:MAX_NAME_LENGTH]
    return _FINISH_REASONS.get(word, word) or None
