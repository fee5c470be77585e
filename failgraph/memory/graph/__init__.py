"""The knowledge graph. SQL is the record, and Neo4j, or else networkx and FAISS, answer what is linked."""

from failgraph.memory.graph.knowledge import GraphState, GraphStatus, KnowledgeGraph
from failgraph.memory.graph.routes import Graph, Path, Route, name_paths

__all__ = ["Graph", "GraphState", "GraphStatus", "KnowledgeGraph", "Path", "Route", "name_paths"]
