"""What a store derives from the fields of a kind of node."""

from datetime import datetime
from enum import Enum, auto
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from pydantic import AwareDatetime

from failgraph.graph_schema.nodes import Node


class Shape(Enum):
    PLAIN = auto()
    """A string, number or boolean, or a list of one of those."""
    TIME = auto()
    BYTES = auto()
    NESTED = auto()


class Field(NamedTuple):
    shape: Shape
    nullable: bool


@cache
def fields_of(kind: type[Node]) -> dict[str, Field]:
    fields = {}
    annotations = {name: info.annotation for name, info in kind.model_fields.items()}
    annotations |= {
        name: get_type_hints(getattr(kind, name).fget)["return"] for name in kind.model_computed_fields
    }
    for name, annotation in annotations.items():
        options = _options(annotation)
        values = [option for option in options if option is not NoneType]
        shape = _shape(values[0]) if len(values) == 1 else Shape.NESTED
        fields[name] = Field(shape, nullable=NoneType in options)
    return fields


@cache
def indexed_fields(kind: type[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(["id", *(name for index in kind.indexes for name in index)]))


def index_name(kind: type[Node], index: tuple[str, ...]) -> str:
    return "__".join([kind.label, *index])


def _options(annotation: object) -> list[object]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _options(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [option for member in get_args(annotation) for option in _options(member)]
    return [annotation]


def _shape(annotation: object) -> Shape:
    if annotation in (datetime, AwareDatetime):
        return Shape.TIME
    if annotation is bytes:
        return Shape.BYTES
    item = get_args(annotation)[0] if get_origin(annotation) is list else annotation
    scalar = get_origin(item) is Literal or (isinstance(item, type) and issubclass(item, str | int | float))
    return Shape.PLAIN if scalar else Shape.NESTED
