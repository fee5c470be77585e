"""Alembic runs this on the connection, and inside the transaction, that `alembic_config` gave it."""

from typing import Any, Literal

from alembic import context
from alembic.autogenerate.api import AutogenContext
from sqlalchemy import TypeDecorator

from failgraph.storage.columns import PlainText
from failgraph.storage.models import Base

_NOT_OURS = ("search_", "procrastinate_")


def _render(sort: str, item: Any, autogenerate: AutogenContext) -> str | Literal[False]:
    """Name only SQLAlchemy's own types, so that a revision stays as it is when ours change."""
    if sort != "type" or not isinstance(item, TypeDecorator):
        return False
    return "TEXT" if isinstance(item, PlainText) else f"sa.{item.impl_instance!r}"


context.configure(
    connection=context.config.attributes["connection"],
    version_table=context.config.attributes["version_table"],
    target_metadata=Base.metadata,
    include_name=lambda name, sort, parents: sort != "table" or not str(name).startswith(_NOT_OURS),
    render_item=_render,
)
context.run_migrations()
