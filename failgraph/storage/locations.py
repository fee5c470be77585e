"""Choose a store by its location. No message repeats a URL, which may hold a password."""

import re
from contextlib import closing
from pathlib import Path

from failgraph.graph_schema import InvalidInput
from failgraph.storage.sqlite import FILE_NAME, SqliteStore
from failgraph.storage.store import Store

_NEO4J_URL = re.compile(r"(bolt|neo4j)(\+s|\+ssc)?://", re.IGNORECASE)
_POSTGRES_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)
_HOST_AND_PORT = re.compile(r"(.*@)?[\w.-]+:\d{4,5}(/\w*)?")


def open_store(location: str) -> Store:
    """Open the embedded store in a folder, or PostgreSQL at a URL. A new or older one is made current."""
    store = _store_at(location.strip())
    try:
        store.make_current()
    except BaseException:
        store.close()
        raise
    return store


def store_exists(location: str) -> bool:
    """False where opening it would create it."""
    if "://" not in location:
        return (_folder(location.strip()) / FILE_NAME).exists()
    with closing(_store_at(location.strip())) as store:
        return store.version() is not None


def is_neo4j_url(location: str) -> bool:
    return bool(_NEO4J_URL.match(location))


def _store_at(location: str) -> Store:
    if url := _POSTGRES_URL.fullmatch(location):
        from failgraph.storage.postgres import PostgresStore  # the driver is slow to import

        return PostgresStore(f"postgresql://{url[1]}")
    if is_neo4j_url(location):
        raise InvalidInput(
            "Neo4j is no longer a store; set FAILGRAPH_STORE to a folder or a postgresql:// URL, "
            "and bring the old store over with `failgraph import NEO4J_URL`"
        )
    if not location or "://" in location or _HOST_AND_PORT.fullmatch(location):
        raise InvalidInput("the store must be a folder or a URL like postgresql://USER@HOST:PORT/DATABASE")
    return SqliteStore(_folder(location))


def _folder(location: str) -> Path:
    try:
        return Path(location).expanduser().absolute()
    except RuntimeError:
        raise InvalidInput(f"the store's location {location!r} names an unknown home folder") from None
