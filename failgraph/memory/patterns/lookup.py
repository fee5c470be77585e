"""Find patterns by their ids and by their root causes."""

from collections.abc import Iterable

from failgraph.graph_schema import Conflict, Fingerprint, NotFound, stable_id
from failgraph.storage import Reader
from failgraph.storage.models import FixNode, GuardRule, Pattern, RootCause

PATTERN_PREFIX = "pat"
CAUSE_PREFIX = "cause"
_SHORTEST_ID = 4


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
