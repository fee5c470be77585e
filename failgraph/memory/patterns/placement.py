"""Give each new root cause a pattern, and say why."""

from collections.abc import Iterable, Mapping

from failgraph.graph_schema import Verdict, now, stable_id
from failgraph.graph_schema.nodes import Pattern, RootCause
from failgraph.memory.embeddings import Embedder
from failgraph.memory.patterns.catalogue import begin_change
from failgraph.memory.patterns.lookup import (
    PATTERN_PREFIX,
    cause_id_for,
    causes_of,
    is_watched,
    require_pattern,
)
from failgraph.memory.patterns.membership import ensure_categories, set_causes
from failgraph.memory.patterns.similarity import embed_causes, family, predecessor, same_problem
from failgraph.memory.patterns.wording import describe, without_identifiers
from failgraph.storage.protocol import Reader, Store, Writer

ANCHORS_COMPARED = 500
"""Bounds the work inside the lock. Anchors that keep attracting causes stay among these."""

Drafts = Mapping[str, RootCause]
"""Root causes that are ready to be placed, by their fingerprints."""

_CHOSEN_BY = {"person": "A person put it here.", "llm": "The LLM found it to be this pattern."}


def draft_causes(store: Store, embedder: Embedder, team: str, verdicts: Iterable[Verdict | None]) -> Drafts:
    """The slow part of placing, for before the write. Only causes that are new are embedded."""
    first: dict[str, Verdict] = {}
    for verdict in verdicts:
        if verdict and verdict.fingerprint:
            first.setdefault(cause_id_for(team, verdict.fingerprint), verdict)
    if not first:
        return {}
    with store.read() as tx:
        stored = tx.get_many(RootCause, first)
    drafts = [_draft(team, verdict) for verdict in first.values()]
    embed_causes(embedder, [draft for draft in drafts if draft.id not in stored])
    for draft in drafts:
        if draft.id in stored:  # it may be deleted before the write
            draft.vector, draft.gist_vector = stored[draft.id].vector, stored[draft.id].gist_vector
    return {cause_id_for("", draft.fingerprint): draft for draft in drafts}


def place_cause(tx: Writer, drafts: Drafts, verdict: Verdict, *, pattern_id: str | None = None) -> RootCause:
    """The verdict's root cause. A new one joins `pattern_id`, or a pattern like it, or founds its own."""
    assert verdict.fingerprint is not None, "a failure without evidence has no root cause"
    draft = drafts[cause_id_for("", verdict.fingerprint)]
    chosen = require_pattern(tx, draft.team, pattern_id) if pattern_id else None
    stored = tx.get(RootCause, draft.id)
    if stored and not stored.superseded:
        if stored.outdated and verdict.source == "rules":
            _bring_up_to_date(tx, stored, draft)
        return stored

    begin_change(tx, draft.team)
    ensure_categories(tx)
    cause = stored or draft.model_copy(deep=True)
    left = require_pattern(tx, cause.team, cause.pattern_id) if stored else None
    joined = (chosen, _CHOSEN_BY.get(verdict.source)) if chosen else _similar_pattern(tx, cause)
    pattern, cause.joined_because = joined or (_own_pattern(tx, cause), None)
    cause.anchor = joined is None or verdict.source == "person"
    cause.pattern_id, cause.superseded, cause.merged_from = pattern.id, False, None
    pattern.first_cause_id = pattern.first_cause_id or cause.id
    pattern.keyed |= cause.fingerprint.key is not None
    tx.put(pattern, cause)
    if left:
        set_causes(tx, left, causes_of(tx, left))
    return cause


def new_pattern(tx: Reader, first: RootCause) -> Pattern:
    """An unsaved pattern, with the first free id that derives from its first cause."""
    pattern_id = stable_id(PATTERN_PREFIX, first.id)
    while tx.get(Pattern, pattern_id):
        pattern_id = stable_id(PATTERN_PREFIX, pattern_id)
    return Pattern(id=pattern_id, team=first.team, title=first.title, category=first.category)


def embed_all_causes(store: Store, embedder: Embedder) -> dict[str, RootCause]:
    """Every team's root causes with new vectors, which `save_vectors` then stores."""
    with store.read() as tx:
        causes = tx.find(RootCause)
    embed_causes(embedder, causes)
    return {cause.id: cause for cause in causes}


def save_vectors(tx: Writer, embedded: Mapping[str, RootCause]) -> None:
    """No cause changes its pattern. One that came in between has the old model's vectors, and loses them."""
    causes = tx.find(RootCause)
    for team in {cause.team for cause in causes}:
        begin_change(tx, team)
    for cause in causes:
        new = embedded.get(cause.id)
        cause.vector, cause.gist_vector = (new.vector, new.gist_vector) if new else (b"", b"")
    tx.put(*causes)


def _draft(team: str, verdict: Verdict) -> RootCause:
    assert verdict.fingerprint is not None
    title, description = describe(verdict)
    return RootCause(
        id=cause_id_for(team, verdict.fingerprint),
        team=team,
        pattern_id="",
        fingerprint=verdict.fingerprint,
        title=title,
        description=description,
        category=verdict.category,
        suggested_fix=without_identifiers(verdict.suggested_fix or "") or None,
        family=family(team, verdict.fingerprint),
    )


def _bring_up_to_date(tx: Writer, cause: RootCause, draft: RootCause) -> None:
    """Today's rules still find it, and may put it better."""
    begin_change(tx, cause.team)
    pattern = require_pattern(tx, cause.team, cause.pattern_id)
    if pattern.title == cause.title and not pattern.renamed:
        pattern.title = draft.title
    cause.title, cause.description, cause.suggested_fix = draft.title, draft.description, draft.suggested_fix
    cause.outdated = False
    tx.put(pattern, cause)


def _similar_pattern(tx: Writer, cause: RootCause) -> tuple[Pattern, str] | None:
    anchors = tx.find(
        RootCause,
        family=cause.family,
        anchor=True,
        order_by="matched_at",
        descending=True,
        limit=ANCHORS_COMPARED,
    )
    found = same_problem(cause, [anchor for anchor in anchors if not anchor.superseded])
    if found is None:
        outdated = tx.find(RootCause, team=cause.team, outdated=True, limit=ANCHORS_COMPARED)
        found = predecessor(cause, outdated, lambda old: is_watched(tx, old.team, old.pattern_id))
    if found is None:
        return None
    alike, reason = found
    pattern = require_pattern(tx, cause.team, alike.pattern_id)
    if pattern.keyed and cause.fingerprint.key:
        return None
    alike.matched_at = now()
    tx.put(alike)
    return pattern, reason


def _own_pattern(tx: Reader, cause: RootCause) -> Pattern:
    """A cause that returns after its runs were deleted finds the pattern that its fixes kept alive."""
    if earlier := tx.get(Pattern, stable_id(PATTERN_PREFIX, cause.id)):
        pattern = require_pattern(tx, cause.team, earlier.id)
        if (earlier.merged_into and not cause.superseded) or earlier.first_cause_id is None:
            return pattern
    return new_pattern(tx, cause)
