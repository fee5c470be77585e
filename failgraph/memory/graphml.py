"""The graph as GraphML, for other tools."""

from typing import BinaryIO

from failgraph.graph_schema import printable
from failgraph.storage import Store
from failgraph.storage.models import GRAPH_KINDS, Node


def export_graphml(store: Store, out: BinaryIO) -> int:
    """The graph's nodes with their plain fields, and its edges. Returns the number of nodes."""
    import networkx

    graph, types = networkx.DiGraph(), dict[str, type]()

    def key(kind: type[Node], field: str, value: object) -> str:
        """A key has one type, but `failed` is a flag of a run and a count of a tally."""
        return field if types.setdefault(field, type(value)) is type(value) else f"{kind.label}_{field}"

    with store.read() as tx:
        for kind in GRAPH_KINDS:
            for node in tx.every(kind):
                fields = node.model_dump(mode="json", exclude={"id", "vector"})
                plain = {
                    key(kind, field, value): printable(value) if isinstance(value, str) else value
                    for field, value in fields.items()
                    if isinstance(value, str | int | float)
                }
                graph.add_node(node.id, **plain, labels=kind.label)
                graph.add_edges_from(
                    (edge.source, edge.target, {"label": edge.type}) for edge in node.edges()
                )
    networkx.write_graphml(graph, out, named_key_ids=True)
    return len(graph)
