"""The constraints and indexes, and the one node that holds the format version and the write lock."""

import random
import time

import neo4j
from neo4j.exceptions import Neo4jError, TransientError

from failgraph.graph_schema.nodes import NODE_KINDS
from failgraph.memory.stores.fields import index_name
from failgraph.memory.stores.migrations import format_version, migrate, refuse_newer
from failgraph.memory.stores.neo4j.session import Neo4jSession

_META = "FailgraphStore"
_ATTEMPTS = 10


def lock(tx: neo4j.Transaction) -> int:
    """Wait until no other transaction is writing. Gives the stored format version."""
    version: int = tx.run(
        f"MERGE (meta:{_META} {{id: 'store'}}) ON CREATE SET meta.format_version = $version "
        "SET meta.written_at = datetime() RETURN meta.format_version",
        version=format_version(),
    ).value()[0]
    refuse_newer(version)
    return version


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
    versions = session.run(f"MATCH (meta:{_META}) RETURN meta.format_version").value()
    refuse_newer(max(versions, default=0))
    return versions == [format_version()] and _definitions().keys() <= _defined(session)


def _upgrade(locking: neo4j.Session, defining: neo4j.Session) -> None:
    defining.run(_unique_id(_META)).consume()
    with locking.begin_transaction() as tx:
        version = lock(tx)
        defined = _defined(defining)
        reindexed = [
            kind
            for kind in NODE_KINDS
            if kind.label in defined and any(index_name(kind, index) not in defined for index in kind.indexes)
        ]
        migrate(Neo4jSession(tx), version, reindexed)
        tx.run(f"MATCH (meta:{_META}) SET meta.format_version = $version", version=format_version())
    with locking.begin_transaction() as tx:
        lock(tx)  # two processes that define the same index deadlock
        defined = _defined(defining)
        for name, statement in _definitions().items():
            if name not in defined:
                defining.run(statement).consume()
        defining.run("CALL db.awaitIndexes(3600)").consume()
        tx.rollback()  # Neo4j would refuse to commit a write that is older than a constraint


def _defined(session: neo4j.Session) -> set[str]:
    """A constraint is listed too, as it owns an index of its name."""
    return set(session.run("SHOW INDEXES YIELD name, state WHERE state = 'ONLINE' RETURN name").value())


def _definitions() -> dict[str, str]:
    statements = {}
    for kind in NODE_KINDS:
        statements[kind.label] = _unique_id(kind.label)
        for index in kind.indexes:
            name, fields = index_name(kind, index), ", ".join(f"n.`{field}`" for field in (*index, "id"))
            statements[name] = f"CREATE INDEX `{name}` IF NOT EXISTS FOR (n:`{kind.label}`) ON ({fields})"
    return statements


def _unique_id(label: str) -> str:
    return f"CREATE CONSTRAINT `{label}` IF NOT EXISTS FOR (n:`{label}`) REQUIRE n.id IS UNIQUE"
