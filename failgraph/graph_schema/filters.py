"""The one way to say which runs are meant. REST, the commands, MCP and the pages all derive from it."""

import inspect
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Unpack, cast, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator, Field, StringConstraints, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from failgraph.graph_schema.base import MAX_NAME_LENGTH
from failgraph.graph_schema.errors import InvalidInput
from failgraph.graph_schema.runs import Outcome


def _moment(value: object) -> datetime:
    # A plus that is typed into a URL arrives as a space.
    text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", str(value).strip())
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("give a date or a time, such as 2026-03-01 or 2026-03-01T09:00Z") from None


def _tags(value: object) -> object:
    tags = [value] if isinstance(value, str) else value
    if isinstance(tags, list | tuple) and not all("=" in str(tag) for tag in tags):
        raise ValueError("write it as NAME=VALUE")
    return tags


Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH)]
AnyCaseOutcome = Annotated[Outcome, BeforeValidator(lambda value: str(value).strip().lower())]
_Moment = Annotated[datetime, BeforeValidator(_moment)]


class _OfAgent(TypedDict, total=False):
    agent: Annotated[Name | None, Field(description="Only this agent.")]


class AgentScope(TypedDict, total=False):
    """The scope of an answer about one agent, which is named apart."""

    release: Annotated[Name | None, Field(description="Only this release.")]
    environment: Annotated[Name | None, Field(description="Only this environment.")]
    user: Annotated[Name | None, Field(description="Only this end user's runs.")]
    tag: Annotated[
        list[str] | None,
        Field(max_length=20),
        BeforeValidator(_tags),
        Field(description="Only runs with this tag, as NAME=VALUE. Several must all match."),
    ]
    since: Annotated[_Moment | None, Field(description="Only runs that started at or after this time.")]
    until: Annotated[_Moment | None, Field(description="Only runs that started before this time.")]
    task: Annotated[Name | None, Field(description="Only this task's runs.")]
    session: Annotated[Name | None, Field(description="Only this session's runs.")]


class RunScope(_OfAgent, AgentScope):
    """The runs that counts and rates are taken over."""


class RunFilter(RunScope, total=False):
    """A scope, narrowed by what the runs hold and how they went. A run must meet every field."""

    outcome: Annotated[AnyCaseOutcome | None, Field(description="Only success, failure or unknown.")]
    failed: Annotated[bool | None, Field(description="Only failures, also inferred ones.")]
    unexplained: Annotated[bool | None, Field(description="Only failures that are in no pattern.")]
    pattern_id: Annotated[Name | None, Field(description="Only this pattern's runs.")]
    monitor: Annotated[Name | None, Field(description="Only this monitor's matches, by its id or name.")]
    search: Annotated[Name | None, Field(description="An id, the start of one, or words in the run.")]


def checked_filter(given: Mapping[str, object]) -> RunFilter:
    """With only the fields that narrow. An unknown one is refused: ignoring it would select too much."""
    try:
        fields: dict[str, Any] = _adapter().validate_python(given, extra="forbid")
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidInput(f"{problem['loc'][0]}: {problem['msg'].removeprefix('Value error, ')}") from None
    fields["search"] = (fields.get("search") or "").strip()
    return cast(RunFilter, {name: value for name, value in fields.items() if value or value is False})


def spelled_out(function: Callable[..., Any]) -> inspect.Signature:
    """Its signature, with a parameter for each field where it takes `**filters: Unpack[RunFilter]`."""
    signature, parameters = inspect.signature(function), []
    for parameter in signature.parameters.values():
        if get_origin(parameter.annotation) is not Unpack:
            parameters.append(parameter)
            continue
        for name, shape in get_type_hints(get_args(parameter.annotation)[0], include_extras=True).items():
            parameters.append(inspect.Parameter(name, parameter.KEYWORD_ONLY, default=None, annotation=shape))
    return signature.replace(parameters=parameters)


@cache
def _adapter() -> TypeAdapter[Any]:
    return TypeAdapter(RunFilter)
