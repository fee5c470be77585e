"""The stored format's version, and the steps from each version to the next."""

import json
from base64 import urlsafe_b64encode
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

from pydantic import JsonValue

from failgraph.graph_schema import DESCRIBED, IncompatibleStore, Record, stable_id
from failgraph.graph_schema.nodes import NODE_KINDS, Exemplar, Node, RootCause
from failgraph.graph_schema.nodes.exemplars import pack_terms, pack_words
from failgraph.storage.protocol import Above, N, Writer
from failgraph.storage.queries import Query
from failgraph.storage.transactions import BATCH_SIZE, Session, UnitOfWork

Edit = Callable[[dict[str, JsonValue]], None]
"""Changes one node's JSON in place."""


def _pack_exemplar(old: dict[str, Any]) -> None:
    """Format 1 kept a signature's words as text, beside an embedding of the request."""
    from failgraph.analysis import is_reference, mask_error  # slow to import

    if "shelf_id" not in old:
        return
    marks = json.loads(old["marks"]) if isinstance(old["marks"], str) else old["marks"]  # as Neo4j has it
    actions = [
        f"error {mask_error(term[6:])}" if term.startswith("error ") else term for term in old["actions"]
    ]
    actions += [" ".join(term.split()[:2]) for term in actions if term.startswith("broke ")]
    pool = (old["root_cause_id"], old["source"] == "person") if old["source"] else None
    packed = {
        "asked": pack_words(old["asked"]),
        "said": pack_words(old["said"]),
        "values": pack_words(filter(is_reference, (term.partition("=")[2] for term in old["values"]))),
        "actions": pack_terms(actions),
        "sound_calls": pack_terms(old["sound_calls"]),
    }
    old |= {name: urlsafe_b64encode(terms).decode() for name, terms in packed.items()}
    old["pool_id"] = stable_id("pool", old["team"], old["agent"], pool)
    old["errors"] = [mask_error(error) for error in old["errors"]]
    old["critical"] = [mark | {"error": mark["error"] and mask_error(mark["error"])} for mark in marks]


def _mark_outdated(cause: dict[str, Any]) -> None:
    cause["outdated"] = cause["fingerprint"]["mechanism"] != DESCRIBED


MIGRATIONS: list[Mapping[type[Node], Edit]] = [{Exemplar: _pack_exemplar, RootCause: _mark_outdated}]
"""The first entry takes format 1 to format 2, and so on. Each runs on both stores, and on an import.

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


def upgraded(kind: type[N], text: str | bytes, stored_version: int) -> N:
    """A node that was written in that format, as it is in ours."""
    if edits := _pending_edits(kind, stored_version):
        document = json.loads(text)
        for edit in edits:
            edit(document)
        text = json.dumps(document)
    return kind.model_validate_json(text)


class Position(Record):
    """How far a migration has come."""

    version: int
    labels: list[str]
    """The kinds that are left to rewrite. The first is done up to `last_id`."""
    last_id: str = ""

    @classmethod
    def start(cls, stored_version: int, reindexed: Collection[type[Node]]) -> Self:
        """The kinds that a pending step edits, and those whose new index needs a field filled in."""
        refuse_newer(stored_version)
        kinds = [kind for kind in NODE_KINDS if kind in reindexed or _pending_edits(kind, stored_version)]
        return cls(version=stored_version, labels=[kind.label for kind in kinds])


def migrate_batch(session: Session, position: Position) -> Position | None:
    """Returns where to go on, or None once all is done."""
    if not position.labels:
        work = UnitOfWork(session)
        recount(work, position.version)
        work.flush()
        return None
    kind = next(kind for kind in NODE_KINDS if kind.label == position.labels[0])
    rows = session.select(Query(kind, {"id": Above(position.last_id)}, limit=BATCH_SIZE))
    if not rows:
        return Position(version=position.version, labels=position.labels[1:])
    nodes = [upgraded(kind, text, position.version) for _, text in rows]
    session.save(kind, nodes)
    session.link(kind, nodes)
    return position.model_copy(update={"last_id": rows[-1][0]})


def recount(tx: Writer, stored_version: int) -> None:
    """The last step, once every node is in our format: fill in the counts and edges that it lacked."""
    from failgraph.memory.graph import link_format_1  # both are built on the stores
    from failgraph.memory.tallies import recount_format_1

    if stored_version == 1:
        recount_format_1(tx)
        link_format_1(tx)


def _pending_edits(kind: type[Node], stored_version: int) -> list[Edit]:
    return [step[kind] for step in MIGRATIONS[stored_version - 1 :] if kind in step]
