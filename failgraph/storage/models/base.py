"""What every stored row has in common."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import fields
from datetime import datetime
from functools import cache
from typing import Any, ClassVar, Literal, Self, dataclass_transform, get_args, get_type_hints

from pydantic import create_model
from sqlalchemy import BigInteger, Double, Index, MetaData
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, declared_attr, mapped_column
from sqlalchemy.schema import SchemaItem

from failgraph.graph_schema import Category, Record, stable_id
from failgraph.storage.columns import CategoryName, PlainText, UtcTime, references


@dataclass_transform(kw_only_default=True, field_specifiers=(mapped_column,))
class Base(MappedAsDataclass, DeclarativeBase, kw_only=True):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ck": "ck_%(table_name)s_%(constraint_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: PlainText,
        Literal: PlainText,
        int: BigInteger,
        float: Double,
        datetime: UtcTime,
        Category: CategoryName,
    }


class Node(Base):
    """A row with an id. It is a dataclass with every column loaded, so it can outlive its transaction."""

    __abstract__ = True
    label: ClassVar[str]
    """Its name in an export and in the graph."""
    indexes: ClassVar[tuple[tuple[str, ...], ...]] = ()
    schema_items: ClassVar[tuple[SchemaItem, ...]] = ()
    """The table's constraints and computed columns."""
    sensitive: ClassVar[bool] = False
    """Deleting one also clears its text out of SQLite's log, which takes a moment."""

    id: Mapped[str] = mapped_column(primary_key=True, sort_order=-3)

    @declared_attr.directive
    def __table_args__(cls) -> tuple[SchemaItem, ...]:
        return (*cls.schema_items, *(Index(None, *columns) for columns in cls.indexes))

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((field.name, getattr(self, field.name)) for field in fields(self))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy that belongs to no transaction."""
        values = deepcopy(dict(self)) if deep else dict(self)
        return type(self)(**{**values, **(update or {})})

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return _document(type(self)).model_construct(**dict(self)).model_dump(**options)

    def model_dump_json(self, **options: Any) -> str:
        return _document(type(self)).model_construct(**dict(self)).model_dump_json(**options)

    @classmethod
    def model_validate_json(cls, text: str | bytes) -> Self:
        """Unknown fields are left out, and missing ones get their defaults."""
        document = _document(cls).model_validate_json(text)
        return cls(**{name: getattr(document, name) for name in document.model_fields_set})


class TeamNode(Node):
    """A row that only one team may see."""

    __abstract__ = True
    indexes: ClassVar[tuple[tuple[str, ...], ...]] = (("team",),)

    team: Mapped[str] = mapped_column(sort_order=-2)


class AgentNode(TeamNode):
    """A row that goes when its agent is deleted."""

    __abstract__ = True
    indexes: ClassVar[tuple[tuple[str, ...], ...]] = (("team", "agent"),)

    agent: Mapped[str] = mapped_column(sort_order=-1)


class Attributed(AgentNode):
    """A row with no stored run. It knows whose it is by `name_key`s, so that an erasure finds it."""

    __abstract__ = True

    trace_key: Mapped[str | None] = mapped_column(default=None, index=True)
    session_key: Mapped[str | None] = mapped_column(default=None, index=True)
    user_key: Mapped[str | None] = mapped_column(default=None, index=True)

    def attribute(self, trace: str | None, session: str | None, user: str | None) -> Self:
        self.trace_key = name_key(self.team, trace) if trace else self.trace_key
        self.session_key = name_key(self.team, session) if session else self.session_key
        self.user_key = name_key(self.team, user) if user else self.user_key
        return self


def name_key(team: str, name: str) -> str:
    return stable_id("name", team, name)


class RunPart(AgentNode):
    """A row that has its run's id, and goes with the run."""

    __abstract__ = True
    indexes: ClassVar[tuple[tuple[str, ...], ...]] = ()

    id: Mapped[str] = mapped_column(references("runs", cascade=True), primary_key=True, sort_order=-3)


@cache
def _document(kind: type[Node]) -> type[Record]:
    """The pydantic model that reads and writes a row as JSON."""
    hints = get_type_hints(kind)
    shapes: dict[str, Any] = {field.name: (get_args(hints[field.name])[0], None) for field in fields(kind)}
    return create_model(kind.label, __base__=Record, **shapes)
