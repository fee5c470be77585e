"""The two questions that the graph answers, and how this process answers them with no Neo4j."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol
from weakref import WeakKeyDictionary

from failgraph.graph_schema.paths import PathNode
from failgraph.memory.graph.projection import KINDS, PROPERTIES, RELATIONSHIPS, Relationship
from failgraph.memory.index import FaissIndex, VectorIndex
from failgraph.memory.patterns.catalogue import Catalogue, read_catalogue
from failgraph.storage import Reader
from failgraph.storage.models import Node

if TYPE_CHECKING:
    from networkx import DiGraph


class Route(NamedTuple):
    """A way through the graph, written as a Cypher pattern: `(:Tool)<-[:INVOLVES]-(:RootCause)`."""

    cypher: str

    @property
    def labels(self) -> list[str]:
        return re.findall(r"\(:(\w+)\)", self.cypher)

    @property
    def steps(self) -> list[tuple[str, bool]]:
        """Each relationship's type, and whether the route goes against its arrow."""
        return [(type, bool(arrow)) for arrow, type in re.findall(r"(<?)-\[:(\w+)\]", self.cypher)]


class Path(NamedTuple):
    route: Route
    ids: Sequence[str]


class Graph(VectorIndex, Protocol):
    def paths(self, tx: Reader, team: str, routes: Sequence[Route], start_ids: Collection[str]) -> list[Path]:
        """From each start to every other node of the team that a route ends at, one path.

        It is that of the first such route, with the lowest ids. They come in the order of their two ends.
        """


class LocalGraph(FaissIndex):
    """A networkx graph for each type of relationship. Those of patterns are kept until one changes."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: WeakKeyDictionary[Catalogue, dict[str, DiGraph[str]]] = WeakKeyDictionary()

    def paths(self, tx: Reader, team: str, routes: Sequence[Route], start_ids: Collection[str]) -> list[Path]:
        graphs = {type: self._graph(tx, team, type) for type in {t for one in routes for t, _ in one.steps}}
        found = []
        for route in routes:
            paths = [[start] for start in sorted(start_ids)]
            for type, backwards in route.steps:
                onward = graphs[type].pred if backwards != RELATIONSHIPS[type].incoming else graphs[type].succ
                reached: dict[tuple[str, str], list[str]] = {}
                for path in paths:
                    for end in sorted(onward.get(path[-1], ())):
                        if end not in path:
                            reached.setdefault((path[0], end), [*path, end])
                paths = [*reached.values()]
            found += [Path(route, ids) for ids in paths]
        return first_paths(found)

    def _graph(self, tx: Reader, team: str, type: str) -> DiGraph[str]:
        relationship = RELATIONSHIPS[type]
        if relationship.owner not in ("Pattern", "RootCause"):
            return _graph_of(relationship, tx.find(KINDS[relationship.owner], team=team))
        catalogue = read_catalogue(tx, team)
        kept = self._kept.setdefault(catalogue, {})
        if type not in kept:
            rows = catalogue.causes if relationship.owner == "RootCause" else catalogue.patterns.values()
            kept[type] = _graph_of(relationship, rows)
        return kept[type]


def first_paths(paths: Iterable[Path]) -> list[Path]:
    first: dict[tuple[str, str], Path] = {}
    for path in paths:
        first.setdefault((path.ids[0], path.ids[-1]), path)
    return [first[ends] for ends in sorted(first)]


def name_paths(tx: Reader, paths: Sequence[Path]) -> list[list[PathNode]]:
    """The names come from SQL, so none is shown that has been erased."""
    wanted = defaultdict(set)
    for path in paths:
        for label, node_id in zip(path.route.labels, path.ids, strict=True):
            wanted[label].add(node_id)
    names = {
        row.id: next(filter(None, (getattr(row, field) for field in PROPERTIES[label].split()[:2])), "")
        for label, ids in wanted.items()
        for row in tx.get_many(KINDS[label], ids).values()
    }
    return [
        [
            PathNode(id=node_id, label=label, name=names.get(node_id, ""), edge=edge, incoming=backwards)
            for node_id, label, (edge, backwards) in zip(
                path.ids, path.route.labels, [(None, False), *path.route.steps], strict=True
            )
        ]
        for path in paths
    ]


def _graph_of(relationship: Relationship, rows: Iterable[Node]) -> DiGraph[str]:
    """Its edges lead away from their owners."""
    from networkx import DiGraph

    return DiGraph([(row.id, other) for row in rows for other in relationship.others(row)])
