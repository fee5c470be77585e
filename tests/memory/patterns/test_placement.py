import pytest

from failgraph.graph_schema import Category, NotFound, stable_id
from failgraph.memory.patterns import count_category, patterns_of_causes
from failgraph.storage.models import FailureCategory
from tests.memory.patterns.memories import (
    TEAM,
    TIMEOUT,
    TWICE,
    TWICE_AGAIN,
    WRONG_ROOM,
    fail,
    pattern_of,
    place,
    read,
    ruled,
    worded,
)


def together(tx, *verdicts):
    return len({place(tx, verdict).pattern_id for verdict in verdicts}) == 1


def test_a_new_cause_founds_a_pattern_with_ids_that_depend_only_on_it(tx):
    cause = place(tx, worded(TWICE, key="double"))
    assert cause.id == stable_id("cause", TEAM, "double")
    assert cause.pattern_id == stable_id("pat", cause.id)
    assert patterns_of_causes(tx, [cause.id, "missing"])[cause.id].title == "Refunded the same order twice"
    assert tx.count(FailureCategory) == 10


@pytest.mark.parametrize(
    "wordings",
    [
        (TWICE, TWICE_AGAIN, "The agent refunded the same ordder twice, at step 4."),
        (
            read("Asks the user for information already provided"),
            read("Re-asks for a detail the user already gave"),
        ),
        (
            read("Reports success after the tool returned an error", tool="share"),
            read("Claims success although the tool call failed with an error", tool="pay"),
        ),
        (
            ruled("locked", "book", "the chart of ilse is locked by another user"),
            ruled("locked", "book", "the chart of omar haddad is locked by another user"),
        ),
    ],
)
def test_wordings_of_one_cause_share_a_pattern(tx, wordings):
    assert together(tx, *wordings)


@pytest.mark.parametrize(
    "wordings",
    [
        (TWICE, "The agent refunded the wrong order."),
        ("It refunded the order.", "It refunded the order twice."),
        ("It called search_v1 twice.", "It called search_v2 twice."),
        ("It routed the ticket to the wrong agent.", "It routed the ticket to the wrong model."),
        ("It asked for confirmation.", "It did not ask for confirmation."),
        ("It charged the card before checking the stock.", "It checked the stock before charging the card."),
        ("It deployed to staging instead of production.", "It deployed to production instead of staging."),
        ("Used LEFT JOIN instead of INNER JOIN", "Used INNER JOIN rather than LEFT JOIN"),
        ("The upstream API returned HTTP 401", "The upstream API returned HTTP 503"),
        ("It moved money from savings to checking.", "It moved money from checking to savings."),
        ("It called close_ticket with wrong arguments.", "It called reopen_ticket with wrong arguments."),
    ],
)
def test_causes_that_read_alike_stay_apart(tx, wordings):
    assert not together(tx, *wordings)


def test_a_fault_is_one_pattern_whatever_the_tool_and_a_symptom_is_not(tx):
    general = "Passes a value that came from nowhere"
    causes = [place(tx, ruled("made_up", tool, "address", mechanism=general)) for tool in ("mail", "invite")]
    assert causes[0].id != causes[1].id
    assert {pattern_of(tx, cause).title for cause in causes} == {f"{general}: address"}
    assert (
        place(tx, ruled("made_up", "assign", "address", certainty="symptom")).pattern_id
        == causes[0].pattern_id
    )
    assert not together(tx, *(ruled("unwanted", tool, certainty="symptom") for tool in ("cancel", "refund")))


def test_a_name_that_the_mask_missed_leaves_the_title_once_a_second_shows_it(tx):
    errors = [f"the chart of {name} is locked by another user" for name in ("ilse", "omar")]
    causes = [place(tx, ruled("locked", "book", error, title=f"book fails: {error}")) for error in errors]
    assert pattern_of(tx, causes[0]).title == "book fails: the chart of … is locked by another user"


