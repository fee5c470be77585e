"""A whole memory as JSON Lines, which is the backup and the way between stores, and its graph as GraphML."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, Literal

from failgraph.graph_schema import Conflict, IncompatibleStore, InvalidInput, Record, now, printable
from failgraph.graph_schema.nodes import (
    GRAPH_KINDS,
    NODE_KINDS,
    Agent,
    ApiKey,
    DeliveryNode,
    DestinationNode,
    IndexState,
    Node,
)
from failgraph.storage import FORMAT_VERSION, Above, Reader, Store
from failgraph.storage.migrations import recount, upgraded

_PAGE = 500
_KINDS = {kind.label: kind for kind in NODE_KINDS}


class _Header(Record):
    failgraph_export: int
    """The store format of the nodes that follow."""


class _Section(Record):
    """Comes before the nodes of one kind. The count shows when a file was cut short."""

    label: str
    count: int


class _End(Record):
    end: Literal[True]


def export_memory(store: Store, out: BinaryIO) -> int:
    """Returns the number of nodes written."""
    total = 0
    with store.snapshot() as tx:
        _write(out, _Header(failgraph_export=FORMAT_VERSION))
        for kind in NODE_KINDS:
            if kind is DestinationNode:  # its URL and signing secret let anyone post as Failgraph
                continue
            section = _Section(label=kind.label, count=tx.count(kind))
            _write(out, section)
            for node in _every(tx, kind):
                _write(out, node)
            total += section.count
    _write(out, _End(end=True))
    return total


def import_memory(store: Store, lines: Iterable[bytes], name: str, *, keep_keys: bool = False) -> int:
    """All or nothing, into a store that holds no agent yet. Returns the number of nodes read."""
    total, version = 0, FORMAT_VERSION
    with store.write() as tx:
        if tx.count(Agent):
            raise Conflict("the store already holds runs; import into a new one by setting FAILGRAPH_STORE")
        tx.delete(IndexState, [state.id for state in tx.find(IndexState)])
        for total, (version, node) in enumerate(_read_nodes(lines, name), 1):  # noqa: B007
            tx.put(_disarmed(tx, node, keep_keys))
            if total % _PAGE == 0:
                tx.flush()
        recount(tx, version)
    return total


def _disarmed(tx: Reader, node: Node, keep_keys: bool) -> Node:
    """A copy must not alert the original's receivers, nor accept a key that was revoked since the export."""
    if isinstance(node, ApiKey):
        if own := tx.get(ApiKey, node.id):
            return own
        node.revoked_at = node.revoked_at or (None if keep_keys else now())
    elif isinstance(node, DestinationNode):  # exports of format 2 hold them
        node.disabled = True
    elif isinstance(node, DeliveryNode) and node.state == "pending":
        node.state = "failed"
    return node


def export_graphml(store: Store, out: BinaryIO) -> int:
    """The graph's nodes with their plain fields, and its edges. Returns the number of nodes."""
    import networkx

    graph, types = networkx.DiGraph(), dict[str, type]()

    def key(kind: type[Node], field: str, value: object) -> str:
        """A key has one type, but `failed` is a flag of a run and a count of a tally."""
        return field if types.setdefault(field, type(value)) is type(value) else f"{kind.label}_{field}"

    with store.snapshot() as tx:
        for kind in GRAPH_KINDS:
            for node in _every(tx, kind):
                fields = node.model_dump(mode="json", exclude={"id", "vector"})
                plain = {
                    key(kind, field, value): printable(value) if isinstance(value, str) else value
                    for field, value in fields.items()
                    if isinstance(value, str | int | float)
                }
                graph.add_node(node.id, **plain, labels=kind.label)
                graph.add_edges_from(
                    (edge.source, edge.target, {"label": edge.type}) for edge in node.edges()
                )
    networkx.write_graphml(graph, out, named_key_ids=True)
    return len(graph)


def _every(tx: Reader, kind: type[Node]) -> Iterator[Node]:
    last = ""
    while page := tx.find(kind, id=Above(last), limit=_PAGE):
        yield from page
        last = page[-1].id


def _write(out: BinaryIO, record: Record) -> None:
    out.write(record.model_dump_json().encode() + b"\n")


def _read_nodes(lines: Iterable[bytes], name: str) -> Iterator[tuple[int, Node]]:
    """Each with the format that it was written in."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    number = 0

    def next_line() -> bytes:
        nonlocal number
        number, line = next(numbered, (number, b""))
        if not line:
            raise InvalidInput(f"{name}: the export is cut short after line {number}")
        return line

    try:
        version = _Header.model_validate_json(next_line()).failgraph_export
        if version > FORMAT_VERSION:
            raise IncompatibleStore(f"{name} has format {version}; upgrade Failgraph to import it")
        while (line := next_line()).strip() != b'{"end":true}':
            section = _Section.model_validate_json(line)
            for _ in range(section.count):
                yield version, upgraded(_KINDS[section.label], next_line(), version)
    except (ValueError, KeyError):
        raise InvalidInput(f"{name} line {number}: not what `failgraph export` writes") from None
