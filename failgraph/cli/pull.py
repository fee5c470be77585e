"""The command that pulls traces from a tracing platform."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from time import monotonic, sleep
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from failgraph.cli.commands import app, service, settings, show, wants_json
from failgraph.cli.options import AgentOverride
from failgraph.cli.terminal import Exit, progress, report_errors, say, table, warn
from failgraph.cli.traces import IngestSummary
from failgraph.graph_schema import InvalidInput, Unavailable, counted, now

if TYPE_CHECKING:
    from failgraph.service.ingest.platforms import PullResult


_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DURATION = re.compile(r"(\d{1,4}(?:\.\d+)?) ?([smhdw])", re.IGNORECASE)
# Between two looks at all of --late, --follow looks only this far behind its cursor.
_RECENT = timedelta(minutes=15)
_SWEEP_SECONDS = 3600

_source = partial(Option, rich_help_panel="Source")
_outcomes = partial(Option, rich_help_panel="Outcomes")


@app.command(writes=True)
def pull(
    platform: Annotated[
        Literal["langfuse", "langsmith", "phoenix", "mlflow"], Argument(case_sensitive=False)
    ],
    project: Annotated[str | None, _source(help="The project, or MLflow's experiment.")] = None,
    url: Annotated[str | None, _source(help="The platform's address, over its own setting.")] = None,
    since: Annotated[
        str | None, _source(help="Read all again from a date, or from an age such as 90d.")
    ] = None,
    late: Annotated[
        str | None,
        _source(help="How long spans and scores may follow their trace: 24h, or 30d in Phoenix and MLflow."),
    ] = None,
    score: Annotated[
        list[str] | None,
        _outcomes(help="The score that is the outcome, from now on. Repeat it for fallbacks."),
    ] = None,
    threshold: Annotated[float | None, _outcomes(help="The least score that passes.")] = None,
    lower_is_better: Annotated[
        bool, _outcomes("--lower-is-better", help="The threshold is the most that passes.")
    ] = False,
    passing: Annotated[list[str] | None, _outcomes(help="A label that passes. Any other fails.")] = None,
    agent: AgentOverride = None,
    release: Annotated[str | None, Option(help="The release of new traces, over their own.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep pulling until interrupted.")] = False,
    every: Annotated[str, Option(help="The pause between pulls, with --follow.")] = "60s",
    write_back: Annotated[
        bool, Option("--write-back", help="Attach each diagnosis and a link to its trace.")
    ] = False,
    link: Annotated[
        str | None, Option(help="The address of Failgraph's pages. By default FAILGRAPH_URL.")
    ] = None,
) -> Exit:
    """Store a platform's traces and scores, going on from where the last pull ended."""
    start, behind = _time(since) if since else None, _duration(late) if late else None
    pause = _duration(every)

    def once(start: datetime | None, behind: timedelta | None) -> "PullResult":
        with progress("Pulling") as advance:
            return service(create=True).platforms.pull(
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
    code = _report(result, score or [], one_line=follow)
    if follow:
        _follow(lambda behind: once(None, behind), behind, pause)
    return code


def _follow(
    once: Callable[[timedelta | None], "PullResult"], late: timedelta | None, pause: timedelta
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
            _report(result, [], one_line=True)


def _report(result: "PullResult", named: list[str], *, one_line: bool) -> Exit:
    if wants_json() and one_line:
        typer.echo(result.model_dump_json(ensure_ascii=True))
    else:
        show(result, lambda _: _show(result, named))
    return report_errors(result.errors)


def _show(result: "PullResult", named: list[str]) -> None:
    since = f"{result.since.astimezone():%Y-%m-%d %H:%M}"
    if not result.traces:
        say(f"Nothing new in {result.project} since {since}. --since reads further back.")
        return
    say(f"{counted(result.traces, 'new or changed trace')} in {result.project} since {since}", "bold")
    summary = IngestSummary()
    summary.add(result)
    summary.show()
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
