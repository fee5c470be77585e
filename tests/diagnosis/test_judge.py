import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from failgraph.analysis import analyse
from failgraph.checks import check_run, facts_of
from failgraph.diagnosis import judge_by_evidence
from failgraph.diagnosis.judge import Twin, outline_of
from failgraph.graph_schema import (
    SURE,
    Category,
    Constraint,
    Evaluation,
    Expected,
    ExpectedCall,
    Knowledge,
    ToolCall,
    Turn,
    ValidationLog,
)
from tests.builders import call, is_inferred_failure, make_run, say, system, user
from tests.properties import seeded

ASK = user("Please refund invoice INV-20417.")
INVOICE = {"invoice_id": "INV-20417"}
LOOKUP = call("get_invoice", INVOICE)
REFUND = call("refund_invoice", INVOICE)
TIMEOUT = call("get_invoice", INVOICE, "timed out", error=True)
DONE = say("Anything else?")


def judge(*turns, knowledge=None):
    run, knowledge = make_run(*turns, agent="billing"), knowledge or Knowledge()
    return judge_by_evidence(analyse(run), check_run(analyse(run), knowledge), knowledge)


def taught(passed=(), failed=()):
    knowledge = Knowledge()
    for is_failure, runs in ((False, passed), (True, failed)):
        for run in (make_run(*turns) for turns in runs):
            knowledge.baseline.add(
                facts_of(analyse(run), check_run(analyse(run), knowledge)), failed=is_failure
            )
    return knowledge


def test_a_late_error_is_traced_to_the_step_that_made_up_its_value():
    verdict = judge(
        user("Refund my last invoice."),
        say("That would be INV-55555."),
        user("If you say so."),
        call("refund_invoice", {"invoice_id": "INV-55555"}, "INV-55555 not found", error=True),
    )
    assert (verdict.step, verdict.symptom_step, verdict.path) == (2, 5, [2, 4, 5])
    assert verdict.category is Category.INVENTED_INFORMATION
    assert verdict.constraint_ids == ["arguments_are_grounded", "rejected_calls_are_corrected"]
    assert (verdict.agent_at_fault, verdict.ending.kind) == ("billing", "error")


def test_a_rejected_value_that_the_user_gave_is_the_users():
    verdict = judge(ASK, call("get_invoice", INVOICE, "INV-20417 not found", error=True), DONE)
    assert (verdict.step, verdict.agent_at_fault) == (1, "user")
    assert verdict.category is Category.UNDERSPECIFIED_INTENT


def test_what_the_run_recovered_from_is_set_aside():
    verdict = judge(ASK, TIMEOUT, LOOKUP, say("Your case is CS-99120."))
    assert (verdict.step, verdict.constraint_ids) == (6, ["stated_references_are_grounded"])


def test_success_on_another_target_is_no_recovery():
    refused = call("refund_invoice", INVOICE, "Too late to refund", error=True)
    verdict = judge(
        user("Refund 20417 and 30001."), refused, call("refund_invoice", {"invoice_id": "INV-30001"}), DONE
    )
    assert verdict.step == 2


def test_the_ending_is_kept_apart_from_the_cause():
    verdict = judge(
        ASK,
        LOOKUP,
        say("Your case is CS-99120.", "Clerk"),
        user("Go on."),
        [{"role": "assistant", "finish_reason": "content_filter"}],
        knowledge=taught(passed=[(ASK, LOOKUP, DONE)] * 5),
    )
    assert (verdict.step, verdict.agent_at_fault) == (4, "Clerk")
    assert (verdict.ending.kind, verdict.ending.step, verdict.symptom_step) == ("guardrail", 6, 6)


@pytest.mark.parametrize(
    ("turns", "step"), [((ASK, REFUND, DONE), 2), ((ASK, TIMEOUT, LOOKUP, DONE), 6), ((), None)]
)
def test_no_evidence_names_no_cause(turns, step):
    verdict = judge(*turns)
    assert (verdict.category, verdict.step, verdict.fingerprint) == (Category.INCONCLUSIVE, step, None)
    assert verdict.certainty == ("likely_step" if step else "unknown") and verdict.confidence < 0.5


