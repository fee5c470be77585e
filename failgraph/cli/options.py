"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_type_hints

import typer

from failgraph.graph_schema.filters import spelled_out

F = TypeVar("F", bound=Callable[..., None])

Files = Annotated[
    list[Path] | None,
    typer.Argument(
        help="Trace files or folders, or - for standard input.", readable=False, show_default=False
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print what the matching REST route returns.")]
Map = Annotated[
    list[str] | None,
    typer.Option(
        "--map", metavar="FIELD=PATH", help="Take a field, such as messages, from a column or a JMESPath."
    ),
]
Format = Annotated[str | None, typer.Option(help="The trace format, where the content does not tell.")]
AgentOverride = Annotated[str | None, typer.Option("--agent", help="The agent's name, over the file's own.")]
AgentFilter = Annotated[str | None, typer.Option("--agent", help="Only this agent.")]
ReleaseFilter = Annotated[str | None, typer.Option("--release", help="Only this release.")]
OneAgent = Annotated[
    str | None, typer.Option("--agent", help="The agent. Not needed when there is only one.")
]
OutcomeName = Literal["success", "failure", "unknown"]
OutcomeOverride = Annotated[
    OutcomeName | None, typer.Option(case_sensitive=False, help="The outcome, over the file's own.")
]
PatternId = Annotated[str, typer.Argument(metavar="PATTERN", help="A pattern's id.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="Failgraph's id for a run, or your own.")]
Limit = Annotated[int, typer.Option(min=1, max=1000, help="The most to show.")]
Offset = Annotated[int, typer.Option(min=0, max=10**9, help="How many to skip.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]


def with_filter(command: F) -> F:
    """Give a command that takes `**filters: Unpack[RunFilter]` an option for each field."""
    command.__annotations__ = get_type_hints(command, include_extras=True)
    signature, own = spelled_out(command), inspect.signature(command).parameters
    options = [one if one.name in own else _option(one) for one in signature.parameters.values()]
    vars(command)["__signature__"] = signature.replace(parameters=options)
    command.__annotations__ = {one.name: one.annotation for one in options}
    return command


def _option(field: inspect.Parameter) -> inspect.Parameter:
    """The value stays text, for the service to check."""
    shape: Any = bool if field.default is False else (list[str] if field.name == "tag" else str) | None
    flag, meaning = f"--{field.name.removesuffix('_id')}", get_args(field.annotation)[-1].description
    return field.replace(
        annotation=Annotated[shape, typer.Option(flag, help=meaning, rich_help_panel="Which runs")]
    )
