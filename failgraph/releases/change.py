"""How some runs differ from earlier ones: in their failures, their tasks and their costs."""

from collections.abc import Callable, Iterator
from math import ceil
from statistics import fmean
from typing import Literal

from pydantic import Field

from failgraph import statistics
from failgraph.graph_schema import Record, counted, percent
from failgraph.releases.counts import ALL, CLEARLY, Counts, Failures
from failgraph.statistics import Share, fisher, z_score

Test = Callable[[Share, Share], float]
"""`fisher` for one look at the runs, or `anytime` where they are watched as they arrive."""

FEWEST_SHARED_TASKS = 5
FEWEST_RUNS_WITH_COSTS = 10
CLEAR_SHIFT = 0.25
_MOST_NAMED = 10
_UNITS = {"steps": "steps", "tokens": "tokens", "cost": "in cost", "time": "seconds"}


class Difference(Record):
    """A failure rate less its baseline's, without muted patterns, and the 90% interval of that."""

    estimate: float | None
    """None when either side has no estimate."""
    low: float
    high: float
    paired_tasks: int = 0
    """The tasks that were each compared with themselves."""

    @property
    def direction(self) -> Literal["better", "worse", "unclear"]:
        return "worse" if self.low > 0 else "better" if self.high < 0 else "unclear"

    def __str__(self) -> str:
        estimate = "unknown" if self.estimate is None else f"{100 * self.estimate:+z.1f} points"
        paired = f", paired over {counted(self.paired_tasks, 'task')}" * bool(self.paired_tasks)
        return f"{estimate} (90% interval {100 * self.low:+z.1f} to {100 * self.high:+z.1f}{paired})"


def paired_tasks(before: Counts, after: Counts) -> list[str]:
    """The shared tasks, if both sides have their outcomes and they are most of the later ones."""
    shared = [task for task in after.tasks if task in before.tasks]
    enough = len(shared) >= max(FEWEST_SHARED_TASKS, len(after.tasks) / 2)
    return shared if enough and before.basis == after.basis == "outcomes" else []


def difference(before: Counts, after: Counts, failures: Failures = ALL) -> Difference | None:
    if not (before.has_rates and after.has_rates):
        return None
    old, new = before.share(failures), after.share(failures)
    (least_old, most_old), (least_new, most_new) = before.bounds(failures), after.bounds(failures)
    if tasks := paired_tasks(before, after):
        changes = [_task_rate(after, task, failures) - _task_rate(before, task, failures) for task in tasks]
        low, high = statistics.paired_difference(changes)
        # The few runs with no outcome may all have gone either way.
        low += least_new.rate - new.rate - most_old.rate + old.rate
        high += most_new.rate - new.rate - least_old.rate + old.rate
        return Difference(estimate=fmean(changes), low=low, high=high, paired_tasks=len(tasks))
    low = statistics.difference(most_old, least_new).low
    high = statistics.difference(least_old, most_new).high
    if before.basis == after.basis == "reported" and abs(_reporting(before, after)) < CLEARLY:
        by_odds = statistics.difference_from_odds(old, new)
        low, high = max(low, by_odds.low), min(high, by_odds.high)
    estimate = min(max(new.rate - old.rate, low), high) if before.basis and after.basis else None
    return Difference(estimate=estimate, low=low, high=high)


def growth_to_decide(before: Counts, change: Difference, margin: float) -> tuple[float, bool]:
    """How many times its evidence a release needs to pass or fail, and whether its baseline does too."""
    estimate, old = change.estimate or 0.0, before.share()
    low, high = statistics.interval(old)
    # Each pair is the half-width now and the one that decides. A failure takes 1.96 errors, and not 1.645.
    aims = [(change.high - estimate, margin - estimate), (estimate - change.low, estimate / 1.2)]
    fixed = (0.0, 0.0) if change.paired_tasks else (old.rate - low, high - old.rate)
    alone = [(now**2 - b**2) / (aim**2 - b**2) for (now, aim), b in zip(aims, fixed, strict=True) if aim > b]
    if alone:
        return min(alone), False
    return min((now / aim) ** 2 for now, aim in aims if aim > 0), True


