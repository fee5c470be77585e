import pytest

from failgraph.memory.patterns.placement import new_cause
from tests.memory.patterns.memories import ruled, worded


def describe(verdict):
    cause = new_cause("team", verdict, "run")
    return cause.title, cause.description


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


def test_an_llms_sentence_about_one_run_describes_no_cause():
    verdict = worded("It told Maria that she gets $41.50.", source="llm", mechanism="promises too much")
    assert describe(verdict) == ("Promises too much", "Promises too much.")


def test_huge_text_is_cut():
    title, description = describe(worded("word " * 200_000))
    assert len(title) <= 110
    assert len(description) <= 1000
