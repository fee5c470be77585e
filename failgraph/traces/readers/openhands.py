"""OpenHands: the actions and observations of version 0, the SDK's events, and the output of evaluations."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from failgraph.graph_schema import Outcome, Run, RunUsage, ToolCall
from failgraph.traces.conversation import BOOKKEEPING, REASONING, Conversation, tool_call
from failgraph.traces.facts import read_evidence, read_expected, read_facts
from failgraph.traces.messages import add_message, text_of
from failgraph.traces.messages.chat import finish_reason
from failgraph.traces.messages.parts import read_call
from failgraph.traces.readers import RunPart
from failgraph.traces.tool_specs import tool_specs
from failgraph.traces.usage import read_usage, total_usage
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_text,
    dicts,
    dig,
    first,
    first_dict,
    first_name,
    is_true,
    name_in,
    time_in,
    unpacked,
    word_in,
)

_EVENT_LISTS = ("history", "events", "trajectory", "items")
_NO_TOOLS = (
    "null", "recall", "change_agent_state", "agent_state_changed", "condensation", "condensation_request",
    "condense", "loop_recovery",
)  # fmt: skip
_OWN_ARGUMENTS = (
    "thought", "confirmation_state", "is_confirmed", "security_risk", "hidden", "blocking", "impl_source",
    "translated_ipython_code", "keep_prompt", "kernel_init_code", "include_extra",
)  # fmt: skip
_NO_FAULT = (None, 0, -1)
"""The code is -1 while a command is still running."""
_NO_EVIDENCE = ("git_patch", "ground_truth")
_VERDICTS = ("resolved", "success", "passed", "score", "result")


def read(record: Any) -> list[Run | RunPart] | None:
    if is_event(record):
        return [RunPart(name_in(record, "conversation_id") or "", record, _bare_run)]
    if isinstance(record, list):
        return [_bare_run(record)] if _holds_events(record) else None
    if not isinstance(record, dict) or "messages" in record:
        return None
    listed = (unpacked(record.get(key)) for key in _EVENT_LISTS)
    events = next(filter(_holds_events, listed), None)
    if events is None and not {"instance_id", "test_result", "instruction"} <= record.keys():
        return None
    return [_run(record, events or [])]


def is_event(value: object) -> bool:
    event = as_dict(value)
    if "kind" in event:
        is_named_so = as_text(event["kind"]).endswith(("Event", "Observation", "Condensation"))
        return is_named_so and bool(first(event, "source", "tool_call_id", "tool_name"))
    if isinstance(event.get("action"), str):
        return isinstance(event.get("args"), dict) and ("source" in event or "message" in event)
    return isinstance(event.get("observation"), str) and {"content", "extras"} <= event.keys()


def _flat(events: list[Any]) -> Iterator[Fields]:
    """Older evaluations list each action with its observation, as a pair."""
    return (event for item in events for event in dicts(item if isinstance(item, list) else [item]))


def _holds_events(value: object) -> bool:
    opening = as_list(value)[:5]
    return all(len(as_list(item)) <= 2 for item in opening) and any(map(is_event, _flat(opening)))


def _bare_run(events: list[Any]) -> Run:
    return _run({}, events)


def _run(record: Fields, events: list[Any]) -> Run:
    """`record` is what an evaluation, or a saved conversation's state, says beside the events."""
    reader = _Events()
    for event in _flat(events):
        reader.take(event)
    conversation, metadata = reader.conversation, as_dict(record.get("metadata"))
    if not conversation.steps and (instruction := as_text(record.get("instruction"))):
        conversation.add("user", instruction)
    if (error := as_text(record.get("error"))) and not reader.crashed:
        conversation.add_crash(error)
    result = as_dict(record.get("test_result"))
    facts = read_facts({key: record[key] for key in record.keys() - {"metadata", "agent", "outcome"}})
    outcome = _verdict([record.get("report"), result.get("report"), result.get("result"), result])
    outcome = outcome or facts["outcome"]
    models = (first(metadata, "llm_config", "llm"), dig(record, "agent", "llm"))
    tested = [
        f"{key}: {as_text(value)}" for key, value in result.items() if value and key not in _NO_EVIDENCE
    ]
    found: Fields = {
        "agent": "openhands",
        "release": facts["release"] or reader.version or name_in(metadata, "git_commit"),
        "model": first_name(models, "model") or name_in(metadata, "model_name"),
        "domain": name_in(metadata, "dataset"),
        "outcome": "failure" if outcome == "unknown" and (error or reader.crashed) else outcome,
        "expected": read_expected(result.get("ground_truth")),
        "evidence": read_evidence(record.get("report"), tested),
        "usage": _usage(record, reader),
    }
    return conversation.run(**facts | {name: value for name, value in found.items() if value})


