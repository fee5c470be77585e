"""Check runs against every constraint that applies to them."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

from failgraph.analysis import Analysis, analyse
from failgraph.diagnosis import check_run
from failgraph.diagnosis.llm import LlmError, Session, extract_policy
from failgraph.graph_schema import Baseline, Constraint, Knowledge, Rejection, Run, ValidationLog
from failgraph.graph_schema.nodes import Agent
from failgraph.memory.baselines import load_baseline
from failgraph.memory.catalog import config_id, find_config
from failgraph.memory.policies import load_policy, record_policy
from failgraph.service.llm_sessions import passing_session, stored_session
from failgraph.service.runtime import Runtime
from failgraph.traces import join_sessions

logger = logging.getLogger(__name__)

_POLICY_RETRY_SECONDS = 300


def redacted_runs(
    runtime: Runtime, items: Iterable[Run | Rejection], errors: list[Rejection], *, join: bool = True
) -> Iterator[Run]:
    """The one way in for runs. What could not be read is added to `errors`.

    Without `join`, a conversation's traces stay apart, for the store to join with those that it has.
    """
    runs = _redacted(runtime, items, errors)
    joins = join and runtime.settings.join_sessions
    return join_sessions(runs, errors, runtime.redactor()) if joins else runs


def _redacted(runtime: Runtime, items: Iterable[Run | Rejection], errors: list[Rejection]) -> Iterator[Run]:
    redactor = runtime.redactor()
    for item in items:
        if isinstance(item, Rejection):
            errors.append(item)
        else:
            yield redactor.run(item)


class Checker:
    """Reads what memory knows of each config once, so it should not outlive a part of the input."""

    def __init__(self, runtime: Runtime, team: str, *, extract: bool = False, keep: bool = False) -> None:
        """With `extract`, the LLM reads a policy that it has not read yet. With `keep`, that is stored."""
        self._runtime, self._team, self._extract, self._keep = runtime, team, extract, keep
        self._knowledge: dict[tuple[str, str | None, str], Knowledge] = {}
        self._baselines: dict[str, Baseline] = {}

    def knowledge(self, run: Run) -> Knowledge:
        key = config_id(self._team, run), run.release, run.system_prompt
        if key not in self._knowledge:
            self._knowledge[key] = self._load(run)
        return self._knowledge[key]

    def analyse(self, run: Run, *, partial: bool = False, last_only: bool = False) -> Analysis:
        return analyse(run, partial=partial, last_only=last_only, effects=self._runtime.settings.tool_effects)

    def check(self, analysis: Analysis) -> ValidationLog:
        knowledge = self.knowledge(analysis.run)
        log = check_run(analysis, knowledge)
        if knowledge.constraints:
            log = log.joined(self._runtime.sandbox.evaluate(analysis, knowledge.constraints))
        return log

    def _load(self, run: Run) -> Knowledge:
        agent_id = Agent.id_for(self._team, run.agent)
        with self._runtime.store.read() as tx:
            agent, config = tx.get(Agent, agent_id), find_config(tx, self._team, run)
            if agent_id not in self._baselines:
                self._baselines[agent_id] = load_baseline(tx, agent_id)
            policy = load_policy(tx, config) if config and config.policy_extracted else None
        if policy is None:
            policy = self._extract_policy(run, config.id if config else config_id(self._team, run))
        disabled = frozenset(agent.disabled_constraints if agent else ())
        constraints = [*policy, *self._runtime.user_constraints(run.agent)]
        return Knowledge(
            baseline=self._baselines[agent_id],
            constraints=[constraint for constraint in constraints if constraint.id not in disabled],
            disabled=disabled,
        )

    def _extract_policy(self, run: Run, identity: str) -> list[Constraint]:
        runtime = self._runtime
        resting = time.monotonic() < runtime.policy_retry_at.get(identity, 0)
        if not (self._extract and runtime.llm and run.system_prompt.strip()) or resting:
            return []
        opened: AbstractContextManager[Session] = (
            stored_session(runtime, self._team, run.agent)
            if self._keep
            else nullcontext(passing_session(runtime, self._team))
        )
        try:
            with opened as session:
                policy = extract_policy(session, runtime.sandbox, run.system_prompt, run.tools)
        except LlmError as error:
            logger.warning("could not read the policy of config %s: %s", identity, error)
            runtime.policy_retry_at[identity] = time.monotonic() + _POLICY_RETRY_SECONDS
            return []
        if self._keep:
            with runtime.store.write(self._team) as tx:
                record_policy(tx, identity, policy)
        return policy
