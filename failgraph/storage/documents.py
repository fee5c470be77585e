"""Nodes as JSON, and what neither store takes."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError

from failgraph.graph_schema.errors import InvalidInput, TooLarge, Unavailable
from failgraph.graph_schema.nodes import Node
from failgraph.storage.fields import indexed_fields
from failgraph.storage.protocol import N

LONGEST_KEY = 512
"""In characters. Neo4j holds 8 KB in an index entry, and both stores must accept the same nodes."""

_COMPRESSION = 4


def dump_node(node: Node) -> str:
    kind = type(node)
    for name in indexed_fields(kind):
        value = getattr(node, name)
        if isinstance(value, str) and len(value) > LONGEST_KEY:
            raise TooLarge(f"{kind.label}.{name} is longer than {LONGEST_KEY} characters")
    try:
        text = node.model_dump_json()
        # Pydantic writes deeper JSON than it reads, and one unreadable node would fail every listing.
        kind.model_validate_json(text)
    except PydanticSerializationError:
        raise InvalidInput(
            f"cannot store a {kind.label}: it is not valid Unicode, or nests too deeply"
        ) from None
    except ValidationError as error:
        raise InvalidInput(f"cannot store {_fault(kind, error)}") from None
    return text


def parse_node(kind: type[N], node_id: str, text: str) -> N:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        raise Unavailable(f"the store is damaged at {node_id!r}, {_fault(kind, error)}") from None


def compress(text: str) -> bytes:
    return zlib.compress(text.encode(), _COMPRESSION)


def decompress(stored: str | bytes) -> str:
    """Format 1 compressed nothing."""
    try:
        return stored if isinstance(stored, str) else zlib.decompress(stored).decode()
    except zlib.error:
        raise Unavailable("the store is damaged; restore a backup") from None


def index_text(terms: Iterable[str]) -> str:
    """As digests, so that no query syntax can be written, and no word outlives its node in an index."""
    return " ".join(f"t{zlib.crc32(term.encode(errors='replace')):x}" for term in terms)


@contextmanager
def storable_values() -> Iterator[None]:
    """Python has strings and numbers that no database has."""
    try:
        yield
    except UnicodeEncodeError:
        raise InvalidInput("the text is not valid Unicode: it holds half of a surrogate pair") from None
    except OverflowError:
        raise InvalidInput("a number or a time is too large to store") from None


def _fault(kind: type[Node], error: ValidationError) -> str:
    """The error's own text would quote the node, which may be a trace."""
    first = error.errors()[0]
    return ".".join(map(str, (kind.label, *first["loc"][:1]))) + f": {first['msg']}"
