"""`failgraph ask` and `failgraph monitors`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal, Unpack

from typer import Argument, Option

from failgraph.cli.commands import app, confirm, one_agent, service, show, wants_json
from failgraph.cli.options import AgentFilter, Limit, OneAgent, RunId, Yes
from failgraph.cli.terminal import progress, say, section, table
from failgraph.graph_schema import counted, one_line, percent
from failgraph.graph_schema.filters import RunFilter

if TYPE_CHECKING:
    from failgraph.monitors.estimates import MatchRate
    from failgraph.service.ask import Findings, Match
    from failgraph.service.monitors import Monitor, MonitorDetail, MonitorList

monitors = app.group("monitors")

MonitorName = Annotated[str, Argument(metavar="MONITOR", help="A monitor's id or name.")]
_Trigger = Literal["never", "match", "rise"] | None
Alert = Annotated[_Trigger, Option(help="Alert on a release's first match, or on a rise.")]
Gate = Annotated[_Trigger, Option(help="Block the gate on any match, or on a rise.")]
IsFailure = Annotated[bool | None, Option("--failure/--no-failure", help="A match is a failure.")]


@app.command()
def ask(
    question: Annotated[str, Argument(help="In words, such as 'the agent promised a refund'.")],
    budget: Annotated[int | None, Option(min=0, max=10**9, help="How many runs to have read in all.")] = None,
    limit: Limit = 50,
    **filters: Unpack[RunFilter],
) -> None:
    """Find the runs that match a question. Ctrl+C stops, and asking again goes on."""
    found = service().ask(question, budget=budget, batch=0, limit=limit, **filters)
    printed: set[str] = set()
    with progress("Reading") as advance, suppress(KeyboardInterrupt):
        while True:
            for match in found.matches:
                if not (wants_json() or match.run.id in printed):
                    printed.add(match.run.id)
                    say(_match_line(match))
            if found.done:
                break
            read = found.read
            found = service().ask(question, budget=budget, batch=1, limit=limit, **filters)
            advance(found.read - read)
    show(found, _show_findings)


@monitors.default
def list_monitors(agent: AgentFilter = None) -> None:
    """List the questions and conditions that every run is checked for."""
    show(service().monitors.list(agent=agent), _show_monitors)


@monitors.command(writes=True)
def add(
    name: Annotated[str, Argument(help="Its name, or a starter's.")],
    question: Annotated[str | None, Option(help="In words, for the LLM.")] = None,
    when: Annotated[str | None, Option(help="In CEL, such as 'called(\"refund\")'.")] = None,
    agent: OneAgent = None,
    alert: Alert = None,
    gate: Gate = None,
    failure: IsFailure = None,
) -> None:
    """Keep a question, or a condition, as a monitor."""
    made = service(create=True).monitors.create(
        one_agent(agent),
        name,
        question=question,
        when=when,
        alert=alert or "never",
        gate=gate or "never",
        is_failure=bool(failure),
    )
    show(made, _show_monitor)


@monitors.command("show")
def show_one(monitor: MonitorName, limit: Limit = 20) -> None:
    """Show a monitor's rates, cost and latest matches."""
    show(service().monitors.get(monitor, limit=limit), _show_detail)


@monitors.command("set")
def set_options(
    monitor: MonitorName, alert: Alert = None, gate: Gate = None, failure: IsFailure = None
) -> None:
    """Say when a monitor alerts or blocks the gate, and whether a match is a failure."""
    show(service().monitors.update(monitor, alert=alert, gate=gate, is_failure=failure), _show_monitor)


@monitors.command(writes=True)
def check(
    monitor: MonitorName, runs: Annotated[int, Option(min=1, max=10**6, help="The most to check.")] = 200
) -> None:
    """Check waiting runs now. A server does this by itself."""
    show(service().monitors.check(monitor, runs=runs), _show_monitor)


@monitors.command()
def mark(
    question: Annotated[str, Argument(help="A question's id from `ask`, or a monitor's id or name.")],
    run_id: RunId,
    verdict: Annotated[Literal["right", "wrong"], Argument(help="Whether the run matches.")],
) -> None:
    """Mark a match right or wrong, which guides the next readings."""
    marked = service().monitors.mark(question, run_id, matches=verdict == "right")
    show(marked, f"Marked {marked.run.id} {verdict}.")


@monitors.command()
def delete(monitor: MonitorName, yes: Yes = False) -> None:
    """Stop and remove a monitor."""
    name = service().monitors.get(monitor).name
    confirm(f"Delete the monitor {name!r}?", yes)
    show(service().monitors.delete(monitor), f"Deleted {name}.")


def _match_line(match: "Match") -> str:
    place = f"{match.run.id}  {match.run.release or '-'}" + f"  step {match.step}" * bool(match.step)
    doubt = {None: "  (unconfirmed)", "classifier": "  (not read)"}.get(match.source, "")
    return f"{place}  {one_line(match.quote or match.run.request or '', 120)}{doubt}"


def _show_findings(found: "Findings") -> None:
    say(f"\n{found.summary}")
    _show_rates("Release", found.releases if len(found.releases) > 1 else [])
    if found.found:
        say(f"Correct a match with: failgraph monitors mark {found.question_id} RUN wrong", "dim")


def _show_rates(heading: str, rates: Sequence["MatchRate"]) -> None:
    rows = ((rate.name or None, rate.runs, rate.matches, rate) for rate in rates)
    table([heading, ">Runs", ">Matches", "Share (90% interval)"], rows, gap=True)


def _show_monitors(listed: "MonitorList") -> None:
    if not listed.monitors:
        say("No monitor yet. `failgraph monitors add NAME` takes a question, a condition or one of these:")
        table(["Starter", "~Question"], listed.starters.items())
        return
    rows = (
        [one.id, one.name, one.agent, f"{one.rate.matches:,} of {one.rate.runs:,}", one.waiting]
        for one in listed.monitors
    )
    table(["Monitor", "~Name", "Agent", ">Matches", ">Waiting"], rows)


def _show_monitor(monitor: "Monitor") -> None:
    rate, audit = monitor.rate, monitor.audit
    section(
        f"{monitor.name} ({monitor.id})",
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
    say()
    for match in monitor.matches:
        say(_match_line(match))
    if monitor.marked_wrong:
        say("Marked wrong: " + ", ".join(match.run.id for match in monitor.marked_wrong), "dim")
