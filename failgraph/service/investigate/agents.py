"""A team's agents, with their configs, constraints and totals."""

from pydantic import AwareDatetime

from failgraph.checks import ConstraintUsage, list_constraints
from failgraph.graph_schema import NotFound, Record, ToolSpec
from failgraph.memory.agents import require_agent
from failgraph.memory.baselines import load_baseline
from failgraph.memory.graph import GraphStatus
from failgraph.memory.order import release_order
from failgraph.memory.policies import load_policy
from failgraph.memory.retention import delete_agent, delete_runs
from failgraph.memory.usage import load_usage
from failgraph.releases.queries import read_history
from failgraph.releases.risk.assessment import past_runs
from failgraph.service.ingest.reading import count_waiting
from failgraph.service.investigate.runs import Affected
from failgraph.service.operate.removal import delete_selected
from failgraph.service.operations import Name, operation
from failgraph.service.runtime import TeamScope
from failgraph.storage import Reader
from failgraph.storage.models import Agent, AgentConfig, FixNode, RootCause, RunNode, Tally


class AgentSummary(Record):
    name: str
    runs: int
    failed: int
    pending: int
    releases: list[str]
    """Oldest first."""


class AgentList(Record):
    agents: list[AgentSummary]


class Config(Record):
    id: str
    name: str | None
    model: str | None
    system_prompt: str
    tools: list[ToolSpec]
    policy_extracted: bool
    first_seen: AwareDatetime


class ConstraintList(Record):
    agent: str
    config_id: str
    policy_extracted: bool
    constraints: list[ConstraintUsage]


class Stats(Record):
    agents: int
    runs: int
    failed: int
    unexplained: int
    pending: int
    patterns: int
    fixes: int
    answered_from_memory: int
    judged_by_llm: int
    """The readings so far."""
    waiting_to_be_read: int
    llm_failures: int
    llm_calls: int
    llm_calls_saved: int
    """One for each failure that memory answered while an LLM was set."""
    prompt_tokens: int
    completion_tokens: int
    sampled: int
    """Known failures that were read anyway."""
    sample_agreed: int
    """Those of them that the LLM put in the same pattern as memory."""
    graph: GraphStatus


def read_stats(tx: Reader, team: str, graph: GraphStatus) -> Stats:
    tallies, usage = tx.find(Tally, team=team), load_usage(tx, team)
    return Stats(
        agents=tx.count(Agent, team=team),
        runs=sum(tally.runs for tally in tallies),
        failed=sum(tally.failed for tally in tallies),
        unexplained=sum(tally.unexplained for tally in tallies),
        pending=sum(tally.pending for tally in tallies),
        patterns=len({cause.pattern_id for cause in tx.find(RootCause, team=team) if cause.total_runs}),
        fixes=tx.count(FixNode, team=team),
        graph=graph,
        waiting_to_be_read=count_waiting(tx, team=team),
        **{field: getattr(usage, field) for field in Stats.model_fields.keys() & dict(usage).keys()},
    )


class Agents(TeamScope):
    @operation("GET", "/agents", "list_agents")
    def list(self) -> AgentList:
        summaries = []
        with self._store.read() as tx:
            for agent in sorted(tx.find(Agent, team=self._team), key=lambda agent: agent.name):
                tallies = tx.find(Tally, team=self._team, agent=agent.name)
                summaries.append(
                    AgentSummary(
                        name=agent.name,
                        runs=sum(tally.runs for tally in tallies),
                        failed=sum(tally.failed for tally in tallies),
                        pending=sum(tally.pending for tally in tallies),
                        releases=release_order(tx, self._team, agent.name),
                    )
                )
        return AgentList(agents=summaries)

    @operation("GET", "/config", "get_config")
    def config(self, agent: Name, *, config: Name | None = None) -> Config:
        """A config by its id or name, or else the one that the latest release used most."""
        with self._store.read() as tx:
            found = self._config(tx, agent, config)
        return Config(**{field: getattr(found, field) for field in Config.model_fields})

    @operation("GET", "/constraints", "list_constraints")
    def constraints(self, agent: Name, *, config: Name | None = None) -> ConstraintList:
        """Each constraint of a config, with how often it fires on passed and on failed runs."""
        with self._store.read() as tx:
            owner, found = require_agent(tx, self._team, agent), self._config(tx, agent, config)
            constraints = list_constraints(
                load_baseline(tx, owner.id),
                load_baseline(tx, found.id),
                [*load_policy(tx, found), *self._runtime.user_constraints(agent)],
                frozenset(owner.disabled_constraints),
            )
        return ConstraintList(
            agent=agent, config_id=found.id, policy_extracted=found.policy_extracted, constraints=constraints
        )

    @operation("PATCH", "/constraints", "switch_constraint")
    def switch_constraint(
        self, agent: Name, constraint_id: Name, *, enabled: bool, config: Name | None = None
    ) -> ConstraintList:
        """Holds for all of the agent's configs, from the next run that is checked."""
        listed = {usage.constraint.id for usage in self.constraints(agent, config=config).constraints}
        with self._store.write(self._team) as tx:
            owner = require_agent(tx, self._team, agent)
            disabled = set(owner.disabled_constraints)
            if constraint_id not in listed | disabled:
                raise NotFound(
                    f"{agent!r} has no constraint {constraint_id!r}; `failgraph constraints` lists them"
                )
            owner.disabled_constraints = sorted(
                disabled - {constraint_id} if enabled else disabled | {constraint_id}
            )
            tx.put(owner)
        return self.constraints(agent, config=config)

    @operation("DELETE", "/agents", "delete_agent", slow=True)
    def delete(self, agent: Name) -> Affected:
        """Remove the agent with its runs, configs, releases and fixes."""
        with self._store.read() as reader:
            require_agent(reader, self._team, agent)
        deleted = delete_selected(self._runtime, self._select({"agent": agent}), for_good=False).deleted
        with self._store.write(self._team, freeing=True) as tx:
            latecomers = tx.find(RunNode, team=self._team, agent=agent)
            delete_runs(tx, self._team, latecomers)
            delete_agent(tx, require_agent(tx, self._team, agent))
        return Affected(runs=deleted + len(latecomers))

    def _config(self, tx: Reader, agent: str, wanted: str | None) -> AgentConfig:
        require_agent(tx, self._team, agent)
        configs = {config.id: config for config in tx.find(AgentConfig, team=self._team, agent=agent)}
        if wanted:
            found = next((config for config in configs.values() if wanted in (config.id, config.name)), None)
        else:
            # The one that risk takes for the latest, so that its form shows what it assesses.
            used = past_runs(read_history(tx, self._team, agent))[-1].configs.most_common(1)
            found = configs.get(used[0][0]) if used else next(iter(configs.values()), None)
        if found is None:
            raise NotFound(f"{agent!r} has no config {wanted!r}" if wanted else f"{agent!r} has no runs")
        return found
