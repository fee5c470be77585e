"""Decide when to look for news, and turn it into one alert.

News is the difference between the tallies, which are written with the runs, and a `Watch`, which is written
with the alert. So a crash at any point loses nothing, and ingest does no work for alerts.
"""

from collections.abc import Sequence
from datetime import date, timedelta

from failgraph.graph_schema import now, stable_id
from failgraph.graph_schema.nodes import Agent, AlertItem, AlertNode, AlertType, DestinationNode, Tally, Watch
from failgraph.service.act.alerts.news import (
    MOST_ITEMS,
    digests_of,
    find_news,
    headline_of,
    sum_up_week,
    urgency,
)
from failgraph.service.act.alerts.outbox import LOCK, enqueue, wants
from failgraph.service.runtime import Runtime
from failgraph.storage import Reader, Writer

SETTLE_SECONDS = 5.0
"""Runs that arrive closer together than this are one burst."""
_LONGEST_BURST = timedelta(minutes=1)


def watch_agents(runtime: Runtime) -> bool:
    """A server's job."""
    with runtime.store.read() as tx:
        teams = {destination.team for destination in tx.find(DestinationNode)}
    for team in sorted(teams):
        look(runtime, team, patient=True)
    runtime.stopping.wait(min(SETTLE_SECONDS, runtime.settings.alert_quiet_seconds) / 2)
    return False


def look(runtime: Runtime, team: str, *, patient: bool = False, silent: bool = False) -> list[AlertNode]:
    """Queue what is news. If `patient`, wait for a burst to end. If `silent`, only take it as known."""
    with runtime.store.read() as tx:
        agents = tx.find(Agent, team=team)
    alerts = []
    for agent in agents:
        with runtime.store.read() as tx:
            watch = _watch_of(tx, agent)
            tallies = tx.find(Tally, team=team, agent=agent.name)
        week_is_over = watch.week != _monday().isoformat()
        changed = digests_of(tallies) != watch.counts
        if changed and patient and _waits(runtime, watch, tallies):
            changed = False
        if changed or week_is_over:
            with runtime.lease(f"alerts {agent.id}") as held:
                alerts += _look_at(runtime, agent, changed, patient, silent) if held else []
    return alerts


def _waits(runtime: Runtime, watch: Watch, tallies: Sequence[Tally]) -> bool:
    if watch.held_until:
        return now() < watch.held_until
    settled = now() - timedelta(seconds=min(SETTLE_SECONDS, runtime.settings.alert_quiet_seconds))
    if not any(tally.pending or tally.last_seen > settled for tally in tallies):
        return False
    if watch.busy_since is None:
        _save(runtime, watch.model_copy(update={"busy_since": now()}), [])
    return watch.busy_since is None or now() - watch.busy_since < _LONGEST_BURST


def _look_at(runtime: Runtime, agent: Agent, changed: bool, patient: bool, silent: bool) -> list[AlertNode]:
    settings, alerts = runtime.settings, []
    with runtime.store.read() as tx:
        before = _watch_of(tx, agent)
        watch = before.model_copy(update={"busy_since": None, "held_until": None}, deep=True)
        tallies = tx.find(Tally, team=agent.team, agent=agent.name)
        items = find_news(tx, watch, tallies, settings) if changed else []
        if items and not silent and (kind := items[0].kind):
            quiet = timedelta(seconds=settings.alert_quiet_seconds)
            recent = watch.last_alert_at and now() - watch.last_alert_at < quiet
            if patient and recent and urgency(kind) >= urgency(watch.last_kind):
                # It stays news, and goes out with whatever else the quiet time brings.
                watch = before.model_copy(update={"held_until": now() + min(quiet, _LONGEST_BURST)})
            else:
                watch.last_kind, watch.last_alert_at = kind, now()
                alerts.append(_alert(watch, kind, headline_of(agent.name, items), items))
        if watch.week != (monday := _monday()).isoformat():
            watch.week = monday.isoformat()
            if week := not silent and sum_up_week(tx, agent.team, agent.name, monday - timedelta(days=7)):
                alerts.append(_alert(watch, "digest", *week))
    return _save(runtime, watch, alerts)


def _save(runtime: Runtime, watch: Watch, alerts: list[AlertNode]) -> list[AlertNode]:
    """Only over the revision that was read, so that what two servers both found is queued once."""

    def save(tx: Writer) -> list[AlertNode]:
        tx.lock(LOCK)
        stored = tx.get(Watch, watch.id)
        if (stored.revision if stored else 0) != watch.revision or not tx.get(Agent, watch.id):
            return []
        tx.put(watch.model_copy(update={"revision": watch.revision + 1}))
        destinations = tx.find(DestinationNode, team=watch.team)
        for alert in alerts:
            enqueue(tx, alert, [destination for destination in destinations if wants(destination, alert)])
        return alerts

    return runtime.store.write_concurrently(watch.team, save)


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
