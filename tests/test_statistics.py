import random

import pytest
from scipy import stats

from failgraph import statistics
from failgraph.statistics import Share


def test_fisher_and_wilson_agree_with_scipy():
    draw = random.Random(1)
    for _ in range(40):
        before, after = sorted(
            (Share(draw.randint(0, runs), runs) for runs in draw.choices([3, 20, 500], k=2)),
            key=lambda share: share.rate,
        )
        exact = stats.hypergeom.sf(
            after.cases - 1, before.runs + after.runs, before.cases + after.cases, after.runs
        )
        if after.rate > before.rate:
            assert statistics.fisher(before, after) == pytest.approx(exact)
            assert statistics.stratified_fisher([(before, after)]) == pytest.approx(exact)
        assert statistics.fisher(after, before) == 1
        wilson = stats.binomtest(*after).proportion_ci(0.9, "wilson")
        assert statistics.interval(after) == pytest.approx(tuple(wilson), abs=1e-9)


def test_the_difference_is_that_of_newcombes_first_example():
    assert statistics.difference(Share(48, 80), Share(56, 70), 0.95) == pytest.approx(
        (0.0524, 0.3339), abs=1e-4
    )


def test_single_paired_trials_give_mcnemars_test():
    rows = [[0, 1]] * 9 + [[1, 0]] * 2 + [[1, 1]] * 30
    assert statistics.paired_test(rows) == pytest.approx(stats.binom.sf(8, 11, 0.5))


def test_trials_that_all_end_alike_are_worth_one_run_a_task():
    assert statistics.clustered([Share(4, 4), Share(0, 4)] * 50).runs == pytest.approx(100, rel=0.02)


def test_the_e_value_finds_a_rise_and_seldom_one_that_is_not_there():
    assert statistics.e_value(Share(0, 60), Share(15, 60)) > 100
    assert statistics.e_value(Share(15, 60), Share(0, 60)) == 0
    draw, alarms = random.Random(2), 0
    for _ in range(100):
        before, cases, peak = Share(sum(draw.random() < 0.2 for _ in range(100)), 100), 0, 0
        for runs in range(1, 200):
            cases += draw.random() < 0.2
            peak = max(peak, statistics.e_value(before, Share(cases, runs)))
        alarms += peak >= 20
    assert alarms <= 5
