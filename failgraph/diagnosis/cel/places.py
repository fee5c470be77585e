"""The places in a run where a rule of each scope is checked, and the variables that it sees there."""

from collections import defaultdict
from typing import Any, NamedTuple

from failgraph.diagnosis.cel.facts import Call, Facts


class Place(NamedTuple):
    step: int
    calls_made: int
    variables: dict[str, Any]
    call: Call | None = None
    last_user_step: int | None = None


def places_by_scope(facts: Facts) -> dict[str, list[Place]]:
    calls_at: dict[int, list[Call]] = defaultdict(list)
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


def _fields(call: Call) -> dict[str, Any]:
    return {name: getattr(call, name) for name in ("step", "tool", "args", "result", "failed")}
