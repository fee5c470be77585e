"""Gemini CLI's saved sessions, whole or a record a line, and its `--output-format stream-json`."""

import re
from typing import Any

from failgraph.graph_schema import Run
from failgraph.traces.conversation import BOOKKEEPING, REASONING, UNKNOWN_PART, Conversation
from failgraph.traces.messages import add_message, result_text, text_of
from failgraph.traces.messages.parts import read_call
from failgraph.traces.readers import RunPart
from failgraph.traces.usage import amount
from failgraph.traces.values import Fields, as_dict, as_text, dicts, dig, first, name_in, time_in, word_in

# The shell's call succeeds whatever its command does. The code is among the last lines of its output.
_EXITED = re.compile(r"^Exit Code: -?[1-9]", re.MULTILINE)


def read(record: Any) -> list[RunPart] | None:
    messages, session = dicts(first(record, "messages")), name_in(record, "sessionId")
    if session and ("projectHash" in record or any(one.get("type") == "gemini" for one in messages)):
        return [RunPart(session, record, _session_run, opens=not messages)]
    if word_in(record, "type") == "init" and {"session_id", "model"} <= record.keys():
        return [RunPart(as_text(record["session_id"]), record, _stream_run, opens=True)]
    return None


def _session_run(records: list[Fields]) -> Run | None:
    conversation, answered = Conversation(), set[str | None]()
    for message in _latest_messages(records):
        kind = word_in(message, "type")
        if kind == "gemini":
            _add_reply(conversation, message)
            answered.update(name_in(call, "id") for call in dicts(message.get("toolCalls")) if _result(call))
        elif kind == "user":
            # Some versions save a result again, as the message that carried it to the model.
            repeats = (name_in(part.get("functionResponse"), "id") for part in dicts(message.get("content")))
            if answered.isdisjoint(filter(None, repeats)):
                add_message(conversation, message | {"role": "user"})
        elif kind == "error":
            conversation.add_crash(text_of(message.get("content"), conversation.dropped))
        else:
            conversation.dropped[BOOKKEEPING if kind in ("info", "warning") else UNKNOWN_PART] += 1
    return conversation.session_run("gemini-cli", name_in(records[0], "sessionId"))


def _latest_messages(records: list[Fields]) -> list[Fields]:
    """A message is written again as it grows, and the user may take the last ones back."""
    messages: dict[object, Fields] = {}
    for record in records:
        if (rewound := name_in(record, "$rewindTo")) is not None:
            while rewound in messages:
                messages.popitem()
        elif listed := dicts(first(record, "messages") or dig(record, "$set", "messages")):
            messages |= {name_in(one, "id") or id(one): one for one in listed}
        elif "type" in record:
            messages[name_in(record, "id") or id(record)] = record
    return list(messages.values())


def _add_reply(conversation: Conversation, message: Fields) -> None:
    calls, tokens = dicts(message.get("toolCalls")), as_dict(message.get("tokens"))
    conversation.model = conversation.model or name_in(message, "model")
    if tokens:
        written = sum(amount(tokens.get(kind)) or 0 for kind in ("output", "thoughts"))
        conversation.add_usage({"input_tokens": tokens.get("input"), "output_tokens": written})
    if message.get("thoughts"):
        conversation.dropped[REASONING] += 1
    if calls or message.get("content") or not message.get("thoughts"):
        add_message(conversation, message | {"role": "assistant"})
    for call in calls:
        if result := _result(call):
            fields, time = as_dict(result), time_in(call, "timestamp")
            text = result_text(fields.get("error", fields.get("output", result)), conversation.dropped)
            failed = word_in(call, "status") in ("error", "cancelled") or "error" in fields
            failed |= call.get("name") == "run_shell_command" and bool(_EXITED.search(text[-300:]))
            conversation.add_result(text, call.get("id"), call.get("name"), failed=failed, time=time)


def _result(call: Fields) -> Any:
    responses = (dig(part, "functionResponse", "response") for part in dicts(call.get("result")))
    status = word_in(call, "status")
    ended = status if status in ("success", "error", "cancelled") else None
    return next(filter(None, responses), None) or call.get("result") or call.get("resultDisplay") or ended


def _stream_run(events: list[Fields]) -> Run | None:
    conversation = Conversation()
    conversation.model = name_in(events[0], "model")
    for event in events:
        kind, error = word_in(event, "type"), as_text(dig(event, "error", "message"))
        if kind == "message" and event.get("delta") and conversation.last_is("assistant"):
            conversation.steps[-1].content += as_text(event.get("content"))
        elif kind == "message":
            add_message(conversation, event)
        elif kind == "tool_use":
            conversation.add_call(read_call(event))
        elif kind == "tool_result":
            text, failed = error or as_text(event.get("output")), event.get("status") == "error"
            conversation.add_result(text, event.get("tool_id"), failed=failed)
        elif kind == "result" and event.get("status") == "error":
            conversation.add_crash(error)
        conversation.add_usage(event.get("stats"))
    return conversation.session_run("gemini-cli", name_in(events[0], "session_id"))
