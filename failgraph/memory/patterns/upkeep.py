"""Follow a change of embedding model, and forget the causes that nothing refers to any more."""

from collections.abc import Iterable

from failgraph.graph_schema.nodes import (
    DiagnosisNode,
    Exemplar,
    FixNode,
    Pattern,
    RootCause,
    Subcategory,
    Tally,
)
from failgraph.memory.embeddings import Embedder
from failgraph.memory.patterns.membership import causes_of, set_causes
from failgraph.memory.patterns.similarity import embed_causes
from failgraph.memory.stores.protocol import Reader, Writer

_BATCH = 256


def reembed_causes(tx: Writer, embedder: Embedder) -> None:
    """Give every team's root causes new vectors. No cause changes its pattern."""
    for offset in range(0, tx.count(RootCause), _BATCH):
        causes = tx.find(RootCause, limit=_BATCH, offset=offset)
        embed_causes(embedder, causes)
        tx.put(*causes)


def drop_unused_causes(tx: Writer, team: str, cause_ids: Iterable[str]) -> None:
    """Delete those of these causes that are unused, and then what is left empty above them."""
    unused = _unused(tx, team, set(cause_ids))
    tx.delete(RootCause, [cause.id for cause in unused])
    patterns = tx.get_many(Pattern, {cause.pattern_id for cause in unused}).values()
    subcategory_ids = {pattern.subcategory_id for pattern in patterns if pattern.subcategory_id}
    for pattern in patterns:
        causes = causes_of(tx, pattern)
        if causes or tx.count(FixNode, pattern_id=pattern.id):
            set_causes(tx, pattern, causes)
        else:
            aliases = tx.find(Pattern, merged_into=pattern.id)
            tx.delete(Pattern, [pattern.id, *(alias.id for alias in aliases)])
    for subcategory in tx.get_many(Subcategory, subcategory_ids).values():
        if not tx.count(Pattern, subcategory_id=subcategory.id):
            subcategory.name, subcategory.founding_name, subcategory.renamed = "", "", False
            tx.put(subcategory)


def _unused(tx: Reader, team: str, cause_ids: set[str]) -> list[RootCause]:
    counted = {cause_id for tally in tx.find(Tally, team=team) for cause_id in tally.causes}
    causes = [
        cause
        for cause in tx.get_many(RootCause, cause_ids - counted).values()
        if cause.team == team and not tx.find(DiagnosisNode, root_cause_id=cause.id, limit=1)
    ]
    remembered = {exemplar.root_cause_id for exemplar in tx.find(Exemplar, team=team)} if causes else set()
    return [cause for cause in causes if cause.id not in remembered]
