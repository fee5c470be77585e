"""Turn whatever a caller has, from a path to a dict, into runs, prompts and tools."""

import json
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from io import IOBase
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, Self, TypeAlias, TypeVar, cast

from pydantic import Field, JsonValue
from pydantic_core import to_json

from failgraph.graph_schema import MAX_NAME_LENGTH, InvalidInput, Outcome, Record, Rejection, Run
from failgraph.traces import decode_text, read_paths, read_runs, read_tools
from failgraph.traces.files.mapping import Paths
from failgraph.traces.validation import identify

Traces: TypeAlias = (
    "str | os.PathLike[str] | bytes | BinaryIO | Mapping[str, object] | Run | Rejection | Iterable[Traces]"
)
"""A file or folder, a file's bytes, an open binary file, one run as a dict, or several of these."""

T = TypeVar("T")

_MAX_CONFIG_BYTES = 4 * 2**20
_PART_RUNS = 200
_PART_CHARACTERS = 16_000_000


class PerRun(Record):
    """An answer for each run that could be read, and an error for each place that could not."""

    errors: list[Rejection] = Field(default_factory=list)

    def extend(self, later: Self) -> None:
        for field in type(self).model_fields:
            getattr(self, field).extend(getattr(later, field))


def read_traces(
    traces: Traces,
    *,
    format: str | None = None,
    map: Paths | None = None,
    agent: str | None = None,
    release: str | None = None,
    outcome: Outcome | None = None,
) -> Iterator[Run | Rejection]:
    """The runs, not yet redacted, with `agent`, `release` and `outcome` put over their own."""
    overrides = {
        field: checked_name(field, value)
        for field, value in (("agent", agent), ("release", release), ("outcome", outcome))
        if value
    }
    if outcome not in (None, "success", "failure", "unknown"):
        raise InvalidInput(f"outcome must be success, failure or unknown, not {outcome!r}")
    repeats = Counter[Hashable]()
    for item in _read(traces, format, map):
        if isinstance(item, Run) and (overrides or not item.content_id):
            item = item.model_copy(update=overrides)
            identify(item, repeats)  # one that the caller built
        yield item


def checked_name(field: str, value: str) -> str:
    name = value.strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise InvalidInput(f"{field} must be 1 to {MAX_NAME_LENGTH} printable characters")
    return name


def in_parts(items: Iterable[Run | Rejection]) -> Iterator[list[Run | Rejection]]:
    """Parts that are large enough to share a commit and small enough to hold the write lock briefly."""
    part: list[Run | Rejection] = []
    characters = 0
    for item in items:
        part.append(item)
        if isinstance(item, Run):
            characters += sum(len(step.content) + 200 for step in item.steps)
            characters += len(to_json([step.tool_calls for step in item.steps if step.tool_calls]))
        if len(part) >= _PART_RUNS or characters >= _PART_CHARACTERS:
            yield part
            part, characters = [], 0
    if part:
        yield part


def _read(traces: Traces, format: str | None, paths: Paths | None) -> Iterator[Run | Rejection]:
    if isinstance(traces, Run | Rejection):
        yield traces
    elif isinstance(traces, str | os.PathLike):
        yield from read_paths([Path(traces)], format=format, map=paths)
    elif isinstance(traces, bytes | IOBase):
        name = str(getattr(traces, "name", "input"))
        yield from read_runs(cast("bytes | BinaryIO", traces), name, format=format, map=paths)
    elif isinstance(traces, Mapping) or _is_list_of_dicts(traces):
        # A list of dicts is read as one document: it may be runs, or one run's messages or spans.
        yield from read_runs(json.dumps(traces, default=str).encode(), "input", format=format, map=paths)
    else:
        # Paths are read together, since a trace may be spread over them.
        for are_paths, sources in groupby(traces, lambda source: isinstance(source, str | os.PathLike)):
            if are_paths:
                yield from read_paths(map(Path, cast("Iterator[str]", sources)), format=format, map=paths)
            else:
                yield from (item for source in sources for item in _read(source, format, paths))


def _is_list_of_dicts(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def read_prompt(path: Path) -> str:
    return _read_file(path, decode_text)


def read_tool_list(path: Path) -> list[JsonValue]:
    return [tool.model_dump() for tool in _read_file(path, read_tools)]


def _read_file(path: Path, parse: Callable[[bytes], T]) -> T:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_CONFIG_BYTES + 1)
        if len(data) > _MAX_CONFIG_BYTES:
            raise InvalidInput(f"the file is larger than {_MAX_CONFIG_BYTES // 2**20} MB")
        return parse(data)
    except (OSError, InvalidInput) as error:
        raise InvalidInput(f"{path}: {getattr(error, 'strerror', error)}") from None
