"""`failgraph alerts`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from failgraph.cli.backend import connect, open_local
from failgraph.cli.options import AgentFilter, AsJson, Limit, Offset
from failgraph.cli.terminal import Exit, say, show, table, warn

if TYPE_CHECKING:
    from failgraph.service.alerts import Alert, AlertPage, Delivery, Destination

alerts = typer.Typer(invoke_without_command=True)


@alerts.callback()
def list_alerts(
    context: typer.Context,
    agent: AgentFilter = None,
    limit: Limit = 50,
    offset: Offset = 0,
    as_json: AsJson = False,
) -> None:
    """List alerts with their deliveries, and set where they go."""
    if context.invoked_subcommand is None:
        with connect(create=False) as service:
            show(service.alerts.list(agent=agent, limit=limit, offset=offset), as_json, _show_page)


@alerts.command()
def add(
    url: Annotated[str, typer.Argument(help="Or - to read it from standard input, as it may be a secret.")],
    format: Annotated[
        Literal["webhook", "slack"] | None,
        typer.Option(case_sensitive=False, help="slack for Slack's own URLs, and otherwise webhook."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="What the log calls it. Its host by default.")] = None,
    team: Annotated[str | None, typer.Option(help="The team. FAILGRAPH_TEAM by default.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            help="gate.failed, pattern.returned, pattern.spiked, pattern.new, monitor.rose, monitor.matched "
            "or digest. Repeatable."
        ),
    ] = None,
    agent: Annotated[list[str] | None, typer.Option(help="Only this agent. Repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a destination, and print its signing secret, this once."""
    with open_local("alerts add", create=True) as service:
        added = service.destinations.add(
            sys.stdin.readline() if url == "-" else url,
            format=format,
            name=name,
            team=team,
            types=only or (),
            agents=agent or (),
        )
    show(added, as_json, lambda _: say(added.secret))
    warn(f"Added {added.id} ({added.format}) for team {added.team}. Try it with `failgraph alerts test`.")


@alerts.command()
def destinations(as_json: AsJson = False) -> None:
    """List the destinations of every team."""
    with open_local("alerts destinations") as service:
        show(service.destinations.list(), as_json, lambda listed: _show_destinations(listed.destinations))


@alerts.command()
def remove(
    destination: Annotated[str, typer.Argument(help="Its id or name.")], as_json: AsJson = False
) -> None:
    """Remove a destination."""
    with open_local("alerts remove") as service:
        show(service.destinations.remove(destination), as_json, lambda gone: say(f"Removed {gone.id}."))


@alerts.command()
def test(
    destination: Annotated[str | None, typer.Argument(help="Its id or name. All by default.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send a test. Exits with 1 when a destination does not accept it."""
    with connect(create=False) as service:
        alert = service.alerts.test(destination=destination)
    show(alert, as_json, lambda _: say("\n".join(map(_state, alert.deliveries))))
    if any(delivery.state == "failed" for delivery in alert.deliveries):
        raise typer.Exit(Exit.FAILED)


@alerts.command()
def send(as_json: AsJson = False) -> None:
    """Without a server, run this from cron: it sends new alerts, retries and the weekly digest."""
    with open_local("alerts send") as service:
        show(service.destinations.send(), as_json, lambda sent: _show_alerts(sent.alerts, "Nothing is due."))


def _show_page(page: AlertPage) -> None:
    empty = (
        "There are no alerts." if page.destinations else "No destination is set. See `failgraph alerts add`."
    )
    _show_alerts(page.alerts, empty)
    for destination in page.destinations:
        if destination.disabled:
            warn(f"{destination.name} answered 410 Gone, and gets no alerts until it accepts a test.")
        elif destination.last_error:
            warn(f"The last attempt to reach {destination.name} failed: {destination.last_error}.")


def _show_alerts(listed: Sequence[Alert], empty: str) -> None:
    rows = ((a.created_at, a.type, a.headline, "; ".join(map(_state, a.deliveries))) for a in listed)
    table(["Time (UTC)", "Type", "~Alert", "~Deliveries"], rows, empty=empty)


def _state(delivery: Delivery) -> str:
    error = delivery.attempts[-1].error if delivery.attempts and delivery.state != "delivered" else None
    return f"{delivery.destination_name}: {delivery.state}" + f" ({error})" * bool(error)


def _show_destinations(listed: Sequence[Destination]) -> None:
    rows = (
        (d.id, d.team, d.name, d.host, d.format, [*d.types, *d.agents] or "all", _health(d)) for d in listed
    )
    headers = ["Destination", "~Team", "~Name", "~Host", "Format", "~Gets", "State"]
    table(headers, rows, empty="There are no destinations.")


def _health(destination: Destination) -> str:
    return "off" if destination.disabled else "failing" if destination.last_error else "on"
