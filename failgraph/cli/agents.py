"""The commands about agents, their checks, and the memory as a whole."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from failgraph.cli.backend import choose_agent, confirm, connect
from failgraph.cli.options import AgentFilter, AsJson, OneAgent, Yes
from failgraph.cli.terminal import facts, progress, say, show, table
from failgraph.graph_schema import counted

if TYPE_CHECKING:
    from failgraph.service.investigate.agents import AgentList, ConstraintList, Stats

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
    """List a config's checks, with how often each fires on passed and on failed runs."""
    if context.invoked_subcommand is None:
        with connect(create=False) as service:
            listed = service.agents.constraints(choose_agent(service, agent), config=config)
        show(listed, as_json, show_constraints)


def _add_switch(name: str, *, enabled: bool) -> None:
    @constraints.command(name, help=f"Switch a check {name} for all of an agent's configs.")
    def switch(
        constraint_id: Annotated[str, typer.Argument(metavar="CHECK")],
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
    """Check and diagnose stored failures again. People's and imported diagnoses stay."""
    with connect() as service, progress("Diagnosing") as advance:
        done = service.runs.rediagnose(run_ids or [], agent=agent, everything=everything, progress=advance)
    show(done, as_json, lambda _: say(f"Diagnosed {counted(done.runs, 'run')} again."))


def show_agents(listed: AgentList) -> None:
    rows = (
        (one.name, one.runs, one.failed, one.pending, len(one.releases), one.releases[-1:])
        for one in listed.agents
    )
    headers = ["~Agent", ">Runs", ">Failed", ">Pending", ">Releases", "~Latest"]
    table(headers, rows, empty="No agent has sent runs yet.")


def show_constraints(listed: ConstraintList) -> None:
    rows = (
        (
            usage.constraint.id,
            usage.constraint.source + " (off)" * (not usage.enabled),
            f"{usage.fired_on_passed}/{usage.passed_runs}",
            f"{usage.fired_on_failed}/{usage.failed_runs}",
            f"{usage.weight:.2f}",
            usage.constraint.assertion,
        )
        for usage in listed.constraints
    )
    table(["~Check", "Source", ">On passed", ">On failed", ">Weight", "~Assertion"], rows)
    unread = " No LLM has read its prompt for policy rules." * (not listed.policy_extracted)
    say(f"\nConfig {listed.config_id} of {listed.agent}.{unread}")


def show_stats(stats: Stats) -> None:
    agreement = f"{stats.sample_agreed:,} of {stats.sampled:,} known failures that were read anyway"
    graph = stats.graph
    lag = f", {graph.lag_seconds:,.0f} s behind" * (graph.lag_seconds >= 1)
    facts(
        ("Agents", stats.agents),
        ("Runs", f"{stats.runs:,} ({stats.failed:,} failed, {stats.pending:,} pending)"),
        ("Patterns", f"{stats.patterns:,} ({stats.unexplained:,} failures unexplained)"),
        ("Fixes", stats.fixes),
        ("Answered from memory", stats.answered_from_memory),
        (
            "Read",
            f"{stats.judged_by_llm:,} ({stats.waiting_to_be_read:,} wait, {stats.llm_failures:,} failed)",
        ),
        ("LLM calls made", stats.llm_calls),
        ("LLM calls saved", stats.llm_calls_saved),
        ("Tokens", f"{stats.prompt_tokens:,} in, {stats.completion_tokens:,} out"),
        ("Agreement", agreement if stats.sampled else None),
        (
            "Graph",
            None if graph.state == "off" else graph.state + lag + f": {graph.error}" * bool(graph.error),
        ),
    )
