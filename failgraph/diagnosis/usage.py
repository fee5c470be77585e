"""List an agent's constraints, with how often each fires."""

from collections.abc import Collection

from failgraph.diagnosis.checks import BUILT_IN, Check, learn_checks
from failgraph.diagnosis.weights import firings, weigh
from failgraph.graph_schema import Baseline, Constraint, Record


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
    checks = [*BUILT_IN.values(), *learn_checks(agent_baseline)]
    rules: list[tuple[Constraint, Check | None]] = [(check.constraint, check) for check in checks]
    rules += [(constraint, None) for constraint in stored]
    usages = []
    for constraint, check in rules:
        on_passed, on_failed = firings(constraint, check, config_baseline)
        usages.append(
            ConstraintUsage(
                constraint=constraint,
                enabled=constraint.id not in disabled,
                fired_on_passed=on_passed,
                passed_runs=config_baseline.passed,
                fired_on_failed=on_failed,
                failed_runs=config_baseline.failed,
                weight=weigh(constraint, check, agent_baseline),
            )
        )
    return usages
