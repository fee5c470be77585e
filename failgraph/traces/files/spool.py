"""Hold what belongs to unfinished runs until the input ends, in a temporary file once it outgrows memory."""

import io
import pickle
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from tempfile import SpooledTemporaryFile
from typing import Any

from failgraph.graph_schema import TooLarge
from failgraph.traces.limits import MAX_REQUEST_BYTES, MAX_SPANS, megabytes
from failgraph.traces.readers import Joined, RunPart

SPOOL_BYTES = 64 * 1024 * 1024
_SHORTEST_UNIQUE_KEY = 16
"""A shorter one, such as `1`, was made up and may name another run in another file."""


class Overflow(TooLarge):
    """One run has too many parts for the file to be read on."""


@dataclass(slots=True)
class Group:
    """The parts of one run."""

    format: str
    place: str
    join: Callable[[list[Any]], Joined]
    files: dict[int, None] = field(default_factory=dict)
    """The numbers of the files that hold them, in order."""
    offsets: list[int] = field(default_factory=list)
    size: int = 0


class Spool:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(SPOOL_BYTES)  # noqa: SIM115
        self._in_file: dict[Hashable, Group] = {}
        self._across_files: dict[Hashable, Group] = {}

    def close(self) -> None:
        self._file.close()

    def put(self, value: object) -> int:
        offset = self._file.seek(0, io.SEEK_END)
        self._file.write(pickle.dumps(value))
        return offset

    def get(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)  # only ever what `put` wrote

    def add(self, part: RunPart, file: int, format_name: str, place: str) -> None:
        """Raises `Overflow` when the part's run passes a limit."""
        is_shared = part.across_files and len(part.key) >= _SHORTEST_UNIQUE_KEY
        groups = self._across_files if is_shared else self._in_file
        key = (part.join if is_shared else format_name, part.key)
        group = groups.setdefault(key, Group(format_name, place, part.join))
        group.files[file] = None
        group.offsets.append(self.put(part.value))
        group.size += self._file.tell() - group.offsets[-1]
        if len(group.offsets) > MAX_SPANS or group.size > MAX_REQUEST_BYTES:
            del groups[key]
            raise Overflow(
                f"one run may have {MAX_SPANS:,} spans or lines and {megabytes(MAX_REQUEST_BYTES)}; "
                "the rest of the file was not read"
            )

    def take(self, *, across_files: bool) -> Iterator[Group]:
        """The groups that end with the current file, or those that end with the last."""
        groups = self._across_files if across_files else self._in_file
        yield from groups.values()
        groups.clear()
