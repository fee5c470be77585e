"""Open the service that the settings name: a server, or a store in this process."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeAlias

import typer

from failgraph.cli.terminal import warn
from failgraph.graph_schema import FailgraphError, InvalidInput, NotFound

if TYPE_CHECKING:
    from failgraph import Client, Failgraph
    from failgraph.service.settings import Settings

Service: TypeAlias = "Failgraph | Client"


def settings() -> "Settings":
    from failgraph.graph_schema.settings import load_settings
    from failgraph.service.settings import Settings

    return load_settings(Settings)


@contextmanager
def connect(*, create: bool = True) -> Iterator[Service]:
    """Without `create`, a store that does not exist yet is left that way."""
    import failgraph
    from failgraph.storage import store_exists

    chosen = settings()
    if chosen.url:
        key = chosen.api_key.get_secret_value() if chosen.api_key else None
        with failgraph.Client(chosen.url, key) as client:
            yield client
    elif create or store_exists(chosen.store):
        with failgraph.Failgraph() as service:
            yield service
            if create:
                _send_alerts(service)
    else:
        with TemporaryDirectory() as empty, failgraph.Failgraph(empty) as service:
            yield service


def _send_alerts(service: "Failgraph") -> None:
    """There may be no server to announce what the command has changed."""
    try:
        sent = service.destinations.send().alerts
    except FailgraphError as error:
        warn(f"Alerts are waiting: {error}")
        return
    if any(delivery.state != "delivered" for alert in sent for delivery in alert.deliveries):
        warn("An alert was not delivered. See `failgraph alerts`, and retry with `failgraph alerts send`.")


def open_local(command: str, *, create: bool = False) -> "Failgraph":
    from failgraph import Failgraph
    from failgraph.storage import store_exists

    chosen = settings()
    if chosen.url:
        raise InvalidInput(
            f"`failgraph {command}` works on the store itself; unset FAILGRAPH_URL and run it there"
        )
    if not (create or store_exists(chosen.store)):
        place = "that URL" if "://" in chosen.store else chosen.store  # which may hold a password
        raise NotFound(f"there is no store at {place}; check FAILGRAPH_STORE")
    return Failgraph()


def choose_agent(service: Service, agent: str | None) -> str:
    if agent:
        return agent
    names = [summary.name for summary in service.agents.list().agents]
    if not names:
        raise NotFound("no runs are stored yet; send some with `failgraph ingest`")
    if len(names) > 1:
        raise InvalidInput(f"choose an agent with --agent: {', '.join(names[:10])}")
    return names[0]


def confirm(question: str, yes: bool) -> None:
    """A script is not asked, since it has nobody to answer."""
    if not yes and sys.stdin.isatty():
        typer.confirm(question, abort=True, err=True)
