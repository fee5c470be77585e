"""Find a team's patterns and root causes: by id, or in a copy that is read again when one has changed."""

import secrets
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from failgraph.graph_schema import Conflict, Fingerprint, NotFound, stable_id
from failgraph.storage import Reader, VersionedCache, Writer
from failgraph.storage.models import CatalogueStamp, FixNode, GuardRule, Pattern, RootCause

PATTERN_PREFIX = "pat"
CAUSE_PREFIX = "cause"
_SHORTEST_ID = 4
_TEAMS_KEPT = 32


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Shared between threads, so nothing in it may be changed. Its nodes' counts may be out of date."""

    patterns: dict[str, Pattern]
    causes: list[RootCause]

    @cached_property
    def pattern_ids(self) -> dict[str, str]:
        """By the id of each root cause."""
        return {cause.id: cause.pattern_id for cause in self.causes}

    @cached_property
    def members(self) -> dict[str, list[RootCause]]:
        members = defaultdict(list)
        for cause in self.causes:
            members[cause.pattern_id].append(cause)
        return dict(members)


_copies = VersionedCache[Catalogue](_TEAMS_KEPT)


def read_catalogue(tx: Reader, team: str) -> Catalogue:
    """A stamp is random, so a copy is never taken for that of another store."""
    node = tx.get(CatalogueStamp, stable_id("catalogue", team))
    if node and (kept := _copies.get(team, node.stamp)):
        return kept
    causes = tx.find(RootCause, team=team)
    catalogue = Catalogue({pattern.id: pattern for pattern in tx.find(Pattern, team=team)}, causes)
    if node and not isinstance(tx, Writer):  # whose nodes may yet be changed in place
        _copies.put(team, node.stamp, catalogue)
    return catalogue


def begin_change(tx: Writer, team: str) -> None:
    """Call it before any change to a team's patterns or root causes, other than to their counts."""
    tx.put(CatalogueStamp(id=stable_id("catalogue", team), team=team, stamp=secrets.token_hex(8)))


def cause_id_for(team: str, fingerprint: Fingerprint) -> str:
    return stable_id(CAUSE_PREFIX, team, fingerprint.key or fingerprint.model_dump())


def causes_of(tx: Reader, pattern: Pattern) -> list[RootCause]:
    """Oldest first."""
    return sorted(tx.find(RootCause, pattern_id=pattern.id), key=lambda cause: cause.created_at)


def require_pattern(tx: Reader, team: str, pattern_id: str) -> Pattern:
    """The team's pattern with this id or this start of an id, or the one that it was merged into."""
    pattern = tx.get(Pattern, pattern_id)
    if pattern is None or pattern.team != team:
        patterns = {other.id: other for other in tx.find(Pattern, team=team)}
        completed = complete_id(pattern_id, PATTERN_PREFIX, patterns)
        if completed is None:
            raise NotFound(f"no pattern has the id {pattern_id!r}")
        pattern = patterns[completed]
    while pattern.merged_into:
        pattern = tx.get(Pattern, pattern.merged_into)
        assert pattern is not None, "a pattern is deleted together with those merged into it"
    return pattern


def is_watched(tx: Reader, team: str, pattern_id: str) -> bool:
    """Whether a fix or a mute rests on it, so that its like must not slip away under another name."""
    pattern = require_pattern(tx, team, pattern_id)
    return pattern.muted or tx.count(FixNode, pattern_id=pattern.id) > 0


def is_claimed(tx: Reader, pattern: Pattern) -> bool:
    """Whether a person has named, muted, shared, fixed or guarded it."""
    decided = pattern.renamed or pattern.muted or pattern.shared
    return decided or any(tx.count(kind, pattern_id=pattern.id) for kind in (FixNode, GuardRule))


def complete_id(typed: str, prefix: str, ids: Iterable[str]) -> str | None:
    """The only one of `ids` that starts as `typed` does, with or without the prefix."""
    digits = typed.strip().removeprefix(f"{prefix}_")
    if len(digits) < _SHORTEST_ID:
        return None
    fitting = [whole for whole in ids if whole.startswith(f"{prefix}_{digits}")]
    if len(fitting) > 1:
        raise Conflict(f"{typed!r} could be {fitting[0]} or {fitting[1]}; give more of the id")
    return fitting[0] if fitting else None


def patterns_of_causes(tx: Reader, cause_ids: Iterable[str]) -> dict[str, Pattern]:
    """The pattern of each root cause that exists, by the cause's id."""
    causes = tx.get_many(RootCause, cause_ids)
    patterns = tx.get_many(Pattern, {cause.pattern_id for cause in causes.values()})
    return {cause.id: patterns[cause.pattern_id] for cause in causes.values()}
