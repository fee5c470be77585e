"""CSV and Parquet, as one record a row."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from failgraph.graph_schema import InvalidInput, Rejection, printable
from failgraph.traces.decoding import check_text, parse_value
from failgraph.traces.files import Entry
from failgraph.traces.limits import MAX_REQUEST_BYTES, check_bytes
from failgraph.traces.validation import rejection
from failgraph.traces.values import Fields, as_literal, unquoted

LINES_ABOVE_HEADER = 20
_DELIMITERS = ",;\t|"
_COLUMN = re.compile(r"[\w .:/()#%?-]{0,200}")
_TELLING = re.compile(r"(?:^|[_.])(?:id|role|messages|conversations?|input|prompt|question)$|[a-z]Id$")
# What was said stays as it was written, even where it is JSON.
_VERBATIM = ("content", "text", "value", "arguments")
_PARQUET_BATCH = 32


class Header(NamedTuple):
    line: int
    """Counted from 1."""
    delimiter: str
    columns: list[str]


def column_name(written: str) -> str:
    """`Session ID` is `session_id`. A name that a program wrote, such as `traceId`, stays."""
    name = written.strip()
    is_title = " " in name or name.istitle() or name.isupper()
    return "_".join(name.lower().split()) if is_title else name


def find_header(lines: list[str], fits: Callable[[list[str]], bool]) -> Header | None:
    """The first line whose columns fit, split by the delimiter that gives most. A title may precede it."""
    for number, line in enumerate(lines[:LINES_ABOVE_HEADER], 1):
        splits = [
            Header(number, mark, [*map(column_name, next(_cells([line[:100_000]], mark, strict=False), []))])
            for mark in _DELIMITERS
        ]
        if fitting := [header for header in splits if fits(header.columns)]:
            return max(fitting, key=lambda header: len(header.columns))
    return None


def trace_header(lines: list[str]) -> Header | None:
    """None if the text is no table, such as JSON Lines below a line of a log."""

    def are_names(columns: list[str]) -> bool:
        return all(map(_COLUMN.fullmatch, columns)) and (sum(map(bool, columns)) > 1 or "messages" in columns)

    header = find_header(lines, lambda columns: are_names(columns) and any(map(_TELLING.search, columns)))
    header = header or find_header(lines, are_names)
    if header is None or any(line.lstrip().startswith(('{"', '[{"')) for line in lines[: header.line + 1]):
        return None  # CSV would have quoted a cell with quotes in it
    return header


def _cells(lines: Iterable[str], delimiter: str, *, strict: bool = True) -> Any:
    csv.field_size_limit(MAX_REQUEST_BYTES)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def csv_rows(lines: Iterable[str], header: Header, name: str) -> Iterator[Entry | Rejection]:
    """Each row's cells that are not empty, as text."""
    columns = header.columns
    rows, line = _cells(islice(lines, header.line, None), header.delimiter), header.line + 1
    try:
        for cells in rows:
            place, line = f"{name} line {line}", header.line + rows.line_num + 1
            if any(map(str.strip, cells)) and [*map(column_name, cells)] != columns:
                yield _row(columns, cells, place)
    except csv.Error as error:
        raise InvalidInput(f"not valid CSV from line {line}: {error}; check its quotes") from None


def _row(columns: list[str], cells: list[str], place: str) -> Entry | Rejection:
    if any(map(str.strip, cells[len(columns) :])):
        detail = "expected a value for each column and no more; quote any text that has a comma"
        return Rejection(place=place, detail=detail)
    row: dict[str, str] = {}
    for column, cell in zip(columns, cells, strict=False):
        # A data frame writes its index as a column, though it may have one of that name.
        if cell.strip() and row.setdefault(column, cell) != cell and column:
            return Rejection(place=place, detail=f"two columns are named {printable(column)}")
    return Entry(row, place)


def csv_entries(lines: Iterable[str], header: Header, name: str) -> Iterator[Entry | Rejection]:
    for row in csv_rows(lines, header, name):
        try:
            if isinstance(row, Entry):
                row = Entry(_record({key: check_text(cell) for key, cell in row.value.items()}), row.place)
        except InvalidInput as error:
            row = rejection(row.place, error)
        yield row


def parquet_entries(file: IO[bytes], name: str, max_bytes: int | None) -> Iterator[Entry]:
    try:
        import pyarrow as arrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise InvalidInput("the file is Parquet; to read it, pip install 'failgraph[parquet]'") from None
    try:
        table, size = ParquetFile(file), 0
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        check_bytes(sum(group.total_byte_size for group in groups), max_bytes)
        # Python's times have no nanoseconds.
        schema = arrow.schema(
            field.with_type(arrow.timestamp("us", field.type.tz))
            if arrow.types.is_timestamp(field.type)
            else field
            for field in table.schema_arrow
        )
        batches = (batch.cast(schema, safe=False) for batch in table.iter_batches(_PARQUET_BATCH))
        rows = chain.from_iterable(batch.to_pylist(maps_as_pydicts="lossy") for batch in batches)
        for number, row in enumerate(rows, 1):
            written = json.dumps(_without_nulls(row), default=str)
            size += len(written)
            check_bytes(size, max_bytes)  # a repeated value is stored once
            cells = {column_name(key): cell for key, cell in parse_value(written).items()}
            yield Entry(_record(cells), f"{name} row {number}")
    except (arrow.ArrowException, OSError, OverflowError, UnicodeError):
        raise InvalidInput("the Parquet file is cut off or damaged") from None


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object of a column the fields of all."""
    if isinstance(value, dict):
        return {str(key): _without_nulls(part) for key, part in value.items() if part is not None}
    if isinstance(value, list):
        return [*map(_without_nulls, value)]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _record(cells: Fields) -> Fields:
    """Some versions of Langfuse spell every cell in JSON, a string too."""
    return {
        key: cell if key.endswith(_VERBATIM) else as_literal(unquoted(cell)) for key, cell in cells.items()
    }
