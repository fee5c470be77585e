"""The log of what each rule blocked, warned of or could not decide."""

import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Lock
from typing import get_args

from failgraph.graph_schema import FailgraphError, Record, now
from failgraph.storage import Above, Below, Reader, Store
from failgraph.storage.models.guard import GuardRule, RuleEffect, RuleEvent

logger = logging.getLogger(__name__)

KEPT = timedelta(days=30)


class Activity(Record):
    """The steps that a rule objected to in the last 30 days."""

    blocked: int = 0
    warned: int = 0
    """In shadow."""
    undecided: int = 0
    """Blocked too, if the rule was enabled."""

    def summary(self) -> str:
        return ", ".join(f"{count:,} {effect}" for effect, count in self if count) or "nothing"


def activity(tx: Reader, rule_id: str) -> Activity:
    recent = Above(now() - KEPT)
    effects = get_args(RuleEffect)
    return Activity(**{one: tx.count(RuleEvent, rule_id=rule_id, effect=one, at=recent) for one in effects})


def latest_events(tx: Reader, rule_id: str, limit: int) -> list[RuleEvent]:
    recent = Above(now() - KEPT)
    return tx.find(RuleEvent, rule_id=rule_id, at=recent, order_by="at", descending=True, limit=limit)


class LogWriter:
    """Writes in the background: an answer that waited for the store's lock could come too late to block."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "guard-log")
        self._lock = Lock()
        self._waiting: list[RuleEvent] = []

    def add(self, events: list[RuleEvent]) -> None:
        if events:
            with self._lock:
                self._waiting += events
            self._thread.submit(self._write)

    def flush(self) -> None:
        self._thread.submit(self._write).result()

    def close(self) -> None:
        self._thread.shutdown()

    def _write(self) -> None:
        with self._lock:
            events, self._waiting = self._waiting, []
        for team in {event.team for event in events}:
            try:
                with self._store.write(team) as tx:
                    rules = tx.get_many(GuardRule, {one.rule_id for one in events if one.team == team})
                    tx.put(*(event for event in events if event.rule_id in rules))
                    tx.delete_where(RuleEvent, rule_id=[*rules], at=Below(now() - KEPT))
            except FailgraphError as error:
                logger.warning("could not write to the guard's log: %s", error)
