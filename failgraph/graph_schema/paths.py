"""A way through the graph, as it is shown."""

from collections.abc import Sequence

from failgraph.graph_schema.base import Record
from failgraph.graph_schema.plain_text import one_line


class PathNode(Record):
    id: str
    label: str
    name: str
    edge: str | None = None
    """The type of the relationship that leads here from the node before."""
    incoming: bool = False
    """That relationship points at the node before."""


def describe_path(path: Sequence[PathNode]) -> str:
    return " → ".join(f"{node.label} {one_line(node.name, 60)}" for node in path if node.label != "RootCause")
