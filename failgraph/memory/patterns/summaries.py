"""Summarise patterns from the tallies, without reading a run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

from failgraph.graph_schema import Category, Record
from failgraph.graph_schema.nodes import Pattern, RootCause, Subcategory
from failgraph.memory.patterns.impact import Share, current_rate, is_gone
from failgraph.memory.patterns.traffic import Place, Sightings, Traffic
from failgraph.memory.stores.protocol import Reader

PatternState = Literal["active", "gone", "muted"]

TREND_RELEASES = 12


class ReleaseCount(Record):
    agent: str
    release: str | None
    runs: int
    """The pattern's runs."""
    total: int
    """All runs of the release."""


class PatternSummary(Record):
    id: str
    title: str
    key: str | None
    """The oldest caller's key among its root causes."""
    root_cause: str
    """The description of its most frequent root cause."""
    suggested_fix: str | None
    category: Category
    subcategory_code: str | None
    subcategory_name: str | None
    runs: int
    rate: float
    """Its runs over all runs of the agents that have shown it."""
    impact: float
    """The share of runs that it is expected to fail now, judging mostly by each agent's latest release."""
    agents: list[str]
    """The agents that have shown it, most runs first."""
    first_release: str | None
    """Like `last_release`, a release of the first of `agents`."""
    last_release: str | None
    last_seen: datetime | None
    muted: bool
    shared: bool
    state: PatternState
    """`gone` once later releases have had enough runs without it."""
    trend: list[ReleaseCount]
    """The latest releases of each of `agents`, oldest first."""


def summarise_patterns(tx: Reader, team: str, pattern_ids: Iterable[str]) -> dict[str, PatternSummary]:
    """By id. Ids that the team has no pattern for are left out."""
    found = tx.get_many(Pattern, pattern_ids).values()
    patterns = [pattern for pattern in found if pattern.team == team and not pattern.merged_into]
    if not patterns:
        return {}
    causes = tx.find(RootCause, pattern_id=[pattern.id for pattern in patterns])
    return {summary.id: summary for summary in summarise(tx, Traffic(tx, team), patterns, causes)}


def summarise(
    tx: Reader,
    traffic: Traffic,
    patterns: Sequence[Pattern],
    causes: Sequence[RootCause],
    release: str | None = None,
) -> list[PatternSummary]:
    """With `release`, the runs, rate and impact are those of that release alone."""
    subcategories = tx.get_many(Subcategory, {p.subcategory_id for p in patterns if p.subcategory_id})
    sightings = traffic.sightings(causes)
    members: dict[str, list[RootCause]] = defaultdict(list)
    for cause in sorted(causes, key=lambda cause: cause.created_at):
        members[cause.pattern_id].append(cause)
    scope = [place for place in traffic.runs if release is None or place[1] == release]
    agent_runs: Counter[str] = Counter()
    for place in scope:
        agent_runs[place[0]] += traffic.runs[place]

    summaries = []
    for pattern in patterns:
        seen, own = sightings[pattern.id], members[pattern.id]
        commonest = sorted(own, key=lambda cause: -seen.by_cause[cause.id])
        subcategory = subcategories.get(pattern.subcategory_id or "")
        agents = _agents(seen)
        releases = [
            place[1] for agent in agents[:1] for place in traffic.timeline(agent) if seen.by_place[place]
        ]
        named = [name for name in releases if name]
        runs = sum(count for place, count in seen.by_place.items() if release in (None, place[1]))
        histories = {agent: _history(traffic, seen, traffic.timeline(agent)) for agent in agents}
        live = [agent for agent in agents if not is_gone(histories[agent])]
        expected = sum(current_rate(histories[agent]) * agent_runs[agent] for agent in live)
        summaries.append(
            PatternSummary(
                id=pattern.id,
                title=pattern.title,
                key=next((cause.fingerprint.key for cause in own if cause.fingerprint.key), None),
                root_cause=commonest[0].description if commonest else pattern.title,
                suggested_fix=next((cause.suggested_fix for cause in commonest if cause.suggested_fix), None),
                category=pattern.category,
                subcategory_code=subcategory.code if subcategory else None,
                subcategory_name=subcategory.name if subcategory else None,
                runs=runs,
                rate=runs / max(1, sum(agent_runs[agent] for agent in agents)),
                impact=(expected if release is None else runs) / max(1, agent_runs.total()),
                agents=agents,
                first_release=named[0] if named else None,
                last_release=named[-1] if named else None,
                last_seen=seen.last_seen,
                muted=pattern.muted,
                shared=pattern.shared,
                state="muted" if pattern.muted else "active" if live else "gone",
                trend=_trend(traffic, seen, agents),
            )
        )
    return summaries


def _agents(seen: Sightings) -> list[str]:
    runs: Counter[str] = Counter()
    for (agent, _), count in seen.by_place.items():
        runs[agent] += count
    return sorted(runs, key=lambda agent: (-runs[agent], agent))


def _history(traffic: Traffic, seen: Sightings, places: Sequence[Place]) -> list[Share]:
    """A run that waits for its diagnosis is no evidence that the pattern is absent."""
    return [
        Share(seen.by_place[place], max(seen.by_place[place], traffic.runs[place] - traffic.pending[place]))
        for place in places
    ]


def _trend(traffic: Traffic, seen: Sightings, agents: Sequence[str]) -> list[ReleaseCount]:
    return [
        ReleaseCount(agent=agent, release=place[1], runs=seen.by_place[place], total=traffic.runs[place])
        for agent in agents
        for place in traffic.timeline(agent)[-TREND_RELEASES:]
    ]
