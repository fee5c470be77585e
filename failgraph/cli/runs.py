"""`failgraph runs`."""

from typing import Annotated, Unpack

import typer

from failgraph.cli.backend import confirm, connect
from failgraph.cli.options import (
    AsJson,
    Limit,
    Offset,
    OutcomeName,
    RunId,
    Yes,
    with_filter,
)
from failgraph.cli.terminal import say, show
from failgraph.cli.views.runs import (
    show_alignment,
    show_deletion,
    show_log,
    show_receipt,
    show_run,
    show_runs,
    show_summary,
)
from failgraph.graph_schema import Category, InvalidInput, counted
from failgraph.graph_schema.filters import RunFilter, checked_filter

runs = typer.Typer(invoke_without_command=True)


@runs.callback()
@with_filter
def list_runs(
    context: typer.Context,
    limit: Limit = 50,
    offset: Offset = 0,
    as_json: AsJson = False,
    **filters: Unpack[RunFilter],
) -> None:
    """List stored runs, newest first."""
    if context.invoked_subcommand is None:
        with connect(create=False) as service:
            show(service.runs.list(limit=limit, offset=offset, **filters), as_json, show_runs)
    elif any(filters.values()):
        raise InvalidInput(f"put the options after `{context.invoked_subcommand}`")


@runs.command("show")
def show_one(run_id: RunId, as_json: AsJson = False) -> None:
    """Show a run's steps and its diagnosis."""
    with connect(create=False) as service:
        show(service.runs.get(run_id), as_json, show_run)


@runs.command()
def log(run_id: RunId, as_json: AsJson = False) -> None:
    """Show every check of a run, by step."""
    with connect(create=False) as service:
        show(service.runs.log(run_id), as_json, show_log)


@runs.command()
def contrast(
    run_id: RunId,
    twin: Annotated[str | None, typer.Option(help="The run to compare with. By default, its twin.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a run side by side with a passed run of the same task, or of the nearest request."""
    with connect(create=False) as service:
        show(service.runs.contrast(run_id, twin=twin), as_json, show_alignment)


@runs.command()
def outcome(
    run_id: RunId,
    outcome: Annotated[OutcomeName, typer.Argument(case_sensitive=False)],
    overrule: Annotated[
        bool, typer.Option("--overrule", help="Change the outcome that it has. `unknown` takes it away.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Attach an outcome to a run, or to a live trace by its trace id."""
    with connect() as service:
        if overrule:
            show(service.reviews.overrule(run_id, outcome), as_json, show_summary)
        else:
            show(service.runs.set_outcome(run_id, outcome), as_json, show_receipt)


@runs.command()
def correct(
    run_id: RunId,
    root_cause: Annotated[str | None, typer.Option(help="What really went wrong.")] = None,
    step: Annotated[int | None, typer.Option(min=1, help="The critical step.")] = None,
    category: Annotated[Category | None, typer.Option(case_sensitive=False, metavar="NAME")] = None,
    pattern: Annotated[str | None, typer.Option(help="The pattern that the run belongs to.")] = None,
    author: Annotated[str | None, typer.Option(help="Who decided.")] = None,
    as_json: AsJson = False,
) -> None:
    """Replace a run's diagnosis with your own. It lasts, and guides later matches."""
    with connect() as service:
        corrected = service.runs.correct(
            run_id, root_cause=root_cause, step=step, category=category, pattern_id=pattern, author=author
        )
    show(corrected, as_json, show_summary)


@runs.command()
@with_filter
def delete(
    run_id: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Or choose runs by the options.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
    **filters: Unpack[RunFilter],
) -> None:
    """Erase one run, or all that match, with their counts and all text derived from them."""
    if bool(run_id) == bool(checked_filter(filters)):
        raise InvalidInput("give either a run's id or a filter, such as --user")
    with connect(create=False) as service:
        if run_id:
            show(service.runs.delete(run_id), as_json, lambda _: say(f"Deleted run {run_id}."))
            return
        confirm(f"Delete {counted(service.runs.list(limit=1, **filters).total, 'run')} for good?", yes)
        show(service.runs.delete_all(**filters), as_json, show_deletion)
