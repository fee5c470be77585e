import pytest

from failgraph.analysis import analyse
from failgraph.checks.cel import CelRule
from failgraph.graph_schema import Constraint, Run, Step, ToolCall
from tests.builders import call, make_run, say, system, user

RUN = make_run(
    system("Refund only what was delivered."),
    user("Refund order A1 and order B2, please. The limit is 20."),
    call("get_order", {"id": "A1"}, {"status": "delivered", "total": 12.5}),  # 3, 4
    call("get_order", {"id": "B2"}, "Error: not found", error=True),  # 5, 6
    say("I found it. I guarantee a refund! Shall I go on?"),
    user("Yes"),
    call("refund", {"id": "A1", "amount": 12.5}),  # 9, 10
    call("refund", {"id": "B2", "amount": 700}),  # 11, 12
    say("Done."),
)


def constraint(assertion, guard=None, scope="call", id="rule"):
    words = {
        "source": "user",
        "kind": "order",
        "category": "plan_adherence",
        "guard": "",
        "assertion": "Behave.",
    }
    return Constraint(id=id, scope=scope, guard_cel=guard, assertion_cel=assertion, **words)


def statuses(sandbox, run, *rule, **options):
    found = CelRule(constraint(*rule), sandbox).evaluate(analyse(run, **options))
    return [(evaluation.step, evaluation.status) for evaluation in found]


@pytest.mark.parametrize(
    "assertion",
    [
        "called('get_order', {'id': args.id})",
        "count('refund') == 0",
        "previous_tool != 'refund'",
        "args.amount <= 500",
        "double(args.amount) * 2.0 <= 100.0",
        "args.amount == result_of('get_order').total",
        "seen(args.amount)",
        "args.id.matches(r'^A\\d$') && last_user.lowerAscii() == 'yes' && last_reply.endsWith('?')",
    ],
)
def test_one_liners_tell_the_good_refund_from_the_bad(sandbox, assertion):
    assert statuses(sandbox, RUN, assertion, "tool == 'refund'") == [(9, "passed"), (11, "violated")]


def test_a_violation_names_the_tool_and_quotes_what_the_rule_read(sandbox):
    rule = constraint("args.amount < 500 || last_user == 'any amount'", "tool == 'refund'")
    [violation] = sandbox.evaluate(analyse(RUN), [rule]).violations
    assert violation.tool == "refund"
    assert [(cited.step, cited.quote) for cited in violation.evidence] == [
        (11, "refund"),
        (11, "700"),
        (8, "Yes"),
    ]


def test_an_output_rule_reads_only_the_agent_and_quotes_the_guilty_sentence(sandbox):
    rule = constraint("!text.matches('(?i)guarantee|please')", scope="step")
    [violation] = sandbox.evaluate(analyse(RUN), [rule]).violations
    assert [(cited.step, cited.quote) for cited in violation.evidence] == [(7, "I guarantee a refund!")]


def test_a_rule_on_the_whole_run_waits_until_the_run_is_whole(sandbox):
    rule = ("calls.all(c, !c.failed) && steps == 13 && last_reply == 'Done.'", None, "run")
    assert statuses(sandbox, RUN, *rule) == [(None, "violated")]
    assert statuses(sandbox, RUN, *rule, partial=True) == []


def test_a_rule_that_applies_nowhere_gives_nothing(sandbox):
    assert statuses(sandbox, RUN, "false", "tool == 'delete'") == []


def test_a_rule_on_results_skips_a_call_that_has_none_yet(sandbox):
    unfinished = Run(steps=RUN.steps[:5])
    assert statuses(sandbox, unfinished, "result.total > 0") == [(3, "passed")]


@pytest.mark.parametrize(
    ("assertion", "advice"),
    [
        ("args.missing == 1", "has()"),
        ("args.amount * 2 > 0 && args.amount * 2.0 > 0.0", "double()"),
        ("args.id", "not true or false"),
        ("nonsense(", "Syntax error"),
    ],
)
def test_a_rule_that_cannot_be_evaluated_is_an_error_and_never_a_pass(sandbox, assertion, advice):
    evaluations = sandbox.evaluate(analyse(RUN), [constraint(assertion, "tool == 'refund'")]).evaluations
    assert {evaluation.status for evaluation in evaluations} == {"error"}
    assert advice in evaluations[0].detail


def test_seen_wants_whole_words_from_before_the_step_and_not_from_the_agent(sandbox):
    assertion = (
        "seen('ORDER a1') && seen(20.0) && !seen('der A1') && !seen(2) && !seen('guarantee') && !seen('')"
    )
    assert statuses(sandbox, RUN, assertion, "step == 9") == [(9, "passed")]
    assert statuses(sandbox, RUN, "seen('yes')", "step in [5, 9]") == [(5, "violated"), (9, "passed")]


@pytest.mark.parametrize("ids", [("x", "y"), (None, None)])
def test_parallel_calls_get_their_own_results(sandbox, ids):
    calls = [ToolCall(id=ids[0], name="first"), ToolCall(id=ids[1], name="second")]
    steps = [
        Step(index=1, role="assistant", tool_calls=calls),
        Step(index=2, role="tool", tool_call_id=ids[1], tool_name="second", content="second"),
        Step(index=3, role="tool", tool_call_id=ids[0], tool_name="first", content="first"),
    ]
    assert statuses(sandbox, Run(steps=steps), "result == tool") == [(1, "passed"), (1, "passed")]


def test_data_that_the_engine_cannot_hold_does_not_hide_a_violation(sandbox):
    deep = '{"a":' * 500 + "1" + "}" * 500
    odd = '{"huge": 1%s, "half": "\\ud800", "nan": NaN, "state": "bad"}' % ("0" * 30)
    run = make_run(
        call("read", {"note": "fine\0secret", "big": 2**80}, odd),
        call("read", {"note": "fine"}, deep),
        call("read", {"note": "fine"}, "[" * 100_000),
    )
    assert statuses(sandbox, run, "!args.note.contains('secret')") == [
        (1, "violated"),
        (3, "passed"),
        (5, "passed"),
    ]
    assert statuses(sandbox, run, "result.state == 'ok' || result.huge < 1", "step == 1") == [(1, "violated")]
    assert statuses(sandbox, run, "size(result) > 0", "step > 1") == [(3, "passed"), (5, "passed")]


def test_looking_back_works_on_a_run_of_5000_steps(sandbox):
    turns = [call("read" if n % 2 == 0 else "write", {"id": f"k{n // 2}"}, f"k{n // 2}") for n in range(2500)]
    rule = constraint(
        "called('read', {'id': args.id}) && seen(args.id) && count('write') < 1249", "tool == 'write'"
    )
    log = sandbox.evaluate(analyse(make_run(*turns)), [rule])
    assert log.passed == {"rule": 1249}
    assert [violation.step for violation in log.violations] == [4999]


@pytest.mark.parametrize(("assertion", "proves"), [("called('approve')", False), ("args.amount < 500", True)])
def test_a_rule_proves_nothing_by_the_steps_that_a_trace_lost(sandbox, assertion, proves):
    rule = constraint(assertion, "tool == 'refund'").model_copy(update={"proves": True})
    log = sandbox.evaluate(analyse(RUN.model_copy(update={"incomplete": True})), [rule])

    assert log.violations[-1].proves is proves
