"""`failgraph related`."""

from typing import TYPE_CHECKING, Annotated

import typer

from failgraph.cli.backend import connect
from failgraph.cli.options import AsJson, Limit
from failgraph.cli.terminal import say, section, show
from failgraph.graph_schema import counted

if TYPE_CHECKING:
    from failgraph.service.investigate.graph import Related

commands = typer.Typer()


@commands.command(rich_help_panel="Memory")
def related(
    tool: Annotated[str | None, typer.Option(help="A tool's name.")] = None,
    model: Annotated[str | None, typer.Option(help="A model's name.")] = None,
    prompt_line: Annotated[str | None, typer.Option(help="A line of a prompt, or part of one.")] = None,
    category: Annotated[str | None, typer.Option(help="A category's name or number.")] = None,
    pattern: Annotated[str | None, typer.Option(help="A pattern's id.")] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """List the patterns linked to one of these across your agents, with the fixes that held."""
    with connect(create=False) as service:
        found = service.graph.related(
            tool=tool,
            model=model,
            prompt_line=prompt_line,
            category=category,
            pattern_id=pattern,
            limit=limit,
        )
    show(found, as_json, _show_related)


def _show_related(found: "Related") -> None:
    from failgraph.graph_schema.paths import describe_path

    for pattern in found.patterns:
        section(
            f"{pattern.pattern_id} {pattern.title}" + " (muted)" * pattern.muted,
            ("Rate", [f"{each.agent}: {each.rate.in_full()}" for each in pattern.rates]),
            ("Held", [f"{fix.description} ({fix.agent} {fix.release})" for fix in pattern.fixes]),
            ("Link", describe_path(pattern.path)),
        )
        say()
    say(f"{len(found.patterns):,} of {counted(found.total, 'pattern')} linked to {found.start}.")
