import pytest

from failgraph.graph_schema import Fingerprint, ToolSpec
from failgraph.storage.models import Pattern, RootCause
from tests.releases.shipping import GUARD, GUARDED, PROMPT, Shop, tools

REWORDED = "Before confirming a table, look at the opening hours."


def rates(report):
    return {risk.key: risk.expected_rate for risk in report.risks}


def test_no_history_is_not_called_safe(shop):
    shop.ship("1.0", 60, late=15, tools=tools("get_table", "list_guests"), domain="dining")
    report = Shop(shop.store, "coder").risk(tools=tools("get_file", "list_commits"), domain="software")
    assert (report.has_history, report.risks) == (False, [])
    assert "unknown" in report.summary


def test_what_is_left_out_is_as_in_the_latest_release(store):
    shop = Shop(store)
    shop.cured(prompt=GUARDED)
    report = shop.risk()
    (risk,) = report.risks
    assert (risk.expected_rate, risk.undone_fix, risk.fix.release) == (0, None, "1.1")
    assert not report.changes
    assert 0 < risk.interval[1] < 0.1


@pytest.mark.parametrize(
    ("cure", "candidate", "words"),
    [
        ({"prompt": GUARDED}, {"system_prompt": PROMPT}, f'drops the prompt line "{GUARD}"'),
        ({"prompt": GUARDED}, {"system_prompt": ""}, "drops"),
        ({"prompt": GUARDED}, {"system_prompt": f"{PROMPT}\nSpeak French."}, "drops"),
        ({"prompt": GUARDED}, {"system_prompt": f"{PROMPT}\n{REWORDED}"}, f'as "{REWORDED}"'),
        ({"prompt": GUARDED}, {"system_prompt": f"{PROMPT}\nNever {GUARD.lower()}"}, "rewords"),
        ({"prompt": PROMPT.splitlines()[0]}, {"system_prompt": PROMPT}, "brings back the prompt line"),
        ({"model": "large"}, {"model": "small"}, "goes back to the model small"),
        ({"model": "large"}, {"model": "tiny"}, "replaces the model large"),
        ({"tools": tools("book", "cancel", "hours")}, {"tools": tools("book", "cancel")}, "drops the tool"),
        ({"tools": tools("book")}, {"tools": tools("book", "cancel")}, "brings back the tool"),
    ],
)
def test_undoing_a_fix_warns_first(shop, cure, candidate, words):
    shop.cured(**cure, rude=30)
    first = shop.risk(**candidate).risks[0]
    assert (first.key, first.expected_rate, first.undone_fix.fix.release) == ("late", 0.25, "1.1")
    assert words in first.reasons[0]


def test_changing_a_tool_that_the_fix_had_tightened_warns(shop):
    loose, strict = ([ToolSpec(name="book", parameters={"required": names})] for names in ([], ["day"]))
    shop.ship("1.0", 60, late=15, tools=loose)
    shop.ship("1.1", 60, tools=strict)
    shop.fix("late", "1.1")
    assert shop.risk(tools=loose).risks[0].undone_fix.changes == ["changes the tool book again"]


@pytest.mark.parametrize(
    "candidate",
    [
        {"system_prompt": f"  - {GUARD}\n\n{PROMPT}"},
        {"system_prompt": f"{PROMPT} {GUARD} Speak French."},
        {"system_prompt": GUARDED.replace(" before", "\n    before")},
        {"model": "large"},
        {"tools": []},
    ],
)
def test_other_changes_keep_the_fix(shop, candidate):
    shop.cured(prompt=GUARDED)
    (risk,) = shop.risk(**candidate).risks
    assert (risk.undone_fix, risk.expected_rate) == (None, 0)


def test_a_description_that_quotes_the_line_clears_the_other_changes(shop):
    shop.ship("1.0", 60, late=15)
    shop.ship("1.1", 60, prompt=f"{GUARDED}\nAlways answer in French.", model="large")
    shop.fix("late", "1.1", f"Added: {GUARD}")
    assert rates(shop.risk(system_prompt=GUARDED)) == {"late": 0}
    assert shop.risk(model="small").risks[0].undone_fix.changes == ["goes back to the model small"]
    assert rates(shop.risk(system_prompt=PROMPT)) == {"late": 0.25}


