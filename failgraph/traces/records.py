"""Split a file into its JSON values, a line at a time where it is JSON Lines."""

import gzip
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, TextIO

from failgraph.graph_schema import InvalidInput, Rejection, TooLarge
from failgraph.traces.decoding import (
    BLOCK,
    GZIP_MAGIC,
    check_text,
    gzip_errors,
    parse_values,
    too_many_bytes,
)
from failgraph.traces.limits import MAX_REQUEST_BYTES, megabytes

_HEAD_BYTES = 512
_HEAD_BLOCKS = 4
_LINE = re.compile(r"\S[^\n]*")
# One document cannot have a whole value on a line of its own with no comma or bracket to follow.
_WHOLE_LINE = re.compile(r"(?:\A\s*+|^)[{\[][^\n]*[}\]][ \t]*+(?:\n\s*+(?![,\]}])|\Z)", re.MULTILINE)


class Entry(NamedTuple):
    value: Any
    place: str


def rejection(place: str, error: InvalidInput) -> Rejection:
    reason = "too_large" if isinstance(error, TooLarge) else "invalid"
    return Rejection.model_validate({"place": place, "detail": str(error), "reason": reason})


class _Replayed(io.RawIOBase):
    """A stream whose first bytes can be looked at, though it cannot seek, and whose size is limited."""

    def __init__(self, source: BinaryIO | gzip.GzipFile, limit: int | None = None) -> None:
        self._source, self._limit, self._size = source, limit, 0
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (more := self._take(_HEAD_BYTES)):
            self.head += more
        self._unread = self.head

    def _take(self, size: int) -> bytes:
        with gzip_errors():
            # `read` would lose the last good block of a cut-off archive.
            data = (self._source.read1 if isinstance(self._source, gzip.GzipFile) else self._source.read)(
                size
            )
        self._size += len(data)
        if self._limit is not None and self._size > self._limit:
            raise too_many_bytes(self._limit)
        return data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._take(len(buffer))
        self._unread = self._unread[len(data) :]
        buffer[: len(data)] = data
        return len(data)


def open_bytes(source: BinaryIO, limit: int | None) -> tuple[BinaryIO, bytes]:
    """The decompressed stream and its first bytes. Closing it leaves `source` open."""
    raw = _Replayed(source, limit)
    if raw.head.startswith(GZIP_MAGIC):
        raw = _Replayed(gzip.GzipFile(fileobj=io.BufferedReader(raw)), limit)
    return io.BufferedReader(raw), raw.head


def read_entries(text: TextIO, name: str) -> Iterator[Entry | Rejection]:
    """Raises `InvalidInput` where the rest of the file cannot be read."""
    blocks = _blocks(text)
    head = next(blocks, "")
    while len(head) < _HEAD_BLOCKS * BLOCK and (more := next(blocks, "")):
        head += more
    if _WHOLE_LINE.search(head):
        yield from _line_entries(chain([head], blocks), name)
    else:
        yield from _document_entries(chain([head], blocks), name)


def _blocks(text: TextIO) -> Iterator[str]:
    """Whole lines, about a megabyte at a time."""
    while pieces := [text.read(BLOCK)]:
        if not pieces[0]:
            return
        while pieces[-1] and not pieces[-1].endswith("\n"):
            if len(pieces) * BLOCK > MAX_REQUEST_BYTES + BLOCK:
                raise _too_long("one line")
            pieces.append(text.readline(BLOCK))
        block = "".join(pieces)
        pieces.clear()
        yield block


def _too_long(what: str) -> TooLarge:
    return TooLarge(f"{what} may hold {megabytes(MAX_REQUEST_BYTES)}; write one run a line instead")


def _line_entries(blocks: Iterable[str], name: str) -> Iterator[Entry | Rejection]:
    number = 1
    for block in blocks:
        counted_to = 0
        for line in _LINE.finditer(block):
            number, counted_to = number + block.count("\n", counted_to, line.start()), line.end()
            place = f"{name} line {number}"
            try:
                for value, _ in parse_values(check_text(line[0]), number):
                    yield Entry(value, place)
            except InvalidInput as error:
                yield rejection(place, error)
        number += block.count("\n", counted_to)


def _document_entries(blocks: Iterable[str], name: str) -> Iterator[Entry]:
    text = ""
    for block in blocks:
        text += block
        if len(text) > MAX_REQUEST_BYTES:
            raise _too_long("one JSON document")
    if not text or text.isspace():
        raise InvalidInput("the file is empty")
    for position, (value, line) in enumerate(parse_values(check_text(text))):
        yield Entry(value, f"{name} line {line}" if position else name)
