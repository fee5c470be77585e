"""Claude Code's saved transcripts and its `--output-format stream-json`."""

from typing import Any

from failgraph.graph_schema import Run, RunUsage
from failgraph.traces.conversation import BOOKKEEPING, Conversation
from failgraph.traces.messages import add_message
from failgraph.traces.readers import RunPart
from failgraph.traces.tool_specs import tool_specs
from failgraph.traces.usage import read_usage, total_usage
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    dig,
    first,
    first_name,
    is_true,
    name_in,
    time_in,
    word_in,
)

_SESSION = ("sessionId", "session_id")
_SESSIONLESS_TYPES = ("summary", "file-history-snapshot", "file-history-delta")
_OWN_FIELDS = ("uuid", "leafUuid", "messageId", "sessionId", "subtype", "parent_tool_use_id")
_SUBAGENT = "subagent"
_LOCAL_OUTPUT = ("<local-command-stdout>", "<local-command-stderr>", "<local-command-caveat>")


def read(record: Any) -> list[RunPart] | None:
    kind, session = word_in(record, "type"), name_in(record, *_SESSION)
    if not kind or "messages" in record:
        return None
    is_own = any(field in record for field in _OWN_FIELDS) or isinstance(record.get("message"), dict)
    if session and is_own:
        # The tool's raw output repeats the result, often at great length.
        event = {
            key: value for key, value in record.items() if key not in ("toolUseResult", "tool_use_result")
        }
        return [RunPart(session, event, _join)]
    return [] if is_own and kind in _SESSIONLESS_TYPES else None


def _join(events: list[Fields]) -> Run | None:
    session = _Session()
    # A resumed session writes its earlier lines again.
    for event in {name_in(event, "uuid") or number: event for number, event in enumerate(events)}.values():
        session.take(event)
    if not session.conversation.steps:
        return None
    session_id = name_in(events[0], *_SESSION)
    if all(event.get("isSidechain") for event in events if "message" in event):  # a sub-agent's own file
        session_id = f"{session_id}/{name_in(events[0], 'agentId') or _SUBAGENT}"
    return session.conversation.run(
        external_id=session_id,
        agent="claude-code",
        session=name_in(events[0], *_SESSION),
        usage=session.usage(),
        release=first_name(events, "version", "claude_code_version"),
        outcome="failure" if session.failed else "unknown",
    )


class _Session:
    def __init__(self) -> None:
        self.conversation = Conversation()
        self.failed = False
        self._last_reply: str | None = None
        self._replies: dict[object, RunUsage | None] = {}
        self._total: RunUsage | None = None

    def usage(self) -> RunUsage | None:
        return self._total or total_usage(self._replies.values())

    def take(self, event: Fields) -> None:
        kind = word_in(event, "type")
        content = dig(event, "message", "content")
        if kind == "user" and isinstance(content, str) and content.startswith(_LOCAL_OUTPUT):
            self.conversation.dropped[BOOKKEEPING] += 1
        elif kind == "user" and any(map(event.get, ("isMeta", "isCompactSummary", "isSynthetic"))):
            # The program's words, such as a skill's text. At the start they would pass for the prompt.
            if self.conversation.steps:
                self._add_message(event, "system")
            else:
                self.conversation.dropped[BOOKKEEPING] += 1
        elif kind in ("user", "assistant") and isinstance(event.get("message"), dict):
            self._add_message(event, kind)
        elif kind == "system" and event.get("subtype") == "init":
            self.conversation.model = name_in(event, "model")
            self.conversation.tools = tool_specs(as_list(event.get("tools")))
        elif kind == "result":
            self._add_ending(event)
        else:
            self.conversation.dropped[BOOKKEEPING] += 1

    def _add_message(self, event: Fields, role: str) -> None:
        conversation, message = self.conversation, as_dict(event["message"])
        is_subagent = event.get("isSidechain") or event.get("parent_tool_use_id")
        # One reply is written as a line for each of its blocks.
        reply = name_in(message, "id")
        continues = reply is not None and reply == self._last_reply and conversation.last_is("assistant")
        self._last_reply, start = reply, len(conversation.steps)
        facts = {
            "role": role,
            "timestamp": event.get("timestamp"),
            "agent": _SUBAGENT if is_subagent else None,
            "is_error": bool(first(event, "isApiErrorMessage", "error")),
        }
        add_message(conversation, message | facts)
        if continues and len(conversation.steps) == start + 1 and conversation.last_is("assistant"):
            conversation.join_last_two()
        self._replies[reply or start] = read_usage(message.get("usage"))
        if (model := name_in(message, "model")) != "<synthetic>":
            conversation.model = conversation.model or model

    def _add_ending(self, event: Fields) -> None:
        """`success` only means that the agent stopped by itself, so it is no outcome."""
        subtype = word_in(event, "subtype")
        if "total_cost_usd" in event:
            self._total = read_usage(as_dict(event.get("usage")) | {"cost": event["total_cost_usd"]})
        self.failed = is_true(event.get("is_error")) or subtype.startswith("error")
        text = "\n".join(map(as_text, as_list(event.get("errors")))) or as_text(event.get("result"))
        steps = self.conversation.steps
        if self.failed and not (steps and steps[-1].is_error and steps[-1].content == text):
            reason = subtype.removeprefix("error_") if subtype.startswith("error_max") else "error"
            self.conversation.add_crash(text or subtype, reason, time=time_in(event, "timestamp"))
        elif text and not steps:
            self.conversation.add("assistant", text)
