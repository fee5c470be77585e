"""Nodes as Neo4j properties, and back. Only what a property cannot hold becomes a JSON string."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json, to_json

from failgraph.graph_schema.nodes import Node
from failgraph.storage.documents import compress, decompress, dump_node, index_text
from failgraph.storage.fields import Shape, fields_of


def to_properties(node: Node) -> dict[str, object]:
    fields = fields_of(type(node))
    properties: dict[str, object] = {}
    for name, value in from_json(dump_node(node)).items():
        if value is None:
            continue
        if fields[name].shape is Shape.NESTED:
            text = to_json(value).decode()
            properties[name] = compress(text) if node.compressed else text
        else:
            properties[name] = value if fields[name].shape is Shape.PLAIN else native(getattr(node, name))
    if node.searchable:
        properties["_terms"], properties["_written"] = index_text(node.terms()), time.time_ns()
    return properties


def native(value: object) -> Any:
    # To Neo4j, one instant in two time zones is two values.
    return value.astimezone(UTC) if isinstance(value, datetime) else value


def to_document(kind: type[Node], properties: Mapping[str, Any]) -> str:
    """The JSON that the embedded store would hold, with any properties that a migration has yet to see."""
    plain, nested = {name: value for name, value in sorted(properties.items()) if name[0] != "_"}, []
    for name, field in fields_of(kind).items():
        if field.shape is Shape.NESTED and isinstance(plain.get(name), str | bytes):
            nested.append(f',"{name}":{decompress(plain.pop(name))}')  # spliced in, to be parsed once
        elif field.nullable:
            plain.setdefault(name, None)
    # The fallback is for the driver's times, which print as ISO 8601.
    members = to_json(plain, bytes_mode="base64", fallback=str).decode().removesuffix("}")
    return "".join([members, *nested, "}"])
