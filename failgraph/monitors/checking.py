"""Which runs a monitor has yet to check, and what a condition says of one."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, Select, SQLColumnExpression, or_, select

from failgraph.analysis import Analysis
from failgraph.checks.cel import CelRule, CelSandbox
from failgraph.checks.protocol import run_checks
from failgraph.graph_schema import InvalidInput, now
from failgraph.monitors.answers import new_answer
from failgraph.storage import Reader, Writer
from failgraph.storage.columns import one_of
from failgraph.storage.models import AnswerNode, MonitorNode, RunNode

IN_CEL, IN_WORDS = MonitorNode.when.is_not(None), MonitorNode.when.is_(None)
_SLOWEST_COMMIT = timedelta(minutes=10)
"""A run may show up this long after the time that it was given."""

Due = list[tuple[RunNode, list[MonitorNode]]]
"""Runs, each with the monitors that have yet to check it."""


def unchecked(question_id: str | SQLColumnExpression[str]) -> ColumnElement[bool]:
    """Holds for a run that is new to a monitor, or has grown."""
    own = select(AnswerNode.id).where(AnswerNode.run_id == RunNode.id, AnswerNode.monitored)
    current = AnswerNode.question_id == question_id, AnswerNode.step_count == RunNode.step_count
    return ~own.where(*current).correlate_except(AnswerNode).exists()


def agents_behind(kind: ColumnElement[bool]) -> Select[str, str]:
    """Those with a monitor that has runs to check, or that can move its `checked_until` on."""
    later = select(RunNode.id).where(
        RunNode.team == MonitorNode.team,
        RunNode.agent == MonitorNode.agent,
        RunNode.received_at > MonitorNode.checked_until,
        (RunNode.received_at < now() - 2 * _SLOWEST_COMMIT) | unchecked(MonitorNode.question_id),
    )
    return select(MonitorNode.team, MonitorNode.agent).where(kind, later.exists())


def due_runs(tx: Reader, monitors: Sequence[MonitorNode], among: ColumnElement[bool], limit: int) -> Due:
    """The newest first. The monitors are those of one agent."""
    is_due = or_(*(unchecked(monitor.question_id) for monitor in monitors))
    nodes = tx.latest_runs(is_due, among, team=monitors[0].team, agent=monitors[0].agent, limit=limit)
    these = select(RunNode.id).where(one_of(RunNode.id, [node.id for node in nodes]))
    waiting = {one.id: set(tx.scalars(these.where(unchecked(one.question_id)))) for one in monitors}
    return [(node, [one for one in monitors if node.id in waiting[one.id]]) for node in nodes]


def note_caught_up(tx: Writer, monitors: Sequence[MonitorNode]) -> None:
    """Unless one has changed since it was seen to have no run due."""
    for seen in monitors:
        if (stored := tx.get(MonitorNode, seen.id)) and stored.revision == seen.revision:
            stored.checked_until = now() - _SLOWEST_COMMIT
            tx.put(stored)


def set_scope(monitor: MonitorNode, sandbox: CelSandbox) -> None:
    """A condition that speaks of a call, or of a step, matches a run where any of those meets it."""
    problem = sandbox.compile_error(monitor.constraint)
    for monitor.scope in ("run", "step", "call"):
        if not sandbox.compile_error(monitor.constraint):
            return
    raise InvalidInput(f"when: {problem}")


def evaluate(monitor: MonitorNode, node: RunNode, analysis: Analysis, sandbox: CelSandbox) -> AnswerNode:
    log = run_checks(analysis, [CelRule(monitor.constraint, sandbox)])
    errors = [one for one in log.evaluations if one.status == "error"]
    answer = new_answer(monitor.question_id, node, "rule", next(iter(log.violations or errors), None))
    if answer.matched and monitor.scope == "run":
        # It has no step of its own, but a call that it names says more than none.
        when = (monitor.when or "").replace("'", '"')
        if call := next((call for call in analysis.calls if f'"{call.name}"' in when), None):
            answer.step, answer.quote = call.step, call.name
    return answer
