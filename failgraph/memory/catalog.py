"""Create the agents, releases and configs that runs and fixes refer to."""

from functools import lru_cache
from typing import TypeVar

from failgraph.graph_schema import NotFound, Run, mask_template, stable_id
from failgraph.graph_schema.nodes import Agent, AgentConfig, Model, Node, Release, TaskDomain, Team, Tool
from failgraph.memory.stores.protocol import Reader, Writer

N = TypeVar("N", bound=Node)
Named = TypeVar("Named", Model, TaskDomain, Tool)


def ensure(tx: Writer, node: N) -> N:
    """The stored node with this id, which is `node` when there was none."""
    stored = tx.get(type(node), node.id)
    if stored is None:
        tx.put(node)
    return stored or node


def ensure_named(tx: Writer, kind: type[Named], team: str, name: str) -> Named:
    return ensure(tx, kind(id=stable_id(kind.label.lower(), team, name), team=team, name=name))


def ensure_agent(tx: Writer, team: str, name: str) -> Agent:
    owner = ensure(tx, Team(id=stable_id("team", team), name=team))
    return ensure(tx, Agent(id=Agent.id_for(team, name), team=team, name=name, team_id=owner.id))


def ensure_release(tx: Writer, team: str, agent: str, name: str, *, announced: bool = False) -> Release:
    owner = ensure_agent(tx, team, agent)
    release_id = Release.id_for(team, agent, name)
    named = Release(id=release_id, team=team, agent=agent, name=name, agent_id=owner.id, announced=announced)
    stored = tx.get(Release, release_id)
    if stored and (announced or not stored.announced):
        return stored
    tx.put(named)
    return named


def require_agent(tx: Reader, team: str, name: str) -> Agent:
    agent = tx.get(Agent, Agent.id_for(team, name))
    if agent is None:
        known = ", ".join(sorted(other.name for other in tx.find(Agent, team=team, limit=10)))
        raise NotFound(f"no agent is named {name!r}" + (f"; known agents: {known}" if known else ""))
    return agent


def config_id(team: str, run: Run) -> str:
    if run.config:
        return stable_id("cfg", team, run.agent, run.config)
    prompt = _prompt_id(run.system_prompt)
    tools = [(tool.name, tool.description, tool.parameters) for tool in run.tools]
    return stable_id("cfg", team, run.agent, run.model, prompt, sorted(tools, key=lambda tool: tool[0]))


@lru_cache(maxsize=32)
def _prompt_id(system_prompt: str) -> str:
    return stable_id("prompt", mask_template(system_prompt).split())


def ensure_config(tx: Writer, team: str, run: Run) -> AgentConfig:
    identity = config_id(team, run)
    return tx.get(AgentConfig, identity) or ensure(
        tx,
        AgentConfig(
            id=identity,
            team=team,
            agent=run.agent,
            name=run.config,
            model=run.model,
            system_prompt=run.system_prompt,
            tools=run.tools,
            model_id=ensure_named(tx, Model, team, run.model).id if run.model else None,
            tool_ids=sorted({ensure_named(tx, Tool, team, tool.name).id for tool in run.tools}),
        ),
    )
