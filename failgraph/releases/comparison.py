"""Any two releases side by side, down to a task's two runs."""

from typing import Literal, get_args

from failgraph.graph_schema import NotFound, Record
from failgraph.releases.change import (
    CostChange,
    Difference,
    TaskChanges,
    caveats,
    cost_changes,
    difference,
    drop,
    rise,
    task_changes,
)
from failgraph.releases.counts import Counts, Rate
from failgraph.releases.history import MOST_TASKS, History
from failgraph.releases.ledger import is_absent
from failgraph.storage.models import ConfigDiff

Movement = Literal["came", "rose", "went", "fell", "not_seen", "steady"]

CHANCE = 0.05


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
    base_environment: str | None
    """Another, where the base did not run in `environment`."""
    base_failure_rate: Rate | None
    """None when only failures were sent."""
    failure_rate: Rate | None
    difference: Difference | None
    """The one that the gate gives with this baseline."""
    verdict: Literal["better", "worse", "unclear"]
    changes: ConfigDiff
    patterns: list[PatternChange]
    """Those that came or rose first."""
    tasks: TaskChanges
    costs: list[CostChange]
    notes: list[str]


def compare_releases(history: History, base: str, release: str, environment: str | None = None) -> Comparison:
    """Without an `environment`, in the busiest that both ran in, or else in each one's own."""
    own, earlier = history.releases.get(release, {}), history.releases.get(base, {})
    where = environment or max(own, key=lambda name: (name in earlier, own[name].runs), default="")
    old, new = history.runs_near(base, where), history.runs_near(release, where)
    if where not in own:
        raise NotFound(f"release {release!r} of {history.agent!r} has no runs in {where!r}")
    change = difference(old, new, history.muted)
    patterns = [_pattern_change(history, old, new, name) for name in old.patterns | new.patterns]
    patterns.sort(key=lambda one: (get_args(Movement).index(one.change), -one.after.count - one.before.count))
    sampled = [f"Only a sample of {MOST_TASKS:,} tasks is compared."] * (len(new.tasks) == MOST_TASKS)
    return Comparison(
        agent=history.agent,
        base=base,
        release=release,
        environment=where or None,
        base_environment=next(iter(old.environments), "") or None,
        base_failure_rate=old.known_rate(),
        failure_rate=new.known_rate(),
        difference=change,
        verdict=change.direction if change else "unclear",
        changes=history.changes(old, new) or ConfigDiff(),
        patterns=patterns,
        tasks=task_changes(old, new),
        costs=cost_changes(old, new),
        notes=[*caveats(old, new, history.muted), *sampled],
    )


def _pattern_change(history: History, old: Counts, new: Counts, name: str) -> PatternChange:
    movement: Movement = "steady"
    if not old.patterns[name]:
        movement = "came"
    elif not new.patterns[name]:
        movement = "went" if is_absent(name, old, new) else "not_seen"
    elif rise(old, new, name) <= CHANCE:
        movement = "rose"
    elif drop(old, new, name) <= CHANCE:
        movement = "fell"
    pattern = history.patterns[name]
    return PatternChange(
        pattern_id=name,
        key=history.key_of(name),
        title=pattern.title,
        muted=pattern.muted,
        change=movement,
        before=old.rate(name),
        after=new.rate(name),
    )
