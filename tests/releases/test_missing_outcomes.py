"""No evidence of failure is not evidence of success."""

from collections import Counter

import pytest

from failgraph.releases.counts import Counts
from failgraph.releases.trends import release_trends


@pytest.fixture
def fixed(shop):
    shop.ship("1.0", 200, late=50)
    shop.fix("late", "1.1")
    return shop


def answers(shop):
    return shop.gate("1.1").verdict, shop.fixes()[0].state


def test_runs_without_outcomes_prove_nothing(fixed):
    fixed.ship("1.1", 200, outcomes=False)
    report = fixed.gate("1.1")
    assert answers(fixed) == ("insufficient_data", "waiting")
    assert report.runs_to_review == fixed.fixes()[0].runs_to_review == 20
    assert (report.failure_rate.estimate, report.failure_rate.interval) == (None, [0, 1])
    assert fixed.read(release_trends).patterns[0].rates == [0.25, None]


def test_a_random_sample_settles_it(fixed):
    fixed.ship("1.1", 200)
    fixed.recount("1.1", passed=20, reviews={"sampled_success": 20})
    assert answers(fixed) == ("pass", "held")
    assert not fixed.fixes()[0].inferred


def test_runs_chosen_for_review_are_no_sample(fixed):
    fixed.ship("1.1", 200)
    fixed.recount("1.1", passed=40, reviews={"chosen_success": 40})
    assert answers(fixed) == ("insufficient_data", "waiting")


@pytest.mark.parametrize(("passed", "verdict"), [(150, "pass"), (60, "insufficient_data")])
def test_outcomes_for_passed_runs_alone_prove_no_fix_and_pass_only_what_cannot_be_worse(
    fixed, passed, verdict
):
    fixed.ship("1.1", 200)
    fixed.recount("1.1", passed=passed)
    assert answers(fixed) == (verdict, "waiting")


def test_outcomes_for_few_passed_runs_are_no_rise(fixed):
    fixed.ship("1.1", 200, late=45)
    fixed.recount("1.1", passed=20)
    assert fixed.gate("1.1").verdict == "insufficient_data"


def test_what_was_found_without_outcomes_can_go_without_them(shop):
    shop.ship("1.0", 200, late=50, outcomes=False)
    shop.fix("late", "1.1")
    shop.ship("1.1", 200, outcomes=False)
    assert answers(shop) == ("insufficient_data", "held")
    assert shop.fixes()[0].inferred


@pytest.mark.parametrize(
    ("late", "verdict"), [(12, "insufficient_data"), (40, "fail"), (0, "insufficient_data")]
)
def test_reports_of_failures_alone_can_fail_a_release_and_never_pass_one(shop, late, verdict):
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


def test_passes_alone_carry_no_rate(shop):
    for release, late in (("1.0", 2), ("1.1", 24)):
        shop.ship(release, 90, late=late, outcomes=False)
        shop.recount(release, passed=30)
    report = shop.gate("1.1")
    assert (report.verdict, report.failure_rate.estimate, shop.risk().failure_rate) == ("fail", None, None)


def test_a_sample_stands_for_the_runs_with_no_outcome_and_a_failed_answer_raises_it():
    def estimate(failed):
        reviews = Counter(sampled_success=8, sampled_failure=failed)
        return Counts(runs=200, passed=58, failed=10 + failed, reviews=reviews).rate().estimate

    assert estimate(2) == pytest.approx((12 + 130 * 0.2) / 200)
    assert estimate(2) < estimate(3) < estimate(4)


@pytest.mark.parametrize(("people", "basis", "estimate"), [(0, "readings", 0.1), (10, "sample", 0.5)])
def test_readings_carry_a_rate_until_people_disagree(people, basis, estimate):
    reviews = Counter(read_success=90, read_failure=10, sampled_success=people, sampled_failure=people)
    rate = Counts(runs=1000, passed=people, failed=people, reviews=reviews).rate()
    assert (rate.basis, rate.estimate) == (basis, pytest.approx(estimate))


def test_outcomes_that_are_reported_as_before_can_rule_out_a_rise(shop):
    for release in ("1.0", "1.1"):
        shop.ship(release, 2000, late=120)
        shop.recount(release, passed=280)
    assert shop.gate("1.1").verdict == "pass"
    shop.recount("1.1", passed=900)
    assert shop.gate("1.1").verdict == "insufficient_data"
