"""The runs that memory compares a new run with. All of it can be rebuilt from the stored runs."""

from typing import Literal

from pydantic import Field

from failgraph.graph_schema.base import Record
from failgraph.graph_schema.nodes.node import AgentNode, Node
from failgraph.graph_schema.verdicts import Source

MomentKind = Literal["call", "repeat", "error", "recovered", "message"]
"""A call that worked, the same call once more, one that failed for good or until a retry, or words."""


class IndexState(Node):
    """What the stored vectors were made with, and how far they have changed."""

    label = "IndexState"

    embedding_model: str
    signature_version: int
    epoch: str = ""
    """New after a re-index, which makes every process load all exemplars again."""
    revision: int = 0
    removals: int = 0
    removed: list[str] = Field(default_factory=list)
    """The latest of the exemplars that `removals` counts, oldest first."""


class Mark(Record):
    """What a failed run did at its critical step."""

    kind: MomentKind
    actor: str
    """The tool, or who spoke."""
    digest: str = ""
    """Of the call's exact arguments."""
    error: str = ""
    words: list[str] = Field(default_factory=list)
    violations: list[str] = Field(default_factory=list)
    """Those that the diagnosis cites."""


class Exemplar(AgentNode):
    """The signature of a passed run or of a diagnosed failure. It has its `RunNode`'s id."""

    label = "Exemplar"
    indexes = (("team", "agent"), ("revision",), ("shelf_id", "revision"), ("variant_id", "revision"))

    root_cause_id: str | None = None
    source: Source | None = None
    revision: int
    shelf_id: str
    """Exemplars on one shelf compete for its room."""
    variant_id: str
    """The same for runs that differ only in identifiers, dates and amounts."""
    vector: bytes = b""
    """The embedding of the request, as float32."""
    asked: list[str] = Field(default_factory=list)
    said: list[str] = Field(default_factory=list)
    actions: list[str] = Field(default_factory=list)
    values: list[str] = Field(default_factory=list)
    tools: list[str] = Field(default_factory=list)
    """Those that it called without an error."""
    errors: list[str] = Field(default_factory=list)
    sound_calls: list[str] = Field(default_factory=list)
    """Digests of the state-changing calls that were not at fault."""
    marks: list[Mark] = Field(default_factory=list)
