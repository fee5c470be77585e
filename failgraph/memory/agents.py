"""Create the agents, releases and configs that runs and fixes refer to."""

import json
from collections import Counter
from functools import lru_cache, reduce
from typing import TypeVar

from pydantic_core import to_json

from failgraph.graph_schema import NotFound, Run, stable_id
from failgraph.memory.templates import fits, widened
from failgraph.storage import Reader, Writer
from failgraph.storage.models import (
    Agent,
    AgentConfig,
    Model,
    Node,
    Release,
    Tally,
    TaskDomain,
    Team,
    Tool,
)
from failgraph.text import mask_dates, mask_template

N = TypeVar("N", bound=Node)
Named = TypeVar("Named", Model, TaskDomain, Tool)

_VARIANTS_FOR_A_SLOT = 3
"""So many like prompts in one release may be an experiment. More are one template, filled in."""
_RUNS_OF_A_FIXED_PROMPT = 20
_MOST_SIBLINGS = 32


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
    """That of the first config with the run's model and tools, and its prompt but for dates and ids."""
    if run.config:
        return stable_id("cfg", team, run.agent, run.config)
    return _config_id(team, run.agent, run.model, run.system_prompt, to_json(run.tools))


@lru_cache(maxsize=64)
def _config_id(team: str, agent: str, model: str | None, system_prompt: str, tools_json: bytes) -> str:
    tools = [(tool["name"], tool["description"], tool["parameters"]) for tool in json.loads(tools_json)]
    return stable_id("cfg", team, agent, model, _prompt_id(system_prompt), sorted(tools, key=lambda t: t[0]))


@lru_cache(maxsize=32)
def _prompt_id(system_prompt: str) -> str:
    return stable_id("prompt", mask_template(system_prompt).split())


_undated = lru_cache(maxsize=64)(mask_dates)


def _exact_id(team: str, run: Run) -> str:
    return stable_id("cfg", config_id(team, run), _undated(run.system_prompt).split())


def _template_of(config: AgentConfig) -> str:
    return config.template or _undated(config.system_prompt)


def find_config(tx: Reader, team: str, run: Run) -> AgentConfig | None:
    """The stored config that has the run's name, or its model, its tools and a template for its prompt."""
    first = tx.get(AgentConfig, config_id(team, run))
    if run.config or (first and first.system_prompt in ("", run.system_prompt)):
        return first
    prompt = _undated(run.system_prompt)
    if first and fits(_template_of(first), prompt):
        return first
    exact = tx.get(AgentConfig, _exact_id(team, run)) if first else None
    templated = (config for config in _siblings(tx, team, run) if config.template) if not exact else ()
    return exact or next((config for config in templated if fits(_template_of(config), prompt)), None)


def ensure_config(tx: Writer, team: str, run: Run) -> AgentConfig:
    """What varies among the runs of one release is a slot, and what changes with the release is a change."""
    config = find_config(tx, team, run)
    if config:
        if run.system_prompt and not config.system_prompt:  # it went with an erased run
            config.system_prompt = run.system_prompt
            tx.put(config)
        return config
    if variants := _variants(_siblings(tx, team, run), run.system_prompt):
        config = variants[0]
        prompts = [_undated(run.system_prompt), *map(_template_of, variants[1:_VARIANTS_FOR_A_SLOT])]
        config.template = reduce(widened, prompts, _template_of(config))
    else:
        identity = config_id(team, run)
        config = AgentConfig(
            id=_exact_id(team, run) if tx.get(AgentConfig, identity) else identity,
            team=team,
            agent=run.agent,
            name=run.config,
            model=run.model,
            system_prompt=run.system_prompt,
            tools=run.tools,
            model_id=ensure_named(tx, Model, team, run.model).id if run.model else None,
            tool_ids=sorted({ensure_named(tx, Tool, team, tool.name).id for tool in run.tools}),
        )
    tx.put(config)
    return config


def _siblings(tx: Reader, team: str, run: Run) -> list[AgentConfig]:
    """The release's configs that differ only in a prompt that may be filled in, the busiest first."""
    if run.config or not run.system_prompt.strip():
        return []
    runs: Counter[str] = Counter()
    tallies = tx.find(Tally, team=team, agent=run.agent, release=run.release)
    for tally in sorted(tallies, key=lambda tally: tally.last_seen, reverse=True):
        if tally.model == run.model and (tally.config_id in runs or len(runs) < _MOST_SIBLINGS):
            runs[tally.config_id] += tally.runs
    tools = sorted(run.tools, key=lambda tool: tool.name)
    return [
        config
        for config in tx.get_many(AgentConfig, dict(runs.most_common())).values()
        if not config.name
        and config.system_prompt.strip()
        and (config.template or runs[config.id] < _RUNS_OF_A_FIXED_PROMPT)
        and sorted(config.tools, key=lambda tool: tool.name) == tools
    ]


def _variants(siblings: list[AgentConfig], prompt: str) -> list[AgentConfig]:
    """Those that share a template with the prompt. Other ids show one at once, and other words in time."""
    if same := [config for config in siblings if _prompt_id(config.system_prompt) == _prompt_id(prompt)]:
        return same[:1]
    words = set(prompt.split())
    others = ((config, set(config.system_prompt.split())) for config in siblings)
    similar = [config for config, own in others if 2 * len(words & own) >= min(len(words), len(own))]
    if len(similar) >= _VARIANTS_FOR_A_SLOT:
        return similar
    return siblings if len(siblings) >= _MOST_SIBLINGS // 2 else []
