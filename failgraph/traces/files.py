"""Read the runs in files, whatever their format."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO

from pydantic import ValidationError

from failgraph.graph_schema import InvalidInput, Rejection, Run, counted, printable
from failgraph.traces.binary import ZIP_MAGIC, is_otlp_protobuf, other_file_type, read_protobuf_file
from failgraph.traces.call_logs import CallLog
from failgraph.traces.checks import checked, messages_digest
from failgraph.traces.conversation import mark_unread
from failgraph.traces.decoding import check_size, open_text
from failgraph.traces.limits import MAX_REJECTIONS_IN_A_ROW, MAX_REPORTED_REJECTIONS
from failgraph.traces.readers.protocol import LoggedCall, Reader, RunPart
from failgraph.traces.readers.registry import readers_for
from failgraph.traces.records import Entry, decompressed, read_entries, rejection
from failgraph.traces.spool import SPOOL_BYTES, Overflow, Spool
from failgraph.traces.values import as_dict

NO_RUN = "the file holds no run of an agent or an LLM"

_UNKNOWN = "not a known trace format: expected a run with messages, a list of messages, or spans"
_LIST_KEYS = ("runs", "traces", "spans", "observations", "trajectories", "results", "data", "items")


def read_runs(
    source: bytes | BinaryIO, name: str, *, format: str | None = None, max_bytes: int | None = None
) -> Iterator[Run | Rejection]:
    """The unredacted runs in a file, and a `Rejection` for each part of it that cannot be used.

    `max_bytes` limits the size after decompression. Only an unknown `format` raises `InvalidInput`.
    """
    return read_alone(source, name, readers_for(format), max_bytes)


def read_together(files: Sequence[tuple[str, bytes]], *, max_bytes: int) -> Iterator[Run | Rejection]:
    """Named files over which a trace may be spread. Each gets its share of `max_bytes` to decompress into."""
    total = sum(len(data) for _, data in files) or 1
    with file_set(readers_for(None)) as together:
        for name, data in files:
            yield from together.read(data, name, max_bytes * len(data) // total)
        yield from together.finish()


def read_alone(
    source: bytes | BinaryIO, name: str, readers: dict[str, Reader], max_bytes: int | None = None
) -> Iterator[Run | Rejection]:
    with file_set(readers) as files:
        yield from files.read(source, name, max_bytes)
        yield from files.finish()


@contextmanager
def file_set(readers: dict[str, Reader]) -> Iterator["FileSet"]:
    with SpooledTemporaryFile(SPOOL_BYTES) as file:
        yield FileSet(readers, Spool(file))


class FileSet:
    """Files that are read together, so that a trace or a log of calls may be spread over them."""

    def __init__(self, readers: dict[str, Reader], spool: Spool) -> None:
        self.readers, self._spool = readers, spool
        self._unknown = _UNKNOWN if len(readers) > 1 else f"not in the {next(iter(readers))} format"
        self._calls = CallLog(spool)
        self._file = self._rejected_in_a_row = 0
        self._empty: dict[int, str] = {}
        self._repeats: Counter[tuple[int, str]] = Counter()

    def read(
        self, source: bytes | BinaryIO, name: str, max_bytes: int | None = None, *, may_be_empty: bool = False
    ) -> Iterator[Run | Rejection]:
        """The runs that end with this file. The others come from `finish`."""
        name, self._file, self._rejected_in_a_row = printable(name), self._file + 1, 0
        if not may_be_empty:
            self._empty[self._file] = name
        rejections = unlisted = 0
        for item in self._items(source, name, max_bytes):
            self._empty.pop(self._file, None)
            rejections += isinstance(item, Rejection)
            if isinstance(item, Run) or rejections <= MAX_REPORTED_REJECTIONS or item.place == name:
                yield item
            else:
                unlisted += 1
        if unlisted:
            yield Rejection(place=name, detail=f"{counted(unlisted, 'more record')} could not be read")

    def finish(self) -> Iterator[Run | Rejection]:
        yield from self._joined(across_files=True)
        for run, file in self._calls.conversations():
            yield self._finished(run, file)
        for name in self._empty.values():
            yield Rejection(place=name, detail=NO_RUN)

    def _items(self, source: bytes | BinaryIO, name: str, max_bytes: int | None) -> Iterator[Run | Rejection]:
        is_whole = False
        try:
            lost = 0
            for item in self._from_source(source, name, max_bytes):
                yield item
                lost += isinstance(item, Rejection)
                self._rejected_in_a_row = self._rejected_in_a_row + 1 if isinstance(item, Rejection) else 0
                if self._rejected_in_a_row >= MAX_REJECTIONS_IN_A_ROW:
                    raise InvalidInput(f"stopped after {MAX_REJECTIONS_IN_A_ROW:,} bad records in a row")
            is_whole = not lost
        except InvalidInput as error:
            yield rejection(name, error)
        except OSError as error:
            yield Rejection(place=name, detail=f"cannot be read: {error.strerror or error}")
        yield from self._joined(across_files=False, is_whole=is_whole)

    def _joined(self, *, across_files: bool, is_whole: bool = True) -> Iterator[Run | Rejection]:
        """A line that could not be read may belong to any run that is spread over its file's lines."""
        for group in self._spool.take(across_files=across_files):
            try:
                found = group.join([self._spool.get(offset) for offset in group.offsets])
            except InvalidInput as error:
                found = rejection("", error)
            except ValidationError as error:
                found = Rejection(place="", detail=_validation_detail(error))
            if isinstance(found, Run) and not is_whole:
                mark_unread(found)
            if found:
                yield from self._from_reader([found], group.format, group.place, list(group.files))

    def _from_source(
        self, source: bytes | BinaryIO, name: str, max_bytes: int | None
    ) -> Iterator[Run | Rejection]:
        from failgraph.traces.readers.inspect_ai import eval_entries
        from failgraph.traces.readers.span_files import span_parts

        if isinstance(source, bytes):
            if max_bytes is not None:
                check_size(source, max_bytes)
            source = io.BytesIO(source)
        with decompressed(source, max_bytes) as (stream, head):
            if is_otlp_protobuf(head):
                yield from self._from_reader(
                    span_parts(read_protobuf_file(stream)), "otlp", name, [self._file]
                )
                return
            if what := other_file_type(head):
                raise InvalidInput(f"the file is {what}; Failgraph reads JSON, JSON Lines and OTLP protobuf")
            is_zip = head.startswith(ZIP_MAGIC)
            for entry in (
                eval_entries(stream, name, max_bytes)
                if is_zip
                else read_entries(open_text(stream, head), name)
            ):
                if isinstance(entry, Rejection):
                    yield entry
                else:
                    yield from self._from_record(entry)

    def _from_record(self, entry: Entry, depth: int = 0) -> Iterator[Run | Rejection]:
        try:
            for format_name, reader in self.readers.items():
                if (found := reader.read(entry.value)) is not None:
                    yield from self._from_reader(found, format_name, entry.place, [self._file])
                    return
            items = _listed(entry.value)
            if not items or depth > 1:
                raise InvalidInput("the list is empty" if entry.value == [] else self._unknown)
        except Overflow:
            raise
        except InvalidInput as error:
            yield rejection(entry.place, error)
        except ValidationError as error:
            yield Rejection(place=entry.place, detail=_validation_detail(error))
        else:
            for number, item in enumerate(items, 1):
                yield from self._from_record(Entry(item, f"{entry.place} item {number}"), depth + 1)

    def _from_reader(
        self,
        found: Iterable[Run | LoggedCall | Rejection | RunPart],
        format_name: str,
        place: str,
        files: list[int],
    ) -> Iterator[Run | Rejection]:
        """A reader's `place` is one within its record. A run with a content id has been read before."""
        for item in found:
            if isinstance(item, RunPart):
                self._spool.add(item, self._file, format_name, place)
                self._rejected_in_a_row = 0
                continue
            for file in files:
                self._empty.pop(file, None)
            read = item.run if isinstance(item, LoggedCall) else item
            if isinstance(read, Rejection) or not read.content_id:
                read.place = f"{place} {read.place}".strip()
            if isinstance(read, Rejection):
                yield read
                continue
            if "format" not in read.model_fields_set:
                read.format = format_name
            if isinstance(item, LoggedCall) and read.steps:
                self._calls.add(read, files[0])
                self._rejected_in_a_row = 0
            else:
                yield self._finished(read, files[0], place)

    def _finished(self, run: Run, file: int, place: str = "") -> Run | Rejection:
        try:
            checked(run)
        except InvalidInput as error:
            return rejection(run.place or place, error)
        if not run.content_id:
            digest = messages_digest(run)
            self._repeats[file, digest] += 1
            run.content_id = f"{digest}-{self._repeats[file, digest]}"
        return run


def _listed(value: Any) -> list[Any]:
    """The records in an array, which an API's reply may wrap in an object."""
    lists = [value, *(as_dict(value).get(key) for key in _LIST_KEYS)]
    return next((found for found in lists if isinstance(found, list) and any(map(_is_container, found))), [])


def _is_container(value: object) -> bool:
    return isinstance(value, (dict, list))


def _validation_detail(error: ValidationError) -> str:
    """Names the field, but nothing under it, since deeper keys are trace text."""
    problem = error.errors(include_input=False)[0]
    return f"{'.'.join(map(str, problem['loc'][:3]))}: {problem['msg'].lower()}"
