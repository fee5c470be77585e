"""The commands about releases: fixes, the gate, trends and risk."""

from pathlib import Path
from typing import Annotated, Literal, Unpack

import typer

from failgraph.cli.backend import choose_agent, connect
from failgraph.cli.options import AgentFilter, AsJson, OneAgent, PatternId, with_filter
from failgraph.cli.terminal import Exit, show
from failgraph.cli.views import releases as views
from failgraph.graph_schema.filters import AgentScope

commands = typer.Typer()
fixes = typer.Typer(invoke_without_command=True)
releases = typer.Typer(invoke_without_command=True)

_GATE_EXITS = {"pass": 0, "fail": Exit.FAILED, "insufficient_data": Exit.TOO_LITTLE_DATA}

Environment = Annotated[str | None, typer.Option(help="Only the runs of this environment.")]


@commands.command(rich_help_panel="Releases")
def fix(
    pattern_id: PatternId,
    release: Annotated[str, typer.Option(help="The release that ships the fix. It may have no runs yet.")],
    description: Annotated[str, typer.Option(help="What was changed.")],
    agent: OneAgent = None,
    link: Annotated[str | None, typer.Option(help="The URL of a pull request or a ticket.")] = None,
    author: Annotated[str | None, typer.Option(help="Who fixed it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Record that a release fixes a pattern."""
    with connect() as service:
        recorded = service.fixes.record(
            pattern_id,
            agent=choose_agent(service, agent),
            release=release,
            description=description,
            link=link,
            author=author,
        )
    show(recorded, as_json, views.show_fix)


@fixes.callback()
def list_fixes(context: typer.Context, agent: AgentFilter = None, as_json: AsJson = False) -> None:
    """List fixes and whether they held, and config changes that look like fixes."""
    if context.invoked_subcommand is None:
        with connect(create=False) as service:
            show(service.fixes.list(agent=agent), as_json, views.show_ledger)


@fixes.command("delete")
def delete_fix(fix_id: Annotated[str, typer.Argument(metavar="FIX")], as_json: AsJson = False) -> None:
    """Withdraw a fix that was recorded by mistake."""
    with connect() as service:
        show(service.fixes.delete(fix_id), as_json, views.show_ledger)


@commands.command(rich_help_panel="Releases")
def regressions(
    release: Annotated[str, typer.Option(help="The release to judge.")],
    agent: OneAgent = None,
    output: Annotated[
        Literal["table", "json", "markdown", "junit"], typer.Option(case_sensitive=False)
    ] = "table",
    baseline: Annotated[
        str | None, typer.Option(help="The release to compare with. By default, the last ones that passed.")
    ] = None,
    margin: Annotated[
        float, typer.Option(help="The rise in the failure rate that a pass rules out, as a share.")
    ] = 0.15,
    min_runs: Annotated[
        int | None, typer.Option(min=1, help="The fewest runs that can pass. 20 by default.")
    ] = None,
    environment: Environment = None,
    max_cost_increase: Annotated[
        float | None,
        typer.Option(
            min=0, help="Fail when steps, tokens, cost or time rise by more than this share, such as 0.5."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """The gate for CI: did a release bring back a failure, or make one worse?

    Exits with 0 for pass, 1 for fail, 2 for an error and 3 for too little data.
    """
    from failgraph.releases.rendering import render_junit, render_markdown

    with connect(create=False) as service:
        report = service.releases.regressions(
            choose_agent(service, agent),
            release,
            baseline=baseline,
            margin=margin,
            min_runs=min_runs,
            environment=environment,
            max_cost_increase=max_cost_increase,
        )
    if as_json or output in ("table", "json"):
        show(report, as_json or output == "json", views.show_gate)
    else:
        typer.echo((render_markdown if output == "markdown" else render_junit)(report).encode(), nl=False)
    raise typer.Exit(_GATE_EXITS[report.verdict])


@commands.command(rich_help_panel="Releases")
def compare(
    base: Annotated[str, typer.Argument(help="The release to compare with.")],
    release: str,
    agent: OneAgent = None,
    environment: Environment = None,
    as_json: AsJson = False,
) -> None:
    """Show what differs between two releases: config, patterns, tasks and costs."""
    with connect(create=False) as service:
        found = service.releases.compare(choose_agent(service, agent), base, release, environment=environment)
    show(found, as_json, views.show_comparison)


@commands.command(rich_help_panel="Releases")
@with_filter
def overview(
    agent: OneAgent = None,
    days: Annotated[int, typer.Option(help="How many days, up to the last with runs.")] = 30,
    as_json: AsJson = False,
    **scope: Unpack[AgentScope],
) -> None:
    """Show an agent's failure rate by day, and how many runs have an outcome."""
    with connect(create=False) as service:
        found = service.releases.overview(choose_agent(service, agent), days=days, **scope)
    show(found, as_json, views.show_overview)


@commands.command(rich_help_panel="Releases")
@with_filter
def trends(agent: OneAgent = None, as_json: AsJson = False, **scope: Unpack[AgentScope]) -> None:
    """Show each pattern's rate by release."""
    with connect(create=False) as service:
        found = service.releases.trends(choose_agent(service, agent), **scope)
    show(found, as_json, views.show_trends)


@commands.command(rich_help_panel="Releases")
def risk(
    agent: OneAgent = None,
    model: Annotated[str | None, typer.Option(help="The candidate's model.")] = None,
    prompt: Annotated[
        Path | None, typer.Option(readable=False, help="A file with its system prompt.")
    ] = None,
    tools: Annotated[Path | None, typer.Option(readable=False, help="A JSON file with its tools.")] = None,
    domain: Annotated[str | None, typer.Option(help="Its task domain.")] = None,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Exit with 1 when a pattern's expected rate reaches this."),
    ] = None,
    max_failure_rate: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Exit with 1 when the expected failure rate is above this."),
    ] = None,
    release: Annotated[
        str | None, typer.Option(help="A release that holds some runs of the candidate already.")
    ] = None,
    environment: Environment = None,
    as_json: AsJson = False,
) -> None:
    """Which failures should I expect if I ship this config?

    What is left out is as in the latest release. With a limit, a config unlike any that ran exits with 3.
    """
    from failgraph.service.ingest.sources import read_prompt, read_tool_list

    system_prompt = read_prompt(prompt) if prompt else None
    tool_list = read_tool_list(tools) if tools else None
    with connect(create=False) as service:
        report = service.releases.risk(
            choose_agent(service, agent),
            model=model,
            system_prompt=system_prompt,
            tools=tool_list,
            domain=domain,
            environment=environment,
            release=release,
        )
    show(report, as_json, views.show_risks)
    if threshold is not None or max_failure_rate is not None:
        raise typer.Exit(_GATE_EXITS[report.verdict(threshold, max_failure_rate)])


@releases.callback()
def list_releases(
    context: typer.Context, agent: OneAgent = None, environment: Environment = None, as_json: AsJson = False
) -> None:
    """List an agent's releases in order, with what each changed."""
    if context.invoked_subcommand is None:
        with connect(create=False) as service:
            listed = service.releases.list(choose_agent(service, agent), environment=environment)
        show(listed, as_json, views.show_releases)


@releases.command()
def accept(
    release: str,
    agent: OneAgent = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take the acceptance back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a release the baseline of those after it, though it did not pass the gate."""
    with connect() as service:
        listed = service.releases.accept(choose_agent(service, agent), release, accepted=not undo)
    show(listed, as_json, views.show_releases)


@releases.command()
def ship(
    release: str,
    agent: OneAgent = None,
    undo: Annotated[bool, typer.Option("--undo", help="Make it a candidate again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Mark a candidate as shipped, so that it counts in baselines, trends, the ledger and alerts."""
    with connect() as service:
        listed = service.releases.ship(choose_agent(service, agent), release, shipped=not undo)
    show(listed, as_json, views.show_releases)


@releases.command()
def order(
    names: Annotated[
        list[str] | None, typer.Argument(help="Oldest first. None gives the automatic order.")
    ] = None,
    agent: OneAgent = None,
    as_json: AsJson = False,
) -> None:
    """Set the order of an agent's releases."""
    with connect() as service:
        show(
            service.releases.set_order(choose_agent(service, agent), names or []),
            as_json,
            views.show_releases,
        )
