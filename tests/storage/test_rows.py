"""What goes into a table comes out the same, on both databases."""

from datetime import timedelta

import pytest
from sqlalchemy import func, select, text
from sqlalchemy.exc import IntegrityError

from failgraph.graph_schema import InvalidInput, Unavailable, Verdict
from failgraph.storage import Above, Below
from failgraph.storage.models import NODE_KINDS, DiagnosisNode, HeldFeedback, PullCursor, Team, Transcript
from tests.storage.samples import AWKWARD_TEXT, START, filled, ids, put, stored, team
from tests.stored import on_both_databases

pytestmark = on_both_databases


def held(node_id, minute=0, **fields):
    return HeldFeedback(id=node_id, team="t", received_at=START + timedelta(minutes=minute), **fields)


@pytest.mark.parametrize("optional", [True, False])
def test_every_table_survives_a_round_trip_and_an_export(store, optional):
    rows = [filled(kind, optional) for kind in NODE_KINDS]
    expected = [row.model_copy(deep=True) for row in rows]
    put(store, *rows)
    for row in expected:
        [found] = stored(store, type(row), id=row.id)
        assert found == row == type(row).model_validate_json(found.model_dump_json())


def test_a_diagnosis_has_a_column_for_all_of_a_verdict(store):
    assert Verdict.model_fields.keys() <= set(DiagnosisNode.__table__.c.keys())


def test_a_put_replaces_the_whole_row_and_later_changes_count(store):
    put(store, held("a", agent="first", comments=["old"]))
    with store.write() as tx:
        tx.put(replacement := held("a"))
        replacement.release = "2"
        assert tx.get(HeldFeedback, "a") is replacement
    assert stored(store, HeldFeedback) == [held("a", release="2")]


def test_a_row_outlives_its_transaction_and_a_change_inside_its_json_is_saved(store):
    put(store, held("a", comments=["one"]))
    [outlived] = stored(store, HeldFeedback)
    outlived.comments.append("two")
    put(store, outlived)
    with store.write() as tx:
        row = tx.get(HeldFeedback, "a")
        row.comments.append("three")
        tx.put(row)
    assert row.comments == stored(store, HeldFeedback)[0].comments == ["one", "two", "three"]


def test_conditions_order_and_pages(store):
    put(
        store,
        held("b", 1, agent="x"),
        held("a", 1),
        held("C", 2, agent=AWKWARD_TEXT),
        held("é", 3, agent="x"),
    )

    def found(**query):
        return "".join(ids(stored(store, HeldFeedback, **query)))

    assert (found(), found(limit=2, offset=1), found(offset=10**12)) == ("Cabé", "ab", "")
    assert (found(agent=None), found(agent=["x", AWKWARD_TEXT]), found(agent=[])) == ("a", "Cbé", "")
    middle = START + timedelta(minutes=2)
    assert (found(received_at=Below(middle)), found(received_at=Above(middle))) == ("ab", "é")
    assert (found(order_by="agent"), found(order_by="agent", descending=True)) == ("Cbéa", "aébC")
    assert found(agent=[*map(str, range(70_000)), AWKWARD_TEXT]) == "C"


def test_a_writer_sees_its_own_changes_in_every_sort_of_query(store):
    put(store, team("a"), team("b"))
    with store.write() as tx:
        tx.delete(Team, ["a"])
        tx.put(team("c"))
        assert ids(tx.find(Team)) == [*tx.get_many(Team, "abc")] == ["b", "c"]
        tx.put(team("a", "again"))
        assert tx.scalar(select(func.count()).select_from(Team)) == 3
    assert stored(store, Team, id="a") == [team("a", "again")]


def test_a_row_that_names_a_missing_one_is_refused(store):
    with pytest.raises(IntegrityError):
        put(store, team("a"), filled(Transcript, optional=False))
    put(store, team("b"))
    assert ids(stored(store, Team)) == ["b"]


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    "row",
    [
        lambda: team("b", "\ud800"),
        lambda: held("b", comments=["\ud800"]),
        lambda: PullCursor(id="b", team="t", position=START, options={"deep": nested(220)}),
    ],
)
def test_what_cannot_be_read_back_is_refused_with_its_transaction(store, row):
    with pytest.raises(InvalidInput):
        put(store, team("a"), row())
    assert stored(store, Team) == []


def test_a_damaged_value_is_reported_and_not_quoted(store):
    put(store, held("a"))
    with store.write() as tx:
        tx.execute(text("""UPDATE held_feedback SET comments = '{"private": 1}'"""))
    with pytest.raises(Unavailable, match="damaged") as raised:
        stored(store, HeldFeedback)
    assert "private" not in str(raised.value)
