"""Propose, try and switch the rules that may block."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from pydantic import AwareDatetime, Field

from failgraph.checks.cel.rules import names_in
from failgraph.diagnosis.llm import LlmError
from failgraph.graph_schema import (
    Conflict,
    InvalidInput,
    NotFound,
    Record,
    TooLarge,
    now,
    one_line,
    stable_id,
)
from failgraph.graph_schema.nodes import GuardRule, Pattern, RuleScope, RuleState, RuleText
from failgraph.guard.mining import Mistake, mine_rules
from failgraph.guard.writing import write_rules
from failgraph.memory.catalog import ensure_agent
from failgraph.memory.patterns import require_pattern
from failgraph.memory.patterns.lookup import complete_id
from failgraph.releases import Fix, delete_fix, list_fixes, record_fix, release_order
from failgraph.service.act.guard.trials import Trial, analysed, runs_of_pattern, try_rules
from failgraph.service.act.replay.cases import acting_step, latest_passed
from failgraph.service.ingest.sources import checked_name
from failgraph.service.llm_sessions import stored_session
from failgraph.service.operations import Limit, Name, Prose, operation
from failgraph.service.runtime import TeamScope
from failgraph.storage import Reader, Writer

MOST_RULES = 200
"""For one agent."""

_PREFIX = "rule"
_MINED_RUNS = 100
_CANDIDATES = 12
_PROPOSED = 3
_AFTER_LATEST = "+guard"


class Rule(RuleText):
    id: str
    agent: str
    state: RuleState
    since: AwareDatetime
    pattern_id: str | None
    pattern_title: str | None
    fix: Fix | None
    """What enabling it recorded, and how that has fared."""


class RuleList(Record):
    rules: list[Rule]


class RuleReplay(Trial):
    rule: Rule


class Proposals(Record):
    proposals: list[RuleReplay]
    """The best first."""
    notes: list[str] = Field(default_factory=list)


class Rules(TeamScope):
    @operation("GET", "/guard/rules", "list_rules")
    def list(self, *, agent: Name | None = None, pattern_id: Name | None = None) -> RuleList:
        """Newest first."""
        with self._store.read() as tx:
            if pattern_id:
                nodes = tx.find(GuardRule, pattern_id=require_pattern(tx, self._team, pattern_id).id)
            else:
                nodes = tx.find(GuardRule, team=self._team)
            nodes.sort(key=lambda node: node.created_at, reverse=True)
            return RuleList(rules=[*self._views(tx, [node for node in nodes if agent in (None, node.agent)])])

    @operation("POST", "/patterns/{pattern_id}/rules", "propose_rules", slow=True)
    def propose(self, pattern_id: Name, *, agent: Name | None = None) -> Proposals:
        """Mine rules from a pattern's runs, ask the LLM if one is set, and keep those that replay best.

        A proposed rule does nothing until a person enables it. `agent` defaults to the pattern's usual one.
        """
        with self._store.read() as tx:
            pattern = require_pattern(tx, self._team, pattern_id)
            failed = runs_of_pattern(tx, pattern.id, _MINED_RUNS)
            agent = agent or next((name for name, _ in Counter(n.agent for n in failed).most_common(1)), "")
            passed = latest_passed(tx, self._team, [agent], 2 * _MINED_RUNS)
        mistakes = [
            Mistake(run, step.index)
            for node, run, diagnosis in analysed(self._runtime, self._team, failed)
            if node.agent == agent and diagnosis and (step := acting_step(run.run, diagnosis.step))
        ]
        if not mistakes:
            return Proposals(proposals=[], notes=["No stored run of this pattern has a critical step."])
        good = [run for _, run, _ in analysed(self._runtime, self._team, passed)]
        texts, notes = mine_rules(mistakes, good, _CANDIDATES), []
        if self._runtime.llm:
            try:
                with stored_session(self._runtime, self._team, agent, failed[0].id) as session:
                    written = write_rules(session, self._runtime.sandbox, pattern.title, mistakes, good)
                texts += written
            except LlmError as error:
                notes.append(f"The LLM wrote no rule: {error}")
        usable = (self._node(agent, text, pattern) for text in texts if not self._problem(text))
        best = self._best([*{node.id: node for node in usable}.values()])
        if not best:
            notes.append(
                "No rule tells this pattern's critical steps from what passed runs do. Mining needs a call at"
                " the critical step and two passed runs. You can write one with `failgraph guard add`."
            )
        with self._store.write(self._team) as tx:
            pattern = require_pattern(tx, self._team, pattern.id)
            earlier = {
                node.id for node in tx.find(GuardRule, pattern_id=pattern.id) if _is_draft(node, agent)
            }
            tx.delete(GuardRule, earlier - {node.id for node, _ in best})
            views = self._views(tx, [self._keep(tx, node, pattern) for node, _ in best])
        replays = [RuleReplay(rule=view, **dict(trial)) for view, (_, trial) in zip(views, best, strict=True)]
        return Proposals(proposals=replays, notes=notes)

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
    ) -> Rule:
        """Add a rule of your own, as proposed. The agent reads `description` when it is stopped."""
        if not description.strip() or not require.strip():
            raise InvalidInput("a rule needs a description, and CEL to require")
        if scope not in ("call", "step"):
            raise InvalidInput(f"a rule's scope is call or step, not {scope!r}")
        redactor = self._runtime.redactor()
        if any(redactor.text(source) != source for source in (require, when or "")):
            raise InvalidInput("the CEL holds a value that is redacted from runs, so it would never match")
        text = RuleText(
            description=one_line(redactor.text(description), 1_000),
            scope=scope,
            when=(when or "").strip() or None,
            require=require.strip(),
        )
        if problem := self._problem(text):
            raise InvalidInput(problem)
        with self._store.write(self._team) as tx:
            pattern = require_pattern(tx, self._team, pattern_id) if pattern_id else None
            node = self._keep(tx, self._node(checked_name("agent", agent), text, pattern), pattern)
            if node.state in ("enabled", "shadow"):
                raise Conflict(f"{node.id} has the same CEL and is in use; disable it to reword it")
            node.description, node.source = text.description, "person"
            tx.put(node)
            return self._views(tx, [node])[0]

    @operation("GET", "/guard/rules/{rule_id}/replay", "replay_rule", slow=True)
    def replay(self, rule_id: Name, *, limit: Limit = 300) -> RuleReplay:
        """What the rule does to the agent's latest `limit` runs, and as many passed and of its pattern."""
        with self._store.read() as tx:
            node = self._require(tx, rule_id)
            (view,) = self._views(tx, [node])
        (trial,) = try_rules(self._runtime, [node], limit)
        return RuleReplay(rule=view, **dict(trial))

    @operation("POST", "/guard/rules/{rule_id}/shadow", "shadow_rule")
    def shadow(self, rule_id: Name) -> Rule:
        """Have the guard report what the rule would block, and block nothing."""
        return self._stand_down(rule_id, "shadow")

    @operation("POST", "/guard/rules/{rule_id}/enable", "enable_rule")
    def enable(self, rule_id: Name, *, release: Name | None = None, author: Name | None = None) -> Rule:
        """Let the rule block, and record that as a fix of its pattern.

        `release` is the first whose runs are all guarded. By default the fix stands after the latest.
        """
        with self._store.write(self._team) as tx:
            node = self._require(tx, rule_id)
            if node.pattern_id and (release or node.state != "enabled"):
                self._withdraw_untried_fix(tx, node)
                latest = next(reversed(release_order(tx, self._team, node.agent)), "")
                after = (latest.removesuffix(_AFTER_LATEST) + _AFTER_LATEST).lstrip("+")
                node.fix_id = record_fix(
                    tx,
                    require_pattern(tx, self._team, node.pattern_id),
                    agent=node.agent,
                    release=checked_name("release", release or after),
                    description=f"Guard rule: {node.description}",
                    author=author,
                ).id
            return self._switch(tx, node, "enabled")

    @operation("POST", "/guard/rules/{rule_id}/disable", "disable_rule")
    def disable(self, rule_id: Name) -> Rule:
        return self._stand_down(rule_id, "disabled")

    @operation("DELETE", "/guard/rules/{rule_id}", "delete_rule")
    def delete(self, rule_id: Name) -> RuleList:
        """Returns the agent's other rules."""
        with self._store.write(self._team) as tx:
            node = self._require(tx, rule_id)
            self._withdraw_untried_fix(tx, node)
            tx.delete(GuardRule, [node.id])
        return self.list(agent=node.agent)

    def _stand_down(self, rule_id: str, state: RuleState) -> Rule:
        with self._store.write(self._team) as tx:
            node = self._require(tx, rule_id)
            self._withdraw_untried_fix(tx, node)
            return self._switch(tx, node, state)

    def _switch(self, tx: Writer, node: GuardRule, state: RuleState) -> Rule:
        if node.state != state:
            node.state, node.since = state, now()
        tx.put(node)
        return self._views(tx, [node])[0]

    def _withdraw_untried_fix(self, tx: Writer, node: GuardRule) -> None:
        """Later runs would be credited to a rule that never met them. A fix with runs stays, as history."""
        fix = self._views(tx, [node])[0].fix
        if fix and fix.after is None and not fix.returned_in:
            delete_fix(tx, self._team, fix.id)
            node.fix_id = None

    def _problem(self, text: RuleText) -> str | None:
        if late := sorted(names_in(text.when or "", text.require) & {"result", "failed"}):
            return f"`{late[0]}` is not known before a call; use result_of() for an earlier call's result"
        problem = self._runtime.sandbox.compile_error(text.constraint(_PREFIX))
        return problem and f"the rule does not compile: {problem}"

    def _node(self, agent: str, text: RuleText, pattern: Pattern | None) -> GuardRule:
        identity = stable_id(_PREFIX, self._team, agent, text.scope, text.when, text.require)
        return GuardRule(
            id=identity,
            team=self._team,
            agent=agent,
            pattern_id=pattern.id if pattern else None,
            **dict(text),
        )

    def _keep(self, tx: Writer, node: GuardRule, pattern: Pattern | None) -> GuardRule:
        """A rule that is there already keeps its state, and its pattern if it has one."""
        stored = tx.get(GuardRule, node.id)
        if not stored and tx.count(GuardRule, team=self._team, agent=node.agent) >= MOST_RULES:
            raise TooLarge(f"an agent may have at most {MOST_RULES} guard rules; delete some first")
        ensure_agent(tx, self._team, node.agent)
        kept = stored or node
        if pattern and not (stored and stored.pattern_id):
            kept.pattern_id = pattern.id
        tx.put(kept)
        return kept

    def _best(self, nodes: Sequence[GuardRule]) -> Sequence[tuple[GuardRule, Trial]]:
        """Those that stop more of the pattern's runs than they disturb passed ones."""
        trials = try_rules(self._runtime, nodes, 2 * _MINED_RUNS) if nodes else []
        gains = [trial.pattern.stopped - trial.passed.stopped - trial.undecided for trial in trials]
        ranked = sorted(zip(gains, nodes, trials, strict=True), key=lambda entry: -entry[0])
        return [(node, trial) for gain, node, trial in ranked[:_PROPOSED] if gain > 0]

    def _require(self, tx: Reader, rule_id: str) -> GuardRule:
        nodes = {node.id: node for node in tx.find(GuardRule, team=self._team)}
        if found := complete_id(rule_id, _PREFIX, nodes):
            return nodes[found]
        raise NotFound(f"no guard rule has the id {rule_id!r}")

    def _views(self, tx: Reader, nodes: Sequence[GuardRule]) -> Sequence[Rule]:
        patterns = tx.get_many(Pattern, {node.pattern_id for node in nodes if node.pattern_id})
        fixed = {node.pattern_id for node in nodes if node.pattern_id and node.fix_id}
        fixes = {fix.id: fix for fix in list_fixes(tx, self._team, pattern_ids=fixed)} if fixed else {}
        return [
            Rule(
                **node.model_dump(exclude={"team", "fix_id", "created_at"}),
                pattern_title=patterns[node.pattern_id].title if node.pattern_id in patterns else None,
                fix=fixes.get(node.fix_id or ""),
            )
            for node in nodes
        ]


def _is_draft(node: GuardRule, agent: str) -> bool:
    """One that a new proposal replaces."""
    return (node.agent, node.state) == (agent, "proposed") and node.source != "person"
