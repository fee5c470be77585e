"""`failgraph ask` and `failgraph monitors`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal, Unpack

import typer

from failgraph.cli.backend import choose_agent, confirm, connect
from failgraph.cli.options import AgentFilter, AsJson, Limit, OneAgent, RunId, Yes, with_filter
from failgraph.cli.terminal import facts, percent, print_json, progress, say, show, table
from failgraph.graph_schema import counted, one_line
from failgraph.graph_schema.filters import RunFilter

if TYPE_CHECKING:
    from failgraph.monitors.estimates import MatchRate
    from failgraph.service.questions.answers import Match
    from failgraph.service.questions.monitors import Monitor, MonitorDetail, MonitorList

commands = typer.Typer()
monitors = typer.Typer(invoke_without_command=True)

MonitorName = Annotated[str, typer.Argument(metavar="MONITOR", help="A monitor's id or name.")]
_Trigger = Literal["never", "match", "rise"] | None
Alert = Annotated[_Trigger, typer.Option(help="Alert on a release's first match, or on a rise.")]
Gate = Annotated[_Trigger, typer.Option(help="Block the gate on any match, or on a rise.")]
IsFailure = Annotated[bool | None, typer.Option("--failure/--no-failure", help="A match is a failure.")]


@commands.command(rich_help_panel="Memory")
@with_filter
def ask(
    question: Annotated[str, typer.Argument(help="In words, such as 'the agent promised a refund'.")],
    budget: Annotated[
        int | None, typer.Option(min=0, max=10**9, help="How many runs to have read in all.")
    ] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
    **filters: Unpack[RunFilter],
) -> None:
    """Find the runs that match a question. Ctrl+C stops, and asking again goes on."""
    with connect(create=False) as service, progress("Reading") as advance:
        found, shown = service.ask(question, budget=budget, batch=0, limit=limit, **filters), 0
        with suppress(KeyboardInterrupt):
            while True:
                for match in [] if as_json else found.matches[shown:]:
                    say(_match_line(match))
                if found.done:
                    break
                shown, read = len(found.matches), found.read
                found = service.ask(question, budget=budget, batch=1, limit=limit, **filters)
                advance(found.read - read)
    if as_json:
        print_json(found)
        return
    say(f"\n{found.summary}")
    _show_rates("Release", found.releases if len(found.releases) > 1 else [])
    if found.found:
        say(f"Correct a match with: failgraph monitors mark {found.question_id} RUN wrong", "dim")


@monitors.callback()
def list_monitors(context: typer.Context, agent: AgentFilter = None, as_json: AsJson = False) -> None:
    """List the questions and conditions that every run is checked for."""
    if context.invoked_subcommand is None:
        with connect(create=False) as service:
            show(service.monitors.list(agent=agent), as_json, _show_monitors)


@monitors.command()
def add(
    name: Annotated[str, typer.Argument(help="Its name, or a starter's.")],
    question: Annotated[str | None, typer.Option(help="In words, for the LLM.")] = None,
    when: Annotated[str | None, typer.Option(help="In CEL, such as 'called(\"refund\")'.")] = None,
    agent: OneAgent = None,
    alert: Alert = None,
    gate: Gate = None,
    failure: IsFailure = None,
    as_json: AsJson = False,
) -> None:
    """Keep a question, or a condition, as a monitor."""
    with connect() as service:
        made = service.monitors.create(
            choose_agent(service, agent),
            name,
            question=question,
            when=when,
            alert=alert or "never",
            gate=gate or "never",
            is_failure=bool(failure),
        )
    show(made, as_json, _show_monitor)


@monitors.command("show")
def show_one(monitor: MonitorName, limit: Limit = 20, as_json: AsJson = False) -> None:
    """Show a monitor's rates, cost and latest matches."""
    with connect(create=False) as service:
        show(service.monitors.get(monitor, limit=limit), as_json, _show_detail)


@monitors.command("set")
def set_options(
    monitor: MonitorName,
    alert: Alert = None,
    gate: Gate = None,
    failure: IsFailure = None,
    as_json: AsJson = False,
) -> None:
    """Say when a monitor alerts or blocks the gate, and whether a match is a failure."""
    with connect(create=False) as service:
        show(
            service.monitors.update(monitor, alert=alert, gate=gate, is_failure=failure),
            as_json,
            _show_monitor,
        )


