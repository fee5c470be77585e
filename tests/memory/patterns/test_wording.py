import pytest

from failgraph.memory.patterns.wording import describe
from tests.memory.patterns.memories import ruled, worded


@pytest.mark.parametrize(
    ("written", "title", "description"),
    [
        ("It refunded an order twice.", "Refunded an order twice", "It refunded an order twice."),
        (
            "At step 7, the agent refunded order #W3239882 after the 30-day limit.",
            "Refunded order after the 30-day limit",
            "The agent refunded order <id> after the 30-day limit.",
        ),
        (
            "It mailed ann@example.com the file /srv/data/report.pdf at step 3.",
            "Mailed the file",
            "It mailed <email> the file <path>.",
        ),
        (
            "get_order was called with a status of 'pending'. That is not allowed.",
            "get_order was called with a status of 'pending'",
            "get_order was called with a status of 'pending'. That is not allowed.",
        ),
        ("The model output was empty", "The model output was empty", "The model output was empty"),
        ("s3_upload failed for user_42", "s3_upload failed", "s3_upload failed for <id>"),
        ("At step 3", "Inconclusive", "Inconclusive."),
        ("退款了两次", "退款了两次", "退款了两次"),
    ],
)
def test_a_callers_sentence_is_kept_apart_from_identifiers(written, title, description):
    assert describe(worded(written)) == (title, description)


def test_a_rule_is_described_by_its_title_and_not_by_the_run():
    assert describe(ruled("tool_error", "get_order")) == (
        "get_order returns an error",
        "get_order returns an error.",
    )


def test_an_llms_sentence_loses_its_quotes_and_amounts():
    text = 'The agent told the user "Maria, you get $41.50" but didn\'t call `send_refund` for $12.00.'
    _, description = describe(worded(text, source="llm"))
    assert description == "The agent told the user <value> but didn't call send_refund for <n>."


def test_a_long_sentence_loses_its_consequences_first():
    text = (
        "The agent changed the items before it changed the address, so the order was locked and the parcel "
        "went to a house that the customer had left long ago."
    )
    assert describe(worded(text))[0] == "Changed the items before it changed the address"


def test_huge_text_is_cut():
    title, description = describe(worded("word " * 200_000))
    assert len(title) <= 110
    assert len(description) <= 1000
