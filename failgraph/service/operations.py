"""Declare an operation once. Its REST route and the remote client's method both come from the declaration."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

from pydantic import Field, StringConstraints

from failgraph.graph_schema.filters import AnyCaseOutcome as AnyCaseOutcome
from failgraph.graph_schema.filters import Name as Name
from failgraph.graph_schema.filters import spelled_out

F = TypeVar("F", bound=Callable[..., object])
Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]

# What a request's values are held to.
Prose = Annotated[str, StringConstraints(min_length=1, max_length=10_000)]
Limit = Annotated[int, Field(ge=1, le=1000)]
Offset = Annotated[int, Field(ge=0, le=10**9)]
Positive = Annotated[int, Field(ge=1, le=10**9)]

Progress = Callable[[int], None]
"""Told how many more runs are finished."""


@dataclass
class Operation:
    """A parameter goes in the path that names it, else in the query of a GET or DELETE, else in a JSON body.

    Three are special. `traces` is the body, as a trace file, and puts the others in the query. `wait` is
    always in the query. `progress` stays with the caller.
    """

    function: Callable[..., Any]
    method: Method
    path: str
    """Under `/api/v1`."""
    name: str
    """The route's id in OpenAPI."""
    read_only: bool = False
    """A read key may use it. That is true of every GET."""
    slow: bool = False
    """It queues with the other slow requests."""
    deferred: Callable[[Any], bool] | None = None
    """Whether an answer is a promise, which REST sends as 202."""
    outputs: Mapping[str, tuple[str, Callable[[Any], str]]] = field(default_factory=dict)
    """By the value of `?output=`, a media type and how to write the answer in it."""

    @cached_property
    def signature(self) -> inspect.Signature:
        """Without `self`."""
        signature = spelled_out(self.function)
        return signature.replace(parameters=[*signature.parameters.values()][1:])

    @property
    def takes_traces(self) -> bool:
        return "traces" in self.signature.parameters

    def place_of(self, parameter: str) -> Literal["path", "query", "body", "traces", "caller"]:
        if parameter == "progress":
            return "caller"
        if parameter == "traces":
            return "traces"
        if f"{{{parameter}}}" in self.path.replace(":path}", "}"):
            return "path"
        in_query = self.method in ("GET", "DELETE") or self.takes_traces or parameter == "wait"
        return "query" if in_query else "body"


def operation(method: Method, path: str, name: str, **options: Any) -> Callable[[F], F]:
    """Offer a method of the service over REST. `options` are the other fields of `Operation`."""

    def declare(function: F) -> F:
        vars(function)["operation"] = Operation(function, method, path, name, **options)
        return function

    return declare


def operations_of(kind: type) -> Iterator[Operation]:
    for member in dir(kind):
        if declared := getattr(getattr(kind, member), "operation", None):
            yield declared


@cache
def parts_of(kind: type) -> dict[str, type]:
    """The groups of operations that a service has as attributes, such as `runs`."""
    return {name: part for name, part in get_type_hints(kind).items() if not name.startswith("_")}
