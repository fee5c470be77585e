"""Stored runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from failgraph.cli.terminal import facts, say, table
from failgraph.cli.views.detection import detection_facts
from failgraph.graph_schema import Side, Step, ValidationLog, counted, one_line

if TYPE_CHECKING:
    from failgraph.diagnosis.alignment import AlignedRow, Alignment
    from failgraph.service.investigate.run_views import RunDetail, RunPage, RunSummary
    from failgraph.service.investigate.runs import OutcomeReceipt
    from failgraph.service.operate.removal import Deletion

_STEP_TEXT = 200


def show_runs(page: RunPage) -> None:
    if page.runs:
        rows = (
            (
                run.id,
                run.external_id,
                run.agent,
                run.release,
                _state(run),
                one_line(run.request or "", 60),
                _cause(run),
            )
            for run in page.runs
        )
        table(["Run", "~Your id", "~Agent", "~Release", "Outcome", "~Request", "~Diagnosis"], rows)
        say()
    say(
        f"{len(page.runs):,} of {counted(page.total, 'run')}."
        + f" {page.pruned:,} more were pruned." * bool(page.pruned)
    )


def show_deletion(receipt: Deletion) -> None:
    say(f"Deleted {counted(receipt.deleted, 'run')} at {receipt.deleted_at:%Y-%m-%d %H:%M:%S} UTC.")
    if receipt.deleted:
        table(["~Agent", "Runs"], sorted(receipt.agents.items()))
        say("Their text, diagnoses, readings, search entries and counts are gone. Exports still hold them.")


def _state(run: RunSummary) -> str:
    return "pending" if run.pending else "failure (inferred)" if run.inferred_failure else run.outcome


def _cause(run: RunSummary) -> str | None:
    if (found := run.diagnosis) is None:
        return None
    return found.pattern_title if found.certainty == "explained" and found.pattern_title else found.headline


def show_summary(run: RunSummary) -> None:
    say(f"{run.id}: {_state(run)}", "bold")
    about = [
        ("Your id", run.external_id),
        ("Agent", run.agent),
        ("Release", run.release),
        ("Model", run.model),
        ("Task", run.task),
        ("Session", run.session),
        ("Environment", run.environment),
        ("Reading", "waiting" if run.waits_for_reading else run.reading and run.reading.reason),
        ("Error", run.error),
    ]
    if (found := run.diagnosis) is None:
        facts(*about)
        return
    from failgraph.diagnosis.report import contrast_rows, finding_rows, suspect_rows

    facts(
        *about,
        *finding_rows(found),
        ("Decided by", found.author),
        ("Evidence", [f'Step {evidence.step}: "{evidence.quote}"' for evidence in found.evidence]),
        *(contrast_rows(found.contrast) if found.contrast else ()),
        ("Suspects", [f"{label}: {reason}" for label, reason in suspect_rows(found)]),
        ("Pattern", found.pattern_id and f"{found.pattern_id} {found.pattern_title}"),
    )


def show_run(run: RunDetail) -> None:
    show_summary(run)
    facts(*detection_facts(run.failure_probability, run.detection))
    marks: dict[int | None, str] = {violation.step: "violation" for violation in run.violations}
    if found := run.diagnosis:
        marks |= dict.fromkeys(found.path, "path")
        marks |= {suspect.step: "suspect" for suspect in found.suspects}
        marks |= {
            found.symptom_step: "symptom",
            found.step: "CRITICAL" if found.certainty == "explained" else "LIKELY",
        }
    say()
    rows = (
        (step.index, marks.get(step.index, ""), step.agent or step.tool_name or step.role, _step_text(step))
        for step in run.steps
    )
    table([">Step", "", "~Who", "~Text"], rows)
    facts(
        ("Replaced", [f"{old.created_at:%Y-%m-%d} by {old.source}: {old.root_cause}" for old in run.history]),
        ("Notes", run.notes),
    )


def _step_text(step: Step) -> str:
    calls = [f"{call.name}({call.written_arguments})" for call in step.tool_calls]
    return one_line(" ".join([step.content[: 2 * _STEP_TEXT], *calls]), _STEP_TEXT)


def show_alignment(alignment: Alignment) -> None:
    if alignment.twin_id is None:
        say("No passed run of this task, or of a similar request, is stored.")
        return
    relation = "the same task" if alignment.same_task else "another or an unnamed task"
    say(f"{alignment.run_id} beside {alignment.twin_external_id or alignment.twin_id}, of {relation}", "bold")
    marks = {"same": "=", "differs": "≠", "failed_only": "<", "passed_only": ">", "messages": ""}

    def cells(row: AlignedRow, side: Side | None) -> tuple[int | None, str]:
        speaker = "" if row.role == "tool" else f"{row.role}: "
        return (side.step, one_line(speaker + side.summary, _STEP_TEXT)) if side else (None, "")

    rows = (
        (
            "*" if row.failed and row.failed.step == alignment.step else "",
            *cells(row, row.failed),
            marks[row.match],
            *cells(row, row.passed),
        )
        for row in alignment.rows
    )
    table(["", ">Step", "~This run", "", ">Step", "~The other run"], rows)
    if alignment.step:
        say(f"* marks step {alignment.step}, which the diagnosis names.")
    if alignment.truncated:
        say("A long run was cut to the part around that step.")


def show_log(log: ValidationLog) -> None:
    rows = ((one.step, one.standing, one.constraint_id, one.detail or "") for one in log.evaluations)
    table([">Step", "Status", "~Check", "~Detail"], rows)
    say(f"{counted(len(log.passed.keys() - log.constraints.keys()), 'other check')} applied and held.")


def show_receipt(receipt: OutcomeReceipt) -> None:
    if receipt.run:
        show_summary(receipt.run)
    else:
        say("That trace is not a run yet. The outcome is applied if its spans arrive within a week.")
