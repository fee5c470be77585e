"""Grow sub-categories where a category's patterns fail in the same way, and name that way."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from string import ascii_lowercase

from failgraph.graph_schema import Category, stable_id
from failgraph.graph_schema.nodes import Pattern, RootCause, Subcategory
from failgraph.memory.embeddings import Vectors, cosines
from failgraph.memory.patterns.catalogue import begin_change
from failgraph.memory.patterns.terms import in_common, terms
from failgraph.memory.patterns.wording import CODE_NAME, capitalised, gist, is_described
from failgraph.storage.protocol import Reader, Writer

_BATCH = 300
"""New patterns are grouped this many at a time, with as many of the latest that have no sub-category."""
_SPEAKERS = 5
"""A sub-category's oldest patterns speak for it, so that its meaning does not drift."""
_RELATED = 0.6
"""The mean relatedness that a member of a group has with the rest."""

_NO_SUCH_THING = re.compile(
    r"not found|not exist|n't exist|no such|(?:unknown|invalid) (?:\w+[ _])?id\b", re.I
)
_ARTICLE_AND_TOOL = re.compile(r"\b(?:(the same)|the|an?) a tool\b", re.IGNORECASE)


def evolve_taxonomy(tx: Writer, team: str) -> None:
    """Find sub-categories for the patterns that are new or have changed category. None ever leaves one."""
    if not tx.count(Pattern, team=team, classified=False):
        return
    begin_change(tx, team)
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
    scores = _relatedness(_first_causes(tx, patterns), _first_causes(tx, everyone))
    columns = defaultdict(list)
    for column, speaker in enumerate(everyone):
        columns[speaker.subcategory_id].append(column)
    for pattern, row in zip(patterns, scores, strict=True):
        fit, best = max(((row[own].mean(), group) for group, own in columns.items()), key=lambda fit: fit[0])
        if fit >= _RELATED:
            pattern.subcategory_id = best


def _gather(tx: Writer, team: str, category: Category, patterns: Sequence[Pattern]) -> None:
    """Give each close group among these patterns a sub-category."""
    causes = _first_causes(tx, patterns)
    by_name = {one.founding_name: one for one in tx.find(Subcategory, team=team, category=category)}
    for rows in _groups(causes):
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


def _relatedness(rows: Sequence[RootCause], columns: Sequence[RootCause]) -> Vectors:
    """From 0 to 1. Two rules' causes go by their mechanism, and any others by their wording."""
    scores = cosines([cause.gist_vector for cause in rows], [cause.gist_vector for cause in columns])
    left, right = ([(_way(cause), set(terms(gist(cause)))) for cause in side] for side in (rows, columns))
    for row, (way, wording) in enumerate(left):
        for column, (other_way, other_wording) in enumerate(right):
            if way and other_way:
                scores[row, column] = way == other_way
            elif not in_common(wording, other_wording):  # any two sentences about calling a tool are near
                scores[row, column] /= 2
    return scores


def _groups(causes: Sequence[RootCause]) -> list[list[int]]:
    """The rows of each close group of two or more, in the order of their first rows."""
    if len(causes) < 2:
        return []
    scores = _relatedness(causes, causes)
    groups, left = [], list(range(len(causes)))
    while left:
        # The cause with the most relatives gathers them.
        related = scores[left][:, left] >= _RELATED
        centre = related.sum(axis=1).argmax()
        if related[centre].sum() < 2:
            break
        core = _core([row for row, near in zip(left, related[centre], strict=True) if near], scores)
        groups.append(core)
        left = [row for row in left if row not in core]
    return sorted(rows for rows in groups if len(rows) > 1)


def group_name(causes: Sequence[RootCause]) -> str:
    """The shortest title among the more typical causes, as it would read for any tool and any error."""
    titles = [_general_title(cause) for cause in causes]
    closeness = _relatedness(causes, causes).sum(axis=1).round(3)
    typical = closeness >= median(closeness)
    name = min((title for title, is_typical in zip(titles, typical, strict=True) if is_typical), key=len)
    return name if len(set(titles)) == 1 else f"{name}, or similar"


def _general_title(cause: RootCause) -> str:
    title = _without_subject(cause) if _way(cause) else cause.title
    if tool := cause.fingerprint.tool:
        title = re.sub(rf"(?<!\w)`?{re.escape(tool)}`?(?!\w)", "a tool", title)
    title = CODE_NAME.sub("another tool" if "a tool" in title else "a tool", title)
    return capitalised(_ARTICLE_AND_TOOL.sub(lambda found: f"{found[1] or 'a'} tool", title))


def _way(cause: RootCause) -> str:
    """A rule's mechanism. A wrong identifier has its own remedy, so it is set apart from other errors."""
    if is_described(cause.fingerprint):
        return ""
    return cause.fingerprint.mechanism + (" identifier" if _names_nothing(cause) else "")


def _names_nothing(cause: RootCause) -> bool:
    return bool(_NO_SUCH_THING.search(cause.fingerprint.error or ""))


def _without_subject(cause: RootCause) -> str:
    """A rule's title holds its fingerprint's error, either after a colon or as a part of the sentence."""
    subject = cause.fingerprint.error
    if not subject:
        return cause.title
    general, colon, detail = cause.title.partition(": ")
    if colon and subject[:10].lower() in detail.lower():
        return f"{general}: wrong identifier" if _names_nothing(cause) else general
    before, found, after = cause.title.partition(f" {subject}")
    if found and before.endswith((" the", " no")):
        return f"{before} value{after}"
    if found and before.endswith(" as"):
        return before.removesuffix(" as") + after
    return cause.title


def _core(rows: list[int], scores: Vectors) -> list[int]:
    """Drop the loosest member until the rest are close."""
    while len(rows) > 1:
        among = scores[rows][:, rows]
        closeness = (among.sum(axis=1) - among.diagonal()) / (len(rows) - 1)
        if closeness.min() >= _RELATED:
            break
        del rows[closeness.argmin()]
    return rows
