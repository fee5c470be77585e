"""The runs that memory compares a new run with."""

from failgraph.graph_schema.nodes.node import AgentNode, Node


class IndexState(Node):
    """What the stored vectors were made with, and how far they have changed."""

    label = "IndexState"

    embedding_model: str
    signature_version: int
    revision: int = 0


class Exemplar(AgentNode):
    label = "Exemplar"
    indexes = (("team", "agent"), ("revision",), ("run_id",))

    run_id: str
    root_cause_id: str | None = None
    revision: int
