"""Column types that behave the same on SQLite and PostgreSQL."""

import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError
from sqlalchemy import (
    ColumnElement,
    DateTime,
    Dialect,
    ForeignKey,
    LargeBinary,
    SQLColumnExpression,
    Text,
    TypeDecorator,
    bindparam,
)
from sqlalchemy.types import TypeEngine

from failgraph.graph_schema import Category, InvalidInput, Unavailable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MOST_PARAMETERS = 1000


class PlainText(TypeDecorator[str]):
    """Ordered by code point. PostgreSQL takes no NUL, so that is escaped in a way that keeps the order."""

    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return Text(collation="C" if dialect.name == "postgresql" else None)

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\x01", "\x01\x03").replace("\x00", "\x01\x02")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        if value and "\x01" in value:
            return value.replace("\x01\x02", "\x00").replace("\x01\x03", "\x01")
        return value


class CategoryName(TypeDecorator[Category]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Category | None, dialect: Dialect) -> str | None:
        return value and str(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Category | None:
        return Category(value) if value else None


class UtcTime(TypeDecorator[datetime]):
    impl = DateTime
    cache_ok = True

    def __init__(self) -> None:
        super().__init__(timezone=True)

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Json(TypeDecorator[Any]):
    """Any value that pydantic can check, as text: `jsonb` would reorder keys and refuse NUL."""

    impl: type[TypeEngine[Any]] = Text
    cache_ok = True
    hashable = False

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._dump(value).decode()

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        try:
            return None if value is None else _adapter(self.shape).validate_json(value)
        except ValidationError as error:
            raise Unavailable(f"the store is damaged: {_fault(error)}") from None

    def _dump(self, value: Any) -> bytes:
        try:
            text = _adapter(self.shape).dump_json(value, warnings=False)
            # Pydantic writes deeper JSON than it reads, and one unreadable row would fail every listing.
            _adapter(self.shape).validate_json(text)
        except PydanticSerializationError:
            raise InvalidInput(
                "cannot store a value that is not valid Unicode, or nests too deeply"
            ) from None
        except ValidationError as error:
            raise InvalidInput(f"cannot store {_fault(error)}") from None
        return text


class CompressedJson(Json):
    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else zstd.compress(self._dump(value))

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        try:
            return super().process_result_value(value and zstd.decompress(value), dialect)
        except zstd.ZstdError:
            raise Unavailable("the store is damaged; restore a backup") from None


def references(table: str, *, cascade: bool = False) -> ForeignKey:
    """Checked at the commit, so that rows can be written in any order."""
    return ForeignKey(
        f"{table}.id", ondelete="CASCADE" if cascade else None, deferrable=True, initially="DEFERRED"
    )


def one_of(column: SQLColumnExpression[Any], values: Iterable[str]) -> ColumnElement[bool]:
    """`in_` for any number of texts. Both databases limit a statement's parameters."""
    distinct = list(dict.fromkeys(values))
    if len(distinct) == 1:  # an equality lets an index supply the order
        return column.__eq__(distinct[0])
    if len(distinct) <= _MOST_PARAMETERS:
        return column.in_(distinct)
    return column.in_(bindparam(None, distinct, PlainText, expanding=True, literal_execute=True))


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def _fault(error: ValidationError) -> str:
    """The error's own text would quote the value, which may be a trace."""
    first = error.errors()[0]
    return ".".join(map(str, (error.title, *first["loc"][:1]))) + f": {first['msg']}"
