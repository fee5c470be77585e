"""Decide on the step that an agent is about to take. Stores nothing and calls no LLM."""

from collections.abc import Iterable, Iterator, Sequence

from failgraph.analysis import Analysis
from failgraph.graph_schema import Evaluation, Rejection, Run, ValidationLog, counted
from failgraph.graph_schema.nodes import Agent, GuardRule, RunNode
from failgraph.guard.call_model import Resemblance, acts
from failgraph.guard.warnings import advice_on, check_last_step, is_telling, may_apply
from failgraph.memory.patterns import read_catalogue
from failgraph.releases import list_fixes
from failgraph.service.act.guard.answers import Decision, Decisions, Objection
from failgraph.service.act.guard.experience import precedents_of
from failgraph.service.ingest.checking import Checker, redacted_runs
from failgraph.service.runtime import Runtime, TeamScope

_MOST_OBJECTIONS = 5


def guard_runs(runtime: Runtime, team: str, items: Iterable[Run | Rejection]) -> Decisions:
    answer, guard = Decisions(), _Guard(runtime, team)
    # Two steps of one session are two questions.
    answer.results += map(guard.decide, redacted_runs(runtime, items, answer.errors, join=False))
    return answer


class _Guard(TeamScope):
    """Reads what memory holds once, so it should not outlive a request."""

    def __init__(self, runtime: Runtime, team: str) -> None:
        super().__init__(runtime, team)
        self._checker = Checker(runtime, team)
        self._rules: dict[str, dict[str, GuardRule]] = {}
        self._fixes: dict[tuple[str, str], str | None] = {}

    def decide(self, run: Run) -> Decision:
        decision = Decision(external_id=run.external_id, place=run.place, step=len(run.steps))
        if not run.steps or run.steps[-1].role != "assistant":
            decision.checked = False
            decision.notes = [
                "Nothing was checked: the run must end with the assistant's next call or reply."
            ]
            return decision
        analysis = self._checker.analyse(run, partial=True, last_only=True)
        knowledge = self._checker.knowledge(run)
        rules = self._rules_of(run.agent)
        in_cel = [*(rule.constraint(rule.id) for rule in rules.values()), *knowledge.constraints]
        in_cel = [constraint for constraint in in_cel if may_apply(constraint, analysis)]
        log = check_last_step(analysis, knowledge).joined(
            self._runtime.sandbox.evaluate(analysis, in_cel, since=len(run.steps))
        )
        broken = [(rules[one.constraint_id], one) for one in log.violations if one.constraint_id in rules]
        blocking = [_of_rule(rule, one) for rule, one in broken if rule.state == "enabled"]
        shadowed = [_of_rule(rule, one) for rule, one in broken if rule.state == "shadow"]
        telling = [
            one
            for one in log.violations
            if one.constraint_id not in rules and is_telling(one, log, knowledge.baseline)
        ]
        warnings = [*self._of_checks(analysis, log, telling)]
        if not blocking:  # a block must never wait for learning
            warnings += self._of_memory(analysis)
        decision.objections = self._with_patterns(run.agent, [*blocking, *warnings])
        decision.shadowed = self._with_patterns(run.agent, shadowed)
        decision.reasons = [_in_full(objection) for objection in decision.objections]
        decision.decision = "block" if blocking else "warn" if decision.objections else "allow"
        decision.notes = [
            f"{one.constraint_id} could not be decided, and stops nothing: {one.detail}"
            for one in log.evaluations
            if one.status == "error"
        ]
        if not (rules or self._is_known(run.agent)):
            decision.notes.append(f"No agent is named {run.agent!r}, so no rule or memory applied.")
        return decision

    def _is_known(self, agent: str) -> bool:
        with self._store.read() as tx:
            return tx.get(Agent, Agent.id_for(self._team, agent)) is not None

    def _rules_of(self, agent: str) -> dict[str, GuardRule]:
        if agent not in self._rules:
            with self._store.read() as tx:
                active = tx.find(GuardRule, team=self._team, agent=agent, state=["enabled", "shadow"])
            self._rules[agent] = {rule.id: rule for rule in active}
        return self._rules[agent]

    def _of_checks(
        self, analysis: Analysis, log: ValidationLog, violations: Sequence[Evaluation]
    ) -> Iterator[Objection]:
        if not violations:
            return
        with self._store.read() as tx:
            causes = [one for one in read_catalogue(tx, self._team).causes if analysis.run.agent in one.runs]
        for violation in violations:
            same = [
                cause
                for cause in causes
                if (cause.fingerprint.mechanism, cause.fingerprint.tool)
                == (violation.constraint_id, violation.tool)
                and cause.fingerprint.error in (None, violation.subject)
            ]
            yield Objection(
                source="check",
                reason=advice_on(violation, log),
                tool=violation.tool,
                constraint_id=violation.constraint_id,
                evidence=violation.evidence,
                pattern_id=same[0].pattern_id if same else None,
            )

    def _of_memory(self, analysis: Analysis) -> Iterator[Objection]:
        calls = [call for call in analysis.checked_calls if acts(call)]
        precedents = precedents_of(self._runtime, self._team, analysis.run.agent) if calls else None
        for call in calls:
            if not (found := precedents and precedents.recall(analysis, call)):
                continue
            with self._store.read() as tx:
                stored = tx.get_many(RunNode, found.run_ids)
                patterns = read_catalogue(tx, self._team).pattern_ids
            nodes = [stored[run_id] for run_id in found.run_ids if run_id in stored]
            yield Objection(
                source="memory",
                reason=_recalled(call.name, found),
                tool=call.name,
                pattern_id=patterns.get(nodes[0].root_cause_id or "") if nodes else None,
                similar_run_ids=[node.id for node in nodes],
            )

    def _with_patterns(self, agent: str, objections: Sequence[Objection]) -> list[Objection]:
        """Each with its pattern's title and fix. A muted pattern warns of nothing, though its rules hold."""
        kept = []
        for objection in {objection.reason: objection for objection in objections}.values():
            if objection.pattern_id:
                with self._store.read() as tx:
                    pattern = read_catalogue(tx, self._team).patterns.get(objection.pattern_id)
                if pattern and pattern.muted and objection.source != "rule":
                    continue
                objection.pattern_title = pattern.title if pattern else None
                objection.fix = self._fix_that_held(agent, objection.pattern_id)
            kept.append(objection)
        return kept[:_MOST_OBJECTIONS]

    def _fix_that_held(self, agent: str, pattern_id: str) -> str | None:
        if (agent, pattern_id) not in self._fixes:
            with self._store.read() as tx:
                fixes = list_fixes(tx, self._team, agent=agent, pattern_ids=[pattern_id])
            # One that regressed did work, for as long as it was in place.
            worked = (fix.description for fix in fixes if fix.state in ("held", "regressed"))
            self._fixes[agent, pattern_id] = next(worked, None)
        return self._fixes[agent, pattern_id]


def _of_rule(rule: GuardRule, violation: Evaluation) -> Objection:
    subject = f"This call to {violation.tool}" if violation.tool else "This message"
    return Objection(
        source="rule",
        reason=f"{subject} breaks a rule: {rule.description}",
        tool=violation.tool,
        rule_id=rule.id,
        evidence=violation.evidence,
        pattern_id=rule.pattern_id,
    )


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


def _in_full(objection: Objection) -> str:
    known = [("Known failure", objection.pattern_title), ("What fixed it", objection.fix)]
    added = [f"{label}: {text}" for label, text in known if text]
    return " ".join(part if part[-1] in ".!?" else f"{part}." for part in [objection.reason, *added])
