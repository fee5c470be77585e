"""Decide whether a release is worse than its baseline. The verdict is a function of the counts alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from failgraph.releases.change import (
    FEWEST_SHARED_TASKS,
    CostChange,
    Difference,
    Test,
    cost_changes,
    difference,
    drop,
    rise,
)
from failgraph.releases.counts import RECENT_RUNS, Counts, pooled, recent
from failgraph.releases.history import History
from failgraph.releases.ledger import FixEvidence, PatternFixes, around_last_case, is_absent
from failgraph.statistics import Share, fisher, shared_level
from failgraph.storage.models import MonitorNode

GateVerdict = Literal["pass", "fail", "insufficient_data"]
FindingKind = Literal["regressed", "spiked", "new", "matched", "costlier", "systemic"]

MARGIN = 0.15
OVERALL_LEVEL = 0.02
PATTERNS_LEVEL = 0.02
IMPROVEMENT_LEVEL = 0.003
"""A drop this clear ends the old normal. A looser test would make the luckiest release the baseline."""
COSTLIER, COST_LEVEL = 0.2, 0.01
COST_LIMIT_LEVEL = 0.1
"""Loose, since a few runaway runs raise the variance as much as the mean."""
SYSTEMIC_RELEASES = 3
RETURNED_SHARE = 0.25
"""Of its old rate. A pattern that is back at less may only have become rare."""


@dataclass(frozen=True)
class Limits:
    min_runs: int = 20
    margin: float = MARGIN
    """The rise in the failure rate that a pass rules out."""
    max_cost_increase: float | None = None
    """As a share of the baseline's mean. Without it, costs never block."""


@dataclass(frozen=True)
class Alarm:
    kind: FindingKind
    pattern_id: str | None
    """None for the overall failure rate, for costs and for monitors."""
    alarming: bool
    """Blocks, unless the pattern is muted."""
    baseline: Counts
    chance: float | None = None
    fix: FixEvidence | None = None
    absent_in: Counts | None = None
    """For a pattern that is back, the last release without it."""
    cost: CostChange | None = None
    monitor: MonitorNode | None = None


@dataclass
class Gate:
    history: History
    counts: Counts
    baseline_releases: Sequence[Counts]
    limits: Limits = Limits()
    test: Test = fisher
    earlier: Sequence[Counts] = ()
    approved: Sequence[Counts] = ()
    """All the releases that have been in a baseline since a person last chose one."""
    is_chosen: bool = False
    """A person accepted or named the first of them."""
    fixes: Mapping[str, PatternFixes] = field(default_factory=dict)
    monitors: Sequence[MonitorNode] = ()
    """They judge only the release that is asked about, so that a new monitor cannot empty the baseline."""

    @cached_property
    def baseline(self) -> Counts:
        return pooled(self.baseline_releases)

    @cached_property
    def difference(self) -> Difference | None:
        return difference(self.baseline, self.counts, self.history.muted)

    @cached_property
    def alarms(self) -> list[Alarm]:
        return [*_overall(self), *_patterns(self), *_monitors(self), *_costs(self), *_systemic(self)]

    def blocks(self, alarm: Alarm) -> bool:
        return alarm.alarming and alarm.pattern_id not in self.history.muted

    @property
    def verdict(self) -> GateVerdict:
        if any(map(self.blocks, self.alarms)):
            return "fail"
        counts, change = self.counts, self.difference
        is_waiting = counts.pending or not self.baseline.is_settled or self.monitors_behind
        if is_waiting or self.monitors_undecided or self.has_few_tasks or self.outcomes_missing:
            return "insufficient_data"
        is_first = not self.earlier and not self.baseline.runs and counts.basis
        return "pass" if is_first or (change and change.high < self.limits.margin) else "insufficient_data"

    @property
    def outcomes_missing(self) -> int:
        known = self.counts.labelled + int(self.counts.reviewed("read").runs)
        return max(max(self.limits.min_runs, 1) - known, 0)

    @property
    def monitors_behind(self) -> list[MonitorNode]:
        """Those that have checked too few runs to clear the release. Pruned runs are not waited for."""
        old, least = self.baseline, min(self.baseline.runs, self.limits.min_runs)

        def lacks_baseline(monitor: MonitorNode) -> bool:
            return (
                monitor.gate == "rise" and old.unchecked[monitor.id] > 0 and old.checked[monitor.id] < least
            )

        return [one for one in self.monitors if self.counts.unchecked[one.id] or lacks_baseline(one)]

    @property
    def monitors_undecided(self) -> list[MonitorNode]:
        """Those that gave an error for most of the release's runs, which clears nothing."""
        return [one for one in self.monitors if self.counts.undecided[one.id] > self.counts.checked[one.id]]

    @property
    def has_few_tasks(self) -> bool:
        """No rise could show among so few, however many trials each has."""
        tasks = self.counts.tasks
        trials = sum(own[0].runs for own in tasks.values())
        least = min(FEWEST_SHARED_TASKS, self.limits.min_runs)
        return 0 < len(tasks) < least and trials == self.counts.labelled

    def is_beyond_chance(self, chance: float) -> bool:
        """For one pattern. They share their level."""
        return chance <= PATTERNS_LEVEL and chance <= self._pattern_level

    @cached_property
    def _pattern_level(self) -> float:
        old, new = self.baseline, self.counts
        names = (old.patterns | new.patterns).keys() - self.history.muted
        pairs = ((Share(old.patterns[name], old.runs), Share(new.patterns[name], new.runs)) for name in names)
        return shared_level(PATTERNS_LEVEL, pairs)


