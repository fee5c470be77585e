"""The commands about releases: fixes, the gate, trends and risk."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, Unpack

from typer import Argument, Option

from failgraph.cli.commands import agent_of, app, one_agent, service, show
from failgraph.cli.options import (
    AgentFilter,
    Environment,
    Model,
    OneAgent,
    PatternAgent,
    PatternId,
    PromptFile,
    ToolsFile,
)
from failgraph.cli.terminal import VERDICT_EXITS, Exit, say, section, table
from failgraph.graph_schema import one_line, percent
from failgraph.graph_schema.filters import AgentScope
from failgraph.graph_schema.paths import describe_path
from failgraph.graph_schema.plain_text import short_names

if TYPE_CHECKING:
    from failgraph.releases import Fix, Rate, RelatedFix
    from failgraph.releases.comparison import Comparison
    from failgraph.releases.report import GateReport
    from failgraph.releases.risk.report import Risk, RiskReport
    from failgraph.releases.trends import Overview, Trends
    from failgraph.service.ship.releases import Ledger, ReleaseList

fixes = app.group("fixes")
releases = app.group("releases")

_VERDICT_STYLES = {"pass": "green", "fail": "red", "insufficient_data": "yellow"}
_TREND_RELEASES = 10
_MOST_CHANGES = 12
_MOST_ROWS = 12


@app.command(writes=True)
def fix(
    pattern_id: PatternId,
    release: Annotated[str, Option(help="The release that ships the fix. It may have no runs yet.")],
    description: Annotated[str, Option(help="What was changed.")],
    agent: PatternAgent = None,
    link: Annotated[str | None, Option(help="The URL of a pull request or a ticket.")] = None,
    author: Annotated[str | None, Option(help="Who fixed it.")] = None,
) -> None:
    """Record that a release fixes a pattern."""
    recorded = service().fixes.record(
        pattern_id,
        agent=agent_of(pattern_id, agent),
        release=release,
        description=description,
        link=link,
        author=author,
    )
    show(recorded, show_fix)


@fixes.default
def list_fixes(agent: AgentFilter = None) -> None:
    """List fixes and whether they held, and config changes that look like fixes."""
    show(service().fixes.list(agent=agent), show_ledger)


@fixes.command("delete", writes=True)
def delete_fix(fix_id: Annotated[str, Argument(metavar="FIX")]) -> None:
    """Withdraw a fix that was recorded by mistake."""
    show(service().fixes.delete(fix_id), show_ledger)


@app.command()
def regressions(
    release: Annotated[str, Option(help="The release to judge.")],
    agent: OneAgent = None,
    output: Annotated[Literal["table", "json", "markdown", "junit"], Option(case_sensitive=False)] = "table",
    baseline: Annotated[
        str | None, Option(help="The release to compare with. By default, the last ones that passed.")
    ] = None,
    margin: Annotated[
        float, Option(help="The rise in the failure rate that a pass rules out, as a share.")
    ] = 0.15,
    min_runs: Annotated[
        int | None, Option(min=1, help="The fewest runs that can pass. 20 by default.")
    ] = None,
    environment: Environment = None,
    max_cost_increase: Annotated[
        float | None,
        Option(
            min=0, help="Fail when steps, tokens, cost or time rise by more than this share, such as 0.5."
        ),
    ] = None,
) -> Exit:
    """The gate for CI: did a release bring back a failure, or make one worse?

    Exits with 0 for pass, 1 for fail, 2 for an error and 3 for too little data.
    """
    from failgraph.releases.rendering import render_junit, render_markdown

    report = service().releases.regressions(
        one_agent(agent),
        release,
        baseline=baseline,
        margin=margin,
        min_runs=min_runs,
        environment=environment,
        max_cost_increase=max_cost_increase,
    )
    show(report, show_gate, output, markdown=render_markdown, junit=render_junit)
    return VERDICT_EXITS[report.verdict]


@app.command()
def compare(
    base: Annotated[str, Argument(help="The release to compare with.")],
    release: str,
    agent: OneAgent = None,
    environment: Environment = None,
) -> None:
    """Show what differs between two releases: config, patterns, tasks and costs."""
    found = service().releases.compare(one_agent(agent), base, release, environment=environment)
    show(found, show_comparison)


@app.command()
def overview(
    agent: OneAgent = None,
    days: Annotated[int, Option(help="How many days, up to the last with runs.")] = 30,
    **scope: Unpack[AgentScope],
) -> None:
    """Show an agent's failure rate by day, and how many runs have an outcome."""
    found = service().releases.overview(one_agent(agent), days=days, **scope)
    show(found, show_overview)


