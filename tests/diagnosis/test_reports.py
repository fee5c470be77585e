from failgraph.analysis import analyse
from failgraph.checks import audit_run, check_run, facts_of, list_constraints
from failgraph.diagnosis import (
    Report,
    build_report,
    judge_by_evidence,
    render_markdown,
    render_text,
)
from failgraph.graph_schema import Baseline, Category, Constraint, Evaluation, Knowledge, ValidationLog
from tests.builders import call, make_run, say, user

ASK = user("Please refund invoice INV-20417.")
INVOICE = {"invoice_id": "INV-20417"}
DONE = say("Anything else?")
RULE = Constraint(
    id="mine",
    source="user",
    kind="order",
    category=Category.PLAN_ADHERENCE,
    guard="Always.",
    assertion="Be kind.",
)


def refused(message="Too late to refund", before=()):
    return make_run(
        ASK,
        *before,
        call("refund_invoice", INVOICE, message, error=True),
        DONE,
        external_id="r1",
        outcome="failure",
    )


def report_on(run):
    log = check_run(analyse(run), Knowledge())
    return build_report(
        analyse(run),
        log,
        judge_by_evidence(analyse(run), log, Knowledge()) if run.outcome == "failure" else None,
    )


def audit(run):
    return audit_run(analyse(run), check_run(analyse(run), Knowledge()), Knowledge())


def test_both_renderings_give_the_cause_its_evidence_and_its_path():
    report = report_on(refused())

    assert Report.model_validate_json(report.model_dump_json()) == report
    assert [step.index for step in report.steps] == [2, 3]
    for text in (render_text(report), render_markdown(report)):
        assert "Run r1: Symptom: Calls refund_invoice when it is not allowed: too late to refund" in text
        assert '"Too late to refund"' in text and "Plan adherence" in text and "Suggested fix" not in text


def test_a_passed_run_has_no_diagnosis():
    text = render_text(report_on(make_run(ASK, DONE, external_id="r2", outcome="success")))
    assert text.startswith("Run r2: passed") and "Root cause" not in text


def test_trace_text_stays_text():
    report = report_on(refused("\x1b[2J<img src=x> [click](https://a.example) @team\n# Heading"))

    assert "\x1b" not in render_text(report)
    markdown = render_markdown(report)
    assert not any(markup in markdown for markup in ("\x1b", " <img", "[click]", "@team", "\n# Heading"))


def test_an_audit_scores_each_kind_of_rule():
    clean, broken = audit(make_run(ASK, DONE)), audit(refused())

    assert (clean.score, clean.violations) == (1, [])
    assert [(v.constraint.id, v.step, v.weight) for v in broken.violations] == [
        ("preconditions_hold", 2, 0.75)
    ]
    assert broken.scores["execution"] < broken.score < broken.scores["grounding"] == 1


def test_a_long_run_does_not_dilute_a_violation():
    def lookups(count):
        return [call("get_page", {"page": page}) for page in range(count)]

    assert audit(refused(before=lookups(50))).score == audit(refused(before=lookups(1))).score


def test_a_check_that_errs_is_not_a_pass():
    run = make_run(ASK, DONE)
    erred = Evaluation(constraint_id=RULE.id, status="error", detail="No such key.")
    log = ValidationLog(evaluations=[erred], constraints={RULE.id: RULE})

    result = audit_run(analyse(run), log, Knowledge())

    assert (result.errors, result.score) == (1, 0)
    assert build_report(analyse(run), log, None).notes == ["mine was not checked. No such key."]


def test_constraints_are_listed_with_the_configs_counts_and_the_agents_weight():
    agent, config = Baseline(), Baseline()
    careful = make_run(ASK, call("get_invoice", INVOICE), call("refund_invoice", INVOICE), DONE)
    agent.add(facts_of(analyse(careful), check_run(analyse(careful), Knowledge())), failed=False, runs=10)
    for baseline in (agent, config):
        baseline.add(
            facts_of(analyse(refused()), check_run(analyse(refused()), Knowledge())), failed=True, runs=4
        )

    usages = {usage.constraint.id: usage for usage in list_constraints(agent, config, [RULE], {"mine"})}

    fired = usages["preconditions_hold"]
    assert (fired.fired_on_passed, fired.passed_runs, fired.fired_on_failed, fired.failed_runs) == (
        0,
        0,
        4,
        4,
    )
    assert fired.weight > 0.9 and fired.enabled
    assert "10 of 10" in usages["learned_precondition:get_invoice:refund_invoice"].constraint.evidence
    assert not usages["mine"].enabled
