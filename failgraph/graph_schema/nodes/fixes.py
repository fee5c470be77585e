"""What was done about a pattern."""

from pydantic import AwareDatetime, Field

from failgraph.graph_schema.base import now
from failgraph.graph_schema.nodes.node import AgentNode, Link


class FixNode(AgentNode):
    label = "Fix"
    indexes = (("team", "agent"), ("pattern_id",))
    links = (Link("pattern_id", "ADDRESSES", "Pattern"), Link("release_id", "SHIPPED_IN", "Release"))

    pattern_id: str
    release: str
    release_id: str
    description: str
    link: str | None = None
    author: str | None = None
    created_at: AwareDatetime = Field(default_factory=now)
