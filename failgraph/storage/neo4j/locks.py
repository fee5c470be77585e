"""Turns to write. Neo4j offers only exclusive locks, so a team's shared lock is any one of its slots."""

from random import choice

import neo4j

from failgraph.graph_schema import stable_id
from failgraph.storage.migrations import format_version, refuse_newer

META = "FailgraphStore"
SLOT = "FailgraphSlot"
SLOTS = 32
"""How many writers one team can have at once."""

_HOLD = "WITH slot ORDER BY slot.id SET slot._held = true REMOVE slot._held"


def lock_store(tx: neo4j.Transaction) -> int:
    """Wait until nobody else is writing. Gives the stored format version."""
    version = _lock_meta(tx)
    tx.run(f"MATCH (slot:{SLOT}) {_HOLD}").consume()
    return version


def lock_team(tx: neo4j.Transaction, team: str, *, shared: bool) -> bool:
    """False when the team has no slots yet."""
    versions = tx.run(
        f"MATCH (slot:{SLOT}) WHERE slot.id IN $ids {_HOLD} "
        f"WITH count(slot) AS held MATCH (meta:{META}) WHERE held > 0 RETURN meta.format_version",
        ids=[choice(_slots(team))] if shared else _slots(team),
    ).value()
    refuse_newer(max(versions, default=0))
    return bool(versions)


def add_slots(tx: neo4j.ManagedTransaction, team: str) -> None:
    _lock_meta(tx)  # so that whoever locks the whole store cannot miss them
    tx.run(
        f"UNWIND $ids AS id OPTIONAL MATCH (slot:{SLOT} {{id: id}}) WITH id WHERE slot IS NULL "
        f"CREATE (:{SLOT} {{id: id}})",
        ids=_slots(team),
    ).consume()


def _slots(team: str) -> list[str]:
    prefix = stable_id("slot", team)
    return [f"{prefix}_{number:02}" for number in range(SLOTS)]


def _lock_meta(tx: neo4j.Transaction | neo4j.ManagedTransaction) -> int:
    version: int = tx.run(
        f"MERGE (meta:{META} {{id: 'store'}}) ON CREATE SET meta.format_version = $version "
        "SET meta.written_at = datetime() RETURN meta.format_version",
        version=format_version(),
    ).value()[0]
    refuse_newer(version)
    return version
