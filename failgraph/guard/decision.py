"""Decide on the step that an agent is about to take. Calls no LLM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal
from uuid import uuid4

from pydantic import Field

from failgraph.graph_schema import Knowledge, Record, Run
from failgraph.guard.call_model import CallModel, acts
from failgraph.guard.context import Context
from failgraph.guard.evaluation import Breach, breaches, looks_back, may_apply, tools_named
from failgraph.guard.rules import misspelling_of
from failgraph.guard.warnings import Objection, from_checks, from_memory
from failgraph.memory.patterns import read_catalogue
from failgraph.memory.retention import log_keys
from failgraph.releases import list_fixes
from failgraph.storage.models import Agent, GuardRule
from failgraph.storage.models.guard import RuleEvent

_MOST_OBJECTIONS = 5


class Decision(Record):
    external_id: str | None = None
    place: str
    step: int
    decision: Literal["allow", "warn", "block"] = "allow"
    checked: bool = True
    """False when the agent is unknown or the run does not end with its step: `allow` then says nothing."""
    reasons: list[str] = Field(default_factory=list)
    """Each objection with its pattern and fix, as text for the agent."""
    objections: list[Objection] = Field(default_factory=list)
    shadowed: list[Objection] = Field(default_factory=list)
    """What rules in shadow would have blocked. They never change the decision."""
    looks_back_at: list[str] = Field(default_factory=list)
    """The tools of the enabled rules that read the history, for a caller that cannot send all of it."""
    notes: list[str] = Field(default_factory=list)


@dataclass
class Decider:
    """Reads each fix once, so it should not outlive a request."""

    context: Context
    knowledge: Callable[[Run], Knowledge]
    call_model: Callable[[str], CallModel | None]
    """An agent's, by its name."""
    log: Callable[[list[RuleEvent]], None]
    _fixes: dict[tuple[str, str], str | None] = field(default_factory=dict)

    def decide(self, run: Run, *, last_call: bool = False) -> Decision:
        """`run` has its real values. With `last_call`, the message's other calls were let through before."""
        context, redacted = self.context, self.context.redactor.run(run)
        decision = Decision(external_id=run.external_id, place=run.place, step=len(run.steps))
        if not run.steps or run.steps[-1].role != "assistant":
            decision.checked = False
            decision.notes = ["Nothing was checked: the run must end with the assistant's call or reply."]
            return decision
        in_question = _last_call(redacted) if last_call else redacted
        analysis = context.analyse(in_question, partial=True, last_only=True)
        with context.store.read() as tx:
            active = tx.find(GuardRule, team=context.team, agent=run.agent, state=["enabled", "shadow"])
            decision.checked = tx.get(Agent, Agent.id_for(context.team, run.agent)) is not None
        rules = [rule for rule in active if may_apply(rule.scope, rule.when, analysis)]
        found = [*breaches(context, rules, run, redacted, last_call=last_call)] if rules else []
        self.log([_event(breach, redacted) for breach in found])
        blocking = [_of_rule(breach) for breach in found if breach.rule.state == "enabled"]
        if not decision.checked:
            decision.notes = [f"No agent is named {run.agent!r}, so no rule or memory applied."]
            blocking = self._misspelt_agent(run.agent)
        warnings = [*from_checks(context, analysis, self.knowledge(redacted))]
        is_worth_recalling = decision.checked and not blocking and any(map(acts, analysis.checked_calls))
        if is_worth_recalling and (model := self.call_model(run.agent)):
            warnings += from_memory(context, analysis, model)
        decision.objections = self._with_patterns(run.agent, [*blocking, *warnings])
        shadowed = [_of_rule(breach) for breach in found if breach.rule.state == "shadow"]
        decision.shadowed = self._with_patterns(run.agent, shadowed)
        decision.reasons = [_in_full(objection) for objection in decision.objections]
        decision.decision = "block" if blocking else "warn" if decision.objections else "allow"
        called = {call.name for call in analysis.checked_calls}
        on_history = [rule for rule in rules if rule.state == "enabled" and looks_back(rule)]
        decision.looks_back_at = sorted({tool for rule in on_history for tool in tools_named(rule) | called})
        decision.notes += _misspelt_tools(active, redacted, called)
        return decision

    def _misspelt_agent(self, agent: str) -> list[Objection]:
        """A slip in the name must not switch an agent's rules off."""
        with self.context.store.read() as tx:
            guarded = {rule.agent for rule in tx.find(GuardRule, team=self.context.team, state="enabled")}
        if not (meant := misspelling_of(agent, guarded)):
            return []
        reason = f"The guard is set up for {agent!r}, which is unknown, and the rules are for {meant!r}."
        return [Objection(source="rule", reason=f"{reason} Its owner must correct the name.")]

    def _with_patterns(self, agent: str, objections: Sequence[Objection]) -> list[Objection]:
        """Each with its pattern's title and fix. A muted pattern warns of nothing, though its rules hold."""
        kept = []
        for objection in {objection.reason: objection for objection in objections}.values():
            if objection.pattern_id:
                with self.context.store.read() as tx:
                    pattern = read_catalogue(tx, self.context.team).patterns.get(objection.pattern_id)
                if pattern and pattern.muted and objection.source != "rule":
                    continue
                objection.pattern_title = pattern.title if pattern else None
                objection.fix = self._fix_that_held(agent, objection.pattern_id)
            kept.append(objection)
        return kept[:_MOST_OBJECTIONS]

    def _fix_that_held(self, agent: str, pattern_id: str) -> str | None:
        if (agent, pattern_id) not in self._fixes:
            with self.context.store.read() as tx:
                fixes = list_fixes(tx, self.context.team, agent=agent, pattern_ids=[pattern_id])
            # One that regressed did work, for as long as it was in place.
            worked = (fix.description for fix in fixes if fix.state in ("held", "regressed"))
            self._fixes[agent, pattern_id] = next(worked, None)
        return self._fixes[agent, pattern_id]