def test_a_rewording_that_held_is_guarded_in_its_turn(shop):
    shop.cured(prompt=GUARDED)
    shop.ship("1.2", 60, prompt=f"{PROMPT}\n{REWORDED}")
    assert rates(shop.risk()) == {"late": 0}
    assert REWORDED in shop.risk(system_prompt=PROMPT).risks[0].reasons[0]


def test_a_line_that_proved_needless_or_useless_is_not_guarded(shop):
    shop.ship("1.0", 60, late=15, rude=15)
    shop.ship("1.1", 60, rude=15, prompt=GUARDED)
    shop.fix("rude", "1.1")
    assert not any(risk.undone_fix for risk in shop.risk(system_prompt=PROMPT).risks)
    shop.fix("late", "1.1")
    shop.ship("1.2", 60, rude=15)
    assert not any(risk.undone_fix for risk in shop.risk().risks)


def test_restoring_a_dropped_line_restores_the_fix(shop):
    shop.cured(prompt=GUARDED)
    shop.ship("1.2", 60, late=12)
    assert shop.risk().risks[0].undone_fix
    assert rates(shop.risk(system_prompt=GUARDED)) == {"late": 0}


def test_a_return_in_spite_of_the_fix_is_expected_again(shop):
    shop.cured(prompt=GUARDED)
    shop.ship("1.2", 60, late=12, prompt=GUARDED, model="tiny")
    assert rates(shop.risk())["late"] > 0.15
    assert rates(shop.risk(model="small"))["late"] < 0.05


def test_the_rate_is_pooled_over_the_releases_with_the_same_model(shop):
    for release, late, model in (("1.0", 40, "small"), ("1.1", 30, "small"), ("2.0", 2, "large")):
        shop.ship(release, 100, late=late, model=model)
    assert (rates(shop.risk(model="small")), rates(shop.risk())) == ({"late": 0.35}, {"late": 0.02})
    assert "never run on new" in shop.risk(model="new").notes[0]


def test_moving_the_line_of_a_fix_under_another_heading_undoes_it(shop):
    old = "## Never\n- Swear.\n## You may\n- Joke."
    shop.ship("1.0", 60, late=15, prompt=old)
    shop.ship("1.1", 60, prompt=old.replace("Swear.", "Swear.\n- Guess the hours."))
    shop.fix("late", "1.1")
    (risk,) = shop.risk(system_prompt=f"{old}\n- Guess the hours.").risks
    assert "under another heading" in risk.undone_fix.changes[0]


def test_the_domain_chooses_the_runs(shop):
    shop.ship(None, 100, late=30, domain="dining")
    shop.ship(None, 100, domain="hotels")
    assert rates(shop.risk(domain="dining"))["late"] > 0.27
    assert rates(shop.risk(domain="hotels")) == {}


def test_a_pattern_goes_with_its_tool_unless_the_tool_never_existed(shop):
    shop.ship("1.0", 60, late=5, invented=5, rude=5, tools=tools("book", "cancel"))
    shop.change(RootCause, "cause_late", fingerprint=Fingerprint(key="late", tool="cancel"))
    shop.change(RootCause, "cause_invented", fingerprint=Fingerprint(key="invented", tool="teleport"))
    report = shop.risk(tools=tools("book"))
    assert set(rates(report)) == {"invented", "rude"}
    assert "no tool cancel" in report.notes[0]
    assert len(shop.risk(tools=[]).risks) == 3


@pytest.mark.parametrize("likeness", [{"tools": tools("bookTable", "cancel")}, {"domain": "Fine dining"}])
def test_a_new_agent_borrows_from_a_similar_one(shop, likeness):
    shop.ship("1.0", 60, late=15, tools=tools("book_table", "cancel_table"), domain="dining")
    (risk,) = Shop(shop.store, "waiter").risk(**likeness).risks
    assert (risk.expected_rate, "agent host" in risk.reasons[0]) == (0.25, True)


def test_a_borrower_is_protected_only_by_a_fix_that_it_copied(shop):
    shop.cured(prompt=GUARDED)
    waiter, same_tools = Shop(shop.store, "waiter"), tools("book", "cancel")
    (risk,) = waiter.risk(tools=same_tools, system_prompt="Serve.").risks
    assert (risk.expected_rate, risk.undone_fix, risk.fix.release) == (0.25, None, "1.1")
    assert waiter.risk(tools=same_tools, system_prompt=f"Serve.\n{GUARD}").risks == []


