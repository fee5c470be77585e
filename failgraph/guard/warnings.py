"""Warn of a step: by the checks that it breaks, and by earlier runs that went wrong at one like it."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from failgraph.analysis import Analysis
from failgraph.checks import check_behind, check_run, weigh
from failgraph.graph_schema import (
    Baseline,
    Category,
    Constraint,
    Evaluation,
    Evidence,
    Knowledge,
    Record,
    counted,
)
from failgraph.guard.call_model import CallModel, Resemblance
from failgraph.guard.context import Context
from failgraph.guard.evaluation import may_apply
from failgraph.memory.patterns import read_catalogue
from failgraph.storage.models import RunNode

_LEAST_WEIGHT = 0.6
_ADVICE = {
    Category.INVENTED_INFORMATION: "Use only what the user or a tool has given you: look it up, or ask.",
    Category.INVALID_INVOCATION: "Correct the call.",
    Category.MISREAD_TOOL_OUTPUT: "Read the results again, and go by what they say.",
    Category.INTENT_PLAN_MISALIGNMENT: "Check what the user asked for, and do that and no more.",
}


class Objection(Record):
    source: Literal["rule", "check", "memory"]
    """Only a rule can block."""
    reason: str
    """Written for the agent."""
    tool: str | None = None
    rule_id: str | None = None
    constraint_id: str | None = None
    evidence: list[Evidence] = Field(default_factory=list)
    pattern_id: str | None = None
    pattern_title: str | None = None
    fix: str | None = None
    """The pattern's latest fix that held."""
    similar_run_ids: list[str] = Field(default_factory=list)
    """Failed runs whose critical step was like this one."""


def from_checks(context: Context, analysis: Analysis, knowledge: Knowledge) -> Iterator[Objection]:
    last = len(analysis.steps)
    in_cel = [one for one in knowledge.constraints if may_apply(one.scope, one.guard_cel, analysis)]
    log = check_run(analysis, knowledge).joined(context.sandbox.evaluate(analysis, in_cel, since=last))
    for violation in log.violations:
        constraint = log.constraints[violation.constraint_id]
        if violation.step == last and _is_telling(violation, constraint, knowledge.baseline):
            yield Objection(
                source="check",
                reason=_advice(violation, constraint),
                tool=violation.tool,
                constraint_id=violation.constraint_id,
                evidence=violation.evidence,
                pattern_id=_pattern_of(context, analysis.run.agent, violation),
            )


def from_memory(context: Context, analysis: Analysis, model: CallModel) -> Iterator[Objection]:
    for call in analysis.checked_calls:
        if not (found := model.recall(analysis, call)):
            continue
        with context.store.read() as tx:
            stored = tx.get_many(RunNode, found.run_ids)
            patterns = read_catalogue(tx, context.team).pattern_ids
        # The model may lag, and must not warn on the strength of runs that are gone.
        if nodes := [stored[run_id] for run_id in found.run_ids if run_id in stored]:
            yield Objection(
                source="memory",
                reason=_recalled(call.name, found),
                tool=call.name,
                pattern_id=patterns.get(nodes[0].root_cause_id or ""),
                similar_run_ids=[node.id for node in nodes],
            )


def _is_telling(violation: Evaluation, constraint: Constraint, baseline: Baseline) -> bool:
    """Whether it is worth a warning, which it is not where the agent's passed runs do the same."""
    check = check_behind(violation, constraint)
    # A weak sign that goes with failed runs says something of the run, and not that this step is wrong.
    if constraint.source != "learned" and check.prior < _LEAST_WEIGHT:
        return False
    return weigh(check, baseline, violation.tool) >= _LEAST_WEIGHT


def _advice(violation: Evaluation, constraint: Constraint) -> str:
    """A check's own fix is for the agent's owner. This is for the agent."""
    if constraint.assertion_cel:
        return f"This step breaks a rule: {constraint.assertion}"
    advice = _ADVICE.get(constraint.category, f"Change the step so that this holds: {constraint.assertion}")
    return f"If this step goes ahead: {violation.detail} {advice}"


def _pattern_of(context: Context, agent: str, violation: Evaluation) -> str | None:
    with context.store.read() as tx:
        causes = read_catalogue(tx, context.team).causes
    same = (
        cause.pattern_id
        for cause in causes
        if agent in cause.runs
        and (cause.fingerprint.mechanism, cause.fingerprint.tool) == (violation.constraint_id, violation.tool)
        and cause.fingerprint.error in (None, violation.subject)
    )
    return next(same, None)


def _recalled(tool: str, found: Resemblance) -> str:
    history = f"Calls to {tool} like this one, in like situations, are where earlier runs went wrong."
    if found.mistakes:
        history = (
            f"This very call to {tool} is where {counted(found.mistakes, 'earlier run')} went wrong, and"
            f" {counted(found.passed, 'passed run')} made it."
        )
    elif found.departs_from:
        runs = counted(found.departs_from, "passed run")
        history = f"{runs} dealt with the same thing without this call to {tool}."
    return f"{history} Check that your instructions allow it, and that each argument is what the user wants."