@app.command()
def trends(agent: OneAgent = None, **scope: Unpack[AgentScope]) -> None:
    """Show each pattern's rate by release."""
    found = service().releases.trends(one_agent(agent), **scope)
    show(found, show_trends)


@app.command()
def risk(
    agent: OneAgent = None,
    model: Model = None,
    prompt: PromptFile = None,
    tools: ToolsFile = None,
    domain: Annotated[str | None, Option(help="Its task domain.")] = None,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="Exit with 1 when a pattern's expected rate reaches this.")
    ] = None,
    max_failure_rate: Annotated[
        float | None, Option(min=0, max=1, help="Exit with 1 when the expected failure rate is above this.")
    ] = None,
    release: Annotated[
        str | None, Option(help="A release that holds some runs of the candidate already.")
    ] = None,
    environment: Environment = None,
) -> Exit:
    """Which failures should I expect if I ship this config?

    What is left out is as in the latest release. With a limit, a config unlike any that ran exits with 3.
    """
    from failgraph.service.ingest.sources import read_prompt, read_tool_list

    system_prompt = read_prompt(prompt) if prompt else None
    tool_list = read_tool_list(tools) if tools else None
    report = service().releases.risk(
        one_agent(agent),
        model=model,
        system_prompt=system_prompt,
        tools=tool_list,
        domain=domain,
        environment=environment,
        release=release,
    )
    show(report, show_risks)
    if threshold is None and max_failure_rate is None:
        return Exit.OK
    return VERDICT_EXITS[report.verdict(threshold, max_failure_rate)]


@releases.default
def list_releases(agent: OneAgent = None, environment: Environment = None) -> None:
    """List an agent's releases in order, with what each changed."""
    listed = service().releases.list(one_agent(agent), environment=environment)
    show(listed, show_releases)


@releases.command(writes=True)
def accept(
    release: str,
    agent: OneAgent = None,
    undo: Annotated[bool, Option("--undo", help="Take the acceptance back.")] = False,
) -> None:
    """Make a release the baseline of those after it, though it did not pass the gate."""
    listed = service().releases.accept(one_agent(agent), release, accepted=not undo)
    show(listed, show_releases)


@releases.command(writes=True)
def ship(
    release: str,
    agent: OneAgent = None,
    undo: Annotated[bool, Option("--undo", help="Make it a candidate again.")] = False,
) -> None:
    """Mark a candidate as shipped, so that it counts in baselines, trends, fixes and alerts."""
    listed = service().releases.ship(one_agent(agent), release, shipped=not undo)
    show(listed, show_releases)


@releases.command(writes=True)
def order(
    names: Annotated[list[str] | None, Argument(help="Oldest first. None gives the automatic order.")] = None,
    agent: OneAgent = None,
) -> None:
    """Set the order of an agent's releases."""
    listed = service().releases.set_order(one_agent(agent), names or [])
    show(listed, show_releases)


def describe_fix(fix: Fix) -> str:
    return f"{fix.release}, {_words(fix.state)}: {fix.description}" + f" ({fix.link})" * bool(fix.link)


def describe_related(offer: RelatedFix) -> str:
    fix = offer.fix
    return f"{fix.description} ({fix.agent} {fix.release}), by way of {describe_path(offer.path[:-1])}"


def _words(name: str) -> str:
    return name.replace("_", " ")


def _in_full(rate: Rate | None) -> str | None:
    return rate.in_full() if rate else None


def _coverage(rate: Rate | None) -> str:
    return percent(rate.coverage if rate else None)


