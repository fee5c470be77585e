"""Read the runs in files and folders, with what a tool's own output folder keeps beside its traces."""

import json
import os
import re
import shutil
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple

from failgraph.graph_schema import InvalidInput, Rejection, Run, counted, printable
from failgraph.traces.decoding import Entry, parse_json, rejection, too_many_bytes
from failgraph.traces.files import NO_RUN, FileSet, file_set, read_alone
from failgraph.traces.limits import MAX_REQUEST_BYTES, MAX_SPANS
from failgraph.traces.mapping import FieldMap, Paths
from failgraph.traces.readers import harbor, swe_bench
from failgraph.traces.readers.facts import read_evidence
from failgraph.traces.readers.protocol import Reader
from failgraph.traces.readers.registry import readers_for
from failgraph.traces.readers.swe_bench import TaskResult
from failgraph.traces.records import read_records
from failgraph.traces.validation import checked
from failgraph.traces.values import Fields, as_dict, as_text

_TABLES = (".csv", ".tsv", ".parquet")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".otlp", ".eval", ".traj", *_TABLES)
_AGENTRX_TRAJECTORIES = "trajectory_ir.json"
_AGENTRX_VERDICTS = "judge_output/runs/run*.json"
_EVENT_FILE = re.compile(r"(?:event-)?(\d+)(?:-[\w-]+)?\.json")
# What Claude Code, SWE-agent, Cline and Gemini CLI keep beside their traces.
_NO_TRACES = (
    "subagents/*.meta.json", "sessions-index.json", "tool-results", "preds.json", "all_preds.jsonl",
    "ui_messages.json", "task_metadata.json", "context_history.json", "hooks.jsonl", "*.compaction.json",
)  # fmt: skip
_NOT_NAMED_SO = "left out, since its name is not that of a trace file"
_OPENHANDS_OUTPUT = ("output.jsonl", "output.jsonl.gz")


_Results = dict[str, TaskResult]


def read_path(path: Path, *, format: str | None = None) -> Iterator[Run | Rejection]:
    """As `read_runs`, for a file or for a folder with all below it."""
    return read_paths([path], format=format)


def read_paths(
    paths: Iterable[Path], *, format: str | None = None, map: Paths | None = None
) -> Iterator[Run | Rejection]:
    """A trace may be spread over any of them."""
    return _read(paths, readers_for(format), FieldMap(map) if map else None)


def read_uploads(
    files: Sequence[tuple[str, BinaryIO]], *, map: Paths | None = None
) -> Iterator[Run | Rejection]:
    """Files with relative paths for names, read as the folder they came from. Each one left out is named."""
    with TemporaryDirectory() as temporary:
        root = Path(temporary)
        for name, file in files:
            path = root.joinpath(*(part for part in re.split(r"[/\\:\0]", name) if part.strip(".")))
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as copy:
                    shutil.copyfileobj(file, copy)
            except OSError as error:
                yield _unreadable(Path(name), error)
        size = sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
        upload = _Upload(MAX_REQUEST_BYTES / (size or 1), {*filter(Path.is_file, root.iterdir())})
        for item in _read([root], readers_for(None), FieldMap(map) if map else None, upload):
            item.place = item.place.replace(f"{root}{os.sep}", "").replace(str(root), "the upload")
            yield item


class _Upload(NamedTuple):
    expansion: float
    """How many times its size each file may decompress into."""
    chosen: set[Path]
    """The files that were picked one by one, and so are read whatever their names."""


def _read(
    paths: Iterable[Path], readers: dict[str, Reader], fields: FieldMap | None, upload: _Upload | None = None
) -> Iterator[Run | Rejection]:
    with file_set(readers, fields) as files:
        unexplained, found = [], False
        for path in paths:
            walk = _Walk(files, upload)
            for item in walk.read(path, {}, named=True):
                found = True
                yield item
            place = printable(str(path))
            if upload and walk.skipped:
                yield from walk.skipped
            elif not walk.found_file:
                detail = f"the folder holds no trace file ({', '.join(_SUFFIXES)}, or any with .gz or .zst)"
                yield Rejection(place=place, detail=detail)
            elif path.is_dir():
                unexplained += walk.skipped or [
                    Rejection(place=place, detail=NO_RUN.replace("file", "folder"))
                ]
        for item in files.finish():
            found = True
            yield item
    yield from [] if found else unexplained


