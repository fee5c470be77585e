"""The stored format's version, and Alembic's revisions from one to the next."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, select

from failgraph.graph_schema import Category, IncompatibleStore
from failgraph.storage.models import Base, FailureCategory
from failgraph.storage.search import create_index

if TYPE_CHECKING:
    from alembic.config import Config

FORMAT_VERSION = 3
"""Also the name of the latest revision."""

_VERSION = Table("failgraph_version", MetaData(), Column("version_num", String(32), primary_key=True))
_STORED_VERSION = select(_VERSION.c.version_num)


def require_current(connection: Connection) -> None:
    _refuse_newer(int(connection.execute(_STORED_VERSION).scalar_one()))


def _refuse_newer(version: int) -> None:
    if version > FORMAT_VERSION:
        raise IncompatibleStore(
            f"the store has format version {version}, and this Failgraph reads up to version "
            f"{FORMAT_VERSION}; upgrade Failgraph"
        )


def upgrade(connection: Connection) -> None:
    """In a write transaction. A new store is made from the models, which spares it loading Alembic."""
    version = stored_version(connection)
    if version is None:
        Base.metadata.create_all(connection, checkfirst=False)
        create_index(connection)
        categories = [{"id": one.value, "name": one.label, "number": one.number} for one in Category]
        connection.execute(Base.metadata.tables[FailureCategory.__tablename__].insert(), categories)
        _VERSION.create(connection)
        connection.execute(_VERSION.insert().values(version_num=str(FORMAT_VERSION)))
    elif version < FORMAT_VERSION:
        from alembic import command

        command.upgrade(alembic_config(connection), "head")


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "version_table": _VERSION.name})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def stored_version(connection: Connection) -> int | None:
    if not inspect(connection).has_table(_VERSION.name):
        return None
    version = int(connection.execute(_STORED_VERSION).scalar_one())
    _refuse_newer(version)
    return version
