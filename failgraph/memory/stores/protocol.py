"""The narrow interface that both stores implement. Everything above it is written once."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, TypeVar

from failgraph.graph_schema.nodes import Node

N = TypeVar("N", bound=Node)
Scalar = str | int | bool | datetime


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
        """Filter and order by `id` and the kind's indexed fields. Ties, and no order, go by `id`."""

    def count(self, kind: type[Node], **where: Condition) -> int: ...


class Writer(Reader, Protocol):
    """Reads see the transaction's own writes, and one id always gives the same object."""

    def put(self, *nodes: Node) -> None:
        """Create or replace each node together with its edges."""

    def delete(self, kind: type[Node], node_ids: Iterable[str]) -> None: ...


class Store(Protocol):
    def read(self) -> AbstractContextManager[Reader]:
        """Never waits for a writer."""

    def write(self) -> AbstractContextManager[Writer]:
        """All or nothing, durable on exit, and one at a time across threads and processes."""

    def close(self) -> None: ...
