"""Keep a pattern in step with the root causes that it holds."""

from collections.abc import Sequence

from failgraph.graph_schema.nodes import Pattern, RootCause
from failgraph.memory.patterns.categories import follow_votes, pooled_votes
from failgraph.memory.stores.protocol import Reader, Writer


def causes_of(tx: Reader, pattern: Pattern) -> list[RootCause]:
    """Oldest first."""
    return sorted(tx.find(RootCause, pattern_id=pattern.id), key=lambda cause: cause.created_at)


def set_causes(tx: Writer, pattern: Pattern, causes: Sequence[RootCause]) -> None:
    """Save `pattern` with exactly these causes, given oldest first."""
    if pattern.first_cause_id not in {cause.id for cause in causes}:
        pattern.first_cause_id = causes[0].id if causes else None
        if causes:
            causes[0].anchor = True
            pattern.title = pattern.title if pattern.renamed else causes[0].title
            pattern.subcategory_id, pattern.classified = None, False
    pattern.keyed = any(cause.fingerprint.key for cause in causes)
    pattern.votes = pooled_votes(causes)
    follow_votes(pattern)
    for cause in causes:
        cause.pattern_id = pattern.id
    tx.put(pattern, *causes)
