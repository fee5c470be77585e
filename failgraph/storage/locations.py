"""Choose a store by its location."""

import re
from pathlib import Path

from failgraph.graph_schema.errors import InvalidInput
from failgraph.storage.protocol import Store
from failgraph.storage.sqlite.store import FILE_NAME, SqliteStore

_NEO4J_SCHEMES = ("bolt", "bolt+s", "bolt+ssc", "neo4j", "neo4j+s", "neo4j+ssc")
_URL = re.compile(r"([a-z][a-z0-9+.:-]*?)://(.*)", re.IGNORECASE | re.DOTALL)
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?/?(\?.*)?", re.ASCII)
_HOST_AND_PORT = re.compile(r"[\w.-]+:\d{4,5}")


def open_store(
    location: str, *, user: str | None = None, password: str | None = None, database: str | None = None
) -> Store:
    """Open the embedded store in a folder, or Neo4j at a URL. What is missing in it is created."""
    location = location.strip()
    if not location:
        raise InvalidInput("the store's location is empty; give a folder or a Neo4j URL")
    if _HOST_AND_PORT.fullmatch(location):
        raise InvalidInput(f"the store's location has no scheme; for Neo4j, write bolt://{location}")
    if url := _URL.fullmatch(location):
        checked = _neo4j_url(url[1].lower(), url[2])
        from failgraph.storage.neo4j.store import Neo4jStore  # the driver is slow to import

        return Neo4jStore(checked, user, password, database)
    return SqliteStore(_folder(location))


def store_exists(location: str) -> bool:
    """False where opening it would create it. A database server is taken to hold one."""
    return "://" in location or (_folder(location.strip()) / FILE_NAME).exists()


def _neo4j_url(scheme: str, address: str) -> str:
    """No message repeats the address, which may hold a password."""
    if scheme not in _NEO4J_SCHEMES:
        known = ", ".join(f"{name}://" for name in _NEO4J_SCHEMES)
        raise InvalidInput(f"a store cannot be at a {scheme}:// URL; give a folder, or one of {known}")
    if "@" in address:
        raise InvalidInput(
            "the Neo4j URL holds credentials; set FAILGRAPH_NEO4J_USER and FAILGRAPH_NEO4J_PASSWORD instead"
        )
    parts = _ADDRESS.fullmatch(address)
    if not parts or int(parts[2] or 0) > 65535:
        raise InvalidInput(
            f"the Neo4j URL must be {scheme}://HOST or {scheme}://HOST:PORT; "
            "a database is named in FAILGRAPH_NEO4J_DATABASE"
        )
    return f"{scheme}://{address}"


def _folder(location: str) -> Path:
    try:
        return Path(location).expanduser().absolute()
    except RuntimeError:
        raise InvalidInput(f"the store's location {location!r} names an unknown home folder") from None
