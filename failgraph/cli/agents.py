"""The commands about agents, their checks, their readings, and the memory as a whole."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from failgraph.cli.commands import app, confirm, one_agent, service, show
from failgraph.cli.options import AgentFilter, OneAgent, Yes
from failgraph.cli.terminal import facts, progress, say, table, warn
from failgraph.graph_schema import counted

if TYPE_CHECKING:
    from failgraph.service.investigate.agents import AgentList, ConstraintList, Stats
    from failgraph.service.investigate.readings import ReadingPlan, ReadingStatus

agents = app.group("agents")
constraints = app.group("constraints")

ConfigName = Annotated[str | None, Option(help="A config's id or name. The latest by default.")]


@agents.default
def list_agents() -> None:
    """List the agents that have sent runs."""
    show(service().agents.list(), show_agents)


@agents.command(writes=True)
def delete(agent: str, yes: Yes = False) -> None:
    """Remove an agent with its runs, configs, releases and fixes."""
    confirm(f"Delete {agent!r} and all its runs?", yes)
    done = service().agents.delete(agent)
    show(done, f"Deleted {counted(done.runs, 'run')}.")


@constraints.default
def list_constraints(agent: OneAgent = None, config: ConfigName = None) -> None:
    """List a config's checks, with how often each fires on passed and on failed runs."""
    listed = service().agents.constraints(one_agent(agent), config=config)
    show(listed, show_constraints)


def _add_switch(name: str, *, enabled: bool) -> None:
    @constraints.command(name, help=f"Switch a check {name} for all of an agent's configs.", writes=True)
    def switch(
        constraint_id: Annotated[str, Argument(metavar="CHECK")],
        agent: OneAgent = None,
        config: ConfigName = None,
    ) -> None:
        listed = service().agents.switch_constraint(
            one_agent(agent), constraint_id, enabled=enabled, config=config
        )
        show(listed, f"{constraint_id} is {name}. `failgraph rediagnose` applies that to stored failures.")


_add_switch("off", enabled=False)
_add_switch("on", enabled=True)


@app.command()
def stats() -> None:
    """Show what the memory holds, and the LLM calls that it saved."""
    show(service().stats(), show_stats)


@app.command(writes=True)
def rediagnose(
    run_ids: Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Only these runs.")] = None,
    agent: AgentFilter = None,
    everything: Annotated[
        bool, Option("--all", help="Also passed runs, and those that have been read.")
    ] = False,
) -> None:
    """Check and diagnose stored failures again. People's and imported diagnoses stay."""
    with progress("Diagnosing") as advance:
        done = service().runs.rediagnose(run_ids or [], agent=agent, everything=everything, progress=advance)
    show(done, f"Diagnosed {counted(done.runs, 'run')} again.")


@app.command(writes=True)
def read(
    agent: AgentFilter = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the tokens.")] = False,
) -> None:
    """Have the LLM read the runs that wait, as far as today's budget allows."""
    plan = service().readings.run(agent=agent, dry_run=dry_run)
    status = service().readings.status(agent)
    show(plan, lambda _: _show_reading(plan, status, dry_run))


def _show_reading(plan: ReadingPlan, status: ReadingStatus, dry_run: bool) -> None:
    if dry_run:
        say(f"Would read up to {counted(plan.runs, 'run')}, with about {plan.prompt_tokens:,} prompt tokens.")
    budget = f" of {status.daily_calls:,}" if status.daily_calls else ""
    rows = (
        (
            a.agent,
            a.read,
            a.waiting,
            f"{a.calls_today:,}{budget}",
            f"{a.agreed:,} of {a.reviewed:,}" if a.reviewed else None,
        )
        for a in status.agents
    )
    table(["~Agent", ">Read", ">Waiting", ">Calls today", ">People agree"], rows)
    if status.stuck:
        warn(f"Reading is stuck: {status.stuck}.")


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
    unread = " No LLM has read its prompt for checks." * (not listed.policy_extracted)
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