@monitors.command()
def check(
    monitor: MonitorName,
    runs: Annotated[int, typer.Option(min=1, max=10**6, help="The most to check.")] = 200,
    as_json: AsJson = False,
) -> None:
    """Check waiting runs now. A server does this by itself."""
    with connect(create=False) as service:
        show(service.monitors.check(monitor, runs=runs), as_json, _show_monitor)


@monitors.command()
def mark(
    question: Annotated[str, typer.Argument(help="A question's id from `ask`, or a monitor's id or name.")],
    run_id: RunId,
    verdict: Annotated[Literal["right", "wrong"], typer.Argument(help="Whether the run matches.")],
    as_json: AsJson = False,
) -> None:
    """Mark a match right or wrong, which guides the next readings."""
    with connect(create=False) as service:
        marked = service.monitors.mark(question, run_id, matches=verdict == "right")
    show(marked, as_json, lambda match: say(f"Marked {match.run.id} {verdict}."))


@monitors.command()
def delete(monitor: MonitorName, yes: Yes = False, as_json: AsJson = False) -> None:
    """Stop and remove a monitor."""
    with connect(create=False) as service:
        confirm(f"Delete the monitor {service.monitors.get(monitor).name!r}?", yes)
        show(service.monitors.delete(monitor), as_json, lambda gone: say(f"Deleted {gone.name}."))


def _match_line(match: "Match") -> str:
    place = f"{match.run.id}  {match.run.release or '-'}" + f"  step {match.step}" * bool(match.step)
    doubt = {None: "  (unconfirmed)", "classifier": "  (not read)"}.get(match.source, "")
    return f"{place}  {one_line(match.quote or match.run.request or '', 120)}{doubt}"


def _show_rates(heading: str, rates: Sequence["MatchRate"]) -> None:
    if rates:
        rows = ([rate.name or None, f"{rate.runs:,}", f"{rate.matches:,}", rate] for rate in rates)
        table([heading, ">Runs", ">Matches", "Share (90% interval)"], rows)


def _show_monitors(listed: "MonitorList") -> None:
    if not listed.monitors:
        say("No monitor yet. `failgraph monitors add NAME` takes a question, a condition or one of these:")
        table(["Starter", "~Question"], listed.starters.items())
        return
    rows = (
        [one.id, one.name, one.agent, f"{one.rate.matches:,} of {one.rate.runs:,}", f"{one.waiting:,}"]
        for one in listed.monitors
    )
    table(["Monitor", "~Name", "Agent", ">Matches", ">Waiting"], rows)


def _show_monitor(monitor: "Monitor") -> None:
    rate, audit = monitor.rate, monitor.audit
    say(f"{monitor.name} ({monitor.id})", "bold")
    facts(
        ("Question", monitor.question),
        ("When", monitor.when),
        ("Matches", f"{rate.matches:,} of {counted(rate.runs, 'run')}, {rate}" if rate.runs else None),
        (
            "Waiting",
            f"{monitor.waiting:,}, for a server or `failgraph monitors check`" * bool(monitor.waiting),
        ),
        ("Undecided", f"{monitor.undecided:,}: {monitor.error}" * bool(monitor.undecided)),
        ("Alert", monitor.alert),
        ("Gate", monitor.gate),
        ("A match is", "a failure" * monitor.is_failure),
        ("Cost", f"{monitor.calls:,.0f} calls, {monitor.tokens:,} tokens" * bool(monitor.calls)),
        ("Classifier", f"decided {counted(monitor.classified, 'run')}" * monitor.has_classifier),
        (
            "Audit",
            audit
            and f"precision {percent(audit.precision)}, recall {percent(audit.recall)}, in {audit.runs:,}",
        ),
    )


def _show_detail(monitor: "MonitorDetail") -> None:
    _show_monitor(monitor)
    _show_rates("Release", monitor.releases)
    _show_rates("Day", monitor.days[-14:])
    for match in monitor.matches:
        say(_match_line(match))