def show_fix(fix: Fix) -> None:
    section(
        f"{fix.id}: {_words(fix.state)}",
        ("Pattern", f"{fix.pattern_id} {fix.pattern_title}"),
        ("Release", f"{fix.agent} {fix.release}"),
        ("Fix", fix.description),
        ("Link", fix.link),
        ("Author", fix.author),
        ("Before", _in_full(fix.before)),
        ("After", _in_full(fix.after)),
        ("Shown by", "inferred failures alone, and by no outcomes" if fix.inferred else None),
        ("To tell", f"Review {fix.runs_to_review:,} runs, picked at random." if fix.runs_to_review else None),
        ("Back in", ", ".join(fix.returned_in)),
        ("Changed", fix.changes.summary() if fix.changes else None),
    )


def show_ledger(ledger: Ledger) -> None:
    if not ledger.fixes:
        say("No fix is recorded. Record one with `failgraph fix PATTERN --release R --description TEXT`.")
    for fix in ledger.fixes:
        show_fix(fix)
    for guess in ledger.suggestions:
        section(
            f"Looks like a fix: {guess.agent} {guess.release}",
            ("Pattern", f"{guess.pattern_id} {guess.pattern_title}"),
            ("Before", _in_full(guess.before)),
            ("After", _in_full(guess.after)),
            ("Changed", guess.changes.summary()),
        )


def show_gate(report: GateReport) -> None:
    section(
        f"{_words(report.verdict).upper()}: {report.subject}. {report.summary}",
        ("Difference", report.difference and str(report.difference)),
        ("Failed", _in_full(report.failure_rate)),
        ("Before", _in_full(report.baseline_failure_rate)),
        ("Baseline", ", ".join(report.baseline_releases)),
        *(report.tasks.listed() if report.tasks else []),
        ("Changed", report.changes.summary() if report.changes else None),
        ("Note", report.notes),
        style=_VERDICT_STYLES[report.verdict],
    )
    rows = (
        (f.kind, "yes" if f.blocking else "muted" if f.muted else "no", *f.figures(), f.title)
        for f in sorted(report.findings, key=lambda finding: not finding.is_notable)
    )
    notable = [finding for finding in report.findings if finding.is_notable]
    limit = max(_MOST_ROWS, len(notable))
    table(["Finding", "Blocks", ">Now", ">Before", "~Pattern"], rows, gap=True, limit=limit)
    for finding in notable:
        since = finding.changes_since
        section(
            f"{finding.kind.capitalize()}: {finding.title}",
            ("Pattern", finding.pattern_id),
            ("Why", finding.explanation),
            ("Earlier fix", finding.fix and describe_fix(finding.fix)),
            ("Changed since", None if since is None else since.summary() or "not the model, prompt or tools"),
            gap=True,
        )


def show_comparison(found: Comparison) -> None:
    where = f" in {found.environment}" * bool(found.environment)
    changes = found.changes
    prompt = [f"- {line}" for line in changes.prompt_removed] + [f"+ {line}" for line in changes.prompt_added]
    section(
        f"{found.agent} {found.base} → {found.release}{where}",
        ("Failure rate", f"{found.verdict}: {found.difference}" if found.difference else None),
        ("Before", _in_full(found.base_failure_rate)),
        ("After", _in_full(found.failure_rate)),
        ("Changed", changes.model_copy(update={"prompt_added": [], "prompt_removed": []}).summary()),
        ("Prompt", prompt),
        ("Costs", list(map(str, found.costs))),
        ("Shared tasks", found.tasks.shared or None),
        *found.tasks.listed(),
        ("Note", found.notes),
    )
    rows = ((_words(p.change), p.before, p.after, p.pattern_id, p.title) for p in found.patterns)
    table(["Change", ">Before", ">After", "Pattern", "~Title"], rows, gap=True)
    pairs = (
        ("broke" if pair.task in found.tasks.broke else "mended", pair.task, pair.base_run, pair.release_run)
        for pair in found.tasks.pairs
    )
    table(["Change", "~Task", "Run before", "Run after"], pairs, gap=True)


