"""Keep a bounded, varied set of exemplars in the store, so that a match costs the same at any size."""

import secrets
import zlib
from collections.abc import Iterable

from failgraph.graph_schema import IncompatibleStore, Verdict, stable_id
from failgraph.graph_schema.nodes import Exemplar, IndexState, RunNode
from failgraph.graph_schema.nodes.exemplars import Mark
from failgraph.memory.embeddings import Embedder
from failgraph.memory.matching.signatures import SIGNATURE_VERSION, Moment, Signature
from failgraph.memory.matching.words import first_distinct
from failgraph.memory.stores.protocol import Reader, Writer

PASSED_ROOM = 512
"""For each agent."""
FAILED_ROOM = 64
"""For each agent and root cause. People's corrections are kept besides."""
COPIES = 5
"""Of one variant."""

_STATE_ID = "index"
_PASSED_SAMPLE = 8  # a full shelf takes one passed run in so many, which spares the others their embedding
_REMOVALS_LISTED = 256
_MARKS = 4
_MARK_WORDS = 60
_ERRORS = 10
_SOUND_CALLS = 50


def checked_state(tx: Reader, embedder: Embedder) -> IndexState | None:
    """None until the first vector is stored. Raises `IncompatibleStore`."""
    state = tx.get(IndexState, _STATE_ID)
    if state and state.embedding_model != embedder.name:
        raise IncompatibleStore(
            f"the store's vectors were made with the embedding model {state.embedding_model}, not "
            f"{embedder.name}; set FAILGRAPH_EMBEDDING_MODEL back, or run `failgraph reindex`"
        )
    if state and state.signature_version != SIGNATURE_VERSION:
        raise IncompatibleStore(
            f"the store has signatures of version {state.signature_version}, and this Failgraph makes "
            f"version {SIGNATURE_VERSION}; run `failgraph reindex`"
        )
    return state


def wants(tx: Reader, node: RunNode) -> bool:
    if node.failed or node.root_cause_id or zlib.crc32(node.id.encode()) % _PASSED_SAMPLE == 0:
        return True
    return tx.count(Exemplar, shelf_id=_shelf_id(node, None)) < PASSED_ROOM


def remember(
    tx: Writer, embedder: Embedder, node: RunNode, signature: Signature, verdict: Verdict | None
) -> None:
    state = checked_state(tx, embedder) or _new_state(embedder)
    earlier = tx.get(Exemplar, node.id)
    if earlier is None and not wants(tx, node):
        return
    exemplar = _exemplar(node, signature, verdict, embedder.embed([signature.request])[0].tobytes())
    if earlier and earlier.model_copy(update={"revision": 0}) == exemplar:
        return
    state.revision += 1
    exemplar.revision = state.revision
    tx.put(state, exemplar)
    if exemplar.source != "person":
        copies = tx.find(
            Exemplar, variant_id=exemplar.variant_id, order_by="revision", descending=True, offset=COPIES
        )
        _remove(tx, state, [copy.id for copy in copies])
        room = FAILED_ROOM if verdict else PASSED_ROOM
        oldest = tx.find(
            Exemplar, shelf_id=exemplar.shelf_id, order_by="revision", descending=True, offset=room
        )
        _remove(tx, state, [old.id for old in oldest])


def forget(tx: Writer, run_ids: Iterable[str]) -> None:
    """Works whatever model the store was made with."""
    if state := tx.get(IndexState, _STATE_ID):
        _remove(tx, state, list(tx.get_many(Exemplar, run_ids)))


def reset(tx: Writer, embedder: Embedder) -> None:
    tx.delete(Exemplar, [exemplar.id for exemplar in tx.find(Exemplar)])
    tx.put(_new_state(embedder))


def _new_state(embedder: Embedder) -> IndexState:
    return IndexState(
        id=_STATE_ID,
        embedding_model=embedder.name,
        signature_version=SIGNATURE_VERSION,
        epoch=secrets.token_hex(8),
    )


def _remove(tx: Writer, state: IndexState, exemplar_ids: list[str]) -> None:
    if exemplar_ids:
        state.revision += 1
        state.removals += len(exemplar_ids)
        state.removed = [*state.removed, *exemplar_ids][-_REMOVALS_LISTED:]
        tx.delete(Exemplar, exemplar_ids)
        tx.put(state)


def _shelf_id(node: RunNode, verdict: Verdict | None) -> str:
    cause = (node.root_cause_id, verdict.source == "person") if verdict else None
    return stable_id("shelf", node.team, node.agent, cause)


def _exemplar(node: RunNode, signature: Signature, verdict: Verdict | None, vector: bytes) -> Exemplar:
    shelf_id = _shelf_id(node, verdict)
    critical = _critical_moments(signature, verdict) if verdict else []
    changes = [moment for moment in signature.moments if moment.changes_state and moment.digest]
    if verdict and verdict.source == "rules":
        changes = []  # the rules name a step too unsurely to clear the ones before it
    elif critical:
        changes = [moment for moment in changes if moment.step < critical[0].step]
    return Exemplar(
        id=node.id,
        team=node.team,
        agent=node.agent,
        root_cause_id=node.root_cause_id if verdict else None,
        source=verdict.source if verdict else None,
        revision=0,
        shelf_id=shelf_id,
        variant_id=stable_id("variant", shelf_id, signature.request, sorted(signature.actions)),
        vector=vector,
        asked=signature.asked,
        said=signature.said,
        actions=signature.actions,
        values=signature.values,
        tools=signature.tools,
        errors=first_distinct(([m.error] for m in [*critical, *signature.moments] if m.error), _ERRORS),
        sound_calls=first_distinct(([moment.digest] for moment in changes), _SOUND_CALLS),
        marks=[_mark(moment, verdict) for moment in critical if verdict],
    )


def _critical_moments(signature: Signature, verdict: Verdict) -> list[Moment]:
    """Of several calls in the critical step, those that could have done the harm."""
    there = [m for m in signature.moments if verdict.step and verdict.step in (m.step, m.result_step)]
    cited = [m for m in there if not set(m.violations.values()).isdisjoint(verdict.constraint_ids)]
    return (cited or [m for m in there if m.changes_state or m.kind == "error"] or there)[:_MARKS]


def _mark(moment: Moment, verdict: Verdict) -> Mark:
    return Mark(
        kind=moment.kind,
        actor=moment.actor,
        digest=moment.digest,
        error=moment.error,
        words=moment.words[:_MARK_WORDS],
        violations=[term for term, broken in moment.violations.items() if broken in verdict.constraint_ids],
    )
