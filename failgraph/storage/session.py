"""A transaction: a SQLAlchemy session, with short forms for the commonest queries."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar, cast

from sqlalchemy import ColumnElement, Connection, Select, bindparam, delete, event, func, select
from sqlalchemy.orm import Session, make_transient, make_transient_to_detached
from sqlalchemy.orm.attributes import flag_modified

from failgraph.graph_schema import stable_id
from failgraph.storage.changes import Changes
from failgraph.storage.columns import Json, one_of
from failgraph.storage.models import Node, RunNode, TeamNode

N = TypeVar("N", bound=Node)
Scalar = str | int | bool | datetime

_IDS_AT_ONCE = 1000
_MOST_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Above:
    value: Scalar


@dataclass(frozen=True)
class Below:
    value: Scalar


Condition = Scalar | Sequence[str] | Above | Below | None
"""Equal to a value, one of several, strictly above or below one, or null."""


class QueuedJob(NamedTuple):
    name: str
    queue: str
    names: tuple[str, ...]
    """What it works on, such as a team and an agent."""

    @property
    def key(self) -> str:
        return stable_id(self.name, *self.names)


class Reader:
    """Sees one snapshot. `execute`, `scalars` and `scalar` take any SQLAlchemy statement."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.session = Session(connection, autoflush=False)
        self.execute = self.session.execute
        self.scalars = self.session.scalars
        self.scalar = self.session.scalar

    def get(self, kind: type[N], node_id: str) -> N | None:
        return self.get_many(kind, [node_id]).get(node_id)

    def get_many(self, kind: type[N], node_ids: Iterable[str]) -> dict[str, N]:
        """Those that exist, by id, in the order asked."""
        wanted, found = list(node_ids), {}
        for start in range(0, len(wanted), _IDS_AT_ONCE):
            rows = self.scalars(_by_ids(kind), {"ids": wanted[start : start + _IDS_AT_ONCE]})
            found.update({node.id: node for node in rows})
        return {node_id: found[node_id] for node_id in wanted if node_id in found}

    def find(
        self,
        kind: type[N],
        *clauses: ColumnElement[bool],
        order_by: str | None = None,
        descending: bool = False,
        limit: int | None = None,
        offset: int = 0,
        **where: Condition,
    ) -> list[N]:
        """Ties, and no order, go by `id`. Null comes last, and `descending` reverses the whole order."""
        equal = {name: value for name, value in where.items() if isinstance(value, str | int)}
        statement = _finding(kind, tuple(equal), order_by or "id", descending, limit, offset)
        if more := [*clauses, *_conditions(kind, {name: where[name] for name in where if name not in equal})]:
            statement = statement.where(*more)
        return list(self.scalars(statement, equal))

    def latest_runs(self, *clauses: ColumnElement[bool], limit: int, **where: Any) -> list[RunNode]:
        return self.find(RunNode, *clauses, order_by="received_at", descending=True, limit=limit, **where)

    def every(self, kind: type[N], *clauses: ColumnElement[bool]) -> Iterator[N]:
        """Any number of rows, a few in memory at a time."""
        last = ""
        while page := self.scalars(
            select(kind).where(kind.id > last, *clauses).order_by(kind.id).limit(200)
        ).all():
            last = page[-1].id
            yield from page

    def count(self, kind: type[Node], *clauses: ColumnElement[bool], **where: Condition) -> int:
        statement = select(func.count()).select_from(kind).where(*clauses, *_conditions(kind, where))
        return self.execute(statement).scalar_one()


