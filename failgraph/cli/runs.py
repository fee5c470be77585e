"""`failgraph runs`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Argument, Option

from failgraph.cli.commands import app, confirm, service, show
from failgraph.cli.options import Limit, Offset, OutcomeName, RunId, Yes
from failgraph.cli.terminal import facts, say, table
from failgraph.graph_schema import (
    Category,
    InvalidInput,
    Side,
    Step,
    ValidationLog,
    counted,
    one_line,
    percent,
)
from failgraph.graph_schema.filters import RunFilter, checked_filter

if TYPE_CHECKING:
    from failgraph.diagnosis.alignment import AlignedRow, Alignment
    from failgraph.graph_schema.detection import Detection
    from failgraph.service.investigate.run_views import RunDetail, RunPage, RunSummary
    from failgraph.service.investigate.runs import OutcomeReceipt
    from failgraph.service.operate.removal import Deletion

runs = app.group("runs")

BASES = {"signals": "checks alone, not calibrated", "learned": "learned from {}"}
_STEP_TEXT = 200


@runs.default
def list_runs(limit: Limit = 50, offset: Offset = 0, **filters: Unpack[RunFilter]) -> None:
    """List stored runs, newest first."""
    show(service().runs.list(limit=limit, offset=offset, **filters), show_runs)


@runs.command("show")
def show_one(run_id: RunId) -> None:
    """Show a run's steps and its diagnosis."""
    show(service().runs.get(run_id), show_run)


@runs.command()
def log(run_id: RunId) -> None:
    """Show every check of a run, by step."""
    show(service().runs.log(run_id), show_log)


@runs.command()
def contrast(
    run_id: RunId,
    twin: Annotated[str | None, Option(help="The run to compare with. By default, its twin.")] = None,
) -> None:
    """Show a run side by side with a passed run of the same task, or of the nearest request."""
    show(service().runs.contrast(run_id, twin=twin), show_alignment)


@runs.command(writes=True)
def outcome(
    run_id: RunId,
    outcome: Annotated[OutcomeName, Argument(case_sensitive=False)],
    overrule: Annotated[
        bool, Option("--overrule", help="Change the outcome that it has. `unknown` takes it away.")
    ] = False,
) -> None:
    """Attach an outcome to a run, or to a live trace by its trace id."""
    if overrule:
        show(service().reviews.overrule(run_id, outcome), show_summary)
    else:
        show(service(create=True).runs.set_outcome(run_id, outcome), show_receipt)


@runs.command(writes=True)
def correct(
    run_id: RunId,
    root_cause: Annotated[str | None, Option(help="What really went wrong.")] = None,
    step: Annotated[int | None, Option(min=1, help="The critical step.")] = None,
    category: Annotated[Category | None, Option(case_sensitive=False, metavar="NAME")] = None,
    pattern: Annotated[str | None, Option(help="The pattern that the run belongs to.")] = None,
    author: Annotated[str | None, Option(help="Who decided.")] = None,
) -> None:
    """Replace a run's diagnosis with your own. It lasts, and guides later matches."""
    corrected = service().runs.correct(
        run_id, root_cause=root_cause, step=step, category=category, pattern_id=pattern, author=author
    )
    show(corrected, show_summary)


@runs.command(writes=True)
def delete(
    run_id: Annotated[str | None, Argument(metavar="[RUN]", help="Or choose runs by the options.")] = None,
    yes: Yes = False,
    **filters: Unpack[RunFilter],
) -> None:
    """Erase one run, or all that match, with their counts and all text derived from them."""
    if bool(run_id) == bool(checked_filter(filters)):
        raise InvalidInput("give either a run's id or a filter, such as --user")
    if run_id:
        show(service().runs.delete(run_id), f"Deleted run {run_id}.")
        return
    confirm(f"Delete {counted(service().runs.list(limit=1, **filters).total, 'run')} for good?", yes)
    show(service().runs.delete_all(**filters), show_deletion)


def show_runs(page: RunPage) -> None:
    rows = (
        (r.id, r.external_id, r.agent, r.release, _state(r), one_line(r.request or "", 60), _cause(r))
        for r in page.runs
    )
    table(["Run", "~Your id", "~Agent", "~Release", "Outcome", "~Request", "~Diagnosis"], rows)
    pruned = f" {page.pruned:,} more were pruned." * bool(page.pruned)
    say("\n" * bool(page.runs) + f"{len(page.runs):,} of {counted(page.total, 'run')}.{pruned}")


def show_deletion(receipt: Deletion) -> None:
    say(f"Deleted {counted(receipt.deleted, 'run')} at {receipt.deleted_at:%Y-%m-%d %H:%M:%S} UTC.")
    if receipt.deleted:
        table(["~Agent", ">Runs"], sorted(receipt.agents.items()))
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
    rows = ((step.index, marks.get(step.index, ""), speaker(step), step_text(step)) for step in run.steps)
    table([">Step", "", "~Who", "~Text"], rows, gap=True)
    facts(
        ("Replaced", [f"{old.created_at:%Y-%m-%d} by {old.source}: {old.root_cause}" for old in run.history]),
        ("Notes", run.notes),
    )


def speaker(step: Step) -> str:
    return step.agent or step.tool_name or step.role


def step_text(step: Step, limit: int = _STEP_TEXT) -> str:
    calls = [f"{call.name}({call.written_arguments})" for call in step.tool_calls]
    return one_line(" ".join([step.content[: 2 * limit], *calls]), limit)


def detection_facts(probability: float | None, detection: Detection | None) -> list[tuple[str, object]]:
    if probability is None or detection is None:
        return []
    basis = BASES[detection.basis].format(counted(detection.labels, "label"))
    reasons = [f"{reason.weight:+.1f} step {reason.step}: {reason.text}" for reason in detection.reasons]
    opinion = detection.llm and f"{detection.llm.outcome}: {detection.llm.reason}"
    return [
        ("Failure score", f"{percent(round(probability, 2))} ({basis})"),
        ("Because", reasons),
        ("Reading", opinion),
    ]


def show_alignment(alignment: Alignment) -> None:
    if alignment.twin_id is None:
        say("No passed run of this task, or of a similar request, is stored.")
        return
    relation = "the same task" if alignment.same_task else "another or an unnamed task"
    say(f"{alignment.run_id} beside {alignment.twin_external_id or alignment.twin_id}, of {relation}", "bold")
    marks = {"same": "=", "differs": "≠", "failed_only": "<", "passed_only": ">", "messages": ""}

    def cells(row: AlignedRow, side: Side | None) -> tuple[int | None, str]:
        who = "" if row.role == "tool" else f"{row.role}: "
        return (side.step, one_line(who + side.summary, _STEP_TEXT)) if side else (None, "")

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
