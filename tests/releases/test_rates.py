import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, fisher_exact

from failgraph.releases import Rate
from failgraph.releases.change import chance_of_paired_rise
from failgraph.releases.rates import chance_of_rise, share_of_budget
from tests.properties import seeded

rates = st.integers(1, 5000).flatmap(
    lambda runs: st.builds(Rate, count=st.integers(0, runs), runs=st.just(runs))
)


@seeded
@given(rates, rates)
def test_the_chance_of_a_rise_is_fishers(before, after):
    table = [[after.count, after.runs - after.count], [before.count, before.runs - before.count]]
    expected = fisher_exact(table, alternative="greater").pvalue if after.rate > before.rate else 1
    assert chance_of_rise(before, after) == pytest.approx(expected, rel=1e-6, abs=1e-200)


def test_patterns_too_rare_to_raise_an_alarm_take_no_share_of_the_budget():
    common = (Rate(count=30, runs=300), Rate(count=10, runs=100))
    rare = (Rate(count=1, runs=300), Rate(count=0, runs=100))
    assert share_of_budget(0.025, [common] * 5 + [rare] * 400) == 0.025 / 5


def test_a_rate_survives_json():
    rate = Rate(count=3, runs=2000)
    assert Rate.model_validate_json(rate.model_dump_json()) == rate
    assert rate.model_dump()["rate"] == 0.0015


@pytest.mark.parametrize(("broke", "mended"), [(8, 0), (9, 3), (150, 110)])
def test_the_paired_test_of_single_trials_is_mcnemars(broke, mended):
    expected = binomtest(broke, broke + mended, alternative="greater").pvalue
    assert chance_of_paired_rise([[12, 0]] * broke + [[0, 12]] * mended) == pytest.approx(expected, rel=0.05)


def test_a_rate_has_wilsons_interval():
    expected = binomtest(15, 60).proportion_ci(0.9, "wilson")
    assert Rate(count=15, runs=60).interval == pytest.approx(list(expected), abs=1e-4)
