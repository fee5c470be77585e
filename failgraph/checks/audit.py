"""Audit a run's violations whatever its outcome, and how often each of an agent's constraints fires."""

from collections import defaultdict
from collections.abc import Collection

from failgraph.analysis import Analysis
from failgraph.checks.learned import learn_checks
from failgraph.checks.protocol import Rule
from failgraph.checks.registry import check_behind, checks_for, registered_checks
from failgraph.checks.weights import firings, weigh
from failgraph.graph_schema import (
    Baseline,
    Constraint,
    ConstraintKind,
    Evaluation,
    Evidence,
    Knowledge,
    Outcome,
    Record,
    ValidationLog,
)


class Violation(Record):
    constraint: Constraint
    step: int | None
    tool: str | None
    detail: str
    evidence: list[Evidence]
    proves: bool = False
    """Whether it shows that the run failed. Otherwise it is a hint."""

    @classmethod
    def of(cls, evaluation: Evaluation, log: ValidationLog) -> "Violation":
        constraint = log.constraints[evaluation.constraint_id]
        return cls(
            constraint=constraint,
            step=evaluation.step,
            tool=evaluation.tool,
            detail=evaluation.detail or constraint.assertion,
            evidence=evaluation.evidence,
            proves=evaluation.proves,
        )


class WeighedViolation(Violation):
    weight: float
    """From 0, where passed runs show it as often as failed ones, to 1, where only failed runs do."""


class Audit(Record):
    external_id: str | None
    place: str
    agent: str
    outcome: Outcome
    violations: list[WeighedViolation]
    scores: dict[ConstraintKind, float]
    """For each kind of rule that applied, the share of those rules that the run kept throughout."""
    score: float
    """The mean of `scores`. It is 1 only when no rule was violated and no check ended in an error."""
    errors: int
    """The checks that ended in an error. They count as not kept."""


def audit_run(analysis: Analysis, log: ValidationLog, knowledge: Knowledge) -> Audit:
    """Scores count rules and not steps, so that a long run does not dilute a violation."""
    run = analysis.run
    broken = {evaluation.constraint_id for evaluation in log.evaluations}
    kept: dict[ConstraintKind, list[bool]] = defaultdict(list)
    for rule in (log.constraints | {c.id: c.constraint for c in checks_for(analysis, knowledge)}).values():
        if rule.id in broken or rule.id in log.passed:
            kept[rule.kind].append(rule.id not in broken)
    scores = {kind: sum(rules) / len(rules) for kind, rules in sorted(kept.items())}
    return Audit(
        external_id=run.external_id,
        place=run.place,
        agent=run.agent,
        outcome=run.outcome,
        violations=[_weighed(violation, log, knowledge) for violation in log.violations],
        scores={kind: round(score, 4) for kind, score in scores.items()},
        score=round(sum(scores.values()) / len(scores), 4) if scores else 1.0,
        errors=sum(evaluation.status == "error" for evaluation in log.evaluations),
    )


def _weighed(evaluation: Evaluation, log: ValidationLog, knowledge: Knowledge) -> WeighedViolation:
    violation = Violation.of(evaluation, log)
    check = check_behind(evaluation, violation.constraint)
    weight = weigh(check, knowledge.baseline, violation.tool)
    return WeighedViolation(**dict(violation), weight=weight)


class ConstraintUsage(Record):
    constraint: Constraint
    enabled: bool
    fired_on_passed: int
    passed_runs: int
    fired_on_failed: int
    failed_runs: int
    weight: float
    """What the judge gives a violation, from all of the agent's runs."""


def list_constraints(
    agent_baseline: Baseline, config_baseline: Baseline, stored: list[Constraint], disabled: Collection[str]
) -> list[ConstraintUsage]:
    """The built-in, the learned and the `stored` constraints, with their counts in one config's runs."""
    usages = []
    for check in [*registered_checks().values(), *learn_checks(agent_baseline), *map(Rule, stored)]:
        on_passed, on_failed = firings(check, config_baseline)
        usages.append(
            ConstraintUsage(
                constraint=check.constraint,
                enabled=check.id not in disabled,
                fired_on_passed=on_passed,
                passed_runs=config_baseline.passed,
                fired_on_failed=on_failed,
                failed_runs=config_baseline.failed,
                weight=weigh(check, agent_baseline),
            )
        )
    return usages
