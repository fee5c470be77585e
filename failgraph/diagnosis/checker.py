"""Check a run against the built-in and the learned constraints."""

from failgraph.analysis import Analysis, Check, registered_checks
from failgraph.analysis.checks import plain_evaluation
from failgraph.diagnosis.checks import learn_checks
from failgraph.graph_schema import Evaluation, Knowledge, ValidationLog, one_line


def check_run(analysis: Analysis, knowledge: Knowledge) -> ValidationLog:
    """The validation log, in step order."""
    called = {call.name for call in analysis.calls}
    learned = learn_checks(knowledge.baseline, called)
    checks = [
        check for check in (*registered_checks().values(), *learned) if check.id not in knowledge.disabled
    ]
    evaluations = [evaluation for check in checks for evaluation in _evaluate(check, analysis)]
    evaluations.sort(key=lambda evaluation: evaluation.step or 0)
    return ValidationLog(
        evaluations=evaluations, constraints={check.id: check.constraint for check in checks}
    )


def abridged(log: ValidationLog) -> ValidationLog:
    """For storing: without the wording of the built-in constraints that the run kept, which is most of it."""
    broken = {violation.constraint_id for violation in log.violations}
    constraints = {
        name: rule
        for name, rule in log.constraints.items()
        if name in broken or name not in registered_checks()
    }
    return ValidationLog(evaluations=log.evaluations, constraints=constraints)


def unabridged(log: ValidationLog) -> ValidationLog:
    evaluated = {evaluation.constraint_id for evaluation in log.evaluations}
    built_in = {name: check.constraint for name, check in registered_checks().items() if name in evaluated}
    constraints = built_in | log.constraints
    # A check may have gone since the log was stored.
    evaluations = [entry for entry in log.evaluations if entry.constraint_id in constraints]
    return ValidationLog(evaluations=evaluations, constraints=constraints)


def _evaluate(check: Check, analysis: Analysis) -> list[Evaluation]:
    try:
        evaluations = [] if analysis.incomplete and check.needs_whole_run else list(check.evaluate(analysis))
    except Exception as crash:  # noqa: BLE001 - one check's fault must neither pass as success nor stop the rest
        detail = one_line(f"The check crashed: {type(crash).__name__}: {crash}", 300)
        return [Evaluation(constraint_id=check.id, status="error", detail=detail)]
    evaluations = [
        entry.model_copy(update={"proves": True})
        if entry.status == "violated" and check.fatal and not check.recovered(analysis, entry)
        else entry
        for entry in evaluations
    ]
    return evaluations or [plain_evaluation(check.id, "not_applicable", None, None)]
