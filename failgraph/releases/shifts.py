"""What differs between two sets of runs beside their failures: costs, requests and single tasks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import inf, sqrt
from statistics import NormalDist

from pydantic import Field

from failgraph.graph_schema import Record, counted
from failgraph.memory.tallies import COST_UNITS, REQUEST_BITS
from failgraph.releases.counts import Moments, Pool
from failgraph.releases.rates import Share, percent, z_score

FEWEST_RUNS = 10
CLEAR_RISE = 0.2
CHANCE_OF_COST_RISE = 0.01
FAR_BINS = 2
"""A run this many bins above every earlier one is 1.4 to 2.8 times the largest of them."""
FEWEST_OUTLIERS = 2
OUTLIER_SHARE = 0.02
CLEAR_SHIFT = 0.25
SHIFT_ERRORS = 4.0

_MOST_NAMED = 10
_UNITS = {"steps": "steps", "tokens": "tokens", "cost": "in cost", "time": "seconds"}


class CostChange(Record):
    measure: str
    """`steps`, `tokens`, `cost`, or `time` in seconds."""
    before: float
    """The mean of the runs that give it."""
    after: float
    p_value: float
    outliers: int
    """The runs that took far more than any earlier one."""
    runs: int

    @property
    def increase(self) -> float:
        return self.after / self.before - 1 if self.before else inf if self.after else 0.0

    def rose(self, level: float = CHANCE_OF_COST_RISE) -> bool:
        return self.increase >= CLEAR_RISE and self.p_value <= level

    @property
    def has_outliers(self) -> bool:
        return self.outliers >= max(FEWEST_OUTLIERS, OUTLIER_SHARE * self.runs)

    def figures(self) -> tuple[str, str]:
        """Now and before."""
        after, before = (
            f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}" for mean in (self.after, self.before)
        )
        return after, before

    def __str__(self) -> str:
        after, before = self.figures()
        change = f" ({self.increase:+.0%})" * bool(self.before)
        outliers = f", and {counted(self.outliers, 'run')} took far more than any before" * self.has_outliers
        return f"{before} to {after} {_UNITS[self.measure]} a run{change}{outliers}"


class TaskPair(Record):
    task: str
    request: str | None
    """The start of what the user asked, since a task's name is often a hash."""
    base_run: str | None
    """The id of a run with the task's outcome in that release. None once those runs are pruned."""
    release_run: str | None


class TaskChanges(Record):
    shared: int
    """The tasks with an outcome on both sides."""
    broke: list[str]
    """Every trial passed before, and most fail now."""
    mended: list[str]
    """Most trials failed before, and every one passes now."""
    flaky: list[str]
    """Both passed and failed within one side."""
    pairs: list[TaskPair] = Field(default_factory=list)
    """In a comparison, the two runs of each task that broke or was mended."""

    def listed(self) -> list[tuple[str, str]]:
        """A label and the first names, for each group that has any."""
        groups = {"Tasks that broke": self.broke, "Tasks mended": self.mended, "Flaky tasks": self.flaky}
        return [
            (
                label,
                ", ".join(tasks[:_MOST_NAMED])
                + f" and {len(tasks) - _MOST_NAMED:,} more" * (len(tasks) > _MOST_NAMED),
            )
            for label, tasks in groups.items()
            if tasks
        ]


def cost_changes(before: Pool, after: Pool) -> list[CostChange]:
    """By Welch's test, for each measure that enough runs on both sides give."""
    found = []
    for measure, unit in COST_UNITS.items():
        old, new = (_moments(pool, measure) for pool in (before, after))
        if min(old.runs, new.runs) < FEWEST_RUNS:
            continue
        error = sqrt(
            sum(
                each.variance / max(pool.share(0, each.runs).runs - 1, 1)
                for pool, each in ((before, old), (after, new))
            )
        )
        chance = NormalDist(0, error).cdf(old.mean - new.mean) if error else float(new.mean <= old.mean)
        far = max(_bins(before, measure)) + FAR_BINS
        found.append(
            CostChange(
                measure=measure,
                before=old.mean / unit,
                after=new.mean / unit,
                p_value=chance,
                outliers=sum(runs for size, runs in _bins(after, measure).items() if size >= far),
                runs=new.runs,
            )
        )
    return found


def _moments(pool: Pool, measure: str) -> Moments:
    return Moments.of(tally.costs.get(measure) for tally in pool.tallies)


def _bins(pool: Pool, measure: str) -> dict[int, int]:
    bins = _added(tally.cost_bins.get(measure, {}) for tally in pool.tallies)
    return {int(size): runs for size, runs in bins.items()}


def _added(maps: Iterable[dict[str, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for counts in maps:
        total.update(counts)
    return total


def task_changes(before: Pool, after: Pool) -> TaskChanges | None:
    """None when the two sides share no task."""
    old, new = _task_rates(before), _task_rates(after)
    shared = sorted(old.keys() & new.keys())
    if not shared:
        return None
    return TaskChanges(
        shared=len(shared),
        broke=[task for task in shared if old[task] == 0 and new[task] > 0.5],
        mended=[task for task in shared if old[task] > 0.5 and new[task] == 0],
        flaky=[task for task in shared if 0 < old[task] < 1 or 0 < new[task] < 1],
    )


def _task_rates(pool: Pool) -> dict[str, float]:
    trials = _added(counts.tasks.trials for counts in pool.releases)
    failed = _added(counts.tasks.failed for counts in pool.releases)
    return {task: failed[task] / number for task, number in trials.items()}


def notes_on_shifts(before: Pool, after: Pool) -> Iterator[str]:
    """What may move the rates though the agent is the same."""
    if shifts := list(_mix_shifts(before, after)):
        yield f"The mix of requests has shifted: {'; '.join(shifts[:_MOST_NAMED])}."
    if abs(after.coverage - before.coverage) > CLEAR_SHIFT:
        yield (
            f"{percent(1 - after.coverage)} of the runs have no outcome, against "
            f"{percent(1 - before.coverage)} before. Fewer failures are seen without one."
        )


def _mix_shifts(before: Pool, after: Pool) -> Iterator[str]:
    old, new = (
        {tally.task for counts in pool.releases for tally in counts.tasks.tallies} for pool in (before, after)
    )
    if old & new and not any(counts.tasks.is_sample for counts in (*before.releases, *after.releases)):
        if len(new - old) >= CLEAR_SHIFT * len(new):
            yield f"{len(new - old):,} of the {counted(len(new), 'task')} are new"
        if len(old - new) >= CLEAR_SHIFT * len(old):
            yield f"{len(old - new):,} of the {counted(len(old), 'earlier task')} did not run"
        return
    domains = [_added({tally.domain or "": tally.runs} for tally in pool.tallies) for pool in (before, after)]
    for name in sorted(filter(None, domains[0] | domains[1])):
        was, now = before.share(domains[0][name]), after.share(domains[1][name])
        if _has_shifted(was, now):
            yield f"the domain {name} went from {percent(was.rate)} to {percent(now.rate)} of the runs"
    bits = [(pool, _added(tally.request_bits for tally in pool.tallies)) for pool in (before, after)]
    shares = (
        [pool.share(ones[str(bit)], ones["runs"]) for pool, ones in bits] for bit in range(REQUEST_BITS)
    )
    if any(_has_shifted(*pair) for pair in shares):
        yield "the requests use other words"


def _has_shifted(before: Share, after: Share) -> bool:
    return abs(after.rate - before.rate) >= CLEAR_SHIFT and abs(z_score(before, after)) >= SHIFT_ERRORS
