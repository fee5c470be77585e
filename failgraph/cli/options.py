"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Files = Annotated[
    list[Path] | None,
    Argument(help="Trace files or folders, or - for standard input.", readable=False, show_default=False),
]
Map = Annotated[
    list[str] | None,
    Option(
        "--map", metavar="FIELD=PATH", help="Take a field, such as messages, from a column or a JMESPath."
    ),
]
Format = Annotated[str | None, Option(help="The trace format, where the content does not tell.")]
AgentOverride = Annotated[str | None, Option("--agent", help="The agent's name, over the file's own.")]
AgentFilter = Annotated[str | None, Option("--agent", help="Only this agent.")]
ReleaseFilter = Annotated[str | None, Option("--release", help="Only this release.")]
OneAgent = Annotated[str | None, Option("--agent", help="The agent. Not needed when there is only one.")]
PatternAgent = Annotated[str | None, Option("--agent", help="Not needed when only one has the pattern.")]
OutcomeName = Literal["success", "failure", "unknown"]
OutcomeOverride = Annotated[
    OutcomeName | None, Option(case_sensitive=False, help="The outcome, over the file's own.")
]
PatternId = Annotated[str, Argument(metavar="PATTERN", help="A pattern's id.")]
RunId = Annotated[str, Argument(metavar="RUN", help="Failgraph's id for a run, or your own.")]
Limit = Annotated[int, Option(min=1, max=1000, help="The most to show.")]
Offset = Annotated[int, Option(min=0, max=10**9, help="How many to skip.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")]
Environment = Annotated[str | None, Option(help="Only this environment.")]
PromptFile = Annotated[Path | None, Option(readable=False, help="A file with the candidate's system prompt.")]
ToolsFile = Annotated[Path | None, Option(readable=False, help="A JSON file with the candidate's tools.")]
Model = Annotated[str | None, Option(help="The candidate's model.")]
