"""The tree of categories, sub-categories and patterns. Sub-categories grow where mechanisms are alike."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from string import ascii_lowercase

from failgraph.graph_schema import Category, NotFound, Record, stable_id
from failgraph.memory.embeddings import Vectors, cosines
from failgraph.memory.patterns.catalogue import begin_change
from failgraph.memory.patterns.decisions import checked_title
from failgraph.memory.patterns.summaries import PatternState, PatternSummary, list_patterns
from failgraph.memory.patterns.wording import is_described
from failgraph.storage import Reader, Writer
from failgraph.storage.models import Pattern, RootCause, Subcategory
from failgraph.storage.selection import Selection

RELATED = 0.5
"""From this cosine on, two patterns fail in much the same way."""
_COMPARED = 500
_SPEAKERS = 5
"""A sub-category's oldest patterns speak for it, so that its meaning does not drift."""


class TaxonomyPattern(Record):
    id: str
    title: str
    runs: int
    state: PatternState


class TaxonomySubcategory(Record):
    code: str
    name: str
    runs: int
    pattern_count: int
    patterns: list[TaxonomyPattern]
    """Most runs first."""


class TaxonomyCategory(Record):
    category: Category
    code: str
    name: str
    runs: int
    pattern_count: int
    """Like `runs`, it includes the sub-categories."""
    subcategories: list[TaxonomySubcategory]
    patterns: list[TaxonomyPattern]
    """Those in no sub-category yet."""


class Taxonomy(Record):
    categories: list[TaxonomyCategory]
    """Always all ten, in their fixed order."""
    unexplained: int
    """Failed runs that are in no pattern."""


def read_taxonomy(tx: Reader, team: str, within: Selection | None = None) -> Taxonomy:
    listed = list_patterns(tx, team, within)
    patterns = sorted(listed.patterns, key=lambda pattern: -pattern.runs)
    return Taxonomy(
        categories=[
            _branch(category, [pattern for pattern in patterns if pattern.category == category])
            for category in Category
        ],
        unexplained=listed.unexplained,
    )


def rename_subcategory(tx: Writer, team: str, code: str, name: str) -> Subcategory:
    subcategory = tx.get(Subcategory, _subcategory_id(team, code.strip().lower()))
    if subcategory is None or not subcategory.name:
        raise NotFound(f"no sub-category has the code {code!r}; a code is a number and a letter, such as 3a")
    subcategory.name, subcategory.renamed = checked_title(name, "a sub-category's name"), True
    tx.put(subcategory)
    return subcategory


def evolve_taxonomy(tx: Writer, team: str) -> None:
    """Find sub-categories for the patterns that are new or have changed category. None ever leaves one."""
    if not tx.count(Pattern, team=team, classified=False):
        return
    begin_change(tx, team)
    waiting = tx.find(Pattern, team=team, classified=False)
    for category in {pattern.category for pattern in waiting}:
        found = tx.find(Pattern, team=team, category=category)
        _classify(tx, [one for one in _oldest_first(found) if one.first_cause_id and not one.merged_into])
    for pattern in waiting:
        pattern.classified = True
    tx.put(*waiting)


def relate(tx: Writer, pattern: Pattern, other: Pattern) -> None:
    """Put a pattern in the other's sub-category, which is founded if need be."""
    begin_change(tx, pattern.team)
    if other.subcategory_id is None:
        team, category = other.team, other.category
        code = f"{category.number}{_letters(tx.count(Subcategory, team=team, category=category))}"
        other.subcategory_id = _subcategory_id(team, code)
        tx.put(Subcategory(id=other.subcategory_id, team=team, category=category, code=code, name=""))
    pattern.subcategory_id = other.subcategory_id
    tx.put(pattern, other)
    name_subcategories(tx, [other.subcategory_id])


