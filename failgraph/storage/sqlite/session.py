"""The SQL. A row holds a node's JSON, after a column for each indexed field."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice

from failgraph.graph_schema.nodes import Hop, Node
from failgraph.storage.documents import (
    compress,
    decompress,
    dump_node,
    index_text,
    parse_node,
    storable_values,
)
from failgraph.storage.fields import fields_of, index_name, indexed_fields
from failgraph.storage.queries import Query

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class SqliteSession:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.removed: set[type[Node]] = set()

    def select(self, query: Query) -> list[tuple[str, str]]:
        with storable_values():
            rows = self._connection.execute(*select_statement(query)).fetchall()
        return [(_unescape(node_id), decompress(text)) for node_id, text in rows]

    def count(self, query: Query) -> int:
        source, values = _source(query)
        with storable_values():
            return int(self._connection.execute(f"SELECT count(*) {source}", values).fetchall()[0][0])

    def search(self, kind: type[Node], terms: Sequence[str], limit: int) -> list[str]:
        rows = self._connection.execute(
            f'SELECT id FROM "{kind.label}__terms"(?) AS terms CROSS JOIN "{kind.label}__rows" '
            "ON number = terms.rowid ORDER BY terms.rowid DESC LIMIT ?",
            [index_text(terms), limit],
        )
        return [_unescape(node_id) for (node_id,) in rows]

    def paths(self, team: str, start_ids: Sequence[str], hops: Sequence[Hop], limit: int) -> list[list[str]]:
        """A query for each hop, which reads the edges out of the rows that hold them."""
        paths = [[node_id] for node_id in dict.fromkeys(start_ids)]
        for hop in hops:
            ends = json.dumps(sorted({path[-1] for path in paths}))
            onward = defaultdict(list)
            for owner, named in self._connection.execute(_edges_statement(hop), [ends, _key(team)]):
                onward[named if hop.back else owner].append(owner if hop.back else named)
            paths = list(islice(([*path, node_id] for path in paths for node_id in onward[path[-1]]), limit))
        return paths

    def save(self, kind: type[Node], nodes: Sequence[Node]) -> None:
        if kind.searchable:
            self._unindex(kind, [node.id for node in nodes])
        names = indexed_fields(kind)
        columns = "".join(f'"{name}", ' for name in names)
        with storable_values():
            self._connection.executemany(
                f'INSERT OR REPLACE INTO "{kind.label}" ({columns}_json) VALUES ({"?, " * len(names)}?)',
                ([*(_key(getattr(node, name)) for name in names), _document(node)] for node in nodes),
            )
        if kind.searchable:
            self._index(kind, nodes)

    def link(self, kind: type[Node], nodes: Sequence[Node]) -> None:
        """A row's own fields are its edges."""

    def remove(self, kind: type[Node], node_ids: Sequence[str]) -> None:
        if kind.searchable:
            self._unindex(kind, node_ids)
        source, values = _source(Query(kind, {"id": node_ids}))
        with storable_values():
            if self._connection.execute(f"DELETE {source}", values).rowcount:
                self.removed.add(kind)

    def _index(self, kind: type[Node], nodes: Sequence[Node]) -> None:
        execute = self._connection.execute
        for node in nodes:
            number = execute(f'INSERT INTO "{kind.label}__rows" (id) VALUES (?)', [_key(node.id)]).lastrowid
            execute(
                f'INSERT INTO "{kind.label}__terms" (rowid, terms) VALUES (?, ?)',
                [number, index_text(node.terms())],
            )

    def _unindex(self, kind: type[Node], node_ids: Sequence[str]) -> None:
        """The index keeps no copy of a node's terms, so it has to be told which they were."""
        execute, label = self._connection.execute, kind.label
        with storable_values():
            indexed = execute(
                f'SELECT number, id, _json FROM "{label}__rows" JOIN "{label}" USING (id) '
                "WHERE id IN (SELECT value FROM json_each(?))",
                [json.dumps([_key(node_id) for node_id in node_ids], ensure_ascii=False)],
            ).fetchall()
        for number, node_id, text in indexed:
            terms = index_text(parse_node(kind, node_id, decompress(text)).terms())
            execute(
                f"""INSERT INTO "{label}__terms" ("{label}__terms", rowid, terms) VALUES ('delete', ?, ?)""",
                [number, terms],
            )
            execute(f'DELETE FROM "{label}__rows" WHERE number = ?', [number])


def _edges_statement(hop: Hop) -> str:
    indexed = hop.field in indexed_fields(hop.kind)
    named = f'node."{hop.field}"' if indexed else "edge.value"
    edges = "" if indexed else f", json_each(node._json, '$.{hop.field}') AS edge"
    # The plus keeps the planner from taking a team for narrower than the ends.
    team = "node.team" if hop.back and not indexed else "+node.team"
    return (
        f'SELECT node.id, {named} FROM "{hop.kind.label}" AS node{edges} '
        f"WHERE {named if hop.back else 'node.id'} IN (SELECT value FROM json_each(?)) "
        f"AND {team} = ? AND {named} IS NOT NULL"
    )


def _document(node: Node) -> str | bytes:
    return compress(dump_node(node)) if node.compressed else dump_node(node)


def select_statement(query: Query) -> tuple[str, list[object]]:
    source, values = _source(query)
    direction, nulls = (" DESC", " NULLS FIRST") if query.descending else ("", " NULLS LAST")
    fields = fields_of(query.kind)
    order = ", ".join(f'"{name}"{direction}{nulls if fields[name].nullable else ""}' for name in query.order)
    return f"SELECT id, _json {source} ORDER BY {order} LIMIT ?, ?", [*values, *query.window]


def _source(query: Query) -> tuple[str, list[object]]:
    tests, values = [], list[object]()
    for comparison in query.comparisons():
        test = f'"{comparison.field}" {comparison.operator}'
        if isinstance(comparison.value, list):
            # One parameter for the whole list, as SQLite limits their number.
            test += " (SELECT value FROM json_each(?))"
            values.append(json.dumps([_key(item) for item in comparison.value], ensure_ascii=False))
        elif comparison.value is not None:
            test += " ?"
            values.append(_key(comparison.value))
        tests.append(test)
    index = query.best_index()
    # SQLite's own name for the index of a table's primary key.
    name = index_name(query.kind, index) if index else f"sqlite_autoindex_{query.kind.label}_1"
    where = f" WHERE {' AND '.join(tests)}" if tests else ""
    return f'FROM "{query.kind.label}" INDEXED BY "{name}"{where}', values


def _key(value: object) -> object:
    if isinstance(value, datetime):
        return (value - _EPOCH) // timedelta(microseconds=1)
    if isinstance(value, str):
        # json_each cuts a string at NUL. This escape keeps the order of strings.
        return value.replace("\x01", "\x01\x03").replace("\x00", "\x01\x02")
    return value


def _unescape(key: str) -> str:
    return key.replace("\x01\x02", "\x00").replace("\x01\x03", "\x01")
