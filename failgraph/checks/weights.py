"""Weigh a violation by how much more often an agent's failed runs show it than its passed ones."""

from failgraph.analysis import Analysis
from failgraph.checks.learned import LearnedCheck, sequence_facts
from failgraph.checks.protocol import Check
from failgraph.graph_schema import Baseline, ValidationLog

_PRIOR_RUNS = 3
"""How many passed runs' worth of evidence a prior stands for."""


def facts_of(analysis: Analysis, log: ValidationLog) -> set[str]:
    """What a run adds to a baseline. Facts name only constraints and real tools, which bounds them."""
    facts = set(sequence_facts(analysis))
    for violation in log.violations:
        if log.constraints[violation.constraint_id].source not in ("run", "learned"):
            facts.add(_fired(violation.constraint_id))
            if violation.tool in analysis.real_tools:
                facts.add(_fired(violation.constraint_id, violation.tool))
    return facts


def _fired(constraint_id: str, tool: str | None = None) -> str:
    return f"fired\t{constraint_id}\t{tool}" if tool else f"fired\t{constraint_id}"


def firings(check: Check, baseline: Baseline) -> tuple[int, int]:
    """The passed and the failed runs that violated a check."""
    return check.breaches(baseline) if isinstance(check, LearnedCheck) else baseline.counts(_fired(check.id))


def weigh(check: Check, baseline: Baseline, tool: str | None = None) -> float:
    """From 0, where passed runs show it as often as failed ones, to 1, where only failed runs do."""
    prior = check.prior
    passed, failed = firings(check, baseline)
    if isinstance(check, LearnedCheck) and failed < 2:
        return prior  # passed runs keep it by definition, so only repeated failures add anything
    passed_here, failed_here = baseline.counts(_fired(check.id, tool)) if tool else (0, 0)
    if passed_here or failed_here:
        # What the constraint says about other tools is the starting point for this one.
        prior = _excess(passed - passed_here, failed - failed_here, baseline, prior)
        passed, failed = passed_here, failed_here
    return round(_excess(passed, failed, baseline, prior), 3)


def _excess(passed: int, failed: int, baseline: Baseline, prior: float) -> float:
    """One minus the ratio of the two rates, drawn towards `prior` while the counts are small."""
    if not passed and not failed:
        return prior
    expected_if_harmless = baseline.passed * (failed + 0.5) / (baseline.failed + 1)
    return max(0.0, 1 - (passed + _PRIOR_RUNS * (1 - prior)) / (expected_if_harmless + _PRIOR_RUNS))
