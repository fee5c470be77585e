"""One run's diagnosis for a reader: as data, for a terminal, or as Markdown."""

from dataclasses import dataclass, field

from failgraph.analysis import Analysis
from failgraph.checks import Violation
from failgraph.graph_schema import (
    Category,
    Contrast,
    Outcome,
    Record,
    Role,
    Step,
    ValidationLog,
    Verdict,
    markdown_text,
    one_line,
    printable,
)

_SUMMARY_LENGTH = 200
_MOST_STEPS = 12
_MOST_VIOLATIONS = 20


class StepSummary(Record):
    index: int
    role: Role
    name: str | None
    """The agent that spoke or the tool that answered."""
    summary: str
    is_error: bool


class Report(Record):
    external_id: str | None
    place: str
    agent: str
    outcome: Outcome
    notes: list[str]
    """What the reader dropped or could not find, and the checks that ended in an error."""
    diagnosis: Verdict | None
    """None for a run that did not fail."""
    violations: list[Violation]
    steps: list[StepSummary]
    """The steps from the critical one to the symptom. A long path keeps its two ends."""


def build_report(analysis: Analysis, log: ValidationLog, verdict: Verdict | None) -> Report:
    run = analysis.run
    on_path = {verdict.step, *verdict.path, verdict.symptom_step} if verdict else set()
    steps = [step for step in analysis.steps if step.index in on_path]
    if len(steps) > _MOST_STEPS:
        steps = steps[: _MOST_STEPS // 2] + steps[-_MOST_STEPS // 2 :]
    errors = (entry for entry in log.evaluations if entry.status == "error")
    unchecked = dict.fromkeys(
        f"{entry.constraint_id} was not checked. {entry.detail or ''}" for entry in errors
    )
    return Report(
        external_id=run.external_id,
        place=run.place,
        agent=run.agent,
        outcome=run.outcome,
        notes=[*run.notes, *(note.strip() for note in unchecked)],
        diagnosis=verdict,
        violations=[Violation.of(violation, log) for violation in log.violations],
        steps=[_summarise(step) for step in steps],
    )


def _summarise(step: Step) -> StepSummary:
    calls = [f"{call.name}({call.written_arguments})" for call in step.tool_calls]
    return StepSummary(
        index=step.index,
        role=step.role,
        name=step.tool_name or step.agent,
        summary=one_line(" ".join([*calls, step.content]), _SUMMARY_LENGTH),
        is_error=step.is_error,
    )


@dataclass
class _Section:
    heading: str | None
    rows: list[tuple[str, str]] = field(default_factory=list)


def render_text(report: Report) -> str:
    lines = [printable(one_line(_heading(report)))]
    for section in _sections(report):
        lines += ["", section.heading] if section.heading else [""]
        rows = [(printable(one_line(label, 40)), printable(one_line(text))) for label, text in section.rows]
        width = max(len(label) for label, _ in rows)
        lines += [f"  {label:<{width}}  {text}".rstrip() for label, text in rows]
    return "\n".join(lines) + "\n"


def render_markdown(report: Report) -> str:
    lines = [f"## {markdown_text(_heading(report))}"]
    for section in _sections(report):
        lines += ["", f"### {section.heading}", ""] if section.heading else [""]
        lines += [f"- **{markdown_text(label)}:** {markdown_text(text)}" for label, text in section.rows]
    return "\n".join(lines) + "\n"


def _heading(report: Report) -> str:
    name = report.external_id or report.place
    run = f"Run {name}" if name else "Run"
    if report.diagnosis:
        return f"{run}: {one_line(report.diagnosis.headline, 200)}"
    if report.outcome == "success":
        return f"{run}: passed"
    return f"{run}: {'suspected, with no proof of failure' if report.violations else 'no sign of failure'}"


def _sections(report: Report) -> list[_Section]:
    verdict = report.diagnosis
    facts = [
        ("Agent", report.agent),
        ("Outcome", "not recorded" if report.outcome == "unknown" else report.outcome),
    ]
    if verdict is None and report.outcome == "unknown":
        facts.append(("If it failed", "Add `--outcome failure` to see the likeliest cause."))
    sections = [
        _Section(None, [*(finding_rows(verdict) if verdict else []), *facts]),
        _Section("Evidence", [(_at(e.step), f'"{e.quote}"') for e in verdict.evidence] if verdict else []),
        _Section("Side by side", contrast_rows(verdict.contrast) if verdict and verdict.contrast else []),
        _Section("Suspect steps", suspect_rows(verdict) if verdict else []),
        _Section("From cause to symptom", [_step_row(step) for step in report.steps]),
        _Section("Violations", _violation_rows(report)),
        _Section("Notes", [("Note", note) for note in report.notes]),
    ]
    return [section for section in sections if section.rows]


def finding_rows(verdict: Verdict) -> list[tuple[str, str]]:
    """A symptom and a guess are labelled apart from a cause, line by line."""
    explained = verdict.certainty == "explained"
    has_category = explained or verdict.category is not Category.INCONCLUSIVE
    rows = [
        (
            {"explained": "Root cause", "symptom": "Symptom"}.get(verdict.certainty, "Finding"),
            verdict.root_cause,
        ),
        ("Category" if explained else "Possible category", has_category and verdict.category.label),
        ("Critical step" if explained else "Likely step", verdict.step),
        ("At fault" if explained else "Taken by", verdict.agent_at_fault),
        ("Showed at step", verdict.symptom_step if verdict.symptom_step != verdict.step else None),
        ("Ending", verdict.ending and verdict.ending.description),
        ("Suggested fix", verdict.suggested_fix),
        ("Source", f"{verdict.source}, confidence {verdict.confidence:.2f}"),
        ("Reading failed", verdict.llm_error),
    ]
    return [(label, str(value)) for label, value in rows if value]


def contrast_rows(contrast: Contrast) -> list[tuple[str, str]]:
    other = {"expected": "Answer key", "task": "Passed run", "request": "Similar passed run"}[
        contrast.against
    ]
    sides = [("This run", contrast.failed), (other, contrast.passed)]
    rows = [(name + f", step {side.step}" * bool(side.step), side.summary) for name, side in sides]
    return [*rows, ("Differs in", ", ".join(contrast.arguments))] if contrast.arguments else rows


def suspect_rows(verdict: Verdict) -> list[tuple[str, str]]:
    return [
        (f"{_at(suspect.step)}, {suspect.confidence:.0%}", suspect.reason) for suspect in verdict.suspects
    ]


def _step_row(step: StepSummary) -> tuple[str, str]:
    return _at(step.index), f"{step.name or step.role}{' (error)' if step.is_error else ''}: {step.summary}"


def _violation_rows(report: Report) -> list[tuple[str, str]]:
    shown = report.violations[:_MOST_VIOLATIONS]
    rows = [(_at(violation.step), f"{violation.constraint.id}: {violation.detail}") for violation in shown]
    if more := len(report.violations) - len(shown):
        rows.append(("More", f"{more:,} further violations are in the JSON report."))
    return rows


def _at(step: int | None) -> str:
    return f"Step {step}" if step else "Whole run"
