"""`failgraph detector`, `suspected`, `review` and `feedback`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from failgraph.cli.commands import app, one_agent, service, show, wants_json
from failgraph.cli.options import Environment, OneAgent, ReleaseFilter
from failgraph.cli.runs import BASES, speaker, step_text
from failgraph.cli.terminal import Exit, facts, print_json, report_errors, say, section, table
from failgraph.graph_schema import InvalidInput, counted, percent

if TYPE_CHECKING:
    from failgraph.graph_schema.detection import Quality
    from failgraph.service.detect.feedback import FeedbackReceipt, FeedbackReceipts
    from failgraph.service.detect.report import DetectorReport, LlmAgreement
    from failgraph.service.detect.review import Answer, ReviewItem
    from failgraph.service.detect.suspected import SuspectedRuns


_ANSWERS: dict[str, Answer] = {"p": "pass", "f": "fail", "s": "skip"}
_AT_ONCE = 6
"""The queue is asked again after this many, so that it has learned from their answers."""

_BRIEF_TEXT = {"system": 100, "user": 600, "assistant": 600, "tool": 200}
_WHOLE_TEXT = 4000
_BRIEF_STEPS = 40
_NAMES_SHOWN = 5


@app.command()
def detector(
    agent: OneAgent = None, train: Annotated[bool, Option("--train", help="Train and rescore first.")] = False
) -> None:
    """Show what an agent's failure detector has learned, and how well it does."""
    name = one_agent(agent)
    show(service().detectors.train(name) if train else service().detectors.get(name), show_detector)


@app.command()
def suspected(
    agent: OneAgent = None,
    release: ReleaseFilter = None,
    environment: Environment = None,
    limit: Annotated[int, Option(min=1, max=200, help="The most runs to list.")] = 20,
) -> None:
    """List the runs that may have failed though nothing proves it, and the agent's habits."""
    found = service().detectors.suspected(
        one_agent(agent), release=release, environment=environment, limit=limit
    )
    show(found, show_suspected)


@app.command(writes=True)
def review(
    agent: OneAgent = None,
    release: ReleaseFilter = None,
    environment: Environment = None,
    random: Annotated[bool, Option("--random", help="Only random runs, to measure a rate.")] = False,
    limit: Annotated[int, Option(min=1, max=100, help="The most runs to offer.")] = 30,
    undo: Annotated[bool, Option("--undo", help="Only take back the team's latest answer.")] = False,
) -> None:
    """Give runs an outcome with one key each: a random sample first, then those that teach most."""
    if undo:
        run = service().reviews.undo()
        show(run, f"The answer about {run.external_id or run.id} is undone.")
        return
    queue = partial(
        service().reviews.queue, one_agent(agent), release=release, environment=environment, random=random
    )
    if wants_json():
        print_json(queue(limit=limit))
        return
    answered: list[ReviewItem] = []
    keys = _keys()
    while len(answered) < limit:
        items = queue(limit=min(_AT_ONCE, limit - len(answered))).items
        if not items:
            say("No run is left to review.")
        if not (items and _ask(items, answered, keys)):
            break
    say(f"Reviewed {counted(len(answered), 'run')}. `failgraph detector` shows what was learned.")


def _ask(items: list[ReviewItem], answered: list[ReviewItem], keys: Iterator[str]) -> bool:
    """Returns whether the person wants more."""
    whole = False
    while items:
        show_review_item(items[0], whole=whole)
        say("[p]ass  [f]ail  [s]kip  [m]ore text  [u]ndo  [q]uit", "bold")
        key = next((key for key in keys if key in "pfsmq" or (key == "u" and answered)), "q")
        whole = key == "m"
        if key == "q":
            return False
        if key == "u":
            items.insert(0, answered.pop())
            run = service().reviews.undo(items[0].run.id)
            say(f"Your answer about {run.external_id or run.id} is undone.")
        elif key in _ANSWERS:
            service().reviews.answer(items[0].run.id, _ANSWERS[key], picked=items[0].picked)
            answered.append(items.pop(0))
    return True


def _keys() -> Iterator[str]:
    """A key press each on a terminal, and else the first letter of each line."""
    if not sys.stdin.isatty():
        yield from (line.strip()[0].lower() for line in sys.stdin if line.strip())
        return
    while True:
        yield typer.getchar().lower()


