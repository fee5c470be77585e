"""Read the runs in files and folders, with what a tool's own output folder keeps beside its traces."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from failgraph.graph_schema import Rejection, Run
from failgraph.traces.files import harbor, swe_bench
from failgraph.traces.files.file_set import NO_RUN, FileSet, Items
from failgraph.traces.files.mapping import Paths
from failgraph.traces.files.tool_folders import OutputFolders, trace_holders
from failgraph.traces.limits import MAX_REQUEST_BYTES
from failgraph.traces.readers.registry import readers_for
from failgraph.traces.validation import rejection

_TABLES = (".csv", ".tsv", ".parquet")
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".otlp", ".eval", ".traj", *_TABLES)
# What Claude Code, SWE-agent, Cline and LLaMA-Factory keep beside their traces.
_NO_TRACES = (
    "subagents/*.meta.json", "sessions-index.json", "tool-results", "preds.json", "all_preds.jsonl",
    "ui_messages.json", "task_metadata.json", "context_history.json", "hooks.jsonl", "*.compaction.json",
    "dataset_info.json",
)  # fmt: skip
_NO_TRACE_FILE = f"the folder holds no trace file ({', '.join(_SUFFIXES)}, or any with .gz or .zst)"
_NOT_NAMED_SO = "left out, since its name is not that of a trace file"


def read_path(path: Path) -> Items:
    """As `read_runs`, for a file or for a folder with all below it."""
    return read_paths([path])


def read_paths(paths: Iterable[Path], *, format: str | None = None, map: Paths | None = None) -> Items:
    """A trace may be spread over any of them."""
    return _Walk(FileSet(readers_for(format), map)).read_all(paths)


def read_uploads(files: Sequence[tuple[str, BinaryIO]], *, map: Paths | None = None) -> Items:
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
                yield rejection(name, error)
        for item in _Walk(FileSet(readers_for(None), map), upload=root).read_all([root]):
            item.place = item.place.replace(f"{root}{os.sep}", "").replace(str(root), "the upload")
            yield item


class _Walk:
    def __init__(self, files: FileSet, upload: Path | None = None) -> None:
        self._files, self._upload = files, upload
        self._upload_size = upload and sum(
            path.stat().st_size for path in upload.rglob("*") if path.is_file()
        )
        self._outputs = OutputFolders(files.readers, self._limit)
        self._visited: set[Path] = set()
        self._found_file = False
        self._skipped: list[Rejection] = []
        """Files that are no error in a folder, such as a table of something else."""

    def read_all(self, paths: Iterable[Path]) -> Items:
        """Why a folder gave nothing is said only if nothing else came of the input."""
        unexplained: list[Rejection] = []
        found = False
        with closing(self._files):
            for path in paths:
                self._visited, self._found_file, self._skipped = set(), False, []
                for item in self._read(path, {}, named=True):
                    found = True
                    yield item
                if self._upload and self._skipped:
                    yield from self._skipped
                elif not self._found_file:
                    yield rejection(path, _NO_TRACE_FILE)
                elif path.is_dir():
                    unexplained += self._skipped or [rejection(path, NO_RUN.replace("file", "folder"))]
            for item in self._files.finish():
                found = True
                yield item
        yield from [] if found else unexplained

    def _limit(self, path: Path) -> int | None:
        """An upload's files share the limit of one request, by their sizes."""
        return MAX_REQUEST_BYTES * path.stat().st_size // self._upload_size + 1 if self._upload_size else None

    def _was_picked(self, path: Path) -> bool:
        """A file that was uploaded by itself is read whatever its name."""
        return path.parent == self._upload and path.is_file()

    def _read(self, path: Path, results: swe_bench.Results, *, named: bool) -> Items:
        """`results` are those of the test reports in the folders above."""
        try:
            if not path.is_dir():
                yield from self._read_file(path, results, named=named)
            elif path.resolve() not in self._visited:  # a link may lead back up
                self._visited.add(path.resolve())
                yield from self._read_folder(path, results)
        except OSError as error:
            self._found_file = True
            yield rejection(path, error)

    def _read_file(self, path: Path, results: swe_bench.Results, *, named: bool) -> Items:
        self._found_file = True
        may_be_other, may_be_empty = not named and _has_suffix(path, _TABLES), not (named or self._upload)
        with path.open("rb") as file:
            for item in self._files.read(file, str(path), self._limit(path), may_be_empty=may_be_empty):
                if isinstance(item, Run):
                    yield swe_bench.with_result(item, path, results)
                elif may_be_other and not self._files.file.accepted:
                    self._skipped.append(item)
                else:
                    yield item

    def _read_folder(self, folder: Path, results: swe_bench.Results) -> Items:
        if own := self._outputs.read(folder):
            self._found_file = True
            yield from own
            return
        listed = sorted(folder.iterdir())
        children = [path for path in listed if _may_hold_traces(path) or self._was_picked(path)]
        if self._upload:
            self._skipped += [rejection(path, _NOT_NAMED_SO) for path in sorted({*listed} - {*children})]
        reports = swe_bench.reports_in(folder, children)
        results = results | {task: one for report in reports.values() for task, one in report.items()}
        trials = [path for path in children if path.is_dir() and harbor.is_trial(path)]
        apart = {*reports, *trials, *(folder / name for name in harbor.JOB_FILES if trials)}
        for child in trace_holders(folder, children, has_reports=bool(reports)):
            if child not in apart:
                yield from self._read(child, results, named=self._was_picked(child))
        if trials:
            self._found_file = True
            yield from self._outputs.read_trials(trials)


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().removesuffix(".gz").removesuffix(".zst").endswith(suffixes)


def _may_hold_traces(path: Path) -> bool:
    if path.name.startswith(".") or any(map(path.match, _NO_TRACES)):
        return False
    return _has_suffix(path, _SUFFIXES) or path.is_dir()