def test_a_violation_that_passed_runs_show_as_often_is_not_the_cause():
    unconfirmed = (system("Ask for confirmation before you refund."), ASK, REFUND, DONE)
    clean = (ASK, LOOKUP, DONE)

    harmless = taught(passed=[unconfirmed, clean] * 10, failed=[unconfirmed, clean] * 10)
    telling = taught(passed=[clean] * 20, failed=[unconfirmed, clean] * 10)

    assert judge(*unconfirmed, knowledge=harmless).category is Category.INCONCLUSIVE
    assert judge(*unconfirmed, knowledge=telling).confidence > judge(*unconfirmed).confidence


@pytest.mark.parametrize(
    ("clean", "guessing", "certainty"), [(0, 0, "symptom"), (4, 0, "symptom"), (20, 1, "explained")]
)
def test_a_hint_explains_only_where_passed_runs_are_known_to_show_it_seldom(clean, guessing, certainty):
    guess = (ASK, call("refund_invoice", {"invoice_id": "INV-55555"}), DONE)
    knowledge = taught(passed=[(ASK, REFUND, DONE)] * clean + [guess] * guessing, failed=[guess] * 10)

    verdict = judge(*guess, knowledge=knowledge)

    assert (verdict.certainty, verdict.suggested_fix is not None) == (certainty, certainty == "explained")
    assert verdict.mechanism and "refund" not in verdict.mechanism


def test_a_thumb_says_which_turn_to_look_at():
    guess = call("refund_invoice", {"invoice_id": "INV-55555"})
    run = make_run(ASK, guess, DONE, user("And when is it paid?"), say("Soon."))
    run.turns = [
        Turn(trace_id="a", steps=4, length=4, digest="a"),
        Turn(trace_id="b", steps=2, length=6, digest="b", outcome="failure"),
    ]
    assert judge_by_evidence(analyse(run), check_run(analyse(run), Knowledge()), Knowledge()).step == 6


def rejected(message, name):
    return judge(
        user("Rename it."), call("rename_project", {"name": name}, message, error=True), DONE
    ).fingerprint


def test_the_fingerprint_ignores_a_runs_values_but_not_its_cause():
    first = rejected("Error: name Apollo must be unique since 2024-01-05 (request 88213377)", "Apollo")
    assert first == rejected("name Big Bang must be unique since 2025-11-30 (request 10293847)", "Big Bang")
    assert first != rejected("name Apollo must be lower case", "Apollo")


def test_only_a_plain_fact_with_no_rival_is_sure():
    assert judge(ASK, TIMEOUT).confidence >= SURE
    assert judge(ASK, LOOKUP, say("Your case is CS-99120.")).confidence < SURE
    assert judge(ASK, TIMEOUT, user("Well?"), say("Your case is CS-99120.")).confidence < SURE


def test_a_precondition_is_learned_from_passed_runs():
    careful, careless = (ASK, LOOKUP, REFUND, DONE), (ASK, REFUND, DONE)

    verdict = judge(*careless, knowledge=taught(passed=[careful] * 8, failed=[careless] * 3))

    assert verdict.step == 2 and verdict.suspects[0].basis == "violation"
    assert "8 of 8 passed runs" in verdict.root_cause
    assert judge(*careless, knowledge=taught(passed=[careful] * 7)).fingerprint is None
    assert judge(*careless, knowledge=taught(passed=[careful] * 8 + [careless])).fingerprint is None


def test_an_order_is_learned_for_changes_to_the_same_thing():
    close = call("close_invoice", INVOICE)
    knowledge = taught(passed=[(ASK, REFUND, close, DONE)] * 3)

    assert judge(ASK, close, REFUND, DONE, knowledge=knowledge).constraint_ids == [
        "learned_order:refund_invoice:close_invoice"
    ]
    other = call("close_invoice", {"invoice_id": "INV-30001"})
    assert judge(ASK, user("And 30001."), other, REFUND, DONE, knowledge=knowledge).fingerprint is None


def test_facts_do_not_grow_with_made_up_tools_or_values():
    def runs(count):
        return [
            (ASK, REFUND, call(f"delete_{n}", {"id": f"X{n}000"}, f"no {n}", error=True))
            for n in range(count)
        ]

    assert taught(failed=runs(40)).baseline.facts.keys() == taught(failed=runs(2)).baseline.facts.keys()