def name_subcategories(tx: Writer, subcategory_ids: Iterable[str]) -> None:
    """Each after the most typical of its oldest patterns, unless a person named it."""
    for subcategory in tx.get_many(Subcategory, subcategory_ids).values():
        is_member = (Pattern.subcategory_id == subcategory.id) & Pattern.first_cause_id.is_not(None)
        causes = _first_causes(tx, tx.find(Pattern, is_member, order_by="created_at", limit=_SPEAKERS))
        if not subcategory.renamed:
            typical = causes[_relatedness(causes, causes).sum(axis=1).round(3).argmax()] if causes else None
            subcategory.name = (typical.mechanism or f"{typical.title}, or similar") if typical else ""
            tx.put(subcategory)


def _classify(tx: Writer, patterns: Sequence[Pattern]) -> None:
    """Each new one goes with the sub-category, or the pattern that has none, that it fits best."""
    new = [one for one in patterns if not (one.classified or one.subcategory_id)]
    groups: dict[str, list[Pattern]] = defaultdict(list)
    for pattern in patterns:
        if pattern.classified or pattern.subcategory_id:
            groups[pattern.subcategory_id or pattern.id].append(pattern)
    speakers = [members[:_SPEAKERS] for members in groups.values()][-_COMPARED:]
    everyone = [*new, *(pattern for members in speakers for pattern in members)]
    if not new:
        return
    causes, column = _first_causes(tx, everyone), {one.id: place for place, one in enumerate(everyone)}
    for pattern, row in zip(new, _relatedness(causes[: len(new)], causes).tolist(), strict=True):
        fits = [sum(row[column[one.id]] for one in members) / len(members) for members in speakers]
        if fits and max(fits) >= RELATED:
            members = speakers[fits.index(max(fits))]
            relate(tx, pattern, members[0])
            members += [pattern][: _SPEAKERS - len(members)]
        else:
            speakers.append([pattern])


def _relatedness(rows: Sequence[RootCause], columns: Sequence[RootCause]) -> Vectors:
    """What two checks found is alike when they are the same check. Anything else goes by its embedding."""
    scores = cosines([cause.vector for cause in rows], [cause.vector for cause in columns])
    checks = [(place, one) for place, one in enumerate(columns) if not is_described(one.fingerprint)]
    for row, cause in enumerate(rows):
        for place, other in checks if not is_described(cause.fingerprint) else ():
            scores[row, place] = cause.fingerprint.mechanism == other.fingerprint.mechanism
    return scores


def _first_causes(tx: Reader, patterns: Sequence[Pattern]) -> list[RootCause]:
    causes = tx.get_many(RootCause, [pattern.first_cause_id or "" for pattern in patterns])
    return [causes[pattern.first_cause_id or ""] for pattern in patterns]


def _oldest_first(patterns: Sequence[Pattern]) -> list[Pattern]:
    return sorted(patterns, key=lambda pattern: pattern.created_at)


def _subcategory_id(team: str, code: str) -> str:
    return stable_id("subcategory", team, code)


def _letters(number: int) -> str:
    """a to z, then aa, ab and so on."""
    rounds, letter = divmod(number, len(ascii_lowercase))
    return (_letters(rounds - 1) if rounds else "") + ascii_lowercase[letter]


def _branch(category: Category, patterns: Sequence[PatternSummary]) -> TaxonomyCategory:
    leaves: dict[str, list[TaxonomyPattern]] = defaultdict(list)
    for pattern in patterns:
        leaf = TaxonomyPattern(id=pattern.id, title=pattern.title, runs=pattern.runs, state=pattern.state)
        leaves[pattern.subcategory_code or ""].append(leaf)
    names = {p.subcategory_code: p.subcategory_name or "" for p in patterns if p.subcategory_code}
    return TaxonomyCategory(
        category=category,
        code=str(category.number),
        name=category.label,
        runs=sum(pattern.runs for pattern in patterns),
        pattern_count=len(patterns),
        subcategories=[
            TaxonomySubcategory(
                code=code,
                name=names[code],
                runs=sum(leaf.runs for leaf in leaves[code]),
                pattern_count=len(leaves[code]),
                patterns=leaves[code],
            )
            for code in sorted(names, key=lambda code: (len(code), code))
        ],
        patterns=leaves[""],
    )
