"""Any two releases side by side, down to a task's two runs."""

from typing import Literal, get_args

from failgraph.graph_schema import NotFound, Record
from failgraph.graph_schema.nodes import ConfigDiff, RunNode
from failgraph.memory.order import release_order
from failgraph.releases.change import Change
from failgraph.releases.configs import Setups
from failgraph.releases.counts import Counts, Pool
from failgraph.releases.history import MOST_TASKS, History, load_history
from failgraph.releases.rates import Rate
from failgraph.releases.shifts import (
    CostChange,
    TaskChanges,
    TaskPair,
    cost_changes,
    notes_on_shifts,
    task_changes,
)
from failgraph.storage.protocol import Reader

Movement = Literal["came", "rose", "went", "fell", "not_seen", "steady"]

CHANCE = 0.05
MOST_PAIRS = 200


class PatternChange(Record):
    pattern_id: str
    key: str | None
    title: str
    muted: bool
    change: Movement
    """`went` is absent from runs that would have shown it, and `not_seen` from runs that might not have."""
    before: Rate
    after: Rate


class Comparison(Record):
    agent: str
    base: str
    release: str
    environment: str | None
    base_failure_rate: Rate | None
    """None when only failures were sent."""
    failure_rate: Rate | None
    changes: ConfigDiff
    patterns: list[PatternChange]
    """Those that came or rose first."""
    tasks: TaskChanges
    costs: list[CostChange]
    notes: list[str]


def compare_releases(
    tx: Reader, team: str, agent: str, base: str, release: str, environment: str | None = None
) -> Comparison:
    """Without an `environment`, in the one of the two releases that has the most runs."""
    history = load_history(tx, team, agent, also=[base, release], window=0, tasks=MOST_TASKS, fixes=[])
    environment = environment or _shared_environment(history.counts(base), history.counts(release))
    history = history.within(environment)
    old, new = (_with_runs(tx, history, name, environment) for name in (base, release))
    before, after = Pool([old]), Pool([new])
    change = Change(before, after)
    tasks = task_changes(before, after) or TaskChanges(shared=0, broke=[], mended=[], flaky=[])
    tasks.pairs = [
        _pair(
            task,
            _run_of(tx, history, old, task, failed=task in tasks.mended),
            _run_of(tx, history, new, task, failed=task in tasks.broke),
        )
        for task in [*tasks.broke, *tasks.mended][:MOST_PAIRS]
    ]
    patterns = [_pattern_change(history, change, pattern_id) for pattern_id in old.patterns | new.patterns]
    patterns.sort(
        key=lambda each: (get_args(Movement).index(each.change), -each.after.count - each.before.count)
    )
    sampled = [f"Only a sample of {MOST_TASKS:,} tasks is compared."] * (
        old.tasks.is_sample or new.tasks.is_sample
    )
    return Comparison(
        agent=agent,
        base=base,
        release=release,
        environment=environment,
        base_failure_rate=before.rate() if old.has_rates else None,
        failure_rate=after.rate() if new.has_rates else None,
        changes=Setups(tx, [old, new]).between(old, new) or ConfigDiff(),
        patterns=patterns,
        tasks=tasks,
        costs=cost_changes(before, after),
        notes=[*notes_on_shifts(before, after), *sampled],
    )


def _shared_environment(old: Counts, new: Counts) -> str | None:
    earlier = {tally.environment for tally in old.tallies}
    best = max(new.tallies, key=lambda tally: (tally.environment in earlier, tally.runs), default=None)
    return best.environment if best else None


def _with_runs(tx: Reader, history: History, release: str, environment: str | None) -> Counts:
    counts = history.counts(release)
    if not counts.runs:
        known = ", ".join(release_order(tx, history.team, history.agent)[-5:])
        where = f" in {environment!r}" * bool(environment)
        raise NotFound(
            f"release {release!r} of {history.agent!r} has no runs{where}; the latest are: {known}"
        )
    return counts


def _pattern_change(history: History, change: Change, pattern_id: str) -> PatternChange:
    before, after = change.before.rate(pattern_id), change.after.rate(pattern_id)
    has_rates = all(counts.has_rates for counts in (*change.before.releases, *change.after.releases))
    movement: Movement = "steady"
    if not before.count:
        movement = "came"
    elif not after.count:
        movement = "went" if has_rates and change.shows_absence(pattern_id) else "not_seen"
    elif has_rates and change.may_have_risen(pattern_id) and change.rise(pattern_id) <= CHANCE:
        movement = "rose"
    elif has_rates and change.drop(pattern_id) <= CHANCE:
        movement = "fell"
    pattern = history.patterns[pattern_id]
    return PatternChange(
        pattern_id=pattern_id,
        key=history.key_of(pattern_id),
        title=pattern.title,
        muted=pattern.muted,
        change=movement,
        before=before,
        after=after,
    )


def _pair(task: str, before: RunNode | None, after: RunNode | None) -> TaskPair:
    request = next((run.request for run in (after, before) if run), None)
    return TaskPair(task=task, request=request, base_run=before and before.id, release_run=after and after.id)


def _run_of(tx: Reader, history: History, counts: Counts, task: str, *, failed: bool) -> RunNode | None:
    found = tx.find(
        RunNode,
        team=history.team,
        agent=history.agent,
        task=task,
        outcome="failure" if failed else "success",
        tally_id=[tally.id for tally in counts.tallies],
        limit=1,
    )
    return found[0] if found else None
