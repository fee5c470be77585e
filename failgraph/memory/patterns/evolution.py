"""Grow sub-categories where a category's patterns fail in the same way."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from string import ascii_lowercase

import numpy as np

from failgraph.graph_schema import Category, stable_id
from failgraph.graph_schema.nodes import Pattern, RootCause, Subcategory
from failgraph.memory.patterns.kinship import RELATED, communities, group_name, kinship
from failgraph.memory.stores.protocol import Reader, Writer

_BATCH = 300
"""New patterns are grouped this many at a time, with as many of the latest that have no sub-category."""
_SPEAKERS = 5
"""A sub-category's oldest patterns speak for it, so that its meaning does not drift."""


def evolve_taxonomy(tx: Writer, team: str) -> None:
    """Find sub-categories for the patterns that are new or have changed category. None ever leaves one."""
    waiting: dict[Category, list[Pattern]] = defaultdict(list)
    for pattern in _oldest_first(tx.find(Pattern, team=team, classified=False)):
        waiting[pattern.category].append(pattern)
    for category, patterns in waiting.items():
        for start in range(0, len(patterns), _BATCH):
            _classify(tx, team, category, patterns[start : start + _BATCH])


def subcategory_id(team: str, code: str) -> str:
    return stable_id("subcategory", team, code)


def _classify(tx: Writer, team: str, category: Category, batch: Sequence[Pattern]) -> None:
    members: dict[str, list[Pattern]] = defaultdict(list)
    for pattern in _oldest_first(tx.find(Pattern, team=team, category=category)):
        if pattern.classified and pattern.first_cause_id and not pattern.merged_into:
            members[pattern.subcategory_id or ""].append(pattern)
    earlier = members.pop("", [])[-_BATCH:]
    new = [pattern for pattern in batch if pattern.first_cause_id and not pattern.subcategory_id]
    if new and members:
        _join(tx, new, {group: patterns[:_SPEAKERS] for group, patterns in members.items()})
    if left := [pattern for pattern in new if not pattern.subcategory_id]:
        _gather(tx, team, category, [*earlier, *left])
    for pattern in batch:
        pattern.classified = True
    tx.put(*batch)


def _join(tx: Reader, patterns: Sequence[Pattern], speakers: Mapping[str, Sequence[Pattern]]) -> None:
    """Put each pattern in the sub-category that it fits best, if it fits one."""
    everyone = [speaker for group in speakers.values() for speaker in group]
    scores = kinship(_first_causes(tx, patterns), _first_causes(tx, everyone))
    ends = np.cumsum([len(group) for group in speakers.values()])
    fits = np.stack([block.mean(axis=1) for block in np.split(scores, ends[:-1], axis=1)], axis=1)
    subcategory_ids = list(speakers)
    for pattern, fit in zip(patterns, fits, strict=True):
        if fit.max() >= RELATED:
            pattern.subcategory_id = subcategory_ids[fit.argmax()]


def _gather(tx: Writer, team: str, category: Category, patterns: Sequence[Pattern]) -> None:
    """Give each community among these patterns a sub-category."""
    causes = _first_causes(tx, patterns)
    by_name = {one.founding_name: one for one in tx.find(Subcategory, team=team, category=category)}
    for rows in communities(causes):
        name = group_name([causes[row] for row in rows])
        if name not in by_name:
            code = f"{category.number}{_letters(tx.count(Subcategory, team=team, category=category))}"
            by_name[name] = Subcategory(
                id=subcategory_id(team, code),
                team=team,
                category=category,
                code=code,
                name=name,
                founding_name=name,
            )
            tx.put(by_name[name])
        for row in rows:
            patterns[row].subcategory_id = by_name[name].id
            tx.put(patterns[row])


def _first_causes(tx: Reader, patterns: Sequence[Pattern]) -> list[RootCause]:
    cause_ids = [pattern.first_cause_id or "" for pattern in patterns]
    causes = tx.get_many(RootCause, cause_ids)
    return [causes[cause_id] for cause_id in cause_ids]


def _oldest_first(patterns: Sequence[Pattern]) -> list[Pattern]:
    return sorted(patterns, key=lambda pattern: pattern.created_at)


def _letters(number: int) -> str:
    """a to z, then aa, ab and so on."""
    rounds, letter = divmod(number, len(ascii_lowercase))
    return (_letters(rounds - 1) if rounds else "") + ascii_lowercase[letter]
