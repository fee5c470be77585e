"""An agent over time: its releases side by side, and its failure rate by day."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from pydantic import Field

from failgraph.graph_schema import Category, Record
from failgraph.releases.counts import ALL, Counts, Failures, Rate, pooled
from failgraph.releases.history import ByEnvironment, History
from failgraph.storage.models import ConfigDiff


class ReleaseTotals(Record):
    name: str
    runs: int
    failed: int
    pending: int
    unexplained: int
    failure_rate: float | None
    """Of the failures seen. None when none were and outcomes are missing, or only failures were sent."""
    failures: Rate | None
    """The same with its coverage, estimate and interval."""


class ReleaseSummary(ReleaseTotals):
    models: list[str]
    environments: list[str]
    accepted: bool
    candidate: bool
    changes: ConfigDiff | None
    """How it differs from the release before. None for the first, and for one without runs."""


class PatternTrend(Record):
    pattern_id: str
    key: str | None
    title: str
    category: Category
    muted: bool
    runs: list[int]
    """One for each release, in their order."""
    rates: list[float | None]
    """Of the runs in which it was seen. None where it was not, and too few outcomes could have shown it."""
    fixed_in: list[str] = Field(default_factory=list)
    """The releases that shipped a fix for it."""


class Trends(Record):
    agent: str
    releases: list[ReleaseTotals]
    """Oldest first."""
    patterns: list[PatternTrend]
    """The most common first."""


class Period(Record):
    start: date
    runs: int
    confirmed: int
    """Failures with an outcome."""
    inferred: int
    failure_rate: Rate
    """With its coverage, estimate and interval."""


class Overview(Record):
    agent: str
    environment: str | None
    """None for all of them."""
    environments: list[str]
    total: Period | None
    """None when the agent has no runs."""
    days: list[Period]
    """Oldest first, in UTC. Days without runs are left out."""


def agent_overview(
    agent: str, days: Mapping[date, ByEnvironment], environment: str | None, *, is_whole: bool = False
) -> Overview:
    """With `is_whole`, the runs have a rate even if every one failed."""
    chosen = {
        day: pooled(counts for name, counts in parts.items() if environment in (None, name))
        for day, parts in days.items()
    }
    total = replace(pooled(chosen.values()), is_whole=is_whole)
    # Among days with other runs, one on which every run failed is just a bad day.
    periods = [_period(day, own, total.has_rates) for day, own in chosen.items() if own.runs]
    return Overview(
        agent=agent,
        environment=environment,
        environments=sorted({name for parts in days.values() for name in parts if name}),
        total=_period(periods[0].start, total, is_whole) if periods else None,
        days=periods,
    )


def _period(start: date, counts: Counts, is_whole: bool) -> Period:
    return Period(
        start=start,
        runs=counts.runs,
        confirmed=counts.failed,
        inferred=counts.inferred,
        failure_rate=replace(counts, is_whole=is_whole).rate(),
    )


def list_releases(history: History, environment: str | None = None) -> list[ReleaseSummary]:
    """Oldest first, and then the candidates that have runs."""
    names = [name for name in history.order if name not in history.candidates]
    found: list[ReleaseSummary] = []
    previous = None
    for name in [*names, *(name for name in history.candidates if name in history.releases)]:
        counts = history.counts(name, environment)
        found.append(
            ReleaseSummary(
                **dict(_totals(counts)),
                models=sorted(counts.models),
                environments=sorted(filter(None, counts.environments)),
                accepted=name in history.accepted,
                candidate=name in history.candidates,
                changes=history.changes(previous, counts),
            )
        )
        if counts.runs and name not in history.candidates and name not in history.hotfixes:
            previous = counts
    return found


def release_trends(history: History) -> Trends:
    releases = [history.counts(name) for name in history.order if name not in history.candidates]
    totals = Counter({fix.pattern_id: 0 for fix in history.fixes})
    for counts in releases:
        totals.update(counts.patterns)
    rows = [
        PatternTrend(
            pattern_id=name,
            key=history.key_of(name),
            title=history.patterns[name].title,
            category=history.patterns[name].category,
            muted=name in history.muted,
            runs=[counts.patterns[name] for counts in releases],
            rates=[_seen_share(counts, name) for counts in releases],
            fixed_in=list(dict.fromkeys(fix.release for fix in history.fixes if fix.pattern_id == name)),
        )
        for name in sorted(totals, key=lambda name: (-totals[name], name))
    ]
    return Trends(agent=history.agent, releases=list(map(_totals, releases)), patterns=rows)


def _totals(counts: Counts) -> ReleaseTotals:
    return ReleaseTotals(
        name=counts.name,
        runs=counts.runs,
        failed=counts.seen(),
        pending=counts.pending,
        unexplained=counts.unexplained,
        failure_rate=_seen_share(counts, ALL),
        failures=counts.known_rate(),
    )


def _seen_share(counts: Counts, failures: Failures) -> float | None:
    is_blind = not counts.seen(failures) and not (counts.is_measured and counts.is_settled)
    return counts.seen(failures) / counts.runs if counts.has_rates and not is_blind else None
