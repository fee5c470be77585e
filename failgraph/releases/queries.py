"""Read the counts of releases and of days from the store."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, and_, case, func, literal_column, select

from failgraph.memory.agents import require_agent
from failgraph.memory.order import hotfixes, ordered
from failgraph.memory.patterns import read_catalogue
from failgraph.releases.change import TaskChanges, TaskPair
from failgraph.releases.counts import Counts, Trials, pooled
from failgraph.releases.history import MOST_TASKS, ByEnvironment, History
from failgraph.statistics import Moments, Share
from failgraph.storage import Above, Reader
from failgraph.storage.models import (
    AgentConfig,
    AnswerNode,
    DayTally,
    FixNode,
    MonitorNode,
    ReadingNode,
    Release,
    RunNode,
    Tally,
    TaskTally,
)
from failgraph.storage.selection import Selection, shipped
from failgraph.storage.tallies import COST_UNITS

MOST_PAIRS = 200
_TASKS_FOR_REPEATS, _RELEASES_FOR_REPEATS = 25, 20
"""Enough to tell how many trials a task has, for the answers that compare no tasks."""


def read_history(
    tx: Reader,
    team: str,
    agent: str,
    *,
    as_shipped: str | None = None,
    tasks_of: Collection[str] | None = (),
    domain: str | None = None,
) -> History:
    """It reads the tasks of the releases in `tasks_of`, or of all for None.

    A candidate that is named `as_shipped` takes the place that it would have if it shipped now.
    """
    owner = require_agent(tx, team, agent)
    nodes = tx.find(Release, team=team, agent=agent)
    nodes.sort(key=lambda node: (node.candidate, node.first_seen))
    fixes = sorted(tx.find(FixNode, team=team, agent=agent), key=lambda fix: fix.created_at)
    placed = {as_shipped, *(fix.release for fix in fixes)}
    seen = [node for node in nodes if not node.candidate or node.name in placed]
    # A fix may name a release long before it ships, so only runs make one the newest line.
    late = hotfixes([node.name for node in sorted(seen, key=lambda node: node.announced)])
    catalogue = read_catalogue(tx, team)
    history = History(
        team=team,
        agent=agent,
        releases={},
        order=ordered([node.name for node in seen], owner.release_order),
        candidates=[node.name for node in nodes if node.candidate and node.name != as_shipped],
        accepted={node.name for node in nodes if node.accepted_at},
        hotfixes={name: version for name, version in late.items() if name not in owner.release_order},
        fixes=fixes,
        patterns=catalogue.patterns,
        causes=catalogue.members,
        config=cache(lambda config_id: tx.get(AgentConfig, config_id)),
    )
    tallies = [tally for tally in tx.find(Tally, team=team, agent=agent) if tally.runs]
    tallies = [tally for tally in tallies if domain and tally.domain == domain] or tallies
    history.releases = _by_release(tx, team, agent, tallies)
    _read_monitors(tx, history)
    if tx.find(TaskTally, team=team, agent=agent, limit=1):
        limits = dict.fromkeys(["", *history.order[-_RELEASES_FOR_REPEATS:]], _TASKS_FOR_REPEATS)
        limits |= dict.fromkeys(["", *history.order] if tasks_of is None else tasks_of, MOST_TASKS)
        _read_tasks(tx, history, limits, catalogue.pattern_ids)
    return history


def _read_monitors(tx: Reader, history: History) -> None:
    team, agent, groups = history.team, history.agent, (RunNode.release, RunNode.environment)
    history.monitors = tx.find(MonitorNode, MonitorNode.gate != "never", team=team, agent=agent)
    totals = func.count(AnswerNode.id), func.count(AnswerNode.error), func.count().filter(AnswerNode.matched)
    stored = select(*groups, func.count(RunNode.id), *totals).where(
        RunNode.team == team, RunNode.agent == agent
    )
    for monitor in history.monitors:
        own = and_(AnswerNode.run_id == RunNode.id, AnswerNode.monitored, *monitor.answers)
        query = stored.outerjoin_from(RunNode, AnswerNode, own).group_by(*groups)
        for release, environment, runs, answers, errors, matches in tx.execute(query):
            if counts := history.releases.get(release or "", {}).get(environment or ""):
                counts.matches[monitor.id], counts.checked[monitor.id] = matches, answers - errors
                counts.undecided[monitor.id], counts.unchecked[monitor.id] = errors, runs - answers


def count_matches(tx: Reader, monitor: MonitorNode, *groups: Any) -> dict[tuple[Any, ...], Share]:
    """Among the stored runs that it has checked, less those of candidates, by columns of run or answer."""
    query = (
        select(func.count().filter(AnswerNode.matched), func.count(), *groups)
        .join_from(AnswerNode, RunNode, AnswerNode.run_id == RunNode.id)
        .where(*monitor.answers, AnswerNode.monitored, shipped(monitor.team))
        .group_by(*groups)
    )
    return {tuple(group): Share(matches, runs) for matches, runs, *group in tx.execute(query)}


def narrowed(tx: Reader, history: History, selection: Selection) -> History:
    """With the counts of the selected runs alone."""
    releases = _by_release(tx, history.team, history.agent, selection.tallies(tx), selection.where(tx))
    for name, parts in releases.items():
        for environment, counts in parts.items():
            # That all of one user's runs failed does not mean that only failures were sent.
            counts.is_whole = history.counts(name, environment).has_rates
    order = [name for name in history.order if selection.filters.get("release") in (None, name)]
    return replace(history, releases=releases, order=order)


def _by_release(
    tx: Reader, team: str, agent: str, tallies: Iterable[Tally], *chosen: ColumnElement[bool]
) -> dict[str, ByEnvironment]:
    pattern_ids, by_release = read_catalogue(tx, team).pattern_ids, defaultdict(list)
    for tally in tallies:
        by_release[tally.release or ""].append(tally)
    releases = {name: _by_environment(name, own, pattern_ids) for name, own in by_release.items()}
    for release, environment, outcome, runs in tx.execute(_sampled_readings(team, agent).where(*chosen)):
        if counts := releases.get(release or "", {}).get(environment or ""):
            counts.reviews[f"read_{outcome}"] += runs
    return releases


def _sampled_readings(team: str, agent: str, *also_by: Any) -> Any:
    """What the LLM made of the random sample of runs with no outcome. A person's diagnosis outranks it."""
    # No parameter, as PostgreSQL would not see that the expression is the one that it groups by.
    outcome = case((RunNode.inferred_failure, literal_column("'failure'")), else_=ReadingNode.outcome)
    groups = [RunNode.release, RunNode.environment, outcome, *also_by]
    return (
        select(*groups, func.count())
        .join_from(ReadingNode, RunNode, ReadingNode.id == RunNode.id)
        .where(ReadingNode.team == team, ReadingNode.agent == agent, ReadingNode.random)
        .where(RunNode.outcome == "unknown")
        .group_by(*groups)
    )