def _last_call(run: Run) -> Run:
    last = run.steps[-1].model_copy(update={"tool_calls": run.steps[-1].tool_calls[-1:]})
    return run.model_copy(update={"steps": [*run.steps[:-1], last]})


def _misspelt_tools(rules: Sequence[GuardRule], run: Run, called: set[str]) -> list[str]:
    """A rule may be older than the first run that shows which tools there are."""
    offered = {tool.name for tool in run.tools}
    return [
        f"{rule.id} names {tool!r}, which the agent does not have. Did you mean {meant!r}?"
        for rule in (rules if offered else ())
        for tool in sorted(tools_named(rule) - offered - called)
        if (meant := misspelling_of(tool, called))
    ]


def _of_rule(breach: Breach) -> Objection:
    rule, subject = breach.rule, f"This call to {breach.tool}" if breach.tool else "This message"
    verdict = f"cannot be checked ({breach.error}) against" if breach.error else "breaks"
    return Objection(
        source="rule",
        reason=f"{subject} {verdict} a rule: {rule.description}",
        tool=breach.tool,
        rule_id=rule.id,
        evidence=breach.evidence,
        pattern_id=rule.pattern_id,
    )


def _event(breach: Breach, run: Run) -> RuleEvent:
    rule = breach.rule
    *_, (request_key, step_key) = log_keys(rule.team, run)
    return RuleEvent(
        id=f"event_{uuid4().hex}",
        team=rule.team,
        agent=rule.agent,
        rule_id=rule.id,
        effect="undecided" if breach.error else "blocked" if rule.state == "enabled" else "warned",
        subject=breach.subject,
        error=breach.error,
        request_key=request_key,
        step_key=step_key,
    ).attribute(run.external_id, run.session, run.user)


def _in_full(objection: Objection) -> str:
    known = [("Known failure", objection.pattern_title), ("What fixed it", objection.fix)]
    added = [f"{label}: {text}" for label, text in known if text]
    return " ".join(part if part[-1] in ".!?" else f"{part}." for part in [objection.reason, *added])
