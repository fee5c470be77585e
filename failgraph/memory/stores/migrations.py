"""The stored format's version, and the steps from each version to the next."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence

from pydantic import JsonValue

from failgraph.graph_schema.errors import IncompatibleStore
from failgraph.graph_schema.nodes import NODE_KINDS, Node
from failgraph.memory.stores.protocol import Above
from failgraph.memory.stores.queries import Query
from failgraph.memory.stores.transactions import BATCH_SIZE, Session

Edit = Callable[[dict[str, JsonValue]], None]
"""Changes one node's JSON in place."""

MIGRATIONS: list[Mapping[type[Node], Edit]] = []
"""The first entry takes format 1 to format 2, and so on. Each runs on both stores.

A new kind, index or field with a default needs no edit. Add an empty entry for it, so that
an older Failgraph, which would drop the field, refuses the store.
"""


def format_version() -> int:
    return len(MIGRATIONS) + 1


def refuse_newer(stored_version: int) -> None:
    if stored_version > format_version():
        raise IncompatibleStore(
            f"the store has format version {stored_version}, and this Failgraph reads up to version "
            f"{format_version()}; upgrade Failgraph"
        )


def migrate(session: Session, stored_version: int, reindexed: Collection[type[Node]]) -> None:
    """Rewrite the kinds that a pending step edits, and those whose new index needs a field filled in."""
    refuse_newer(stored_version)
    pending = MIGRATIONS[stored_version - 1 :]
    for kind in NODE_KINDS:
        edits = [step[kind] for step in pending if kind in step]
        if edits or kind in reindexed:
            _rewrite(session, kind, edits)


def _rewrite(session: Session, kind: type[Node], edits: Sequence[Edit]) -> None:
    last_id = ""
    while rows := session.select(Query(kind, {"id": Above(last_id)}, limit=BATCH_SIZE)):
        documents = [json.loads(text) for _, text in rows]
        for document in documents:
            for edit in edits:
                edit(document)
        nodes = [kind.model_validate_json(json.dumps(document)) for document in documents]
        session.save(kind, nodes)
        session.link(kind, nodes)
        last_id = rows[-1][0]