def _read_tasks(tx: Reader, history: History, limits: dict[str, int], pattern_ids: Mapping[str, str]) -> None:
    """In the order of their hashes, the first tasks are the same random sample in every release."""
    # Columns and not rows, as the gate reads those of every release.
    confirmed = TaskTally.failed - TaskTally.inferred
    query = (
        select(TaskTally.task, TaskTally.environment, TaskTally.passed, confirmed)
        .add_columns(TaskTally.causes, TaskTally.tools)
        .where(TaskTally.team == history.team, TaskTally.agent == history.agent)
        .order_by(TaskTally.task_hash, TaskTally.id)
    )
    for release, limit in limits.items():
        if not (parts := history.releases.get(release)):
            continue
        rows = tx.connection.execute(query.where(TaskTally.release == (release or None)).limit(limit))
        for task, environment, passed, failed, causes, tools in rows:
            patterns: dict[str, int] = {}
            for cause_id, seen in causes.items():
                name = pattern_ids.get(cause_id, "")
                patterns[name] = patterns.get(name, 0) + seen.runs - seen.inferred
            if (counts := parts.get(environment or "")) and (passed or failed):
                counts.tasks[task] = [Trials(passed + failed, failed, patterns, frozenset(tools))]
    earlier: set[str] = set()
    for release in dict.fromkeys([*history.order, *history.candidates]):
        for counts in history.releases.get(release, {}).values():
            counts.is_whole = bool(earlier) and len(earlier & counts.tasks.keys()) >= 0.9 * len(earlier)
            earlier = set(counts.tasks) if counts.has_rates and counts.tasks else earlier