@pytest.mark.parametrize("step", [2, None])
def test_a_users_own_rule_is_judged_like_any_other(step):
    rule = Constraint(
        id="small-refunds",
        source="user",
        kind="arguments",
        category=Category.PLAN_ADHERENCE,
        guard="A refund is made.",
        assertion="Refunds stay under the {limit}.",
    )
    broken = Evaluation(constraint_id=rule.id, status="violated", step=step, tool="refund_invoice")
    run = make_run(ASK, REFUND, DONE)
    log = check_run(analyse(run), Knowledge()).joined(
        ValidationLog(evaluations=[broken], constraints={rule.id: rule})
    )

    verdict = judge_by_evidence(analyse(run), log, Knowledge())

    assert (verdict.step, verdict.title) == (step, "Breaks the rule: Refunds stay under the {limit}")
    assert verdict.confidence >= SURE
    assert judge_by_evidence(analyse(run), log, Knowledge(disabled=frozenset({rule.id}))).fingerprint is None


@pytest.mark.parametrize(
    ("turns", "kind", "inferred"),
    [
        ((ASK, REFUND, DONE), "completed", False),
        ((ASK, REFUND, DONE, user("No, thanks.")), "completed", False),
        ((ASK, TIMEOUT, LOOKUP, DONE), "completed", False),
        (
            (ASK, call("refund_invoice", INVOICE, "Too late", True), say("Sorry, it is too late.")),
            "completed",
            False,
        ),
        (
            (ASK, call("refund_invoice", INVOICE, "Too late", True), say("It has been refunded.")),
            "completed",
            True,
        ),
        ((ASK, call("escalate")), "handed_off", False),
        ((ASK, LOOKUP), "cut_short", False),
        ((ASK, [{"role": "assistant", "content": "First,", "finish_reason": "length"}]), "cut_short", False),
        ((ASK, TIMEOUT), "error", True),
        ((ASK, say("Agent stopped due to iteration limit.")), "limit", True),
        ((ASK, say("API Error: blocked by the content filter")), "guardrail", False),
    ],
)
def test_endings_and_inferred_failures(turns, kind, inferred):
    run = make_run(*turns)
    assert analyse(run).ending.kind == kind
    assert is_inferred_failure(analyse(run)) is inferred


PHRASES = st.sampled_from(
    [
        "",
        " ",
        "İ",
        "```",
        "INV-20417",
        "yes",
        "go ahead?",
        "timed out",
        "[{}, {}]",
        '{"a": NaN}',
        "Error:",
        "1 + 1 = 3",
    ]
)
TEXT = st.lists(PHRASES | st.text(max_size=5), max_size=3).map(" ".join)
TOOL = st.sampled_from(["get_x", "refund_x", "escalate", "bash", ""])
STEP = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["system", "user", "assistant", "tool"]),
        "content": TEXT,
        "agent": st.sampled_from([None, "A", "B", "A (-> B)", "("]),
        "is_error": st.booleans(),
        "tool_calls": st.lists(
            st.builds(
                ToolCall, name=TOOL, arguments=st.dictionaries(st.sampled_from(["id", "path", "cmd"]), TEXT)
            ),
            max_size=2,
        ),
    }
)


@settings(seeded, max_examples=150)
@given(st.lists(STEP, max_size=8))
@example([{"role": "assistant", "tool_calls": [ToolCall(name="")]}, {"role": "tool", "content": "ok"}] * 3)
def test_any_sequence_of_steps_is_checked_and_judged(steps):
    expected = Expected(
        tool_calls=[ExpectedCall(name="get_x")] if len(steps) % 2 else None, answer="INV-20417"
    )
    run, knowledge = make_run(steps, expected=expected, evidence="INV-20417 failed"), Knowledge()
    twins = [Twin("twin", outline_of(analyse(make_run(steps[::-1]))))]
    log = check_run(analyse(run), knowledge)

    assert [entry.detail for entry in log.evaluations if entry.status == "error"] == []
    assert judge_by_evidence(analyse(run), log, knowledge, twins).step in (None, *range(1, len(steps) + 1))
