"""Summarise patterns and list them in the order in which to fix them, without reading a run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache, partial
from typing import Literal

from failgraph.graph_schema import Category, InvalidInput, NotFound, Record
from failgraph.graph_schema.verdicts import Certainty
from failgraph.memory.agents import require_agent
from failgraph.memory.order import release_order
from failgraph.memory.patterns.impact import PatternCounts, count_patterns
from failgraph.memory.patterns.wording import text_to_share
from failgraph.storage import Reader
from failgraph.storage.models import Pattern, Release, RootCause, Subcategory
from failgraph.storage.selection import Selection

PatternState = Literal["active", "gone", "muted"]

TREND_RELEASES = 12


class ReleaseCount(Record):
    agent: str
    release: str | None
    runs: int
    """The pattern's runs."""
    total: int
    """All runs of the release."""


class PatternFacts(Record):
    """What every view says of a pattern. Another team sees no runs, agents or releases of it."""

    title: str
    key: str | None
    """The oldest caller's key among its root causes."""
    root_cause: str
    """The description of its most frequent root cause, of those that explain if any does."""
    mechanism: str | None = None
    certainty: Certainty = "explained"
    """What most of its diagnoses know. Only an `explained` pattern has a cause, and may have a fix."""
    explained: bool = True
    """Whether its certainty is `explained`."""
    suggested_fix: str | None
    category: Category
    runs: int
    agents: list[str]
    """The agents that have shown it, most runs first."""
    first_release: str | None = None
    """Like `last_release`, a release of the first of `agents`."""
    last_release: str | None = None
    muted: bool


class PatternOutline(PatternFacts):
    id: str
    shared: bool


class PatternSummary(PatternOutline):
    subcategory_code: str | None
    subcategory_name: str | None
    rate: float
    """Its runs over all runs of the agents that have shown it, without those of candidates."""
    impact: float
    """The share of runs that it is expected to fail now, judging mostly by each agent's latest release."""
    last_seen: datetime | None
    state: PatternState
    """`gone` once later runs with an outcome have been enough to show it."""
    active_in: list[str]
    """The agents from which it is not gone."""
    trend: list[ReleaseCount]
    """The latest releases of each of `agents`, oldest first."""


class PatternList(Record):
    patterns: list[PatternSummary]
    """Highest impact first, and muted ones last."""
    total: int
    runs: int
    """All runs of the agent and release asked for, whatever the other filters."""
    failed: int
    unexplained: int
    """Failed runs with no evidence of a cause. They are in no pattern."""


