"""The embedded store and the Neo4j store, behind one protocol."""

from failgraph.memory.stores.locations import open_store
from failgraph.memory.stores.migrations import format_version
from failgraph.memory.stores.protocol import Above, Below, Reader, Store, Writer

FORMAT_VERSION = format_version()

__all__ = ["FORMAT_VERSION", "Above", "Below", "Reader", "Store", "Writer", "open_store"]
