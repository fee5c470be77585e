"""Where traces went, and how far a platform's have been read."""

from pydantic import AwareDatetime, Field, JsonValue

from failgraph.graph_schema.base import now, stable_id
from failgraph.graph_schema.nodes.node import AgentNode, TeamNode


class RunAlias(AgentNode):
    """Leads to a run from one of its traces, or from what its next trace will be known by.

    It outlives pruning, so that a pruned conversation is not counted again.
    """

    label = "RunAlias"
    indexes = (("team", "agent"), ("team", "trace_id"), ("run_id",))

    run_id: str
    trace_id: str | None = None
    linked: bool = False
    """The trace named a session, or went on from an earlier call."""
    live: bool = False
    """It came over OTLP or by a pull, so a later reading may move it to another run."""


class DeletedTrace(AgentNode):
    """Keeps a late span or a new score from bringing a deleted run back. It holds only a digest."""

    label = "DeletedTrace"

    @staticmethod
    def id_for(team: str, trace_id: str) -> str:
        return stable_id("deleted", team, trace_id)


class PullCursor(TeamNode):
    label = "PullCursor"

    position: AwareDatetime
    """All that had started before this has been read."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """What the last pull was told, for the next one to keep to."""


class PulledChange(TeamNode):
    """What a trace's spans, or its scores, looked like when they were last pulled."""

    label = "PulledChange"
    indexes = (("team",), ("cursor_id", "pulled_at"))

    cursor_id: str
    revision: str
    pulled_at: AwareDatetime = Field(default_factory=now)
