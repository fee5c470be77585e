"""The Cypher. Labels and field names come from the node classes; all else is a parameter."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import neo4j

from failgraph.graph_schema import stable_id
from failgraph.graph_schema.nodes import Hop, Link, Node
from failgraph.storage.documents import index_text, storable_values
from failgraph.storage.fields import fields_of
from failgraph.storage.neo4j.properties import native, to_document, to_properties
from failgraph.storage.queries import Index, Query


class Neo4jSession:
    def __init__(self, runner: neo4j.Session | neo4j.Transaction, team: str | None = None) -> None:
        self._runner, self._team = runner, team

    def select(self, query: Query) -> list[tuple[str, str]]:
        found = self._run(*select_statement(query))
        # A node that is deleted while the query reads it loses its labels first, and then its properties.
        return [(stored["id"], to_document(query.kind, stored)) for stored, labels in found if labels]

    def count(self, query: Query) -> int:
        match, parameters = _match(query)
        return int(self._run(f"{match} RETURN count(n)", parameters)[0])

    def search(self, kind: type[Node], terms: Sequence[str], limit: int) -> list[str]:
        return self._run(
            "CALL db.index.fulltext.queryNodes($index, $terms) YIELD node "
            "RETURN node.id ORDER BY node._written DESC LIMIT $limit",
            {
                "index": f"{kind.label}__terms",
                "terms": index_text(terms).replace(" ", " AND "),
                "limit": limit,
            },
        )

    def paths(self, team: str, start_ids: Sequence[str], hops: Sequence[Hop], limit: int) -> list[list[str]]:
        parameters = {"team": team, "ids": [*dict.fromkeys(start_ids)], "limit": limit}
        return self._run(_paths_statement(tuple(hops)), parameters)

    def save(self, kind: type[Node], nodes: Sequence[Node]) -> None:
        self._write(f"MERGE (n:`{kind.label}` {{id: row.id}})", nodes)

    def create(self, kind: type[Node], nodes: Sequence[Node]) -> None:
        self._write(f"CREATE (n:`{kind.label}`)", nodes)

    def lock_nodes(self, kind: type[Node], node_ids: Sequence[str]) -> dict[str, str]:
        found = self._run(
            f"UNWIND $ids AS id {_seek('n', kind.label, 'id')} SET n._held = true REMOVE n._held "
            "RETURN properties(n)",
            {"ids": node_ids},
        )
        return {stored["id"]: to_document(kind, stored) for stored in found if stored}

    def lock(self, name: str) -> None:
        self._run(
            "MERGE (n:FailgraphLock {id: $id}) SET n._held = true REMOVE n._held",
            {"id": stable_id("lock", self._team, name)},
        )

    def link(self, kind: type[Node], nodes: Sequence[Node]) -> None:
        rows = [
            {"id": node.id, **{link.field: node.linked_ids(link) for link in kind.links}} for node in nodes
        ]
        if kind.links:
            self._run(_link_statement(kind), {"rows": rows})

    def remove(self, kind: type[Node], node_ids: Sequence[str]) -> None:
        match, parameters = _match(Query(kind, {"id": node_ids}))
        # A node that this transaction changed would otherwise stay in its view of a composite index.
        self._run(f"{match} REMOVE n:`{kind.label}` DETACH DELETE n", parameters)

    def _write(self, clause: str, nodes: Sequence[Node]) -> None:
        with storable_values():
            rows = [to_properties(node) for node in nodes]
        self._run(f"UNWIND $rows AS row {clause} SET n = row", {"rows": rows})

    def _run(self, statement: str, parameters: dict[str, Any]) -> list[Any]:
        # Hints fix each plan, so making it again as the store grows would only cost time.
        with storable_values():
            return self._runner.run(f"CYPHER replan=skip {statement}", parameters).value()


def select_statement(query: Query) -> tuple[str, dict[str, Any]]:
    match, parameters = _match(query)
    # Fields held to one value change no order, but the planner takes an index's order only when they lead.
    fixed = {comparison.field for comparison in query.comparisons() if comparison.operator == "="}
    names = dict.fromkeys([*(name for name in _best_index(query) if name in fixed), *query.order])
    order = ", ".join(f"n.`{name}`{' DESC' if query.descending else ''}" for name in names)
    parameters["offset"], parameters["limit"] = query.window
    window = f"WITH n ORDER BY {order} SKIP $offset LIMIT $limit"
    return f"{match} {window} RETURN [properties(n), labels(n)]", parameters


def _match(query: Query) -> tuple[str, dict[str, Any]]:
    tests, parameters = [], {}
    for number, comparison in enumerate(query.comparisons()):
        test = f"n.`{comparison.field}` {comparison.operator}"
        if comparison.value is not None:
            test += f" $value{number}"
            parameters[f"value{number}"] = native(comparison.value)
        tests.append(test)
    # An index can be used only when the query says that each of its fields is present.
    indexed = (*_best_index(query), "id")
    tests += [f"n.`{name}` IS NOT NULL" for name in indexed if name not in query.where]
    label, names = query.kind.label, ", ".join(f"`{name}`" for name in indexed)
    return f"MATCH (n:`{label}`) USING INDEX n:`{label}`({names}) WHERE {' AND '.join(tests)}", parameters


def _best_index(query: Query) -> Index:
    """An index leaves out the nodes with a null in it, so it serves only a query that does too."""
    fields = fields_of(query.kind)

    def never_null(name: str) -> bool:
        return query.where[name] is not None if name in query.where else not fields[name].nullable

    return query.best_index(usable=lambda index: all(map(never_null, index)))


@cache
def _paths_statement(hops: tuple[Hop, ...]) -> str:
    """A MATCH for each hop, so that a path may come back along the edge that it took."""
    clauses = [f"UNWIND $ids AS id {_seek('n0', hops[0].start_label, 'id')}"]
    for number, hop in enumerate(hops):
        edge = f"<-[:`{hop.link.type}`]-" if hop.against_arrow else f"-[:`{hop.link.type}`]->"
        owner = f"n{number + hop.back}"
        # WITH DISTINCT keeps the planner from starting anywhere but at the start.
        clauses.append(
            f"WITH DISTINCT {', '.join(f'n{earlier}' for earlier in range(number + 1))} "
            f"MATCH (n{number}){edge}(n{number + 1}:`{hop.end_label}`) WHERE {owner}.team = $team"
        )
    ids = ", ".join(f"n{number}.id" for number in range(len(hops) + 1))
    return f"{' '.join(clauses)} RETURN [{ids}] LIMIT $limit"


@cache
def _link_statement(kind: type[Node]) -> str:
    return f"UNWIND $rows AS row {_seek('n', kind.label, 'row.id')} " + " ".join(map(_relink, kind.links))


def _relink(link: Link) -> str:
    edge = f"(n)<-[edge:`{link.type}`]-(other)" if link.incoming else f"(n)-[edge:`{link.type}`]->(other)"
    wanted = f"row.`{link.field}`"
    return (
        f"CALL (n, row) {{ MATCH {edge} WHERE NOT other.id IN {wanted} DELETE edge }} "
        f"CALL (n, row) {{ UNWIND {wanted} AS id {_seek('other', link.label, 'id')} "
        # MERGE would lock the other end, such as a release that every writer links to.
        f"WHERE NOT other IN [{edge.replace('other', 'linked')} | linked] CREATE {edge} }}"
    )


def _seek(variable: str, label: str, node_id: str) -> str:
    """Without the hint, a plan made while the store was small would scan the label."""
    return f"MATCH ({variable}:`{label}` {{id: {node_id}}}) USING INDEX {variable}:`{label}`(id)"
