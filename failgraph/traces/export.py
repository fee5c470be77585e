"""Write a run: in the native format, or whole, for the way from the command line to a server."""

from typing import Any

from pydantic import JsonValue

from failgraph.graph_schema import InvalidInput, Run, Step, ToolCall, ToolSpec
from failgraph.traces.limits import check_steps
from failgraph.traces.values import Fields, as_dict, as_list, as_text, dig

_FACTS = {
    "agent", "release", "model", "domain", "config", "task", "session", "user", "environment", "tags",
    "expected", "evidence", "usage", "incomplete", "outcome", "started_at", "ended_at", "diagnosis",
}  # fmt: skip
_VERSION = 1


def to_native(run: Run) -> dict[str, JsonValue]:
    """The run as an OpenAI message list with its facts, in which message n is step n."""
    facts = run.model_dump(mode="json", include=_FACTS, exclude_none=True)
    messages = [_message(step) for step in run.steps]
    return _present({"id": run.external_id, **facts, "messages": messages, "tools": [*map(_tool, run.tools)]})


def _present(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value}


def _message(step: Step) -> Fields:
    optional = {
        "name": step.tool_name or step.agent,
        "tool_calls": [_call(call) for call in step.tool_calls],
        "tool_call_id": step.tool_call_id,
        "is_error": step.is_error,
        "finish_reason": step.finish_reason,
        "timestamp": step.time and step.time.isoformat(),
    }
    return {"role": step.role, "content": step.content} | _present(optional)


def _call(call: ToolCall) -> Fields:
    arguments = call.malformed_arguments or as_text(call.arguments)
    return _present(
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
    )


def _tool(tool: ToolSpec) -> Fields:
    hints = {"readOnlyHint": tool.read_only, "destructiveHint": tool.destructive}
    function = _present(tool.model_dump(mode="json", include={"name", "description", "parameters"}))
    annotations = {name: hint for name, hint in hints.items() if hint is not None}
    return _present({"type": "function", "function": function, "annotations": annotations})


def dump_run(run: Run) -> bytes:
    """One JSON line that `read_runs` reads back as an equal run."""
    return b'{"failgraph":%d,"run":%b}\n' % (_VERSION, run.model_dump_json(exclude_defaults=True).encode())


def read_dumped(record: Any) -> list[Run] | None:
    if as_dict(record).keys() != {"failgraph", "run"}:
        return None
    if record["failgraph"] != _VERSION:
        raise InvalidInput("a newer Failgraph wrote this run; upgrade the one that reads it")
    check_steps(len(as_list(dig(record, "run", "steps"))))
    return [Run.model_validate({"format": "native", "place": ""} | as_dict(record["run"]))]
