"""Read the runs in files, whatever their format."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO

from pydantic import ValidationError

from failgraph.graph_schema import InvalidInput, Rejection, Run, counted, printable
from failgraph.traces.call_logs import CallLog
from failgraph.traces.conversation import mark_unread
from failgraph.traces.decoding import Entry, rejection
from failgraph.traces.limits import MAX_REJECTIONS_IN_A_ROW, MAX_REPORTED_REJECTIONS
from failgraph.traces.mapping import FieldMap, Paths, advice_on, with_facts
from failgraph.traces.readers.protocol import Found, LoggedCall, Reader, RunPart
from failgraph.traces.readers.registry import readers_for
from failgraph.traces.records import read_records
from failgraph.traces.spool import SPOOL_BYTES, Overflow, Spool
from failgraph.traces.validation import checked, messages_digest
from failgraph.traces.values import as_dict, unpacked

NO_RUN = "the file holds no run of an agent or an LLM"

_LIST_KEYS = ("runs", "traces", "spans", "observations", "trajectories", "results", "data", "items", "events")


def read_runs(
    source: bytes | BinaryIO,
    name: str,
    *,
    format: str | None = None,
    map: Paths | None = None,
    max_bytes: int | None = None,
) -> Iterator[Run | Rejection]:
    """The unredacted runs in a file, and a `Rejection` for each part of it that cannot be used.

    `max_bytes` limits the size after decompression. Only a bad `format` or `map` raises `InvalidInput`.
    """
    return read_alone(source, name, readers_for(format), FieldMap(map) if map else None, max_bytes)


def read_alone(
    source: bytes | BinaryIO,
    name: str,
    readers: dict[str, Reader],
    fields: FieldMap | None = None,
    max_bytes: int | None = None,
) -> Iterator[Run | Rejection]:
    with file_set(readers, fields) as files:
        yield from files.read(source, name, max_bytes)
        yield from files.finish()


@contextmanager
def file_set(readers: dict[str, Reader], fields: FieldMap | None = None) -> Iterator["FileSet"]:
    with SpooledTemporaryFile(SPOOL_BYTES) as file:
        yield FileSet(readers, fields, Spool(file))


class FileSet:
    """Files that are read together, so that a trace or a log of calls may be spread over them."""

    def __init__(self, readers: dict[str, Reader], fields: FieldMap | None, spool: Spool) -> None:
        self.readers, self._fields, self._spool = readers, fields, spool
        self._calls = CallLog(spool)
        self._empty: dict[int, str] = {}
        self._repeats: Counter[Hashable] = Counter()
        self._file = 0
        self._start_file()

    def _start_file(self) -> None:
        self._file += 1
        self.accepted = self._rejected_in_a_row = 0
        self._unknown = ""
        self._transcript: tuple[str, RunPart] | None = None
        self._just_opened = False

    def read(
        self, source: bytes | BinaryIO, name: str, max_bytes: int | None = None, *, may_be_empty: bool = False
    ) -> Iterator[Run | Rejection]:
        """The runs that end with this file. The others come from `finish`."""
        name = printable(name)
        self._start_file()
        if not may_be_empty:
            self._empty[self._file] = name
        held: list[Rejection] = []  # until something is read, they may be one refusal of the whole file
        rejections = unlisted = 0
        for item in self._items(source, name, max_bytes):
            self._empty.pop(self._file, None)
            rejections += isinstance(item, Rejection)
            if isinstance(item, Rejection) and not self.accepted:
                held.append(item)
                continue
            yield from held[:MAX_REPORTED_REJECTIONS]
            unlisted += len(held[MAX_REPORTED_REJECTIONS:])
            held.clear()
            if isinstance(item, Run) or rejections <= MAX_REPORTED_REJECTIONS or item.place == name:
                yield item
            else:
                unlisted += 1
        yield from held[:MAX_REPORTED_REJECTIONS] if self.accepted else _each_cause_once(held)
        if unlisted := unlisted + len(held[MAX_REPORTED_REJECTIONS:]) * bool(self.accepted):
            yield Rejection(place=name, detail=f"{counted(unlisted, 'more record')} could not be read")

    def finish(self) -> Iterator[Run | Rejection]:
        yield from self._joined(across_files=True)
        for run, file in self._calls.conversations():
            yield self._finished(run, file)
        for name in self._empty.values():
            yield Rejection(place=name, detail=NO_RUN)
        yield from self._fields.unmatched() if self._fields else ()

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
            except (InvalidInput, ValidationError) as error:
                found = _rejection("", error)
            if isinstance(found, Run) and not is_whole:
                mark_unread(found)
            if found:
                yield from self._from_reader([found], group.format, group.place, list(group.files))

    def _from_source(
        self, source: bytes | BinaryIO, name: str, max_bytes: int | None
    ) -> Iterator[Run | Rejection]:
        from failgraph.traces.readers.span_files import span_parts

        for record in read_records(source, name, max_bytes):
            if isinstance(record, Rejection):
                yield record
            elif not isinstance(record, Entry):
                yield from self._from_reader(span_parts(record), "otlp", name, [self._file])
            elif self._fields and (listed := self._fields.records(record.value)) is not None:
                yield from self._from_list(listed, record.place, 1)
            else:
                yield from self._from_record(unpacked(record.value), record.place)

    def _from_list(self, items: list[Any], place: str, depth: int) -> Iterator[Run | Rejection]:
        for number, item in enumerate(items, 1):
            yield from self._from_record(item, f"{place} item {number}", depth)

    def _from_record(self, record: Any, place: str, depth: int = 0) -> Iterator[Run | Rejection]:
        try:
            shaped, facts = self._fields.apply(record) if self._fields else (record, {})
            if read := self._read(shaped):
                found = with_facts(read[0], facts) if self._fields else read[0]
                yield from self._from_reader(found, read[1], place, [self._file])
                return
            items = _listed(record)
            if not items or depth > 1:
                raise InvalidInput("the list is empty" if record == [] else self._why_unknown(record))
        except Overflow:
            raise
        except (InvalidInput, ValidationError) as error:
            yield _rejection(place, error)
        else:
            yield from self._from_list(items, place, depth + 1)

    def _read(self, record: Any) -> tuple[Iterable[Found], str] | None:
        if self._fields and isinstance(record, list) and self._fields.fits(record):
            return None  # the paths are for its items
        is_line = self._transcript and isinstance(record, dict) and "messages" not in record
        for format_name, reader in self.readers.items():
            if is_line and format_name == "native":
                break  # it would take a transcript's message for a run
            if (found := reader.read(record)) is None:
                continue
            header = _header(found)
            # A header straight after a header is that of the session which was forked.
            if (
                self._transcript
                and format_name == self._transcript[0]
                and is_line
                and (self._just_opened or not header)
            ):
                break
            if header:
                self._transcript, self._just_opened = (format_name, header), True
            return found, format_name
        if not (self._transcript and is_line):
            return None
        (format_name, header), self._just_opened = self._transcript, False
        return [header._replace(value=record)], format_name

    def _why_unknown(self, record: Any) -> str:
        if len(self.readers) == 1:
            return f"not in the {next(iter(self.readers))} format"
        self._unknown = self._unknown or f"not a known trace format: {advice_on(record)}"
        return self._unknown

    def _from_reader(
        self, found: Iterable[Found], format_name: str, place: str, files: list[int]
    ) -> Iterator[Run | Rejection]:
        """A reader's `place` is one within its record. A run with a content id has been read before."""
        for item in found:
            self.accepted += not isinstance(item, Rejection)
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
            same = file, digest, run.started_at, run.session, run.user
            self._repeats[same] += 1
            run.content_id = f"{digest}-{self._repeats[same]}"
        return run


