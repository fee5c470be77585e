"""Rows as the graph's nodes, with native properties and the relationships that their own fields give."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import Enum
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from sqlalchemy import ColumnElement

from failgraph.graph_schema import printable
from failgraph.storage import Reader, Store
from failgraph.storage.models import (
    GRAPH_KINDS,
    AgentConfig,
    ConstraintNode,
    Node,
    Pattern,
    RootCause,
    Team,
)

KINDS = {kind.label: kind for kind in GRAPH_KINDS}
PROPERTIES = {
    "Team": "name",
    "Agent": "name",
    "Release": "name agent candidate first_seen",
    "Task": "name agent",
    "TaskDomain": "name",
    "Model": "name",
    "Tool": "name",
    "Constraint": "name agent",
    "AgentConfig": "name agent model system_prompt first_seen",
    "FailureCategory": "name number",
    "Subcategory": "name code category",
    "Pattern": "title category summary muted shared merged_into created_at",
    "RootCause": "title category description mechanism suggested_fix last_seen",
    "Fix": "description agent release link author created_at",
    "Change": "subject agent part action",
    "GuardRule": "description agent state",
    "Tally": "release agent environment runs passed failed",
    "Run": "external_id agent release environment model task outcome failed occurred_at received_at",
    "Diagnosis": "title agent source certainty category step root_cause mechanism suggested_fix confidence "
    "current created_at",
}
"""The fields that each label keeps. The first that has a value is its name in a path."""


class Relationship(NamedTuple):
    owner: str
    field: str
    """Of the owner's row. It holds the id, or the ids, of the nodes at the other end."""
    incoming: bool = False

    def others(self, row: Node) -> list[str]:
        value = getattr(row, self.field)
        return sorted(set(value)) if isinstance(value, list | dict) else [str(value)] if value else []


RELATIONSHIPS = {
    "OWNS": Relationship("Agent", "team_id", incoming=True),
    "HAS_RELEASE": Relationship("Release", "agent_id", incoming=True),
    "USES_MODEL": Relationship("AgentConfig", "model_id"),
    "HAS_TOOL": Relationship("AgentConfig", "tool_ids"),
    "REQUIRES": Relationship("AgentConfig", "constraint_ids"),
    "UNDER": Relationship("Subcategory", "category"),
    "IN": Relationship("Pattern", "subcategory_id"),
    "IS_A": Relationship("Pattern", "category"),
    "PART_OF": Relationship("RootCause", "pattern_id"),
    "INVOLVES": Relationship("RootCause", "tool_id"),
    "ADDRESSES": Relationship("Fix", "pattern_id"),
    "SHIPPED_IN": Relationship("Fix", "release_id"),
    "MADE": Relationship("Change", "fix_id", incoming=True),
    "OF_TOOL": Relationship("Change", "tool_id"),
    "OF_MODEL": Relationship("Change", "model_id"),
    "PREVENTS": Relationship("GuardRule", "pattern_id"),
    # Through these two a query gets from a config to its failures, and visits no run.
    "COUNTS": Relationship("Tally", "config_id"),
    "SAW": Relationship("Tally", "causes"),
    "IN_RELEASE": Relationship("Run", "release_id"),
    "OF_TASK": Relationship("Run", "task_id"),
    "IN_DOMAIN": Relationship("Run", "domain_id"),
    "USED": Relationship("Run", "config_id"),
    "OF": Relationship("Diagnosis", "run_id"),
    "CLASSIFIED_AS": Relationship("Diagnosis", "category"),
    "CAUSED_BY": Relationship("Diagnosis", "root_cause_id"),
    "CITES": Relationship("Diagnosis", "cited_ids"),
}
OWNED = {label: {type: one for type, one in RELATIONSHIPS.items() if one.owner == label} for label in KINDS}

_AT_ONCE = 200


class GraphNode(NamedTuple):
    label: str
    properties: dict[str, Any]
    others: dict[str, list[str]]
    """For each type of relationship that it owns, the ids at the other end."""

    @property
    def id(self) -> str:
        return str(self.properties["id"])


def project(tx: Reader, rows: Sequence[Node]) -> list[GraphNode]:
    members = defaultdict(list)
    if pattern_ids := [row.id for row in rows if isinstance(row, Pattern)]:
        for cause in tx.find(RootCause, pattern_id=pattern_ids):
            members[cause.pattern_id].append(cause)
    nodes = []
    for row in rows:
        values = {name: getattr(row, name, None) for name in ("id", "team")}
        values |= {name: getattr(row, name) for name in PROPERTIES[row.label].split()}
        values |= _derived(row, members[row.id])
        properties = {
            name: value.value if isinstance(value, Enum) else value
            for name, value in values.items()
            if value is not None
        }
        others = {type: one.others(row) for type, one in OWNED[row.label].items()}
        nodes.append(GraphNode(row.label, properties, others))
    return nodes


def project_all(tx: Reader, team: str | None = None) -> Iterator[GraphNode]:
    """What a rebuild makes: of one team, and then without the categories, which all teams share."""
    for kind in GRAPH_KINDS:
        own: list[ColumnElement[bool]] = []
        if team is not None:
            if (column := Team.__table__.c.name if kind is Team else kind.__table__.c.get("team")) is None:
                continue
            own = [column == team]
        rows = tx.every(kind, *own)
        while batch := list(islice(rows, _AT_ONCE)):
            yield from project(tx, batch)


def export_graphml(store: Store, out: BinaryIO) -> int:
    """Every team's graph, for other tools. GraphML has no lists. Returns the number of nodes."""
    import networkx

    graph, types = networkx.DiGraph(), dict[str, type]()
    with store.read() as tx:
        for node in project_all(tx):
            graph.add_node(node.id, labels=node.label)
            for name, value in node.properties.items():
                plain = value.isoformat() if isinstance(value, datetime) else value
                if name != "id" and not isinstance(plain, list):
                    # A key has one type, but `failed` is a flag of a run and a count of a tally.
                    key = (
                        name if types.setdefault(name, type(plain)) is type(plain) else f"{node.label}_{name}"
                    )
                    graph.nodes[node.id][key] = printable(plain) if isinstance(plain, str) else plain
            for edge, others in node.others.items():
                ends = ((one, node.id) if RELATIONSHIPS[edge].incoming else (node.id, one) for one in others)
                graph.add_edges_from(ends, label=edge)
    networkx.write_graphml(graph, out, named_key_ids=True)
    return len(graph)


def _derived(row: Node, causes: Sequence[RootCause]) -> dict[str, Any]:
    match row:
        case Team():
            return {"team": row.name}
        case ConstraintNode():
            return {"assertion": row.constraint.assertion}
        case AgentConfig():
            return {"tools": [tool.name for tool in row.tools]}
        case RootCause():
            return _counts([row]) | {"vector": array("f", row.vector).tolist() or None}
        case Pattern():
            last_seen = max((cause.last_seen for cause in causes), default=None)
            return _counts(causes) | {"certainty": row.votes.certainty, "last_seen": last_seen}
    return {}


def _counts(causes: Sequence[RootCause]) -> dict[str, Any]:
    agents = sorted({agent for cause in causes for agent in cause.runs})
    return {"runs": sum(cause.total_runs for cause in causes), "agents": agents}
