"""The verdicts that SWE-bench's harness, or a table of results, keeps beside the trajectories."""

from typing import Any, NamedTuple

from failgraph.graph_schema import Outcome
from failgraph.traces.readers.facts import read_evidence, stated_outcome
from failgraph.traces.values import Fields, as_dict, as_list, as_text, dicts, dig, first, name_in

REPORTS = ("report.json", "results*.json", "*.report.json", "per_instance_details.json", "*.csv")
_FAILED = ("unresolved_ids", "empty_patch_ids", "applied", "generated")
_TESTS = {"FAIL_TO_PASS": "Still fails", "PASS_TO_PASS": "Passed before, and now fails"}


class TaskResult(NamedTuple):
    outcome: Outcome
    evidence: str | None = None


def task_results(report: Any, folder: str) -> dict[str, TaskResult]:
    """By task, from a report on many or on the one that names its `folder`. Empty if it is no report."""
    if isinstance(passed := first(report, "resolved_ids", "resolved"), list):
        failed = {
            as_text(task): TaskResult("failure") for key in _FAILED for task in as_list(report.get(key))
        }
        return failed | dict.fromkeys(map(as_text, passed), TaskResult("success"))
    if isinstance(report, list):
        entries = {name_in(row, "instance_id") or "": row for row in dicts(report)}
    else:
        entries = {name_in(report, "instance_id") or folder: report} if is_result(report) else as_dict(report)
    if not all(task and is_result(entry) for task, entry in entries.items()):
        return {}
    results = {task: _result(entry) for task, entry in entries.items()}
    return {task: result for task, result in results.items() if result.outcome != "unknown"}


def is_result(entry: object) -> bool:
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
        for test in as_list(dig(entry, "tests_status", group, "failure"))
    ]
    if entry.get("patch_successfully_applied") is False:
        lines.append("The patch did not apply." if entry.get("patch_exists") else "There was no patch.")
    return TaskResult(outcome or "unknown", read_evidence(lines))
