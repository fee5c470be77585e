import pytest

from failgraph.graph_schema import NotFound
from failgraph.releases.comparison import compare_releases
from failgraph.storage.models import Pattern, RootCause
from tests.releases.shipping import GUARD, GUARDED, PROMPT


def test_a_first_release_passes(shop):
    shop.ship("1.0", 60, late=40)
    assert shop.outcome("1.0") == ("pass", {"new late"})


def test_few_runs_give_the_number_needed(shop):
    shop.ship("1.0", 3)
    report = shop.gate("1.0")
    assert (report.verdict, report.runs_needed) == ("insufficient_data", 17)
    assert shop.gate("1.0", min_runs=3).verdict == "pass"


def test_a_release_without_runs_names_those_that_have_some(shop):
    shop.ship("v1.0", 60)
    shop.ship(None, 7)
    report = shop.gate("1.0", min_runs=0)
    assert report.verdict == "insufficient_data"
    assert "v1.0" in report.notes[0]
    assert "7 runs" in report.notes[1]


def test_an_unknown_agent_is_an_error(shop):
    with pytest.raises(NotFound):
        shop.gate("1.0")


def test_rates_are_compared_and_not_counts(shop):
    shop.ship("1.0", 60, late=6)
    shop.ship("1.1", 6000, late=600)
    shop.ship("1.2", 40, late=16)
    assert shop.outcome("1.1") == ("pass", set())
    assert shop.outcome("1.2") == ("fail", {"spiked overall!", "spiked late!", "systemic late"})


def test_a_pattern_can_spike_while_the_overall_rate_stays(shop):
    shop.ship("1.0", 200, late=4, rude=40)
    shop.ship("1.1", 200, late=40, rude=4)
    assert shop.outcome("1.1") == ("fail", {"spiked late!"})


def test_unexplained_failures_raise_the_overall_rate(shop):
    shop.ship("1.0", 100, unexplained=5)
    shop.ship("1.1", 100, unexplained=25)
    assert shop.outcome("1.1") == ("fail", {"spiked overall!"})


def test_a_new_pattern_blocks_only_beyond_chance(shop):
    shop.ship("1.0", 100, late=20)
    shop.ship("1.1", 100, rude=1, slow=15)
    assert shop.outcome("1.1") == ("fail", {"new rude", "new slow!"})


def test_old_releases_leave_the_baseline_and_small_ones_widen_it(shop):
    shop.ship("1.0", 1000, late=40)
    for release in ("1.1", "1.2", "1.3", "1.4"):
        shop.ship(release, 25, late=1)
    shop.ship("1.5", 5)
    shop.ship("1.6", 50, late=15)
    assert shop.gate("1.6").baseline_releases == ["1.1", "1.2", "1.3", "1.4"]
    assert shop.gate("1.6").verdict == "fail"


def test_later_releases_and_runs_without_one_are_ignored(shop):
    shop.ship(None, 500, late=1)
    shop.ship("1.10", 500, late=1)
    shop.ship("1.8", 60, late=20)
    shop.ship("1.9", 60, late=20)
    assert shop.outcome("1.9") == ("pass", set())


def test_merged_causes_count_as_one_pattern(shop):
    shop.ship("1.0", 100, late=20)
    shop.ship("1.1", 100, tardy=20)
    shop.change(RootCause, "cause_tardy", pattern_id="late")
    assert shop.outcome("1.1") == ("pass", set())


def test_one_sure_return_blocks_even_on_few_runs(shop):
    shop.cured(prompt=GUARDED)
    shop.ship("1.2", 4, late=1)
    assert shop.outcome("1.1") == ("pass", set())
    assert shop.outcome("1.2") == ("fail", {"regressed late!"})
    (finding,) = shop.gate("1.2").findings
    assert finding.fix.changes.prompt_added == finding.changes_since.prompt_removed == [GUARD]


def test_a_return_blocks_until_it_is_gone(shop):
    shop.cured()
    shop.ship("1.2", 60, late=2)
    shop.ship("1.3", 60, late=2)
    shop.ship("1.4", 60)
    assert [shop.gate(release).verdict for release in ("1.2", "1.3", "1.4")] == ["fail", "fail", "pass"]


@pytest.mark.parametrize(
    ("runs", "expected"), [(1, ("pass", "regressed late")), (14, ("fail", "regressed late!"))]
)
def test_uncertain_matches_block_only_beyond_chance(shop, runs, expected):
    shop.cured()
    shop.ship("1.2", 60, late=runs, sure=False)
    verdict, found = shop.outcome("1.2")
    assert verdict == expected[0]
    assert expected[1] in found


