"""Where traces went, and how far a platform's have been read."""

from datetime import datetime

from pydantic import JsonValue
from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema.base import now, stable_id
from failgraph.storage.columns import Json
from failgraph.storage.models.base import AgentNode, TeamNode


class RunAlias(AgentNode):
    """Leads to a run from one of its traces, or from what its next trace will be known by.

    It outlives pruning, so that a pruned conversation is not counted again.
    """

    __tablename__ = "run_aliases"
    label = "RunAlias"
    indexes = (("team", "agent"), ("team", "trace_id"), ("run_id",))

    run_id: Mapped[str]
    trace_id: Mapped[str | None] = mapped_column(default=None)
    linked: Mapped[bool] = mapped_column(default=False)
    """The trace named a session, or went on from an earlier call."""
    live: Mapped[bool] = mapped_column(default=False)
    """It came over OTLP or by a pull, so a later reading may move it to another run."""


class DeletedTrace(AgentNode):
    """Keeps a late span or a new score from bringing a deleted run back. It holds only a digest."""

    __tablename__ = "deleted_traces"
    label = "DeletedTrace"

    @staticmethod
    def id_for(team: str, trace_id: str) -> str:
        return stable_id("deleted", team, trace_id)


class PullCursor(TeamNode):
    __tablename__ = "pull_cursors"
    label = "PullCursor"

    position: Mapped[datetime]
    """All that had started before this has been read."""
    options: Mapped[dict[str, JsonValue]] = mapped_column(Json(dict[str, JsonValue]), default_factory=dict)
    """What the last pull was told, for the next one to keep to."""


class PulledChange(TeamNode):
    """What a trace's spans, or its scores, looked like when they were last pulled."""

    __tablename__ = "pulled_changes"
    label = "PulledChange"
    indexes = (("team",), ("cursor_id", "pulled_at"))

    cursor_id: Mapped[str]
    revision: Mapped[str]
    pulled_at: Mapped[datetime] = mapped_column(default_factory=now)
