"""Read the runs in files, whatever their format."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO

from pydantic import ValidationError

from failgraph.graph_schema import InvalidInput, Rejection, Run, counted, printable
from failgraph.traces.conversation import mark_unread
from failgraph.traces.files import Entry
from failgraph.traces.files.call_logs import CallLog
from failgraph.traces.files.mapping import FieldMap, Paths, with_facts
from failgraph.traces.files.records import read_records
from failgraph.traces.files.spool import Overflow, Spool
from failgraph.traces.files.suggestions import advice_on
from failgraph.traces.limits import MAX_REJECTIONS_IN_A_ROW, MAX_REPORTED_REJECTIONS
from failgraph.traces.readers import Found, LoggedCall, Reader, RunPart
from failgraph.traces.readers.registry import readers_for
from failgraph.traces.readers.span_files import span_parts
from failgraph.traces.validation import checked, identify, rejection
from failgraph.traces.values import as_dict, unpacked

Items = Iterator[Run | Rejection]

NO_RUN = "the file holds no run of an agent or an LLM"

_LIST_KEYS = (
    "runs", "traces", "spans", "observations", "trajectories", "sessions", "results", "data", "items",
    "events",
)  # fmt: skip


def read_runs(
    source: bytes | BinaryIO,
    name: str,
    *,
    format: str | None = None,
    map: Paths | None = None,
    max_bytes: int | None = None,
) -> Items:
    """The unredacted runs in a file, and a `Rejection` for each part of it that cannot be used.

    `max_bytes` limits the size after decompression. Only a bad `format` or `map` raises `InvalidInput`.
    """
    return FileSet(readers_for(format), map).read_alone(source, name, max_bytes)


@dataclass
class _File:
    """How far the reading of one file has come."""

    number: int
    accepted: int = 0
    rejected_in_a_row: int = 0
    advice: str = ""
    """On its first record of an unknown format."""
    transcript: tuple[RunPart, str] | None = None
    """The latest header and its format, if the file's lines are those of a transcript."""
    follows_header: bool = False


