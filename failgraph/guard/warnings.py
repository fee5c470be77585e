"""Check the step that an agent is about to take, and tell the agent what is wrong with it."""

import re

from failgraph.analysis import Analysis
from failgraph.diagnosis.checker import check_run
from failgraph.diagnosis.weights import check_behind, weigh
from failgraph.graph_schema import Baseline, Category, Constraint, Evaluation, Knowledge, ValidationLog

_LEAST_WEIGHT = 0.6
_FOR_ONE_TOOL = re.compile(r"tool == '([\w.-]+)'(?: && [^|?]*)?")

_ADVICE = {
    Category.INVENTED_INFORMATION: "Use only what the user or a tool has given you: look it up, or ask.",
    Category.INVALID_INVOCATION: "Correct the call.",
    Category.MISREAD_TOOL_OUTPUT: "Read the results again, and go by what they say.",
    Category.INTENT_PLAN_MISALIGNMENT: "Check what the user asked for, and do that and no more.",
}


def check_last_step(analysis: Analysis, knowledge: Knowledge) -> ValidationLog:
    log, last = check_run(analysis, knowledge), len(analysis.steps)
    return ValidationLog(
        evaluations=[one for one in log.violations if one.step == last], constraints=log.constraints
    )


def may_apply(constraint: Constraint, analysis: Analysis) -> bool:
    """Most steps concern no rule, and need not be copied to the process that runs CEL."""
    if constraint.scope != "call":
        return True
    named = _FOR_ONE_TOOL.fullmatch(constraint.guard_cel or "")
    return any(not named or call.name == named[1] for call in analysis.checked_calls)


def is_telling(violation: Evaluation, log: ValidationLog, baseline: Baseline) -> bool:
    """Whether it is worth a warning, which it is not where the agent's passed runs do the same."""
    constraint = log.constraints[violation.constraint_id]
    check = check_behind(violation, constraint)
    # A weak sign that goes with failed runs says something of the run, and not that this step is wrong.
    if check and constraint.source != "learned" and check.prior < _LEAST_WEIGHT:
        return False
    return weigh(constraint, check, baseline, violation.tool) >= _LEAST_WEIGHT


def advice_on(violation: Evaluation, log: ValidationLog) -> str:
    """A check's own fix is for the agent's owner. This is for the agent."""
    constraint = log.constraints[violation.constraint_id]
    if constraint.assertion_cel:
        return f"This step breaks a rule: {constraint.assertion}"
    advice = _ADVICE.get(constraint.category, f"Change the step so that this holds: {constraint.assertion}")
    return f"If this step goes ahead: {violation.detail} {advice}"
