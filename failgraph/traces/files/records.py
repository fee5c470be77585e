"""Split a file into its records, whatever holds them: JSON, a table, an archive or OTLP protobuf."""

import io
import re
import shutil
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO, TextIO

from failgraph.graph_schema import InvalidInput, Rejection, TooLarge
from failgraph.traces.compression import check_size, decompressed
from failgraph.traces.decoding import check_text, open_text, parse_json, parse_values, text_errors
from failgraph.traces.files import Entry
from failgraph.traces.files.eval_archives import eval_entries
from failgraph.traces.files.spool import SPOOL_BYTES
from failgraph.traces.files.tables import LINES_ABOVE_HEADER, csv_entries, parquet_entries, trace_header
from failgraph.traces.limits import BLOCK, MAX_REQUEST_BYTES, check_bytes, megabytes
from failgraph.traces.spans.span import Span
from failgraph.traces.validation import rejection

_HEAD_BLOCKS = 4
_LINE = re.compile(r"\S[^\n]*")
# One document cannot have a whole value on a line of its own with no comma or bracket to follow.
_WHOLE_LINE = re.compile(r"(?:\A\s*+|^)[{\[][^\n]*[}\]][ \t]*+(?:\n\s*+(?![,\]}])|\Z)", re.MULTILINE)
# Field 1 with its length, and then a resource or a scope's spans. A Collector's file puts a size before it.
_REQUEST = rb"\n[\x80-\xff]{0,4}[\x01-\x7f][\n\x12]"
_UNFRAMED = re.compile(_REQUEST)
_FRAMED = re.compile(rb"[\x00-\x08].{3}" + _REQUEST, re.DOTALL)
_FIELD_TAG = re.compile(rb"[\x01-\x08\x0e-\x1f]")
_UTF_16 = re.compile(rb"\n\x00|\x00[\t\n\r \[{]\x00")
_REFUSED = {
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip or zstd",
    b"BZh": "compressed with bzip2; unpack it, or use gzip or zstd",
    b"SQLite format": "an SQLite database; export its table as CSV or JSON",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV",
    b"ARROW1": "an Arrow table; save it as Parquet",
    b"%PDF": "a PDF; export the traces as JSON or CSV",
}


def read_records(
    source: bytes | BinaryIO, name: str, max_bytes: int | None
) -> Iterator[Entry | Rejection | Iterator[Span | None]]:
    """Protobuf gives its spans. Raises `InvalidInput` where the rest of the file cannot be read."""
    if isinstance(source, bytes):
        if max_bytes is not None:
            check_size(source, max_bytes)
        source = io.BytesIO(source)
    with decompressed(source, max_bytes) as (stream, head):
        refused = next((what for magic, what in _REFUSED.items() if head.startswith(magic)), None)
        if _is_otlp_protobuf(head):
            yield _protobuf_spans(stream)
        elif refused or head[257:262] == b"ustar":
            raise InvalidInput(f"the file is {refused or 'a tar archive; unpack it and name the folder'}")
        elif head.startswith((b"PK\x03\x04", b"PAR1")):
            with SpooledTemporaryFile(SPOOL_BYTES) as copy:
                shutil.copyfileobj(stream, copy)  # these are read from their end, and a pipe cannot seek
                entries = eval_entries if head.startswith(b"PK") else parquet_entries
                yield from entries(copy, name, max_bytes)
        else:
            yield from _text_entries(open_text(stream, head), name)


def parse_file(path: Path) -> Any:
    """The one JSON value in a file."""
    check_bytes(path.stat().st_size)
    return parse_json(path.read_bytes())


def _is_otlp_protobuf(head: bytes) -> bool:
    """JSON may open with a line break too, but it holds no control characters."""
    opens_so = _UNFRAMED.match(head) or _FRAMED.match(head)
    return bool(opens_so and _FIELD_TAG.search(head) and not _UTF_16.match(head))


def _protobuf_spans(stream: BinaryIO) -> Iterator[Span | None]:
    """One export request, or many that each follow their size."""
    from failgraph.traces.spans.protobuf import protobuf_spans_or_logs

    size = stream.read(4)
    if size.startswith(b"\n"):
        body = bytearray(size)
        while block := stream.read(BLOCK):
            body += block
            check_bytes(len(body))
        yield from protobuf_spans_or_logs(bytes(body))
        return
    while size:
        check_bytes(int.from_bytes(size))
        yield from protobuf_spans_or_logs(stream.read(int.from_bytes(size)))
        size = stream.read(4)


def _text_entries(text: TextIO, name: str) -> Iterator[Entry | Rejection]:
    blocks = _blocks(text)
    head = next(blocks, "")
    while len(head) < _HEAD_BLOCKS * BLOCK and (more := next(blocks, "")):
        head += more
    opening = [*islice(io.StringIO(head[:BLOCK]), LINES_ABOVE_HEADER + 1)]
    is_json = head[:BLOCK].lstrip().startswith(("{", "["))
    if not is_json and (header := trace_header(opening)):
        yield from csv_entries(chain.from_iterable(map(io.StringIO, chain([head], blocks))), header, name)
    elif _WHOLE_LINE.search(head):
        yield from _line_entries(chain([head], blocks), name)
    else:
        yield from _document_entries(chain([head], blocks), name)


def _blocks(text: TextIO) -> Iterator[str]:
    """Whole lines, about a megabyte at a time."""
    with text_errors():
        while start := text.read(BLOCK):
            chunks = [start]
            while chunks[-1] and not chunks[-1].endswith("\n"):
                if len(chunks) * BLOCK > MAX_REQUEST_BYTES + BLOCK:
                    raise _too_long("one line")
                chunks.append(text.readline(BLOCK))
            block = "".join(chunks)
            chunks.clear()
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
