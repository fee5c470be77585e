"""The verdicts that SWE-bench's harness, or a table of results, keeps beside the trajectories."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from failgraph.graph_schema import InvalidInput, Outcome, Run, printable
from failgraph.traces.facts import read_evidence
from failgraph.traces.files import Entry
from failgraph.traces.files.records import parse_file, read_records
from failgraph.traces.limits import MAX_REQUEST_BYTES
from failgraph.traces.outcomes import stated_outcome
from failgraph.traces.validation import checked
from failgraph.traces.values import Fields, as_dict, as_list, as_text, dicts, dig, first, name_in

_REPORTS = ("report.json", "results*.json", "*.report.json", "per_instance_details.json")
_BELOW = (
    "results/results.json",
    "results/*.csv",
    "logs/*/report.json",
    "logs/run_evaluation/*/*/*/report.json",
)
_FAILED = ("unresolved_ids", "empty_patch_ids", "applied", "generated")
_TESTS = {"FAIL_TO_PASS": "Still fails", "PASS_TO_PASS": "Passed before, and now fails"}


class TaskResult(NamedTuple):
    outcome: Outcome
    evidence: str | None = None


Results = dict[str, TaskResult]


def reports_in(folder: Path, children: list[Path]) -> dict[Path, Results]:
    """By file. The harness's own report on a task comes last, since it has the failed tests."""
    beside = [*children, *(path for pattern in _BELOW for path in sorted(folder.glob(pattern)))]
    return {path: results for path in beside if path.is_file() and (results := _read_report(path))}


def with_result(run: Run, path: Path, results: Results) -> Run:
    """SWE-agent names a trajectory's file for its task, such as `owner__project-123`."""
    name = printable(path.name.partition(".traj")[0] if ".traj" in path.name else path.stem)
    name = printable(path.parent.name) if name not in results and path.parent.name in results else name
    if name in results or (".traj" in path.name and (name == path.parent.name or "__" in name)):
        run.task = run.task or name
    if result := results.get(run.task or ""):
        run.outcome, run.evidence = result.outcome, read_evidence(run.evidence, result.evidence)
    return checked(run)


def _read_report(path: Path) -> Results:
    with suppress(InvalidInput, OSError), path.open("rb") as file:
        if path.suffix == ".csv":
            rows = (row.value for row in read_records(file, "", MAX_REQUEST_BYTES) if isinstance(row, Entry))
            if _is_result(opening := next(rows, None)):  # any other table is left unread
                return _task_results([opening, *filter(_is_result, rows)], "")
        # The harness names its summary for the model and the run.
        elif any(map(path.match, _REPORTS)) or b'"total_instances"' in file.read(100):
            return _task_results(parse_file(path), path.parent.name)
    return {}


def _task_results(report: Any, folder: str) -> Results:
    """By task, from a report on many or on the one that names its `folder`. Empty if it is no report."""
    if isinstance(passed := first(report, "resolved_ids", "resolved"), list):
        failed = {
            as_text(task): TaskResult("failure") for key in _FAILED for task in as_list(report.get(key))
        }
        return failed | dict.fromkeys(map(as_text, passed), TaskResult("success"))
    if isinstance(report, list):
        entries = {name_in(row, "instance_id") or "": row for row in dicts(report)}
    else:
        entries = (
            {name_in(report, "instance_id") or folder: report} if _is_result(report) else as_dict(report)
        )
    if not all(task and _is_result(entry) for task, entry in entries.items()):
        return {}
    results = {task: _result(entry) for task, entry in entries.items()}
    return {task: result for task, result in results.items() if result.outcome != "unknown"}


def _is_result(entry: object) -> bool:
    """A run may say that it is resolved too, but has messages or a history."""
    fields = as_dict(entry)
    has_steps = any(dicts(value) or as_text(value).startswith("[{") for value in fields.values())
    verdict = first(fields, "resolved", "patch_exists")
    is_stated = isinstance(verdict, bool) or ("instance_id" in fields and stated_outcome(verdict) is not None)
    return is_stated and not has_steps


def _result(entry: Fields) -> TaskResult:
    outcome = "failure" if entry.get("patch_exists") is False else stated_outcome(entry.get("resolved"))
    lines = [
        f"{said}: {as_text(test)}"
        for group, said in _TESTS.items()
        for test in as_list(dig(entry.get("tests_status", entry), group, "failure"))
    ]
    if entry.get("patch_successfully_applied") is False:
        lines.append("The patch did not apply." if entry.get("patch_exists") else "There was no patch.")
    return TaskResult(outcome or "unknown", read_evidence(lines))
