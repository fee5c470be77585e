"""The log of alerts and the test button, for a team. Destinations, for an operator."""

import base64
import secrets
from collections.abc import Sequence
from datetime import timedelta
from typing import Self, get_args
from urllib.parse import urlsplit

from pydantic import AwareDatetime
from sqlalchemy import select

from failgraph.alerts.outbox import Sender, deliver, due_deliveries, enqueue, last_error
from failgraph.alerts.watching import SETTLE_SECONDS, look
from failgraph.graph_schema import Conflict, InvalidInput, NotFound, Record, stable_id
from failgraph.service.ingest.sources import checked_name
from failgraph.service.investigate.run_views import Page
from failgraph.service.jobs import job, rows_of
from failgraph.service.operations import Limit, Name, Offset, operation
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Condition, Reader
from failgraph.storage.models import (
    AlertFormat,
    AlertItem,
    AlertNode,
    AlertType,
    Attempt,
    DeliveryNode,
    DeliveryState,
    DestinationNode,
)

MAX_DESTINATIONS = 20
_TYPES = [name for name in get_args(AlertType) if name != "test"]


class Destination(Record):
    id: str
    team: str
    name: str
    host: str
    """The rest of the URL is never shown, as it may be a secret."""
    format: AlertFormat
    types: list[AlertType]
    agents: list[str]
    disabled: bool
    """The receiver answered 410 Gone. A test that it accepts turns it back on."""
    created_at: AwareDatetime
    last_error: str | None = None
    """Why the latest attempt to reach it failed. None if it arrived, or none was made."""

    @classmethod
    def of(cls, stored: DestinationNode, **more: str | None) -> Self:
        shown = stored.model_dump(exclude={"url", "secret"})
        return cls(**shown, host=urlsplit(stored.url).hostname or "", **more)


class NewDestination(Destination):
    secret: str
    """Verifies the signatures. It is shown this once."""


class DestinationList(Record):
    destinations: list[Destination]


class Delivery(Record):
    destination_id: str
    destination_name: str
    state: DeliveryState
    attempts: list[Attempt]
    next_attempt_at: AwareDatetime | None


class Alert(Record):
    id: str
    """The `webhook-id` of every attempt."""
    type: AlertType
    agent: str | None
    headline: str
    items: list[AlertItem]
    more: int
    created_at: AwareDatetime
    deliveries: list[Delivery]


class AlertList(Record):
    alerts: list[Alert]


class AlertPage(AlertList, DestinationList, Page):
    pass


class Alerts(TeamScope):
    @operation("GET", "/alerts", "list_alerts")
    def list(self, *, agent: Name | None = None, limit: Limit = 50, offset: Offset = 0) -> AlertPage:
        """Newest first, each with its deliveries, and the team's destinations."""
        where: dict[str, Condition] = {"team": self._team} | ({"agent": agent} if agent else {})
        with self._store.read() as tx:
            nodes = tx.find(
                AlertNode, order_by="created_at", descending=True, limit=limit, offset=offset, **where
            )
            return AlertPage(
                alerts=_views(tx, nodes),
                destinations=_listed(tx, tx.find(DestinationNode, team=self._team)),
                total=tx.count(AlertNode, **where),
                limit=limit,
                offset=offset,
            )

    @operation("POST", "/alerts/test", "test_alert", slow=True)
    def test(self, *, destination: Name | None = None) -> Alert:
        """Send a test to one destination, by its id or name, or to all. It is tried once, and now."""
        headline = f"A test from Failgraph: alerts for team {self._team} will arrive here."
        alert = AlertNode(
            id=f"evt_{secrets.token_hex(8)}", team=self._team, agent="", type="test", headline=headline
        )
        with self._store.write(self._team) as tx:
            found = tx.find(DestinationNode, team=self._team)
            if not found:
                raise NotFound(
                    "the team has no destination; an operator adds one with `failgraph alerts add`"
                )
            deliveries = enqueue(tx, alert, [_chosen(found, destination)] if destination else found)
        _deliver(self._runtime, deliveries)
        with self._store.read() as tx:
            return _views(tx, [alert])[0]


