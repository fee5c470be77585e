"""What goes into either store comes back out."""

import pytest

from failgraph.graph_schema import InvalidInput, TooLarge, Unavailable
from failgraph.graph_schema.nodes import NODE_KINDS, LiveSpan, RunNode, Team, TeamNode
from failgraph.storage import Above
from failgraph.storage.documents import LONGEST_KEY
from failgraph.storage.fields import indexed_fields
from tests.storage.samples import filled, ids, put, run_node, stored, team


@pytest.mark.parametrize("optional", [True, False], ids=["full", "bare"])
def test_every_kind_survives_a_round_trip(store, optional):
    nodes = [filled(kind, optional) for kind in NODE_KINDS]
    put(store, *nodes)
    with store.read() as tx:
        for node in nodes:
            kind = type(node)
            assert tx.get(kind, node.id) == node
            assert tx.find(kind, **{name: getattr(node, name) for name in indexed_fields(kind)}) == [node]


def test_a_put_replaces_the_whole_node(store):
    put(store, run_node("r", release="1.0", model="m"))
    put(store, run_node("r"))
    assert stored(store, RunNode) == [run_node("r")]
    assert stored(store, RunNode, release="1.0") == []


def test_get_many_gives_the_nodes_that_exist_in_the_order_asked(store):
    put(store, team("a"), team("b"), run_node("c"))
    with store.read() as tx:
        assert list(tx.get_many(Team, iter(["b", "c", "a", "b"]))) == ["b", "a"]
        assert tx.get_many(Team, []) == {}
        assert tx.get(Team, "c") is None


def test_delete_removes_only_what_is_named(store):
    put(store, team("a"), team("b"), run_node("a"))
    with store.write() as tx:
        tx.delete(Team, ["a", "never stored"])
    assert ids(stored(store, Team)) == ["b"]
    assert ids(stored(store, RunNode)) == ["a"]


def test_a_text_of_megabytes_is_kept_whole(store):
    node = team("big", "line\x00😀\n" * 500_000)
    put(store, node)
    assert stored(store, Team) == [node]


def test_the_longest_keys_fit_an_index(store):
    longest = "😀" * LONGEST_KEY
    put(store, run_node("r", team=longest, agent=longest, release=longest))
    assert ids(stored(store, RunNode, team=longest, agent=longest, release=longest)) == ["r"]
    assert stored(store, RunNode, team=longest * 100) == []
    with pytest.raises(TooLarge, match=r"Run\.release"):
        put(store, run_node("s", release=longest + "x"))


def nested(depth):
    return {"inner": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    "node",
    [
        team("a", "half a pair \ud83d"),
        team("\ud83d"),
        LiveSpan(id="a", team="t", live_trace_id="l", span=nested(230)),
    ],
    ids=["text", "id", "too deep to read back"],
)
def test_what_cannot_be_stored_is_refused_with_its_transaction(store, node):
    with pytest.raises(InvalidInput):
        put(store, run_node("r"), node)
    assert stored(store, type(node)) == stored(store, RunNode) == []


def test_a_lookup_that_is_not_unicode_is_bad_input(store):
    for condition in ("\udcff", ["a", "\udcff"], Above("\udcff")):
        with pytest.raises(InvalidInput, match="Unicode"):
            stored(store, Team, id=condition)


def test_a_node_that_no_longer_parses_is_named_and_not_quoted(store):
    class NumberedTeam(Team):
        name: int

    put(store, team("a", "private text"))
    with pytest.raises(Unavailable, match=r"damaged at 'a', Team\.name") as raised:
        stored(store, NumberedTeam)
    assert "private" not in str(raised.value)


def test_only_listed_kinds_can_be_put(sqlite_store):
    with pytest.raises(TypeError, match="NODE_KINDS"):
        put(sqlite_store, TeamNode(id="x", team="t"))
