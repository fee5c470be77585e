"""Where alerts go, what has been announced, and the outbox."""

from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, Field
from sqlalchemy.orm import Mapped, mapped_column

from failgraph.graph_schema.base import Record, now
from failgraph.storage.columns import Json, references
from failgraph.storage.models.base import AgentNode, TeamNode

AlertKind = Literal[
    "gate.failed", "pattern.returned", "pattern.spiked", "monitor.rose", "monitor.matched", "pattern.new"
]
"""The most urgent first."""
AlertType = Literal[AlertKind, "digest", "test"]
AlertFormat = Literal["webhook", "slack"]
DeliveryState = Literal["pending", "delivered", "failed"]


class DestinationNode(TeamNode):
    __tablename__ = "destinations"
    label = "Destination"
    sensitive = True

    name: Mapped[str]
    url: Mapped[str]
    """Often a secret itself, as Slack's are."""
    format: Mapped[AlertFormat]
    secret: Mapped[str]
    types: Mapped[list[AlertType]] = mapped_column(Json(list[AlertType]), default_factory=list)
    """Empty means all, as it does for `agents`."""
    agents: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    disabled: Mapped[bool] = mapped_column(default=False)
    """The receiver answered 410 Gone."""
    created_at: Mapped[datetime] = mapped_column(default_factory=now)


class AlertItem(Record):
    kind: AlertKind | None = None
    """None in a digest."""
    pattern_id: str | None = None
    monitor_id: str | None = None
    title: str
    release: str | None = None
    detail: str


class AlertNode(AgentNode):
    """Its id is the event's, the same at every destination and attempt. A test has no agent."""

    __tablename__ = "alerts"
    label = "Alert"
    indexes = (("team", "created_at"), ("team", "agent", "created_at"))

    type: Mapped[AlertType]
    headline: Mapped[str]
    items: Mapped[list[AlertItem]] = mapped_column(Json(list[AlertItem]), default_factory=list)
    more: Mapped[int] = mapped_column(default=0)
    """How many items were left out."""
    created_at: Mapped[datetime] = mapped_column(default_factory=now)


class Attempt(Record):
    at: AwareDatetime = Field(default_factory=now)
    status: int | None = None
    error: str | None = None


class DeliveryNode(AgentNode):
    """One alert on its way to one destination."""

    __tablename__ = "deliveries"
    label = "Delivery"
    indexes = (("team", "agent"), ("alert_id",), ("state", "due_at"))

    alert_id: Mapped[str] = mapped_column(references("alerts", cascade=True))
    destination_id: Mapped[str]
    destination_name: Mapped[str]
    state: Mapped[DeliveryState] = mapped_column(default="pending")
    due_at: Mapped[datetime] = mapped_column(default_factory=now)
    """A sender moves it forward before it sends, which keeps others away until that sender must be dead."""
    attempts: Mapped[list[Attempt]] = mapped_column(Json(list[Attempt]), default_factory=list)


class Watch(AgentNode):
    """What has been announced of one agent, whose id it has. It is saved together with each alert."""

    __tablename__ = "watches"
    label = "Watch"

    revision: Mapped[int] = mapped_column(default=0)
    counts: Mapped[dict[str, str]] = mapped_column(Json(dict[str, str]), default_factory=dict)
    """By release, a digest of its tallies when they were last looked at."""
    causes: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    """The root causes that it had shown by then."""
    reported: Mapped[list[str]] = mapped_column(Json(list[str]), default_factory=list)
    """What the gate had found in each release."""
    ongoing: Mapped[dict[str, datetime]] = mapped_column(Json(dict[str, datetime]), default_factory=dict)
    """Each return and spike, and when it was last seen."""
    busy_since: Mapped[datetime | None] = mapped_column(default=None)
    held_until: Mapped[datetime | None] = mapped_column(default=None)
    last_kind: Mapped[AlertKind | None] = mapped_column(default=None)
    last_alert_at: Mapped[datetime | None] = mapped_column(default=None)
    week: Mapped[str]
    """The Monday on which the next digest starts."""
    created_at: Mapped[datetime] = mapped_column(default_factory=now)