def more(runs: float, growth: float) -> int:
    return max(ceil(runs * (growth - 1)), 1)


def rise(before: Counts, after: Counts, failures: Failures = ALL, test: Test = fisher) -> float:
    """How often an unchanged agent would show such a rise."""
    if test is fisher and (tasks := paired_tasks(before, after)):
        failing = before.failing_tasks | after.failing_tasks  # the others have no bearing on the test
        trials = ((*before.tasks[task], *after.tasks[task]) for task in tasks if task in failing)
        rows = ([each.rate(failures) for each in row] for row in trials)
        return statistics.paired_test(rows)
    # More failures do not bring more passes. More of both is more reporting.
    more_reports = z_score(Share(before.passed, before.runs), Share(after.passed, after.runs)) >= CLEARLY
    return _exceeds(before, after, failures, test, after.confirmed(failures), more_reports)


def drop(before: Counts, after: Counts, failures: Failures = ALL, test: Test = fisher) -> float:
    """How often an unchanged agent would show such a drop. Runs that could not show it are no evidence."""
    fewer_reports = _reporting(after, before) >= CLEARLY
    return _exceeds(after, before, failures, test, before.seen(failures), fewer_reports)


def _exceeds(low: Counts, high: Counts, failures: Failures, test: Test, least: int, unlike: bool) -> float:
    """`high` has the failures in at `least` so many runs. If `unlike`, less is reported of `low`."""
    if not (low.has_rates and high.has_rates):
        return 1.0
    if low.is_measured:
        at_least = high.share(failures) if high.is_measured else high.out_of(least, high.runs)
        return test(low.share(failures), at_least)
    chances = []
    if low.failed:
        # A change in what gets reported can move any one of these shares, so all of them must agree.
        wholes = [(low.runs, high.runs)]
        if low.passed or high.passed:
            wholes.append((low.labelled, high.labelled))
        if unlike:
            wholes.append((low.failed, high.failed))
        old, new = low.confirmed(failures), high.confirmed(failures)
        chances.append(max(test(low.out_of(old, one), high.out_of(new, other)) for one, other in wholes))
    if high.inferred and abs(_reporting(low, high)) < CLEARLY:
        inferred = (c.out_of(c.seen(failures) - c.confirmed(failures), c.unknown) for c in (low, high))
        chances.append(test(*inferred))
    return min(len(chances) * min(chances), 1.0) if chances else 1.0


def _reporting(before: Counts, after: Counts) -> float:
    """By how many standard errors the share of the runs with a reported outcome has risen."""
    return z_score(Share(before.reported.runs, before.runs), Share(after.reported.runs, after.runs))


def _task_rate(counts: Counts, task: str, failures: Failures = ALL) -> float:
    trials = counts.tasks[task]
    return sum(each.rate(failures) for each in trials) / len(trials) if task in counts.failing_tasks else 0.0


class TaskPair(Record):
    task: str
    request: str | None
    """The start of what the user asked, since a task's name is often a hash."""
    base_run: str | None
    """The id of a run with the task's outcome in that release. None once those runs are pruned."""
    release_run: str | None


class TaskChanges(Record):
    base: str
    """The release that they are compared with."""
    shared: int
    """The tasks with an outcome on both sides."""
    broke: list[str]
    """Every trial passed before, and most fail now."""
    mended: list[str]
    """Most trials failed before, and every one passes now."""
    flaky: list[str]
    """Both passed and failed within one side."""
    pairs: list[TaskPair] = Field(default_factory=list)
    """The two runs of the first tasks that broke or were mended."""

    def listed(self) -> Iterator[tuple[str, str]]:
        """A label and the first names, for each group that has any."""
        groups = {"Tasks that broke": self.broke, "Tasks mended": self.mended, "Flaky tasks": self.flaky}
        for label, tasks in groups.items():
            if tasks:
                rest = len(tasks[_MOST_NAMED:])
                yield label, ", ".join(tasks[:_MOST_NAMED]) + f" and {rest:,} more" * bool(rest)


