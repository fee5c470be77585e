"""What people decide about patterns: names, mutes, shares, merges and splits."""

from collections.abc import Sequence

from failgraph.graph_schema import Conflict, InvalidInput, NotFound, now, one_line
from failgraph.memory.patterns.catalogue import (
    CAUSE_PREFIX,
    begin_change,
    causes_of,
    complete_id,
    require_pattern,
)
from failgraph.memory.patterns.membership import set_causes
from failgraph.memory.patterns.placement import new_pattern
from failgraph.memory.patterns.wording import NAME_LENGTH, text_to_share, without_identifiers
from failgraph.storage import Writer
from failgraph.storage.models import FixNode, GuardRule, Pattern, RootCause


def update_pattern(
    tx: Writer,
    team: str,
    pattern_id: str,
    *,
    title: str | None = None,
    muted: bool | None = None,
    shared: bool | None = None,
    shared_text: str | None = None,
) -> Pattern:
    """Rename, mute or share a pattern. What is left out stays as it is."""
    begin_change(tx, team)
    pattern = require_pattern(tx, team, pattern_id)
    if title is not None:
        pattern.title, pattern.renamed = checked_title(title, "a pattern's title"), True
    if muted is not None:
        set_muted(tx, pattern, muted)
    if shared_text is not None:
        pattern.shared_text = checked_title(shared_text, "the text to share")
    if shared:
        pattern.shared_text = text_to_share(pattern, causes_of(tx, pattern))
        pattern.shared, pattern.shared_alone = True, None
    elif shared is not None:
        for part in (pattern, *tx.find(Pattern, merged_into=pattern.id)):
            part.shared, part.shared_alone, part.shared_text = False, None, None
            tx.put(part)
    tx.put(pattern)
    return pattern


def name_pattern(tx: Writer, team: str, pattern_id: str, title: str, summary: str) -> bool:
    """Give a pattern the LLM's words, unless a person has named it or it has been merged or deleted."""
    begin_change(tx, team)
    pattern = tx.get(Pattern, pattern_id)
    title = one_line(without_identifiers(title).rstrip("."), NAME_LENGTH)
    if pattern is None or pattern.renamed or pattern.merged_into or not title:
        return False
    pattern.title, pattern.summary = title, without_identifiers(summary) or None
    tx.put(pattern)
    return True


def checked_title(text: str, what: str) -> str:
    name = one_line(text)
    if not 0 < len(name) <= NAME_LENGTH:
        raise InvalidInput(f"{what} needs 1 to {NAME_LENGTH} characters, and this has {len(name):,}")
    return name


def merge_patterns(
    tx: Writer, team: str, pattern_id: str, into: str, reason: str = "A person merged it in."
) -> Pattern:
    """Move a pattern's causes and fixes into another: muted if either was, and shared if both were."""
    begin_change(tx, team)
    source, target = require_pattern(tx, team, pattern_id), require_pattern(tx, team, into)
    if source.id == target.id:
        raise Conflict(f"{pattern_id} and {into} are already the same pattern")
    moving = causes_of(tx, source)
    for cause in moving:
        cause.merged_from, cause.joined_because = cause.merged_from or source.id, reason
    for part in (source, target):
        part.muted_alone, part.shared_alone = _alone(part)
    target.muted |= source.muted
    target.shared &= source.shared
    if source.category == target.category:
        target.subcategory_id = target.subcategory_id or source.subcategory_id
    if source.renamed and not target.renamed:
        target.title, target.renamed = source.title, True
    set_causes(tx, target, sorted([*causes_of(tx, target), *moving], key=lambda cause: cause.created_at))

    aliases = tx.find(Pattern, merged_into=source.id)
    fix_ids = [fix.id for fix in tx.find(FixNode, pattern_id=source.id)]
    fix_ids += [rule.id for rule in tx.find(GuardRule, pattern_id=source.id)]
    _move_fixes(tx, fix_ids, target)
    brought_by_others = {fix_id for alias in aliases for fix_id in alias.merged_fix_ids}
    source.merged_fix_ids = [fix_id for fix_id in fix_ids if fix_id not in brought_by_others]
    source.merged_at, source.subcategory_id, source.classified = now(), None, True
    source.shared = False
    for alias in (source, *aliases):
        alias.merged_into = target.id
        tx.put(alias)
    return target


