"""Decide whether a release is worse than those before it. Reads no store."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from failgraph.releases.change import FEWEST_SHARED_TASKS, WORTH_TESTING, Change
from failgraph.releases.counts import ALL, FEWEST_OF_EACH, Counts, Failures, Pool
from failgraph.releases.effects import FixEvidence, is_absent, last_seen_in, weigh_fixes, working
from failgraph.releases.history import RECENT_RELEASES, History, recent
from failgraph.releases.rates import Share, level_after, share_of_budget, z_score
from failgraph.releases.shifts import CHANCE_OF_COST_RISE, CostChange, cost_changes

GateVerdict = Literal["pass", "fail", "insufficient_data"]
FindingKind = Literal["regressed", "spiked", "new", "costlier", "systemic"]

OVERALL_BUDGET = 0.025
PATTERNS_BUDGET = 0.014
CHANCE_OF_IMPROVEMENT = 0.003
"""A drop this clear ends the old normal. A looser test would make the luckiest release the baseline."""
CHANCE_OF_GAP = 0.01
"""That releases lack a pattern which those on both sides of them have."""
SYSTEMIC_RELEASES = 3
RETURNED_SHARE = 0.25
"""Of its old rate. A pattern that is back at less may only have become rare."""


@dataclass(frozen=True)
class Limits:
    min_runs: int = 20
    max_cost_increase: float | None = None
    """As a share of the baseline's mean. Without it, costs never block."""


@dataclass(frozen=True)
class Signal:
    kind: FindingKind
    pattern_id: str | None
    """None for the overall failure rate, and for costs."""
    alarming: bool
    """Blocks, unless the pattern is muted."""
    baseline: Pool
    chance: float | None = None
    fix: FixEvidence | None = None
    gone_in: Counts | None = None
    """The last release without a pattern that went away with no recorded fix."""
    cost: CostChange | None = None


def judge(history: History, release: str, limits: Limits, *, is_watched: bool = False) -> "Gate":
    """Judge each release up to this one in turn, since only those that passed are a baseline.

    One that `is_watched` is judged after every write, and not only when someone asks.
    """
    counts = history.counts(release)
    earlier = history.lineage(release)[:-1] if counts.runs else []
    approved: list[Counts] = []
    undecided: list[Counts] = []
    for place, each in enumerate(earlier):
        if history.is_accepted(each.release):
            # What a person accepted is the new normal, unless it says nothing of rates.
            approved = [each] if Pool([each]).estimate and each.has_rates else [*approved, each]
            continue
        gate = Gate(history, each, earlier[:place], approved or undecided, limits, history.asks(each).times)
        if not any(map(gate.blocks, gate.alarms())):
            is_sound = gate.has_enough_data and each.is_settled and not gate.change.hides_failures
            (approved if is_sound else undecided).append(each)
    looks = counts.batches if is_watched else history.asks(counts).times
    return Gate(history, counts, earlier, approved or undecided, limits, looks, is_provisional=not approved)