class _Walk:
    def __init__(self, files: FileSet, upload: _Upload | None) -> None:
        self._files, self._upload = files, upload
        self._chosen = upload.chosen if upload else set()
        self._visited: set[Path] = set()
        self._trial_ids: set[str | None] = set()
        self.found_file = False
        self.skipped: list[Rejection] = []
        """Files that are no error in a folder, such as a table of something else."""

    def read(self, path: Path, results: _Results, *, named: bool = False) -> Iterator[Run | Rejection]:
        """`results` are those of a test report in a folder above, by task."""
        try:
            if not path.is_dir():
                yield from self._read_file(path, results, named=named or path in self._chosen)
            elif path.resolve() not in self._visited:  # a link may lead back up
                self._visited.add(path.resolve())
                yield from self._read_folder(path, results)
        except OSError as error:
            self.found_file = True
            yield _unreadable(path, error)

    def _limit(self, path: Path) -> int | None:
        return self._upload and int(self._upload.expansion * path.stat().st_size) + 1

    def _read_file(self, path: Path, results: _Results, *, named: bool) -> Iterator[Run | Rejection]:
        self.found_file, may_be_other = True, not named and _plain_name(path).endswith(_TABLES)
        with path.open("rb") as file:
            for item in self._files.read(
                file, str(path), self._limit(path), may_be_empty=not named and not self._upload
            ):
                if isinstance(item, Run):
                    yield _with_result(item, path, results)
                elif may_be_other and not self._files.accepted:
                    self.skipped.append(item)
                else:
                    yield item

    def _read_folder(self, folder: Path, results: _Results) -> Iterator[Run | Rejection]:
        children = sorted(path for path in folder.iterdir() if _may_hold_traces(path) or path in self._chosen)
        subfolders = filter(Path.is_dir, children)
        trials = [folder] if harbor.is_trial(folder) else [*filter(harbor.is_trial, subfolders)]
        if (folder / _AGENTRX_TRAJECTORIES).is_file():
            own = self._read_agentrx(folder)
        elif events := _event_files(folder):
            own = _read_events(folder, events)
        elif trials == [folder]:
            own = self._read_trials(trials)
        else:
            # The harness's own report on a task comes last, since it has the failed tests.
            beside = [*children, *folder.glob("results/results.json"), *folder.glob("logs/*/report.json")]
            reports = {path: found for path in beside if (found := _task_results(path))}
            results = results | {task: one for found in reports.values() for task, one in found.items()}
            job_files = {folder / name for name in (*harbor.RESULTS, "config.json", "lock.json") if trials}
            if self._upload:
                others = sorted({*folder.iterdir()} - {*children})
                self.skipped += [
                    Rejection(place=printable(str(path)), detail=_NOT_NAMED_SO) for path in others
                ]
            for child in sorted(
                {*_trace_holders(folder, children, bool(reports))} - {*reports, *trials, *job_files}
            ):
                yield from self.read(child, results)
            if not trials:
                return
            own = self._read_trials(trials)
        self.found_file = True
        yield from own

    def _read_agentrx(self, folder: Path) -> Iterator[Run | Rejection]:
        """The folder's other files are AgentRx's working notes."""
        from failgraph.traces.readers.agentrx import AgentRxReader, read_votes

        reports = []
        for path in sorted(folder.glob(_AGENTRX_VERDICTS)):
            reports.append((yield from _json_in(path)))
        with (path := folder / _AGENTRX_TRAJECTORIES).open("rb") as file:
            yield from read_alone(
                file, str(path), {"agentrx": AgentRxReader(read_votes(reports))}, max_bytes=self._limit(path)
            )

    def _read_trials(self, trials: list[Path]) -> Iterator[Run | Rejection]:
        """A trial that never reached its agent is no error of the input, and is noted on another's run."""
        attempts: list[tuple[Path | None, Path, Fields]] = []
        for trial in trials:
            result = yield from _json_in(*(trial / name for name in harbor.RESULTS))
            attempts += harbor.attempts(trial, as_dict(result))
        missing = [folder for log, folder, _ in attempts if log is None]
        notes = [f"Skipped {counted(len(missing), 'trial')} of its job with no trajectory."] * bool(missing)
        if len(missing) == len(attempts):
            yield Rejection(place=printable(str(missing[0])), detail="the trial has no agent/trajectory.json")
        for log, folder, result in attempts:
            rewards = yield from _json_in(
                folder / "verifier" / "reward.json", folder / "verifier" / "reward.txt"
            )
            for item in self._read_trial(log, folder, result, rewards) if log else ():
                if isinstance(item, Run):
                    item.notes, notes = [*item.notes, *notes], []
                yield item

    def _read_trial(self, log: Path, folder: Path, result: Any, rewards: object) -> Iterator[Run | Rejection]:
        try:
            with log.open("rb") as file:
                whole = harbor.continued(log, _parsed)
                for item in read_alone(
                    json.dumps(whole).encode() if whole else file,
                    str(log),
                    self._files.readers,
                    max_bytes=None if whole else self._limit(log),
                ):
                    if isinstance(item, Run):
                        # Some agents give every trajectory the same id.
                        if not item.external_id or item.external_id in self._trial_ids:
                            item.external_id = as_text(result.get("trial_name")) or folder.name
                        self._trial_ids.add(item.external_id)
                    yield (
                        checked(harbor.with_result(item, folder, result, rewards))
                        if isinstance(item, Run)
                        else item
                    )
        except InvalidInput as error:
            yield rejection(printable(str(log)), error)
        except OSError as error:
            yield _unreadable(folder, error)