def show_overview(found: Overview) -> None:
    if found.total:
        section(f"{found.agent} since {found.total.start}: {found.total.failure_rate.in_full()}")
    rows = (
        (
            day.start,
            day.runs,
            _coverage(day.failure_rate),
            day.confirmed,
            day.inferred,
            *_estimate(day.failure_rate),
        )
        for day in found.days
    )
    headers = ["Day", ">Runs", ">With outcome", ">Confirmed", ">Inferred", ">Failure rate", ">90% interval"]
    table(headers, rows, empty="There are no such runs.")


def _estimate(rate: Rate) -> tuple[str, str]:
    return percent(rate.estimate), " to ".join(map(percent, rate.interval))


def _trend_cell(rate: float | None, runs: int, release_runs: int) -> str:
    if rate or runs:
        return percent(rate) if rate else f"{runs}x"
    return "?" if rate is None and release_runs else "·"


def show_trends(trends: Trends) -> None:
    if not trends.releases:
        say("No run of this agent names a release. Send runs with --release.")
        return
    latest = slice(-_TREND_RELEASES, None)
    releases = trends.releases[latest]
    rows: list[list[object]] = [
        ["Runs", *(release.runs for release in releases)],
        ["With an outcome", *(_coverage(each.failures) for each in releases)],
        ["Failed", *(percent(release.failure_rate) for release in releases)],
    ]
    for pattern in trends.patterns:
        cells = (
            "*" * (release.name in pattern.fixed_in) + _trend_cell(rate, runs, release.runs)
            for release, runs, rate in zip(releases, pattern.runs[latest], pattern.rates[latest], strict=True)
        )
        rows.append([pattern.title, *cells])
    table(["~Pattern", *(f">{name}" for name in short_names([each.name for each in releases], 12))], rows)
    if any(cell == "?" for row in rows for cell in row):
        say("? not seen, but too few runs have an outcome to tell", "dim")
    if any(pattern.fixed_in for pattern in trends.patterns):
        say("* a fix shipped in this release", "dim")


def show_releases(listed: ReleaseList) -> None:
    rows = (
        (
            r.name + " (accepted)" * r.accepted + " (candidate)" * r.candidate,
            r.runs,
            _coverage(r.failures),
            r.failed,
            r.models,
            r.changes.summary() if r.changes else "",
        )
        for r in listed.releases
    )
    table(["Release", ">Runs", ">With outcome", ">Failed", "~Model", "~Changed"], rows)


def show_risks(report: RiskReport, in_full: int = 3) -> None:
    changes = list(map(str, report.impacts[:_MOST_CHANGES]))
    if len(report.impacts) > _MOST_CHANGES:
        changes.append("There are more changes: --json lists them.")
    coverage = f"{percent(report.coverage)} of the past runs"
    section(
        report.summary,
        (f"Against {one_line(report.latest_release or 'the past runs')}", changes),
        ("Warning", report.warnings),
        ("Unexplained", f"{percent(report.unexplained_rate)} of runs" if report.unexplained_rate else None),
        ("With an outcome", None if report.coverage in (None, 1) else coverage),
        ("Already run", f"{report.candidate_runs:,} runs of this config" if report.candidate_runs else None),
        ("Smoke test", [f"{each.task}: {each.reason}" for each in report.smoke_test]),
        ("Note", report.notes),
    )
    rows = (
        (percent(r.expected_rate), " to ".join(map(percent, r.interval)), r.pattern_id, _risk_title(r))
        for r in report.risks
    )
    table([">Expect", ">90% interval", "Pattern", "~Title"], rows, gap=True, limit=_MOST_ROWS)
    for rank, one in enumerate(report.risks):
        if rank < in_full or one.undone_fix:
            section(
                _risk_title(one),
                ("Why", one.reasons),
                ("What helped", one.fix and describe_fix(one.fix)),
                ("Held elsewhere", [describe_related(offer) for offer in one.related_fixes]),
                ("Example runs", ", ".join(one.example_runs)),
                gap=True,
            )


def _risk_title(risk: Risk) -> str:
    shared = f" (shared by {risk.shared_by})" * bool(risk.shared_by)
    return f"{'UNDOES A FIX: ' * bool(risk.undone_fix)}{risk.title}{shared}{' (muted)' * risk.muted}"
