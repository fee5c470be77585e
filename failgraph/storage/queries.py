"""A question to a store, and the index that answers it best."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from failgraph.graph_schema.nodes import Node
from failgraph.storage.fields import indexed_fields
from failgraph.storage.protocol import Above, Below, Condition, Scalar

Index = tuple[str, ...]
BY_ID: Index = ()
"""Every index ends in `id`, so the one without other fields is the primary key."""

_MOST_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Comparison:
    field: str
    operator: Literal["=", ">", "<", "IN", "IS NULL"]
    value: Scalar | list[str] | None


@dataclass(frozen=True)
class Query:
    kind: type[Node]
    where: Mapping[str, Condition]
    order_by: str | None = None
    descending: bool = False
    limit: int | None = None
    offset: int = 0

    def __post_init__(self) -> None:
        for name in (*self.where, *self.order):
            if name not in indexed_fields(self.kind):
                raise TypeError(f"{self.kind.__name__}.{name} is not indexed")
        if min(self.limit or 0, self.offset) < 0:
            raise ValueError("limit and offset cannot be negative")

    @property
    def order(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.order_by or "id", "id"]))

    @property
    def window(self) -> tuple[int, int]:
        """The offset and the limit, as numbers that both databases accept."""
        offset = min(self.offset, _MOST_ROWS)
        room = _MOST_ROWS - offset
        return offset, room if self.limit is None else min(self.limit, room)

    def comparisons(self) -> Iterator[Comparison]:
        for name, condition in self.where.items():
            if condition is None:
                yield Comparison(name, "IS NULL", None)
            elif isinstance(condition, Above | Below):
                yield Comparison(name, ">" if isinstance(condition, Above) else "<", condition.value)
            elif isinstance(condition, Iterable) and not isinstance(condition, str):
                values = list(dict.fromkeys(condition))
                # An equality lets an index supply the order, which a list does not.
                yield Comparison(name, "=", values[0]) if len(values) == 1 else Comparison(name, "IN", values)
            else:
                yield Comparison(name, "=", condition)

    def best_index(self, usable: Callable[[Index], bool] = lambda index: True) -> Index:
        """Chosen here, because a planner without statistics takes a team for as narrow as an id."""
        if "id" in self.where and not self._is_range("id"):
            return BY_ID
        return max([BY_ID, *filter(usable, self.kind.indexes)], key=self._merit)

    def _merit(self, index: Index) -> tuple[int, ...]:
        rest = [*index, "id"]
        fixed = []
        while rest[0] in self.where and not self._is_range(rest[0]):
            fixed.append(rest.pop(0))
        return (
            any(name.endswith("_id") for name in fixed),
            sum(name != "team" for name in fixed),
            self.limit is not None and tuple(rest) == self.order,
            self._is_range(rest[0]),
            len(fixed),
            -len(rest),
        )

    def _is_range(self, name: str) -> bool:
        return isinstance(self.where.get(name), Above | Below)
