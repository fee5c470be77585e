"""Keep Neo4j in step with SQL, and ask it whenever it is. Otherwise this process gives the same answer."""

import logging
import math
import time
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from failgraph.graph_schema import InvalidInput, Record, StoreFull, Unavailable, now
from failgraph.memory.graph import cypher
from failgraph.memory.graph.connection import Connection
from failgraph.memory.graph.projection import KINDS, OWNED, RELATIONSHIPS, GraphNode, project, project_all
from failgraph.memory.graph.routes import LocalGraph, Path, Route, first_paths
from failgraph.storage import Reader, Store, Writer, changes
from failgraph.storage.changes import Feed
from failgraph.storage.models import Agent, RootCause, Team

if TYPE_CHECKING:
    from neo4j import ManagedTransaction

logger = logging.getLogger(__name__)

GraphState = Literal["off", "ok", "lagging", "down"]

LAGGING_SECONDS = 10.0
_CHECK_SECONDS = 60.0


class GraphStatus(Record):
    state: GraphState
    """It is `lagging` while it is not built yet, or a change has waited for over ten seconds."""
    lag_seconds: float = 0.0
    """How long the oldest change has waited."""
    error: str | None = None


class KnowledgeGraph:
    """Safe to share between threads. Any number of processes may catch up at once."""

    def __init__(self, store: Store, neo4j: Connection | None = None) -> None:
        self._store, self._neo4j, self._local = store, neo4j, LocalGraph()
        self._checked_at = -math.inf

    def nearest(self, tx: Reader, team: str, vector: bytes, limit: int) -> list[str]:
        found: list[str] | None = self._ask(
            tx, team, cypher.NEAREST, vector=array("f", vector).tolist(), limit=limit
        )
        return self._local.nearest(tx, team, vector, limit) if found is None else found

    def paths(self, tx: Reader, team: str, routes: Sequence[Route], start_ids: Collection[str]) -> list[Path]:
        counted = any("Tally" in route.labels for route in routes)
        found = self._ask(tx, team, cypher.paths(routes), counted=counted, start_ids=[*start_ids])
        if found is None:
            return self._local.paths(tx, team, routes, start_ids)
        return first_paths(
            Path(route, ids) for route, each in zip(routes, found, strict=True) for ids in each
        )

    def catch_up(self, team: str, seconds: float = math.inf) -> bool:
        """Bring Neo4j up to what the team has committed. False if that took too long, and is unfinished.

        It rebuilds a graph that is new, emptied or from another time. Raises `Unavailable`.
        """
        if self._neo4j is None:
            return True
        deadline, goal = time.monotonic() + seconds, None
        while True:
            feed, applied = self._neo4j.transact(partial(self._advance, team))
            if applied > feed.applied:
                with suppress(StoreFull), self._store.write(team) as tx:  # a deletion must still get through
                    changes.acknowledge(tx.connection, team, feed.epoch, applied)
            goal = goal if goal and goal.epoch == feed.epoch else feed
            if applied >= goal.latest or time.monotonic() > deadline:
                return applied >= goal.latest

    def settle(self, team: str | None = None, seconds: float = 30) -> None:
        """Catch up one team or all, if behind. A request sits out neither an outage nor a long rebuild."""
        try:
            for name in self.behind():
                if team in (None, name):
                    self.catch_up(name, seconds)
        except Unavailable as error:
            if team is None:
                logger.warning("the graph will catch up later: %s", error)

    def rebuild(self) -> None:
        """With no Neo4j this only ends the feeds, so that a graph which is set again starts afresh."""
        for team in self._teams():
            with self._store.write(team) as tx:
                changes.drop_feed(tx.connection, team)
        if self._neo4j:
            held = self._neo4j.transact(lambda graph: graph.run(cypher.TEAMS).value())
            for team in sorted({*self._teams(), *held}):  # which empties those of an earlier store
                self.catch_up(team)

    def behind(self) -> list[str]:
        """The teams that have something to catch up with."""
        return [*self._waiting()]

    def due(self) -> list[str]:
        """Those, and once a minute all teams, since only Neo4j knows that it has been emptied."""
        if self._neo4j is None or self._neo4j.outage:
            return []
        if time.monotonic() < self._checked_at + _CHECK_SECONDS:
            return self.behind()
        self._checked_at = time.monotonic()
        return self._teams()

    def status(self, team: str | None = None) -> GraphStatus:
        """Of one team, for which Neo4j is tried now. Or else the worst of all, as it was last seen."""
        if self._neo4j is None:
            return GraphStatus(state="off")
        if team is not None:
            with suppress(Unavailable):
                self._neo4j.ping()
        waiting = [since for name, since in self._waiting().items() if team in (None, name)]
        lag = max(((now() - since).total_seconds() for since in waiting if since), default=0.0)
        state: GraphState = "lagging" if None in waiting or lag > LAGGING_SECONDS else "ok"
        error = self._neo4j.outage
        return GraphStatus(state="down" if error else state, lag_seconds=round(lag, 1), error=error)

    def differences(self) -> Iterator[str]:
        """Catch up, and name each node that is not as a rebuild would make it."""
        if self._neo4j is None:
            raise InvalidInput("there is no graph to check; set FAILGRAPH_GRAPH")
        for team in self._teams():
            self.catch_up(team)
            held = self._neo4j.transact(partial(_read_nodes, team))
            with self._store.read() as tx:
                for node in project_all(tx, team):
                    if (found := held.pop(node.id, None)) != node:
                        yield f"{node.label} {node.id} {'differs' if found else 'is missing'}"
            yield from (f"{node.label} {node.id} is left over" for node in held.values())

    def close(self) -> None:
        if self._neo4j:
            self._neo4j.close()

    def _ask(self, tx: Reader, team: str, query: str, *, counted: bool = False, **parameters: Any) -> Any:
        """None unless Neo4j has all that the answer rests on. Only a `counted` one rests on every run."""
        if self._neo4j is None or isinstance(tx, Writer):
            return None
        feed = changes.read_feed(tx.connection, team)
        if feed is None or feed.applied < (needed := feed.latest if counted else feed.reshaped):
            return None
        with suppress(Unavailable):
            if rows := self._neo4j.ask(query, team=team, epoch=feed.epoch, needed=needed, **parameters):
                return rows[0][0]
        return None

    def _advance(self, team: str, graph: "ManagedTransaction") -> tuple[Feed, int]:
        """Apply one batch. SQL is read under Neo4j's lock, so older rows never overwrite newer ones."""
        [(epoch, applied, made_at)] = graph.run(cypher.LOCK, team=team).values()
        with self._store.read() as tx:
            feed = changes.read_feed(tx.connection, team)
            applied = applied if feed and epoch == feed.epoch else 0
            # A store that was restored from a backup gives the same numbers to other changes.
            if feed and applied != feed.applied and changes.made_at(tx.connection, team, applied) != made_at:
                feed = None
            if feed:
                number, rows = changes.changes_after(tx.connection, team, applied)
                batch = _read_batch(tx, rows)
                made_at = changes.made_at(tx.connection, team, number)
        if feed is None or applied < feed.applied:
            with self._store.write(team) as writer:
                return changes.restart_feed(writer.connection, team), 0
        if epoch != feed.epoch and graph.run(cypher.CLEAR, team=team).value()[0]:
            return feed, 0
        if number > applied:
            batch["feed"] = {"epoch": feed.epoch, "applied": number, "made_at": made_at}
            graph.run(cypher.APPLY, team=team, batch=batch)
        return feed, number

    def _waiting(self) -> dict[str, datetime | None]:
        if self._neo4j is None:
            return {}
        with self._store.read() as tx:
            return changes.waiting_since(tx.connection)

    def _teams(self) -> list[str]:
        with self._store.read() as tx:
            return [team.name for team in tx.find(Team)]