def split_pattern(tx: Writer, team: str, pattern_id: str, cause_ids: Sequence[str]) -> Pattern:
    """Give these causes a pattern of their own, and return it. Splitting what was merged undoes the merge."""
    begin_change(tx, team)
    pattern = require_pattern(tx, team, pattern_id)
    causes = causes_of(tx, pattern)
    named = {_cause_in(pattern, causes, typed) for typed in cause_ids}
    if not named:
        raise InvalidInput(f"name at least one root cause to split from {pattern.id}")
    if len(named) == len(causes):
        raise InvalidInput(f"these are all the root causes of {pattern.id}; at least one must stay")
    chosen = [cause for cause in causes if cause.id in named]
    others = [cause for cause in causes if cause.id not in named]

    # A person has now said on which side each cause belongs, so each guides later ones.
    for cause in causes:
        cause.anchor = True
    if all(cause.merged_from for cause in others) and not all(cause.merged_from for cause in chosen):
        _part(tx, pattern, leaving=others, staying=chosen)  # the same split, with ids and fixes kept right
        return pattern
    return _part(tx, pattern, leaving=chosen, staying=others)


def may_merge(pattern: Pattern, into: Pattern) -> bool:
    """Whether a merge that no person asked for leaves all that people decided as it is."""
    both = (pattern, into)
    return (
        pattern.id != into.id
        and pattern.muted == into.muted
        and not any(one.kept_apart or one.shared or one.merged_into for one in both)
        and not all(one.renamed for one in both)
        and not all(one.keyed for one in both)
    )


def set_muted(tx: Writer, pattern: Pattern, muted: bool) -> None:
    """What is decided about a merged pattern holds for each of its parts."""
    for part in (pattern, *tx.find(Pattern, merged_into=pattern.id)):
        part.muted, part.muted_alone = muted, None
        tx.put(part)


def _alone(pattern: Pattern) -> tuple[bool, bool]:
    """Whether it would be muted, and shared, had it never been merged."""
    muted, shared = pattern.muted_alone, pattern.shared_alone
    return pattern.muted if muted is None else muted, pattern.shared if shared is None else shared


def _settle(tx: Writer, pattern: Pattern) -> None:
    """After a split, only the parts that it still has decide whether it is muted and shared."""
    pattern.muted_alone, pattern.shared_alone = _alone(pattern)
    muted, shared = zip(*map(_alone, (pattern, *tx.find(Pattern, merged_into=pattern.id))), strict=True)
    pattern.muted, pattern.shared = any(muted), all(shared)
    tx.put(pattern)


def _cause_in(pattern: Pattern, causes: Sequence[RootCause], typed: str) -> str:
    cause_id = complete_id(typed, CAUSE_PREFIX, (cause.id for cause in causes))
    if cause_id is None:
        raise NotFound(f"pattern {pattern.id} has no root cause with the id {typed!r}")
    return cause_id


def _part(tx: Writer, pattern: Pattern, *, leaving: list[RootCause], staying: list[RootCause]) -> Pattern:
    """Patterns that were merged in, and whose causes all leave, go along. The last merged comes back."""
    whole = {cause.merged_from for cause in leaving} - {cause.merged_from for cause in staying}
    aliases = [alias for alias in tx.find(Pattern, merged_into=pattern.id) if alias.id in whole]
    aliases.sort(key=lambda alias: alias.merged_at or alias.created_at)
    fix_ids = [fix_id for alias in aliases for fix_id in alias.merged_fix_ids]
    undoes_a_merge = bool(aliases)

    parted = aliases.pop() if aliases else new_pattern(tx, leaving[0])
    parted.merged_into, parted.merged_at, parted.merged_fix_ids = None, None, []
    parted.classified, parted.kept_apart, pattern.kept_apart = False, True, True
    if parted.renamed and parted.title == pattern.title:
        pattern.renamed, pattern.first_cause_id = False, None  # it only borrowed that title in the merge
    still_merged = {alias.id for alias in aliases}
    for cause in leaving:
        if cause.merged_from not in still_merged:
            cause.merged_from = None
            founder = cause.id == parted.first_cause_id
            cause.joined_because = None if founder else "A person split it off with the others here."
    set_causes(tx, parted, leaving)
    set_causes(tx, pattern, staying)
    for alias in aliases:
        alias.merged_into = parted.id
        tx.put(alias)
    _move_fixes(tx, fix_ids, parted)
    if undoes_a_merge:
        _settle(tx, pattern)
        _settle(tx, parted)
    return parted


def _move_fixes(tx: Writer, fix_ids: Sequence[str], pattern: Pattern) -> None:
    """A guard rule moves as a fix does, together with the fix that enabling it has recorded since."""
    rules = tx.get_many(GuardRule, fix_ids).values()
    fixes = tx.get_many(FixNode, [*fix_ids, *(rule.fix_id for rule in rules if rule.fix_id)]).values()
    moving: list[FixNode | GuardRule] = [*fixes, *rules]
    for fix in moving:
        fix.pattern_id = pattern.id
        tx.put(fix)
