"""Check runs against every constraint that applies to them."""

from collections.abc import Callable, Iterable, Iterator

from failgraph.analysis import Analysis, analyse
from failgraph.checks import check_run
from failgraph.graph_schema import (
    Baseline,
    Constraint,
    Evaluation,
    Evidence,
    Knowledge,
    Rejection,
    Run,
    ValidationLog,
)
from failgraph.memory.agents import config_id, find_config
from failgraph.memory.baselines import load_baseline
from failgraph.memory.policies import load_policy
from failgraph.memory.runs import run_id
from failgraph.service.runtime import Runtime
from failgraph.storage.models import Agent, AnswerNode, MonitorNode
from failgraph.traces import join_sessions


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

    def __init__(
        self, runtime: Runtime, team: str, policy: Callable[[Run], list[Constraint]] | None = None
    ) -> None:
        """`policy` gives the rules of a config that has none stored."""
        self.runtime, self.team, self._policy = runtime, team, policy
        self._knowledge: dict[tuple[str, str | None, str], Knowledge] = {}
        self._baselines: dict[str, Baseline] = {}
        self._monitors: dict[str, list[MonitorNode]] = {}

    def knowledge(self, run: Run) -> Knowledge:
        key = config_id(self.team, run), run.release, run.system_prompt
        if key not in self._knowledge:
            self._knowledge[key] = self._load(run)
        return self._knowledge[key]

    def analyse(self, run: Run, *, partial: bool = False, last_only: bool = False) -> Analysis:
        return analyse(run, partial=partial, last_only=last_only, effects=self.runtime.settings.tool_effects)

    def check(self, analysis: Analysis) -> ValidationLog:
        log = check_run(analysis, self.knowledge(analysis.run), self.runtime.sandbox)
        for monitor in () if analysis.partial else self._monitors[analysis.run.agent]:
            log = log.joined(self._match(monitor, analysis.run))
        return log

    def _match(self, monitor: MonitorNode, run: Run) -> ValidationLog:
        """The stored answer of a monitor whose matches are failures."""
        with self.runtime.store.read() as tx:
            found = tx.find(AnswerNode, *monitor.matches, run_id=run_id(self.team, run))
        violations = [
            Evaluation(
                constraint_id=monitor.id,
                status="violated",
                step=answer.step,
                detail=f"It matches the monitor: {monitor.name}",
                evidence=[Evidence(step=answer.step, quote=answer.quote)]
                if answer.step and answer.quote
                else [],
                proves=True,
            )
            for answer in found
            if (answer.step or 0) <= len(run.steps)
        ]
        return ValidationLog(evaluations=violations, constraints={monitor.id: monitor.constraint})

    def _load(self, run: Run) -> Knowledge:
        agent_id = Agent.id_for(self.team, run.agent)
        with self.runtime.store.read() as tx:
            agent, config = tx.get(Agent, agent_id), find_config(tx, self.team, run)
            if agent_id not in self._baselines:
                self._baselines[agent_id] = load_baseline(tx, agent_id)
                self._monitors[run.agent] = tx.find(
                    MonitorNode, team=self.team, agent=run.agent, is_failure=True
                )
            policy = load_policy(tx, config) if config and config.policy_extracted else None
        if policy is None:
            policy = self._policy(run) if self._policy else []
        disabled = frozenset(agent.disabled_constraints if agent else ())
        constraints = [*policy, *self.runtime.user_constraints(run.agent)]
        return Knowledge(
            baseline=self._baselines[agent_id],
            constraints=[constraint for constraint in constraints if constraint.id not in disabled],
            disabled=disabled,
        )
