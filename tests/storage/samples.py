"""Nodes for the store tests."""

from datetime import UTC, datetime, timedelta, timezone
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic import AwareDatetime, BaseModel

from failgraph.graph_schema.nodes import RunNode, Team

START = datetime(2030, 1, 1, tzinfo=UTC)
AWKWARD_TEXT = "a\x00b\x01\x02 '\"`\\u0041 $x {y} %s é😀\n"
_SCALARS = {
    str: AWKWARD_TEXT,
    int: 2**40,
    float: 0.1,
    bool: True,
    bytes: bytes(range(256)),
    AwareDatetime: datetime(2030, 5, 6, 7, 8, 9, 123456, timezone(timedelta(hours=5, minutes=30))),
}


def team(node_id, name="first"):
    return Team(id=node_id, name=name)


def run_node(node_id, minute=0, **fields):
    usual = {"team": "t", "agent": "a", "config_id": "cfg", "tally_id": "tally"}
    return RunNode(id=node_id, received_at=START + timedelta(minutes=minute), **{**usual, **fields})


def put(store, *nodes):
    with store.write() as tx:
        tx.put(*nodes)


def ids(nodes):
    return [node.id for node in nodes]


def stored(store, kind, **query):
    with store.read() as tx:
        return tx.find(kind, **query)


def filled(model, optional=True):
    """An instance with an awkward value in every field, or in the required ones only."""
    fields = {name: field for name, field in model.model_fields.items() if optional or field.is_required()}
    values = {name: _value(field.annotation, optional) for name, field in fields.items()}
    return model.model_construct(**values)


def _value(annotation, optional):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, Annotated):
        return None if NoneType in arguments and not optional else _value(arguments[0], optional)
    if origin is Literal:
        return arguments[-1]
    if origin in (list, set, frozenset, tuple):
        members = arguments if origin is tuple and ... not in arguments else arguments[:1]
        return origin(_value(member, optional) for member in members)
    if origin is dict:
        return {_value(arguments[0], optional): _value(arguments[1], optional)}
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return filled(annotation, optional)
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return list(annotation)[-1]
    if getattr(annotation, "__name__", "") == "JsonValue":
        return {"list": [1, 2.5, None, True, 10**30], "text": AWKWARD_TEXT}
    return _SCALARS[annotation]