def task_changes(before: Counts, after: Counts) -> TaskChanges:
    shared = sorted(before.tasks.keys() & after.tasks.keys())
    rates = {task: (_task_rate(before, task), _task_rate(after, task)) for task in shared}
    return TaskChanges(
        base=before.name,
        shared=len(shared),
        broke=[task for task, (old, new) in rates.items() if old == 0 and new > 0.5],
        mended=[task for task, (old, new) in rates.items() if old > 0.5 and new == 0],
        flaky=[task for task, (old, new) in rates.items() if 0 < old < 1 or 0 < new < 1],
    )


class CostChange(Record):
    measure: str
    """`steps`, `tokens`, `cost`, or `time` in seconds."""
    before: float
    """The mean of the runs that give it."""
    after: float
    p_value: float
    runs: int

    @property
    def increase(self) -> float:
        return self.after / self.before - 1

    def figures(self) -> tuple[str, str]:
        """Now and before."""
        now, before = (f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}" for mean in (self.after, self.before))
        return now, before

    def __str__(self) -> str:
        after, before = self.figures()
        return f"{before} to {after} {_UNITS[self.measure]} a run ({self.increase:+z.0%})"


def cost_changes(before: Counts, after: Counts) -> list[CostChange]:
    """For each measure that enough runs on both sides give. A total of 0 was not measured."""
    pairs = ((name, before.costs.get(name), after.costs.get(name)) for name in _UNITS)
    return [
        CostChange(
            measure=name,
            before=old.mean,
            after=new.mean,
            p_value=statistics.welch(old, new),
            runs=int(new.runs),
        )
        for name, old, new in pairs
        if old and new and old.total and new.total and min(old.runs, new.runs) >= FEWEST_RUNS_WITH_COSTS
    ]


def caveats(before: Counts, after: Counts, muted: frozenset[str]) -> Iterator[str]:
    """What may move the rates though the agent is the same, and what their difference rests on."""
    if elsewhere := sorted(before.environments.keys() - after.environments.keys() - {""}):
        here = ", ".join(name or "none" for name in after.environments)
        yield f"The environments differ: now {here}, and before {', '.join(elsewhere)}."
    old, new = before.tasks.keys(), after.tasks.keys()
    if old & new and len(new - old) >= CLEAR_SHIFT * len(new):
        yield f"{len(new - old):,} of the {counted(len(new), 'task')} are new."
    if old & new and len(old - new) >= CLEAR_SHIFT * len(old):
        yield f"{len(old - new):,} of the {counted(len(old), 'earlier task')} did not run."
    shares = {
        f"The domain {name}": (before.domains[name], after.domains[name])
        for name in sorted(before.domains | after.domains)[:_MOST_NAMED]
    }
    shares["The share with an outcome"] = before.labelled, after.labelled
    for subject, (was, now) in shares.items():
        one, other = Share(was, before.runs), Share(now, after.runs)
        if abs(other.rate - one.rate) >= CLEAR_SHIFT and abs(z_score(one, other)) >= 2 * CLEARLY:
            yield f"{subject} went from {percent(one.rate)} to {percent(other.rate)} of the runs."
    if "readings" in (before.basis, after.basis):
        yield "The rates rest on an LLM's readings of a random sample. Its errors are not in the interval."
    if before.basis == after.basis == "reported":
        yield "Only some runs have an outcome. The difference assumes that they are reported as before."
    if not muted.isdisjoint(before.patterns | after.patterns):
        yield "The difference leaves out muted patterns."
