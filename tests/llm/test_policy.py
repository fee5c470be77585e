import json

import pytest

from failgraph.analysis import analyse
from failgraph.checks.policy import extract_policy
from failgraph.graph_schema import ToolSpec
from failgraph.llm import LlmError
from tests.builders import call, make_run
from tests.scripted_llm import Response, policy, rule

LOOK_FIRST = "- **Always** look an order up before you refund it."
BE_KIND = "- Never blame the customer's bank."
PROMPT = f"You work in support.\r\n\r\n{LOOK_FIRST}\r\n{BE_KIND}\r\n"
TOOLS = [ToolSpec(name="get_order", parameters={"properties": {"id": {}}}), ToolSpec(name="refund")]

IN_WORDS = rule(quote="Never blame the customer\u2019s bank")
COMPILED = rule(
    quote="always look an order up",
    kind="order",
    scope="call",
    when_cel="tool == 'refund'",
    must_cel="called('get_order')",
)


@pytest.fixture
def extract(open_session, sandbox):
    return lambda prompt=PROMPT, **settings: extract_policy(open_session(**settings), sandbox, prompt, TOOLS)


def test_rules_quote_their_lines_and_run(llm, extract, sandbox):
    llm.script({"rules": [COMPILED, IN_WORDS, COMPILED, rule(quote="Refunds need a manager."), {"must": 1}]})
    constraints = extract()
    assert [(c.source, c.evidence) for c in constraints] == [("policy", LOOK_FIRST), ("policy", BE_KIND)]
    assert [v.step for v in sandbox.evaluate(analyse(make_run(call("refund"))), constraints).violations] == [
        1
    ]
    assert "- get_order(id)" in llm.requests[0].material


def test_an_id_survives_a_change_elsewhere_in_the_prompt(llm, extract):
    llm.script({"rules": [COMPILED]}, {"rules": [IN_WORDS, COMPILED | {"must": "Other words."}]})
    assert extract()[0].id == extract(f"Be brief.\n{PROMPT}")[1].id


@pytest.mark.parametrize(
    "cel",
    [
        {"must_cel": "__import__('os').getcwd()"},
        {"when_cel": "tool ="},
        {"must_cel": "called('lookup')"},
        {"must_cel": "true"},
        {"when": "the order is unpaid", "when_cel": ""},
        {"when_cel": "", "must_cel": "false"},
        {"must_cel": "failed" + " " * 600 + "&& step > 1"},
    ],
)
def test_doubtful_cel_leaves_the_rule_in_words(llm, extract, cel):
    llm.script({"rules": [COMPILED | cel]})
    [constraint] = extract()
    assert (constraint.guard_cel, constraint.assertion_cel) == (None, None)


def test_a_reply_that_quotes_nothing_real_is_an_error(llm, extract, account):
    llm.script({"rules": [rule(quote="Refunds need a manager."), rule(quote="you")]})
    with pytest.raises(LlmError, match="quotes"):
        extract()
    assert not account


def test_a_prompt_may_have_no_rules(llm, extract):
    llm.script({"rules": []})
    assert extract() == extract(" \n") == []
    assert len(llm.requests) == 1


def test_a_rule_may_span_hard_line_breaks(llm, extract):
    llm.script({"rules": [rule(quote="never give a refund in cash to anyone")]})
    assert (
        extract("Hello. You never\ngive a refund in cash\nto anyone.")[0].evidence == "give a refund in cash"
    )


def test_a_cut_off_reply_is_continued(llm, extract):
    llm.script(Response(json.dumps({"rules": [COMPILED, IN_WORDS]})[:-20], finish_reason="length"))
    assert [constraint.evidence for constraint in extract()] == [LOOK_FIRST, BE_KIND]
    assert llm.requests[1].section("System prompt") == [f"> {BE_KIND}"]


def test_a_prompt_longer_than_the_context_is_read_to_its_end(llm, extract):
    lines = [f"Rule {number} says that " + "much is asked " * 30 + "here." for number in range(40)]
    llm.answers["policy"] = policy
    assert [constraint.evidence for constraint in extract("\n".join(lines), context_tokens=4096)] == lines
    assert max(len(request.prompt) for request in llm.requests) < 4096 * 2 + 10


def test_a_huge_prompt_is_refused_before_any_call(llm, extract):
    with pytest.raises(LlmError, match="200,000"):
        extract("x " * 100_001)
    assert not llm.requests
