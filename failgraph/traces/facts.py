"""What a file says about a run beside its messages."""

import re
from typing import Any

from failgraph.graph_schema import (
    Category,
    Expected,
    ExpectedCall,
    GivenDiagnosis,
    InvalidInput,
    RunUsage,
)
from failgraph.traces.messages.parts import read_call
from failgraph.traces.outcomes import known_outcome, reward_outcome, stated_outcome
from failgraph.traces.usage import amount, read_usage
from failgraph.traces.values import (
    Fields,
    as_dict,
    as_list,
    as_name,
    as_text,
    first,
    is_true,
    name_in,
    time_in,
    unpacked,
)

SESSION = ("session", "session_id", "sessionId", "conversation_id", "thread_id")
USER = ("user", "user_id", "userId", "safety_identifier")
_NAMES = {
    **{field: (field,) for field in ("agent", "release", "model", "domain", "environment")},
    "task": ("task", "task_id", "instance_id"),
    "session": SESSION,
    "user": USER,
}
_EXPECTED = ("expected", "expected_output", "expected_answer", "ground_truth")
_TAG = re.compile(r"([\w.-]+) ?[:=] ?(\S.*)")


def read_facts(record: Fields) -> dict[str, Any]:
    """The native run's optional fields. Logs often keep them under `metadata`."""
    metadata = as_dict(record.get("metadata"))
    outcome = known_outcome(record.get("outcome"))
    if outcome is None:
        raise InvalidInput("outcome must be success, failure or unknown")
    if outcome == "unknown":
        outcome = stated_outcome(metadata.get("outcome", first(record, "success", "resolved"))) or outcome
    for field in ("id", "release"):
        if isinstance(record.get(field), (dict, list, bool)):
            raise InvalidInput(f"{field} must be a string or a number")
    facts: dict[str, Any] = {
        field: _name(record, names) or _name(metadata, names) for field, names in _NAMES.items()
    }
    return facts | {
        "tags": read_tags(record.get("tags") or metadata.get("tags")),
        "expected": read_expected(first(record, *_EXPECTED), strict="expected" in record),
        "evidence": read_evidence(record.get("evidence")),
        "usage": _usage(record.get("usage")),
        "incomplete": is_true(record.get("incomplete")) or None,
        "external_id": name_in(record, "id", "custom_id"),
        "config": name_in(record, "config"),
        "outcome": reward_outcome(record.get("reward")) if outcome == "unknown" else outcome,
        "diagnosis": _diagnosis(record.get("diagnosis")),
        "started_at": time_in(record, "started_at", "start_time", "timestamp", "created_at"),
        "ended_at": time_in(record, "ended_at", "end_time"),
    }


def _name(fields: Fields, names: tuple[str, ...]) -> str | None:
    for name in names:
        if name in fields and (found := as_name(fields[name]) or name_in(fields[name], "name", "id")):
            return found
    return None


def read_tags(given: object) -> dict[str, str]:
    """From a map, or from labels such as `beta` and `region:eu`. A label without a value has `true`."""
    given = unpacked(given)
    if isinstance(given, dict):
        values = {name.strip(): as_name(value) or as_text(value).strip() for name, value in given.items()}
        return {name: value for name, value in values.items() if name and value}
    tags = {}
    for label in filter(None, map(as_name, given.split(",") if isinstance(given, str) else as_list(given))):
        pair = _TAG.fullmatch(label)
        tags[pair[1] if pair else label] = pair[2] if pair else "true"
    return tags


def read_expected(given: object, *, strict: bool = False) -> Expected | None:
    """An answer key in the native shape, or only its calls, or only its answer.

    With `strict`, calls in the native shape that cannot be used raise `InvalidInput`.
    """
    if given in (None, "", [], {}):
        return None
    if calls := _expected_calls(given, with_arguments=True):
        return Expected(tool_calls=calls)
    if not isinstance(given, dict) or given.keys().isdisjoint(["tool_calls", "answer"]):
        return Expected(answer=as_name(given) or as_text(given))
    calls, answer = _expected_calls(given.get("tool_calls")), given.get("answer")
    if strict and calls is None and given.get("tool_calls") is not None:
        raise InvalidInput(
            "expected.tool_calls must be a list of calls, each with a name and an object of arguments"
        )
    text = as_name(answer) or as_text(answer).strip() or None
    return None if calls is None and text is None else Expected(tool_calls=calls, answer=text)


def _expected_calls(given: object, *, with_arguments: bool = False) -> list[ExpectedCall] | None:
    if not isinstance(given, list):
        return None
    calls = []
    for entry in given:
        fields = {"name": entry} if isinstance(entry, str) else as_dict(entry)
        named = as_dict(fields.get("function")) or fields
        call = read_call({"arguments": fields.get("kwargs")} | fields)
        lacks_arguments = with_arguments and named.keys().isdisjoint(["arguments", "args", "kwargs"])
        if not name_in(named, "name") or call.malformed_arguments or lacks_arguments:
            return None
        calls.append(ExpectedCall(name=call.name, arguments=call.arguments))
    return calls


def read_evidence(*given: object) -> str | None:
    """Each text on lines of its own. Other values are written as JSON."""
    parts = (part for value in given for part in (value if isinstance(value, list) else [value]))
    return "\n".join(filter(None, (as_text(part).strip() for part in parts if part))) or None


def _usage(given: object) -> RunUsage | None:
    for name in RunUsage.model_fields if given else ():
        if (value := first(given, name)) is not None and not as_dict(value) and amount(value) is None:
            raise InvalidInput(f"usage.{name} must be a number, and not below 0")
    return read_usage(given)


def _diagnosis(given: object) -> GivenDiagnosis | None:
    if not given:
        return None
    root_cause = as_name(given) or name_in(given, "root_cause")
    if not root_cause:
        raise InvalidInput("the diagnosis needs a root_cause")
    return GivenDiagnosis(
        root_cause=root_cause,
        key=name_in(given, "key"),
        mechanism=name_in(given, "mechanism"),
        step=_step(first(given, "step")),
        category=_category(first(given, "category")),
    )


def _step(value: object) -> int | None:
    if value is None:
        return None
    digits = (as_name(value) or "").removesuffix(".0")
    if not digits.isdecimal() or len(digits) > 18 or int(digits) < 1:
        raise InvalidInput("the diagnosis's step must be a whole number, counted from 1")
    return int(digits)


def _category(value: object) -> Category | None:
    if value is None:
        return None
    word = "_".join(as_text(value).lower().replace("-", " ").split())
    for category in Category:
        if word in (category.value, str(category.number)):
            return category
    raise InvalidInput(f"the diagnosis's category must be one of {', '.join(Category)}")
