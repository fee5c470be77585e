"""Bring over a store that format 1 or 2 kept in Neo4j. It is only read."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import neo4j
from neo4j.exceptions import AuthError, ConfigurationError, DriverError, Neo4jError
from pydantic_core import from_json, to_json

from failgraph.graph_schema import IncompatibleStore, InvalidInput, Unavailable
from failgraph.storage import archive, legacy
from failgraph.storage.columns import Json
from failgraph.storage.models import Node
from failgraph.storage.store import Store


def import_neo4j(store: Store, url: str, user: str, password: str | None, database: str | None) -> int:
    """All or nothing. It is a move and no copy, so keys and alert destinations keep working."""
    if "@" in url:
        raise InvalidInput(
            "the Neo4j URL holds credentials; set FAILGRAPH_NEO4J_USER and FAILGRAPH_NEO4J_PASSWORD instead"
        )
    auth = (user, password) if password else None
    try:
        with (
            neo4j.GraphDatabase.driver(url, auth=auth, notifications_min_severity="OFF") as driver,
            driver.session(database=database) as session,
            store.write() as tx,
        ):
            version = _format_of(session)
            return archive.load(tx, version, _rows(session, version))
    except ConfigurationError:
        raise InvalidInput("the Neo4j URL must be like bolt://HOST:PORT") from None
    except AuthError:
        raise Unavailable(
            "Neo4j refused the credentials; check FAILGRAPH_NEO4J_USER and FAILGRAPH_NEO4J_PASSWORD"
        ) from None
    except (DriverError, ValueError):
        raise Unavailable("cannot reach Neo4j; check that it runs, and the URL's scheme and port") from None
    except Neo4jError as error:  # whose message may quote a trace
        raise Unavailable(f"Neo4j failed with {error.code}; its log has the details") from None


def _format_of(session: neo4j.Session) -> int:
    match session.run("MATCH (meta:FailgraphStore) RETURN meta.format_version, meta.migrating").values():
        case [[1 | 2 as version, None]]:
            return int(version)
        case []:
            raise InvalidInput("that Neo4j database holds no Failgraph store; check FAILGRAPH_NEO4J_DATABASE")
    raise IncompatibleStore("that store is in mid-migration; open it once with the Failgraph that began it")


def _rows(session: neo4j.Session, version: int) -> Iterator[Node]:
    for label, kind in legacy.KINDS.items():
        nested = {column.name for column in kind.__table__.c if isinstance(column.type, Json)}
        for (properties,) in session.run(f"MATCH (n:`{label}`) RETURN properties(n)"):
            try:
                yield from legacy.parse(version, label, _document(properties, nested))
            except (ValueError, KeyError, TypeError, zlib.error):
                raise Unavailable(f"the Neo4j store is damaged at {label} {properties.get('id')!r}") from None


def _document(properties: Mapping[str, Any], nested: set[str]) -> bytes:
    """What a property could not hold was kept as JSON, in a string or compressed."""
    document = dict(properties)
    for name in nested & document.keys():
        if isinstance(value := document[name], str | bytes):
            document[name] = from_json(value if isinstance(value, str) else zlib.decompress(value))
    return to_json(document, bytes_mode="base64", fallback=str)  # the driver's times print as ISO 8601
