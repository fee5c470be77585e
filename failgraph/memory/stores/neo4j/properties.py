"""Nodes as Neo4j properties, and back. Only what a property cannot hold becomes a JSON string."""

import base64
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json, to_json

from failgraph.graph_schema.nodes import Node
from failgraph.memory.stores.documents import dump_node
from failgraph.memory.stores.fields import Field, Shape, fields_of


def to_properties(node: Node) -> dict[str, object]:
    fields = fields_of(type(node))
    properties: dict[str, object] = {}
    for name, value in from_json(dump_node(node)).items():
        if value is None:
            continue
        if fields[name].shape is Shape.NESTED:
            properties[name] = to_json(value).decode()
        else:
            properties[name] = value if fields[name].shape is Shape.PLAIN else native(getattr(node, name))
    return properties


def native(value: object) -> Any:
    # To Neo4j, one instant in two time zones is two values.
    return value.astimezone(UTC) if isinstance(value, datetime) else value


def to_document(kind: type[Node], properties: Mapping[str, Any]) -> str:
    """The JSON that the embedded store would hold, with the properties that a migration has yet to see."""
    fields = fields_of(kind)
    absent = {name: None for name, field in fields.items() if field.nullable}
    members = (
        f"{json.dumps(name)}:{_json_value(value, fields.get(name))}"
        for name, value in {**absent, **properties}.items()
    )
    return "{" + ",".join(members) + "}"


def _json_value(value: object, field: Field | None) -> str:
    if isinstance(value, str) and field and field.shape is Shape.NESTED:
        return value
    if isinstance(value, bytes):
        value = base64.urlsafe_b64encode(value).decode()
    return to_json(value, fallback=str).decode()  # the driver's times print as ISO 8601
