"""The record, in SQL: on SQLite in a folder, or on PostgreSQL."""

from failgraph.storage.cache import VersionedCache
from failgraph.storage.locations import open_store, store_exists
from failgraph.storage.migrations import FORMAT_VERSION
from failgraph.storage.session import Above, Below, Condition, QueuedJob, Reader, Writer
from failgraph.storage.store import Store
