"""Codex CLI's rollouts, and the events of `codex exec --json`."""

import re
from collections import Counter
from typing import Any

from failgraph.graph_schema import Run
from failgraph.traces.conversation import BOOKKEEPING, REASONING, UNKNOWN_PART, Conversation, tool_call
from failgraph.traces.messages import add_message, is_message, result_text, text_of
from failgraph.traces.messages.parts import reports_failure
from failgraph.traces.readers import RunPart
from failgraph.traces.usage import read_usage
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_text,
    dicts,
    dig,
    first,
    first_name,
    name_in,
    time_in,
    unpacked,
    word_in,
)

_ENVELOPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_EXEC_EVENTS = (
    "turn.started", "turn.completed", "turn.failed", "item.started", "item.updated", "item.completed",
)  # fmt: skip
_SPOKEN = {"user_message": "user", "agent_message": "assistant"}
# What the program says in the user's name.
_CONTEXT = re.compile(
    r"\s*(?:# AGENTS\.md instructions|<(?:environment_context|user_instructions|turn_aborted|skill|"
    r"subagent_notification|user_shell_command)>)"
)
_FAILED = re.compile(
    r"^(?:Process exited with code|Exit code:) -?[1-9]"
    r"|\A(?:apply_patch verification failed|Script failed|aborted by user|\w+ (?:command )?rejected by user)",
    re.MULTILINE,
)
_TOOLS = {"command_execution": "shell", "file_change": "apply_patch", "web_search": "web_search"}
_ARGUMENTS = ("command", "changes", "query", "prompt", "receiver_thread_ids")
_NO_PROMPT = "`codex exec --json` leaves out the prompt. The rollout in ~/.codex/sessions has it."


def read(record: Any) -> list[Run] | list[RunPart] | None:
    kind, fields = word_in(record, "type"), as_dict(record)
    if kind in ("thread.started", "session.created") or kind in _EXEC_EVENTS:
        thread = name_in(record, "thread_id", "session_id")
        return [RunPart(thread or "", record, _exec_run, opens=kind not in _EXEC_EVENTS)]
    if {"workdir", "sandbox", "model"} <= fields.keys() and "messages" not in fields:
        return [RunPart("", record, _protocol_run, opens=True)]
    if fields.keys() == {"id", "msg"} and word_in(record["msg"], "type"):
        return [RunPart("", record, _protocol_run)]
    if kind in _ENVELOPES and "payload" in fields:
        is_header = kind == "session_meta"
        session = name_in(fields["payload"], "id") if is_header else None
        return [RunPart(session or "", record, _rollout_run, opens=is_header)]
    if {"id", "timestamp"} < fields.keys() <= {"id", "timestamp", "instructions", "git"}:
        # The first rollouts have no envelopes.
        header = {"type": "session_meta", "payload": record}
        return [RunPart(as_text(record["id"]), header, _rollout_run, opens=True)]
    if fields.keys() == {"session", "items"} and "instructions" in as_dict(record["session"]):
        # The TypeScript version saved one document.
        run = _rollout_run([{"type": "session_meta", "payload": record["session"]}, *dicts(record["items"])])
        return [run] if run else None
    return None


def _rollout_run(lines: list[Fields]) -> Run | None:
    conversation = Conversation()
    header = as_dict(lines[0].get("payload")) if lines[0].get("type") == "session_meta" else {}
    if instructions := first(header.get("base_instructions"), "text") or header.get("instructions"):
        conversation.add("system", as_text(instructions))
    items = [_item(line) for line in lines]
    # An event repeats a message for the screen, and counts only where the messages themselves are missing.
    speakers = {word_in(item, "role") for item in items}
    for line, item in zip(lines, items, strict=True):
        payload = as_dict(line.get("payload"))
        role = _SPOKEN.get(word_in(payload, "type")) if line.get("type") == "event_msg" else None
        if role and role not in speakers:
            item = {"role": role, "content": payload.get("message")}
        start = len(conversation.steps)
        if item:
            _add_item(conversation, item)
        else:
            _note_event(conversation, payload)
        for step in conversation.steps[start:]:
            step.time = time_in(line, "timestamp")
    if all(step.role == "system" for step in conversation.steps):
        return None
    _put_request_first(conversation, instructed=bool(instructions))
    return conversation.session_run("codex", name_in(header, "id"), release=name_in(header, "cli_version"))


def _item(line: Fields) -> Fields:
    """The Responses API item that a line holds, if it holds one."""
    bare = line if "payload" not in line and "type" in line else None
    item = as_dict(line.get("payload") if line.get("type") == "response_item" else bare)
    if item.get("role") == "user" and _CONTEXT.match(text_of(item.get("content"))):
        return item | {"role": "system"}
    return {} if item.get("type") == "ghost_snapshot" else item


