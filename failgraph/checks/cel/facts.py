"""A run as CEL sees it: plain values, and the places where a rule of each scope is checked."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from failgraph.analysis import Analysis
from failgraph.analysis.delegation import speaker
from failgraph.analysis.values import parse_result

MAX_DEPTH = 32
"""The engine crashes on deep data, so whatever lies deeper reads as null."""

# The engine cuts a string at NUL, and cannot hold half a surrogate pair.
_UNHOLDABLE = re.compile("[\x00\ud800-\udfff]")


class Message(NamedTuple):
    step: int
    role: str
    agent: str
    text: str


class CallFacts(NamedTuple):
    step: int
    tool: str
    args: dict[str, Any]
    result: Any
    result_step: int | None
    failed: bool


class Facts(NamedTuple):
    messages: list[Message]
    calls: list[CallFacts]


def plain_facts(analysis: Analysis) -> Facts:
    calls = [
        CallFacts(
            step=call.step,
            tool=_holdable(call.name),
            args=_holdable(call.request.arguments),
            result=_holdable(_parsed(call.result.content)) if call.result else None,
            result_step=call.result.index if call.result else None,
            failed=call.failed,
        )
        for call in analysis.calls
    ]
    messages = [
        Message(step.index, step.role, _holdable(speaker(step) or ""), _holdable(step.content))
        for step in analysis.steps
    ]
    return Facts(messages, calls)


def _parsed(text: str) -> Any:
    """A JSON object or array as data. Anything else stays text, so that its type does not vary."""
    data = parse_result(text)[0]
    return text if data is None else data


def _holdable(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        return None
    if isinstance(value, str):
        return _UNHOLDABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_holdable(key): _holdable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_holdable(item, depth + 1) for item in value]
    if isinstance(value, int) and value.bit_length() > 63:
        return float(value) if value.bit_length() < 1024 else None
    return value


class Place(NamedTuple):
    step: int
    calls_made: int
    variables: dict[str, Any]
    call: CallFacts | None = None
    last_user_step: int | None = None


def places_by_scope(facts: Facts) -> dict[str, list[Place]]:
    calls_at: dict[int, list[CallFacts]] = defaultdict(list)
    for call in facts.calls:
        calls_at[call.step].append(call)
    places: dict[str, list[Place]] = {"call": [], "step": [], "run": []}
    before = {"last_user": "", "last_reply": "", "previous_tool": ""}
    last_user_step = None
    for message in facts.messages:
        if message.role == "user":
            before["last_user"], last_user_step = message.text, message.step
        if message.role != "assistant":
            continue
        calls = calls_at[message.step]
        tools = [call.tool for call in calls]
        here = {"step": message.step, "agent": message.agent, "text": message.text, "tools": tools}
        places["step"].append(Place(message.step, len(places["call"]), here | before, None, last_user_step))
        for call in calls:
            variables = here | before | _fields(call)
            places["call"].append(Place(message.step, len(places["call"]), variables, call, last_user_step))
            before["previous_tool"] = call.tool
        if message.text.strip():
            before["last_reply"] = message.text
    steps = facts.messages[-1].step if facts.messages else 0
    whole = before | {"steps": steps, "calls": [_fields(call) for call in facts.calls]}
    places["run"].append(Place(steps + 1, len(facts.calls), whole, None, last_user_step))
    return places


def _fields(call: CallFacts) -> dict[str, Any]:
    return {name: getattr(call, name) for name in ("step", "tool", "args", "result", "failed")}
