"""A run as CEL sees it: plain values that the engine can hold."""

import json
import re
from collections import defaultdict, deque
from typing import Any, NamedTuple

from failgraph.graph_schema import Run, Step

MAX_DEPTH = 32
"""The engine crashes on deep data, so whatever lies deeper reads as null."""

# The engine cuts a string at NUL, and cannot hold half a surrogate pair.
_UNHOLDABLE = re.compile("[\x00\ud800-\udfff]")


class Message(NamedTuple):
    step: int
    role: str
    agent: str
    text: str


class Call(NamedTuple):
    step: int
    tool: str
    args: dict[str, Any]
    result: Any
    result_step: int | None
    failed: bool


class Facts(NamedTuple):
    messages: list[Message]
    calls: list[Call]


def facts_of(run: Run) -> Facts:
    results = _results(run)
    calls: list[Call] = []
    for step in run.steps:
        for call in step.tool_calls:
            answer = results.get(len(calls))
            calls.append(
                Call(
                    step=step.index,
                    tool=_holdable(call.name),
                    args=_holdable(call.arguments),
                    result=_holdable(_parsed(answer.content)) if answer else None,
                    result_step=answer.index if answer else None,
                    failed=bool(answer and answer.is_error),
                )
            )
    messages = [
        Message(step.index, step.role, _holdable(step.agent or ""), _holdable(step.content))
        for step in run.steps
    ]
    return Facts(messages, calls)


def _results(run: Run) -> dict[int, Step]:
    """Each call's result by the call's position: paired by id, or else in order within the latest turn."""
    results: dict[int, Step] = {}
    by_id: dict[str | None, deque[int]] = {}
    by_tool: dict[str | None, deque[int]] = {}
    position = 0
    for step in run.steps:
        if step.tool_calls:
            ids: dict[str | None, deque[int]] = defaultdict(deque)
            by_tool = defaultdict(deque)
            for call in step.tool_calls:
                if call.id:
                    ids[call.id].append(position)
                by_tool[call.name].append(position)
                by_tool[None].append(position)
                position += 1
            by_id.update(ids)
        elif step.role == "tool":
            waiting = by_id.get(step.tool_call_id) or by_tool.get(step.tool_name) or deque()
            while waiting and waiting[0] in results:
                waiting.popleft()
            if waiting:
                results[waiting.popleft()] = step
    return results


def _parsed(text: str) -> Any:
    """A JSON object or array as data. Anything else stays text, so that its type does not vary."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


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
