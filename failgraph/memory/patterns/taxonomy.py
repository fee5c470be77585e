"""The tree of categories, sub-categories and patterns, as people read and rename it."""

from collections import defaultdict
from collections.abc import Sequence

from failgraph.graph_schema import Category, NotFound, Record
from failgraph.graph_schema.nodes import Subcategory
from failgraph.memory.patterns.decisions import checked_title
from failgraph.memory.patterns.subcategories import subcategory_id
from failgraph.memory.patterns.summaries import PatternState, PatternSummary, list_patterns
from failgraph.storage.protocol import Reader, Writer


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


def read_taxonomy(tx: Reader, team: str) -> Taxonomy:
    listed = list_patterns(tx, team)
    patterns = sorted(listed.patterns, key=lambda pattern: -pattern.runs)
    return Taxonomy(
        categories=[
            _branch(category, [pattern for pattern in patterns if pattern.category == category])
            for category in Category
        ],
        unexplained=listed.unexplained,
    )


def rename_subcategory(tx: Writer, team: str, code: str, name: str) -> Subcategory:
    subcategory = tx.get(Subcategory, subcategory_id(team, code.strip().lower()))
    if subcategory is None or not subcategory.name:
        raise NotFound(f"no sub-category has the code {code!r}; a code is a number and a letter, such as 3a")
    subcategory.name, subcategory.renamed = checked_title(name, "a sub-category's name"), True
    tx.put(subcategory)
    return subcategory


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
