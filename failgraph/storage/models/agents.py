"""Who ran: teams, agents, their releases and their configs."""

from datetime import datetime

from sqlalchemy import UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema.base import now, stable_id
from failgraph.graph_schema.constraints import Constraint
from failgraph.graph_schema.runs import ToolSpec
from failgraph.storage.columns import Json, references
from failgraph.storage.models.base import AgentNode, Node, TeamNode


class Team(Node):
    __tablename__ = "teams"
    label = "Team"

    name: Mapped[str]


class Agent(TeamNode):
    __tablename__ = "agents"
    label = "Agent"
    indexes = ()
    schema_items = (UniqueConstraint("team", "name"),)
    sensitive = True

    name: Mapped[str]
    team_id: Mapped[str] = mapped_column(references("teams"))
    release_order: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    """The order that a user set, oldest first."""
    disabled_constraints: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)

    @staticmethod
    def id_for(team: str, name: str) -> str:
        return stable_id("agent", team, name)


class Release(AgentNode):
    __tablename__ = "releases"
    label = "Release"
    indexes = ()
    schema_items = (UniqueConstraint("team", "agent", "name"),)

    name: Mapped[str]
    agent_id: Mapped[str] = mapped_column(references("agents"))
    first_seen: Mapped[datetime] = mapped_column(default_factory=now)
    announced: Mapped[bool] = mapped_column(default=False)
    """Only a fix has named it so far. Its first run will give it its place among the releases."""
    candidate: Mapped[bool] = mapped_column(default=False)
    """It has not shipped, so it is in no baseline, trend, ledger or alert."""
    accepted_at: Mapped[datetime | None] = mapped_column(default=None)
    """When a person made it the baseline, whatever the gate says of it."""

    @staticmethod
    def id_for(team: str, agent: str, name: str) -> str:
        return stable_id("release", team, agent, name)


class Task(AgentNode):
    __tablename__ = "tasks"
    label = "Task"

    name: Mapped[str]

    @staticmethod
    def id_for(team: str, agent: str, name: str) -> str:
        return stable_id("task", team, agent, name)


class TaskDomain(TeamNode):
    __tablename__ = "domains"
    label = "TaskDomain"

    name: Mapped[str]


class Model(TeamNode):
    __tablename__ = "models"
    label = "Model"

    name: Mapped[str]


class Tool(TeamNode):
    __tablename__ = "tools"
    label = "Tool"

    name: Mapped[str]


class ConstraintNode(AgentNode):
    __tablename__ = "constraints"
    label = "Constraint"

    name: Mapped[str]
    """The constraint's own id."""
    constraint: Mapped[Constraint] = mapped_column(Json(Constraint))

    @staticmethod
    def id_for(team: str, agent: str, name: str) -> str:
        return stable_id("constraint", team, agent, name)


class AgentConfig(AgentNode):
    __tablename__ = "configs"
    label = "AgentConfig"

    name: Mapped[str | None] = mapped_column(default=None)
    model: Mapped[str | None] = mapped_column(default=None)
    system_prompt: Mapped[str] = mapped_column(default="")
    """Its first run's."""
    template: Mapped[str | None] = mapped_column(default=None)
    """The prompt with a slot for each part that has varied among the runs of one release."""
    tools: Mapped[list[ToolSpec]] = mapped_column(Json(list[ToolSpec]), default_factory=list)
    """Empty means unknown."""
    model_id: Mapped[str | None] = mapped_column(references("models"), default=None)
    tool_ids: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    constraint_ids: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    policy_extracted: Mapped[bool] = mapped_column(default=False)
    first_seen: Mapped[datetime] = mapped_column(default_factory=now)
