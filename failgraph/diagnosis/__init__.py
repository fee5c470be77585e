"""Where a run went wrong, and why: the evidence judge and reports. What memory knows comes as `Knowledge`."""

from failgraph.checks import Audit, ConstraintUsage, audit_run, check_run, facts_of, list_constraints
from failgraph.diagnosis.judge import judge_by_evidence
from failgraph.diagnosis.report import Report, StepSummary, build_report, render_markdown, render_text
from failgraph.graph_schema import ValidationLog


def abridged(log: ValidationLog) -> ValidationLog:
    return log


unabridged = abridged
