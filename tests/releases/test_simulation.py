from benchmarks.gate_simulation import COMPLETE, SCENARIOS, fix_holds, gates, raises_alert, verdicts


def test_an_unchanged_release_passes_and_a_worse_one_does_not():
    assert verdicts(COMPLETE, 200, 0, trials=60, seed=1)["pass"] >= 54
    assert verdicts(COMPLETE, 200, 0.15, trials=60, seed=1)["pass"] <= 6


def test_no_pattern_of_outcomes_passes_a_worse_release_often():
    assert max(verdicts(each, 100, 0.15, trials=20, seed=1)["pass"] for each in SCENARIOS) <= 3


def test_watching_finds_a_rise_and_a_real_fix_and_no_others():
    alerts = [sum(raises_alert(*each) for each in gates(COMPLETE, 200, rise, 6, seed=1)) for rise in (0, 0.3)]
    assert alerts == [0, 6]
    assert [fix_holds(COMPLETE, after, trials=10, seed=1) for after in (0.1, 0)] == [0, 1]