def _add_item(conversation: Conversation, item: Fields) -> None:
    if word_in(item, "type").endswith("_call_output"):
        output = unpacked(item.get("output"))
        exited = dig(output, "metadata", "exit_code")
        if exited is not None or as_dict(output).keys() == {"content", "success"}:
            failed = exited not in (None, 0) or output.get("success") is False
            item = item | {"output": first(output, "output", "content")}
        else:
            failed = bool(_FAILED.search(result_text(output, Counter())[:300].partition("Output:")[0]))
        item = item | {"is_error": failed}
    if is_message(item):
        add_message(conversation, item)
    else:
        conversation.dropped[UNKNOWN_PART] += 1


def _note_event(conversation: Conversation, event: Fields) -> None:
    conversation.model = conversation.model or name_in(event, "model")
    conversation.usage = read_usage(dig(event, "info", "total_token_usage")) or conversation.usage
    error = event.get("error") if event.get("type") == "task_complete" else None
    if event.get("type") == "error" or (error and not conversation.crashed):
        conversation.add_crash(as_text(first(error or event, "message")))
    else:
        conversation.dropped[BOOKKEEPING] += 1


def _put_request_first(conversation: Conversation, *, instructed: bool) -> None:
    """The folder and the date precede the request. There they would pass for a new prompt in every run."""
    steps = conversation.steps
    request = next(number for number, step in enumerate(steps) if step.role != "system")
    steps.insert(int(instructed), steps.pop(request))
    for number, step in enumerate(steps[: request + 1], 1):
        step.index = number


def _exec_run(events: list[Fields]) -> Run | None:
    conversation = Conversation()
    running: dict[str | None, Fields] = {}
    for event in events:
        kind, item = word_in(event, "type"), as_dict(event.get("item"))
        if kind == "item.started":
            running[name_in(item, "id")] = item
        elif kind == "item.completed":
            running.pop(name_in(item, "id"), None)
            _add_exec_item(conversation, item)
        elif kind == "turn.failed" or (kind == "error" and event is events[-1]):  # others were retried
            conversation.add_crash(as_text(dig(event, "error", "message") or event.get("message")))
        conversation.add_usage(event.get("usage"))
    for item in running.values():
        _add_exec_item(conversation, item)
    conversation.notes.append(_NO_PROMPT)
    return conversation.session_run("codex", name_in(events[0], "thread_id", "session_id"), incomplete=True)


def _protocol_run(lines: list[Fields]) -> Run | None:
    """At first `exec --json` printed its settings, the prompt, and then the program's internal events."""
    conversation = Conversation()
    for line in lines:
        event = as_dict(line.get("msg")) or line
        tool, _, phase = word_in(event, "type").rpartition("_")
        if "prompt" in line or event.get("type") == "agent_message":
            conversation.add("assistant" if phase else "user", as_text(first(event, "message", "prompt")))
        elif phase == "begin":
            call = as_dict(event.get("invocation"))
            arguments = call.get("arguments") or {key: event[key] for key in _ARGUMENTS if event.get(key)}
            conversation.add_call(tool_call(event.get("call_id"), call.get("tool") or tool, arguments))
        elif phase == "end":
            printed = as_text(event.get("stdout")) + as_text(event.get("stderr"))
            error = dig(event, "result", "Err")
            output = error or dig(event, "result", "Ok", "content") or event.get("aggregated_output")
            failed = error or event.get("exit_code") or event.get("success") is False
            text = result_text(output or printed, conversation.dropped)
            conversation.add_result(text, event.get("call_id"), failed=bool(failed))
        else:
            _note_event(conversation, event)
    return conversation.session_run("codex", None, incomplete=not first_name(lines, "prompt"))


def _add_exec_item(conversation: Conversation, item: Fields) -> None:
    kind, status = word_in(item, "type", "item_type"), word_in(item, "status")
    if kind in ("agent_message", "assistant_message", "plan"):
        conversation.add("assistant", as_text(item.get("text")))
    elif name := name_in(item, "tool") or _TOOLS.get(kind):
        arguments = item.get("arguments") or {key: item[key] for key in _ARGUMENTS if item.get(key)}
        conversation.add_call(tool_call(item.get("id"), name, arguments))
        returned = dig(item, "result", "content") or dig(item, "result", "structured_content")
        output = dig(item, "error", "message") or returned or item.get("agents_states")
        failed = reports_failure(item) or status == "declined" or item.get("exit_code") not in (None, 0, "0")
        if status != "in_progress":
            text = result_text(output or item.get("aggregated_output", status), conversation.dropped)
            conversation.add_result(text, item.get("id"), failed=failed)
    else:
        known = {"reasoning": REASONING, "todo_list": BOOKKEEPING, "error": BOOKKEEPING}
        conversation.dropped[known.get(kind, UNKNOWN_PART)] += 1
