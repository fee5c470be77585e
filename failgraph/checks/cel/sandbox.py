"""Evaluate CEL in another process, where a rule that hangs or crashes harms only itself."""

import re
import threading
from collections.abc import Sequence

from failgraph.analysis import Analysis
from failgraph.checks.cel.facts import Facts, Place, facts_of, places_by_scope
from failgraph.checks.cel.process import WorkerDied, WorkerProcess
from failgraph.checks.cel.rules import Finding, Rule, names_in
from failgraph.graph_schema import Constraint, Evaluation, Evidence, Step, ValidationLog

MAX_EXPRESSION_LENGTH = 10_000


class CelSandbox:
    """Safe to share between threads. Each rule gets `seconds` for a whole run."""

    def __init__(self, *, seconds: float = 5.0, megabytes: int = 1024) -> None:
        self._seconds, self._megabytes = seconds, megabytes
        self._lock = threading.Lock()
        self._worker: WorkerProcess | None = None

    def evaluate(
        self, analysis: Analysis, constraints: Sequence[Constraint], since: int = 0
    ) -> ValidationLog:
        """Check the constraints that have CEL, from step `since` on.

        A partial run is too early for rules on the whole run.
        """
        compiled = {constraint.id: constraint for constraint in constraints if constraint.assertion_cel}
        if not compiled:
            return ValidationLog()
        facts = facts_of(analysis)
        due = [rule for rule in compiled.values() if not (analysis.partial and rule.scope == "run")]
        with self._lock:
            findings = self._findings(facts, due, since)
        places = places_by_scope(facts)
        steps = {step.index: step for step in analysis.steps}
        evaluations = []
        for constraint in compiled.values():
            found = findings.get(constraint.id, [])
            evaluations += [evaluation_of(constraint, one, places[constraint.scope], steps) for one in found]
            if not found:
                evaluations.append(Evaluation(constraint_id=constraint.id, status="not_applicable"))
        evaluations.sort(key=lambda evaluation: evaluation.step or 0)
        return ValidationLog(evaluations=evaluations, constraints=compiled)

    def compile_error(self, constraint: Constraint) -> str | None:
        """Why the constraint's CEL cannot be used, or None if it can."""
        rule = Rule.of(constraint)
        if max(len(rule.guard), len(rule.assertion)) > MAX_EXPRESSION_LENGTH:
            return f"the expression is longer than {MAX_EXPRESSION_LENGTH:,} characters"
        with self._lock:
            try:
                problem: str | None = self._running().ask("compile", rule)
            except WorkerDied as death:
                return str(death)
        return problem

    def close(self) -> None:
        with self._lock:
            if self._worker:
                self._worker.stop()
                self._worker = None

    def _findings(self, facts: Facts, constraints: list[Constraint], since: int) -> dict[str, list[Finding]]:
        findings: dict[str, list[Finding]] = {}
        loaded = None
        for constraint in constraints:
            try:
                worker = self._running()
                if worker is not loaded:
                    worker.ask("load", [*facts, since])
                    loaded = worker
            except WorkerDied as death:
                return {each.id: [Finding("error", None, str(death))] for each in constraints} | findings
            try:
                rows = worker.ask("evaluate", Rule.of(constraint))
                findings[constraint.id] = [Finding(*row) for row in rows]
            except WorkerDied as death:
                findings[constraint.id] = [Finding("error", None, str(death))]
        return findings

    def _running(self) -> WorkerProcess:
        if self._worker and not self._worker.alive:
            self._worker.stop()
            self._worker = None
        self._worker = self._worker or WorkerProcess(self._seconds, self._megabytes)
        return self._worker


QUOTE_LENGTH = 200

_ARGUMENT = re.compile(r"""\bargs(?:\.\??|\[['"])([\w-]+)""")


def evaluation_of(
    constraint: Constraint, finding: Finding, places: list[Place], steps: dict[int, Step]
) -> Evaluation:
    detail = finding.text if finding.status == "error" else None
    if finding.place is None:
        return Evaluation(constraint_id=constraint.id, status=finding.status, detail=detail)
    place, is_broken = places[finding.place], finding.status == "violated"
    return Evaluation(
        constraint_id=constraint.id,
        status=finding.status,
        step=None if constraint.scope == "run" else place.step,
        tool=place.call.tool if place.call else None,
        call=place.calls_made if place.call else None,
        detail=f"Broke the rule: {constraint.assertion}" if is_broken else detail,
        evidence=_evidence(Rule.of(constraint), finding, place, steps) if is_broken else [],
    )


def _evidence(rule: Rule, finding: Finding, place: Place, steps: dict[int, Step]) -> list[Evidence]:
    """Quote what the assertion looked at."""
    names = names_in(rule.assertion)
    quotes: list[tuple[int, str]] = []
    if rule.scope == "run":
        replies = (step for step in reversed(steps.values()) if step.role == "assistant" and step.content)
        if last_reply := next(replies, None):
            quotes.append((last_reply.index, last_reply.content))
    elif call := place.call:
        quotes.append((place.step, call.tool))
        values = [call.args.get(name) for name in dict.fromkeys(_ARGUMENT.findall(rule.assertion))]
        quotes += [(place.step, str(value)) for value in values if type(value) in (str, int, float)]
        if call.result_step and names & {"result", "failed"}:
            quotes.append((call.result_step, steps[call.result_step].content))
    elif "tools" in names or not steps[place.step].content:
        quotes += [(place.step, tool) for tool in dict.fromkeys(place.variables["tools"])]
    if rule.scope == "step" or (rule.scope == "call" and "text" in names):
        quotes.append((place.step, finding.text or steps[place.step].content))
    if place.last_user_step and "last_user" in names:
        quotes.append((place.last_user_step, steps[place.last_user_step].content))
    # The sandbox writes U+FFFD for what CEL cannot hold, so only the text before it is word for word.
    excerpts = [(step, text.lstrip()[:QUOTE_LENGTH].partition("\ufffd")[0].rstrip()) for step, text in quotes]
    return [Evidence(step=step, quote=quote) for step, quote in excerpts if quote]
