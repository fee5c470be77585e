import pytest

from benchmarks.gate_simulation import SCENARIOS, simulate


@pytest.mark.parametrize(
    "scenario", [each for each in SCENARIOS if each.asks < 10], ids=lambda each: each.name
)
def test_an_unchanged_release_rarely_fails_and_its_useless_fix_is_rarely_held(scenario):
    found = simulate(100, 0.1, 0.1, scenario, trials=40, seed=1)
    assert found["fail"] <= 0.075
    assert found["held"] <= 0.075


def test_a_rise_from_two_to_twelve_percent_is_named():
    assert simulate(300, 0.02, 0.12, trials=50, seed=1)["named"] >= 0.9
