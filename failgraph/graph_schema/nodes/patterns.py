"""Why runs failed: root causes, the patterns that group them, and the taxonomy above those."""

from pydantic import AwareDatetime, Field

from failgraph.graph_schema.base import now
from failgraph.graph_schema.nodes.node import Link, Node, TeamNode
from failgraph.graph_schema.taxonomy import Category
from failgraph.graph_schema.verdicts import Fingerprint


class FailureCategory(Node):
    """Its id is the category's value."""

    label = "FailureCategory"

    name: str
    number: int


class Subcategory(TeamNode):
    label = "Subcategory"
    links = (Link("category", "UNDER", "FailureCategory"),)

    category: Category
    code: str
    name: str
    renamed: bool = False


class Pattern(TeamNode):
    label = "Pattern"
    indexes = (("team",), ("shared",), ("merged_into",))
    links = (Link("subcategory_id", "IN", "Subcategory"),)

    title: str
    category: Category
    subcategory_id: str | None = None
    renamed: bool = False
    muted: bool = False
    shared: bool = False
    merged_into: str | None = None
    """A merged pattern stays, without root causes, so that its id still resolves."""
    created_at: AwareDatetime = Field(default_factory=now)


class RootCause(TeamNode):
    label = "RootCause"
    indexes = (("team",), ("pattern_id",))
    links = (Link("pattern_id", "PART_OF", "Pattern"),)

    pattern_id: str
    fingerprint: Fingerprint
    title: str
    description: str
    """The cause in words that hold for all its runs. Other teams see it when the pattern is shared."""
    category: Category
    suggested_fix: str | None = None
    vector: bytes = b""
    """The embedding of its wording, as float32."""
    created_at: AwareDatetime = Field(default_factory=now)
