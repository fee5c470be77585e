"""List patterns in the order in which to fix them."""

from collections import defaultdict
from collections.abc import Sequence

from failgraph.graph_schema import Category, InvalidInput, NotFound, Record
from failgraph.graph_schema.nodes import Pattern, RootCause, Subcategory
from failgraph.memory.catalog import require_agent
from failgraph.memory.patterns.summaries import PatternSummary, summarise
from failgraph.memory.patterns.traffic import Traffic
from failgraph.memory.patterns.wording import wording
from failgraph.memory.stores.protocol import Reader


class PatternList(Record):
    patterns: list[PatternSummary]
    """Highest impact first, and muted ones last."""
    runs: int
    """All runs of the agent and release asked for, whatever the other filters."""
    failed: int
    unexplained: int
    """Failed runs with no evidence of a cause. They are in no pattern."""


def list_patterns(
    tx: Reader,
    team: str,
    *,
    agent: str | None = None,
    release: str | None = None,
    category: str | None = None,
    search: str | None = None,
    muted: bool | None = None,
) -> PatternList:
    """The patterns that have runs. `category` is a category's name or number, or a sub-category's code."""
    if agent is not None:
        require_agent(tx, team, agent)
    traffic = Traffic(tx, team, agent)
    tallies = [tally for tally in traffic.tallies if release in (None, tally.release)]
    if release is not None and not tallies and not (agent and release in traffic.releases(agent)):
        raise NotFound(f"no run has the release {release!r}")

    causes = tx.find(RootCause, team=team)
    with_runs = {cause_id for tally in tallies for cause_id in tally.causes}
    patterns = list(tx.get_many(Pattern, {c.pattern_id for c in causes if c.id in with_runs}).values())
    if category is not None:
        patterns = _in_category(tx, team, patterns, category)
    if search:
        patterns = _mentioning(patterns, causes, search)
    patterns = [pattern for pattern in patterns if muted in (None, pattern.muted)]
    summaries = summarise(tx, traffic, patterns, causes, release)
    return PatternList(
        patterns=sorted(summaries, key=_rank),
        runs=sum(tally.runs for tally in tallies),
        failed=sum(tally.failed for tally in tallies),
        unexplained=sum(tally.unexplained for tally in tallies),
    )


def _rank(pattern: PatternSummary) -> tuple[bool, float, bool, int, str]:
    return pattern.muted, -pattern.impact, pattern.state == "gone", -pattern.runs, pattern.id


def _in_category(tx: Reader, team: str, patterns: Sequence[Pattern], typed: str) -> list[Pattern]:
    name = "_".join(typed.lower().replace("-", " ").split())
    for category in Category:
        if name in (category.value, str(category.number)):
            return [pattern for pattern in patterns if pattern.category == category]
    for subcategory in tx.find(Subcategory, team=team):
        if name == subcategory.code:
            return [pattern for pattern in patterns if pattern.subcategory_id == subcategory.id]
    raise InvalidInput(f"{typed!r} is neither a sub-category's code nor one of {', '.join(Category)}")


def _mentioning(patterns: Sequence[Pattern], causes: Sequence[RootCause], search: str) -> list[Pattern]:
    """The patterns that have every word of the search in their id, title or root causes."""
    texts = defaultdict(list, {pattern.id: [pattern.id, pattern.title] for pattern in patterns})
    for cause in causes:
        texts[cause.pattern_id] += [wording(cause), cause.fingerprint.key or "", cause.fingerprint.tool or ""]
    words = search.casefold().split()
    folded = {pattern.id: " ".join(texts[pattern.id]).casefold() for pattern in patterns}
    return [pattern for pattern in patterns if all(word in folded[pattern.id] for word in words)]
