"""Queue alerts in the store, and deliver each at least once. Any number of processes may do so at once."""

import random
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import urlsplit

from failgraph.alerts.payloads import render
from failgraph.graph_schema import now, stable_id
from failgraph.storage import Below, Reader, Store, Writer
from failgraph.storage.models import AlertNode, Attempt, DeliveryNode, DestinationNode

RETRY_SECONDS = (5, 60, 300, 1800, 7200, 18_000, 36_000, 86_400)
KEPT = timedelta(days=90)

_BATCH = 50
_GONE = 410
_UNDER_WAY = "no answer was recorded"
_CLAIM_TIMEOUTS = 4
"""Connecting, sending and waiting may each take the whole timeout."""


class Sender(NamedTuple):
    store: Store
    timeout: float
    public_url: str | None
    """Where the pages are, for links."""


def enqueue(tx: Writer, alert: AlertNode, destinations: Sequence[DestinationNode]) -> list[DeliveryNode]:
    deliveries = [
        DeliveryNode(
            id=stable_id("delivery", alert.id, destination.id),
            team=alert.team,
            agent=alert.agent,
            alert_id=alert.id,
            destination_id=destination.id,
            destination_name=destination.name,
            # Whoever asked for a test sends it and waits for the answer, so workers leave it alone.
            due_at=now() + timedelta(hours=alert.type == "test"),
        )
        for destination in destinations
    ]
    tx.put(alert, *deliveries)
    tx.delete_where(AlertNode, team=alert.team, created_at=Below(now() - KEPT))  # and so their deliveries
    return deliveries


def wants(destination: DestinationNode, alert: AlertNode) -> bool:
    types = {alert.type, *(item.kind for item in alert.items)}
    return (
        not destination.disabled
        and (not destination.agents or alert.agent in destination.agents)
        and (not destination.types or not types.isdisjoint(destination.types))
    )


def due_deliveries(store: Store) -> list[DeliveryNode]:
    """A batch of those whose time has come."""
    with store.read() as tx:
        return tx.find(DeliveryNode, state="pending", due_at=Below(now()), order_by="due_at", limit=_BATCH)


def last_error(tx: Reader, destination: DestinationNode) -> str | None:
    """That of the latest attempt to reach it that has ended. None if that one arrived."""
    latest = tx.find(
        DeliveryNode,
        team=destination.team,
        destination_id=destination.id,
        order_by="due_at",
        descending=True,
        limit=_BATCH,
    )
    ended = [attempt for delivery in latest for attempt in delivery.attempts if attempt.error != _UNDER_WAY]
    return max(ended, key=lambda attempt: attempt.at).error if ended else None


def deliver(sender: Sender, seen: DeliveryNode) -> bool:
    """False when another process has claimed it first, or it has nowhere to go."""
    with sender.store.write(seen.team) as tx:
        claimed = tx.get(DeliveryNode, seen.id)
        if claimed is None or claimed.state != "pending" or len(claimed.attempts) != len(seen.attempts):
            return False
        alert, destination = tx.get(AlertNode, seen.alert_id), tx.get(DestinationNode, seen.destination_id)
        if not (alert and destination) or (destination.disabled and alert.type != "test"):
            claimed.state = "failed"
            claimed.attempts.append(Attempt(error="the destination was removed or switched off"))
            tx.put(claimed)
            return False
        claimed.due_at = now() + timedelta(seconds=_CLAIM_TIMEOUTS * sender.timeout)
        claimed.attempts.append(Attempt(error=_UNDER_WAY))
        tx.put(claimed)
    attempt, wait = _post(destination, alert, sender)
    with sender.store.write(seen.team) as tx:
        if delivery := tx.get(DeliveryNode, seen.id):
            delivery.attempts[len(seen.attempts)] = attempt
            _settle(delivery, attempt, wait, retry=alert.type != "test")
            tx.put(delivery)
        destination = tx.get(DestinationNode, destination.id)
        if destination and (attempt.status == _GONE or (destination.disabled and not attempt.error)):
            destination.disabled = attempt.status == _GONE
            tx.put(destination)
    return True


def _settle(delivery: DeliveryNode, attempt: Attempt, wait: int, retry: bool) -> None:
    if not attempt.error or delivery.state == "delivered":
        delivery.state = "delivered"
    elif not retry or attempt.status == _GONE or len(delivery.attempts) > len(RETRY_SECONDS):
        delivery.state = "failed"
    else:
        pause = RETRY_SECONDS[len(delivery.attempts) - 1] * random.uniform(1, 1.2)
        delivery.due_at = now() + timedelta(seconds=max(pause, min(wait, RETRY_SECONDS[-1])))


def _post(destination: DestinationNode, alert: AlertNode, sender: Sender) -> tuple[Attempt, int]:
    """The attempt, and the seconds that the receiver asks us to wait. No error repeats the URL."""
    import httpx2
    from standardwebhooks import Webhook

    attempt, body = Attempt(), render(alert, destination.format, sender.public_url)
    headers = {
        "content-type": "application/json",
        "user-agent": "Failgraph",
        "webhook-id": alert.id,
        "webhook-timestamp": str(int(attempt.at.timestamp())),
        "webhook-signature": Webhook(destination.secret).sign(alert.id, attempt.at, body),
    }
    try:
        with httpx2.stream(  # the answer's body is never read
            "POST",
            destination.url,
            content=body,
            headers=headers,
            timeout=sender.timeout,
            follow_redirects=False,
            trust_env=urlsplit(destination.url).hostname not in ("127.0.0.1", "::1", "localhost"),
        ) as response:
            attempt.status, wait = response.status_code, response.headers.get("retry-after", "")
    except httpx2.TimeoutException:
        attempt.error = f"no answer within {sender.timeout:g} s"
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        attempt.error = f"the receiver cannot be reached ({type(error).__name__})"
    else:
        if not response.is_success:
            attempt.error = f"HTTP {attempt.status}" + "; redirects are not followed" * response.is_redirect
        return attempt, int(wait[:9]) if wait.isdecimal() else 0
    return attempt, 0