def test_uncertain_matches_add_up_and_never_become_the_baseline(shop):
    shop.cured(prompt=GUARDED)
    for release in ("1.2", "1.3", "1.4"):
        shop.ship(release, 40, late=4, sure=False)
    shop.ship("1.5", 40, late=3, sure=False)
    assert shop.gate("1.5").verdict == "fail"
    assert shop.gate("1.5").findings[0].changes_since.prompt_removed == [GUARD]


def test_scattered_uncertain_matches_are_noise(shop):
    shop.cured()
    for number in range(2, 14):
        shop.ship(f"1.{number}", 60, late=number % 3, sure=False)
        assert shop.gate(f"1.{number}").verdict == "pass"
    assert shop.fixes()[0].state == "held"


def test_a_release_that_failed_is_no_baseline_until_a_person_accepts_it(shop):
    shop.ship("1.0", 100)
    shop.ship("1.1", 100, late=30)
    shop.ship("1.2", 100, late=30)
    report = shop.gate("1.2")
    assert (report.verdict, report.baseline_releases) == ("fail", ["1.0"])
    assert "leaves out 1.1" in report.notes[0]
    shop.accept("1.1")
    assert (shop.gate("1.2").verdict, shop.gate("1.2").baseline_releases) == ("pass", ["1.1"])
    shop.accept("1.1", accepted=False)
    assert shop.gate("1.2").verdict == "fail"


def test_a_fix_recorded_early_waits_for_its_own_commit(shop):
    shop.ship("a1b2c3d", 60, late=15)
    shop.fix("late", "ffe12ab")
    shop.ship("b7c8d9e", 60, late=15)
    shop.ship("ffe12ab", 60)
    assert (shop.gate("b7c8d9e").verdict, shop.fixes()[0].state) == ("pass", "held")


def test_lines_that_name_the_customer_are_no_change(shop):
    for name in ("Ada", "Bo", "Cy", "Di"):
        shop.ship("1.0", 10, prompt=f"{PROMPT}\nThe caller is {name} Hill.")
        shop.ship("1.1", 10, prompt=f"{GUARDED}\nThe caller is {name} Stone.")
    assert shop.gate("1.1").changes.summary() == f'prompt line added: "{GUARD}"'


@pytest.mark.parametrize(
    ("old", "new"),
    [("Book between 09:00 and 17:00.", "Book between 08:00 and 17:00."), ("Pay $10000.", "Pay $50000.")],
)
def test_changed_hours_and_amounts_are_changes(shop, old, new):
    shop.ship("1.0", 30, prompt=f"It is 09:12. {old}")
    shop.ship("1.1", 30, prompt=f"It is 14:40. {new}")
    changes = shop.gate("1.1").changes
    assert (changes.prompt_removed, changes.prompt_added) == ([old], [new])


def test_an_uncertain_match_does_not_spoil_a_removal(shop):
    shop.cured(late=1, sure=False)
    shop.ship("1.2", 60, late=1)
    assert shop.outcome("1.1") == ("pass", set())
    assert "regressed late!" in shop.outcome("1.2")[1]


def test_a_reduced_pattern_blocks_only_when_it_rises(shop):
    shop.ship("1.0", 200, late=60)
    shop.fix("late", "1.1")
    shop.ship("1.1", 200, late=8)
    shop.ship("1.2", 200, late=11)
    shop.ship("1.3", 200, late=30)
    assert shop.outcome("1.2") == ("pass", {"systemic late"})
    assert shop.outcome("1.3") == ("fail", {"regressed late!", "spiked overall!", "systemic late"})


@pytest.mark.parametrize("sure", [True, False])
def test_a_fix_that_never_worked_cannot_regress(shop, sure):
    shop.ship("1.0", 60, late=15, sure=sure)
    shop.fix("late", "1.1")
    shop.ship("1.1", 60, late=14, sure=sure)
    shop.ship("1.2", 60, late=16, sure=sure)
    assert shop.outcome("1.1") == ("pass", set())
    assert shop.outcome("1.2") == ("pass", {"systemic late"})
    assert "not been seen to work" in shop.gate("1.2").notes[0]