@dataclass
class Gate:
    history: History
    counts: Counts
    earlier: list[Counts]
    approved: list[Counts]
    limits: Limits
    looks: int
    """How many times its runs have been tested as they grew, with this one."""
    is_provisional: bool = False
    """No earlier release passed, so those that did not fail stand in."""

    def __post_init__(self) -> None:
        self.now = Pool([self.counts])
        self.muted = self.history.muted
        # Releases without outcomes would only dilute the coverage of those that have them.
        self.approved = [counts for counts in self.approved if counts.passed] or [*self.approved]
        self.baseline = self._since_improvement(ALL)
        self.change = Change(self.baseline, self.now)
        self._fixes: dict[str, list[FixEvidence]] = {}

    @property
    def verdict(self) -> GateVerdict:
        if any(self.blocks(signal) for signal in self.signals):
            return "fail"
        return "pass" if self.has_enough_data and not self.counts.pending else "insufficient_data"

    def blocks(self, signal: Signal) -> bool:
        return signal.alarming and signal.pattern_id not in self.muted

    @property
    def has_enough_data(self) -> bool:
        return not (
            self.runs_needed
            or self.runs_to_review
            or self.baseline_pending
            or self.all_failed
            or self.has_few_tasks
            or self.has_blind_baseline
            or self.is_suspect
        )

    @property
    def has_few_tasks(self) -> bool:
        """No rise could show among so few, however many trials each has."""
        tasks = self.counts.tasks.trials
        fewest = min(FEWEST_SHARED_TASKS, self.limits.min_runs)
        return 0 < len(tasks) < fewest and tasks.total() == self.now.labelled

    @property
    def has_blind_baseline(self) -> bool:
        """This release has failures, and nothing tells how often those before it failed."""
        return self.compares_rates and bool(self.now.failed) and self.change.shares(ALL) is None

    @cached_property
    def is_suspect(self) -> bool:
        """The failure rate rose by enough to block at a first ask, but earlier asks have spent the budget."""
        return self.looks > 1 and self._overall_chance <= OVERALL_BUDGET

    @cached_property
    def drifted_from(self) -> Pool | None:
        """The oldest approved releases, if the failure rate has since risen in steps too small to block."""
        oldest = Pool(self.approved[:RECENT_RELEASES])
        if not self.compares_rates or oldest.releases[0] in self.baseline.releases:
            return None
        return oldest if Change(oldest, self.now).rise(self.muted) <= OVERALL_BUDGET else None

    @property
    def runs_needed(self) -> int:
        return max(max(self.limits.min_runs, 1) - self.counts.runs, 0)

    @cached_property
    def is_unsettled(self) -> bool:
        return self.compares_rates and self.change.may_hide_a_rise(self._level(OVERALL_BUDGET))

    @cached_property
    def runs_to_review(self) -> int:
        """How many more runs, picked at random, need an outcome before the release can pass."""
        now, wanted = self.now, self.limits.min_runs
        if now.estimate and not self.is_unsettled:
            missing = wanted - now.estimate.outcomes
        elif self.rests_on_reports:
            missing = 0
        else:
            missing = max(wanted - now.sampled, FEWEST_OF_EACH)
        return min(max(missing, 0), now.unlabelled)

    @property
    def rests_on_reports(self) -> bool:
        """Only failures get an outcome, as they did before, and the reports are still coming."""
        passed, failed = self.now.reported
        alike = self.change.by_reports or not self.baseline.labelled
        return self.now.estimate is None and not passed and failed >= FEWEST_OF_EACH and alike

    @cached_property
    def baseline_pending(self) -> int:
        return sum(counts.pending for counts in self.baseline.releases if not counts.is_settled)

    @property
    def all_failed(self) -> bool:
        """Earlier releases sent more than failures, so this one is either broken or not sent in full."""
        return bool(self.baseline.runs) and not self.counts.has_rates

    @cached_property
    def compares_rates(self) -> bool:
        return self.change.has_whole and bool(self.baseline.runs) and not self.baseline_pending

    @cached_property
    def signals(self) -> list[Signal]:
        found = [*self._overall(), *self._costs()]
        for pattern_id in self.counts.patterns:
            found += self._pattern(pattern_id)
            found += self._persistence(pattern_id)
        return found

    def alarms(self) -> Iterator[Signal]:
        """At least the signals that block, found no sooner than they are asked for."""
        yield from self._overall()
        if self.limits.max_cost_increase is not None:
            yield from self._costs()
        for pattern_id in self.counts.patterns.keys() - self.muted:
            if pattern_id in self.history.fixed or not self._is_level(pattern_id):
                yield from self._pattern(pattern_id)

    def _is_level(self, pattern_id: str) -> bool:
        """A quick look that spares most patterns the tests: no recent release had much less of it."""
        releases, counts = self._recent.releases, self.counts
        if self.now.unlabelled or self._recent.unlabelled or self.change.shared_tasks:
            return False
        now, cases, runs = Share(counts.patterns[pattern_id], counts.runs), 0, 0
        for earlier in reversed(releases):
            cases, runs = cases + earlier.patterns.get(pattern_id, 0), runs + earlier.runs
            if z_score(Share(cases, runs), now) >= WORTH_TESTING or (not cases and now.cases > 1):
                return False
        return True

    def fixes_of(self, pattern_id: str) -> list[FixEvidence]:
        if pattern_id not in self._fixes:
            self._fixes[pattern_id] = weigh_fixes(self.history, pattern_id, [*self.earlier, self.counts])
        return self._fixes[pattern_id]

    def _level(self, budget: float) -> float:
        return level_after(budget, self.looks)

    @cached_property
    def _overall_chance(self) -> float:
        # A failure that waits for its diagnosis may yet turn out to be muted.
        if not self.compares_rates or (self.muted and not self.counts.is_settled):
            return 1.0
        return self.change.rise(self.muted) if self.change.may_have_risen(self.muted) else 1.0

    def _overall(self) -> Iterator[Signal]:
        if self._overall_chance <= self._level(OVERALL_BUDGET):
            yield Signal("spiked", None, True, self.baseline, self._overall_chance)

    def _costs(self) -> Iterator[Signal]:
        limit = self.limits.max_cost_increase
        for cost in cost_changes(self.baseline, self.now) if self.counts.has_rates else []:
            # A few runaway runs raise the variance as much as the mean, so a test of means misses them.
            is_clear = cost.has_outliers or cost.p_value <= self._level(CHANCE_OF_COST_RISE)
            over = limit is not None and cost.increase > limit and is_clear
            if over or cost.rose() or cost.has_outliers:
                yield Signal("costlier", None, over, self.baseline, cost.p_value, cost=cost)

    def _pattern(self, pattern_id: str) -> Iterator[Signal]:
        fix = working(self.fixes_of(pattern_id)) if pattern_id in self.history.fixed else None
        accepted = self._was_accepted(pattern_id)
        # Once a fix has worked, the rates from before it no longer count as normal.
        since = recent([each for each in fix.good if each in self.approved]) if fix and not accepted else []
        baseline = Pool(since) if since else self._since_improvement(pattern_id)
        change = self.change if baseline.releases == self.baseline.releases else Change(baseline, self.now)
        sure = self.counts.sure[pattern_id]

        if fix and not accepted and self._is_back(fix):
            chance = fix.chance_of_return(self.counts, baseline) if self.compares_rates else None
            alarming = (fix.effect == "removed" and sure > 0) or self._is_beyond_chance(chance)
            yield Signal("regressed", pattern_id, alarming, baseline, chance, fix)
        elif not accepted and (gone := self._went_away(pattern_id)):
            prior, since = gone
            if is_clear := self._is_clear_gap(pattern_id, prior, since):
                baseline = Pool(recent(since))
            chance = Change(baseline, self.now).rise(pattern_id) if self.compares_rates else None
            in_force = sure >= max(RETURNED_SHARE * prior.seen(pattern_id) / prior.runs * self.counts.runs, 2)
            alarming = (is_clear and in_force) or self._is_beyond_chance(chance)
            yield Signal("regressed", pattern_id, alarming, baseline, chance, gone_in=since[-1])
        elif self._is_new(pattern_id):
            chance = change.rise(pattern_id) if self.compares_rates else None
            yield Signal("new", pattern_id, self._is_beyond_chance(chance), baseline, chance)
        elif self.compares_rates and change.may_have_risen(pattern_id):
            chance = change.rise(pattern_id)
            if self._is_beyond_chance(chance):
                yield Signal("spiked", pattern_id, True, baseline, chance)

    def _persistence(self, pattern_id: str) -> Iterator[Signal]:
        before = self.earlier[1 - SYSTEMIC_RELEASES :]
        if sum(pattern_id in counts.patterns for counts in before) == SYSTEMIC_RELEASES - 1:
            yield Signal("systemic", pattern_id, False, self._since_improvement(pattern_id))

    def _is_back(self, fix: FixEvidence) -> bool:
        """Whether the fix had worked before this release, and the pattern is here in spite of it."""
        returned = bool(fix.returns) and fix.returns[-1] is self.counts
        was_gone = any(fix.fix.pattern_id not in good.patterns for good in fix.good)
        return returned or (fix.effect == "removed" and was_gone)

    def _was_accepted(self, pattern_id: str) -> bool:
        """A person accepted a release with the pattern, and it has stayed since."""
        approved = self.approved
        return (
            bool(approved)
            and self.history.is_accepted(approved[0].release)
            and all(pattern_id in counts.patterns for counts in approved)
        )

    def _went_away(self, pattern_id: str) -> tuple[Pool, list[Counts]] | None:
        """The releases that had it and those without it, if it was gone by the last approved one."""
        if not self.approved or pattern_id in self.approved[-1].patterns:
            return None
        prior, since = last_seen_in(pattern_id, self._until_approved)
        before = Pool(prior)
        return (before, since) if prior and is_absent(pattern_id, before, since) else None

    def _is_clear_gap(self, pattern_id: str, prior: Pool, since: list[Counts]) -> bool:
        """Among many patterns some look gone by luck. The return is evidence of the usual rate too."""
        gap, around = Pool(since), Pool([*prior.releases, self.counts])
        if _has_improved(Change(prior, gap), pattern_id):
            return True
        return self.compares_rates and _has_improved(
            Change(around, gap), pattern_id, self._level(CHANCE_OF_GAP)
        )

    @cached_property
    def _until_approved(self) -> list[Counts]:
        return self.earlier[: self.earlier.index(self.approved[-1]) + 1]

    def _since_improvement(self, failures: Failures) -> Pool:
        """The recent approved releases, less those from before these failures clearly fell."""
        return next((each.after for each in self._splits if _has_improved(each, failures)), self._recent)

    @cached_property
    def _recent(self) -> Pool:
        return Pool(recent(self.approved))

    @cached_property
    def _splits(self) -> list[Change]:
        releases = self._recent.releases
        return [Change(Pool(releases[:cut]), Pool(releases[cut:])) for cut in range(len(releases) - 1, 0, -1)]

    def _is_new(self, pattern_id: str) -> bool:
        return pattern_id not in self._seen_before and not self.history.predates_reading(pattern_id)

    @cached_property
    def _seen_before(self) -> set[str]:
        history, place = self.history, self.history.place[self.counts.release]
        before = (counts for counts in history.with_runs if history.place[counts.release] < place)
        return set().union(*(counts.patterns for counts in before))

    def _is_beyond_chance(self, chance: float | None) -> bool:
        return chance is not None and chance <= self._level(PATTERNS_BUDGET) and chance <= self._pattern_level

    @cached_property
    def _pattern_level(self) -> float:
        watched = set().union(*(counts.patterns for counts in (*self.baseline.releases, self.counts)))
        comparisons = filter(None, map(self._compared, watched - self.muted))
        return share_of_budget(self._level(PATTERNS_BUDGET), comparisons)

    def _compared(self, pattern_id: str) -> tuple[Share, Share] | None:
        """A paired test may find a rise in fewer tasks than an unpaired one needs, so all its runs count."""
        if not self.change.shared_tasks:
            return self.change.shares(pattern_id)
        before, after = (
            Share(pool.confirmed(pattern_id), pool.labelled) for pool in (self.baseline, self.now)
        )
        return before, after


def _has_improved(change: Change, failures: Failures, level: float = CHANCE_OF_IMPROVEMENT) -> bool:
    before, after = change.before, change.after
    cases = before.seen(failures)
    # Fewer cases seldom show a drop, however many runs lack them.
    if cases <= FEWEST_OF_EACH or after.seen(failures) * before.runs >= cases * after.runs:
        return False
    chance = change.drop(failures)
    if chance > level or not isinstance(failures, str):
        return chance <= level
    # The patterns that are common enough to fall share the level.
    names = set().union(*(counts.patterns for counts in before.releases))
    return chance * sum(before.seen(name) > FEWEST_OF_EACH for name in names) <= level
