"""Put a store that a released version kept in Neo4j back into a server."""

import base64
import gzip
import json
from datetime import datetime

from neo4j import GraphDatabase


def load_dump(url, path):
    """Its nodes with their native properties. An import reads neither edges nor indexes."""
    dump = json.loads(gzip.decompress(path.read_bytes()), object_hook=_property)
    with GraphDatabase.driver(url) as driver, driver.session() as session:
        for label, rows in dump["nodes"].items():
            session.run(f"UNWIND $rows AS row CREATE (n:`{label}`) SET n = row", rows=rows).consume()


def _property(value):
    if value.keys() == {"time"}:
        return datetime.fromisoformat(value["time"])
    return base64.b64decode(value["bytes"]) if value.keys() == {"bytes"} else value
