import pytest

from failgraph.graph_schema import InvalidInput, NotFound
from failgraph.releases import Fix, delete_fix, list_fixes, record_fix
from failgraph.releases.ledger import suggest_fixes
from failgraph.releases.trends import list_releases, release_trends
from failgraph.storage.models import Pattern
from tests.releases.shipping import GUARD, GUARDED, Shop, tools


def test_a_fix_follows_the_evidence(store):
    shop = Shop(store)
    shop.ship("1.0", 60, late=15)
    assert shop.fix("late", "1.1").state == "waiting"
    states = []
    for release, runs, late in (("1.1", 4, 0), ("1.1", 60, 0), ("1.2", 60, 9), ("1.3", 2, 0), ("1.3", 60, 0)):
        shop.ship(release, runs, late=late)
        states.append(shop.fixes()[0].state)
    assert states == ["waiting", "held", "regressed", "regressed", "held"]
    (fix,) = shop.fixes()
    assert (fix.before.rate, fix.after.rate, fix.effect, fix.returned_in) == (0.25, 0, "removed", ["1.2"])
    assert Fix.model_validate_json(fix.model_dump_json()) == fix


@pytest.mark.parametrize(
    ("runs", "late", "state"),
    [(60, 14, "did_not_work"), (120, 4, "held"), (5, 1, "waiting"), (12, 1, "waiting")],
)
def test_a_pattern_that_stays(shop, runs, late, state):
    shop.ship("1.0", 60, late=15)
    shop.ship("1.1", runs, late=late)
    assert shop.fix("late", "1.1").state == state


@pytest.mark.parametrize(
    ("late", "state", "verdict"), [(10, "regressed", "fail"), (2, "held", "insufficient_data")]
)
def test_runs_with_no_outcome_do_not_hide_a_confirmed_return(shop, late, state, verdict):
    shop.ship("1.0", 90, late=19, sure=False)
    shop.fix("late", "1.1")
    shop.ship("1.1", 45)
    shop.ship("1.2", 75, late=late, sure=False)
    shop.recount("1.2", passed=45 - late)
    assert (shop.fixes()[0].state, shop.gate("1.2").verdict) == (state, verdict)


def test_a_fix_is_still_weighed_after_many_releases_that_prove_nothing(shop):
    shop.ship("0.1", 600, late=12)
    shop.fix("late", "1.0")
    for number in range(64):
        shop.ship(f"1.{number}", 4)
        if number == 31:
            assert shop.fixes()[0].state == "waiting"
    assert shop.fixes()[0].state == "held"


def test_undiagnosed_runs_do_not_prove_a_fix(shop):
    shop.ship("1.0", 60, late=15)
    shop.ship("1.1", 60, pending=15)
    assert shop.fix("late", "1.1").state == "waiting"


def test_the_rate_before_starts_when_the_pattern_did(shop):
    shop.ship("1.0", 500)
    shop.ship("1.1", 60, late=15)
    assert shop.fix("late", "1.2").before.rate == 0.25


def test_the_config_change_is_found_and_kept_from_other_teams(shop):
    shop.cured(prompt=GUARDED, model="large", tools=tools("book", "hours"))
    (fix,) = shop.fixes()
    assert fix.changes.summary() == (
        f'model small → large; prompt line added: "{GUARD}"; tool hours added; tool cancel removed'
    )
    assert not any(secret in fix.for_other_teams().model_dump_json() for secret in (GUARD, "large", "hours"))


def test_recording_twice_adds_only_the_new_details(shop):
    shop.ship("1.0", 60, late=15)
    first = shop.fix("late", "1.1", "Guard", author="Ada")
    shop.fix("late", " 1.1", "Guard\n", link="https://example.com/pull/7")
    (fix,) = shop.fixes()
    assert (fix.id, fix.author, fix.link) == (first.id, "Ada", "https://example.com/pull/7")


@pytest.mark.parametrize(
    "wrong",
    [{"release": " "}, {"description": ""}, {"description": "x" * 10_001}, {"link": "javascript:x()"}],
)
def test_a_bad_fix_is_refused(shop, wrong):
    shop.ship("1.0", 60, late=15)
    with pytest.raises(InvalidInput, match=next(iter(wrong))):
        shop.fix("late", **{"release": "1.1", **wrong})


