"""`failgraph patterns`, `cohorts`, `related` and `taxonomy`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Argument, Option

from failgraph.cli.commands import agent_of, app, confirm, one_agent, service, show
from failgraph.cli.options import AgentFilter, Limit, Offset, OneAgent, PatternAgent, PatternId, Yes
from failgraph.cli.releases import describe_fix
from failgraph.cli.replay import show_proposals
from failgraph.cli.terminal import say, section, table, write
from failgraph.graph_schema import counted, one_line, percent, printable
from failgraph.graph_schema.filters import AgentScope, RunScope
from failgraph.graph_schema.paths import describe_path
from failgraph.graph_schema.verdicts import CERTAINTY_LABELS

if TYPE_CHECKING:
    from failgraph.memory.patterns import Cluster, PatternSummary, Taxonomy
    from failgraph.memory.patterns.taxonomy import TaxonomyPattern
    from failgraph.service.investigate.cohorts import CohortReport
    from failgraph.service.investigate.graph import Related
    from failgraph.service.investigate.naming import Suggestions
    from failgraph.service.investigate.patterns import MergedPattern, OtherAgents, PatternDetail, PatternPage

patterns = app.group("patterns")
taxonomy = app.group("taxonomy")

_BARS = "▁▂▃▄▅▆▇█"
_MOST_CLUSTERS = 5


@patterns.default
def list_patterns(
    category: Annotated[str | None, Option(help="A category's name, or a code such as 3 or 3a.")] = None,
    search: Annotated[str | None, Option(help="Words of the title, root cause, category or agent.")] = None,
    active: Annotated[bool, Option("--active", help="Leave out those that are gone or muted.")] = False,
    limit: Limit = 50,
    offset: Offset = 0,
    **scope: Unpack[RunScope],
) -> None:
    """List recurring failures, in the order in which to fix them."""
    page = service().patterns.list(
        category=category,
        search=search,
        state="active" if active else None,
        limit=limit,
        offset=offset,
        **scope,
    )
    show(page, show_patterns)


@patterns.command("show")
def show_one(pattern_id: PatternId, **scope: Unpack[RunScope]) -> None:
    """Show a pattern's root causes, trend, fixes and example runs."""
    show(service().patterns.get(pattern_id, **scope), show_pattern)


@patterns.command(writes=True)
def rename(pattern_id: PatternId, title: str) -> None:
    """Give a pattern a title of your own."""
    show(service().patterns.update(pattern_id, title=title), show_pattern)


def _add_switch(name: str, summary: str, *, muted: bool | None = None, shared: bool | None = None) -> None:
    @patterns.command(name, help=summary, writes=True)
    def switch(pattern_id: PatternId) -> None:
        show(service().patterns.update(pattern_id, muted=muted, shared=shared), show_pattern)


_add_switch("mute", "Keep counting a pattern, but never let it block a release.", muted=True)
_add_switch("unmute", "Let a muted pattern block releases again.", muted=False)
_add_switch("unshare", "Stop showing a pattern to other teams.", shared=False)


@patterns.command(writes=True)
def share(
    pattern_id: PatternId,
    text: Annotated[str | None, Option(help="What other teams see. By default, the mechanism.")] = None,
    yes: Yes = False,
) -> None:
    """Show other teams a text that stands for a pattern, and its fixes."""
    pattern = service().patterns.get(pattern_id)
    text = text or pattern.shared_text
    seen = "\n".join(f"  {printable(line)}" for line in [text, *map(describe_fix, pattern.fixes)])
    confirm(f"Other teams will see:\n{seen}\nShare it?", yes)
    show(service().patterns.update(pattern.id, shared=True, shared_text=text), show_pattern)


@patterns.command()
def elsewhere(pattern_id: PatternId, agent: PatternAgent = None) -> None:
    """Show the same mechanism in the team's other agents, with the fixes that held there."""
    show(service().patterns.elsewhere(pattern_id, agent_of(pattern_id, agent)), show_elsewhere)


@patterns.command(writes=True)
def merge(pattern_id: PatternId, into: Annotated[str, Argument(help="The pattern that stays.")]) -> None:
    """Move a pattern's root causes and fixes into another. Its id still resolves."""
    show(service().patterns.merge(pattern_id, into), show_merge)


@patterns.command(writes=True)
def split(
    pattern_id: PatternId,
    causes: Annotated[list[str], Argument(help="Root cause ids, from `failgraph patterns show`.")],
) -> None:
    """Move root causes out into a pattern of their own."""
    show(service().patterns.split(pattern_id, causes), show_pattern)


