"""Both stores filter, order and page alike."""

from datetime import timedelta, timezone

import pytest

from failgraph.graph_schema.nodes import RunNode, Team
from failgraph.storage import Above, Below
from tests.storage.samples import START, ids, put, run_node, stored, team

MINUTE_ONE = (START + timedelta(minutes=1)).astimezone(timezone(timedelta(hours=-8)))
RUNS = [
    run_node("d", 0, release="2", root_cause_id="x"),
    run_node("b", 1, release="10", root_cause_id="y", unexplained=True),
    run_node("c", 1, agent="other", root_cause_id="x").model_copy(update={"received_at": MINUTE_ONE}),
    run_node("a", 2),
    run_node("e", 3, team="u", release="2"),
]


def test_conditions(store):
    put(store, *RUNS)
    cases = [
        ({}, "abcde"),
        ({"team": "t", "agent": "a"}, "abd"),
        ({"team": "T"}, ""),
        ({"team": "t", "unexplained": True}, "b"),
        ({"unexplained": False}, "acde"),
        ({"release": None}, "ac"),
        ({"team": "t", "agent": "a", "release": None}, "a"),
        ({"release": "02"}, ""),
        ({"release": Below("2")}, "b"),
        ({"root_cause_id": ["x", "y", "x", "z"]}, "bcd"),
        ({"root_cause_id": ("y",)}, "b"),
        ({"root_cause_id": []}, ""),
        ({"id": ["a", "e"], "team": "t"}, "a"),
        ({"id": Above("b"), "team": "t"}, "cd"),
        ({"received_at": MINUTE_ONE}, "bc"),
        ({"team": "t", "received_at": Above(MINUTE_ONE)}, "a"),
        ({"team": "t", "received_at": Below(MINUTE_ONE)}, "d"),
        ({"received_at": Below(MINUTE_ONE + timedelta(microseconds=1))}, "bcd"),
    ]
    with store.read() as tx:
        for where, expected in cases:
            assert ids(tx.find(RunNode, **where)) == list(expected), where
            assert tx.count(RunNode, **where) == len(expected), where


def test_ties_go_by_id_and_null_comes_last(store):
    put(store, *RUNS)
    for order_by, expected in [(None, "abcd"), ("id", "abcd"), ("received_at", "dbca"), ("release", "bdac")]:
        for limit in (None, 10):
            query = {"team": "t", "order_by": order_by, "limit": limit}
            assert ids(stored(store, RunNode, **query)) == list(expected)
            assert ids(stored(store, RunNode, **query, descending=True)) == list(reversed(expected))


def test_limit_and_offset(store):
    put(store, *RUNS)
    cases = [(2, 0, "db"), (2, 2, "ca"), (None, 3, "ae"), (0, 0, ""), (10**30, 4, "e"), (5, 10**30, "")]
    for limit, offset, expected in cases:
        found = stored(store, RunNode, order_by="received_at", limit=limit, offset=offset)
        assert ids(found) == list(expected)


def test_paging_by_id_meets_every_node_once_in_code_point_order(store):
    names = ["a", "a\x00", "a\x00b", "a\x01", "a\x01\x02", "a\x02", "B", "10", "9", "é", "\ufb01", "😀"]
    put(store, *map(team, names))
    seen = [""]
    while page := stored(store, Team, id=Above(seen[-1]), limit=5):
        seen += ids(page)
    assert seen[1:] == sorted(names)
    assert ids(stored(store, Team, id=["a\x00", "a\x01\x02"])) == ["a\x00", "a\x01\x02"]


def test_a_list_may_be_longer_than_a_database_allows_parameters(store):
    put(store, *RUNS)
    many = [*map(str, range(40_000)), "x", "a"]
    with store.read() as tx:
        assert ids(tx.find(RunNode, root_cause_id=many)) == ["c", "d"]
        assert list(tx.get_many(RunNode, many)) == ["a"]


@pytest.mark.parametrize("query", [{"model": "m"}, {"order_by": "model"}, {"order_by": "id; --"}])
def test_a_field_that_is_not_indexed_is_a_programming_error(sqlite_store, query):
    with pytest.raises(TypeError, match="not indexed"):
        stored(sqlite_store, RunNode, **query)