def _plain_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").removesuffix(".zst")


def _may_hold_traces(path: Path) -> bool:
    if path.name.startswith(".") or any(map(path.match, _NO_TRACES)):
        return False
    return _plain_name(path).endswith(_SUFFIXES) or path.is_dir()


def _trace_holders(folder: Path, children: list[Path], has_reports: bool) -> list[Path]:
    """In a tool's own output folder, the rest repeats these or is about them."""
    outputs = [path for path in children if path.name in _OPENHANDS_OUTPUT]
    if outputs and _is_openhands_evaluation(folder):
        return outputs
    if has_reports and folder / "trajs" in children:
        return [folder / "trajs"]
    session = folder / f"{folder.name}.messages.json"  # Cline's
    return [path for path in children if session not in children or path.name != f"{folder.name}.json"]


def _is_openhands_evaluation(folder: Path) -> bool:
    try:
        return "eval_output_dir" in as_dict(_parsed(folder / "metadata.json"))
    except (InvalidInput, OSError):
        return False


def _event_files(folder: Path) -> list[Path]:
    """OpenHands saves a conversation as a folder `events` with a numbered file for each."""
    from failgraph.traces.readers.openhands import is_event

    events = folder if folder.name == "events" else folder / "events"
    numbered = sorted(
        (int(found[1]), path) for path in events.glob("*.json") if (found := _EVENT_FILE.fullmatch(path.name))
    )
    try:
        return [path for _, path in numbered] if numbered and is_event(_parsed(numbered[0][1])) else []
    except InvalidInput:
        return []


def _read_events(folder: Path, paths: list[Path]) -> Iterator[Run | Rejection]:
    home, place = paths[0].resolve().parents[1], printable(str(folder))
    if len(paths) > MAX_SPANS or sum(path.stat().st_size for path in paths) > MAX_REQUEST_BYTES:
        yield rejection(place, too_many_bytes(MAX_REQUEST_BYTES))
        return
    state, events = as_dict((yield from _json_in(home / "base_state.json"))), []
    for path in paths:
        events.append((yield from _json_in(path)))
    record = {"id": home.name} | state | {"events": events, "incomplete": None in events}
    yield from read_alone(json.dumps(record).encode(), str(folder), readers_for("openhands"))


def _task_results(path: Path) -> _Results:
    if not any(map(path.match, swe_bench.REPORTS)):
        return {}
    try:
        if path.suffix != ".csv":
            return swe_bench.task_results(_parsed(path), path.parent.name)
        with path.open("rb") as file:
            rows = (row.value for row in read_records(file, "", MAX_REQUEST_BYTES) if isinstance(row, Entry))
            return swe_bench.task_results([*takewhile(swe_bench.is_result, rows)], "")
    except (InvalidInput, OSError):
        return {}


def _with_result(run: Run, path: Path, results: _Results) -> Run:
    """SWE-agent names a trajectory's file for its task, such as `owner__project-123`."""
    name = printable(path.name.partition(".traj")[0] if ".traj" in path.name else path.stem)
    if name in results or (".traj" in path.name and (name == path.parent.name or "__" in name)):
        run.task = run.task or name
    if result := results.get(run.task or ""):
        run.outcome, run.evidence = result.outcome, read_evidence(run.evidence, result.evidence)
    return checked(run)


def _parsed(path: Path) -> Any:
    if path.stat().st_size > MAX_REQUEST_BYTES:
        raise too_many_bytes(MAX_REQUEST_BYTES)
    return parse_json(path.read_bytes())


def _json_in(*paths: Path) -> Generator[Rejection, None, Any]:
    """Returns the value in the first of the files that exists, or yields why it cannot be read."""
    path = next(filter(Path.is_file, paths), None)
    try:
        return _parsed(path) if path and path.stat().st_size else None
    except InvalidInput as error:
        yield rejection(printable(str(path)), error)
    except OSError as error:
        yield _unreadable(path or paths[0], error)
    return None


def _unreadable(path: Path, error: OSError) -> Rejection:
    return Rejection(place=printable(str(path)), detail=f"cannot be read: {error.strerror or error}")
