"""No evidence of failure is not evidence of success."""

import pytest

from failgraph.releases import is_gone, load_history
from failgraph.storage.models import Sums


def scores(**groups):
    """Each group's scores, as how many runs have each."""
    return {
        name: Sums(
            runs=sum(runs.values()),
            total=sum(score * times for score, times in runs.items()),
            squares=sum(score**2 * times for score, times in runs.items()),
        )
        for name, runs in groups.items()
    }


@pytest.fixture
def fixed(shop):
    shop.ship("1.0", 200, late=50)
    shop.fix("late", "1.1")
    return shop


def answers(shop):
    return shop.gate("1.1").verdict, shop.fixes()[0].state, is_gone(shop.read(load_history), "late")


def test_runs_without_outcomes_prove_nothing(fixed):
    fixed.ship("1.1", 200, outcomes=False)
    report = fixed.gate("1.1")
    assert answers(fixed) == ("insufficient_data", "waiting", False)
    assert report.runs_to_review == fixed.fixes()[0].runs_to_review == 20
    assert (report.failure_rate.estimate, report.failure_rate.interval) == (None, [0, 1])


def test_a_random_sample_settles_it(fixed):
    fixed.ship("1.1", 200)
    fixed.recount("1.1", passed=20, reviews={"sampled_success": 20})
    assert answers(fixed) == ("pass", "held", True)


def test_runs_chosen_for_review_are_no_sample(fixed):
    fixed.ship("1.1", 200)
    fixed.recount("1.1", passed=40, reviews={"chosen_success": 40})
    assert answers(fixed) == ("insufficient_data", "waiting", False)


@pytest.mark.parametrize(("passed", "verdict"), [(150, "pass"), (60, "insufficient_data")])
def test_outcomes_for_passed_runs_alone_prove_no_fix_and_pass_only_what_cannot_be_worse(
    fixed, passed, verdict
):
    fixed.ship("1.1", 200)
    fixed.recount("1.1", passed=passed)
    assert answers(fixed) == (verdict, "waiting", False)


def test_outcomes_for_few_passed_runs_are_no_rise(fixed):
    fixed.ship("1.1", 200, late=45)
    fixed.recount("1.1", passed=20)
    assert fixed.gate("1.1").verdict == "insufficient_data"


def test_a_good_detector_vouches_for_a_sample_of_outcomes(fixed):
    fixed.recount("1.0", scores=scores(success={50: 140, 200: 10}, failure={900: 50}))
    fixed.ship("1.1", 200)
    fixed.recount("1.1", passed=40, scores=scores(success={50: 38, 200: 2}, unknown={50: 150, 200: 10}))
    assert answers(fixed) == ("pass", "held", True)
    fixed.recount("1.1", scores=scores(success={50: 38, 200: 2}, unknown={50: 60, 900: 100}))
    assert answers(fixed) == ("insufficient_data", "waiting", False)


def test_the_detector_corrects_and_narrows_an_estimate(shop):
    shop.ship("1.0", 400, late=8)
    shop.recount("1.0", passed=32)
    alone = shop.gate("1.0").failure_rate
    shop.recount("1.0", scores=scores(success={100: 32}, failure={900: 8}, unknown={100: 252, 900: 108}))
    helped = shop.gate("1.0").failure_rate
    assert (alone.rate, alone.coverage, alone.estimate) == (0.02, 0.1, 0.2)
    assert helped.estimate == pytest.approx(0.29)
    assert helped.interval[1] - helped.interval[0] < 0.7 * (alone.interval[1] - alone.interval[0])


def test_what_was_found_without_outcomes_can_go_without_them(shop):
    shop.ship("1.0", 200, late=50, outcomes=False)
    shop.fix("late", "1.1")
    shop.ship("1.1", 200, outcomes=False)
    assert answers(shop) == ("insufficient_data", "held", True)


@pytest.mark.parametrize(("late", "verdict"), [(12, "pass"), (40, "fail"), (0, "insufficient_data")])
def test_reports_of_failures_alone_are_compared_while_they_keep_coming(shop, late, verdict):
    for release, runs in (("1.0", 10), ("1.1", late)):
        shop.ship(release, 200, late=runs)
        shop.recount(release, passed=0)
    assert shop.gate("1.1").verdict == verdict


def test_outcomes_that_stop_coming_for_failures_do_not_pass_a_release_after_a_good_one(shop):
    shop.ship("1.0", 60, late=3)
    shop.ship("1.1", 60)
    shop.recount("1.1", passed=35)
    assert shop.gate("1.1").verdict == "insufficient_data"


def test_a_drop_that_only_fewer_outcomes_show_is_no_baseline_and_no_forecast(shop):
    shop.ship("1.0", 200, late=50)
    shop.ship("1.1", 200)
    shop.recount("1.1", passed=150)
    report = shop.risk()
    assert report.failure_rate == pytest.approx(0.25)
    assert "one-sided outcomes" in report.notes[0]
    shop.ship("1.2", 200, late=50)
    assert (shop.gate("1.2").verdict, shop.gate("1.2").baseline_releases) == ("pass", ["1.0"])


def test_a_baseline_without_outcomes_passes_nothing_until_it_is_reviewed(shop):
    shop.ship("1.0", 60, outcomes=False)
    shop.ship("1.1", 60, late=40)
    report = shop.gate("1.1")
    assert (report.verdict, "--release 1.0" in report.summary) == ("insufficient_data", True)
    shop.recount("1.0", passed=20, reviews={"sampled_success": 20})
    assert shop.gate("1.1").verdict == "fail"
