"""A whole store as JSON Lines, which is the backup and the way from one store to another."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import BinaryIO, Literal

from failgraph.graph_schema import Conflict, IncompatibleStore, InvalidInput, Record, now
from failgraph.storage import legacy, search
from failgraph.storage.migrations import FORMAT_VERSION
from failgraph.storage.models import (
    NODE_KINDS,
    Agent,
    ApiKey,
    DeliveryNode,
    DestinationNode,
    IndexState,
    Node,
    Transcript,
)
from failgraph.storage.session import Reader, Writer
from failgraph.storage.store import Store

_BATCH = 200


class _Header(Record):
    failgraph_export: int
    """The store format of the rows that follow."""


class _Section(Record):
    """Comes before the rows of one table. The count shows when a file was cut short."""

    label: str
    count: int


class _End(Record):
    end: Literal[True]


def export_store(store: Store, out: BinaryIO) -> int:
    """Returns the number of rows written."""
    total = 0
    with store.read() as tx:
        _write(out, _Header(failgraph_export=FORMAT_VERSION))
        for kind in NODE_KINDS:
            if kind is DestinationNode:  # its URL and signing secret let anyone post as Failgraph
                continue
            section = _Section(label=kind.label, count=tx.count(kind))
            _write(out, section)
            for node in tx.every(kind):
                _write(out, node)
            total += section.count
    _write(out, _End(end=True))
    return total


def import_export(store: Store, lines: Iterable[bytes], name: str, *, keep_keys: bool = False) -> int:
    """All or nothing, into a store that holds no agent yet. Returns the number of rows read."""
    export = _Export(lines, name)
    with store.write() as tx:
        return load(tx, export.version, (_disarmed(tx, node, keep_keys) for node in export.nodes()))


def load(tx: Writer, version: int, nodes: Iterable[Node]) -> int:
    """Fill a store that holds no agent yet with rows that were written in that format."""
    if tx.count(Agent):
        raise Conflict("the store already holds runs; import into a new one by setting FAILGRAPH_STORE")
    tx.delete_where(IndexState)
    total, left = 0, iter(nodes)
    while batch := list(islice(left, _BATCH)):
        tx.put(*batch)
        for node in batch:
            if isinstance(node, Transcript):
                search.index(tx, node)
        tx.flush()
        total += len(batch)
    if version < FORMAT_VERSION:
        legacy.complete(tx, version)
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


def _write(out: BinaryIO, record: Record | Node) -> None:
    out.write(record.model_dump_json().encode() + b"\n")


class _Export:
    def __init__(self, lines: Iterable[bytes], name: str) -> None:
        self._lines = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        self._name, self._number = name, 0
        try:
            self.version = _Header.model_validate_json(self._next_line()).failgraph_export
        except ValueError:
            raise self._unreadable() from None
        if self.version > FORMAT_VERSION:
            raise IncompatibleStore(f"{name} has format {self.version}; upgrade Failgraph to import it")

    def nodes(self) -> Iterator[Node]:
        try:
            while (line := self._next_line()).strip() != b'{"end":true}':
                section = _Section.model_validate_json(line)
                for _ in range(section.count):
                    yield from legacy.parse(self.version, section.label, self._next_line())
        except (ValueError, KeyError, TypeError):
            raise self._unreadable() from None

    def _next_line(self) -> bytes:
        self._number, line = next(self._lines, (self._number, b""))
        if not line:
            raise InvalidInput(f"{self._name}: the export is cut short after line {self._number}")
        return line

    def _unreadable(self) -> InvalidInput:
        return InvalidInput(f"{self._name} line {self._number}: not what `failgraph export` writes")
