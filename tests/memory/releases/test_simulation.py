import pytest

from benchmarks.gate_simulation import simulate


@pytest.mark.parametrize("runs", [50, 300])
def test_an_unchanged_release_rarely_fails(runs):
    failed, _ = simulate(runs, 0.02, 0.02, trials=300, seed=1)
    assert failed <= 0.05


def test_a_rise_from_two_to_twelve_percent_is_named():
    _, named = simulate(300, 0.02, 0.12, trials=100, seed=1)
    assert named >= 0.9
