"""Bytes to text and text to JSON values that any store can hold."""

import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, BinaryIO

from pydantic import JsonValue

from failgraph.graph_schema import InvalidInput, TooLarge
from failgraph.traces.limits import BLOCK, MAX_DOCUMENT_DEPTH, MAX_VALUES

_SUSPECT_ESCAPE = re.compile(r"\\u(?:0000|[dD][89a-fA-F])")
_ESCAPE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(u0000|ud[89a-f][0-9a-f]{2}))", re.IGNORECASE)
_CONTENT = re.compile(r"[^\s\ufeff]")
_SLIPS = {
    "```": "remove the Markdown fence",
    **dict.fromkeys(["//", "/*", "#"], "JSON allows no comments"),
    **dict.fromkeys(["'", "“"], "JSON needs straight double quotes"),
    "<": "it looks like HTML or XML; export the traces as JSON or CSV",
}
_LONGEST_INTEGER = 100
_CONTAINERS = frozenset([dict, list])


class WrittenNumber(float):
    """A number that remembers its spelling, so that release 1.10 does not become 1.1."""

    spelling: str


def _decimal(spelling: str) -> float | str:
    number = float(spelling)
    if repr(number) == spelling:
        return number
    if not math.isfinite(number):
        return spelling
    written = WrittenNumber(number)
    written.spelling = spelling
    return written


_DECODER = json.JSONDecoder(
    parse_float=_decimal,
    parse_int=lambda digits: int(digits) if len(digits) <= _LONGEST_INTEGER else digits,
    parse_constant=lambda _: None,  # data frames write NaN for a missing value
    strict=False,
)


def open_text(stream: BinaryIO, head: bytes) -> io.TextIOWrapper:
    """Decodes as `json.loads` does. Bad bytes stay marked for `check_text`, and cost only their own line."""
    return io.TextIOWrapper(stream, json.detect_encoding(head), "surrogateescape")


@contextmanager
def text_errors() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InvalidInput("the text is not valid UTF-8 or UTF-16; save the file as UTF-8") from None


def check_text(text: str) -> str:
    with text_errors():
        text.encode()
    return text.replace("\0", "")


def decode_text(data: bytes) -> str:
    """A text file's content, from UTF-8 or UTF-16 and with any line ending."""
    with text_errors():
        return check_text(open_text(io.BytesIO(data), data[:4]).read())


def parse_json(data: bytes) -> JsonValue:
    """The one JSON value in `data`."""
    value: JsonValue = parse_value(decode_text(data))
    return value


def parse_value(text: str) -> Any:
    if len(text) <= 2 * MAX_DOCUMENT_DEPTH and "\\u" not in text:  # as most arguments are: within every limit
        with suppress(json.JSONDecodeError):
            return _DECODER.decode(text)
    values = [value for value, _ in islice(parse_values(text), 2)]
    if len(values) != 1:
        raise InvalidInput("expected one JSON value, but found " + ("several" if values else "none"))
    return values[0]


def parse_values(text: str, first_line: int = 1) -> Iterator[tuple[Any, int]]:
    """Each JSON value in `text`, with the line that it starts on."""
    _check_value_count(text)
    if _SUSPECT_ESCAPE.search(text):
        text = _ESCAPE.sub(_storable_escape, text)
    line, counted_to, end = first_line, 0, 0
    while content := _CONTENT.search(text, end):
        line, counted_to = line + text.count("\n", counted_to, content.start()), content.start()
        try:
            value, end = _DECODER.raw_decode(text, content.start())
        except json.JSONDecodeError as error:
            raise InvalidInput(_syntax_message(error, first_line)) from None
        except RecursionError:
            raise _too_deep(MAX_DOCUMENT_DEPTH) from None
        if text.count("{", content.start(), end) + text.count("[", content.start(), end) > MAX_DOCUMENT_DEPTH:
            check_depth(value, MAX_DOCUMENT_DEPTH)
        yield value, line


def _storable_escape(escape: re.Match[str]) -> str:
    """NUL is dropped, and half a surrogate pair becomes the replacement character."""
    return escape[0] if not escape[1] else "" if escape[1] == "u0000" else "\\ufffd"


def check_depth(value: object, limit: int) -> None:
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(limit):
        if not level:
            return
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in _CONTAINERS
        ]
    if level:
        raise _too_deep(limit)


def _too_deep(limit: int) -> TooLarge:
    return TooLarge(f"the JSON is nested deeper than the limit of {limit} levels")


def _check_value_count(text: str) -> None:
    # The quick count includes what stands inside strings, so it can only clear a text.
    if len(text) <= MAX_VALUES or sum(map(text.count, ",[{")) <= MAX_VALUES:
        return
    text = text.replace("\\\\", "").replace('\\"', "")
    values = quotes = 0
    for start in range(0, len(text), BLOCK):
        parts = text[start : start + BLOCK].split('"')
        values += sum(map("".join(parts[quotes % 2 :: 2]).count, ",[{"))
        quotes += len(parts) - 1
        if values > MAX_VALUES:
            raise TooLarge(f"one JSON document may hold {MAX_VALUES:,} values; write one run a line instead")


def _syntax_message(error: json.JSONDecodeError, first_line: int) -> str:
    where = f"line {first_line + error.lineno - 1}, column {error.colno}"
    if error.msg.startswith("Unterminated") or not _CONTENT.search(error.doc, error.pos):
        return f"the JSON is cut off at {where}"
    found = error.doc[error.pos : error.pos + 3]
    cause = next((cause for opening, cause in _SLIPS.items() if found.startswith(opening)), None)
    if found.startswith(("}", "]")) and error.doc[max(0, error.pos - 200) : error.pos].rstrip().endswith(","):
        cause = "remove the comma before the closing bracket"
    if not cause and not error.doc[: error.pos].strip():
        cause = "it looks like plain text; send JSON, JSON Lines, CSV or Parquet"
    return f"not valid JSON at {where}: {cause or error.msg.removesuffix(' at').lower()}"
