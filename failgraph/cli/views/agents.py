"""Agents, constraints and totals."""

from __future__ import annotations

from typing import TYPE_CHECKING

from failgraph.cli.terminal import facts, say, table

if TYPE_CHECKING:
    from failgraph.service.investigate.agents import AgentList, ConstraintList, Stats


def show_agents(listed: AgentList) -> None:
    rows = (
        (
            agent.name,
            agent.runs,
            agent.failed,
            agent.pending,
            len(agent.releases),
            agent.releases[-1] if agent.releases else None,
        )
        for agent in listed.agents
    )
    table(["~Agent", ">Runs", ">Failed", ">Pending", ">Releases", "~Latest"], rows)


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
    table(["~Constraint", "Source", ">On passed", ">On failed", ">Weight", "~Assertion"], rows)
    say()
    unread = " No LLM has read its prompt for policy rules." * (not listed.policy_extracted)
    say(f"Config {listed.config_id} of {listed.agent}.{unread}")


def show_stats(stats: Stats) -> None:
    agreement = f"{stats.sample_agreed:,} of {stats.sampled:,} known failures that were read anyway"
    graph = stats.graph
    lag = f", {graph.lag_seconds:,.0f} s behind" * (graph.lag_seconds >= 1) + f": {graph.error}" * bool(
        graph.error
    )
    facts(
        ("Agents", stats.agents),
        ("Runs", f"{stats.runs:,} ({stats.failed:,} failed, {stats.pending:,} pending)"),
        ("Patterns", f"{stats.patterns:,} ({stats.unexplained:,} failures unexplained)"),
        ("Fixes", stats.fixes),
        ("Answered from memory", f"{stats.answered_from_memory:,}"),
        (
            "Read",
            f"{stats.judged_by_llm:,} ({stats.waiting_to_be_read:,} wait, {stats.llm_failures:,} failed)",
        ),
        ("LLM calls made", f"{stats.llm_calls:,}"),
        ("LLM calls saved", f"{stats.llm_calls_saved:,}"),
        ("Tokens", f"{stats.prompt_tokens:,} in, {stats.completion_tokens:,} out"),
        ("Agreement", agreement if stats.sampled else None),
        ("Graph", None if graph.state == "off" else graph.state + lag),
    )
