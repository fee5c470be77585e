"""`failgraph alerts`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from failgraph.cli.commands import app, service, show, store
from failgraph.cli.options import AgentFilter, Limit, Offset
from failgraph.cli.terminal import Exit, table, warn

if TYPE_CHECKING:
    from failgraph.service.alerts import Alert, AlertPage, Delivery, Destination

alerts = app.group("alerts")


@alerts.default
def list_alerts(agent: AgentFilter = None, limit: Limit = 50, offset: Offset = 0) -> None:
    """List alerts with their deliveries, and set where they go."""
    show(service().alerts.list(agent=agent, limit=limit, offset=offset), _show_page)


@alerts.command(writes=True)
def add(
    url: Annotated[str, Argument(help="Or - to read it from standard input, as it may be a secret.")],
    format: Annotated[
        Literal["webhook", "slack"] | None,
        Option(case_sensitive=False, help="slack for Slack's own URLs, and otherwise webhook."),
    ] = None,
    name: Annotated[str | None, Option(help="What the log calls it. Its host by default.")] = None,
    team: Annotated[str | None, Option(help="The team. FAILGRAPH_TEAM by default.")] = None,
    only: Annotated[
        list[str] | None,
        Option(
            help="gate.failed, pattern.returned, pattern.spiked, pattern.new, monitor.rose, monitor.matched "
            "or digest. Repeatable."
        ),
    ] = None,
    agent: Annotated[list[str] | None, Option(help="Only this agent. Repeatable.")] = None,
) -> None:
    """Add a destination, and print its signing secret, this once."""
    added = store(create=True).destinations.add(
        sys.stdin.readline() if url == "-" else url,
        format=format,
        name=name,
        team=team,
        types=only or (),
        agents=agent or (),
    )
    show(added, added.secret)
    warn(f"Added {added.id} ({added.format}) for team {added.team}. Try it with `failgraph alerts test`.")


@alerts.command()
def destinations() -> None:
    """List the destinations of every team."""
    show(store().destinations.list(), lambda listed: _show_destinations(listed.destinations))


@alerts.command()
def remove(destination: Annotated[str, Argument(help="Its id or name.")]) -> None:
    """Remove a destination."""
    gone = store().destinations.remove(destination)
    show(gone, f"Removed {gone.id}.")


@alerts.command()
def test(destination: Annotated[str | None, Argument(help="Its id or name. All by default.")] = None) -> Exit:
    """Send a test. Exits with 1 when a destination does not accept it."""
    alert = service().alerts.test(destination=destination)
    show(alert, "\n".join(map(_state, alert.deliveries)))
    return Exit.FAILED if any(delivery.state == "failed" for delivery in alert.deliveries) else Exit.OK


@alerts.command()
def send() -> None:
    """Without a server, run this from cron: it sends new alerts, retries and the weekly digest."""
    show(store().destinations.send(), lambda sent: _show_alerts(sent.alerts, "Nothing is due."))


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
