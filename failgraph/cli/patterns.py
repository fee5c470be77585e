"""`failgraph patterns`, `failgraph cohorts` and `failgraph taxonomy`."""

from typing import Annotated, Unpack

import typer

from failgraph.cli.backend import choose_agent, confirm, connect
from failgraph.cli.options import (
    AgentFilter,
    AsJson,
    Limit,
    Offset,
    OneAgent,
    PatternId,
    Yes,
    with_filter,
)
from failgraph.cli.replay import show_proposals
from failgraph.cli.terminal import show
from failgraph.cli.views.patterns import (
    show_cohorts,
    show_elsewhere,
    show_merge,
    show_pattern,
    show_patterns,
    show_suggestions,
    show_taxonomy,
)
from failgraph.cli.views.releases import describe_fix
from failgraph.graph_schema import printable
from failgraph.graph_schema.filters import AgentScope, RunScope

commands = typer.Typer()
patterns = typer.Typer(invoke_without_command=True)
taxonomy = typer.Typer(invoke_without_command=True)


@patterns.callback()
@with_filter
def list_patterns(
    context: typer.Context,
    category: Annotated[
        str | None, typer.Option(help="A category's name, or a code such as 3 or 3a.")
    ] = None,
    search: Annotated[
        str | None, typer.Option(help="Words of the title, root cause, category or agent.")
    ] = None,
    active: Annotated[bool, typer.Option("--active", help="Leave out those that are gone or muted.")] = False,
    limit: Limit = 50,
    offset: Offset = 0,
    as_json: AsJson = False,
    **scope: Unpack[RunScope],
) -> None:
    """List recurring failures, in the order in which to fix them."""
    if context.invoked_subcommand is None:
        with connect(create=False) as service:
            page = service.patterns.list(
                category=category,
                search=search,
                state="active" if active else None,
                limit=limit,
                offset=offset,
                **scope,
            )
        show(page, as_json, show_patterns)


@patterns.command("show")
@with_filter
def show_one(pattern_id: PatternId, as_json: AsJson = False, **scope: Unpack[RunScope]) -> None:
    """Show a pattern's root causes, trend, fixes and example runs."""
    with connect(create=False) as service:
        show(service.patterns.get(pattern_id, **scope), as_json, show_pattern)


@patterns.command()
def rename(pattern_id: PatternId, title: str, as_json: AsJson = False) -> None:
    """Give a pattern a title of your own."""
    with connect() as service:
        show(service.patterns.update(pattern_id, title=title), as_json, show_pattern)


def _add_switch(name: str, summary: str, *, muted: bool | None = None, shared: bool | None = None) -> None:
    @patterns.command(name, help=summary)
    def switch(pattern_id: PatternId, as_json: AsJson = False) -> None:
        with connect() as service:
            show(service.patterns.update(pattern_id, muted=muted, shared=shared), as_json, show_pattern)


_add_switch("mute", "Keep counting a pattern, but never let it block a release.", muted=True)
_add_switch("unmute", "Let a muted pattern block releases again.", muted=False)
_add_switch("unshare", "Stop showing a pattern to other teams.", shared=False)


@patterns.command()
def share(
    pattern_id: PatternId,
    text: Annotated[str | None, typer.Option(help="What other teams see. By default, the mechanism.")] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Show other teams a text that stands for a pattern, and its fixes."""
    with connect() as service:
        pattern = service.patterns.get(pattern_id)
        text = text or pattern.shared_text
        seen = "\n".join(f"  {printable(line)}" for line in [text, *map(describe_fix, pattern.fixes)])
        confirm(f"Other teams will see:\n{seen}\nShare it?", yes)
        show(service.patterns.update(pattern.id, shared=True, shared_text=text), as_json, show_pattern)


@patterns.command()
def elsewhere(pattern_id: PatternId, agent: OneAgent = None, as_json: AsJson = False) -> None:
    """Show the same mechanism in the team's other agents, with the fixes that held there."""
    with connect(create=False) as service:
        name = (
            agent or next(iter(service.patterns.get(pattern_id).agents), None) or choose_agent(service, None)
        )
        show(service.patterns.elsewhere(pattern_id, name), as_json, show_elsewhere)


@patterns.command()
def merge(
    pattern_id: PatternId,
    into: Annotated[str, typer.Argument(help="The pattern that stays.")],
    as_json: AsJson = False,
) -> None:
    """Move a pattern's root causes and fixes into another. Its id still resolves."""
    with connect() as service:
        show(service.patterns.merge(pattern_id, into), as_json, show_merge)


@patterns.command()
def split(
    pattern_id: PatternId,
    causes: Annotated[list[str], typer.Argument(help="Root cause ids, from `failgraph patterns show`.")],
    as_json: AsJson = False,
) -> None:
    """Move root causes out into a pattern of their own."""
    with connect() as service:
        show(service.patterns.split(pattern_id, causes), as_json, show_pattern)


@patterns.command()
@with_filter
def brief(pattern_id: PatternId, as_json: AsJson = False, **scope: Unpack[RunScope]) -> None:
    """Print what it takes to fix a pattern, as Markdown for an issue or a coding agent."""
    from failgraph.fixes.brief import render_brief

    with connect(create=False) as service:
        written = service.patterns.brief(pattern_id, **scope)
    show(written, as_json, lambda _: typer.echo(render_brief(written).encode(), nl=False))


@patterns.command()
def proposals(pattern_id: PatternId, agent: AgentFilter = None, as_json: AsJson = False) -> None:
    """Show what `failgraph improve` found for a pattern, the latest first."""
    with connect(create=False) as service:
        show(service.proposals.list(pattern_id, agent=agent), as_json, show_proposals)


@patterns.command()
def suggest(
    agent: AgentFilter = None,
    rename: Annotated[bool, typer.Option("--rename", help="Keep the names, except over yours.")] = False,
    as_json: AsJson = False,
) -> None:
    """Ask the LLM to name the top patterns and to propose merges."""
    with connect(create=False) as service:
        show(service.patterns.suggest(agent=agent, rename=rename), as_json, show_suggestions)


@commands.command(rich_help_panel="Memory")
@with_filter
def cohorts(agent: OneAgent = None, as_json: AsJson = False, **scope: Unpack[AgentScope]) -> None:
    """Find the conditions under which an agent's runs fail far more often."""
    with connect(create=False) as service:
        show(service.patterns.cohorts(choose_agent(service, agent), **scope), as_json, show_cohorts)


@taxonomy.callback()
@with_filter
def show_tree(context: typer.Context, as_json: AsJson = False, **scope: Unpack[RunScope]) -> None:
    """Show the categories, the sub-categories that have emerged, and their patterns."""
    if context.invoked_subcommand is None:
        with connect(create=False) as service:
            show(service.patterns.taxonomy(**scope), as_json, show_taxonomy)


@taxonomy.command("rename")
def rename_subcategory(
    code: Annotated[str, typer.Argument(help="Such as 3a.")], name: str, as_json: AsJson = False
) -> None:
    """Give a sub-category a name of your own."""
    with connect() as service:
        show(service.patterns.rename_subcategory(code, name), as_json, show_taxonomy)
