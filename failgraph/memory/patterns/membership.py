"""Keep a pattern in step with the root causes that it holds, and those with the diagnoses of their runs."""

from collections import Counter
from collections.abc import Iterable, Sequence

from failgraph.graph_schema import Category, Verdict, now
from failgraph.memory.agents import ensure_named
from failgraph.memory.patterns.catalogue import begin_change, causes_of
from failgraph.memory.patterns.wording import pattern_title
from failgraph.storage import Reader, Writer
from failgraph.storage.models import (
    DiagnosisNode,
    FailureCategory,
    FixNode,
    GuardRule,
    Pattern,
    ProposalNode,
    RootCause,
    Subcategory,
    Tool,
)
from failgraph.storage.models.patterns import CategoryVotes

_PERSON_VOTES = 3
_DECISIVE_CORRECTIONS = 3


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
    if verdict.source != "memory":  # which only repeats what it was told
        pattern = tx.get(Pattern, cause.pattern_id)
        assert pattern is not None, "a root cause is written with its pattern"
        for votes in (cause.votes, pattern.votes):
            _vote(votes, verdict, runs)
        cause.category = _winner(cause.votes, cause.category)
        _follow_votes(tx, pattern)
        tx.put(pattern)
    tx.put(cause)


def link_tool(tx: Writer, cause: RootCause, called: Iterable[str] = ()) -> None:
    """To the tool in its fingerprint or, failing that, the first that a critical step called."""
    if cause.tool_id is None and (name := cause.fingerprint.tool or next(iter(called), None)):
        begin_change(tx, cause.team)
        cause.tool_id = ensure_named(tx, Tool, cause.team, name).id
        tx.put(cause)


def set_causes(tx: Writer, pattern: Pattern, causes: Sequence[RootCause]) -> None:
    """Save `pattern` with exactly these causes, given oldest first."""
    current = [cause for cause in causes if not cause.superseded] or causes
    if pattern.first_cause_id not in {cause.id for cause in current}:
        pattern.first_cause_id = current[0].id if current else None
        if current:
            current[0].joined_because = None
            pattern.summary, pattern.subcategory_id, pattern.classified = None, None, False
    if current and not (pattern.renamed or pattern.summary):
        pattern.title = pattern_title(sorted(current, key=lambda cause: cause.id != pattern.first_cause_id))
    pattern.keyed = any(cause.fingerprint.key for cause in causes)
    pattern.votes = _pooled(cause.votes for cause in causes)
    _follow_votes(tx, pattern)
    for cause in causes:
        cause.pattern_id = pattern.id
    tx.put(pattern, *causes)


def drop_unused_causes(tx: Writer, team: str, cause_ids: Iterable[str], *, replaced: bool = False) -> None:
    """Delete those of these causes that are unused, and then what is left empty above them.

    Runs that are `replaced` may fail alike again, so their patterns keep what people did with them.
    """
    if not (unused := _unused(tx, team, set(cause_ids))):
        return
    begin_change(tx, team)
    tx.delete(RootCause, [cause.id for cause in unused])
    patterns = tx.get_many(Pattern, {cause.pattern_id for cause in unused}).values()
    subcategory_ids = {pattern.subcategory_id for pattern in patterns if pattern.subcategory_id}
    for pattern in patterns:
        causes = causes_of(tx, pattern)
        is_kept = replaced and (pattern.muted or pattern.renamed)
        kinds = (FixNode, GuardRule, ProposalNode) if replaced else (FixNode, GuardRule)
        if causes or is_kept or any(tx.count(kind, pattern_id=pattern.id) for kind in kinds):
            set_causes(tx, pattern, causes)
        else:
            aliases = tx.find(Pattern, merged_into=pattern.id)
            tx.delete(Pattern, [pattern.id, *(alias.id for alias in aliases)])
    for subcategory in tx.get_many(Subcategory, subcategory_ids).values():
        if not tx.count(Pattern, subcategory_id=subcategory.id):
            subcategory.name, subcategory.renamed = "", False
            tx.put(subcategory)


def forget_agent(tx: Writer, team: str, agent: str) -> None:
    """Take a deleted agent's pruned runs out of the causes' counts, and drop the causes that were its own."""
    causes = tx.find(RootCause, team=team)
    tx.put(*(cause for cause in causes if cause.runs.pop(agent, None) is not None))
    drop_unused_causes(tx, team, [cause.id for cause in causes])


def _unused(tx: Reader, team: str, cause_ids: set[str]) -> list[RootCause]:
    return [
        cause
        for cause in tx.get_many(RootCause, cause_ids).values()
        if cause.team == team
        and not cause.total_runs
        and not tx.find(DiagnosisNode, root_cause_id=cause.id, limit=1)
    ]


def _vote(votes: CategoryVotes, verdict: Verdict, runs: int) -> None:
    votes.likely_steps += runs * (verdict.certainty in ("likely_step", "unknown"))
    votes.symptoms += runs * (verdict.certainty == "symptom")
    if verdict.category != Category.INCONCLUSIVE:
        voters = votes.people if verdict.source == "person" else votes.judges
        voters[verdict.category] = voters.get(verdict.category, 0) + runs
        if voters[verdict.category] <= 0:
            del voters[verdict.category]


def _pooled(all_votes: Iterable[CategoryVotes]) -> CategoryVotes:
    people: Counter[Category] = Counter()
    judges: Counter[Category] = Counter()
    likely_steps = symptoms = 0
    for votes in all_votes:
        people.update(votes.people)
        judges.update(votes.judges)
        likely_steps += votes.likely_steps
        symptoms += votes.symptoms
    return CategoryVotes(
        people=dict(people), judges=dict(judges), likely_steps=likely_steps, symptoms=symptoms
    )


def _follow_votes(tx: Writer, pattern: Pattern) -> None:
    winner = _winner(pattern.votes, pattern.category)
    if winner != pattern.category:
        begin_change(tx, pattern.team)
        pattern.category, pattern.classified, pattern.subcategory_id = winner, False, None


def _winner(votes: CategoryVotes, current: Category) -> Category:
    """One correction speaks of one run, and several that agree speak of them all. A tie changes nothing."""

    def standing(category: Category) -> tuple[int, int, bool]:
        people = votes.people.get(category, 0)
        weight = _PERSON_VOTES * people + votes.judges.get(category, 0)
        return people * (people >= _DECISIVE_CORRECTIONS), weight, category == current

    return max(Category, key=standing)