def read_days(
    tx: Reader, team: str, agent: str, after: date, selection: Selection | None = None
) -> dict[date, ByEnvironment]:
    """The days with runs, oldest first, without the runs of candidates."""
    start = datetime.combine(after + timedelta(days=1), time(), UTC)
    named = selection.filters.get("release") if selection else None
    readings = _sampled_readings(team, agent, RunNode.occurred_at)
    readings = readings.where(RunNode.occurred_at >= start, shipped(team, named))
    if selection:
        since = max(start, selection.filters.get("since") or start)
        tallies = replace(selection, filters={**selection.filters, "since": since}).days(tx)
        readings = readings.where(selection.where(tx))
    else:
        tallies = tx.find(DayTally, team=team, agent=agent, day=Above(after.isoformat()), order_by="day")
    pattern_ids, by_day = read_catalogue(tx, team).pattern_ids, defaultdict(list)
    for tally in tallies:
        if tally.runs:
            by_day[tally.day].append(tally)
    days = {date.fromisoformat(day): _by_environment(day, own, pattern_ids) for day, own in by_day.items()}
    for _, environment, outcome, at, runs in tx.execute(readings):
        if counts := days.get(at.astimezone(UTC).date(), {}).get(environment or ""):
            counts.reviews[f"read_{outcome}"] += runs
    return days


def last_day(tx: Reader, team: str, agent: str, selection: Selection | None = None) -> date | None:
    if selection:
        chosen = selection.where(tx), shipped(team, selection.filters.get("release"))
        latest = tx.find(RunNode, *chosen, order_by="occurred_at", descending=True, limit=1)
        return latest[0].occurred_at.astimezone(UTC).date() if latest else None
    found = tx.find(DayTally, team=team, agent=agent, runs=Above(0), order_by="day", descending=True, limit=1)
    return date.fromisoformat(found[0].day) if found else None


def read_agent_counts(tx: Reader, team: str, config_ids: Collection[str] | None = None) -> dict[str, Counts]:
    """By agent, the runs of these configs, or of any, without those of candidates."""
    pattern_ids, by_agent = read_catalogue(tx, team).pattern_ids, defaultdict(list)
    candidates = {(node.agent, node.name) for node in tx.find(Release, team=team, candidate=True)}
    for tally in tx.find(Tally, team=team):
        is_chosen = config_ids is None or tally.config_id in config_ids
        if is_chosen and (tally.agent, tally.release) not in candidates:
            by_agent[tally.agent].append(_counts(tally, pattern_ids))
    return {agent: pooled(parts) for agent, parts in by_agent.items()}


def _by_environment(
    name: str, tallies: Iterable[Tally | DayTally], pattern_ids: Mapping[str, str]
) -> ByEnvironment:
    parts = defaultdict(list)
    for tally in tallies:
        parts[tally.environment or ""].append(_counts(tally, pattern_ids))
    return {environment: pooled(own, name) for environment, own in sorted(parts.items())}


def _counts(tally: Tally | DayTally, pattern_ids: Mapping[str, str]) -> Counts:
    counts = Counts(
        runs=tally.runs,
        passed=tally.passed,
        failed=tally.failed - tally.inferred,
        inferred=tally.inferred,
        pending=tally.pending,
        unexplained=tally.unexplained,
        reviews=Counter(tally.reviews),
        environments=Counter({tally.environment or "": tally.runs}),
    )
    for cause_id, seen in tally.causes.items():
        if pattern_id := pattern_ids.get(cause_id):
            counts.patterns[pattern_id] += seen.runs
            counts.inferred_patterns[pattern_id] += seen.inferred
            counts.sure[pattern_id] += seen.sure
    if isinstance(tally, Tally):
        counts.configs[tally.config_id], counts.tools = tally.runs, Counter(tally.tools)
        counts.models.update({tally.model: tally.runs} if tally.model else {})
        counts.domains.update({tally.domain: tally.runs} if tally.domain else {})
        for measure, sums in tally.costs.items():
            unit = COST_UNITS[measure]
            counts.costs[measure] = Moments(sums.runs, sums.total / unit, sums.squares / unit**2)
    return counts


def pair_runs(
    tx: Reader, history: History, release: str, environment: str | None, tasks: TaskChanges
) -> None:
    """Give the tasks that broke or were mended their two runs."""

    def run_of(name: str, task: str, failed: bool) -> RunNode | None:
        (where,) = history.runs_near(name, environment or "").environments
        own = (RunNode.team == history.team) & (RunNode.agent == history.agent) & (RunNode.release == name)
        outcome = "failure" if failed else "success"
        found = tx.find(RunNode, own, task=task, outcome=outcome, environment=where or None, limit=1)
        return found[0] if found else None

    for task in [*tasks.broke, *tasks.mended][:MOST_PAIRS]:
        old, new = run_of(tasks.base, task, task in tasks.mended), run_of(release, task, task in tasks.broke)
        request = next((run.request for run in (new, old) if run), None)
        base_run, release_run = (run.id if run else None for run in (old, new))
        tasks.pairs.append(TaskPair(task=task, request=request, base_run=base_run, release_run=release_run))
