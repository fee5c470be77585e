"""The detector, its reasons, and the labels that it is given."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from failgraph.cli.terminal import facts, percent, say, table
from failgraph.graph_schema import Step, counted, one_line

if TYPE_CHECKING:
    from failgraph.graph_schema.detection import Detection, Quality
    from failgraph.service.detect.feedback import FeedbackReceipt, FeedbackReceipts
    from failgraph.service.detect.report import DetectorReport, LlmAgreement
    from failgraph.service.detect.review import ReviewItem
    from failgraph.service.detect.suspected import SuspectedRuns

_BASES = {"signals": "signals alone, not calibrated", "learned": "learned from {}"}
_BRIEF_TEXT = {"system": 100, "user": 600, "assistant": 600, "tool": 200}
_WHOLE_TEXT = 4000
_BRIEF_STEPS = 40
_NAMES_SHOWN = 5


def detection_facts(probability: float | None, detection: Detection | None) -> list[tuple[str, object]]:
    if probability is None or detection is None:
        return []
    basis = _BASES[detection.basis].format(counted(detection.labels, "label"))
    reasons = [f"{reason.weight:+.1f} step {reason.step}: {reason.text}" for reason in detection.reasons]
    opinion = detection.llm and f"{detection.llm.outcome}: {detection.llm.reason}"
    return [("Failure chance", f"{probability:.0%} ({basis})"), ("Because", reasons), ("LLM says", opinion)]


def show_detector(report: DetectorReport) -> None:
    labels = report.passed + report.failed + report.screened
    say(f"{report.agent}: {_BASES[report.basis].format(counted(labels, 'label'))}", "bold")
    if report.threshold is None:
        say("It only ranks runs, which `failgraph suspected` lists. `failgraph review` gives it labels.")
    rate = percent(report.false_alarm_rate)
    facts(
        (
            "Labels",
            f"{report.passed:,} passed, {report.failed:,} failed, {report.screened:,} by the LLM alone",
        ),
        ("Not yet learned", report.new_labels or None),
        (
            "Threshold",
            f"{report.threshold:.2f}, for at most {rate} false alarms"
            if report.threshold
            else "none until it has shown 80% precision on 10 runs",
        ),
        ("LLM", report.llm and _agreement(report.llm)),
    )
    if report.quality:
        _show_quality(report.quality)
    if report.features:
        say()
        rows = ((f"{one.weight:+.2f}", one.failed, one.passed, one.text) for one in report.features)
        table([">Weight", ">Failed", ">Passed", "~Strongest features"], rows)
    if report.drift:
        say(
            "\nWarning: new runs no longer look like the labelled ones. Review some.",
            "yellow",
        )
        facts(("Drift", report.drift))


def _agreement(llm: LlmAgreement) -> str:
    if not llm.compared:
        return f"read {counted(llm.screened, 'run')}, none of which has a real outcome yet"
    return (
        f"read {counted(llm.screened, 'run')}, and agrees with {llm.agreed} of {llm.compared} "
        f"real outcomes (missed: {llm.missed}, false alarms: {llm.false_alarms})"
    )


def _show_quality(quality: Quality) -> None:
    say(f"\nOn {counted(quality.runs, 'run')}, each with its task held out.")
    if quality.against == "llm":
        say("The LLM's readings stand in for outcomes, of which there are too few.")
    facts(
        ("AUROC", f"{quality.auroc:.2f} (signals alone {quality.signals_auroc:.2f})"),
        (
            "Precision",
            f"{percent(quality.precision)} of {counted(quality.flagged, 'flagged run')}"
            if quality.flagged
            else None,
        ),
        ("Recall", percent(quality.recall)),
        ("False alarms", percent(quality.false_alarm_rate)),
    )
    if quality.calibration:
        say()
        rows = ((one.runs, percent(one.predicted), percent(one.observed)) for one in quality.calibration)
        table([">Runs", ">Given", ">Failed"], rows)


def show_suspected(found: SuspectedRuns) -> None:
    examined = counted(found.examined, "run")
    say(
        f"{found.agent}: {found.total:,} of the latest {examined} are suspected. None counts as a failure.",
        "bold",
    )
    if found.runs:
        rows = (
            (
                one.run.external_id or one.run.id,
                one.run.release,
                f"{one.run.failure_probability or 0:.2f}",
                "; ".join(hint.title for hint in one.hints) or "only its score",
            )
            for one in found.runs
        )
        table(["Run", "Release", ">Score", "~Hints"], rows)
    habits = [f"{one.description} ({one.check}), in {one.runs:,} of {examined}" for one in found.habits]
    facts(("Habits", habits))


def show_review_item(item: ReviewItem, *, whole: bool) -> None:
    """The detector's opinion is left out, so that it does not sway the answer."""
    run, steps = item.run, item.steps
    say(f"\n{run.external_id or run.id}" + (f" ({run.release})" if run.release else ""), "bold cyan")
    rows: list[tuple[object, ...]] = [
        (
            step.index,
            step.agent or step.tool_name or step.role,
            _text(step, _WHOLE_TEXT if whole else _BRIEF_TEXT[step.role]),
        )
        for step in steps
    ]
    if not whole and len(rows) > _BRIEF_STEPS:
        rows[10 : 10 - _BRIEF_STEPS] = [("", "", f"({counted(len(rows) - _BRIEF_STEPS, 'step')} left out)")]
    table([">Step", "~Who", "~Text"], rows)


def _text(step: Step, limit: int) -> str:
    calls = [f"{call.name}({call.written_arguments})" for call in step.tool_calls]
    return one_line(" ".join([step.content[: 2 * limit], *calls]), limit)


def show_feedback(receipt: FeedbackReceipt) -> None:
    if receipt.status == "joined" and receipt.run:
        say(f"Joined to {receipt.run.id}, whose outcome is {receipt.run.outcome}.")
    else:
        say(f"{receipt.name}: {receipt.detail}")


def show_joined(joined: FeedbackReceipts) -> None:
    outcomes = Counter(receipt.outcome for receipt in joined.receipts if receipt.status == "joined")
    say(
        f"Joined {counted(outcomes.total(), 'row')}: {outcomes['success']:,} passed, "
        f"{outcomes['failure']:,} failed, {outcomes['unknown']:,} with only a comment."
    )
    for status, words in (
        ("waiting", "Waiting a week for their runs"),
        ("overruled", "Have another outcome already"),
    ):
        if names := [receipt.name for receipt in joined.receipts if receipt.status == status]:
            more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
            say(f"{words}: {', '.join(names[:_NAMES_SHOWN])}{more}.")
