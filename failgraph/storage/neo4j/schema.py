"""The constraints and indexes, and the way from an older format to ours."""

import random
import re
import time

import neo4j
from neo4j.exceptions import Neo4jError, TransientError

from failgraph.graph_schema import IncompatibleStore
from failgraph.graph_schema.nodes import NODE_KINDS
from failgraph.storage.fields import index_name
from failgraph.storage.migrations import Position, format_version, migrate_batch, refuse_newer
from failgraph.storage.neo4j.locks import META, SLOT, lock_store
from failgraph.storage.neo4j.session import Neo4jSession

OLDEST_SERVER = (5, 23)

_ATTEMPTS = 10


def refuse_old_server(session: neo4j.Session) -> None:
    version = session.run(
        "CALL dbms.components() YIELD name, versions WHERE name = 'Neo4j Kernel' RETURN versions[0]"
    ).value()[0]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_SERVER:
        needed = ".".join(map(str, OLDEST_SERVER))
        raise IncompatibleStore(f"the server is Neo4j {version}, and Failgraph needs {needed} or later")


def prepare(locking: neo4j.Session, defining: neo4j.Session) -> None:
    """Bring the database up to date. Neo4j cannot change data and indexes in one transaction."""
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            if not _is_current(defining):
                _upgrade(locking, defining)
            return
        except Neo4jError as error:
            lost_a_race = isinstance(error, TransientError) or str(error.code).endswith("AlreadyExists")
            if not lost_a_race or attempt == _ATTEMPTS:
                raise
            time.sleep(random.uniform(0, 0.1 * attempt))


def _is_current(session: neo4j.Session) -> bool:
    states = session.run(f"MATCH (meta:{META}) RETURN meta.format_version, meta.migrating").values()
    refuse_newer(max((version for version, _ in states), default=0))
    return states == [[format_version(), None]] and _definitions().keys() <= _defined(session)


def _upgrade(locking: neo4j.Session, defining: neo4j.Session) -> None:
    """A batch a transaction, as a large store fits in none. Whoever opens it next carries on from there."""
    defining.run(_unique_id(META)).consume()
    with locking.begin_transaction() as tx:
        version, defined = lock_store(tx), _defined(defining)
        reindexed = [
            kind
            for kind in NODE_KINDS
            if kind.label in defined and any(index_name(kind, index) not in defined for index in kind.indexes)
        ]
        _save_position(tx, _position(tx) or Position.start(version, reindexed))
    with locking.begin_transaction() as tx:
        lock_store(tx)  # two processes that define the same index deadlock
        defined = _defined(defining)
        for name, statement in _definitions().items():
            if name not in defined:
                defining.run(statement).consume()
        defining.run("CALL db.awaitIndexes(3600)").consume()
        tx.rollback()  # Neo4j would refuse to commit a write that is older than a constraint
    while True:
        with locking.begin_transaction() as tx:
            lock_store(tx)
            if (position := _position(tx)) is None:
                return
            _save_position(tx, migrate_batch(Neo4jSession(tx), position))


def _position(tx: neo4j.Transaction) -> Position | None:
    [saved] = tx.run(f"MATCH (meta:{META}) RETURN meta.migrating").value()
    return Position.model_validate_json(saved) if saved else None


def _save_position(tx: neo4j.Transaction, position: Position | None) -> None:
    """The version rises at the start, so that an older Failgraph leaves the store alone."""
    tx.run(
        f"MATCH (meta:{META}) SET meta.format_version = $version, meta.migrating = $position",
        version=format_version(),
        position=position and position.model_dump_json(),
    ).consume()


def _defined(session: neo4j.Session) -> set[str]:
    """A constraint is listed too, as it owns an index of its name."""
    return set(session.run("SHOW INDEXES YIELD name, state WHERE state = 'ONLINE' RETURN name").value())


def _definitions() -> dict[str, str]:
    statements = {label: _unique_id(label) for label in (SLOT, "FailgraphLock")}
    for kind in NODE_KINDS:
        statements[kind.label] = _unique_id(kind.label)
        for index in kind.indexes:
            name, fields = index_name(kind, index), ", ".join(f"n.`{field}`" for field in (*index, "id"))
            statements[name] = f"CREATE INDEX `{name}` IF NOT EXISTS FOR (n:`{kind.label}`) ON ({fields})"
        if kind.searchable:
            name = f"{kind.label}__terms"
            statements[name] = (
                f"CREATE FULLTEXT INDEX `{name}` IF NOT EXISTS FOR (n:`{kind.label}`) ON EACH [n._terms] "
                "OPTIONS {indexConfig: {`fulltext.analyzer`: 'whitespace'}}"
            )
    return statements


def _unique_id(label: str) -> str:
    return f"CREATE CONSTRAINT `{label}` IF NOT EXISTS FOR (n:`{label}`) REQUIRE n.id IS UNIQUE"
