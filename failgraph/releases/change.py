"""Whether failures rose or fell from some runs to others, when not every run has an outcome.

A change in which outcomes get reported looks like a change in the failure rate. So where coverage differs,
a rise or a drop counts only with a second witness that no such change could have produced.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from statistics import NormalDist

import numpy as np

from failgraph.releases.counts import ALL, FEWEST_OF_EACH, Counts, Estimate, Failures, Moments, Pool
from failgraph.releases.rates import Z_90, Share, chance_of_rise, z_score

FEWEST_SHARED_TASKS = 5
FEWEST_CLEAN_RUNS = 10
CHANCE_OF_CLEAN_RUNS = 0.04
"""How seldom the old rate may leave so many runs without the pattern."""
CHANCE_OF_ABSENCE = 0.1
"""The same by Fisher's test, which allows for the old rate being luck."""
UNLIKE_COVERAGE = 1.5
"""In standard errors."""
WORTH_TESTING = 1.5
"""No exact test finds a rise of fewer standard errors, and most patterns need go no further."""
_STEPS = 12
_MOST_CONVOLVED = 200


@dataclass
class Change:
    before: Pool
    after: Pool
    light: bool = False
    """See `chance_of_rise`."""

    @cached_property
    def same_coverage(self) -> bool:
        before, after = self.before, self.after
        if not before.unlabelled or not after.unlabelled:
            return before.unlabelled == after.unlabelled
        moved = z_score(Share(before.labelled, before.runs), Share(after.labelled, after.runs))
        return abs(moved) < UNLIKE_COVERAGE

    @cached_property
    def is_trusted(self) -> bool:
        """Whether the two estimates can be compared as they are."""
        return self.same_coverage or self.after.unbiased_estimate is not None

    @cached_property
    def by_reports(self) -> bool:
        """Outcomes come for failures alone, on both sides, so the shares reported can be compared."""
        (passed, failed), (passed_after, _) = self.before.reported, self.after.reported
        return not passed and not passed_after and failed > 0 and self.before.estimate is None

    def shares(self, failures: Failures) -> tuple[Share, Share] | None:
        """The two rates to compare for a rise, or None when nothing like is known of both sides."""
        before, after = self.before, self.after
        old, new = self._estimates
        if old and new:
            return before.estimated(failures, old), after.estimated(failures, new)
        if old:
            return before.estimated(failures, old), after.share(after.confirmed(failures))
        if self.by_reports:
            return _reports(before, failures), _reports(after, failures)
        if not new and not before.labelled:
            return before.share(before.inferred(failures)), after.share(after.inferred(failures))
        return None

    def may_have_risen(self, failures: Failures) -> bool:
        shares = self.shares(failures)
        return bool(self.shared_tasks) or (shares is not None and z_score(*shares) >= WORTH_TESTING)

    def rise(self, failures: Failures) -> float:
        """How often an unchanged agent would show such a rise."""
        chance = self.apparent_rise(failures)
        old, new = self._estimates
        if chance == 1 or self.is_trusted or not (old and new):
            return chance
        before, after = self.before, self.after
        least = after.estimated(failures, new._replace(rate=self._bounds[0]))
        more_reports = self._rise(
            before.share(before.confirmed(failures)), after.share(after.confirmed(failures))
        )
        return max(chance, min(more_reports, self._rise(before.estimated(failures, old), least)))

    def apparent_rise(self, failures: Failures) -> float:
        """As `rise`, but taking the outcomes at face value."""
        if self.is_paired:
            return self._paired_rise(failures)
        shares = self.shares(failures)
        chance = self._rise(*shares) if shares else 1.0
        return min(2 * min(chance, self._paired_rise(failures)), 1.0) if self.shared_tasks else chance

    def drop(self, failures: Failures) -> float:
        """How often an unchanged agent would show such a drop. Blind runs are no evidence."""
        before, after = self.before, self.after
        chance = min(self._drop_by_outcomes(failures), self._drop_by_inference(failures))
        if chance == 1 or (before.unbiased_estimate and after.unbiased_estimate):
            return chance
        return max(chance, _drop(before.share(before.seen(failures)), after.share(after.seen(failures))))

    def shows_absence(self, pattern_id: str) -> bool:
        """Whether the later runs would have shown the pattern at its earlier rate."""
        if self.drop(pattern_id) > CHANCE_OF_ABSENCE:
            return False
        old, new = self._estimates
        if old and new and self.before.confirmed(pattern_id):
            rate, runs = (
                self.before.estimated(pattern_id, old).rate,
                self.after.estimated(pattern_id, new).runs,
            )
        else:
            rate, runs = self.before.seen(pattern_id) / self.before.runs, self.after.share(0).runs
        return runs >= FEWEST_CLEAN_RUNS and (1 - rate) ** runs <= CHANCE_OF_CLEAN_RUNS

    def may_hide_a_rise(self, level: float) -> bool:
        """The outcomes say that the rate moved, but so did their coverage, and the truth may be worse."""
        old, new = self._estimates
        if self.is_trusted or not (old and new):
            return False
        was, now = self.before.estimated(ALL, old), self.after.estimated(ALL, new)
        worst = self.after.share(self._bounds[1] * self.after.runs)
        silent = bool(self.before.failed) and not self.after.failed
        improved = self.after.coverage < self.before.coverage and (silent or _drop(was, now) <= 2 * level)
        return (improved or self.apparent_rise(ALL) <= level) and self._rise(was, worst) <= level

    @cached_property
    def hides_failures(self) -> bool:
        """The later outcomes are fewer and look better, and nothing else shows that the runs are."""
        old, new = self._estimates
        if self.is_trusted or not (old and new) or self.after.coverage >= self.before.coverage:
            return False
        apparent = _drop(self.before.estimated(ALL, old), self.after.estimated(ALL, new))
        return apparent <= CHANCE_OF_CLEAN_RUNS and self.drop(ALL) > CHANCE_OF_ABSENCE

    @cached_property
    def _estimates(self) -> tuple[Estimate | None, Estimate | None]:
        before, after = self.before, self.after
        if self.same_coverage:
            return before.estimate, after.estimate
        return before.unbiased_estimate or before.estimate, after.unbiased_estimate or after.estimate

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        """On the later failure rate, whichever runs got an outcome.

        A detector that separates passed from failed runs tells how much more or less often the runs without
        an outcome fail. Without one, any number of them may have.
        """
        after = self.after
        least, most = 0.0, 1.0
        passed, failed = (
            Moments.of([self.before.scores(name), after.scores(name)]) for name in ("success", "failure")
        )
        labelled, unlabelled = after.scores("success", "failure"), after.scores("unknown")
        measured = min(passed.runs, failed.runs, labelled.runs) >= FEWEST_OF_EACH
        if measured and unlabelled.runs >= 0.9 * after.unlabelled > 0:
            doubt = sqrt(passed.variance / passed.runs + failed.variance / failed.runs)
            separation = failed.mean - passed.mean
            if separation > 4 * doubt:
                gap = (unlabelled.mean - labelled.mean) / separation
                noise = labelled.variance / labelled.runs + unlabelled.variance / unlabelled.runs
                margin = Z_90 * sqrt(noise + (gap * doubt) ** 2) / separation
                rate = after.scores("failure").runs / labelled.runs + gap
                least, most = (min(max(rate + side, 0.0), 1.0) for side in (-margin, margin))
        return (
            (after.failed + least * after.unlabelled) / after.runs,
            (after.failed + most * after.unlabelled) / after.runs,
        )

    def _rise(self, before: Share, after: Share) -> float:
        return chance_of_rise(before, after, light=self.light)

    def _drop_by_outcomes(self, failures: Failures) -> float:
        before, after = self.before, self.after
        old, new = self._estimates
        was = before.estimated(failures, old) if old else before.share(before.confirmed(failures))
        if new and self.is_trusted:
            return _drop(was, after.estimated(failures, new))
        # Other failures are still reported, and these have become rare among them.
        among_failures = _drop(
            before.share(before.confirmed(failures), before.failed),
            after.share(after.confirmed(failures), after.failed),
        )
        if not new:
            return among_failures if self.by_reports else 1.0
        unseen = self._bounds[1] * after.runs - after.failed
        at_worst = _drop(was, after.share(after.confirmed(failures) + unseen))
        more_passes = _drop(after.share(after.passed), before.share(before.passed))
        return max(_drop(was, after.estimated(failures, new)), min(among_failures, at_worst, more_passes))

    def _drop_by_inference(self, failures: Failures) -> float:
        """What was found without outcomes before would be found without them again."""
        before, after = self.before, self.after
        if before.estimate and after.estimate:
            return 1.0
        return _drop(
            before.share(before.inferred(failures), before.unlabelled),
            after.share(after.inferred(failures), after.unlabelled),
        )

    @cached_property
    def shared_tasks(self) -> set[str]:
        """Those with an outcome on both sides. Too few to test count as none."""
        if len(self.after.releases) != 1:
            return set()
        now = self.after.releases[0].tasks.trials.keys()
        shared = {task for counts in self.before.releases for task in now & counts.tasks.trials.keys()}
        return shared if len(shared) >= FEWEST_SHARED_TASKS else set()

    @property
    def has_whole(self) -> bool:
        """Whether the later runs are all there were. Failures alone are, if they ran the same tasks."""
        if all(counts.has_rates for counts in self.after.releases):
            return True
        known = {task for counts in self.before.releases for task in counts.tasks.trials}
        return bool(known) and len(self.shared_tasks) >= 0.9 * len(known)

    @cached_property
    def is_paired(self) -> bool:
        """Whether the shared tasks are most of the later runs, and so speak for them all."""
        if not self.shared_tasks:
            return False
        tasks = self.after.releases[0].tasks
        runs = tasks.trials.total() if tasks.is_sample else self.after.labelled
        return 2 * sum(tasks.trials[task] for task in self.shared_tasks) >= runs

    def _paired_rise(self, failures: Failures) -> float:
        releases = [*self.after.releases, *self.before.releases]
        having = [counts.tasks.having(failures) for counts in releases]
        rows = [_shares_of(task, releases, having) for task in self.shared_tasks & set().union(*having)]
        return chance_of_paired_rise([row for row in rows if min(row) < max(row)])


