"""An agent over time: its releases side by side, and its failure rate by day."""

from collections import Counter
from datetime import date, timedelta

from pydantic import Field

from failgraph.graph_schema import Category, Record, now
from failgraph.graph_schema.nodes import ConfigDiff, DayTally
from failgraph.memory.catalog import require_agent
from failgraph.releases.configs import Setups
from failgraph.releases.counts import Counts, Pool
from failgraph.releases.history import History, load_history, summed
from failgraph.releases.rates import Rate
from failgraph.storage.protocol import Above, Reader


class ReleaseTotals(Record):
    name: str
    runs: int
    failed: int
    pending: int
    unexplained: int
    failure_rate: float | None
    """Of the failures seen. None when the release has no runs, or only failures were sent."""
    failures: Rate | None
    """The same with its coverage, estimate and interval."""


class ReleaseSummary(ReleaseTotals):
    models: list[str]
    environments: list[str]
    accepted: bool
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
    tx: Reader, team: str, agent: str, *, days: int, environment: str | None = None
) -> Overview:
    """So many days up to the agent's last one with runs."""
    require_agent(tx, team, agent)
    last = tx.find(DayTally, team=team, agent=agent, order_by="day", descending=True, limit=1)
    before = (date.fromisoformat(last[0].day) if last else now().date()) - timedelta(days=days)
    found = tx.find(DayTally, team=team, agent=agent, day=Above(before.isoformat()), order_by="day")
    by_day: dict[str, list[DayTally]] = {}
    for tally in found:
        if tally.runs and environment in (None, tally.environment):
            by_day.setdefault(tally.day, []).append(tally)
    counted = [summed(day, tallies, {}) for day, tallies in by_day.items()]
    has_rates = any(day.has_rates for day in counted)
    return Overview(
        agent=agent,
        environment=environment,
        environments=sorted({tally.environment for tally in found if tally.environment}),
        total=_period(counted, has_rates) if counted else None,
        days=[_period([day], has_rates) for day in counted],
    )


def _period(days: list[Counts], has_rates: bool) -> Period:
    pool = Pool(days)
    rate = pool.rate()
    if not has_rates:
        rate = rate.model_copy(update={"estimate": None, "interval": [0.0, 1.0]})
    start = date.fromisoformat(days[0].release)
    return Period(
        start=start, runs=pool.runs, confirmed=pool.failed, inferred=rate.inferred, failure_rate=rate
    )


def _whole_history(tx: Reader, team: str, agent: str, environment: str | None) -> History:
    history = load_history(tx, team, agent, window=None)
    return history.within(environment) if environment else history


def list_releases(tx: Reader, team: str, agent: str, environment: str | None = None) -> list[ReleaseSummary]:
    """Oldest first."""
    history = _whole_history(tx, team, agent, environment)
    setups = Setups(tx, history.releases)
    return [
        ReleaseSummary(
            **dict(_totals(counts)),
            models=sorted(setups.of(counts.tallies).models),
            environments=sorted({tally.environment for tally in counts.tallies if tally.environment}),
            accepted=history.is_accepted(counts.release),
            changes=setups.between(history.previous(counts.release), counts),
        )
        for counts in history.releases
    ]


def release_trends(tx: Reader, team: str, agent: str, environment: str | None = None) -> Trends:
    history = _whole_history(tx, team, agent, environment)
    totals = Counter({fix.pattern_id: 0 for fix in history.fixes})
    for counts in history.releases:
        totals.update(counts.patterns)
    rows = []
    for pattern_id in sorted(totals, key=lambda pattern_id: (-totals[pattern_id], pattern_id)):
        pattern = history.patterns[pattern_id]
        runs = [counts.patterns.get(pattern_id, 0) for counts in history.releases]
        rows.append(
            PatternTrend(
                pattern_id=pattern_id,
                key=history.key_of(pattern_id),
                title=pattern.title,
                category=pattern.category,
                muted=pattern.muted,
                runs=runs,
                rates=list(map(_share, runs, history.releases)),
                fixed_in=list(dict.fromkeys(fix.release for fix in history.fixes_of(pattern_id))),
            )
        )
    return Trends(agent=agent, releases=list(map(_totals, history.releases)), patterns=rows)


def _totals(counts: Counts) -> ReleaseTotals:
    return ReleaseTotals(
        name=counts.release,
        runs=counts.runs,
        failed=counts.failed,
        pending=counts.pending,
        unexplained=counts.unexplained,
        failure_rate=_share(counts.failed, counts),
        failures=Pool([counts]).rate() if counts.has_rates else None,
    )


def _share(count: int, counts: Counts) -> float | None:
    return count / counts.runs if counts.has_rates else None
