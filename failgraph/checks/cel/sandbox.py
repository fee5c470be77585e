"""Evaluate CEL in another process, where a rule that hangs or crashes harms only itself."""

import re
import threading
from collections.abc import Sequence
from weakref import ref

from failgraph.analysis import Analysis
from failgraph.checks.cel.facts import Place, places_by_scope, plain_facts
from failgraph.checks.cel.process import WorkerDied, WorkerProcess
from failgraph.checks.cel.rules import CelResult, Program, names_in
from failgraph.checks.protocol import Rule, run_checks
from failgraph.graph_schema import Constraint, Evaluation, Evidence, Step, ValidationLog

MAX_EXPRESSION_LENGTH = 10_000


class CelSandbox:
    """Safe to share between threads. Each rule gets `seconds` for a whole run."""

    def __init__(self, *, seconds: float = 5.0, megabytes: int = 1024) -> None:
        self._seconds, self._megabytes = seconds, megabytes
        self._lock = threading.Lock()
        self._worker: WorkerProcess | None = None
        self._loaded: tuple[WorkerProcess, ref[Analysis], int] | None = None
        self._places: dict[str, list[Place]] = {}

    def evaluate(
        self, analysis: Analysis, constraints: Sequence[Constraint], since: int = 0
    ) -> ValidationLog:
        """Check the constraints that have CEL, from step `since` on."""
        return run_checks(analysis, [CelRule(constraint, self, since) for constraint in constraints])

    def results(
        self, analysis: Analysis, program: Program, since: int
    ) -> list[tuple[CelResult, Place | None]]:
        """A run is sent to the worker once, however many of its rules are then checked."""
        with self._lock:
            try:
                worker = self._running()
                if self._loaded != (worker, ref(analysis), since):
                    facts, self._loaded = plain_facts(analysis), None
                    worker.ask("load", [*facts, since])
                    self._loaded, self._places = (worker, ref(analysis), since), places_by_scope(facts)
                found = [CelResult(*row) for row in worker.ask("evaluate", program)]
            except WorkerDied as death:
                found = [CelResult("error", None, str(death))]
            return [
                (one, None if one.place is None else self._places[program.scope][one.place]) for one in found
            ]

    def compile_error(self, constraint: Constraint) -> str | None:
        """Why the constraint's CEL cannot be used, or None if it can."""
        rule = Program.of(constraint)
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

    def _running(self) -> WorkerProcess:
        if self._worker and not self._worker.alive:
            self._worker.stop()
            self._worker = None
        self._worker = self._worker or WorkerProcess(self._seconds, self._megabytes)
        return self._worker


QUOTE_LENGTH = 200
_EARLIER = {"called", "count", "result_of", "seen", "last_user", "last_reply", "previous_tool"}

_ARGUMENT = re.compile(r"""\bargs(?:\.\??|\[['"])([\w-]+)""")


class CelRule(Rule):
    def __init__(self, constraint: Constraint, sandbox: CelSandbox, since: int = 0) -> None:
        super().__init__(constraint)
        self._sandbox, self._since = sandbox, since

    def evaluate(self, analysis: Analysis) -> list[Evaluation]:
        """A run that is still going is too early for a rule on the whole run."""
        rule = self.constraint
        if not rule.assertion_cel or (analysis.partial and rule.scope == "run"):
            return []
        found = self._sandbox.results(analysis, Program.of(rule), self._since)
        steps = {step.index: step for step in analysis.steps}
        return [_evaluation(rule, result, place, steps) for result, place in found]

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """A rule that looks at other steps may miss those that the trace lost."""
        program = Program.of(self.constraint)
        looks_back = program.scope == "run" or names_in(program.guard, program.assertion) & _EARLIER
        return not (analysis.incomplete and looks_back)


def _evaluation(
    constraint: Constraint, result: CelResult, place: Place | None, steps: dict[int, Step]
) -> Evaluation:
    detail = result.text if result.status == "error" else None
    if place is None:
        return Evaluation(constraint_id=constraint.id, status=result.status, detail=detail)
    is_broken = result.status == "violated"
    return Evaluation(
        constraint_id=constraint.id,
        status=result.status,
        step=None if constraint.scope == "run" else place.step,
        tool=place.call.tool if place.call else None,
        call=place.calls_made if place.call else None,
        detail=f"Broke the rule: {constraint.assertion}" if is_broken else detail,
        evidence=_evidence(Program.of(constraint), result, place, steps) if is_broken else [],
    )


def _evidence(rule: Program, result: CelResult, place: Place, steps: dict[int, Step]) -> list[Evidence]:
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
        quotes.append((place.step, result.text or steps[place.step].content))
    if place.last_user_step and "last_user" in names:
        quotes.append((place.last_user_step, steps[place.last_user_step].content))
    # The sandbox writes U+FFFD for what CEL cannot hold, so only the text before it is word for word.
    excerpts = [(step, text.lstrip()[:QUOTE_LENGTH].partition("\ufffd")[0].rstrip()) for step, text in quotes]
    return [Evidence(step=step, quote=quote) for step, quote in excerpts if quote]
