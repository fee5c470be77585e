"""State of the service itself."""

from typing import Literal

from pydantic import AwareDatetime, Field, JsonValue

from failgraph.graph_schema.base import now, stable_id
from failgraph.graph_schema.nodes.node import AgentNode, Node, TeamNode
from failgraph.graph_schema.runs import Outcome

Access = Literal["read", "write"]


class Secret(Node):
    """Keys the redaction placeholders, so that they cannot be guessed."""

    label = "Secret"

    value: bytes


class ApiKey(TeamNode):
    label = "ApiKey"
    indexes = (("team",), ("digest",))

    name: str = ""
    digest: str
    access: Access
    created_at: AwareDatetime = Field(default_factory=now)
    revoked_at: AwareDatetime | None = None


class Lease(Node):
    """One process's turn at a job that the servers share. Its id is the job's name."""

    label = "Lease"

    holder: str
    until: AwareDatetime


class LiveTrace(AgentNode):
    """A trace whose spans arrive over OTLP."""

    label = "LiveTrace"
    indexes = (("team", "agent"), ("due_at",))

    trace_id: str
    span_count: int = 0
    root_seen: bool = False
    last_span_at: AwareDatetime = Field(default_factory=now)
    assembled: bool = False
    due_at: AwareDatetime = Field(default_factory=now)
    """When to assemble it or, once that is done, when to stop waiting for late spans."""
    run_id: str | None = None
    outcome: Outcome = "unknown"
    """An outcome that came before the run was assembled."""

    @staticmethod
    def id_for(team: str, trace_id: str) -> str:
        return stable_id("trace", team, trace_id)


class LiveSpan(TeamNode):
    label = "LiveSpan"
    indexes = (("team",), ("live_trace_id",))

    live_trace_id: str
    span: dict[str, JsonValue]


class LlmCall(AgentNode):
    """One call out of an agent's daily budget. It is kept for a day."""

    label = "LlmCall"
    indexes = (("team", "agent", "created_at"),)

    created_at: AwareDatetime = Field(default_factory=now)


class LlmReply(AgentNode):
    """A cached answer, under a digest of its request."""

    label = "LlmReply"
    indexes = (("team", "agent"), ("run_id",))

    run_id: str | None = None
    text: str
