"""Readers and writers of nodes, over the few operations that each database supplies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Protocol, TypeVar, cast

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from failgraph.graph_schema.errors import InvalidInput, TooLarge, Unavailable
from failgraph.graph_schema.nodes import NODE_KINDS, Node
from failgraph.memory.stores.fields import indexed_fields
from failgraph.memory.stores.protocol import WRITER_WAIT_SECONDS, Condition, N
from failgraph.memory.stores.queries import Query

T = TypeVar("T")
BATCH_SIZE = 500
LONGEST_KEY = 512
"""In characters. Neo4j holds 8 KB in an index entry, and both stores must accept the same nodes."""


class Session(Protocol):
    """One database's side of a transaction."""

    def select(self, query: Query) -> list[tuple[str, str]]:
        """The id and the JSON of each match."""

    def count(self, query: Query) -> int: ...

    def save(self, kind: type[Node], nodes: Sequence[Node]) -> None: ...

    def link(self, kind: type[Node], nodes: Sequence[Node]) -> None:
        """Replace the edges that these saved nodes own."""

    def remove(self, kind: type[Node], node_ids: Sequence[str]) -> None: ...


class NodeReader:
    def __init__(self, session: Session) -> None:
        self._session = session

    def get(self, kind: type[N], node_id: str) -> N | None:
        return self.get_many(kind, [node_id]).get(node_id)

    def get_many(self, kind: type[N], node_ids: Iterable[str]) -> dict[str, N]:
        wanted = list(node_ids)
        rows = dict(self._session.select(Query(kind, {"id": wanted}))) if wanted else {}
        return {node_id: _parse(kind, node_id, rows[node_id]) for node_id in wanted if node_id in rows}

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

    def _catch_up(self, kind: type[Node]) -> None:
        """Send what a query on this kind has to see. A reader has nothing to send."""

    def _node(self, kind: type[N], node_id: str, text: str) -> N:
        return _parse(kind, node_id, text)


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

    def flush(self) -> None:
        for kind in NODE_KINDS:
            self._catch_up(kind)
        # Edges go last, so that the order in which nodes were put does not matter.
        for kind, changes in self._unlinked.items():
            for batch in _batches([node for node in changes.values() if node is not None]):
                self._session.link(kind, batch)
        self._unlinked.clear()
        self._known.clear()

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
            _check_keys(kind, nodes)
            self._session.save(kind, nodes)
        changes.clear()

    def _node(self, kind: type[N], node_id: str, text: str) -> N:
        known = self._known[kind]
        if known.get(node_id) is None:
            known[node_id] = _parse(kind, node_id, text)
        return cast(N, known[node_id])


@contextmanager
def turn_to_write(lock: Lock) -> Iterator[None]:
    """Threads queue here, so that only one of them waits on the database's own lock."""
    if not lock.acquire(timeout=WRITER_WAIT_SECONDS):
        raise Unavailable(f"the store is busy: another write has taken over {WRITER_WAIT_SECONDS} seconds")
    try:
        yield
    finally:
        lock.release()


@contextmanager
def storable_values() -> Iterator[None]:
    """Python has strings and numbers that no database has."""
    try:
        yield
    except UnicodeEncodeError:
        raise InvalidInput("the text is not valid Unicode: it holds half of a surrogate pair") from None
    except PydanticSerializationError as error:
        raise InvalidInput("a value is not valid Unicode, or is nested too deeply to store") from error
    except OverflowError:
        raise InvalidInput("a number or a time is too large to store") from None


def _parse(kind: type[N], node_id: str, text: str) -> N:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        # The error's own text quotes the node, which may be a trace.
        first = error.errors()[0]
        place = ".".join(map(str, (kind.label, *first["loc"][:1])))
        raise Unavailable(f"the store is damaged at {place} of {node_id!r}: {first['msg']}") from None


def _check_keys(kind: type[Node], nodes: Sequence[Node]) -> None:
    for name in indexed_fields(kind):
        for node in nodes:
            value = getattr(node, name)
            if isinstance(value, str) and len(value) > LONGEST_KEY:
                raise TooLarge(f"{kind.label}.{name} is longer than {LONGEST_KEY} characters")


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE))
