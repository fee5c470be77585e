"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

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