def list_patterns(
    tx: Reader,
    team: str,
    within: Selection | None = None,
    *,
    category: str | None = None,
    search: str | None = None,
    state: PatternState | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> PatternList:
    """The patterns that have runs. `category` is a category's name or number, or a sub-category's code."""
    within = within or Selection(team, {})
    agent, release = within.filters.get("agent"), within.filters.get("release")
    if agent is not None:
        require_agent(tx, team, agent)
    counts = count_patterns(tx, within.without("release"))  # the trend runs over the others too
    tallies = [tally for tally in counts.tallies if release in (None, tally.release)]
    if release and not any(agent in (None, one.agent) for one in tx.find(Release, team=team, name=release)):
        raise NotFound(f"no run has the release {release!r}")
    patterns = [counts.catalogue.patterns[pattern_id] for pattern_id in counts.impacts(release)]
    if category is not None:
        patterns = _in_category(tx, team, patterns, category)
    if search:
        patterns = _mentioning(tx, team, counts, patterns, search)
    if state:
        patterns = [pattern for pattern in patterns if _state(counts, pattern) == state]
    page = tx.get_many(Pattern, [pattern.id for pattern in patterns[offset:][:limit]])
    return PatternList(
        patterns=summarise(tx, counts, [*page.values()], release),
        total=len(patterns),
        runs=sum(tally.runs for tally in tallies),
        failed=sum(tally.failed for tally in tallies),
        unexplained=sum(tally.unexplained for tally in tallies),
    )


def outline_patterns(tx: Reader, team: str, pattern_ids: Iterable[str]) -> dict[str, PatternOutline]:
    """By id, as `team` may see them."""
    found = tx.get_many(Pattern, pattern_ids).values()
    patterns = [one for one in found if not one.merged_into and (one.team == team or one.shared)]
    members, order = _members(tx, patterns), cache(partial(release_order, tx, team))
    runs = Counter({cause.id: cause.total_runs for causes in members.values() for cause in causes})
    outlines = {pattern.id: _outline(pattern, members[pattern.id], runs) for pattern in patterns}
    for pattern in patterns:
        outline, causes = outlines[pattern.id], members[pattern.id]
        if pattern.team != team:
            outline.title = outline.root_cause = text_to_share(pattern, causes)
            outline.key = outline.mechanism = outline.suggested_fix = None
            outline.runs, outline.agents, outline.muted = 0, [], False
        elif outline.agents:
            agent = outline.agents[0]
            names = {name for cause in causes for name in cause.runs.get(agent, ()) if name}
            seen = [name for name in (order(agent) if len(names) > 1 else names) if name in names]
            outline.first_release, outline.last_release = (seen[0], seen[-1]) if seen else (None, None)
    return outlines


def summarise(
    tx: Reader, counts: PatternCounts, patterns: Sequence[Pattern], release: str | None = None
) -> list[PatternSummary]:
    """With `release`, the runs, rate and impact are those of that release alone."""
    subcategories = tx.get_many(Subcategory, {p.subcategory_id for p in patterns if p.subcategory_id})
    members, impacts, agent_runs = _members(tx, patterns), counts.impacts(release), counts.agent_runs(release)
    latest: dict[tuple[str, str | None], datetime] = {}
    for tally in sorted(counts.tallies, key=lambda tally: tally.last_seen):
        latest[tally.agent, tally.release] = tally.last_seen
    summaries = []
    for pattern in patterns:
        seen, causes = counts.seen.get(pattern.id, Counter()), members[pattern.id]
        outline = _outline(pattern, causes, counts.cause_runs(release))
        subcategory = subcategories.get(pattern.subcategory_id or "")
        outline.runs = counts.pattern_runs(pattern.id, release)
        outline.agents = agents = [agent for agent in outline.agents if agent in counts.timelines]
        timeline = counts.timelines[agents[0]] if agents else []
        if named := [name for agent, name in timeline if name and (agent, name) in seen]:
            outline.first_release, outline.last_release = named[0], named[-1]
        rated = sum(runs for place, runs in seen.items() if counts.is_rated(place, release))
        # The causes' time covers other agents, and the tallies' covers other causes.
        times = [cause.last_seen for cause in causes], [latest[place] for place in seen]
        summaries.append(
            PatternSummary(
                **dict(outline),
                subcategory_code=subcategory.code if subcategory else None,
                subcategory_name=subcategory.name if subcategory else None,
                rate=rated / max(1, sum(agent_runs[agent] for agent in agents)),
                impact=impacts.get(pattern.id, 0.0),
                last_seen=min(map(max, times)) if all(times) else None,
                state=_state(counts, pattern),
                active_in=counts.active_in.get(pattern.id, []),
                trend=[
                    ReleaseCount(agent=agent, release=place[1], runs=seen[place], total=counts.runs[place])
                    for agent in agents
                    for place in counts.timelines[agent][-TREND_RELEASES:]
                ],
            )
        )
    return summaries


def _members(tx: Reader, patterns: Sequence[Pattern]) -> dict[str, list[RootCause]]:
    """Each one's root causes, oldest first."""
    members = defaultdict(list)
    causes = tx.find(RootCause, pattern_id=[pattern.id for pattern in patterns]) if patterns else []
    for cause in sorted(causes, key=lambda cause: cause.created_at):
        members[cause.pattern_id].append(cause)
    return members


def _outline(pattern: Pattern, causes: Sequence[RootCause], shown: Counter[str]) -> PatternOutline:
    """`shown` counts the runs in question by root cause, so that no other agent's words stand for them."""
    # One diagnosis explains a pattern, whose commonest symptom must not then pass for its cause.
    commonest = sorted(
        [cause for cause in causes if shown[cause.id]] or causes,
        key=lambda cause: (cause.votes.certainty != "explained", -shown[cause.id]),
    )
    runs: Counter[str] = Counter()
    for cause in causes:
        runs.update({agent: sum(releases.values()) for agent, releases in cause.runs.items()})
    explained = pattern.votes.certainty == "explained"
    return PatternOutline(
        id=pattern.id,
        title=pattern.title,
        key=next((cause.fingerprint.key for cause in causes if cause.fingerprint.key), None),
        root_cause=pattern.summary or (commonest[0].description if commonest else pattern.title),
        mechanism=next((cause.mechanism for cause in commonest if cause.mechanism), None),
        certainty=pattern.votes.certainty,
        explained=explained,
        suggested_fix=next((c.suggested_fix for c in commonest if c.suggested_fix and explained), None),
        category=pattern.category,
        runs=runs.total(),
        agents=sorted(+runs, key=lambda agent: (-runs[agent], agent)),
        muted=pattern.muted,
        shared=pattern.shared,
    )


def _state(counts: PatternCounts, pattern: Pattern) -> PatternState:
    return "muted" if pattern.muted else "active" if counts.active_in.get(pattern.id) else "gone"


def _in_category(tx: Reader, team: str, patterns: Sequence[Pattern], typed: str) -> list[Pattern]:
    if category := Category.named(typed):
        return [pattern for pattern in patterns if pattern.category == category]
    for subcategory in tx.find(Subcategory, team=team, code=typed.strip().lower()):
        return [pattern for pattern in patterns if pattern.subcategory_id == subcategory.id]
    raise InvalidInput(f"{typed!r} is neither a sub-category's code nor one of {', '.join(Category)}")


def _mentioning(
    tx: Reader, team: str, counts: PatternCounts, patterns: Sequence[Pattern], search: str
) -> list[Pattern]:
    """Those that have every word of the search in their id, title, root causes, category or agents."""
    subcategories: dict[str | None, str] = {one.id: one.name for one in tx.find(Subcategory, team=team)}
    words = search.casefold().split()

    def text_of(pattern: Pattern) -> str:
        parts = [pattern.id, pattern.title, pattern.summary, pattern.category.label, pattern.category.value]
        parts += [subcategories.get(pattern.subcategory_id), *(agent for agent, _ in counts.seen[pattern.id])]
        for cause in counts.catalogue.members[pattern.id]:
            parts += [cause.title, cause.description, cause.mechanism]
            parts += [cause.fingerprint.key, cause.fingerprint.tool, cause.fingerprint.error]
        return " ".join(filter(None, parts)).casefold()

    texts = {pattern.id: text_of(pattern) for pattern in patterns}
    return [pattern for pattern in patterns if all(word in texts[pattern.id] for word in words)]