def _overall(gate: Gate) -> Iterator[Alarm]:
    # A failure that waits for its diagnosis may yet turn out to be muted.
    if gate.counts.is_settled or not gate.history.muted:
        chance = rise(gate.baseline, gate.counts, gate.history.muted, gate.test)
        if chance <= OVERALL_LEVEL:
            yield Alarm("spiked", None, True, gate.baseline, chance)


def _patterns(gate: Gate) -> Iterator[Alarm]:
    for name in gate.counts.patterns:
        # A person chose a baseline that has the pattern, and it has stayed since.
        is_normal = gate.is_chosen and all(counts.patterns[name] for counts in gate.approved)
        if alarm := None if is_normal else _back_after_fix(gate, name) or _back_by_itself(gate, name):
            yield alarm
            continue
        chance = rise(gate.baseline, gate.counts, name, gate.test) if gate.baseline.is_settled else 1.0
        is_new = not any(counts.patterns[name] for counts in (gate.baseline, *reversed(gate.earlier)))
        if (alarming := gate.is_beyond_chance(chance)) or is_new:
            yield Alarm("new" if is_new else "spiked", name, alarming, gate.baseline, chance)


def _back_after_fix(gate: Gate, name: str) -> Alarm | None:
    """Once a fix has worked, the rates from before it no longer count as normal."""
    fix = gate.fixes[name].working if name in gate.fixes else None
    if fix is None:
        return None
    good = [counts for counts in fix.good if counts is not gate.counts]
    doubts = [gate.counts]
    if fix.effect == "removed":
        # Uncertain matches add up over releases.
        while len(good) > 1 and good[-1].patterns[name]:
            doubts.append(good.pop())
    approved = set(gate.approved)
    baseline = pooled(recent([counts for counts in good if counts in approved] or good))
    chance = min(rise(baseline, pooled(runs), name, gate.test) for runs in ([gate.counts], doubts))
    alarming = gate.counts in fix.returns or gate.is_beyond_chance(chance)
    if alarming or (fix.effect == "removed" and good):
        return Alarm("regressed", name, alarming, baseline, chance, fix, good[-1] if good else None)
    return None


