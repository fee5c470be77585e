"""Read the runs in a file or in a folder of files."""

from collections.abc import Iterator
from pathlib import Path

from failgraph.graph_schema import InvalidInput, Rejection, Run, printable
from failgraph.traces.decoding import parse_json
from failgraph.traces.files import TraceFile
from failgraph.traces.readers.agentrx import AgentRxReader, read_votes
from failgraph.traces.readers.protocol import Reader
from failgraph.traces.readers.registry import readers_for
from failgraph.traces.records import rejection

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".otlp")
_AGENTRX_TRAJECTORIES = "trajectory_ir.json"
_AGENTRX_VERDICTS = "judge_output/runs/run*.json"


def read_path(path: Path, *, format: str | None = None) -> Iterator[Run | Rejection]:
    """As `read_runs`, for a file, a folder with all below it, or an AgentRx output folder."""
    return _read(path, readers_for(format))


def _read(path: Path, readers: dict[str, Reader]) -> Iterator[Run | Rejection]:
    empty = True
    for item in _walk(path, readers, set()):
        empty = False
        yield item
    if empty:
        detail = f"the folder holds no trace file ({', '.join(_SUFFIXES)}, or any of them with .gz)"
        yield Rejection(place=printable(str(path)), detail=detail)


def _walk(path: Path, readers: dict[str, Reader], visited: set[Path]) -> Iterator[Run | Rejection]:
    try:
        if not path.is_dir():
            with path.open("rb") as file:
                yield from TraceFile(str(path), readers).read(file, None)
        elif (path / _AGENTRX_TRAJECTORIES).is_file():
            yield from _agentrx_output(path)
        elif path.resolve() not in visited:  # a link may lead back up
            visited.add(path.resolve())
            for child in sorted(filter(_may_hold_traces, path.iterdir())):
                yield from _walk(child, readers, visited)
    except OSError as error:
        yield _unreadable(path, error)


def _may_hold_traces(path: Path) -> bool:
    name = path.name.lower()
    return not name.startswith(".") and (name.removesuffix(".gz").endswith(_SUFFIXES) or path.is_dir())


def _agentrx_output(folder: Path) -> Iterator[Run | Rejection]:
    """The folder's other files are AgentRx's working notes."""
    reports = []
    for path in sorted(folder.glob(_AGENTRX_VERDICTS)):
        try:
            reports.append(parse_json(path.read_bytes()))
        except InvalidInput as error:
            yield rejection(printable(str(path)), error)
        except OSError as error:
            yield _unreadable(path, error)
    yield from _walk(folder / _AGENTRX_TRAJECTORIES, {"agentrx": AgentRxReader(read_votes(reports))}, set())


def _unreadable(path: Path, error: OSError) -> Rejection:
    return Rejection(place=printable(str(path)), detail=f"cannot be read: {error.strerror or error}")