@patterns.command()
def brief(pattern_id: PatternId, **scope: Unpack[RunScope]) -> None:
    """Print what it takes to fix a pattern, as Markdown for an issue or a coding agent."""
    from failgraph.fixes.brief import render_brief

    written = service().patterns.brief(pattern_id, **scope)
    show(written, lambda _: write(render_brief(written)))


@patterns.command()
def proposals(pattern_id: PatternId, agent: AgentFilter = None) -> None:
    """Show what `failgraph improve` found for a pattern, the latest first."""
    show(service().proposals.list(pattern_id, agent=agent), show_proposals)


@patterns.command()
def suggest(
    agent: AgentFilter = None,
    rename: Annotated[bool, Option("--rename", help="Keep the names, except over yours.")] = False,
) -> None:
    """Ask the LLM to name the top patterns and to propose merges."""
    show(service().patterns.suggest(agent=agent, rename=rename), show_suggestions)


@app.command()
def cohorts(agent: OneAgent = None, **scope: Unpack[AgentScope]) -> None:
    """Find the conditions under which an agent's runs fail far more often."""
    show(service().patterns.cohorts(one_agent(agent), **scope), show_cohorts)


@taxonomy.default
def show_tree(**scope: Unpack[RunScope]) -> None:
    """Show the categories, the sub-categories that have emerged, and their patterns."""
    show(service().patterns.taxonomy(**scope), show_taxonomy)


@taxonomy.command("rename", writes=True)
def rename_subcategory(code: Annotated[str, Argument(help="Such as 3a.")], name: str) -> None:
    """Give a sub-category a name of your own."""
    show(service().patterns.rename_subcategory(code, name), show_taxonomy)


@app.command()
def related(
    tool: Annotated[str | None, Option(help="A tool's name.")] = None,
    model: Annotated[str | None, Option(help="A model's name.")] = None,
    prompt_line: Annotated[str | None, Option(help="A line of a prompt, or part of one.")] = None,
    category: Annotated[str | None, Option(help="A category's name or number.")] = None,
    pattern: Annotated[str | None, Option(help="A pattern's id.")] = None,
    limit: Limit = 20,
) -> None:
    """List the patterns linked to one of these across your agents, with the fixes that held."""
    found = service().graph.related(
        tool=tool, model=model, prompt_line=prompt_line, category=category, pattern_id=pattern, limit=limit
    )
    show(found, _show_related)


def _show_related(found: Related) -> None:
    for pattern in found.patterns:
        section(
            f"{pattern.pattern_id} {pattern.title}" + " (muted)" * pattern.muted,
            ("Rate", [f"{each.agent}: {each.rate.in_full()}" for each in pattern.rates]),
            ("Held", [f"{fix.description} ({fix.agent} {fix.release})" for fix in pattern.fixes]),
            ("Link", describe_path(pattern.path)),
        )
        say()
    say(f"{len(found.patterns):,} of {counted(found.total, 'pattern')} linked to {found.start}.")


def show_patterns(page: PatternPage) -> None:
    if not page.runs:
        say("There are no such runs. Send some with `failgraph ingest FILE`, or try `failgraph demo`.")
        return
    rows = (
        (p.id, p.runs, percent(p.impact), _sparkline(p), page.state_of(p), _title(p)) for p in page.patterns
    )
    table(["Pattern", ">Runs", ">Now", "Trend", "State", "~Title"], rows)
    shown = "\n" * bool(page.patterns) + f"{len(page.patterns):,} of " * (len(page.patterns) < page.total)
    say(f"{shown}{counted(page.total, 'pattern')}. {page.failed:,} of {counted(page.runs, 'run')} failed.")
    if page.unexplained:
        say(f"Unexplained: {counted(page.unexplained, 'failure')}. `failgraph cohorts` groups them.")


def _title(pattern: PatternSummary) -> str:
    return f"{CERTAINTY_LABELS[pattern.certainty]}: " * (not pattern.explained) + one_line(pattern.title)


def _sparkline(pattern: PatternSummary) -> str:
    rates = [point.runs / max(1, point.total) for point in pattern.trend if point.agent == pattern.agents[0]]
    return "".join(_BARS[round(rate / max(rates) * (len(_BARS) - 1))] if rate else "·" for rate in rates)


