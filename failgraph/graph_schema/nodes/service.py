"""State of the service itself."""

from typing import Literal

from pydantic import AwareDatetime, Field, JsonValue

from failgraph.graph_schema.base import now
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


class LiveTrace(AgentNode):
    """A trace whose spans arrive over OTLP."""

    label = "LiveTrace"
    indexes = (("team", "agent"), ("team", "last_span_at"), ("due_at",))

    trace_id: str
    last_span_at: AwareDatetime
    due_at: AwareDatetime | None
    """When to assemble it. None once its spans have become a run."""
    outcome: Outcome = "unknown"
    """An outcome that came before the run was assembled."""


class LiveSpan(TeamNode):
    label = "LiveSpan"
    indexes = (("team",), ("live_trace_id",))

    live_trace_id: str
    span: dict[str, JsonValue]


class LlmReply(AgentNode):
    """A cached answer, under a digest of its request."""

    label = "LlmReply"
    indexes = (("team", "agent"), ("run_id",))

    run_id: str | None = None
    text: str
