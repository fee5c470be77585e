"""Who ran: teams, agents, their releases and their configs."""

from pydantic import AwareDatetime, Field

from failgraph.graph_schema.base import Record, now, stable_id
from failgraph.graph_schema.constraints import Constraint
from failgraph.graph_schema.nodes.node import AgentNode, Link, Node, TeamNode
from failgraph.graph_schema.runs import ToolSpec


class Team(Node):
    label = "Team"

    name: str


class Agent(TeamNode):
    label = "Agent"
    links = (Link("team_id", "OWNS", "Team", incoming=True),)

    name: str
    team_id: str
    release_order: list[str] = Field(default_factory=list)
    """The order that a user set, oldest first."""
    releases_stamp: str = ""
    """Random, and replaced when a release comes, goes or moves, so that a process can keep their order."""
    disabled_constraints: list[str] = Field(default_factory=list)

    @staticmethod
    def id_for(team: str, name: str) -> str:
        return stable_id("agent", team, name)


class Asks(Record):
    """How often the gate was asked about a release with new evidence. Each time, chance gets another try."""

    times: int = 0
    evidence: int = 0
    """The release's runs and outcomes at the last time."""


class Release(AgentNode):
    label = "Release"
    links = (Link("agent_id", "HAS_RELEASE", "Agent", incoming=True),)

    name: str
    agent_id: str
    first_seen: AwareDatetime = Field(default_factory=now)
    announced: bool = False
    """Only a fix has named it so far. Its first run will give it its place among the releases."""
    candidate: bool = False
    """It has not shipped, so it is in no baseline, trend, ledger or alert."""
    accepted_at: AwareDatetime | None = None
    """When a person made it the baseline, whatever the gate says of it."""
    asks: dict[str, Asks] = Field(default_factory=dict)
    """By environment, with an empty name for none."""

    @staticmethod
    def id_for(team: str, agent: str, name: str) -> str:
        return stable_id("release", team, agent, name)


class Task(AgentNode):
    label = "Task"

    name: str

    @staticmethod
    def id_for(team: str, agent: str, name: str) -> str:
        return stable_id("task", team, agent, name)


class TaskDomain(TeamNode):
    label = "TaskDomain"

    name: str


class Model(TeamNode):
    label = "Model"

    name: str


class Tool(TeamNode):
    label = "Tool"

    name: str


class ConstraintNode(AgentNode):
    label = "Constraint"

    name: str
    """The constraint's own id."""
    constraint: Constraint

    @staticmethod
    def id_for(team: str, agent: str, name: str) -> str:
        return stable_id("constraint", team, agent, name)


class AgentConfig(AgentNode):
    label = "AgentConfig"
    links = (
        Link("model_id", "USES_MODEL", "Model"),
        Link("tool_ids", "HAS_TOOL", "Tool"),
        Link("constraint_ids", "REQUIRES", "Constraint"),
    )

    name: str | None = None
    model: str | None = None
    system_prompt: str = ""
    """Its first run's."""
    template: str | None = None
    """The prompt with a slot for each part that has varied among the runs of one release."""
    tools: list[ToolSpec] = Field(default_factory=list)
    """Empty means unknown."""
    model_id: str | None = None
    tool_ids: list[str] = Field(default_factory=list)
    constraint_ids: list[str] = Field(default_factory=list)
    policy_extracted: bool = False
    first_seen: AwareDatetime = Field(default_factory=now)
