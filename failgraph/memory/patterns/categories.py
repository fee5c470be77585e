"""Let the category of a root cause, and of its pattern, follow the diagnoses of their runs."""

from collections import Counter
from collections.abc import Iterable

from failgraph.graph_schema import Category, Verdict, now
from failgraph.graph_schema.nodes import FailureCategory, Pattern, RootCause
from failgraph.graph_schema.nodes.patterns import CategoryVotes
from failgraph.memory.stores.protocol import Writer


def ensure_categories(tx: Writer) -> None:
    stored = tx.get_many(FailureCategory, [category.value for category in Category])
    for category in Category:
        if category.value not in stored:
            tx.put(FailureCategory(id=category.value, name=category.label, number=category.number))


def count_category(tx: Writer, root_cause_id: str, verdict: Verdict, runs: int) -> None:
    """Count a diagnosis of this root cause, or with `runs=-1` take it back."""
    cause = tx.get(RootCause, root_cause_id)
    assert cause is not None, "a root cause is placed before its diagnosis is counted"
    if runs > 0:
        cause.last_seen = now()
    # Memory only repeats what it was told, and an inconclusive verdict has no opinion.
    if verdict.source != "memory" and verdict.category != Category.INCONCLUSIVE:
        pattern = tx.get(Pattern, cause.pattern_id)
        assert pattern is not None, "a root cause is written with its pattern"
        for votes in (cause.votes, pattern.votes):
            voters = votes.people if verdict.source == "person" else votes.judges
            voters[verdict.category] = voters.get(verdict.category, 0) + runs
            if voters[verdict.category] <= 0:
                del voters[verdict.category]
        cause.category = _winner(cause.votes, cause.category)
        follow_votes(pattern)
        tx.put(pattern)
    tx.put(cause)


def pooled_votes(causes: Iterable[RootCause]) -> CategoryVotes:
    people: Counter[Category] = Counter()
    judges: Counter[Category] = Counter()
    for cause in causes:
        people.update(cause.votes.people)
        judges.update(cause.votes.judges)
    return CategoryVotes(people=dict(people), judges=dict(judges))


def follow_votes(pattern: Pattern) -> None:
    winner = _winner(pattern.votes, pattern.category)
    if winner != pattern.category:
        pattern.category, pattern.classified = winner, False
        pattern.subcategory_id = None


def _winner(votes: CategoryVotes, current: Category) -> Category:
    """One person outweighs any number of judges. A tie changes nothing."""
    return max(
        Category,
        key=lambda category: (
            votes.people.get(category, 0),
            votes.judges.get(category, 0),
            category == current,
        ),
    )