def show_pattern(pattern: PatternDetail) -> None:
    subcategory = f" / {pattern.subcategory_code} {pattern.subcategory_name}" * bool(pattern.subcategory_code)
    several = len(pattern.agents) > 1
    trend = (
        f"{f'{p.agent} ' * several}{p.release or 'no release'}: {p.runs}/{p.total}" for p in pattern.trend
    )
    section(
        _title(pattern),
        ("Pattern", f"{pattern.id} ({pattern.state}{', shared' * pattern.shared})"),
        ("Key", pattern.key),
        ("Category", pattern.category.label + subcategory),
        (CERTAINTY_LABELS[pattern.certainty], pattern.root_cause),
        ("Mechanism", pattern.mechanism),
        ("Shared as", pattern.shared_text if pattern.shared else None),
        ("Try", pattern.suggested_fix),
        ("Runs", f"{pattern.runs:,} ({percent(pattern.rate)} of {', '.join(pattern.agents) or 'none'})"),
        ("Releases", ", ".join(trend)),
        ("Models", _clusters(pattern.models)),
        ("Tools", _clusters(pattern.tools)),
        ("Domains", _clusters(pattern.domains)),
        ("Fixes", [describe_fix(fix) for fix in pattern.fixes]),
    )
    causes = ((c.id, c.runs, c.title, c.joined_because or "") for c in pattern.causes)
    table(["Root cause", ">Runs", "~Title", "~Why it is here"], causes, gap=True)
    runs = ((run.id, run.release, run.step, one_line(run.root_cause, 200)) for run in pattern.examples)
    table(["Example run", "Release", ">Step", "~What happened"], runs, gap=True)


def _clusters(clusters: Sequence[Cluster]) -> str:
    return ", ".join(
        f"{cluster.label or cluster.name} {percent(cluster.rate)}{' (elevated)' * cluster.elevated}"
        for cluster in clusters[:_MOST_CLUSTERS]
    )


def show_elsewhere(found: OtherAgents) -> None:
    rows = ((a.agent, a.pattern_id, a.title, "; ".join(map(describe_fix, a.fixes))) for a in found.agents)
    table(
        ["Agent", "Pattern", "~Title", "~Fixes that held"], rows, empty="No other agent has failed this way."
    )


def show_merge(pattern: MergedPattern) -> None:
    say("\n".join([*pattern.changes, ""]))
    show_pattern(pattern)


def show_suggestions(suggestions: Suggestions) -> None:
    rows = ((n.pattern_id, n.old_title, n.title, "yes" * n.applied) for n in suggestions.names)
    table(["Pattern", "~Title", "~Suggested", "Kept"], rows, empty="There are no patterns to name.")
    for pair in suggestions.merges:
        section(f"failgraph patterns merge {pair.pattern_id} {pair.into}", ("Why", pair.reason), gap=True)


def show_cohorts(report: CohortReport) -> None:
    sampled = f" Counts are estimated from {report.runs_read:,} of them." * (report.runs_read < report.runs)
    say(f"{report.failed:,} of the latest {counted(report.runs, 'run')} with an outcome failed.{sampled}")
    for cohort in report.cohorts:
        section(
            f"When {cohort.condition}",
            ("Failed", f"{percent(cohort.rate)} ({cohort.failed:,} of {cohort.runs:,})"),
            ("Otherwise", f"{percent(cohort.other_rate)} ({cohort.other_failed:,} of {cohort.other_runs:,})"),
            ("Or when", cohort.also),
            ("Examples", ", ".join(cohort.example_run_ids[:3])),
            gap=True,
        )
    if not 0 < report.failed < report.runs:
        say("Cohorts need both passed and failed runs. Send outcomes, or give some with `failgraph review`.")
    elif not report.cohorts:
        say("No condition goes with failure more than chance explains.")
    rows = ((group.runs, group.example_run_ids[0], group.title) for group in report.unexplained)
    table([">Runs", "Example", "~Failures that are in no pattern"], rows, gap=True)


def show_taxonomy(taxonomy: Taxonomy) -> None:
    for category in taxonomy.categories:
        counts = _counts(category.runs, category.pattern_count)
        say(f"{category.code:>2} {category.name}{counts}", "bold" if category.runs else "dim")
        for sub in category.subcategories:
            say(f"   {sub.code} {sub.name}{_counts(sub.runs, sub.pattern_count)}")
            _show_leaves(sub.patterns, indent=6)
        _show_leaves(category.patterns, indent=3)
    if taxonomy.unexplained:
        say(f"   Unexplained ({counted(taxonomy.unexplained, 'run')})")


def _counts(runs: int, patterns: int) -> str:
    return f" ({counted(runs, 'run')}, {counted(patterns, 'pattern')})" if runs else ""


def _show_leaves(patterns: Sequence[TaxonomyPattern], indent: int) -> None:
    for pattern in patterns:
        say(f"{' ' * indent}- {one_line(pattern.title)} ({pattern.runs:,}, {pattern.id})")
