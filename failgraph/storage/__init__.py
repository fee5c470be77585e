"""The embedded store and the Neo4j store, behind one protocol."""

from failgraph.storage.locations import open_store, store_exists
from failgraph.storage.migrations import format_version
from failgraph.storage.protocol import Above, Below, Reader, Store, Writer

FORMAT_VERSION = format_version()

__all__ = ["FORMAT_VERSION", "Above", "Below", "Reader", "Store", "Writer", "open_store", "store_exists"]