def test_one_agents_misuse_of_two_tools_stays_two_patterns_and_another_agent_joins(tx):
    def forbidden(tool, text):
        return read(text, tool=tool, category=Category.PLAN_ADHERENCE)

    first = fail(tx, forbidden("cancel", "Performs an action that the policy forbids"))
    assert (
        fail(tx, forbidden("pay", "Takes an action forbidden by the policy"), agent="bank").pattern_id
        == first.pattern_id
    )
    assert (
        fail(tx, forbidden("refund", "Performs an action that policy forbids")).pattern_id != first.pattern_id
    )


def test_different_keys_never_merge_even_through_a_cause_without_one(tx):
    plain = place(tx, TWICE)
    assert place(tx, worded(TWICE, key="a")).pattern_id == plain.pattern_id
    assert place(tx, worded(TWICE, key="b")).pattern_id != plain.pattern_id


def test_equal_keys_share_a_cause_whatever_the_words(tx):
    assert place(tx, worded(TWICE, key="a")).id == place(tx, worded(TIMEOUT, key="a")).id


def test_checks_errors_and_broken_tools_keep_causes_apart(tx):
    verdicts = [
        ruled("tool_error", "get_order", "not found"),
        ruled("ignored_error", "get_order", "not found"),
        ruled("tool_error", "get_order", "the server answered the request with status 404"),
        ruled("tool_error", "get_order", "the server answered the request with status 500"),
        *(ruled("down", tool, "timed out", category=Category.SYSTEM_FAILURE) for tool in ("search", "pay")),
    ]
    assert len({place(tx, verdict).pattern_id for verdict in verdicts}) == len(verdicts)


def test_category_is_no_part_of_identity(tx):
    assert together(
        tx,
        worded(TWICE, category=Category.PLAN_ADHERENCE),
        worded(TWICE_AGAIN, category=Category.MISREAD_TOOL_OUTPUT),
    )


def test_teams_share_nothing(tx):
    ours = place(tx, TWICE)
    assert place(tx, TWICE_AGAIN, team="other").pattern_id != ours.pattern_id
    with pytest.raises(NotFound):
        place(tx, TIMEOUT, team="other", pattern_id=ours.pattern_id)


def test_a_chosen_pattern_takes_a_new_cause_and_no_stored_one(tx):
    first, second = place(tx, TWICE), place(tx, TIMEOUT)
    assert place(tx, WRONG_ROOM, pattern_id=first.pattern_id).pattern_id == first.pattern_id
    assert place(tx, TIMEOUT, pattern_id=first.pattern_id).pattern_id == second.pattern_id != first.pattern_id


def test_a_persons_choice_guides_later_wordings(tx):
    pattern_id = place(tx, TIMEOUT).pattern_id
    place(tx, worded(TWICE, source="person"), pattern_id=pattern_id)
    assert place(tx, TWICE_AGAIN).pattern_id == pattern_id


def test_category_follows_the_diagnoses_and_several_corrections_outweigh_them(tx):
    cause = place(tx, TWICE)

    def vote(source, category, runs):
        count_category(tx, cause.id, worded(TWICE, source=source, category=category), runs)
        return pattern_of(tx, cause).category

    assert vote("rules", Category.PLAN_ADHERENCE, 1) == Category.PLAN_ADHERENCE
    assert vote("imported", Category.INCONCLUSIVE, 9) == Category.PLAN_ADHERENCE
    assert vote("memory", Category.SYSTEM_FAILURE, 9) == Category.PLAN_ADHERENCE
    assert vote("llm", Category.MISREAD_TOOL_OUTPUT, 1) == Category.PLAN_ADHERENCE
    assert vote("llm", Category.MISREAD_TOOL_OUTPUT, 5) == Category.MISREAD_TOOL_OUTPUT
    assert vote("llm", Category.MISREAD_TOOL_OUTPUT, 50) == Category.MISREAD_TOOL_OUTPUT
    assert vote("person", Category.INVENTED_INFORMATION, 1) == Category.MISREAD_TOOL_OUTPUT
    assert vote("person", Category.INVENTED_INFORMATION, 2) == Category.INVENTED_INFORMATION
    assert vote("person", Category.INVENTED_INFORMATION, -1) == Category.MISREAD_TOOL_OUTPUT
