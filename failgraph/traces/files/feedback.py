"""Read a table of outcomes, as CSV or JSON Lines, into the fields of feedback."""

import io
import re
from collections.abc import Iterator, Mapping
from itertools import chain

from failgraph.graph_schema import InvalidInput, Rejection
from failgraph.traces.decoding import decode_text, parse_values
from failgraph.traces.files import Entry
from failgraph.traces.files.tables import csv_rows, find_header

Row = tuple[str, dict[str, object]]
"""Where it stands, and its fields."""

_NAMES = {
    "run": ("run", "runid", "externalid", "id"),
    "trace": ("trace", "traceid"),
    "session": ("session", "sessionid", "conversationid", "threadid"),
    "task": ("task", "taskid", "instanceid"),
}
_SAID = {
    "outcome": ("outcome", "label", "result", "verdict", "thumb", "thumbs", "success", "passed", "resolved"),
    "score": ("score", "reward", "rating", "value"),
    "comment": ("comment", "comments", "note", "notes", "reason"),
}
_COLUMNS = {**_NAMES, **_SAID, "agent": ("agent",), "release": ("release",)}
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d{1,2}|\d{4,}))")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")


def read_outcomes(data: bytes, name: str) -> Iterator[Row | Rejection]:
    """Raises `InvalidInput` if the file is no such table. A row that cannot be used is a `Rejection`."""
    try:
        text = decode_text(data)
        records = [*(_json_records if text.lstrip()[:1] in ("{", "[") else _csv_records)(text, name)]
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error}") from None
    for record in records:
        try:
            yield record if isinstance(record, Rejection) else (record.place, _fields(record.value))
        except InvalidInput as error:
            yield Rejection(place=record.place, detail=str(error))


def _key(column: str) -> str:
    return re.sub(r"[\W_]", "", column.lower())


def _json_records(text: str, name: str) -> Iterator[Entry | Rejection]:
    for value, line in parse_values(text):
        for record in value if isinstance(value, list) else [value]:
            yield Entry(record, f"{name} line {line}")


def _csv_records(text: str, name: str) -> Iterator[Entry | Rejection]:
    """Below the first line that names an id and what was said of it."""

    def fits(columns: list[str]) -> bool:
        keys = {*map(_key, columns)}
        return all(not keys.isdisjoint(chain(*group.values())) for group in (_NAMES, _SAID))

    lines = io.StringIO(text).readlines()
    if (header := find_header(lines, fits)) is None:
        raise InvalidInput(
            "no header names a column run, trace, session or task, and one outcome, score or comment"
        )
    return csv_rows(lines, header, name)


def _fields(record: object) -> dict[str, object]:
    if not isinstance(record, Mapping):
        raise InvalidInput("expected an object with a field for each column")
    given = {
        _key(column): value.strip() if isinstance(value, str) else value for column, value in record.items()
    }
    found: dict[str, object] = {}
    for field, names in _COLUMNS.items():
        if values := [given[name] for name in names if given.get(name) not in (None, "")]:
            found[field] = values[0]
    if "trace" in found and found.get("run") == given.get("id"):
        found.pop("run", None)  # beside a trace's id, a bare `id` is the row's own
    for field in [field for field in _NAMES if field in found][1:]:
        del found[field]
    if rounded := next((found[field] for field in _NAMES if _ROUNDED.fullmatch(str(found.get(field)))), None):
        raise InvalidInput(f"a spreadsheet has rounded the id {rounded}; save that column as text")
    if isinstance(score := found.get("score"), str) and _DECIMAL_COMMA.fullmatch(score):
        found["score"] = score.replace(",", ".")
    return found