def test_another_team_sees_only_shared_patterns_and_none_of_the_configs(store):
    shop = Shop(store)
    shop.cured(prompt=GUARDED, rude=5)
    guest, same_tools = Shop(store, "host", "other"), tools("book", "cancel")
    assert not guest.risk(tools=same_tools).has_history
    shop.change(Pattern, "late", shared=True, muted=True)
    report = guest.risk(tools=same_tools, system_prompt=PROMPT)
    (risk,) = report.risks
    assert (risk.key, risk.shared_by) == ("late", "default")
    assert report.reaching(0.2) == [risk]
    assert risk.fix.changes is None
    assert not any(secret in report.model_dump_json() for secret in (GUARD, "small", "rude"))
    assert guest.risk(tools=same_tools, system_prompt=GUARDED, model="small") == report


def test_failures_alone_give_only_an_upper_limit(shop):
    shop.ship("1.0", 20, late=15, rude=5)
    risk = shop.risk().risks[0]
    assert (risk.rate_known, risk.expected_rate, risk.interval[0]) == (False, 0.75, 0)


def test_a_threshold_ignores_muted_patterns(shop):
    shop.ship("1.0", 100, late=40, rude=20, slow=2)
    shop.change(Pattern, "late", muted=True)
    assert [risk.key for risk in shop.risk().reaching(0.1)] == ["rude"]


def test_unexplained_failures_count_toward_the_rate_and_a_threshold(shop):
    shop.ship("1.0", 100, late=3, unexplained=67)
    report = shop.risk()
    assert (report.failure_rate, report.unexplained_rate) == pytest.approx((0.7, 0.67))
    assert report.failure_interval[0] < 0.7 < report.failure_interval[1]
    assert (report.verdict(0.1), report.verdict(0.8), report.verdict(None, 0.5)) == ("fail", "pass", "fail")


def test_without_outcomes_the_failure_rate_is_unknown(shop):
    shop.ship("1.0", 100, late=2, outcomes=False)
    report = shop.risk()
    assert (report.failure_rate, report.verdict(0.1)) == (None, "insufficient_data")


@pytest.mark.parametrize(
    ("candidate", "familiar"),
    [
        ({}, True),
        ({"system_prompt": GUARDED}, True),
        ({"tools": tools("book", "cancel", "hours")}, True),
        ({"system_prompt": "You are a pirate."}, False),
        ({"system_prompt": ""}, False),
        ({"model": "new"}, False),
        ({"tools": tools("sail", "plunder")}, False),
    ],
)
def test_a_candidate_far_from_all_that_ran_is_too_little_data(shop, candidate, familiar):
    shop.ship("1.0", 100, late=2, tools=tools("book", "cancel"))
    report = shop.risk(**candidate)
    assert (report.familiar, not report.unfamiliar_because) == (familiar, familiar)
    assert report.verdict(0.1) == ("pass" if familiar else "insufficient_data")


def test_an_undone_fix_raises_the_failure_rate(shop):
    shop.cured(prompt=GUARDED)
    assert shop.risk(system_prompt=f"{PROMPT}\nSpeak French.").failure_rate == pytest.approx(0.25)


def test_the_candidates_own_runs_update_the_forecast(shop):
    shop.ship("1.0", 200, late=10)
    before = shop.risk().failure_rate
    shop.ship("1.1", 15, late=9, prompt=GUARDED)
    report = shop.risk(release="1.1")
    assert (report.candidate_runs, report.latest_release) == (15, "1.0")
    assert (before, report.failure_rate) == (0.05, 0.6)


def test_the_forecast_follows_a_config_whose_rate_has_clearly_moved(shop):
    for number, failed in enumerate((4, 4, 4, 28)):
        shop.ship(f"1.{number}", 40, late=failed)
    report = shop.risk()
    assert (report.failure_rate, report.risks[0].expected_rate) == pytest.approx((0.7, 0.7))


def test_a_kept_fix_stays_out_of_the_failure_rate(shop):
    shop.cured(prompt=GUARDED)
    assert shop.risk(system_prompt=f"{GUARDED}\nThank the guest.").failure_rate == pytest.approx(0)
