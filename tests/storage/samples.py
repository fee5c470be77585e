"""Rows for the store tests."""

from dataclasses import MISSING, fields
from datetime import UTC, datetime, timedelta, timezone
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import AwareDatetime, BaseModel

from failgraph.storage.models import Node, Team

START = datetime(2030, 1, 1, tzinfo=UTC)
AWKWARD_TEXT = "a\x00b\x01\x02 '\"`\\u0041 $x {y} %s é😀\n"
_TIME = datetime(2030, 5, 6, 7, 8, 9, 123456, timezone(timedelta(hours=5, minutes=30)))
_SCALARS = {
    str: AWKWARD_TEXT,
    int: 2**40,
    float: 0.1,
    bool: True,
    bytes: bytes(range(256)),
    AwareDatetime: _TIME,
    datetime: _TIME,
}


def team(node_id, name="first"):
    return Team(id=node_id, name=name)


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
    if issubclass(model, Node):
        hints = get_type_hints(model)
        given = [
            one.name for one in fields(model) if optional or one.default is one.default_factory is MISSING
        ]
        return model(**{name: _value(get_args(hints[name])[0], optional) for name in given})
    given = {name: one for name, one in model.model_fields.items() if optional or one.is_required()}
    return model.model_construct(**{name: _value(one.annotation, optional) for name, one in given.items()})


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
