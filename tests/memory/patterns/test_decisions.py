import pytest

from failgraph.graph_schema import Category, Conflict, InvalidInput, NotFound
from failgraph.memory.patterns import (
    list_patterns,
    merge_patterns,
    require_pattern,
    split_pattern,
    update_pattern,
)
from failgraph.storage.models import FixNode, Pattern
from tests.memory.patterns.memories import (
    TEAM,
    TIMEOUT,
    TWICE,
    TWICE_AGAIN,
    WRONG_ROOM,
    add_fix,
    fail,
    pattern_of,
    place,
    read,
    worded,
)


@pytest.fixture
def causes(tx):
    return [fail(tx, text) for text in (TWICE, TIMEOUT, WRONG_ROOM)]


@pytest.fixture
def ids(causes):
    return [cause.pattern_id for cause in causes]


def test_a_merge_moves_runs_and_fixes_and_the_old_ids_still_resolve(tx, ids):
    a, b, c = ids
    fix = add_fix(tx, a)
    merge_patterns(tx, TEAM, a, b)
    merge_patterns(tx, TEAM, b, c)
    assert [require_pattern(tx, TEAM, old).id for old in ids] == [c, c, c]
    assert tx.get(FixNode, fix).pattern_id == c
    assert [(one.id, one.runs) for one in list_patterns(tx, TEAM).patterns] == [(c, 3)]
    with pytest.raises(Conflict, match="already the same"):
        merge_patterns(tx, TEAM, c, a)


def test_a_merge_lasts_and_guides_new_wordings(store):
    with store.write() as tx:
        target = merge_patterns(tx, TEAM, place(tx, TWICE).pattern_id, place(tx, TIMEOUT).pattern_id)
    with store.write() as tx:
        assert place(tx, TWICE).pattern_id == place(tx, TWICE_AGAIN).pattern_id == target.id


@pytest.mark.parametrize("flagged", [[0], [1], [0, 1]])
def test_a_merge_keeps_a_mute_and_shares_only_what_both_shared(tx, ids, flagged):
    for number in flagged:
        update_pattern(tx, TEAM, ids[number], muted=True, shared=True)
    merged = merge_patterns(tx, TEAM, ids[0], ids[1])
    assert (merged.muted, merged.shared) == (True, len(flagged) == 2)
    assert [one.id for one in tx.find(Pattern, shared=True)] == [merged.id] * merged.shared


def test_a_merge_pools_the_categories_and_a_split_parts_them(tx):
    few = fail(tx, worded(TWICE, category=Category.PLAN_ADHERENCE))
    many = fail(tx, worded(TIMEOUT, category=Category.SYSTEM_FAILURE), 2)
    merged = merge_patterns(tx, TEAM, many.pattern_id, few.pattern_id)
    assert merged.category == Category.SYSTEM_FAILURE
    split_pattern(tx, TEAM, merged.id, [many.id])
    assert pattern_of(tx, few).category == Category.PLAN_ADHERENCE


@pytest.mark.parametrize("named", [0, 1], ids=["the merged side", "the other side"])
def test_a_split_undoes_a_merge(tx, causes, ids, named):
    fixes = [add_fix(tx, pattern_id) for pattern_id in ids[:2]]
    update_pattern(tx, TEAM, ids[0], title="Double refund")
    assert merge_patterns(tx, TEAM, ids[0], ids[1]).title == "Double refund"
    assert split_pattern(tx, TEAM, ids[1], [causes[named].id]).id == ids[named]
    assert [pattern_of(tx, cause).id for cause in causes] == ids
    assert [tx.get(FixNode, fix).pattern_id for fix in fixes] == ids[:2]
    assert [pattern_of(tx, cause).title for cause in causes[:2]] == ["Double refund", TIMEOUT.rstrip(".")]


def test_nested_merges_come_undone_one_at_a_time(tx, causes, ids):
    fixes = [add_fix(tx, pattern_id) for pattern_id in ids]
    merge_patterns(tx, TEAM, ids[0], ids[1])
    merge_patterns(tx, TEAM, ids[1], ids[2])
    assert split_pattern(tx, TEAM, ids[2], [causes[0].id, causes[1].id]).id == ids[1]
    assert require_pattern(tx, TEAM, ids[0]).id == ids[1]
    assert split_pattern(tx, TEAM, ids[1], [causes[0].id]).id == ids[0]
    assert [tx.get(FixNode, fix).pattern_id for fix in fixes] == ids


def test_a_split_lasts_and_guides_new_wordings(tx):
    first, second = (
        place(tx, read("Asks for information already given")),
        place(tx, read("Asks again for a detail the user gave")),
    )
    update_pattern(tx, TEAM, first.pattern_id, muted=True, shared=True)
    parted = split_pattern(tx, TEAM, first.pattern_id, [second.id])
    assert not (parted.muted or parted.shared)
    later = place(tx, read("Asks again for a detail that the user gave"))
    assert (
        later.pattern_id
        == parted.id
        != place(tx, read("Asks for information that was already given")).pattern_id
    )


def test_splitting_off_the_first_cause_leaves_the_id_and_fixes_behind(tx):
    first, second = place(tx, TWICE), place(tx, TWICE_AGAIN)
    original = first.pattern_id
    fix = add_fix(tx, original)
    assert split_pattern(tx, TEAM, original, [first.id[:12]]).id != original
    assert (pattern_of(tx, second).id, pattern_of(tx, second).title) == (original, second.title)
    assert tx.get(FixNode, fix).pattern_id == original


def test_a_split_needs_some_but_not_all_of_the_patterns_own_causes(tx, causes, ids):
    for cause_ids, error in (([], InvalidInput), ([causes[0].id], InvalidInput), ([causes[1].id], NotFound)):
        with pytest.raises(error):
            split_pattern(tx, TEAM, ids[0], cause_ids)


def test_an_update_changes_only_what_it_names(tx, ids):
    update_pattern(tx, TEAM, ids[0], title=" Double\nrefund ", shared=True)
    pattern = update_pattern(tx, TEAM, ids[0], muted=True)
    assert (pattern.title, pattern.muted, pattern.shared) == ("Double refund", True, True)
    for title in (" ", "x" * 201):
        with pytest.raises(InvalidInput, match="1 to 200 characters"):
            update_pattern(tx, TEAM, ids[0], title=title)


def test_the_start_of_an_id_is_enough_while_it_is_unique(tx, ids):
    assert require_pattern(tx, TEAM, ids[0][:10]).id == require_pattern(tx, TEAM, ids[0][4:10]).id == ids[0]
    with pytest.raises(NotFound):
        require_pattern(tx, TEAM, "pat_")
    tx.put(Pattern(id=ids[0][:10] + "x", team=TEAM, title="Twin", category=Category.INCONCLUSIVE))
    with pytest.raises(Conflict, match="give more of the id"):
        require_pattern(tx, TEAM, ids[0][:10])


def test_another_team_can_decide_nothing(tx, causes, ids):
    theirs = place(tx, TWICE, team="other").pattern_id
    update_pattern(tx, TEAM, ids[0], shared=True)
    for attempt in (
        lambda: update_pattern(tx, "other", ids[0], muted=True),
        lambda: merge_patterns(tx, "other", ids[0], theirs),
        lambda: merge_patterns(tx, "other", theirs, ids[0][:10]),
        lambda: split_pattern(tx, "other", ids[0], [causes[0].id]),
    ):
        with pytest.raises(NotFound):
            attempt()