def test_a_rare_pattern_that_skipped_a_small_release_was_not_removed(shop):
    shop.ship("1.0", 1000, late=5)
    shop.fix("late", "1.1")
    shop.ship("1.1", 30)
    shop.ship("1.2", 1000, late=5)
    assert shop.outcome("1.2") == ("pass", set())


@pytest.mark.parametrize(("runs", "verdict"), [(3, "pass"), (45, "fail")])
def test_a_second_fix_takes_over_only_if_it_works(shop, runs, verdict):
    shop.cured()
    shop.ship("1.2", 200, late=50)
    shop.fix("late", "1.3", "Tried again")
    shop.ship("1.3", 200, late=runs)
    assert shop.gate("1.3").verdict == verdict
    assert shop.gate("1.2").findings[0].fix.release == "1.1"


def test_a_hotfix_of_the_old_line_is_no_regression_and_no_baseline(shop):
    shop.cured()
    shop.ship("1.0.1", 60, late=14)
    shop.ship("1.2", 60)
    assert shop.outcome("1.0.1") == ("pass", set())
    assert shop.gate("1.2").baseline_releases == ["1.1"]


def test_a_fix_in_a_hotfix_does_not_make_a_regression_of_a_line_without_it(shop):
    shop.ship("1.0.0", 60, late=15)
    shop.ship("1.1.0", 60, late=15)
    shop.fix("late", "1.0.1")
    shop.ship("1.0.1", 60)
    assert shop.outcome("1.1.0") == ("pass", set())
    assert shop.fixes()[0].state == "held"
    shop.ship("1.0.2", 60, late=1)
    assert shop.outcome("1.0.2") == ("fail", {"regressed late!"})


def test_a_muted_pattern_blocks_neither_itself_nor_through_the_overall_rate(shop):
    shop.cured()
    shop.ship("1.2", 60, late=40)
    shop.change(Pattern, "late", muted=True)
    assert shop.outcome("1.2") == ("pass", {"regressed late"})


def test_waiting_runs_hold_the_verdict_back_unless_something_blocks(shop):
    shop.cured()
    shop.ship("1.2", 60, pending=2)
    shop.ship("1.3", 60, pending=2, late=1)
    assert [shop.gate(release).verdict for release in ("1.2", "1.3")] == ["insufficient_data", "fail"]


def test_an_undiagnosed_baseline_raises_no_alarm(shop):
    shop.ship("1.0", 100, pending=30)
    shop.ship("1.1", 100, late=30)
    assert shop.outcome("1.1") == ("insufficient_data", {"new late"})


def test_failures_alone_give_no_rates_but_show_what_is_systemic(shop):
    shop.ship("1.0", 30, late=1, rude=29)
    shop.ship("1.1", 30, late=1, rude=29)
    shop.ship("1.2", 30, late=30)
    report = shop.gate("1.2")
    assert shop.outcome("1.2") == ("insufficient_data", {"systemic late"})
    assert report.failure_rate is report.findings[0].rate is None
    assert "rates cannot be known" in report.notes[0]


@pytest.mark.parametrize("other_failures", [0, 3])
def test_failures_alone_show_a_return(shop, other_failures):
    shop.ship("1.0", 8, late=8)
    shop.fix("late", "1.1")
    shop.ship("1.1", other_failures, rude=other_failures)
    shop.ship("1.2", 1, late=1)
    assert shop.outcome("1.2") == ("fail", {"regressed late!"})


def test_a_release_in_which_everything_fails_does_not_pass_and_is_no_baseline(shop):
    shop.ship("1.0", 100, late=5)
    shop.ship("1.1", 100, late=100)
    shop.ship("1.1.1", 100, late=100)
    shop.ship("1.2", 100, late=30)
    assert shop.outcome("1.1") == ("insufficient_data", set())
    assert shop.gate("1.1.1").verdict == "insufficient_data"
    assert shop.gate("1.2").verdict == "fail"


def test_runs_without_an_outcome_count_and_a_change_in_reporting_is_noted(shop):
    shop.ship("1.0", 100, late=5, outcomes=False)
    shop.ship("1.1", 100, late=30, outcomes=False)
    shop.ship("1.2", 100, late=10)
    assert shop.gate("1.1").verdict == "fail"
    assert "with an outcome went from 0% to 100%" in " ".join(shop.gate("1.2").notes)


