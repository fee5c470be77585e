"""Look into JSON of any shape. A value of the wrong type counts as absent."""

import ast
import json
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from failgraph.graph_schema import InvalidInput
from failgraph.traces.decoding import WrittenNumber, parse_value

Fields = dict[str, Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_5000 = 10**11
_LONGEST_LITERAL = 500_000


def as_dict(value: object) -> Fields:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def dicts(value: object) -> list[Fields]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def first_dict(value: object) -> Fields:
    return next(iter(dicts(value)), {})


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = as_dict(value).get(key)
    return value


def first(fields: object, *keys: str) -> Any:
    """The value of the first of `keys` that has one."""
    if isinstance(fields, dict):
        for key in keys:
            if key in fields and (value := fields[key]) is not None and value != "":
                return value
    return None


def as_name(value: object) -> str | None:
    """An id or a name, which a file may hold as a number."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, WrittenNumber):
        return value.spelling
    return str(value) if isinstance(value, (int, float)) and not isinstance(value, bool) else None


def name_in(fields: object, *keys: str) -> str | None:
    return as_name(first(fields, *keys))


def first_name(holders: Iterable[object], *keys: str) -> str | None:
    return next(filter(None, (name_in(holder, *keys) for holder in holders)), None)


def word_in(fields: object, *keys: str) -> str:
    """A keyword such as a type or a status, in lower case."""
    return (name_in(fields, *keys) or "").lower()


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def is_true(value: object) -> bool:
    return value is True or value in (1, "true", "True", "TRUE")


def unpacked(value: Any) -> Any:
    """The object or list that a string spells in JSON. Any other value comes back as it is."""
    if isinstance(value, str) and value[:64].lstrip()[:1] in ("{", "["):
        try:
            return parse_value(value)
        except InvalidInput:
            return value
    return value


def decoded(value: Any) -> Any:
    """As `unpacked`, for an export that spells every value in JSON, a string too."""
    parsed = unpacked(f"[{value}]") if isinstance(value, str) else None
    return parsed[0] if isinstance(parsed, list) and len(parsed) == 1 else value


def unquoted(value: Any) -> Any:
    """The string that a string spells in JSON."""
    return decoded(value) if isinstance(value, str) and value.startswith('"') else value


def as_literal(given: Any) -> Any:
    """As `unpacked`, and also for a dictionary or a list as Python prints it."""
    value = unpacked(given)
    is_printed = isinstance(value, str) and value.startswith(("{'", "[{'", "['"))
    if not is_printed or len(value) > _LONGEST_LITERAL:
        return value
    try:
        with warnings.catch_warnings(action="ignore"):  # a warning would quote the text
            return unpacked(json.dumps(ast.literal_eval(value)))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value


def as_time(value: object) -> datetime | None:
    """ISO 8601, taken as UTC where it names no zone, or any unit from seconds to nanoseconds since 1970."""
    if value is None:
        return None
    try:
        if isinstance(value, str):
            if not value.replace(".", "", 1).isdecimal():
                time = datetime.fromisoformat(value)
                return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
            value = int(value) if value.isdecimal() else float(value)
        if not isinstance(value, (int, float)) or isinstance(value, bool) or value <= 0:
            return None
        per_second = next((unit for unit in (1, 10**3, 10**6) if value < _YEAR_5000 * unit), 10**9)
        return _EPOCH + timedelta(microseconds=value * 10**6 // per_second)
    except (ValueError, OverflowError):
        return None


def time_in(fields: object, *keys: str) -> datetime | None:
    return as_time(first(fields, *keys))