class Writer(Reader):
    """Sees its own writes, and one id always gives the same object.

    `put` a row after changing it. SQLAlchemy cannot see a change inside a JSON value by itself. The graph
    follows `put` and the two ways to delete, but not a statement of your own.
    """

    def __init__(self, connection: Connection, lock_common_rows: Callable[[], None]) -> None:
        super().__init__(connection)
        self.session.autoflush = True
        self.deleted_sensitive = False
        self.jobs: set[QueuedJob] = set()
        """These are queued with the commit."""
        self._changes = Changes()
        event.listen(self.session, "after_flush", self._changes.note_flush)
        self._lock_common_rows = lock_common_rows
        # The session's own map is weak, and has neither new rows nor missing ones, which are None here.
        self._known: dict[type[Node], dict[str, Node | None]] = defaultdict(dict)
        self._unflushed: set[type[Node]] = set()

    def get_many(self, kind: type[N], node_ids: Iterable[str]) -> dict[str, N]:
        wanted, known = list(node_ids), self._known[kind]
        if unseen := [node_id for node_id in wanted if node_id not in known]:
            with self.session.no_autoflush:
                stored = super().get_many(kind, unseen)
            known.update((node_id, stored.get(node_id)) for node_id in unseen)
        return {node_id: cast(N, node) for node_id in wanted if (node := known[node_id]) is not None}

    def find(self, kind: type[N], *clauses: ColumnElement[bool], **options: Any) -> list[N]:
        if clauses or kind in self._unflushed:
            self._send()
        with self.session.no_autoflush:
            nodes = super().find(kind, *clauses, **options)
        self._known[kind].update((node.id, node) for node in nodes)
        return nodes

    def put(self, *nodes: Node) -> None:
        """Insert each row, or write it over the one that has its id."""
        for kind in {type(node) for node in nodes}:
            ids = [node.id for node in nodes if type(node) is kind]
            if not issubclass(kind, TeamNode):  # another team's writer may be inserting the same row
                self._lock_common_rows()
                self._known[kind] = {key: node for key, node in self._known[kind].items() if node}
            self.get_many(kind, ids)
            self._unflushed.add(kind)
        for node in nodes:
            known = self._known[type(node)]
            if known[node.id] is node:
                for name in _json_columns(type(node)):
                    if name in vars(node):
                        flag_modified(node, name)
            else:
                self._replace(known[node.id], node)
                known[node.id] = node

    def delete(self, kind: type[Node], node_ids: Iterable[str]) -> None:
        if ids := list(node_ids):
            self.delete_where(kind, id=ids)

    def delete_where(self, kind: type[Node], *clauses: ColumnElement[bool], **where: Condition) -> int:
        """Returns how many rows went."""
        self._send()
        chosen = [*clauses, *_conditions(kind, where)]
        self._changes.note_deletion(self.connection, kind, chosen)
        statement = delete(kind).where(*chosen).returning(kind.id)
        ids = self.connection.scalars(statement).all()
        self._forget(kind, ids)
        self.deleted_sensitive |= kind.sensitive and bool(ids)
        return len(ids)

    def flush(self) -> None:
        """Send the changes, uncommitted, and let go of every object, to bound memory."""
        self._send()
        self._changes.save(self.connection)
        self._known.clear()
        self.session.expunge_all()

    def _send(self) -> None:
        self.session.flush()
        self._unflushed.clear()

    def _forget(self, kind: type[Node], ids: Iterable[str]) -> None:
        for node_id in ids:
            if node := self.session.identity_map.get(self.session.identity_key(kind, node_id)):
                self.session.expunge(node)
            self._known[kind][node_id] = None

    def _replace(self, stored: Node | None, node: Node) -> None:
        """Unlike `Session.merge`, this keeps the caller's object, so that its later changes count."""
        values = dict(node)
        make_transient(node)
        if stored is not None:
            is_new = stored in self.session.new
            self.session.expunge(stored)
            if not is_new:
                make_transient_to_detached(node)
                for name in values.keys() - {"id"}:
                    setattr(node, name, values[name])
                    flag_modified(node, name)
        self.session.add(node)


@cache
def _by_ids(kind: type[N]) -> Select[Any]:
    return select(kind).where(kind.id.in_(bindparam("ids", expanding=True)))


@lru_cache(1024)
def _finding(
    kind: type[N], equal: tuple[str, ...], order_by: str, descending: bool, limit: int | None, offset: int
) -> Select[Any]:
    """Building a statement takes longer than running it."""
    columns = kind.__table__.c
    statement = select(kind).where(*(columns[name] == bindparam(name) for name in equal))
    for name in dict.fromkeys([order_by, "id"]):
        order = columns[name].desc() if descending else columns[name].asc()
        if columns[name].nullable:
            order = order.nulls_first() if descending else order.nulls_last()
        statement = statement.order_by(order)
    if limit is None and not offset:
        return statement
    most = _MOST_ROWS if limit is None else min(limit, _MOST_ROWS)
    return statement.limit(most).offset(min(offset, _MOST_ROWS))


@cache
def _json_columns(kind: type[Node]) -> list[str]:
    return [column.name for column in kind.__table__.c if isinstance(column.type, Json)]


def _conditions(kind: type[Node], where: dict[str, Condition]) -> list[ColumnElement[bool]]:
    clauses = []
    for name, condition in where.items():
        column = kind.__table__.c[name]
        if isinstance(condition, Above):
            clauses.append(column > condition.value)
        elif isinstance(condition, Below):
            clauses.append(column < condition.value)
        elif isinstance(condition, Iterable) and not isinstance(condition, str):
            clauses.append(one_of(column, condition))
        else:
            clauses.append(column == condition)
    return clauses
