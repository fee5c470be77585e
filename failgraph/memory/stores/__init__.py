"""The embedded store and the Neo4j store, behind one protocol."""

from failgraph.memory.stores.locations import open_store
from failgraph.memory.stores.protocol import Above, Below, Reader, Store, Writer

__all__ = ["Above", "Below", "Reader", "Store", "Writer", "open_store"]
