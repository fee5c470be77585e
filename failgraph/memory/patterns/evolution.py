"""Grow sub-categories where a category's patterns fail in the same way."""

from collections import defaultdict
from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np

from failgraph.graph_schema import Category, stable_id
from failgraph.graph_schema.nodes import Pattern, RootCause, Subcategory
from failgraph.memory.embeddings import Vectors
from failgraph.memory.patterns.similarity import gists
from failgraph.memory.patterns.wording import general_title, is_described
from failgraph.memory.stores.protocol import Writer

RELATED = 0.6
_BATCH = 300
"""New patterns are grouped this many at a time, with as many of the latest that have no sub-category."""
_SPEAKERS = 8
"""A sub-category's oldest patterns speak for it, so that its meaning does not drift."""


def evolve_taxonomy(tx: Writer, team: str) -> None:
    """Find sub-categories for the patterns that are new or have changed category. No other pattern moves."""
    waiting: dict[Category, list[Pattern]] = defaultdict(list)
    for pattern in sorted(tx.find(Pattern, team=team, classified=False), key=lambda one: one.created_at):
        waiting[pattern.category].append(pattern)
    for category, patterns in waiting.items():
        for start in range(0, len(patterns), _BATCH):
            _classify(tx, team, category, patterns[start : start + _BATCH])


def _classify(tx: Writer, team: str, category: Category, new: Sequence[Pattern]) -> None:
    groups: dict[str | None, list[Pattern]] = defaultdict(list)
    for pattern in sorted(tx.find(Pattern, team=team, category=category), key=lambda one: one.created_at):
        if pattern.classified and pattern.first_cause_id and not pattern.merged_into:
            groups[pattern.subcategory_id].append(pattern)
    loose = [*groups.pop(None, [])[-_BATCH:], *(pattern for pattern in new if pattern.first_cause_id)]
    speakers = {group: members[:_SPEAKERS] for group, members in groups.items()}
    involved = [*loose, *(pattern for members in speakers.values() for pattern in members)]
    stored = tx.get_many(RootCause, [pattern.first_cause_id or "" for pattern in involved])

    def causes(patterns: Sequence[Pattern]) -> list[RootCause]:
        return [stored[pattern.first_cause_id or ""] for pattern in patterns]

    if loose and speakers:
        fits = [_kinship(causes(loose), causes(members)).mean(axis=1) for members in speakers.values()]
        for pattern, fit in zip(loose, np.stack(fits, axis=1), strict=True):
            if fit.max() >= RELATED:
                pattern.subcategory_id = list(speakers)[fit.argmax()]
    left = [pattern for pattern in loose if pattern.subcategory_id is None]
    for rows in _communities(causes(left)):
        members = [left[row] for row in rows]
        subcategory = _found(tx, team, category, _name(causes(members)))
        for pattern in members:
            pattern.subcategory_id = subcategory.id
    for pattern in new:
        pattern.classified = True
    tx.put(*{pattern.id: pattern for pattern in [*new, *(p for p in loose if p.subcategory_id)]}.values())


def _kinship(rows: Sequence[RootCause], columns: Sequence[RootCause]) -> Vectors:
    """How alike the ways are in which these causes fail, whatever their tools."""
    left, right = (np.array([_mechanism(cause) for cause in side]) for side in (rows, columns))
    both_rules = (left != "")[:, None] & (right != "")[None, :]
    scores = gists(rows) @ gists(columns).T
    return np.where(both_rules, left[:, None] == right[None, :], scores).astype(np.float32)


def _mechanism(cause: RootCause) -> str:
    return "" if is_described(cause.fingerprint) else cause.fingerprint.mechanism


def _communities(causes: Sequence[RootCause]) -> list[list[int]]:
    """The rows of each group of two or more, in the order of their oldest rows."""
    if len(causes) < 2:
        return []
    kinship = _kinship(causes, causes)
    pairs = np.argwhere(np.triu(kinship >= RELATED, 1)).tolist()
    if not pairs:
        return []
    import networkx

    graph = networkx.Graph()
    graph.add_weighted_edges_from((one, other, float(kinship[one, other])) for one, other in pairs)
    communities = networkx.community.louvain_communities(graph, seed=0)
    return sorted(sorted(rows) for rows in communities if len(rows) > 1)


def _name(causes: Sequence[RootCause]) -> str:
    """The title of the most typical cause, as it would read for any tool."""
    return general_title(causes[int(_kinship(causes, causes).sum(axis=1).argmax())])


def _found(tx: Writer, team: str, category: Category, name: str) -> Subcategory:
    earlier = [other for other in tx.find(Subcategory, team=team) if other.category == category]
    code = f"{category.number}{_letters(len(earlier))}"
    subcategory = Subcategory(
        id=subcategory_id(team, code), team=team, category=category, code=code, name=name
    )
    tx.put(subcategory)
    return subcategory


def subcategory_id(team: str, code: str) -> str:
    return stable_id("subcategory", team, code)


def _letters(number: int) -> str:
    """a to z, then aa, ab and so on."""
    rounds, letter = divmod(number, len(ascii_lowercase))
    return (_letters(rounds - 1) if rounds else "") + ascii_lowercase[letter]
