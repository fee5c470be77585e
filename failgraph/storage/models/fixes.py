"""What was done about a pattern."""

from datetime import datetime

from pydantic import Field, JsonValue
from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema.base import Record, now
from failgraph.graph_schema.plain_text import counted, one_line
from failgraph.storage.columns import Json, references
from failgraph.storage.models.base import AgentNode, TeamNode


class ConfigDiff(Record):
    """A model, prompt or tool list that is unknown on either side does not count as changed."""

    models_added: list[str] = Field(default_factory=list)
    models_removed: list[str] = Field(default_factory=list)
    prompt_added: list[str] = Field(default_factory=list)
    prompt_removed: list[str] = Field(default_factory=list)
    tools_added: list[str] = Field(default_factory=list)
    tools_removed: list[str] = Field(default_factory=list)
    tools_changed: list[str] = Field(default_factory=list)

    def __bool__(self) -> bool:
        return any(values for _, values in self)

    def summary(self) -> str:
        """The changes in one line, or an empty one."""
        parts = []
        if self.models_added and self.models_removed:
            parts.append(f"model {', '.join(self.models_removed)} → {', '.join(self.models_added)}")
        else:
            parts += [f"model {name} added" for name in self.models_added]
            parts += [f"model {name} removed" for name in self.models_removed]
        for verb, lines in (("added", self.prompt_added), ("removed", self.prompt_removed)):
            if len(lines) == 1:
                parts.append(f'prompt line {verb}: "{one_line(lines[0], 160)}"')
            elif lines:
                parts.append(f"{counted(len(lines), 'prompt line')} {verb}")
        tools = (
            ("added", self.tools_added),
            ("removed", self.tools_removed),
            ("changed", self.tools_changed),
        )
        for verb, names in tools:
            if len(names) > 3:
                parts.append(f"{len(names)} tools {verb}")
            else:
                parts += [f"tool {name} {verb}" for name in names]
        return "; ".join(parts)


class FixNode(AgentNode):
    __tablename__ = "fixes"
    label = "Fix"
    sensitive = True
    indexes = (("team", "agent"), ("pattern_id",))

    pattern_id: Mapped[str] = mapped_column(references("patterns"))
    release: Mapped[str]
    release_id: Mapped[str] = mapped_column(references("releases"))
    description: Mapped[str]
    link: Mapped[str | None] = mapped_column(default=None)
    author: Mapped[str | None] = mapped_column(default=None)
    changes: Mapped[ConfigDiff | None] = mapped_column(Json(ConfigDiff), default=None)
    """How its release differs from the one before. None until both have runs."""
    created_at: Mapped[datetime] = mapped_column(default_factory=now)


class ConfigChange(AgentNode):
    """One entry of a fix's `changes`, for the graph to lead to."""

    __tablename__ = "config_changes"
    label = "Change"
    indexes = (("team", "agent"), ("fix_id",))

    fix_id: Mapped[str] = mapped_column(references("fixes", cascade=True))
    part: Mapped[str]
    """`model`, `prompt` or `tool`."""
    action: Mapped[str]
    """`added`, `removed` or `changed`."""
    subject: Mapped[str]
    """The prompt line, or the name of the tool or model."""
    tool_id: Mapped[str | None] = mapped_column(references("tools"), default=None)
    model_id: Mapped[str | None] = mapped_column(references("models"), default=None)


class ProposalNode(AgentNode):
    """What a search for a fix found."""

    __tablename__ = "proposed_fixes"
    label = "ProposedFix"
    sensitive = True
    indexes = (("team", "agent"), ("pattern_id",))

    pattern_id: Mapped[str] = mapped_column(references("patterns", cascade=True))
    found: Mapped[dict[str, JsonValue]] = mapped_column(Json(dict[str, JsonValue]))
    shipped_in: Mapped[str | None] = mapped_column(default=None)
    created_at: Mapped[datetime] = mapped_column(default_factory=now)


class Fault(Record):
    """Why a run that matched a question is in a dataset. It is a failed case there, whatever its outcome."""

    step: int | None
    question: str


class DatasetNode(TeamNode):
    """Only the ids of its runs, so that deleting a run leaves no copy of it."""

    __tablename__ = "datasets"
    label = "Dataset"

    name: Mapped[str]
    pattern_id: Mapped[str | None] = mapped_column(default=None)
    run_ids: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    faults: Mapped[dict[str, Fault]] = mapped_column(Json(dict[str, Fault]), default_factory=dict)
    created_at: Mapped[datetime] = mapped_column(default_factory=now)