class FileSet:
    """Files that are read together, so that a trace or a log of calls may be spread over them."""

    def __init__(self, readers: dict[str, Reader], map: Paths | None = None) -> None:
        self.readers, self._fields = readers, FieldMap(map) if map else None
        self._spool = Spool()
        self._calls = CallLog(self._spool)
        self._empty: dict[int, str] = {}
        self._repeats: Counter[Hashable] = Counter()
        self.file = _File(0)

    def read_alone(self, source: bytes | BinaryIO, name: str, max_bytes: int | None = None) -> Items:
        with closing(self):
            yield from self.read(source, name, max_bytes)
            yield from self.finish()

    def read(
        self, source: bytes | BinaryIO, name: str, max_bytes: int | None, *, may_be_empty: bool = False
    ) -> Items:
        """The runs that end with this file. The others come from `finish`."""
        name, self.file = printable(name), _File(self.file.number + 1)
        if not may_be_empty:
            self._empty[self.file.number] = name
        items, held = self._from_file(source, name, max_bytes), []
        for item in items:
            self._empty.pop(self.file.number, None)
            held.append(item)
            if self.file.accepted:
                break
        # Where nothing could be read, the rejections are one refusal of the whole file.
        yield from _capped(chain(held, items), name) if self.file.accepted else _each_cause_once(held)

    def finish(self) -> Items:
        yield from self._joined(across_files=True)
        for run, file in self._calls.conversations():
            yield self._finished(run, file)
        for name in self._empty.values():
            yield Rejection(place=name, detail=NO_RUN)
        yield from self._fields.unmatched() if self._fields else ()

    def close(self) -> None:
        self._spool.close()

    def _from_file(self, source: bytes | BinaryIO, name: str, max_bytes: int | None) -> Items:
        file, is_whole = self.file, True
        try:
            for record in read_records(source, name, max_bytes):
                for item in self._from_entry(record, name):
                    yield item
                    if isinstance(item, Rejection):
                        is_whole, file.rejected_in_a_row = False, file.rejected_in_a_row + 1
                    if file.rejected_in_a_row >= MAX_REJECTIONS_IN_A_ROW:
                        raise InvalidInput(f"stopped after {MAX_REJECTIONS_IN_A_ROW:,} bad records in a row")
        except (InvalidInput, OSError) as error:
            is_whole = False
            yield rejection(name, error)
        yield from self._joined(across_files=False, is_whole=is_whole)

    def _from_entry(self, entry: Entry | Rejection | Iterator[Any], name: str) -> Iterable[Run | Rejection]:
        if isinstance(entry, Rejection):
            return [entry]
        if not isinstance(entry, Entry):
            return self._from_reader(span_parts(entry), "otlp", name, [self.file.number])
        if self._fields and (listed := self._fields.records(entry.value)) is not None:
            return self._from_list(listed, entry.place, 1)
        return self._from_record(unpacked(entry.value), entry.place, 0)

    def _from_list(self, items: list[Any], place: str, depth: int) -> Items:
        for number, item in enumerate(items, 1):
            yield from self._from_record(item, f"{place} item {number}", depth)

    def _from_record(self, record: Any, place: str, depth: int) -> Items:
        try:
            shaped, facts = self._fields.apply(record) if self._fields else (record, {})
            found, format_name = self._read(shaped)
            if found is not None:
                found = with_facts(found, facts) if self._fields else found
                yield from self._from_reader(found, format_name, place, [self.file.number])
            elif depth < 2 and (items := _listed(record)):
                yield from self._from_list(items, place, depth + 1)
            else:
                raise InvalidInput(self._why_unknown(record))
        except Overflow:
            raise
        except (InvalidInput, ValidationError) as error:
            yield rejection(place, error)

    def _read(self, record: Any) -> tuple[Iterable[Found] | None, str]:
        """What the first reader that knows the record makes of it, and that reader's format."""
        if self._fields and isinstance(record, list) and self._fields.fits(record):
            return None, ""  # the paths are for its items
        file, found, name = self.file, None, ""
        transcript = file.transcript if isinstance(record, dict) and "messages" not in record else None
        for name, read in self.readers.items():
            # The native reader would take a transcript's message for a run.
            if not (transcript and name == "native") and (found := read(record)) is not None:
                break
        header = _header(found)
        # A header straight after a header is that of the session which was forked.
        if transcript and (found is None or (name == transcript[1] and (file.follows_header or not header))):
            file.follows_header = False
            return [transcript[0]._replace(value=record)], transcript[1]
        if header:
            file.transcript, file.follows_header = (header, name), True
        return found, name

    def _why_unknown(self, record: Any) -> str:
        if record == []:
            return "the list is empty"
        if len(self.readers) == 1:
            return f"not in the {next(iter(self.readers))} format"
        self.file.advice = self.file.advice or advice_on(record)
        return f"not a known trace format: {self.file.advice}"

    def _joined(self, *, across_files: bool, is_whole: bool = True) -> Items:
        """A line that could not be read may belong to any run that is spread over its file's lines."""
        for group in self._spool.take(across_files=across_files):
            try:
                found = group.join([self._spool.get(offset) for offset in group.offsets])
            except (InvalidInput, ValidationError) as error:
                found = rejection("", error)
            if isinstance(found, Run) and not is_whole:
                mark_unread(found)
            if found:
                yield from self._from_reader([found], group.format, group.place, list(group.files))

    def _from_reader(self, found: Iterable[Found], format_name: str, place: str, files: list[int]) -> Items:
        """A reader's `place` is one within its record. A run with a content id has been read before."""
        for item in found:
            if not isinstance(item, Rejection):
                self.file.accepted, self.file.rejected_in_a_row = self.file.accepted + 1, 0
            if isinstance(item, RunPart):
                self._spool.add(item, self.file.number, format_name, place)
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
            else:
                yield self._finished(read, files[0], place)

    def _finished(self, run: Run, file: int, place: str = "") -> Run | Rejection:
        try:
            checked(run)
        except InvalidInput as error:
            return rejection(run.place or place, error)
        identify(run, self._repeats, file)
        return run


def _header(found: Iterable[Found] | None) -> RunPart | None:
    opening = found[0] if isinstance(found, list) and found else None
    return opening if isinstance(opening, RunPart) and opening.opens else None


def _capped(items: Iterable[Run | Rejection], name: str) -> Items:
    """A rejection of the whole file is always listed."""
    rejections = 0
    for item in items:
        is_of_record = isinstance(item, Rejection) and item.place != name
        rejections += is_of_record
        if not is_of_record or rejections <= MAX_REPORTED_REJECTIONS:
            yield item
    if (unlisted := rejections - MAX_REPORTED_REJECTIONS) > 0:
        yield Rejection(place=name, detail=f"{counted(unlisted, 'more record')} could not be read")


def _each_cause_once(items: list[Run | Rejection]) -> Items:
    by_cause: dict[str, list[Rejection]] = {}
    for item in items:
        if isinstance(item, Rejection):
            by_cause.setdefault(re.sub(r"\d+", "", item.detail), []).append(item)
    for first, *others in [*by_cause.values()][:MAX_REPORTED_REJECTIONS]:
        place = f"{first.place} and {counted(len(others), 'more record')}"
        yield first.model_copy(update={"place": place}) if others else first


def _listed(value: Any) -> list[Any]:
    """The records in an array, which an API's reply may wrap in an object."""
    lists = (found for found in [value, *map(as_dict(value).get, _LIST_KEYS)] if isinstance(found, list))
    return next((found for found in lists if any(isinstance(item, (dict, list)) for item in found)), [])
