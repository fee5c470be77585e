"""Add, propose, replay and switch the rules that may block."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

from pydantic import AwareDatetime, Field

from failgraph.analysis.turns import acting_step
from failgraph.checks.cel.rules import names_in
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
from failgraph.guard.context import Context
from failgraph.guard.evaluation import cel_of, tools_named
from failgraph.guard.log import Activity, activity, latest_events
from failgraph.guard.mining import Mistake, mine_rules
from failgraph.guard.replay import Trial, runs_of_pattern, try_rules
from failgraph.guard.writing import write_rules
from failgraph.llm import LlmError, Session
from failgraph.memory.agents import ensure_agent
from failgraph.memory.order import release_order
from failgraph.memory.patterns import require_pattern
from failgraph.memory.patterns.catalogue import complete_id
from failgraph.releases import Fix, delete_fix, list_fixes, record_fix
from failgraph.storage import Reader, Writer
from failgraph.storage.models import AgentConfig, FixNode, GuardRule, Pattern, RuleState, RuleText
from failgraph.storage.models.guard import RuleEffect, RuleEvent

MOST_RULES = 200
"""For one agent."""

_PREFIX = "rule"
_MINED_RUNS = 100
_CANDIDATES = 12
_PROPOSED = 3
_AFTER_LATEST = "+guard"
_SIMILAR_NAME = 0.8
_SECRET = "[SECRET:"


class Rule(RuleText):
    id: str
    agent: str
    state: RuleState
    since: AwareDatetime
    pattern_id: str | None
    pattern_title: str | None
    fix: Fix | None
    """While it is enabled, its entry in the ledger."""
    activity: Activity
    notes: list[str] = Field(default_factory=list)
    """The names in it that no stored run has. A list of rules leaves these out."""


class RuleList(Record):
    rules: list[Rule]


class RuleReplay(Trial):
    rule: Rule


class Proposals(Record):
    proposals: list[RuleReplay]
    """The best first."""
    notes: list[str] = Field(default_factory=list)


class LogEntry(Record):
    at: AwareDatetime
    effect: RuleEffect
    subject: str
    error: str | None


class RuleLog(Record):
    rule: Rule
    entries: list[LogEntry]
    """The latest first."""


def misspelling_of(name: str, names: Iterable[str]) -> str | None:
    by_spelling = {one.casefold(): one for one in names}
    close = get_close_matches(name.casefold(), by_spelling, 1, _SIMILAR_NAME)
    return by_spelling[close[0]] if close else None


class Rulebook:
    """One team's rules."""

    def __init__(self, context: Context) -> None:
        self._context, self._store, self._team = context, context.store, context.team

    def find(self, agent: str | None, pattern_id: str | None) -> RuleList:
        with self._store.read() as tx:
            if pattern_id:
                nodes = tx.find(GuardRule, pattern_id=require_pattern(tx, self._team, pattern_id).id)
            else:
                nodes = tx.find(GuardRule, team=self._team)
            nodes.sort(key=lambda node: node.created_at, reverse=True)
            return RuleList(rules=self._views(tx, [node for node in nodes if agent in (None, node.agent)]))

    def add(self, agent: str, text: RuleText, pattern_id: str | None, *, new_tool: bool) -> Rule:
        if not text.description or not text.require:
            raise InvalidInput("a rule needs a description, and CEL to require")
        if problem := self._problem(text):
            raise InvalidInput(problem)
        known = self._tools_of(agent)
        for tool in () if new_tool else sorted(tools_named(text) - known):
            if meant := misspelling_of(tool, known):
                raise InvalidInput(
                    f"{agent} has no tool {tool!r}; did you mean {meant!r}? If not, say that the tool is new"
                )
        text.description = one_line(self._context.redactor.text(text.description), 1_000)
        with self._store.write(self._team) as tx:
            node = self._node(agent, text, pattern_id and require_pattern(tx, self._team, pattern_id).id)
            stored = tx.get(GuardRule, node.id)
            if stored and (stored.description, stored.pattern_id) != (node.description, node.pattern_id):
                raise Conflict(f"{stored.id} has the same CEL ({stored.description}); use it, or delete it")
            node = stored or self._insert(tx, node)
        return self._view(node, known)

    def propose(self, pattern_id: str, agent: str | None, llm: Callable[[str], Session] | None) -> Proposals:
        """`llm` opens a session for an agent."""
        context, answer = self._context, Proposals(proposals=[])
        with self._store.read() as tx:
            pattern = require_pattern(tx, self._team, pattern_id)
            failed = runs_of_pattern(tx, pattern.id, _MINED_RUNS)
        agent = agent or next((name for name, _ in Counter(n.agent for n in failed).most_common(1)), "")
        blamed = (
            (context.analyse(run), step) for node, run, step in context.load(failed) if node.agent == agent
        )
        mistakes = [Mistake(run, turn) for run, step in blamed if (turn := acting_step(run, step))]
        if not mistakes:
            return Proposals(proposals=[], notes=["No stored run of this pattern has a critical step."])
        passed = context.latest(agent, 2 * _MINED_RUNS, outcome="success")
        good = [context.analyse(run) for _, run, _ in context.load(passed)]
        texts = mine_rules(mistakes, good, _CANDIDATES)
        try:
            texts += write_rules(llm(agent), context.sandbox, pattern.title, mistakes, good) if llm else []
        except LlmError as error:
            answer.notes.append(f"The LLM wrote no rule: {error}")
        usable = (self._node(agent, text, pattern.id) for text in texts if not self._problem(text))
        best = self._best([*{node.id: node for node in usable}.values()])
        with self._store.write(self._team) as tx:
            own = {node.id: node for node in tx.find(GuardRule, pattern_id=pattern.id)}
            drafts = {n.id for n in own.values() if (n.agent, n.state) == (agent, "proposed")}
            stale = {one for one in drafts if own[one].source != "person"} - {node.id for node, _ in best}
            tx.delete(GuardRule, stale)
            for node, trial in best:
                node.pattern_id = require_pattern(tx, self._team, pattern.id).id
                stored = tx.get(GuardRule, node.id)
                if stored and stored.id not in own:
                    answer.notes.append(
                        f"{stored.id} ({stored.state}) fits this pattern too: {stored.description}"
                    )
                else:
                    (view,) = self._views(tx, [stored or self._insert(tx, node)])
                    answer.proposals.append(RuleReplay(rule=view, **dict(trial)))
        if not best:
            answer.notes.append(
                "No rule tells this pattern's critical steps from what passed runs do. Mining needs a call at"
                " the critical step and two passed runs. You can write a rule of your own."
            )
        return answer

    def replay(self, rule_id: str, limit: int) -> RuleReplay:
        with self._store.read() as tx:
            node = self._require(tx, rule_id)
        (trial,) = try_rules(self._context, [node], limit)
        return RuleReplay(rule=self._view(node), **dict(trial))

    def log(self, rule_id: str, limit: int) -> RuleLog:
        with self._store.read() as tx:
            node = self._require(tx, rule_id)
            events = latest_events(tx, node.id, limit)
            entries = [LogEntry.model_validate(event, from_attributes=True) for event in events]
            return RuleLog(rule=self._views(tx, [node])[0], entries=entries)

    def switch(
        self, rule_id: str, state: RuleState, release: str | None = None, author: str | None = None
    ) -> Rule:
        """A rule is a fix of its pattern for exactly as long as it is enabled."""
        with self._store.write(self._team) as tx:
            node = self._require(tx, rule_id)
            if release or state != "enabled":
                self._withdraw_fix(tx, node)
            if state == "enabled" and node.pattern_id and not tx.get(FixNode, node.fix_id or ""):
                latest = next(reversed(release_order(tx, self._team, node.agent)), "")
                node.fix_id = record_fix(
                    tx,
                    require_pattern(tx, self._team, node.pattern_id),
                    agent=node.agent,
                    release=release or (latest.removesuffix(_AFTER_LATEST) + _AFTER_LATEST).lstrip("+"),
                    description=f"Guard rule: {node.description}",
                    author=author,
                ).id
            if node.state != state:
                node.state, node.since = state, now()
            tx.put(node)
        return self._view(node)

    def delete(self, rule_id: str) -> RuleList:
        with self._store.write(self._team) as tx:
            node = self._require(tx, rule_id)
            self._withdraw_fix(tx, node)
            tx.delete_where(RuleEvent, rule_id=node.id)
            tx.delete(GuardRule, [node.id])
        return self.find(node.agent, None)

    def _withdraw_fix(self, tx: Writer, node: GuardRule) -> None:
        """Rules with one description share a fix, which stays until the last of them is switched off."""
        fix, node.fix_id = tx.get(FixNode, node.fix_id or ""), None
        tx.put(node)
        if fix and not tx.count(GuardRule, pattern_id=fix.pattern_id, fix_id=fix.id, state="enabled"):
            delete_fix(tx, self._team, fix.id)

    def _problem(self, text: RuleText) -> str | None:
        cel = cel_of(text)
        if late := sorted(names_in(cel) & {"result", "failed"}):
            return f"`{late[0]}` is not known before a call; use result_of() for an earlier call's result"
        if self._context.redactor.text(cel).count(_SECRET) > cel.count(_SECRET):
            return "the CEL holds a secret, which would be stored; use its placeholder from a stored run"
        problem = self._context.sandbox.compile_error(text.constraint(_PREFIX))
        return problem and f"the rule does not compile: {problem}"

    def _tools_of(self, agent: str) -> set[str]:
        """Those that its runs declare, and those that its latest runs call."""
        with self._store.read() as tx:
            declared = {t.name for c in tx.find(AgentConfig, team=self._team, agent=agent) for t in c.tools}
        runs = self._context.load(self._context.latest(agent, _MINED_RUNS))
        return declared | {call.name for _, run, _ in runs for step in run.steps for call in step.tool_calls}

    def _node(self, agent: str, text: RuleText, pattern_id: str | None) -> GuardRule:
        identity = stable_id(_PREFIX, self._team, agent, text.scope, text.when, text.require)
        return GuardRule(id=identity, team=self._team, agent=agent, pattern_id=pattern_id, **dict(text))

    def _insert(self, tx: Writer, node: GuardRule) -> GuardRule:
        if tx.count(GuardRule, team=self._team, agent=node.agent) >= MOST_RULES:
            raise TooLarge(f"an agent may have at most {MOST_RULES} guard rules; delete some first")
        ensure_agent(tx, self._team, node.agent)
        tx.put(node)
        return node

    def _best(self, nodes: Sequence[GuardRule]) -> list[tuple[GuardRule, Trial]]:
        """Those that stop more of the pattern's runs than they disturb passed ones."""
        trials = try_rules(self._context, nodes, 2 * _MINED_RUNS) if nodes else []
        gains = [trial.pattern.stopped - trial.passed.stopped - trial.undecided for trial in trials]
        ranked = sorted(zip(gains, nodes, trials, strict=True), key=lambda entry: -entry[0])
        return [(node, trial) for gain, node, trial in ranked[:_PROPOSED] if gain > 0]

    def _require(self, tx: Reader, rule_id: str) -> GuardRule:
        nodes = {node.id: node for node in tx.find(GuardRule, team=self._team)}
        if found := complete_id(rule_id, _PREFIX, nodes):
            return nodes[found]
        raise NotFound(f"no guard rule has the id {rule_id!r}")

    def _view(self, node: GuardRule, known_tools: set[str] | None = None) -> Rule:
        with self._store.read() as tx:
            (view,) = self._views(tx, [node])
        if not self._context.latest(node.agent, 1):
            view.notes = [f"No run of {node.agent!r} is stored, so check the agent's and the tools' names."]
        else:
            unknown = sorted(tools_named(node) - (known_tools or self._tools_of(node.agent)))
            view.notes = [f"No recent run of {node.agent} has a tool named {tool!r}." for tool in unknown]
        return view

    def _views(self, tx: Reader, nodes: Sequence[GuardRule]) -> list[Rule]:
        patterns = tx.get_many(Pattern, {node.pattern_id for node in nodes if node.pattern_id})
        fixed = {node.pattern_id for node in nodes if node.pattern_id and node.fix_id}
        fixes = {fix.id: fix for fix in list_fixes(tx, self._team, pattern_ids=fixed)} if fixed else {}
        return [
            Rule(
                **{name: value for name, value in node if name in Rule.model_fields},
                pattern_title=patterns[node.pattern_id].title if node.pattern_id in patterns else None,
                fix=fixes.get(node.fix_id or ""),
                activity=activity(tx, node.id),
            )
            for node in nodes
        ]
