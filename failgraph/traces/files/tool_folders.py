"""The output folders of AgentRx, OpenHands and Harbor, in which one run is spread over several files."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from failgraph.graph_schema import InvalidInput, Rejection, Run, TooLarge, counted
from failgraph.traces.files import harbor
from failgraph.traces.files.file_set import FileSet, Items
from failgraph.traces.files.records import parse_file
from failgraph.traces.limits import MAX_SPANS, check_bytes
from failgraph.traces.readers import Reader, agentrx, openhands
from failgraph.traces.validation import checked, rejection
from failgraph.traces.values import as_dict, as_text

_AGENTRX_TRAJECTORIES = "trajectory_ir.json"
_EVENT_FILE = re.compile(r"(?:event-)?(\d+)(?:-[\w-]+)?\.json")


class OutputFolders:
    def __init__(self, readers: dict[str, Reader], limit: Callable[[Path], int | None]) -> None:
        self._readers, self._limit = readers, limit
        self._trial_ids: set[str | None] = set()

    def read(self, folder: Path) -> Items | None:
        """None unless the folder is one run's, or AgentRx's, whose other files are its working notes."""
        if (folder / _AGENTRX_TRAJECTORIES).is_file():
            return self._read_agentrx(folder)
        if events := _event_files(folder):
            return _read_events(folder, events)
        return self.read_trials([folder]) if harbor.is_trial(folder) else None

    def read_trials(self, trials: list[Path]) -> Items:
        """A trial that never reached its agent is no error of the input, and is noted on another's run."""
        errors: list[Rejection] = []
        attempts = [one for trial in trials for one in harbor.attempts(trial, partial(_first_json, errors))]
        yield from errors
        missing = [attempt.folder for attempt in attempts if attempt.log is None]
        if len(missing) == len(attempts):
            yield rejection(missing[0], "the trial has no agent/trajectory.json")
        notes = (
            [f"Skipped {counted(len(missing), 'trial')} of its job with no trajectory."] if missing else []
        )
        for attempt in attempts:
            for item in self._read_attempt(attempt, attempt.log) if attempt.log else ():
                if isinstance(item, Run):
                    item.notes, notes = [*item.notes, *notes], []
                yield item

    def _read_attempt(self, attempt: harbor.Attempt, log: Path) -> Items:
        try:
            whole = harbor.continued(log)
            for item in (
                _read_json(whole, log, self._readers) if whole else self._read_file(log, self._readers)
            ):
                if isinstance(item, Run):
                    # Some agents give every trajectory the same id.
                    if not item.external_id or item.external_id in self._trial_ids:
                        item.external_id = as_text(attempt.result.get("trial_name")) or attempt.folder.name
                    self._trial_ids.add(item.external_id)
                    item = checked(harbor.with_result(item, attempt))
                yield item
        except (InvalidInput, OSError) as error:
            yield rejection(log, error)

    def _read_agentrx(self, folder: Path) -> Items:
        errors: list[Rejection] = []
        reports = [_first_json(errors, path) for path in sorted(folder.glob("judge_output/runs/run*.json"))]
        yield from errors
        reader = partial(agentrx.read, votes=agentrx.read_votes(reports))
        yield from self._read_file(folder / _AGENTRX_TRAJECTORIES, {"agentrx": reader})

    def _read_file(self, path: Path, readers: dict[str, Reader]) -> Items:
        with path.open("rb") as file:
            yield from FileSet(readers).read_alone(file, str(path), self._limit(path))


def trace_holders(folder: Path, children: list[Path], *, has_reports: bool) -> list[Path]:
    """In a tool's own output folder, the rest repeats these or is about them."""
    if outputs := [path for path in children if path.name in ("output.jsonl", "output.jsonl.gz")]:
        with suppress(InvalidInput, OSError):
            if "eval_output_dir" in as_dict(parse_file(folder / "metadata.json")):  # OpenHands'
                return outputs
    if has_reports and folder / "trajs" in children:  # SWE-bench's
        return [folder / "trajs"]
    if folder / f"{folder.name}.messages.json" in children:  # Cline's
        return [path for path in children if path.name != f"{folder.name}.json"]
    return children


def _event_files(folder: Path) -> list[Path]:
    """OpenHands saves a conversation as a folder `events` with a numbered file for each."""
    events = folder if folder.name == "events" else folder / "events"
    numbered = sorted(
        (int(found[1]), path) for path in events.glob("*.json") if (found := _EVENT_FILE.fullmatch(path.name))
    )
    with suppress(InvalidInput):
        if numbered and openhands.is_event(parse_file(numbered[0][1])):
            return [path for _, path in numbered]
    return []


def _read_events(folder: Path, paths: list[Path]) -> Items:
    try:
        check_bytes(sum(path.stat().st_size for path in paths))
        if len(paths) > MAX_SPANS:
            raise TooLarge(f"one run may have {MAX_SPANS:,} events")
    except TooLarge as error:
        yield rejection(folder, error)
        return
    home, errors = paths[0].resolve().parents[1], list[Rejection]()
    state = as_dict(_first_json(errors, home / "base_state.json"))
    events = [_first_json(errors, path) for path in paths]
    yield from errors
    record = {"id": home.name} | state | {"events": events, "incomplete": None in events}
    yield from _read_json(record, folder, {"openhands": openhands.read})


def _read_json(record: object, place: Path, readers: dict[str, Reader]) -> Items:
    return FileSet(readers).read_alone(json.dumps(record).encode(), str(place))


def _first_json(errors: list[Rejection], *paths: Path) -> Any:
    """The value in the first of the files that exists. If it cannot be read, `errors` gets the reason."""
    path = next(filter(Path.is_file, paths), None)
    try:
        return parse_file(path) if path and path.stat().st_size else None
    except (InvalidInput, OSError) as error:
        errors.append(rejection(path, error))
        return None
