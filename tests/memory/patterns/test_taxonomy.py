import pytest

from failgraph.graph_schema import Category, InvalidInput, NotFound
from failgraph.memory.patterns import (
    count_category,
    drop_unused_causes,
    evolve_taxonomy,
    list_patterns,
    merge_patterns,
    read_taxonomy,
    rename_subcategory,
    split_pattern,
)
from failgraph.storage.models import Subcategory
from tests.memory.patterns.memories import TEAM, fail, place, read, ruled, worded

MALFORMED = "Sends a tool arguments that are not valid JSON"
WRONG_ID = "Sends arguments that a tool rejects"


def malformed(tool):
    return ruled("json", tool, certainty="symptom", mechanism=MALFORMED)


def rejected(tool, error):
    return ruled("rejected", tool, error, mechanism=WRONG_ID)


def grow(tx, *verdicts):
    causes = [fail(tx, verdict) for verdict in verdicts]
    evolve_taxonomy(tx, TEAM)
    return causes


def tree(tx):
    branches = read_taxonomy(tx, TEAM).categories
    return {one.code: (one.name, one.pattern_count) for branch in branches for one in branch.subcategories}


def test_subcategories_emerge_as_patterns_gather_and_keep_their_codes(tx):
    grow(tx, rejected("get_order", "order not found"), malformed("search"))
    assert tree(tx) == {}
    grow(tx, malformed("get_order"))
    assert tree(tx) == {"3a": (MALFORMED, 2)}
    grow(tx, rejected("get_user", "no such user"), ruled("overpaid", "pay"), malformed("pay"))
    assert tree(tx) == {"3a": (MALFORMED, 3), "3b": (WRONG_ID, 2)}

    taxonomy = read_taxonomy(tx, TEAM)
    assert [branch.category for branch in taxonomy.categories] == list(Category)
    third = taxonomy.categories[2]
    assert (third.code, third.runs, third.pattern_count, third.subcategories[0].runs) == ("3", 6, 6, 3)
    assert [pattern.title for pattern in third.patterns] == ["pay returns an error"]
    assert [one.subcategory_name for one in list_patterns(tx, TEAM, category="3B").patterns] == [WRONG_ID] * 2


def test_readings_of_any_agent_gather_by_their_mechanisms(tx):
    texts = ["Claims checks pass without running them", "Asserted checks succeed though none were executed"]
    for agent, text in zip("abc", [*texts, "Responds in the wrong language"], strict=True):
        fail(tx, read(text, key=text), agent=agent)
    grow(tx)
    assert tree(tx) == {"10a": (texts[0], 2)}


def test_a_persons_name_lasts_and_a_pattern_moves_with_its_category(tx):
    causes = grow(tx, malformed("a_b"), malformed("c_d"))
    rename_subcategory(tx, TEAM, "3A", "Bad JSON")
    grow(tx, malformed("e_f"))
    for cause in causes:
        count_category(tx, cause.id, worded("Ours.", source="person", category=Category.SYSTEM_FAILURE), 1)
    grow(tx)
    assert tree(tx) == {"3a": ("Bad JSON", 1), "9a": (MALFORMED, 2)}


def test_a_merge_and_its_undoing_keep_the_subcategory(tx):
    one, other = grow(tx, malformed("a_b"), malformed("c_d"))
    merged = merge_patterns(tx, TEAM, one.pattern_id, other.pattern_id)
    grow(tx)
    assert tree(tx) == {"3a": (MALFORMED, 1)}
    split_pattern(tx, TEAM, merged.id, [one.id])
    grow(tx)
    assert tree(tx) == {"3a": (MALFORMED, 2)}


def test_the_code_of_a_deleted_subcategory_is_not_reused(tx):
    causes = [place(tx, malformed(tool)) for tool in ("a_b", "c_d")]
    grow(tx)
    drop_unused_causes(tx, TEAM, [cause.id for cause in causes])
    with pytest.raises(NotFound):
        rename_subcategory(tx, TEAM, "3a", "Gone")
    grow(tx, rejected("get_order", "order not found"), rejected("get_user", "user not found"))
    assert tree(tx) == {"3b": (WRONG_ID, 2)}


def test_codes_go_on_past_z(sqlite_store):
    with sqlite_store.write() as tx:
        for number in range(28):
            for tool in ("a_b", "c_d"):
                place(
                    tx, ruled(f"rule{number}", tool, certainty="symptom", mechanism=f"Breaks rule {number}")
                )
        evolve_taxonomy(tx, TEAM)
        codes = {subcategory.name: subcategory.code for subcategory in tx.find(Subcategory)}
    assert [codes[f"Breaks rule {number}"] for number in (0, 25, 26, 27)] == ["3a", "3z", "3aa", "3ab"]


def test_renaming_needs_the_teams_own_code_and_a_name(tx):
    grow(tx, malformed("a_b"), malformed("c_d"))
    with pytest.raises(NotFound):
        rename_subcategory(tx, "other", "3a", "Ours")
    with pytest.raises(InvalidInput):
        rename_subcategory(tx, TEAM, "3a", "")
