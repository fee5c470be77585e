"""The guard's operations."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated

from pydantic import Field

from failgraph.analysis import analyse
from failgraph.graph_schema import InvalidInput, Rejection, Run
from failgraph.guard.context import Context
from failgraph.guard.decision import Decider, Decision
from failgraph.guard.rules import Proposals, Rule, Rulebook, RuleList, RuleLog, RuleReplay
from failgraph.service.ingest.checking import Checker
from failgraph.service.ingest.sources import PerRun, checked_name
from failgraph.service.llm_sessions import llm_session
from failgraph.service.operations import Limit, Name, Prose, operation
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage.models import RuleScope, RuleText

_FIRST_MODEL_SECONDS = 1.0
"""A server's callers time out. A one-off command has no later call, so it waits for the first model."""


class Decisions(PerRun):
    results: list[Decision] = Field(default_factory=list)


def guard_runs(
    runtime: Runtime, team: str, items: Iterable[Run | Rejection], *, last_call: bool, dry_run: bool
) -> Decisions:
    context, patience = _context(runtime, team), _FIRST_MODEL_SECONDS if runtime.has_worker else None
    decider = Decider(
        context,
        Checker(runtime, team).knowledge,
        lambda agent: runtime.call_models.get(context, agent, patience),
        (lambda _: None) if dry_run else runtime.guard_log.add,
    )
    answer = Decisions()
    for item in items:
        if isinstance(item, Rejection):
            answer.errors.append(item)
        else:
            answer.results.append(decider.decide(item, last_call=last_call))
    return answer


def _context(runtime: Runtime, team: str) -> Context:
    with_settings = partial(analyse, effects=runtime.settings.tool_effects)
    return Context(runtime.store, team, runtime.sandbox, runtime.redactor(), with_settings)


class Rules(TeamScope):
    @operation("GET", "/guard/rules", "list_rules")
    def list(self, *, agent: Name | None = None, pattern_id: Name | None = None) -> RuleList:
        """Newest first."""
        return self._rulebook().find(agent, pattern_id)

    @operation("POST", "/patterns/{pattern_id}/rules", "propose_rules", slow=True)
    def propose(self, pattern_id: Name, *, agent: Name | None = None) -> Proposals:
        """Mine rules from a pattern's runs, ask the LLM if one is set, and keep those that replay best.

        A proposed rule does nothing until a person enables it. `agent` defaults to the pattern's usual one.
        """
        sessions = partial(llm_session, self._runtime, self._team) if self._runtime.llm else None
        return self._rulebook().propose(pattern_id, agent, sessions)

    @operation("POST", "/guard/rules", "add_rule")
    def add(
        self,
        *,
        agent: Name,
        description: Annotated[str, Field(min_length=1, max_length=1_000)],
        require: Prose,
        when: Prose | None = None,
        scope: RuleScope = "call",
        pattern_id: Name | None = None,
        new_tool: bool = False,
    ) -> Rule:
        """Add a rule of your own, as proposed. The agent reads `description` when it is stopped.

        A tool name that looks like a slip for one of the agent's is refused, unless it is a `new_tool`.
        """
        if scope not in ("call", "step"):
            raise InvalidInput(f"a rule's scope is call or step, not {scope!r}")
        when = (when or "").strip() or None
        text = RuleText(description=description.strip(), scope=scope, when=when, require=require.strip())
        return self._rulebook().add(checked_name("agent", agent), text, pattern_id, new_tool=new_tool)

    @operation("GET", "/guard/rules/{rule_id}/replay", "replay_rule", slow=True)
    def replay(self, rule_id: Name, *, limit: Limit = 300) -> RuleReplay:
        """What the rule does to the agent's latest `limit` runs, and as many passed and of its pattern."""
        return self._rulebook().replay(rule_id, limit)

    @operation("GET", "/guard/rules/{rule_id}/log", "get_rule_log")
    def log(self, rule_id: Name, *, limit: Limit = 50) -> RuleLog:
        """The latest steps that the rule blocked, warned of or could not decide, within 30 days."""
        return self._rulebook().log(rule_id, limit)

    @operation("POST", "/guard/rules/{rule_id}/shadow", "shadow_rule")
    def shadow(self, rule_id: Name) -> Rule:
        """Have the guard report what the rule would block, and block nothing."""
        return self._rulebook().switch(rule_id, "shadow")

    @operation("POST", "/guard/rules/{rule_id}/enable", "enable_rule")
    def enable(self, rule_id: Name, *, release: Name | None = None, author: Name | None = None) -> Rule:
        """Let the rule block, and record that as a fix of its pattern.

        `release` is the first whose runs are all guarded. By default the fix stands after the latest.
        """
        return self._rulebook().switch(
            rule_id, "enabled", release and checked_name("release", release), author
        )

    @operation("POST", "/guard/rules/{rule_id}/disable", "disable_rule")
    def disable(self, rule_id: Name) -> Rule:
        """Stop applying the rule, and withdraw its fix."""
        return self._rulebook().switch(rule_id, "disabled")

    @operation("DELETE", "/guard/rules/{rule_id}", "delete_rule")
    def delete(self, rule_id: Name) -> RuleList:
        """Returns the agent's other rules."""
        return self._rulebook().delete(rule_id)

    def _rulebook(self) -> Rulebook:
        self._runtime.guard_log.flush()
        return Rulebook(_context(self._runtime, self._team))