def _usage(record: Fields, events: "_Events") -> RunUsage | None:
    """Older metrics have only the cost, and leave the tokens to the replies."""
    by_model = [*as_dict(dig(record, "stats", "usage_to_metrics")).values()]
    metrics = dicts(by_model or [record.get("metrics") or events.metrics])
    stated = total_usage(read_usage(as_dict(one.get("accumulated_token_usage")) | one) for one in metrics)
    counted = events.conversation.usage
    return counted.model_copy(update=stated.model_dump(exclude_none=True)) if stated and counted else stated


def _verdict(reports: list[object]) -> Outcome | None:
    stated = (dig(report, key) for key in _VERDICTS for report in reports)
    verdict = next((value for value in stated if value in (0, 1)), None)
    return None if verdict is None else "success" if verdict else "failure"


class _Events:
    def __init__(self) -> None:
        self.conversation = Conversation()
        self.version: str | None = None
        self.metrics: object = None
        self.crashed = False
        self._reply: str | None = None
        self._replies: set[str] = set()
        self._calls: dict[str | None, ToolCall] = {}

    def take(self, event: Fields) -> None:
        time = time_in(event, "timestamp")
        self.metrics = event.get("llm_metrics") or self.metrics
        if "kind" in event:
            self._take_sdk_event(as_text(event["kind"]), event, time)
        elif word_in(event, "action") not in ("", *_NO_TOOLS):
            self._take_action(word_in(event, "action"), event, time)
        elif word_in(event.get("extras"), "agent_state") == "error":
            self._crash(as_text(dig(event, "extras", "reason")) or "The agent stopped with an error.", time)
        elif word_in(event, "observation") not in ("", *_NO_TOOLS):
            self._take_observation(event, time)
        else:
            self.conversation.dropped[BOOKKEEPING] += 1

    def _take_action(self, kind: str, event: Fields, time: datetime | None) -> None:
        conversation, arguments = self.conversation, as_dict(event.get("args"))
        metadata, is_user = as_dict(event.get("tool_call_metadata")), word_in(event, "source") == "user"
        said = as_text(first(arguments, "content", "final_thought", "thought") or event.get("message"))
        if kind == "system":
            conversation.add("system", said, time=time)
            conversation.tools = tool_specs(arguments.get("tools"))
            self.version = name_in(arguments, "openhands_version")
        elif kind in ("message", "finish", "reject") and not metadata:
            conversation.add("user" if is_user else "assistant", said, time=time)
            self.crashed = False
        elif is_user or arguments.get("hidden"):
            conversation.dropped["action of the user or the runtime"] += 1
        else:
            response = as_dict(metadata.get("model_response"))
            choice = first_dict(response.get("choices"))
            call = self._calls[name_in(event, "id")] = _call(kind, event, metadata, choice)
            written = dig(choice, "message", "content") if choice else arguments.get("thought")
            reply = name_in(response, "id")
            if reply not in self._replies:
                conversation.add_usage(response.get("usage"))
                conversation.model = conversation.model or name_in(response, "model")
            self._add_call(call, text_of(written, conversation.dropped), reply, time, finish_reason(choice))

    def _take_observation(self, event: Fields, time: datetime | None) -> None:
        extras, kind = as_dict(event.get("extras")), word_in(event, "observation")
        state = as_dict(extras.get("metadata"))
        # The model is shown a command's output between these two.
        text = "".join(map(as_text, [state.get("prefix"), event.get("content"), state.get("suffix")]))
        exited = first(state, "exit_code") or extras.get("exit_code")
        failed = kind in ("error", "user_rejected") or exited not in _NO_FAULT or is_true(extras.get("error"))
        metadata = event.get("tool_call_metadata")
        awaited = self.conversation.last_calls
        call = self._calls.get(name_in(event, "cause")) if "cause" in event else next(iter(awaited), None)
        if call or metadata:
            answered = name_in(metadata, "tool_call_id") or (call and call.id)
            name = call.name if call else name_in(metadata, "function_name")
            self.conversation.add_result(text, answered, name, failed=failed, time=time)
        elif kind == "error":  # such as a call that could not be parsed, which is no event itself
            self.conversation.add_result(text, failed=True, name="unknown", time=time)
        else:
            self.conversation.dropped[BOOKKEEPING] += 1

    def _take_sdk_event(self, kind: str, event: Fields, time: datetime | None) -> None:
        conversation = self.conversation
        if kind == "SystemPromptEvent":
            conversation.add("system", text_of(event.get("system_prompt"), conversation.dropped), time=time)
            tools = [{"name": tool.get("title")} | tool for tool in dicts(event.get("tools"))]
            conversation.tools = tool_specs(tools)
        elif kind == "MessageEvent":
            speaker = "assistant" if word_in(event, "source") == "agent" else "user"
            envelope = {"role": speaker, "timestamp": event.get("timestamp")}
            add_message(conversation, envelope | as_dict(event.get("llm_message")))
            self.crashed = False
        elif kind == "ActionEvent":
            if event.get("reasoning_content"):
                conversation.dropped[REASONING] += 1
            thought = text_of(event.get("thought"), conversation.dropped)
            self._add_call(_sdk_call(event), thought, name_in(event, "llm_response_id"), time)
        elif kind in ("ObservationEvent", "AgentErrorEvent", "UserRejectObservation"):
            seen = as_dict(event.get("observation"))
            content = first(seen, "content", "output", "message") or first(event, "error", "rejection_reason")
            text = text_of(content, conversation.dropped) or as_text(seen.get("error") or "")
            if failed := seen.get("exit_code") not in _NO_FAULT:
                text += as_text(dig(seen, "metadata", "suffix"))
            failed |= kind != "ObservationEvent" or bool(seen.get("is_error") or seen.get("error"))
            call_id, tool = event.get("tool_call_id"), event.get("tool_name")
            conversation.add_result(text, call_id, tool, failed=failed, time=time)
        elif kind == "ConversationErrorEvent":
            self._crash(": ".join(filter(None, [name_in(event, "code"), name_in(event, "detail")])), time)
        else:
            conversation.dropped[BOOKKEEPING] += 1

    def _add_call(
        self, call: ToolCall, text: str, reply: str | None, time: datetime | None, reason: str | None = None
    ) -> None:
        """Each call of one reply is an event of its own, and its text belongs to the first."""
        if reply and reply == self._reply and self.conversation.last_is("assistant"):
            self.conversation.add_call(call)
        else:
            text = "" if reply in self._replies else text
            self.conversation.add("assistant", text, tool_calls=[call], time=time, finish_reason=reason)
        self._reply, self.crashed = reply, False
        self._replies.update([reply] if reply else [])

    def _crash(self, message: str, time: datetime | None) -> None:
        if not self.crashed:
            self.conversation.add_crash(message, time=time)
        self.crashed = True


def _call(kind: str, event: Fields, metadata: Fields, choice: Fields) -> ToolCall:
    """The call as the model wrote it. Where that is lost, the action that was made of it stands in."""
    call_id = name_in(metadata, "tool_call_id")
    for written in map(read_call, dicts(dig(choice, "message", "tool_calls"))):
        if written.id == call_id:
            return written
    arguments = _arguments(event.get("args"))
    if kind == "call_tool_mcp":
        return tool_call(call_id or event.get("id"), arguments.get("name"), arguments.get("arguments"))
    return tool_call(call_id or event.get("id"), name_in(metadata, "function_name") or kind, arguments)


def _sdk_call(event: Fields) -> ToolCall:
    given = as_dict(event.get("tool_call"))
    written = read_call(given)
    arguments = written.written_arguments if given else _arguments(event.get("action"), ("kind",))
    return tool_call(
        event.get("tool_call_id") or written.id, event.get("tool_name") or written.name, arguments
    )


def _arguments(action: object, own: tuple[str, ...] = _OWN_ARGUMENTS) -> Fields:
    return {key: value for key, value in as_dict(action).items() if key not in own and value is not None}
