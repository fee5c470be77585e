"""State of the service itself."""

from datetime import datetime
from typing import Literal

from pydantic import JsonValue
from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema.base import now, stable_id
from failgraph.graph_schema.runs import Outcome
from failgraph.storage.columns import CompressedJson, Json, references
from failgraph.storage.models.base import AgentNode, Node, TeamNode

Access = Literal["read", "write"]


class Secret(Node):
    """Keys the redaction placeholders, so that they cannot be guessed."""

    __tablename__ = "secrets"
    label = "Secret"

    value: Mapped[bytes]


class ApiKey(TeamNode):
    __tablename__ = "api_keys"
    label = "ApiKey"

    name: Mapped[str] = mapped_column(default="")
    digest: Mapped[str] = mapped_column(unique=True)
    access: Mapped[Access]
    created_at: Mapped[datetime] = mapped_column(default_factory=now)
    revoked_at: Mapped[datetime | None] = mapped_column(default=None)


class LiveTrace(AgentNode):
    """A trace whose spans arrive over OTLP."""

    __tablename__ = "live_traces"
    label = "LiveTrace"
    indexes = (("team", "agent"), ("team", "session"), ("due_at",), ("assembled",))

    trace_id: Mapped[str]
    session: Mapped[str | None] = mapped_column(default=None)
    user: Mapped[str | None] = mapped_column(default=None)
    secrets: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    """The placeholders of the secrets that its spans have been cleared of."""
    span_count: Mapped[int] = mapped_column(default=0)
    root_seen: Mapped[bool] = mapped_column(default=False)
    last_span_at: Mapped[datetime] = mapped_column(default_factory=now)
    assembled: Mapped[bool] = mapped_column(default=False)
    due_at: Mapped[datetime] = mapped_column(default_factory=now)
    """When to assemble it or, once that is done, when to stop waiting for late spans."""
    run_id: Mapped[str | None] = mapped_column(default=None)
    outcome: Mapped[Outcome] = mapped_column(default="unknown")
    """An outcome that came before the run was assembled."""

    @staticmethod
    def id_for(team: str, trace_id: str) -> str:
        return stable_id("trace", team, trace_id)


class LiveSpan(TeamNode):
    __tablename__ = "live_spans"
    label = "LiveSpan"
    indexes = (("team",), ("live_trace_id",))

    live_trace_id: Mapped[str] = mapped_column(references("live_traces", cascade=True))
    span: Mapped[dict[str, JsonValue]] = mapped_column(CompressedJson(dict[str, JsonValue]))


class SessionSecret(TeamNode):
    """The placeholder of a secret that a session has named, by which its later traces lose it too."""

    __tablename__ = "session_secrets"
    label = "SessionSecret"
    indexes = (("team",), ("session_key", "at"))

    session_key: Mapped[str]
    placeholder: Mapped[str]
    at: Mapped[datetime] = mapped_column(default_factory=now)


class LlmCall(AgentNode):
    """One call out of an agent's daily budget. It is kept for a day."""

    __tablename__ = "llm_calls"
    label = "LlmCall"
    indexes = (("team", "agent", "created_at"),)

    created_at: Mapped[datetime] = mapped_column(default_factory=now)


class LlmReply(AgentNode):
    """A cached answer, under a digest of its request."""

    __tablename__ = "llm_replies"
    label = "LlmReply"
    indexes = (("team", "agent"), ("run_id",))

    run_id: Mapped[str | None] = mapped_column(references("runs", cascade=True), default=None)
    text: Mapped[str]
