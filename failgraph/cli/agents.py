"""The commands about agents, their constraints, and the memory as a whole."""

from typing import Annotated

import typer

from failgraph.cli.backend import choose_agent, confirm, connect
from failgraph.cli.options import AgentFilter, AsJson, OneAgent, Yes
from failgraph.cli.terminal import progress, say, show
from failgraph.cli.views.agents import show_agents, show_constraints, show_stats
from failgraph.graph_schema import counted

commands = typer.Typer()
agents = typer.Typer(invoke_without_command=True)
constraints = typer.Typer(invoke_without_command=True)

ConfigName = Annotated[str | None, typer.Option(help="A config's id or name. The latest by default.")]


@agents.callback()
def list_agents(context: typer.Context, as_json: AsJson = False) -> None:
    """List the agents that have sent runs."""
    if context.invoked_subcommand is None:
        with connect(create=False) as service:
            show(service.agents.list(), as_json, show_agents)


@agents.command()
def delete(agent: str, yes: Yes = False, as_json: AsJson = False) -> None:
    """Remove an agent with its runs, configs, releases and fixes."""
    confirm(f"Delete {agent!r} and all its runs?", yes)
    with connect() as service:
        show(service.agents.delete(agent), as_json, lambda done: say(f"Deleted {counted(done.runs, 'run')}."))


@constraints.callback()
def list_constraints(
    context: typer.Context, agent: OneAgent = None, config: ConfigName = None, as_json: AsJson = False
) -> None:
    """List a config's constraints, with how often each fires on passed and on failed runs."""
    if context.invoked_subcommand is None:
        with connect(create=False) as service:
            show(
                service.agents.constraints(choose_agent(service, agent), config=config),
                as_json,
                show_constraints,
            )


def _add_switch(name: str, *, enabled: bool) -> None:
    @constraints.command(name, help=f"Switch a constraint {name} for all of an agent's configs.")
    def switch(
        constraint_id: Annotated[str, typer.Argument(metavar="CONSTRAINT")],
        agent: OneAgent = None,
        config: ConfigName = None,
        as_json: AsJson = False,
    ) -> None:
        with connect() as service:
            listed = service.agents.switch_constraint(
                choose_agent(service, agent), constraint_id, enabled=enabled, config=config
            )
        note = f"{constraint_id} is {name}. `failgraph rediagnose` applies that to stored failures."
        show(listed, as_json, lambda _: say(note))


_add_switch("off", enabled=False)
_add_switch("on", enabled=True)


@commands.command(rich_help_panel="Memory")
def stats(as_json: AsJson = False) -> None:
    """Show what the memory holds, and the LLM calls that it saved."""
    with connect(create=False) as service:
        show(service.stats(), as_json, show_stats)


@commands.command(rich_help_panel="Memory")
def rediagnose(
    run_ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Only these runs.")] = None,
    agent: AgentFilter = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also passed runs, and those that have been read.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check and judge stored failures again. People's and imported diagnoses stay."""
    with connect() as service, progress("Diagnosing") as advance:
        done = service.runs.rediagnose(run_ids or [], agent=agent, everything=everything, progress=advance)
    show(done, as_json, lambda _: say(f"Diagnosed {counted(done.runs, 'run')} again."))