def _read_batch(tx: Reader, rows: Collection[changes.Row]) -> dict[str, Any]:
    """The nodes as they are now, by label, and the ids of those that are gone."""
    ids = defaultdict(set)
    for label, row_id in rows:
        ids[label].add(row_id)
    causes = tx.get_many(RootCause, ids["RootCause"]).values()
    ids["Pattern"] |= {cause.pattern_id for cause in causes}  # whose counts are theirs
    ids["Team"] |= {agent.team_id for agent in tx.get_many(Agent, ids["Agent"]).values()}
    found = [row for label in ids for row in tx.get_many(KINDS[label], sorted(ids[label])).values()]
    batch: dict[str, Any] = {label: [] for label in KINDS}
    for node in project(tx, found):
        batch[node.label].append({"properties": node.properties, "others": node.others})
    return batch | {"deleted": sorted({row_id for _, row_id in rows} - {row.id for row in found})}


def _read_nodes(team: str, graph: "ManagedTransaction") -> dict[str, GraphNode]:
    incoming = [type for type, one in RELATIONSHIPS.items() if one.incoming]
    outgoing = [*RELATIONSHIPS.keys() - incoming]
    nodes = {}
    for labels, values, ends in graph.run(cypher.READ_ALL, team=team, incoming=incoming, outgoing=outgoing):
        label = next((label for label in labels if label in KINDS), "Node")
        native = {name: one.to_native() if hasattr(one, "to_native") else one for name, one in values.items()}
        others: dict[str, list[str]] = {type: [] for type in OWNED.get(label, ())}
        for type, other in sorted(ends):
            others.setdefault(type, []).append(other)
        nodes[values["id"]] = GraphNode(label, native, others)
    return nodes
