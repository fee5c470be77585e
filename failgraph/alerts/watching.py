"""Decide when to look at an agent, and turn what is found into one alert.

What is new is the difference between the counts, which are written with the runs, and a `Watch`, which is
written with the alert. So a crash loses nothing, and ingest does no work for alerts.
"""

from collections.abc import Iterable
from datetime import date, timedelta

from failgraph.alerts.findings import (
    MOST_ITEMS,
    Activity,
    Scan,
    find_items,
    headline_of,
    read_activity,
    urgency,
    weekly_digest,
)
from failgraph.alerts.outbox import enqueue, wants
from failgraph.graph_schema import now, stable_id
from failgraph.storage import Reader, Store
from failgraph.storage.models import Agent, AlertItem, AlertNode, AlertType, DestinationNode, Watch

SETTLE_SECONDS = 5.0
"""Runs that arrive closer together than this are one burst."""
_LONGEST_BURST = timedelta(minutes=1)


def look(store: Store, team: str, *, quiet: timedelta | None = None, silent: bool = False) -> list[AlertNode]:
    """Queue what is new. If `silent`, only take it as known.

    With `quiet`, it waits for a burst of runs to end, and for that long after an alert as urgent.
    """
    with store.read() as tx:
        agents = tx.find(Agent, team=team)
    return [alert for agent in agents for alert in _look_at(store, agent, quiet, silent)]


def _look_at(store: Store, agent: Agent, quiet: timedelta | None, silent: bool) -> list[AlertNode]:
    alerts = []
    with store.read() as tx:
        before, activity = _watch_of(tx, agent), read_activity(tx, agent.team, agent.name)
        watch, items = before.model_copy(deep=True), []
        changed = {release: each.digest for release, each in activity.items()} != before.counts
        if changed and not (quiet is not None and _waits(watch, activity.values(), quiet)):
            watch.busy_since = watch.held_until = None
            items = find_items(Scan(tx, watch, activity))
        if items and not silent and (kind := items[0].kind):
            is_recent = quiet and watch.last_alert_at and now() - watch.last_alert_at < quiet
            if quiet and is_recent and urgency(kind) >= urgency(watch.last_kind):
                # It stays new, and goes out with whatever else the quiet time brings.
                watch = before.model_copy(update={"held_until": now() + min(quiet, _LONGEST_BURST)})
            else:
                watch.last_kind, watch.last_alert_at = kind, now()
                alerts.append(_alert(watch, kind, headline_of(agent.name, items), items))
        if watch.week != (monday := _monday()).isoformat():
            watch.week = monday.isoformat()
            if week := not silent and weekly_digest(Scan(tx, watch, activity), monday - timedelta(days=7)):
                alerts.append(_alert(watch, "digest", *week))
    return _save(store, watch, alerts) if watch.model_dump() != before.model_dump() else []


def _waits(watch: Watch, activity: Iterable[Activity], quiet: timedelta) -> bool:
    if watch.held_until:
        return now() < watch.held_until
    settled = now() - min(timedelta(seconds=SETTLE_SECONDS), quiet)
    if not any(each.pending or each.last_seen > settled for each in activity):
        return False
    watch.busy_since = watch.busy_since or now()
    return now() - watch.busy_since < _LONGEST_BURST


def _save(store: Store, watch: Watch, alerts: list[AlertNode]) -> list[AlertNode]:
    """Only over the revision that was read, so that what two servers both found is queued once."""
    with store.write(watch.team) as tx:
        stored = tx.get(Watch, watch.id)
        if (stored.revision if stored else 0) != watch.revision or not tx.get(Agent, watch.id):
            return []
        tx.put(watch.model_copy(update={"revision": watch.revision + 1}))
        destinations = tx.find(DestinationNode, team=watch.team)
        for alert in alerts:
            enqueue(tx, alert, [destination for destination in destinations if wants(destination, alert)])
    return alerts


def _watch_of(tx: Reader, agent: Agent) -> Watch:
    fresh = Watch(id=agent.id, team=agent.team, agent=agent.name, week=_monday().isoformat())
    return tx.get(Watch, agent.id) or fresh


def _alert(watch: Watch, type: AlertType, headline: str, items: list[AlertItem]) -> AlertNode:
    return AlertNode(
        id=stable_id("evt", watch.id, watch.created_at.isoformat(), watch.revision, type),
        team=watch.team,
        agent=watch.agent,
        type=type,
        headline=headline,
        items=items[:MOST_ITEMS],
        more=len(items[MOST_ITEMS:]),
    )


def _monday() -> date:
    today = now().date()
    return today - timedelta(days=today.weekday())
