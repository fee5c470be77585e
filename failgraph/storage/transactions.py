"""Readers and writers of nodes, over the few operations that each database supplies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock
from typing import Protocol, TypeVar, cast

from failgraph.graph_schema.errors import Unavailable
from failgraph.graph_schema.nodes import GRAPH_KINDS, NODE_KINDS, Edge, Hop, Node, Tally
from failgraph.storage.documents import parse_node
from failgraph.storage.merging import Contention, NeedsTeam, merge_into
from failgraph.storage.protocol import WRITER_WAIT_SECONDS, Condition, N
from failgraph.storage.queries import Query

T = TypeVar("T")
BATCH_SIZE = 500


class Session(Protocol):
    """One database's side of a transaction."""

    def select(self, query: Query) -> list[tuple[str, str]]:
        """The id and the JSON of each match."""

    def count(self, query: Query) -> int: ...

    def search(self, kind: type[Node], terms: Sequence[str], limit: int) -> list[str]: ...

    def paths(
        self, team: str, start_ids: Sequence[str], hops: Sequence[Hop], limit: int
    ) -> list[list[str]]: ...

    def save(self, kind: type[Node], nodes: Sequence[Node]) -> None: ...

    def link(self, kind: type[Node], nodes: Sequence[Node]) -> None:
        """Replace the edges that these saved nodes own."""

    def remove(self, kind: type[Node], node_ids: Sequence[str]) -> None: ...


class ConcurrentSession(Session, Protocol):
    """Of a database that has several writers at once. Each of these may raise `Contention`."""

    def create(self, kind: type[Node], nodes: Sequence[Node]) -> None:
        """Save nodes that must not exist yet."""

    def lock_nodes(self, kind: type[Node], node_ids: Sequence[str]) -> dict[str, str]:
        """Keep others from changing them until the commit, and give their JSON as it is now."""

    def lock(self, name: str) -> None: ...


class NodeReader:
    def __init__(self, session: Session) -> None:
        self._session = session

    def get(self, kind: type[N], node_id: str) -> N | None:
        return self.get_many(kind, [node_id]).get(node_id)

    def get_many(self, kind: type[N], node_ids: Iterable[str]) -> dict[str, N]:
        wanted = list(node_ids)
        rows = dict(self._session.select(Query(kind, {"id": wanted}))) if wanted else {}
        return {node_id: self._parse(kind, node_id, rows[node_id]) for node_id in wanted if node_id in rows}

    def find(
        self,
        kind: type[N],
        *,
        order_by: str | None = None,
        descending: bool = False,
        limit: int | None = None,
        offset: int = 0,
        **where: Condition,
    ) -> list[N]:
        query = Query(kind, where, order_by, descending, limit, offset)
        self._catch_up(kind)
        return [self._node(kind, node_id, text) for node_id, text in self._session.select(query)]

    def count(self, kind: type[Node], **where: Condition) -> int:
        self._catch_up(kind)
        return self._session.count(Query(kind, where))

    def search(self, kind: type[Node], terms: Sequence[str], limit: int) -> list[str]:
        return self._session.search(kind, terms, limit) if terms else []

    def paths(self, team: str, start_ids: Sequence[str], hops: Sequence[Hop], limit: int) -> list[list[str]]:
        return sorted(self._session.paths(team, start_ids, hops, limit)) if start_ids else []

    def _parse(self, kind: type[N], node_id: str, text: str) -> N:
        return parse_node(kind, node_id, text)

    def _catch_up(self, kind: type[Node]) -> None:
        """Send what a query on this kind has to see. A reader has nothing to send."""

    def _node(self, kind: type[N], node_id: str, text: str) -> N:
        return cast(N, _shared_tally(node_id, text)) if kind is Tally else parse_node(kind, node_id, text)


@lru_cache(maxsize=8192)
def _shared_tally(node_id: str, text: str) -> Tally:
    """Most requests read every tally, and few have changed since the last. Only a writer may change one."""
    return parse_node(Tally, node_id, text)


