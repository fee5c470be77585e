"""Patterns, cohorts and the taxonomy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from failgraph.cli.terminal import facts, percent, say, table
from failgraph.cli.views.releases import describe_fix
from failgraph.graph_schema import counted, one_line

if TYPE_CHECKING:
    from failgraph.memory.patterns import Cluster, PatternSummary, Taxonomy
    from failgraph.memory.patterns.taxonomy import TaxonomyPattern
    from failgraph.service.investigate.cohorts import CohortReport
    from failgraph.service.investigate.naming import Suggestions
    from failgraph.service.investigate.patterns import MergedPattern, OtherAgents, PatternDetail, PatternPage

_BARS = "▁▂▃▄▅▆▇█"
_MOST_CLUSTERS = 5


def show_patterns(page: PatternPage) -> None:
    if not page.runs:
        say("No runs are stored yet. Send some with `failgraph ingest FILE`, or try `failgraph demo`.")
        return
    if page.patterns:
        rows = (
            (p.id, p.runs, percent(p.impact), _sparkline(p), page.state_of(p), _title(p))
            for p in page.patterns
        )
        table(["Pattern", ">Runs", ">Now", "Trend", "State", "~Title"], rows)
        say()
    shown = f"{len(page.patterns):,} of " * (len(page.patterns) < page.total)
    say(f"{shown}{counted(page.total, 'pattern')}. {page.failed:,} of {counted(page.runs, 'run')} failed.")
    if page.unexplained:
        say(f"Unexplained: {counted(page.unexplained, 'failure')}. `failgraph cohorts` groups them.")


def _title(pattern: PatternSummary) -> str:
    return f"{_kind(pattern)}: " * (not pattern.explained) + one_line(pattern.title)


def _kind(pattern: PatternSummary) -> str:
    return {"explained": "Root cause", "symptom": "Symptom"}.get(pattern.certainty, "Likely step")


def _sparkline(pattern: PatternSummary) -> str:
    rates = [point.runs / max(1, point.total) for point in pattern.trend if point.agent == pattern.agents[0]]
    return "".join(_BARS[round(rate / max(rates) * (len(_BARS) - 1))] if rate else "·" for rate in rates)


def show_pattern(pattern: PatternDetail) -> None:
    say(_title(pattern), "bold")
    subcategory = f" / {pattern.subcategory_code} {pattern.subcategory_name}" * bool(pattern.subcategory_code)
    several = len(pattern.agents) > 1
    facts(
        ("Pattern", f"{pattern.id} ({pattern.state}{', shared' * pattern.shared})"),
        ("Key", pattern.key),
        ("Category", pattern.category.label + subcategory),
        (_kind(pattern), pattern.root_cause),
        ("Mechanism", pattern.mechanism),
        ("Shared as", pattern.shared_text if pattern.shared else None),
        ("Try", pattern.suggested_fix),
        ("Runs", f"{pattern.runs:,} ({percent(pattern.rate)} of {', '.join(pattern.agents) or 'none'})"),
        (
            "Releases",
            ", ".join(
                f"{f'{point.agent} ' * several}{point.release or 'no release'}: {point.runs}/{point.total}"
                for point in pattern.trend
            ),
        ),
        ("Models", _clusters(pattern.models)),
        ("Tools", _clusters(pattern.tools)),
        ("Domains", _clusters(pattern.domains)),
        ("Fixes", [describe_fix(fix) for fix in pattern.fixes]),
    )
    say()
    table(
        ["Root cause", ">Runs", "~Title", "~Why it is here"],
        ((c.id, c.runs, c.title, c.joined_because or "") for c in pattern.causes),
    )
    if pattern.examples:
        say()
        rows = ((run.id, run.release, run.step, one_line(run.root_cause, 200)) for run in pattern.examples)
        table(["Example run", "Release", ">Step", "~What happened"], rows)


def _clusters(clusters: Sequence[Cluster]) -> str:
    return ", ".join(
        f"{cluster.label or cluster.name} {percent(cluster.rate)}{' (elevated)' * cluster.elevated}"
        for cluster in clusters[:_MOST_CLUSTERS]
    )


def show_elsewhere(found: OtherAgents) -> None:
    rows = (
        (one.agent, one.pattern_id, one.title, "; ".join(map(describe_fix, one.fixes)))
        for one in found.agents
    )
    if found.agents:
        table(["Agent", "Pattern", "~Title", "~Fixes that held"], rows)
    else:
        say("No other agent has failed this way.")


def show_merge(pattern: MergedPattern) -> None:
    for change in pattern.changes:
        say(change)
    say()
    show_pattern(pattern)


def show_suggestions(suggestions: Suggestions) -> None:
    if not suggestions.names:
        say("There are no patterns to name.")
        return
    rows = ((n.pattern_id, n.old_title, n.title, "yes" * n.applied) for n in suggestions.names)
    table(["Pattern", "~Title", "~Suggested", "Kept"], rows)
    for merge in suggestions.merges:
        say()
        say(f"failgraph patterns merge {merge.pattern_id} {merge.into}", "bold")
        say(f"  {one_line(merge.reason)}")


def show_cohorts(report: CohortReport) -> None:
    sampled = f" Counts are estimated from {report.runs_read:,} of them." * (report.runs_read < report.runs)
    say(f"{report.failed:,} of the latest {counted(report.runs, 'run')} with an outcome failed.{sampled}")
    for cohort in report.cohorts:
        say()
        say(f"When {one_line(cohort.condition)}", "bold")
        facts(
            ("Failed", f"{percent(cohort.rate)} ({cohort.failed:,} of {cohort.runs:,})"),
            ("Otherwise", f"{percent(cohort.other_rate)} ({cohort.other_failed:,} of {cohort.other_runs:,})"),
            ("Or when", cohort.also),
            ("Examples", ", ".join(cohort.example_run_ids[:3])),
        )
    if not 0 < report.failed < report.runs:
        say("Cohorts need both passed and failed runs. Send outcomes, or give some with `failgraph review`.")
    elif not report.cohorts:
        say("No condition goes with failure more than chance explains.")
    if report.unexplained:
        say()
        rows = ((group.runs, group.example_run_ids[0], group.title) for group in report.unexplained)
        table([">Runs", "Example", "~Failures that are in no pattern"], rows)


def show_taxonomy(taxonomy: Taxonomy) -> None:
    for category in taxonomy.categories:
        counts = _counts(category.runs, category.pattern_count)
        say(
            f"{category.code:>2} {category.name}{counts}",
            "bold" if category.runs else "dim",
        )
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
