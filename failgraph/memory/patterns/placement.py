"""Give each new root cause a pattern."""

from failgraph.graph_schema import Verdict, now, stable_id
from failgraph.graph_schema.nodes import Pattern, RootCause
from failgraph.memory.embeddings import Embedder
from failgraph.memory.patterns.categories import ensure_categories
from failgraph.memory.patterns.lookup import PATTERN_PREFIX, cause_id_for, require_pattern
from failgraph.memory.patterns.similarity import embed_causes, family, same_problem
from failgraph.memory.patterns.wording import describe, without_identifiers
from failgraph.memory.stores.protocol import Reader, Writer

ANCHORS_COMPARED = 500
"""Bounds the work inside the write lock. Anchors that keep attracting causes stay among these."""


def place_cause(
    tx: Writer, embedder: Embedder, team: str, verdict: Verdict, *, pattern_id: str | None = None
) -> RootCause:
    """The verdict's root cause. A new one joins `pattern_id`, or a pattern like it, or founds its own."""
    fingerprint = verdict.fingerprint
    assert fingerprint is not None, "a failure without evidence has no root cause"
    chosen = require_pattern(tx, team, pattern_id) if pattern_id else None
    cause_id = cause_id_for(team, fingerprint)
    if stored := tx.get(RootCause, cause_id):
        return stored

    ensure_categories(tx)
    title, description = describe(verdict)
    cause = RootCause(
        id=cause_id,
        team=team,
        pattern_id="",
        fingerprint=fingerprint,
        title=title,
        description=description,
        category=verdict.category,
        suggested_fix=without_identifiers(verdict.suggested_fix or "") or None,
        family=family(team, fingerprint),
    )
    embed_causes(embedder, [cause])
    pattern = chosen or _similar_pattern(tx, cause)
    cause.anchor = pattern is None or verdict.source == "person"
    pattern = pattern or _own_pattern(tx, cause)
    cause.pattern_id = pattern.id
    pattern.first_cause_id = pattern.first_cause_id or cause.id
    pattern.keyed |= fingerprint.key is not None
    tx.put(pattern, cause)
    return cause


def new_pattern(tx: Reader, first: RootCause) -> Pattern:
    """An unsaved pattern, with the first free id that derives from its first cause."""
    pattern_id = stable_id(PATTERN_PREFIX, first.id)
    while tx.get(Pattern, pattern_id):
        pattern_id = stable_id(PATTERN_PREFIX, pattern_id)
    return Pattern(id=pattern_id, team=first.team, title=first.title, category=first.category)


def _similar_pattern(tx: Writer, cause: RootCause) -> Pattern | None:
    anchors = tx.find(
        RootCause,
        family=cause.family,
        anchor=True,
        order_by="matched_at",
        descending=True,
        limit=ANCHORS_COMPARED,
    )
    alike = same_problem(cause, anchors)
    if alike is None:
        return None
    pattern = require_pattern(tx, cause.team, alike.pattern_id)
    if pattern.keyed and cause.fingerprint.key:
        return None
    alike.matched_at = now()
    tx.put(alike)
    return pattern


def _own_pattern(tx: Reader, cause: RootCause) -> Pattern:
    """A cause that returns after its runs were deleted finds the pattern that its fixes kept alive."""
    if earlier := tx.get(Pattern, stable_id(PATTERN_PREFIX, cause.id)):
        pattern = require_pattern(tx, cause.team, earlier.id)
        if earlier.merged_into or earlier.first_cause_id is None:
            return pattern
    return new_pattern(tx, cause)
