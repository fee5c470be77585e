"""`failgraph read`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from failgraph.cli.backend import connect
from failgraph.cli.options import AgentFilter, AsJson
from failgraph.cli.terminal import say, show, table, warn
from failgraph.graph_schema import counted

if TYPE_CHECKING:
    from failgraph.service.investigate.readings import ReadingPlan, ReadingStatus

commands = typer.Typer()


@commands.command(rich_help_panel="Memory")
def read(
    agent: AgentFilter = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the tokens.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have the LLM read the runs that wait, as far as today's budget allows."""
    with connect(create=False) as service:
        plan = service.readings.run(agent=agent, dry_run=dry_run)
        status = service.readings.status(agent)
    show(plan, as_json, lambda _: _show(plan, status, dry_run))


def _show(plan: ReadingPlan, status: ReadingStatus, dry_run: bool) -> None:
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