class Destinations(TeamScope):
    """Where each team's alerts go. They are managed where the store is, and never over HTTP."""

    def add(
        self,
        url: str,
        *,
        format: AlertFormat | None = None,
        name: str | None = None,
        team: str | None = None,
        types: Sequence[str] = (),
        agents: Sequence[str] = (),
    ) -> NewDestination:
        """Only what happens from now on is announced. The format is `slack` for Slack's own URLs."""
        url, team = url.strip(), checked_name("team", team or self._team)
        host = _host_of(url)
        if format not in (None, *get_args(AlertFormat)):
            raise InvalidInput("the format must be webhook or slack")
        if unknown := set(types).difference(_TYPES):
            raise InvalidInput(f"{min(unknown)!r} is not one of {', '.join(_TYPES)}")
        node = DestinationNode(
            id=stable_id("dest", secrets.token_hex()),
            team=team,
            name=checked_name("name", name or host),
            url=url,
            format=format or ("slack" if host == "hooks.slack.com" else "webhook"),
            secret=f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}",
            types=[kind for kind in _TYPES if kind in types],
            agents=[checked_name("agent", agent) for agent in agents],
        )
        with self._store.read() as reader:
            is_first = not reader.count(DestinationNode, team=team)
        if is_first:
            look(self._store, team, silent=True)
        with self._store.write(team) as tx:
            others = tx.find(DestinationNode, team=team)
            if same := next((other for other in others if other.url == url), None):
                raise Conflict(f"that URL is already the destination {same.id}")
            if len(others) >= MAX_DESTINATIONS:
                raise InvalidInput(f"a team may have {MAX_DESTINATIONS} destinations")
            tx.put(node)
        return NewDestination.of(node, secret=node.secret)

    def list(self) -> DestinationList:
        with self._store.read() as tx:
            return DestinationList(destinations=_listed(tx, tx.find(DestinationNode)))

    def remove(self, destination: str) -> Destination:
        """By its id or name. What still waits for it is not sent."""
        with self._store.write() as tx:
            node = _chosen(tx.find(DestinationNode), destination)
            tx.delete(DestinationNode, [node.id])
        return Destination.of(node)

    def send(self) -> AlertList:
        """Do once what a server keeps doing: queue what is new, and try what is due. Returns the latter."""
        for [team] in _teams_with_destinations(self._runtime):
            look(self._store, team, quiet=None)
        tried = [delivery.alert_id for delivery in _deliver(self._runtime, due_deliveries(self._store))]
        with self._store.read() as tx:
            return AlertList(alerts=_views(tx, [*tx.get_many(AlertNode, tried).values()]))


_teams_with_destinations = rows_of(lambda: select(DestinationNode.team))


@job(
    due=_teams_with_destinations,
    every=lambda runtime: max(0.5, min(SETTLE_SECONDS, runtime.settings.alert_quiet_seconds) / 2),
)
def watch_agents(runtime: Runtime, team: str) -> None:
    look(runtime.store, team, quiet=timedelta(seconds=runtime.settings.alert_quiet_seconds))


@job(due=lambda runtime: [()] if due_deliveries(runtime.store) else [], every=0.5)
def deliver_alerts(runtime: Runtime) -> bool:
    return bool(_deliver(runtime, due_deliveries(runtime.store)))


def _deliver(runtime: Runtime, deliveries: Sequence[DeliveryNode]) -> list[DeliveryNode]:
    """Returns those that this process tried."""
    sender = Sender(runtime.store, runtime.settings.alert_timeout, runtime.settings.public_url)
    return [each for each in deliveries if not runtime.stopping.is_set() and deliver(sender, each)]


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1:
            return parts.hostname
    except ValueError:
        pass
    raise InvalidInput("a destination must be a URL such as https://example.com/hooks/failgraph")


def _chosen(destinations: Sequence[DestinationNode], typed: str) -> DestinationNode:
    fitting = [destination for destination in destinations if typed in (destination.id, destination.name)]
    if not fitting:
        raise NotFound("no destination has that id or name")
    if len(fitting) > 1:
        raise Conflict(f"several destinations have that name; use an id, such as {fitting[0].id}")
    return fitting[0]


def _listed(tx: Reader, nodes: Sequence[DestinationNode]) -> list[Destination]:
    return [
        Destination.of(node, last_error=last_error(tx, node))
        for node in sorted(nodes, key=lambda node: node.created_at)
    ]


def _views(tx: Reader, nodes: Sequence[AlertNode]) -> list[Alert]:
    deliveries: dict[str, list[Delivery]] = {node.id: [] for node in nodes}
    for each in tx.find(DeliveryNode, alert_id=list(deliveries)):
        due = each.due_at if each.state == "pending" else None
        deliveries[each.alert_id].append(Delivery(**dict(each), next_attempt_at=due))
    return [
        Alert(**dict(node) | {"agent": node.agent or None}, deliveries=deliveries[node.id]) for node in nodes
    ]