def test_a_fix_needs_a_known_agent(shop):
    shop.ship("1.0", 60, late=15)
    with pytest.raises(NotFound, match="known agents: host"), shop.store.write() as tx:
        record_fix(tx, tx.get(Pattern, "late"), agent="hots", release="1.1", description="Guard")


def test_only_its_team_sees_or_deletes_a_fix(shop):
    shop.cured()
    (fix,) = shop.fixes()
    with shop.store.write() as tx:
        assert (
            list_fixes(tx, "other", pattern_ids=["late"]) == list_fixes(tx, "default", pattern_ids=[]) == []
        )
        with pytest.raises(NotFound):
            delete_fix(tx, "other", fix.id)
        delete_fix(tx, "default", fix.id)
    assert shop.fixes() == []


def test_a_change_after_which_a_pattern_vanished_is_suggested_until_recorded(shop):
    shop.ship("1.0", 60, late=15, rare=1, rude=10, slow=10)
    shop.ship("1.1", 60, rude=10, slow=10, prompt=GUARDED)
    shop.ship("1.2", 60, rude=10, prompt=GUARDED)
    (suggestion,) = shop.read(suggest_fixes)
    assert (suggestion.pattern_id, suggestion.release) == ("late", "1.1")
    assert suggestion.changes.prompt_added == [GUARD]
    shop.fix("late", "1.1")
    assert shop.read(suggest_fixes) == []


def test_trends_and_the_list_of_releases(store):
    shop = Shop(store)
    shop.ship("1.10", 40, late=2, model="large")
    shop.ship("1.10", 10, rude=10, model="tiny")
    shop.ship("1.9", 100, late=20)
    shop.fix("late", "1.11")
    trends = shop.read(release_trends)
    assert [(each.name, each.failure_rate) for each in trends.releases] == [
        ("1.9", 0.2), ("1.10", 0.24), ("1.11", None),
    ]  # fmt: skip
    late, rude = trends.patterns
    assert (late.runs, late.rates, late.fixed_in) == ([20, 2, 0], [0.2, 0.04, None], ["1.11"])
    assert rude.rates == [0, 0.2, None]
    first, second, third = shop.read(list_releases)
    assert first.changes is third.changes is None
    assert second.models == second.changes.models_added == ["large", "tiny"]


def test_a_withdrawn_fix_takes_the_release_that_only_it_named(shop):
    shop.ship("1.0", 60, late=15)
    fixes = [shop.fix("late", release, text) for release, text in (("1.O", "A"), ("1.O", "B"), ("1.0", "C"))]
    left = []
    for fix in fixes:
        with shop.store.write() as tx:
            delete_fix(tx, "default", fix.id)
        left.append(len(shop.read(list_releases)))
    assert left == [2, 1, 1]


def test_a_fix_is_not_held_for_an_agent_that_never_had_the_pattern(shop):
    shop.cured()
    other = Shop(shop.store, "waiter")
    other.ship("1.0", 60)
    other.ship("1.1", 60)
    assert (other.fix("late", "1.1").state, shop.fixes()[0].state) == ("waiting", "held")


def test_staging_does_not_prove_a_fix_for_production(shop):
    shop.ship("1.0", 60, late=15, environment="production")
    shop.ship("1.1", 60, environment="staging")
    assert shop.fix("late", "1.1").state == "waiting"
    shop.ship("1.1", 60, environment="production")
    assert shop.fixes()[0].state == "held"


@pytest.mark.parametrize("evaluated_in", [None, "staging"])
def test_a_return_that_fails_the_gate_in_any_environment_shows_in_the_ledger(shop, evaluated_in):
    shop.ship("1.0", 60, late=15, environment="production")
    shop.fix("late", "1.1")
    shop.ship("1.1", 60, environment="production")
    shop.ship("1.2", 30, environment="production")
    shop.ship("1.2", 60, late=10, environment=evaluated_in)
    assert (shop.gate("1.2").verdict, shop.fixes()[0].state) == ("fail", "regressed")

    shop.ship("1.3", 60, environment="production")
    assert shop.fixes()[0].state == "held"