def _shares_of(task: str, releases: list[Counts], having: list[Counter[str]]) -> list[int]:
    tried = (
        (cases.get(task, 0), counts.tasks.trials.get(task))
        for counts, cases in zip(releases, having, strict=True)
    )
    return [round(_STEPS * cases / trials) for cases, trials in tried if trials]


def chance_of_paired_rise(rows: list[list[int]]) -> float:
    """A permutation test. Each row is one task's failure rate in the release and then in earlier ones.

    If nothing changed, the release's could as well be any of its row. For one earlier release and one trial
    this is McNemar's exact test. scipy's samples the permutations, so its answer would vary and take longer.
    """
    observed = sum(row[0] for row in rows)
    means = [sum(row) / len(row) for row in rows]
    variance = sum(
        sum(value**2 for value in row) / len(row) - mean**2 for row, mean in zip(rows, means, strict=True)
    )
    if observed <= sum(means):
        return 1.0
    if len(rows) > _MOST_CONVOLVED:
        return NormalDist(sum(means), sqrt(variance)).cdf(2 * sum(means) - observed + _STEPS / 2)
    chances = np.ones(1)
    for row in rows:
        chances = np.convolve(chances, np.bincount(row) / len(row))
    return float(chances[observed:].sum())


def _drop(before: Share, after: Share) -> float:
    return chance_of_rise(after, before, light=True) if z_score(after, before) >= 1 else 1.0


def _reports(pool: Pool, failures: Failures) -> Share:
    return pool.share(pool.confirmed(failures) * pool.reported[1] / pool.failed if pool.failed else 0)
