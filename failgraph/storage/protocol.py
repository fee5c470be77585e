"""The narrow interface that both stores implement. Everything above it is written once."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, TypeVar

from failgraph.graph_schema.nodes import Hop, Node

N = TypeVar("N", bound=Node)
T = TypeVar("T")
Scalar = str | int | bool | datetime

WRITER_WAIT_SECONDS = 120
"""How long a writer waits for its turn before the store counts as unavailable."""


@dataclass(frozen=True)
class Above:
    value: Scalar


@dataclass(frozen=True)
class Below:
    value: Scalar


Condition = Scalar | Sequence[str] | Above | Below | None
"""Equal to a value, one of several, strictly above or below one, or null."""


class Reader(Protocol):
    def get(self, kind: type[N], node_id: str) -> N | None: ...

    def get_many(self, kind: type[N], node_ids: Iterable[str]) -> dict[str, N]:
        """The nodes that exist, by id."""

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
        """Filter and order by `id` and the kind's indexed fields. Ties, and no order, go by `id`.

        Null comes after every value, and `descending` reverses the whole order.
        """

    def count(self, kind: type[Node], **where: Condition) -> int: ...

    def search(self, kind: type[Node], terms: Sequence[str], limit: int) -> list[str]:
        """The ids of the committed nodes that have all these terms, the last written first."""

    def paths(self, team: str, start_ids: Sequence[str], hops: Sequence[Hop], limit: int) -> list[list[str]]:
        """The ids along each committed path from a start, through the team's own nodes, in order of ids."""


class Writer(Reader, Protocol):
    """Reads see the transaction's own writes, and one id always gives the same object."""

    def put(self, *nodes: Node) -> None:
        """Create or replace each node together with its edges to the nodes that exist at commit."""

    def delete(self, kind: type[Node], node_ids: Iterable[str]) -> None: ...

    def lock(self, name: str) -> None:
        """Wait for the team's lock of this name, and hold it until the commit. Read what it guards after."""

    def flush(self) -> None:
        """Hand the changes to the database, uncommitted, and forget every object, to bound memory.

        The nodes that the changed ones link to must have been put by now.
        """


class Store(Protocol):
    def read(self) -> AbstractContextManager[Reader]:
        """Never waits for a writer. SQLite gives a snapshot; on Neo4j each call sees the latest commit."""

    def snapshot(self) -> AbstractContextManager[Reader]:
        """A read that no commit changes, for a backup. On Neo4j it takes a writer's turn."""

    def write(self, team: str | None = None) -> AbstractContextManager[Writer]:
        """All or nothing, and durable on exit. Nobody else writes for the team meanwhile, or at all."""

    def write_concurrently(self, team: str, work: Callable[[Writer], T]) -> T:
        """Commit `work` beside others of its sort, and never beside a `write`. SQLite takes them in turn.

        When two change one node, its `increments` add up, and otherwise `work` is run again. So it must
        have no effect outside its transaction.
        """

    def close(self) -> None: ...
