"""`failgraph detector`, `review` and `feedback`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from failgraph.cli.backend import Service, choose_agent, connect
from failgraph.cli.options import AsJson, OneAgent, ReleaseFilter
from failgraph.cli.terminal import Exit, print_json, say, show, warn
from failgraph.cli.views.detection import (
    show_detector,
    show_feedback,
    show_joined,
    show_review_item,
    show_suspected,
)
from failgraph.cli.views.runs import show_summary
from failgraph.graph_schema import InvalidInput, counted

if TYPE_CHECKING:
    from failgraph.service.detect.review import Answer, ReviewItem

commands = typer.Typer()

_PANEL = "Detection"
_ANSWERS: "dict[str, Answer]" = {"p": "pass", "f": "fail", "s": "skip"}
_AT_ONCE = 6
"""The queue is asked again after this many, so that it has learned from their answers."""


@commands.command(rich_help_panel=_PANEL)
def detector(
    agent: OneAgent = None,
    train: Annotated[bool, typer.Option("--train", help="Train and rescore first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what an agent's failure detector has learned, and how well it does."""
    with connect(create=False) as service:
        name = choose_agent(service, agent)
        show(service.detectors.train(name) if train else service.detectors.get(name), as_json, show_detector)


@commands.command(rich_help_panel=_PANEL)
def suspected(
    agent: OneAgent = None,
    release: ReleaseFilter = None,
    limit: Annotated[int, typer.Option(min=1, max=200, help="The most runs to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the runs that may have failed though nothing proves it, and the agent's habits."""
    with connect(create=False) as service:
        found = service.detectors.suspected(choose_agent(service, agent), release=release, limit=limit)
        show(found, as_json, show_suspected)


@commands.command(rich_help_panel=_PANEL)
def review(
    agent: OneAgent = None,
    release: ReleaseFilter = None,
    random: Annotated[bool, typer.Option("--random", help="Only random runs, to measure a rate.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=100, help="The most runs to offer.")] = 30,
    undo: Annotated[bool, typer.Option("--undo", help="Only take back the latest answer.")] = False,
    as_json: AsJson = False,
) -> None:
    """Give runs an outcome with one key each: a random sample first, then those that teach most."""
    with connect(create=False) as service:
        if undo:
            show(service.reviews.undo(), as_json, show_summary)
            return
        name = choose_agent(service, agent)
        if as_json:
            print_json(service.reviews.queue(name, release=release, random=random, limit=limit))
            return
        answered: list[ReviewItem] = []
        keys = _keys()
        while len(answered) < limit:
            count = min(_AT_ONCE, limit - len(answered))
            items = service.reviews.queue(name, release=release, random=random, limit=count).items
            if not items:
                say("No run is left to review.")
            if not (items and _ask(service, items, answered, keys)):
                break
        say(f"Reviewed {counted(len(answered), 'run')}. `failgraph detector` shows what was learned.")


def _ask(
    service: Service, items: "list[ReviewItem]", answered: "list[ReviewItem]", keys: Iterator[str]
) -> bool:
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
            run = service.reviews.undo(items[0].run.id)
            say(f"Your answer about {run.external_id or run.id} is undone.")
        elif key in _ANSWERS:
            service.reviews.answer(items[0].run.id, _ANSWERS[key], picked=items[0].picked)
            answered.append(items.pop(0))
    return True


def _keys() -> Iterator[str]:
    """A key press each on a terminal, and else the first letter of each line."""
    if not sys.stdin.isatty():
        yield from (line.strip()[0].lower() for line in sys.stdin if line.strip())
        return
    while True:
        yield typer.getchar().lower()


@commands.command(rich_help_panel=_PANEL)
def feedback(
    file: Annotated[
        Path | None,
        typer.Argument(help="A CSV or JSON Lines file of outcomes, or - for standard input.", readable=False),
    ] = None,
    run: Annotated[str | None, typer.Option(help="A run's id, yours or Failgraph's.")] = None,
    trace: Annotated[str | None, typer.Option(help="A trace's id.")] = None,
    session: Annotated[str | None, typer.Option(help="A session, for its latest turn.")] = None,
    task: Annotated[str | None, typer.Option(help="A task that has one run.")] = None,
    outcome: Annotated[str | None, typer.Option(help="success or failure, up or down.")] = None,
    score: Annotated[float | None, typer.Option(help="Up to 1. It passes from 0.5.")] = None,
    pass_score: Annotated[float | None, typer.Option(help="The least score that passes.")] = None,
    comment: Annotated[str | None, typer.Option(help="Kept as evidence for the diagnosis.")] = None,
    agent: Annotated[str | None, typer.Option(help="The agent, where ids repeat.")] = None,
    release: Annotated[str | None, typer.Option(help="The release, where ids repeat.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give one run a thumb, a score or a comment, or join a file of outcomes by id."""
    if file and (run or trace or session or task or outcome or comment or score is not None):
        raise InvalidInput("give a file, or one run's feedback, and not both")
    with connect() as service:
        if file is None:
            receipt = service.feedback.send(
                run=run, trace=trace, session=session, task=task, outcome=outcome, score=score,
                pass_score=pass_score, comment=comment, agent=agent, release=release,
            )  # fmt: skip
            show(receipt, as_json, show_feedback)
            return
        source = sys.stdin.buffer.read() if str(file) == "-" else file
        joined = service.feedback.send_file(source, pass_score=pass_score, agent=agent, release=release)
    show(joined, as_json, show_joined)
    for error in joined.errors:
        warn(f"{error.place}: {error.detail}")
    if joined.errors:
        raise typer.Exit(Exit.ERROR)