def _back_by_itself(gate: Gate, name: str) -> Alarm | None:
    prior, since = around_last_case(name, gate.approved)
    if sum(counts.patterns[name] for counts in prior) < 2:
        return None
    before, gap = pooled(prior), pooled(recent(since))
    if not is_absent(name, before, gap):
        return None
    # Among many patterns some look gone by luck, so only a clear gap is the new normal.
    is_clear = drop(before, gap, name) <= IMPROVEMENT_LEVEL
    baseline = gap if is_clear else gate.baseline
    chance = rise(baseline, gate.counts, name, gate.test)
    in_force = gate.counts.sure[name] >= max(RETURNED_SHARE * before.rate(name).rate * gate.counts.runs, 2)
    alarming = (is_clear and in_force) or gate.is_beyond_chance(chance)
    return Alarm("regressed", name, alarming, baseline, chance, absent_in=since[-1])


def _costs(gate: Gate) -> Iterator[Alarm]:
    limit = gate.limits.max_cost_increase
    for cost in cost_changes(gate.baseline, gate.counts) if gate.counts.has_rates else []:
        over = limit is not None and cost.increase > limit and cost.p_value <= COST_LIMIT_LEVEL
        if over or (cost.increase >= COSTLIER and cost.p_value <= COST_LEVEL):
            # The test of means holds for one look, so costs never raise an alert.
            alarming = over and gate.test is fisher
            yield Alarm("costlier", None, alarming, gate.baseline, cost.p_value, cost=cost)


def _systemic(gate: Gate) -> Iterator[Alarm]:
    before = gate.earlier[1 - SYSTEMIC_RELEASES :]
    for name in gate.counts.patterns if len(before) == SYSTEMIC_RELEASES - 1 else ():
        if all(counts.patterns[name] for counts in before):
            yield Alarm("systemic", name, False, gate.baseline)


def _monitors(gate: Gate) -> Iterator[Alarm]:
    for monitor in gate.monitors:
        chance = gate.test(gate.baseline.matched(monitor.id), gate.counts.matched(monitor.id))
        rose = chance <= PATTERNS_LEVEL / len(gate.monitors)
        if gate.counts.matches[monitor.id] and (rose or monitor.gate == "match"):
            yield Alarm("matched", None, True, gate.baseline, chance, monitor=monitor)


def judge(
    history: History,
    release: str,
    environment: str,
    limits: Limits,
    test: Test = fisher,
    base: str | None = None,
) -> Gate:
    """Judge each earlier release in turn, since those that pass make the baseline, unless `base` names it."""
    named = history.runs_near(base, environment) if base else None
    counts = history.counts(release, environment)
    earlier = [each for each in history.timeline(environment, release, borrow=True) if each.name != release]
    accepted = [each for each in earlier if each.name in history.accepted and each.has_rates]
    approved = [named] if named else accepted[-1:]
    is_chosen, start = bool(approved), 0
    # What came before a person's choice needs no verdict.
    first = len(earlier) if named else earlier.index(accepted[-1]) + 1 if accepted else 0
    fixed = {fix.pattern_id for fix in history.fixes}
    fixes = {name: PatternFixes(history, name, earlier).add(*earlier[:first]) for name in fixed}

    def gate_of(counts: Counts, before: list[Counts]) -> Gate:
        for own in fixes.values() if counts.runs else ():
            own.add(counts)
        baseline = [named] if named else recent(approved[start:])
        plain = Limits(limits.min_runs)
        return Gate(history, counts, baseline, plain, fisher, before, approved, is_chosen, fixes)

    for place, each in enumerate(earlier[first:], first):
        gate = gate_of(each, earlier[:place])
        if each.has_rates and _joins(gate):
            is_better = drop(gate.baseline, each) <= IMPROVEMENT_LEVEL
            if is_better or each.is_measured > gate.baseline.is_measured:
                start = len(approved)
            approved.append(each)
    return replace(gate_of(counts, earlier), limits=limits, test=test, monitors=history.monitors)


def _joins(gate: Gate) -> bool:
    """A release joins the baseline when it passes, or when it does not fail and the baseline is too weak."""
    verdict, baseline = gate.verdict, gate.baseline
    if verdict == "fail" or gate.counts.is_measured < baseline.is_measured:
        return False
    return verdict == "pass" or not baseline.basis or baseline.share().runs < RECENT_RUNS