class UnitOfWork(NodeReader):
    """Keeps one object for each id, and sends a node once however often it is put."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # In all three, None stands for a node that does not exist.
        self._known: dict[type[Node], dict[str, Node | None]] = defaultdict(dict)
        self._unsent: dict[type[Node], dict[str, Node | None]] = defaultdict(dict)
        self._unlinked: dict[type[Node], dict[str, Node | None]] = defaultdict(dict)

    def get_many(self, kind: type[N], node_ids: Iterable[str]) -> dict[str, N]:
        wanted, known = list(node_ids), self._known[kind]
        if unseen := [node_id for node_id in wanted if node_id not in known]:
            stored = super().get_many(kind, unseen)
            known.update((node_id, stored.get(node_id)) for node_id in unseen)
        return {node_id: cast(N, node) for node_id in wanted if (node := known[node_id]) is not None}

    def put(self, *nodes: Node) -> None:
        for node in nodes:
            self._change(type(node), node.id, node)

    def delete(self, kind: type[Node], node_ids: Iterable[str]) -> None:
        for node_id in node_ids:
            self._change(kind, node_id, None)

    def lock(self, name: str) -> None:
        """A writer that has the team to itself needs none."""

    def flush(self) -> None:
        self._send(NODE_KINDS)
        self._known.clear()

    def _send(self, kinds: Iterable[type[Node]]) -> None:
        for kind in kinds:
            self._catch_up(kind)
        # Edges go last, so that the order in which nodes were put does not matter.
        for kind, changes in self._unlinked.items():
            sent = [node_id for node_id in changes if node_id not in self._unsent[kind]]
            for batch in _batches([node for node_id in sent if (node := changes.pop(node_id))]):
                self._session.link(kind, batch)

    def _change(self, kind: type[Node], node_id: str, node: Node | None) -> None:
        if kind not in NODE_KINDS:
            raise TypeError(f"{kind.__name__} is not in NODE_KINDS")
        self._known[kind][node_id] = self._unsent[kind][node_id] = node
        if kind.links:
            self._unlinked[kind][node_id] = node

    def _catch_up(self, kind: type[Node]) -> None:
        changes = self._unsent[kind]
        for node_ids in _batches([node_id for node_id, node in changes.items() if node is None]):
            self._session.remove(kind, node_ids)
        for nodes in _batches([node for node in changes.values() if node is not None]):
            self._session.save(kind, nodes)
        changes.clear()

    def _node(self, kind: type[N], node_id: str, text: str) -> N:
        known = self._known[kind]
        if known.get(node_id) is None:
            known[node_id] = self._parse(kind, node_id, text)
        return cast(N, known[node_id])


class ConcurrentWork(UnitOfWork):
    """Holds a node only from when it is sent, and then sees whether another writer got there first."""

    def __init__(self, session: ConcurrentSession) -> None:
        super().__init__(session)
        self._concurrent = session
        self._as_read: dict[type[Node], dict[str, str | None]] = defaultdict(dict)
        self._edges_as_read: dict[tuple[type[Node], str], list[Edge]] = {}
        self._locks: set[str] = set()

    def get_many(self, kind: type[N], node_ids: Iterable[str]) -> dict[str, N]:
        wanted = list(node_ids)
        self._as_read[kind].update((node_id, None) for node_id in wanted if node_id not in self._known[kind])
        return super().get_many(kind, wanted)

    def delete(self, kind: type[Node], node_ids: Iterable[str]) -> None:
        for node_id in node_ids:
            if kind in GRAPH_KINDS:
                raise NeedsTeam
            self._change(kind, node_id, None)

    def lock(self, name: str) -> None:
        if name not in self._locks:
            self._send_uncontended()
            self._concurrent.lock(name)
            self._locks.add(name)

    def flush(self) -> None:
        self._send_uncontended()
        super().flush()
        self._as_read.clear()

    def _send_uncontended(self) -> None:
        """All but the counters that exist, which every writer wants and so are held last and briefly."""
        for kind in NODE_KINDS:
            counters = self._unsent[kind].keys() & self._stored_ids(kind) if kind.increments else set()
            later = {node_id: self._unsent[kind].pop(node_id) for node_id in counters}
            self._catch_up(kind)
            self._unsent[kind].update(later)
        self._send(())

    def _stored_ids(self, kind: type[Node]) -> set[str]:
        return {node_id for node_id, text in self._as_read[kind].items() if text}

    def _node(self, kind: type[N], node_id: str, text: str) -> N:
        # The work may be about to create a node that it found missing, and would overwrite this one.
        if node_id in self._known[kind] and self._known[kind][node_id] is None:
            raise Contention
        return super()._node(kind, node_id, text)

    def _parse(self, kind: type[N], node_id: str, text: str) -> N:
        node = super()._parse(kind, node_id, text)
        self._as_read[kind][node_id], self._edges_as_read[kind, node_id] = text, [*node.edges()]
        return node

    def _catch_up(self, kind: type[Node]) -> None:
        changes, as_read = self._unsent[kind], self._as_read[kind]
        read = {node_id: as_read.pop(node_id) for node_id in sorted(changes.keys() & as_read.keys())}
        stored = {node_id: text for node_id, text in read.items() if text}
        current = self._concurrent.lock_nodes(kind, [*stored]) if stored else {}
        for node_id, text in stored.items():
            if node := changes[node_id]:
                if [*node.edges()] == self._edges_as_read[kind, node_id]:
                    self._unlinked[kind].pop(node_id, None)
                if current.get(node_id) != text:
                    merge_into(node, text, current.get(node_id))
        new = [node for node_id in read if node_id not in stored and (node := changes.pop(node_id))]
        for nodes in _batches(new):
            self._concurrent.create(kind, nodes)
        super()._catch_up(kind)


@contextmanager
def turn_to_write(lock: Lock) -> Iterator[None]:
    """Threads queue here, so that only one of them waits on the database's own lock."""
    if not lock.acquire(timeout=WRITER_WAIT_SECONDS):
        raise Unavailable(f"the store is busy: another write has taken over {WRITER_WAIT_SECONDS} seconds")
    try:
        yield
    finally:
        lock.release()


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE))
