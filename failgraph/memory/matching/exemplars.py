"""Keep a bounded, varied set of exemplars in the store, so that a match costs the same at any size."""

import secrets
from collections.abc import Iterable, Sequence
from itertools import groupby

from sqlalchemy import func, select

from failgraph.graph_schema import Verdict, stable_id
from failgraph.memory.matching.signatures import Event, Signature, first_distinct
from failgraph.storage import Reader, Writer
from failgraph.storage.models import Exemplar, ExemplarFeed, RunNode
from failgraph.storage.models.exemplars import CriticalEvent, pack_terms

PASSED_ROOM = 512
"""For each agent."""
FAILED_ROOM = 64
"""For each agent and root cause, and for its unexplained failures. People's corrections are kept besides."""
COPIES = 5
"""Of one variant."""

_REMOVALS_LISTED = 256
_CRITICAL_EVENTS = 4
_CRITICAL_WORDS = 40
_ERRORS = 6
_SOUND_CALLS = 50


def exemplar_of(node: RunNode, signature: Signature, verdict: Verdict | None = None) -> Exemplar:
    """Of a passed run or, with a verdict, of a failure."""
    cause_id = node.root_cause_id if verdict else None
    pool = (cause_id, verdict.source == "person") if verdict else None
    pool_id = stable_id("pool", node.team, node.agent, pool)
    critical = _critical_events(signature, verdict) if verdict and cause_id else []
    changes = [event for event in signature.events if event.changes_state and event.digest]
    if verdict and (verdict.source == "rules" or not cause_id):
        changes = []  # the rules name a step too unsurely to clear the ones before it
    elif critical:
        changes = [event for event in changes if event.step < critical[0].step]
    errors = ([event.error] for event in [*critical, *signature.events] if event.error and cause_id)
    return Exemplar(
        id=node.id,
        team=node.team,
        agent=node.agent,
        root_cause_id=cause_id,
        source=verdict.source if verdict else None,
        pool_id=pool_id,
        variant_id=stable_id("variant", pool_id, signature.asked.hex(), signature.actions.hex()),
        asked=signature.asked,
        said=signature.said,
        values=signature.values,
        actions=signature.actions,
        facts=signature.facts,
        sound_calls=pack_terms(event.digest for event in changes[:_SOUND_CALLS]),
        tools=signature.tools,
        errors=first_distinct(errors, _ERRORS),
        critical=[_stored(event, verdict) for event in critical if verdict],
    )


def save(tx: Writer, team: str, exemplars: Sequence[Exemplar]) -> None:
    """Put them in place of what was kept of their runs, and push out what they leave no room for."""
    earlier = tx.get_many(Exemplar, [exemplar.id for exemplar in exemplars])
    unchanged = [old.model_copy(update={"revision": 0}) for old in earlier.values()]
    if not (exemplars := [exemplar for exemplar in exemplars if exemplar not in unchanged]):
        return
    feed = _feed_to_write(tx, team)
    for exemplar in exemplars:
        exemplar.revision = feed.revision = feed.revision + 1
    tx.put(feed, *exemplars)
    competing = [exemplar for exemplar in exemplars if exemplar.source != "person"]
    copies = tx.find(Exemplar, variant_id=[exemplar.variant_id for exemplar in competing])
    copies.sort(key=lambda copy: (copy.variant_id, -copy.revision))
    variants = groupby(copies, lambda copy: copy.variant_id)
    _remove(tx, feed, [copy for _, variant in variants for copy in list(variant)[COPIES:]])
    for pool_id, room in {e.pool_id: FAILED_ROOM if e.source else PASSED_ROOM for e in competing}.items():
        oldest = tx.find(Exemplar, pool_id=pool_id, order_by="revision", descending=True, offset=room)
        _remove(tx, feed, oldest)


def forget_exemplars(tx: Writer, run_ids: Iterable[str]) -> None:
    exemplars = tx.get_many(Exemplar, run_ids).values()
    for team in {exemplar.team for exemplar in exemplars}:
        _remove(tx, _feed_to_write(tx, team), [exemplar for exemplar in exemplars if exemplar.team == team])


def forget_all(tx: Writer) -> None:
    teams = tx.scalars(select(Exemplar.team).distinct()).all()
    tx.delete_where(Exemplar)
    tx.put(*(_new_feed(team, 0) for team in teams))


def read_feed(tx: Reader, team: str) -> ExemplarFeed:
    """One with no epoch, when the team has none yet."""
    return tx.get(ExemplarFeed, stable_id("feed", team)) or ExemplarFeed(id="", team=team)


def _feed_to_write(tx: Writer, team: str) -> ExemplarFeed:
    if (feed := read_feed(tx, team)).epoch:
        return feed
    # A store of format 1 has exemplars and no feed.
    return _new_feed(team, tx.scalar(select(func.max(Exemplar.revision)).filter_by(team=team)) or 0)


def _new_feed(team: str, revision: int) -> ExemplarFeed:
    return ExemplarFeed(id=stable_id("feed", team), team=team, epoch=secrets.token_hex(8), revision=revision)


def _remove(tx: Writer, feed: ExemplarFeed, exemplars: Sequence[Exemplar]) -> None:
    if exemplar_ids := [exemplar.id for exemplar in exemplars]:
        feed.removals += len(exemplar_ids)
        feed.removed = [*feed.removed, *exemplar_ids][-_REMOVALS_LISTED:]
        tx.delete(Exemplar, exemplar_ids)
        tx.put(feed)


def _critical_events(signature: Signature, verdict: Verdict) -> list[Event]:
    """Of several calls in the critical step, those that could have done the harm."""
    there = [e for e in signature.events if verdict.step and verdict.step in (e.step, e.result_step)]
    cited = [e for e in there if not set(e.violations.values()).isdisjoint(verdict.constraint_ids)]
    return (cited or [e for e in there if e.changes_state or e.kind == "error"] or there)[:_CRITICAL_EVENTS]


def _stored(event: Event, verdict: Verdict) -> CriticalEvent:
    return CriticalEvent(
        kind=event.kind,
        actor=event.actor,
        digest=event.digest,
        error=event.error,
        words=event.words[:_CRITICAL_WORDS],
        violations=[term for term, broken in event.violations.items() if broken in verdict.constraint_ids],
    )
