import pytest

from failgraph.graph_schema import markdown_text, printable
from failgraph.text import mask_template, mask_values, tool_effect


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("order #W123 of kim_lee_3668", "order <id> of <id>"),
        ("on 2026-05-13T10:00:00Z and May 3rd, 2026", "on <date> and <date>"),
        ("paid $23.50 of 40", "paid <n> of <n>"),
        ("no /var/log/app.log at https://example.com/a?b=1", "no <path> at <url>"),
        ("mail to [EMAIL:1a2b3c4d5e6f]", "mail to <id>"),
        ("s3_upload and search_v2 failed", "s3_upload and search_v2 failed"),
    ],
)
def test_values_are_masked_and_names_are_not(text, masked):
    assert mask_values(text) == masked


def test_a_template_keeps_its_limits():
    assert (
        mask_template("Refund up to 50 in a 30-day window, U48213.")
        == "Refund up to 50 in a 30-day window, <id>."
    )


@pytest.mark.parametrize(
    ("name", "description", "effect"),
    [
        ("getRefundStatus", "", "read"),
        ("mcp__crm__delete_contact", "", "write"),
        ("transfer_to_billing", "", "handoff"),
        ("transfer_to_savings_account", "", "write"),
        ("invoice", "Creates an invoice.", "write"),
        ("think", "", "read"),
        ("TodoWrite", "", "read"),
        ("create_todo", "", "write"),
        ("issue_read", "", "read"),
        ("commit_list", "", "read"),
        ("issue_refund", "", "write"),
        ("purge", "", "write"),
        ("find_and_replace", "", "write"),
        ("mcp__search__delete_index", "", "write"),
        ("order_status", "", "other"),
        ("weather", "Returns the forecast.", "other"),
        ("kunde_loeschen", "", "write"),
    ],
)
def test_a_tools_effect_follows_its_verb(name, description, effect):
    assert tool_effect(name, description) == effect


def test_control_characters_are_spelled_out():
    assert printable("a\x1b[31m\x00\u202e\tb\r\n") == "a\\x1b[31m\\x00\\u202e\tb\n"


def test_markdown_shows_text_as_it_is():
    assert markdown_text("[a](b)|<i>\n*x* get_order @kim") == r"\[a\](b)\|\<i\> \*x\* get_order @&#8203;kim"