def _header(found: Iterable[Found] | None) -> RunPart | None:
    opening = found[0] if isinstance(found, list) and found else None
    return opening if isinstance(opening, RunPart) and opening.opens else None


def _each_cause_once(rejections: list[Rejection]) -> Iterator[Rejection]:
    by_cause: dict[str, list[Rejection]] = {}
    for one in rejections:
        by_cause.setdefault(re.sub(r"\d+", "", one.detail), []).append(one)
    for first, *others in [*by_cause.values()][:MAX_REPORTED_REJECTIONS]:
        place = f"{first.place} and {counted(len(others), 'more record')}"
        yield first.model_copy(update={"place": place}) if others else first


def _listed(value: Any) -> list[Any]:
    """The records in an array, which an API's reply may wrap in an object."""
    lists = (found for found in [value, *map(as_dict(value).get, _LIST_KEYS)] if isinstance(found, list))
    return next((found for found in lists if any(isinstance(item, (dict, list)) for item in found)), [])


def _rejection(place: str, error: InvalidInput | ValidationError) -> Rejection:
    """Names a field, but nothing under it, since deeper keys are trace text."""
    if isinstance(error, InvalidInput):
        return rejection(place, error)
    problem = error.errors(include_input=False)[0]
    return Rejection(
        place=place, detail=f"{'.'.join(map(str, problem['loc'][:3]))}: {problem['msg'].lower()}"
    )
