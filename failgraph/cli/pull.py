"""The command that pulls traces from a tracing platform."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta
from time import monotonic, sleep
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from failgraph.cli.backend import connect, settings
from failgraph.cli.options import AgentOverride, AsJson
from failgraph.cli.terminal import Exit, progress, say, show, table, warn
from failgraph.graph_schema import InvalidInput, Unavailable, counted, now

if TYPE_CHECKING:
    from failgraph.service.ingest.platforms import PullResult

commands = typer.Typer()

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DURATION = re.compile(r"(\d{1,4}(?:\.\d+)?) ?([smhdw])", re.IGNORECASE)
# Between two looks at all of --late, --follow looks only this far behind its cursor.
_RECENT = timedelta(minutes=15)
_SWEEP_SECONDS = 3600
_MOST_ERRORS = 20

_SOURCE, _OUTCOMES = "Source", "Outcomes"


@commands.command(rich_help_panel="Traces")
def pull(
    platform: Annotated[
        Literal["langfuse", "langsmith", "phoenix", "mlflow"], typer.Argument(case_sensitive=False)
    ],
    project: Annotated[
        str | None, typer.Option(help="The project, or MLflow's experiment.", rich_help_panel=_SOURCE)
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(help="The platform's address, over its own setting.", rich_help_panel=_SOURCE),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(help="Read all again from a date, or from an age such as 90d.", rich_help_panel=_SOURCE),
    ] = None,
    late: Annotated[
        str | None,
        typer.Option(
            help="How long spans and scores may follow their trace: 24h, or 30d in Phoenix and MLflow.",
            rich_help_panel=_SOURCE,
        ),
    ] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(
            help="The score that is the outcome, from now on. Repeat it for fallbacks.",
            rich_help_panel=_OUTCOMES,
        ),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The least score that passes.", rich_help_panel=_OUTCOMES)
    ] = None,
    lower_is_better: Annotated[
        bool,
        typer.Option(
            "--lower-is-better", help="The threshold is the most that passes.", rich_help_panel=_OUTCOMES
        ),
    ] = False,
    passing: Annotated[
        list[str] | None,
        typer.Option(help="A label that passes. Any other fails.", rich_help_panel=_OUTCOMES),
    ] = None,
    agent: AgentOverride = None,
    release: Annotated[str | None, typer.Option(help="The release of new traces, over their own.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep pulling until interrupted.")] = False,
    every: Annotated[str, typer.Option(help="The pause between pulls, with --follow.")] = "60s",
    write_back: Annotated[
        bool, typer.Option("--write-back", help="Attach each diagnosis and a link to its trace.")
    ] = False,
    link: Annotated[
        str | None, typer.Option(help="The address of Failgraph's pages. By default FAILGRAPH_URL.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Store a platform's traces and scores, going on from where the last pull ended."""
    start, behind = _time(since) if since else None, _duration(late) if late else None
    pause = _duration(every)
    with connect() as service:

        def once(start: datetime | None, behind: timedelta | None) -> "PullResult":
            with progress("Pulling") as advance:
                return service.platforms.pull(
                    platform,
                    url=url,
                    project=project,
                    agent=agent,
                    release=release,
                    since=start,
                    late=behind,
                    score=score or (),
                    threshold=threshold,
                    passing=passing or (),
                    lower_is_better=lower_is_better,
                    write_back=write_back,
                    link=link or settings().url,
                    progress=advance,
                )

        result = once(start, behind)
        _report(result, as_json, score or [], one_line=follow)
        if follow:
            _follow(lambda behind: once(None, behind), behind, pause, as_json)
    if result.errors:
        raise typer.Exit(Exit.ERROR)


def _follow(
    once: Callable[[timedelta | None], "PullResult"], late: timedelta | None, pause: timedelta, as_json: bool
) -> None:
    swept_at = monotonic()
    while True:
        sleep(pause.total_seconds())
        sweeps = monotonic() - swept_at >= _SWEEP_SECONDS
        try:
            result = once(late if sweeps else min(_RECENT if late is None else late, _RECENT))
        except Unavailable as error:
            warn(f"warning: {error}; trying again")
            continue
        swept_at = monotonic() if sweeps else swept_at
        if result.runs or result.errors:
            _report(result, as_json, [], one_line=True)


def _report(result: "PullResult", as_json: bool, named: list[str], *, one_line: bool) -> None:
    if as_json and one_line:
        typer.echo(result.model_dump_json(ensure_ascii=True))
    else:
        show(result, as_json, lambda _: _show(result, named))
    for error in result.errors[:_MOST_ERRORS]:
        warn(f"error: {error.place}: {error.detail}")
    if len(result.errors) > _MOST_ERRORS:
        warn(f"and {len(result.errors) - _MOST_ERRORS:,} more errors; --json lists them")


def _show(result: "PullResult", named: list[str]) -> None:
    since = f"{result.since.astimezone():%Y-%m-%d %H:%M}"
    if not result.traces:
        say(f"Nothing new in {result.project} since {since}. --since reads further back.")
        return
    say(f"{counted(result.traces, 'new or changed trace')} in {result.project} since {since}", "bold")
    if result.runs:
        statuses, outcomes = (
            Counter(getattr(run, name) for run in result.runs) for name in ("status", "outcome")
        )
        stored = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
        say(f"{counted(len(result.runs), 'run')}: {stored}")
        known = f"{outcomes['success']:,} passed, {outcomes['failure']:,} failed"
        inferred = sum(run.inferred_failure for run in result.runs)
        guessed = f", of which {inferred:,} inferred to have failed" if inferred else ""
        say(f"{known}, {outcomes['unknown']:,} without an outcome{guessed}")
    for number, what in (
        (result.unfinished, "still going, and left for a later pull"),
        (result.skipped, "with no model call, tool or agent"),
        (result.written_back, "given a diagnosis"),
    ):
        if number:
            say(f"{counted(number, 'trace')} {what}")
    _show_scores(result, named)


def _show_scores(result: "PullResult", named: list[str]) -> None:
    rows = (
        (use.name, use.count, "outcome" if use.decides else "unused", use.examples) for use in result.scores
    )
    table(["Score", ">Seen", "Use", "~Values"], rows, gap=True)
    for use in result.scores:
        if use.unclear:
            times = counted(use.unclear, "time")
            say(f"{use.name} gave no outcome {times}. Say what passes with --threshold or --passing.")
    if result.runs and not any(use.decides for use in result.scores):
        if named:
            say(f"No trace has a score named {' or '.join(named)}.")
        elif result.scores:
            say(
                "No score was used as the outcome. Choose one with --score, and repeat the pull with --since."
            )


def _duration(text: str) -> timedelta:
    if not (match := _DURATION.fullmatch(text.strip())):
        raise InvalidInput(f"{text!r} is not a duration such as 30s, 15m, 24h or 7d")
    return timedelta(**{_UNITS[match[2].lower()]: float(match[1])})


def _time(text: str) -> datetime:
    """A date without a zone is local."""
    if _DURATION.fullmatch(text.strip()):
        return now() - _duration(text)
    try:
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"--since takes a date such as 2026-01-31 or an age such as 7d, not {text!r}"
        ) from None
