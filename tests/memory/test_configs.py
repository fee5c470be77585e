from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from failgraph.graph_schema import ToolSpec
from failgraph.memory.configs import Setup, config_names, difference
from failgraph.memory.prompts import Prompt
from failgraph.memory.templates import fits, widened
from failgraph.storage.models import AgentConfig
from tests.properties import seeded


def prompt_change(old, new):
    diff = difference(Setup(prompt=Prompt([old])), Setup(prompt=Prompt([new])))
    return diff.prompt_removed, diff.prompt_added


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Today is 2026-01-05. Serve user_{…}.", "Today is 2026-02-11. Serve user_42."),
        ("Greet the guest. Book the table.", "**Greet the guest.** _Book_ the\n`table`."),
        ("Check the ID of Mrs Stone first.", "Check the\nID of\nMrs Stone first."),
        ("Check the\nID first.", "Check the ID first."),
        ("1. Greet the guest.\n2. Book the table.", "1. Book the table.\r\n\r\n   2. Greet  the guest."),
        ("Greet the guest. Book the table.", "- Greet the guest\n- Book the table"),
        ("Greet the guest and then book the table.", "Greet the guest and\n  then book the table."),
        ("Greet the guest and book.", '<rule>"Greet the guest, and book!"</rule>'),
        ("greet the guest\nbook the table", "book the table\ngreet the guest"),
        ("Don't guess - look first: use find.", "Don\u2019t guess \u2014 look first; use find."),
        ("Greet the guest. Book the table.", "Greet the guest; book the table."),
        ("- Greet the guest\n- Book the table", "\u25e6 Greet the guest\n\u2013 Book the table"),
    ],
)
def test_layout_dates_and_slots_are_no_change(old, new):
    assert prompt_change(old, new) == ([], [])


def test_only_the_changed_sentence_of_a_paragraph_is_reported():
    old, new = "Be kind. Seat at most 8. Say bye.", "Be kind. Seat at most 12. Say bye."
    assert prompt_change(old, new) == (["Seat at most 8."], ["Seat at most 12."])


@pytest.mark.parametrize("heading", ["## {}", "{}:", "**{}**", "<{}>"])
def test_a_line_under_another_heading_is_a_change_and_a_renamed_heading_moves_none(heading):
    allowed, forbidden, banned = map(heading.format, ("Allowed", "Forbidden", "Banned"))
    old = f"{allowed}\n- Refund.\n{forbidden}\n- Guess an id.\n- Swear."
    new = f"{allowed}\n- Refund.\n- Guess an id.\n{forbidden}\n- Swear."
    assert prompt_change(old, new) == (["Forbidden: Guess an id."], ["Allowed: Guess an id."])
    removed, added = prompt_change(old, old.replace(forbidden, banned))
    assert (len(removed), len(added), "Banned" in added[0]) == (1, 1, True)


def test_what_is_unknown_is_no_change():
    known = Setup(frozenset(["small"]), Prompt(["Be kind."]), (ToolSpec(name="book", description="Books"),))
    assert not difference(known, Setup())
    assert not difference(Setup(), known)
    assert not difference(known, Setup(tools=(ToolSpec(name="book"),)))


def test_a_changed_schema_is_a_changed_tool():
    old, new = (
        Setup(tools=(ToolSpec(name="book", parameters={"required": names}),)) for names in ([], ["day"])
    )
    assert difference(old, new).tools_changed == ["book"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Refund up to 10000.", "Refund up to 90000."),
        ("Refund {…} up to 10000.", "Refund {…} up to 90000."),
        ("Refund no order from before 2025-01-01.", "Refund no order from before 2026-01-01."),
        ("Refund up to 1,50 euros.", "Refund up to 150 euros."),
        ("Stop when it is declined 2 times.", "Stop when it is declined 20 times."),
        ("Refund if the total is < 100.", "Refund if the total is > 100."),
        ("Use the table price_list.", "Use the table pricelist."),
    ],
)
def test_what_is_constant_and_differs_is_a_change(old, new):
    assert prompt_change(old, new) == ([old], [new])


def test_configs_are_named_by_what_differs():
    prompts = ["Be kind.", "Be kind.\nBe brief.", "Be kind."]
    configs = [
        AgentConfig(id=str(number), team="t", agent="a", model=model, system_prompt=prompt)
        for number, (model, prompt) in enumerate(zip(["small", "small", "large"], prompts, strict=True))
    ]
    assert list(config_names(configs).values()) == ["small", 'small, prompt line added: "Be brief."', "large"]


@seeded
@given(st.lists(st.text("ab 1.\n", max_size=30), min_size=2, max_size=4))
def test_a_widened_template_fits_every_text_that_made_it(texts):
    template = reduce(widened, texts)
    assert all(fits(template, text) for text in texts)
