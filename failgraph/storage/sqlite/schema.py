"""Create the tables and indexes that the kinds of node call for."""

import sqlite3

from failgraph.graph_schema.nodes import NODE_KINDS, Node
from failgraph.storage.fields import index_name, indexed_fields
from failgraph.storage.migrations import Position, format_version, migrate_batch, refuse_newer
from failgraph.storage.sqlite.session import SqliteSession


def stored_version(connection: sqlite3.Connection) -> int:
    """Zero in a new file. Raises when the format is newer than ours."""
    version: int = connection.execute("PRAGMA user_version").fetchall()[0][0]
    refuse_newer(version)
    return version


def is_current(connection: sqlite3.Connection) -> bool:
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    wanted = {index_name(kind, index) for kind in NODE_KINDS for index in ((), *kind.indexes)}
    wanted |= {f"{kind.label}__terms" for kind in NODE_KINDS if kind.searchable}
    return stored_version(connection) == format_version() and wanted <= present


def upgrade(connection: sqlite3.Connection) -> None:
    """Runs in a write transaction, and changes nothing when another process was there first."""
    version = stored_version(connection) or format_version()
    widened = []
    for kind in NODE_KINDS:
        _create_table(connection, kind)
        if _add_columns(connection, kind):
            widened.append(kind)
    for kind in NODE_KINDS:
        for index in kind.indexes:
            columns = ", ".join(f'"{name}"' for name in (*index, "id"))
            connection.execute(
                f'CREATE INDEX IF NOT EXISTS "{index_name(kind, index)}" ON "{kind.label}" ({columns})'
            )
    position: Position | None = Position.start(version, widened)
    while position:
        position = migrate_batch(SqliteSession(connection), position)
    connection.execute(f"PRAGMA user_version = {format_version()}")


def _create_table(connection: sqlite3.Connection, kind: type[Node]) -> None:
    columns = "".join(f'"{name}", ' for name in indexed_fields(kind) if name != "id")
    connection.execute(
        f'CREATE TABLE IF NOT EXISTS "{kind.label}" '
        f"(id TEXT PRIMARY KEY NOT NULL, {columns}_json TEXT NOT NULL)"
    )
    if kind.searchable:
        connection.execute(
            f'CREATE TABLE IF NOT EXISTS "{kind.label}__rows" (number INTEGER PRIMARY KEY, id TEXT UNIQUE)'
        )
        connection.execute(
            f'CREATE VIRTUAL TABLE IF NOT EXISTS "{kind.label}__terms" '
            "USING fts5(terms, content='', detail=none, columnsize=0)"
        )


def _add_columns(connection: sqlite3.Connection, kind: type[Node]) -> bool:
    present = {name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", [kind.label])}
    missing = [name for name in indexed_fields(kind) if name not in present]
    for name in missing:
        connection.execute(f'ALTER TABLE "{kind.label}" ADD COLUMN "{name}"')
    return bool(missing)
