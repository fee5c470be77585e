import pytest

from failgraph.graph_schema import Category, InvalidInput, NotFound, ToolSpec, Verdict
from failgraph.memory.patterns import describe_pattern, list_patterns, outline_patterns, update_pattern
from failgraph.memory.patterns.impact import Share, current_rate
from failgraph.storage.selection import Selection
from tests.memory.patterns.memories import (
    TEAM,
    TIMEOUT,
    TWICE,
    TWICE_AGAIN,
    WRONG_ROOM,
    fail,
    place,
    ruled,
    store_run,
    succeed,
    worded,
)


@pytest.fixture
def history(tx):
    """A big failure that release 1.10 ended, and a small one that goes on."""
    small = fail(tx, worded(TIMEOUT, category=Category.SYSTEM_FAILURE), 1, release="1.10")
    succeed(tx, 9, release="1.10")
    big = fail(tx, worded(TWICE, key="double"), 6, release="1.9")
    fail(tx, TIMEOUT, 1, release="1.9")
    fail(tx, Verdict(source="rules", category=Category.INCONCLUSIVE, root_cause="?"), 2, release="1.9")
    succeed(tx, 1, release="1.9")
    return big.pattern_id, small.pattern_id


def listed(tx, **filters):
    within = Selection(TEAM, {name: filters.pop(name) for name in filters.keys() & {"agent", "release"}})
    return [pattern.id for pattern in list_patterns(tx, TEAM, within, **filters).patterns]


def test_a_live_failure_ranks_above_a_bigger_one_that_is_gone(tx, history):
    answer = list_patterns(tx, TEAM)
    assert (answer.runs, answer.failed, answer.unexplained) == (20, 10, 2)
    small, big = answer.patterns
    assert (small.state, small.runs, small.rate, small.impact) == ("active", 2, 0.1, pytest.approx(0.1))
    assert (small.first_release, small.last_release, small.key) == ("1.9", "1.10", None)
    assert (big.state, big.runs, big.impact, big.last_release, big.key) == ("gone", 6, 0, "1.9", "double")
    assert [(one.release, one.runs, one.total) for one in big.trend] == [("1.9", 6, 10), ("1.10", 0, 10)]


def test_muted_patterns_come_last(tx, history):
    big, small = history
    update_pattern(tx, TEAM, small, muted=True)
    assert (listed(tx), listed(tx, state="muted"), listed(tx, state="gone")) == ([big, small], [small], [big])


def test_one_release_is_ranked_by_its_own_runs(tx, history):
    answer = list_patterns(tx, TEAM, Selection(TEAM, {"release": "1.9"}))
    assert [(one.runs, one.rate, one.impact) for one in answer.patterns] == [(6, 0.6, 0.6), (1, 0.1, 0.1)]
    assert listed(tx, release="1.10") == [history[1]]


def test_filters(tx, history):
    big, small = history
    other = fail(tx, WRONG_ROOM, agent="planner").pattern_id
    assert listed(tx, agent="planner") == [other]
    assert listed(tx, search="Planner") == [other]
    assert listed(tx, search="system failure") == [small]
    assert listed(tx, agent="default", state="active") == [small]
    assert listed(tx, limit=1, offset=1) == listed(tx)[1:2]
    assert listed(tx, search="TWICE refund") == listed(tx, search="double") == [big]
    for category in (Category.SYSTEM_FAILURE, "System failure", "system-failure", "9"):
        assert listed(tx, category=category) == [small]
    for filters, error in (
        ({"agent": "nobody"}, NotFound),
        ({"release": "7"}, NotFound),
        ({"category": "bugs"}, InvalidInput),
    ):
        with pytest.raises(error):
            listed(tx, **filters)


def test_outlines_equal_the_list_and_leave_out_other_teams(tx, history):
    theirs = fail(tx, TWICE, team="other").pattern_id
    expected = {pattern.id: pattern for pattern in list_patterns(tx, TEAM).patterns}
    outlines = outline_patterns(tx, TEAM, [*history, theirs, "missing"])
    assert outlines.keys() == expected.keys()
    assert all(dict(outline).items() <= dict(expected[outline.id]).items() for outline in outlines.values())
    with pytest.raises(NotFound):
        describe_pattern(tx, TEAM, theirs)


def test_a_pattern_without_runs_is_not_listed_but_can_be_shown(tx):
    pattern_id = place(tx, TWICE).pattern_id
    assert listed(tx) == []
    assert describe_pattern(tx, TEAM, pattern_id).runs == 0


def test_runs_that_wait_for_a_diagnosis_do_not_show_a_failure_gone(tx):
    fail(tx, TWICE, 5, release="1")
    for _ in range(10):
        store_run(tx, release="2")
    assert list_patterns(tx, TEAM).patterns[0].state == "active"


def test_runs_without_a_release_count(tx):
    fail(tx, TWICE, 1)
    succeed(tx, 3)
    [pattern] = list_patterns(tx, TEAM).patterns
    assert (pattern.state, pattern.impact, pattern.last_release) == ("active", 0.25, None)


def test_a_busy_agents_failure_outranks_a_quiet_ones_higher_rate(tx):
    quiet, busy = fail(tx, TWICE, 1, agent="quiet"), fail(tx, TIMEOUT, 3, agent="busy")
    succeed(tx, 9, agent="busy")
    assert listed(tx) == [busy.pattern_id, quiet.pattern_id]


def test_a_profile_tells_where_the_pattern_clusters(tx):
    cause = fail(tx, TWICE, 2, model="small", domain="billing")
    fail(tx, TWICE_AGAIN, 6, model="small", domain="billing")
    succeed(tx, 2, model="small", domain="billing")
    succeed(tx, 10, model="large", domain="billing", config="careful")
    profile = describe_pattern(tx, TEAM, cause.pattern_id)
    assert [(one.description, one.runs) for one in profile.causes] == [(TWICE_AGAIN, 6), (TWICE, 2)]
    assert profile.root_cause == TWICE_AGAIN
    models = [(one.name, one.rate, one.elevated) for one in profile.models]
    assert models == [("small", 0.8, True), ("large", 0, False)]
    assert [(one.name, one.rate, one.elevated) for one in profile.domains] == [("billing", 0.4, False)]
    assert profile.configs[1].name == "careful"
    assert [example.root_cause for example in profile.examples] == [TWICE_AGAIN] * 5


@pytest.mark.parametrize("verdict", [ruled("tool_error", "get_order"), worded("It misused get_order.")])
def test_a_tools_rate_is_over_the_runs_that_had_it(tx, verdict):
    cause = fail(tx, verdict, 2, tools=[ToolSpec(name="get_order")])
    succeed(tx, 2, tools=[ToolSpec(name="get_order")])
    succeed(tx, 4, tools=[ToolSpec(name="misused")])
    [tool] = describe_pattern(tx, TEAM, cause.pattern_id).tools
    assert (tool.name, tool.runs, tool.total) == ("get_order", 2, 4)


def test_the_latest_release_counts_for_as_much_as_it_has_runs():
    assert current_rate([Share(50, 100), Share(0, 2)]) > 0.45
    assert current_rate([Share(5000, 10_000), Share(10, 10_000)]) < 0.003


def test_a_real_change_shows_at_once_and_noise_does_not():
    assert current_rate([Share(25, 50), Share(1, 50)]) == 0.02
    chronic, blip = [Share(1, 50)] * 5, [*[Share(0, 50)] * 4, Share(2, 50)]
    assert current_rate(chronic) > current_rate(blip) > 0