@app.command(writes=True)
def feedback(
    file: Annotated[
        Path | None,
        Argument(help="A CSV or JSON Lines file of outcomes, or - for standard input.", readable=False),
    ] = None,
    run: Annotated[str | None, Option(help="A run's id, yours or Failgraph's.")] = None,
    trace: Annotated[str | None, Option(help="A trace's id.")] = None,
    session: Annotated[str | None, Option(help="A session, for its latest turn.")] = None,
    task: Annotated[str | None, Option(help="A task that has one run.")] = None,
    outcome: Annotated[str | None, Option(help="success or failure, up or down.")] = None,
    score: Annotated[float | None, Option(help="Up to 1. It passes from 0.5.")] = None,
    pass_score: Annotated[float | None, Option(help="The least score that passes.")] = None,
    comment: Annotated[str | None, Option(help="Kept as evidence for the diagnosis.")] = None,
    agent: Annotated[str | None, Option(help="The agent, where ids repeat.")] = None,
    release: Annotated[str | None, Option(help="The release, where ids repeat.")] = None,
) -> Exit:
    """Give one run a thumb, a score or a comment, or join a file of outcomes by id."""
    if file and (run or trace or session or task or outcome or comment or score is not None):
        raise InvalidInput("give a file, or one run's feedback, and not both")
    if file is None:
        receipt = service(create=True).feedback.send(
            run=run, trace=trace, session=session, task=task, outcome=outcome, score=score,
            pass_score=pass_score, comment=comment, agent=agent, release=release,
        )  # fmt: skip
        show(receipt, show_feedback)
        return Exit.OK
    source = sys.stdin.buffer.read() if str(file) == "-" else file
    joined = service(create=True).feedback.send_file(
        source, pass_score=pass_score, agent=agent, release=release
    )
    show(joined, show_joined)
    return report_errors(joined.errors)


def show_detector(report: DetectorReport) -> None:
    labels = report.passed + report.failed + report.screened
    say(f"{report.agent}: {BASES[report.basis].format(counted(labels, 'label'))}", "bold")
    if report.threshold is None:
        say("It only ranks runs, which `failgraph suspected` lists. `failgraph review` gives it labels.")
    outcomes = f"{report.passed:,} passed, {report.failed:,} failed, {report.screened:,} by readings alone"
    threshold = "none until it has shown 80% precision on 10 runs"
    if report.threshold:
        threshold = f"{report.threshold:.2f}, for at most {percent(report.false_alarm_rate)} false alarms"
    facts(
        ("Labels", outcomes),
        ("Not yet learned", report.new_labels or None),
        ("Threshold", threshold),
        ("LLM", report.llm and _agreement(report.llm)),
    )
    if report.quality:
        _show_quality(report.quality)
    rows = ((f"{one.weight:+.2f}", one.failed, one.passed, one.text) for one in report.features)
    table([">Weight", ">Failed", ">Passed", "~Strongest features"], rows, gap=True)
    if report.drift:
        warning = "Warning: new runs no longer look like the labelled ones. Review some."
        section(warning, ("Drift", report.drift), gap=True, style="yellow")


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
    precision = f"{percent(quality.precision)} of {counted(quality.flagged, 'flagged run')}"
    facts(
        ("AUROC", f"{quality.auroc:.2f} (checks alone {quality.signals_auroc:.2f})"),
        ("Precision", precision if quality.flagged else None),
        ("Recall", percent(quality.recall)),
        ("False alarms", percent(quality.false_alarm_rate)),
    )
    rows = ((one.runs, percent(one.predicted), percent(one.observed)) for one in quality.calibration)
    table([">Runs", ">Given", ">Failed"], rows, gap=True)


def show_suspected(found: SuspectedRuns) -> None:
    examined = counted(found.examined, "run")
    section(
        f"{found.agent}: {found.total:,} of the latest {examined} are suspected. None counts as a failure."
    )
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
        (step.index, speaker(step), step_text(step, _WHOLE_TEXT if whole else _BRIEF_TEXT[step.role]))
        for step in steps
    ]
    if not whole and len(rows) > _BRIEF_STEPS:
        rows[10 : 10 - _BRIEF_STEPS] = [("", "", f"({counted(len(rows) - _BRIEF_STEPS, 'step')} left out)")]
    table([">Step", "~Who", "~Text"], rows)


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
