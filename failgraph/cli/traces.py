"""The commands that read trace files."""

import sys
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from failgraph.cli.backend import connect, settings
from failgraph.cli.options import AgentOverride, AsJson, Files, Format, Map, OutcomeOverride
from failgraph.cli.terminal import Exit, print_json, progress, show, warn
from failgraph.cli.views import traces as views
from failgraph.graph_schema import InvalidInput, Rejection, Run

if TYPE_CHECKING:
    from failgraph.service.ingest.sources import PerRun
    from failgraph.traces.overview import Overview

P = TypeVar("P", bound="PerRun")

commands = typer.Typer()

_MOST_ERRORS = 50
_BATCH = 10_000
"""Enough runs for one ingest to keep every core busy. Their answers are held until it ends."""


@commands.command(rich_help_panel="Traces")
def ingest(
    files: Files = None,
    format: Format = None,
    paths: Map = None,
    agent: AgentOverride = None,
    release: Annotated[str | None, typer.Option(help="The release, over the file's own.")] = None,
    outcome: OutcomeOverride = None,
    candidate: Annotated[
        bool, typer.Option("--candidate", help="The release has not shipped, as in a pull request.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="First remove the candidate's earlier runs.")
    ] = False,
    wait: Annotated[bool, typer.Option(help="Diagnose now, or leave that to a running server.")] = True,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what is understood, and store nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Store runs, and diagnose and remember the failed ones."""
    if dry_run:
        from failgraph.diagnosis.reading import prompt_tokens
        from failgraph.traces.overview import overview_of

        read = _read(files, format, map=paths, agent=agent, release=release, outcome=outcome)
        overview = overview_of(read, join=settings().join_sessions, tokens=prompt_tokens)
        show(overview, as_json, views.show_dry_run)
        end_on_errors(overview)
        return

    from failgraph.service.investigate.run_views import IngestResult

    everything, summary = IngestResult(), views.IngestSummary()
    items = summary.watch(_read(files, format, map=paths))
    with connect() as service, progress("Ingesting") as advance:
        for first in items:
            # A second batch would replace the first.
            batch = chain([first], items if replace else islice(items, _BATCH - 1))
            result = service.ingest(
                batch,
                agent=agent,
                release=release,
                outcome=outcome,
                candidate=candidate,
                replace=replace,
                wait=wait,
                progress=advance,
            )
            summary.add(result)
            # Only JSON needs every run, and a large file should not have to fit in memory.
            everything.extend(result if as_json else IngestResult(errors=result.errors))
    show(everything, as_json, lambda _: summary.show())
    end_on_errors(everything)


@commands.command(rich_help_panel="Traces")
def triage(
    files: Files = None,
    text: Annotated[
        str | None, typer.Option(help="An error message or a description, in place of a file.")
    ] = None,
    partial: Annotated[bool, typer.Option("--partial", help="The runs are still going.")] = False,
    read: Annotated[bool, typer.Option("--read", help="Have the LLM read the unknown runs.")] = False,
    format: Format = None,
    paths: Map = None,
    agent: AgentOverride = None,
    as_json: AsJson = False,
) -> None:
    """Have we seen this failure, why did it happen, and what fixed it?"""
    if text is not None and files:
        raise InvalidInput("give files or --text, not both")
    with connect(create=False) as service:
        if text is None:
            result = each_run(
                files,
                format,
                "Triaging",
                lambda runs: service.triage(runs, agent=agent, partial=partial, read=read),
                paths,
            )
        else:
            result = service.triage_text(text)
    show(result, as_json, views.show_triage)
    end_on_errors(result)


@commands.command(rich_help_panel="Traces")
def diagnose(
    files: Files = None,
    output: Annotated[Literal["text", "markdown", "json"], typer.Option(case_sensitive=False)] = "text",
    format: Format = None,
    paths: Map = None,
    agent: AgentOverride = None,
    outcome: OutcomeOverride = None,
    as_json: AsJson = False,
) -> None:
    """Find the step where each run went wrong. Stores nothing."""
    from failgraph.diagnosis import render_markdown, render_text

    with connect(create=False) as service:
        result = each_run(
            files,
            format,
            "Diagnosing",
            lambda runs: service.diagnose(runs, agent=agent, outcome=outcome),
            paths,
        )
    if as_json or output == "json":
        print_json(result)
    else:
        render = render_markdown if output == "markdown" else render_text
        typer.echo("\n".join(render(report).rstrip() + "\n" for report in result.reports), nl=False)
    end_on_errors(result)


@commands.command(rich_help_panel="Traces")
def audit(
    files: Files = None,
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Exit with 1 when a run scores less.")] = 1.0,
    read: Annotated[bool, typer.Option("--read", help="Have the LLM check the rules in words.")] = False,
    format: Format = None,
    paths: Map = None,
    agent: AgentOverride = None,
    as_json: AsJson = False,
) -> None:
    """List the rules that each run broke, whatever its outcome. Stores nothing."""
    with connect(create=False) as service:
        result = each_run(
            files, format, "Auditing", lambda runs: service.audit(runs, agent=agent, read=read), paths
        )
    show(result, as_json, lambda audits: views.show_audits(audits, min_score))
    end_on_errors(result)
    if any(audited.score < min_score for audited in result.audits):
        raise typer.Exit(Exit.FAILED)


def _read(files: list[Path] | None, format: str | None, **overrides: Any) -> Iterator[Run | Rejection]:
    from failgraph.service.ingest.sources import read_traces

    if not files and sys.stdin.isatty():
        raise InvalidInput("name a trace file or folder, or pipe one in")
    sources = [sys.stdin.buffer if str(file) == "-" else file for file in files or [Path("-")]]
    return read_traces(sources, format=format, **overrides)


def each_run(
    files: list[Path] | None,
    format: str | None,
    action: str,
    work: Callable[[Iterator[Run | Rejection]], P],
    paths: list[str] | None = None,
) -> P:
    with progress(action) as advance:

        def counted() -> Iterator[Run | Rejection]:
            for item in _read(files, format, map=paths):
                yield item
                advance(isinstance(item, Run))

        return work(counted())


def end_on_errors(result: "PerRun | Overview") -> None:
    for error in result.errors[:_MOST_ERRORS]:
        warn(f"error: {error.place}: {error.detail}")
    if len(result.errors) > _MOST_ERRORS:
        warn(f"and {len(result.errors) - _MOST_ERRORS:,} more errors; --json lists them")
    if result.errors:
        raise typer.Exit(Exit.ERROR)