@pytest.mark.parametrize(("before", "runs", "back"), [(15, 60, 10), (10, 50, 4), (40, 400, 12)])
def test_a_pattern_that_went_away_and_came_back_needs_no_recorded_fix(shop, before, runs, back):
    shop.ship("1.0", runs, late=before)
    shop.ship("1.1", runs, prompt=GUARDED)
    shop.ship("1.2", runs, late=back)
    shop.ship("1.3", runs, late=back)
    for release in ("1.2", "1.3"):
        finding = shop.gate(release).findings[0]
        assert (finding.kind, finding.blocking) == ("regressed", True)
        assert finding.changes_since.prompt_removed == [GUARD]


def test_a_clear_improvement_becomes_the_baseline(shop):
    for release, late in (("1.0", 40), ("1.1", 40), ("1.2", 5), ("1.3", 25)):
        shop.ship(release, 100, late=late)
    report = shop.gate("1.3")
    assert (report.verdict, report.baseline_releases) == ("fail", ["1.2"])


def test_an_accepted_return_no_longer_blocks(shop):
    shop.cured()
    shop.ship("1.2", 60, late=9)
    shop.ship("1.3", 60, late=9)
    shop.accept("1.2")
    assert shop.gate("1.3").verdict == "pass"


def test_muting_changes_no_reported_rate(shop):
    shop.ship("1.0", 60, late=3)
    shop.ship("1.1", 60, late=30)
    shop.change(Pattern, "late", muted=True)
    report = shop.gate("1.1")
    assert (report.verdict, report.failure_rate.rate, report.baseline_failure_rate.rate) == (
        "pass",
        0.5,
        0.05,
    )


def test_environments_are_judged_apart(shop):
    shop.ship("1.0", 100, late=5)
    shop.ship("1.1", 100, late=5, environment="production")
    shop.ship("1.1", 100, late=40, environment="staging")
    shop.accept("1.1")
    shop.ship("1.2", 100, late=25, environment="production")
    shop.ship("1.2", 900, late=360, environment="staging")
    assert shop.gate("1.1", environment="production").baseline_releases == ["1.0"]
    assert shop.gate("1.2", environment="staging").verdict == "pass"
    assert (shop.gate("1.2").verdict, shop.gate("1.2").environment) == ("fail", "production")
    assert shop.gate("1.0", environment="prod").verdict == "insufficient_data"


def test_an_old_fix_is_still_guarded_after_many_releases(shop):
    shop.cured()
    for number in range(2, 40):
        shop.ship(f"1.{number}", 30, late=number == 39)
    assert shop.outcome("1.39") == ("fail", {"regressed late!"})
    assert shop.fixes()[0].before.rate == 0.25


def test_a_rise_in_steps_too_small_to_block_is_noted(shop):
    for number in range(6):
        shop.ship(f"1.{number}", 200, late=20 + 5 * number)
    report = shop.gate("1.5")
    assert report.verdict == "pass"
    assert report.notes == ["The failure rate has crept up: it was 12.5% in 1.0, 1.1, 1.2."]


def test_a_pass_rules_out_the_margin_and_otherwise_says_how_many_runs_it_takes(shop):
    shop.ship("1.0", 200, late=40)
    shop.ship("1.1", 20, late=4)
    report = shop.gate("1.1")
    assert (report.verdict, report.difference.estimate) == ("insufficient_data", 0)
    assert shop.gate("1.1", margin=0.25).verdict == "pass"
    runs = 5 * -(-(20 + report.runs_needed) // 5)
    shop.ship("1.1", runs, late=runs // 5)
    assert (shop.gate("1.1").verdict, runs < 60) == ("pass", True)


def test_a_rise_that_nobody_accepted_still_fails_many_releases_on(shop):
    for number in range(30):
        shop.ship(f"1.{number}", 24, late=12 * bool(number))
    assert (shop.gate("1.29").verdict, shop.gate("1.29").baseline_releases) == ("fail", ["1.0"])


def test_a_release_seen_only_in_staging_is_compared_with_the_last_shipped(shop):
    shop.ship("1.0", 60, late=15, environment="production")
    shop.fix("late", "1.1")
    shop.ship("1.1", 60, environment="production")
    shop.ship("1.2", 60, late=2, environment="staging")
    assert shop.outcome("1.2") == ("fail", {"regressed late!"})
    comparison = shop.read(compare_releases, "1.1", "1.2")
    assert comparison.difference == shop.gate("1.2", baseline="1.1").difference
    assert "environments differ" in shop.gate("1.2").notes[0]
