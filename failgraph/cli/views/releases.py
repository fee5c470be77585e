"""Fixes, the gate, comparisons, trends and risk."""

from __future__ import annotations

from typing import TYPE_CHECKING

from failgraph.cli.terminal import facts, percent, say, table
from failgraph.graph_schema import one_line
from failgraph.graph_schema.plain_text import short_names

if TYPE_CHECKING:
    from failgraph.releases import Fix, Rate, RelatedFix
    from failgraph.releases.comparison import Comparison
    from failgraph.releases.report import Finding, GateReport
    from failgraph.releases.risk.report import Risk, RiskReport
    from failgraph.releases.trends import Overview, Trends
    from failgraph.service.ship.releases import Ledger, ReleaseList

_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "insufficient_data": "bold yellow"}
_TREND_RELEASES = 10
_MOST_CHANGES = 12
_MOST_ROWS = 12


def describe_fix(fix: Fix) -> str:
    return f"{fix.release}, {_words(fix.state)}: {fix.description}" + f" ({fix.link})" * bool(fix.link)


def describe_related(offer: RelatedFix) -> str:
    from failgraph.graph_schema.paths import describe_path

    fix = offer.fix
    return f"{fix.description} ({fix.agent} {fix.release}), by way of {describe_path(offer.path[:-1])}"


def _words(name: str) -> str:
    return name.replace("_", " ")


def _in_full(rate: Rate | None) -> str | None:
    return rate.in_full() if rate else None


def _coverage(rate: Rate | None) -> str:
    return percent(rate.coverage if rate else None)


def show_fix(fix: Fix) -> None:
    say(f"{fix.id}: {_words(fix.state)}", "bold")
    facts(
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
        say(f"Looks like a fix: {one_line(guess.agent)} {one_line(guess.release)}", "bold")
        facts(
            ("Pattern", f"{guess.pattern_id} {guess.pattern_title}"),
            ("Before", _in_full(guess.before)),
            ("After", _in_full(guess.after)),
            ("Changed", guess.changes.summary()),
        )


def show_gate(report: GateReport) -> None:
    heading = f"{_words(report.verdict).upper()}: {report.subject}. {report.summary}"
    say(one_line(heading), _VERDICT_STYLES[report.verdict])
    facts(
        ("Difference", report.difference and str(report.difference)),
        ("Failed", _in_full(report.failure_rate)),
        ("Before", _in_full(report.baseline_failure_rate)),
        ("Baseline", ", ".join(report.baseline_releases)),
        *(report.tasks.listed() if report.tasks else []),
        ("Changed", report.changes.summary() if report.changes else None),
        ("Note", report.notes),
    )
    if report.findings:
        say()
        shown = [f for place, f in enumerate(report.findings) if place < _MOST_ROWS or f.is_notable]
        rows = (
            (
                f.kind,
                "yes" if f.blocking else "muted" if f.muted else "no",
                *f.figures(),
                f.title,
            )
            for f in shown
        )
        table(["Finding", "Blocks", ">Now", ">Before", "~Pattern"], rows)
        _say_more(len(report.findings) - len(shown))
    for finding in report.findings:
        if finding.is_notable:
            _show_finding(finding)


def _say_more(rows: int) -> None:
    if rows > 0:
        say(f"And {rows:,} more, which --json lists.", "dim")


def _show_finding(finding: Finding) -> None:
    say()
    say(one_line(f"{finding.kind.capitalize()}: {finding.title}"), "bold")
    since = finding.changes_since
    facts(
        ("Pattern", finding.pattern_id),
        ("Why", finding.explanation),
        ("Earlier fix", finding.fix and describe_fix(finding.fix)),
        ("Changed since", None if since is None else since.summary() or "not the model, prompt or tools"),
    )


def show_comparison(found: Comparison) -> None:
    where = f" in {found.environment}" * bool(found.environment)
    say(one_line(f"{found.agent} {found.base} → {found.release}{where}"), "bold")
    changes = found.changes
    facts(
        ("Failure rate", f"{found.verdict}: {found.difference}" if found.difference else None),
        ("Before", _in_full(found.base_failure_rate)),
        ("After", _in_full(found.failure_rate)),
        ("Changed", changes.model_copy(update={"prompt_added": [], "prompt_removed": []}).summary()),
        (
            "Prompt",
            [
                *(f"- {line}" for line in changes.prompt_removed),
                *(f"+ {line}" for line in changes.prompt_added),
            ],
        ),
        ("Costs", list(map(str, found.costs))),
        ("Shared tasks", f"{found.tasks.shared:,}" if found.tasks.shared else None),
        *found.tasks.listed(),
        ("Note", found.notes),
    )
    if found.patterns:
        say()
        rows = ((_words(p.change), p.before, p.after, p.pattern_id, p.title) for p in found.patterns)
        table(["Change", ">Before", ">After", "Pattern", "~Title"], rows)
    if found.tasks.pairs:
        say()
        pairs = (
            (
                "broke" if pair.task in found.tasks.broke else "mended",
                pair.task,
                pair.base_run,
                pair.release_run,
            )
            for pair in found.tasks.pairs
        )
        table(["Change", "~Task", "Run before", "Run after"], pairs)


def show_overview(found: Overview) -> None:
    if found.total is None:
        say("There are no such runs.")
        return
    say(one_line(f"{found.agent} since {found.total.start}: {found.total.failure_rate.in_full()}"), "bold")
    rows = (
        (
            day.start,
            day.runs,
            percent(day.failure_rate.coverage),
            day.confirmed,
            day.inferred,
            percent(day.failure_rate.estimate),
            " to ".join(map(percent, day.failure_rate.interval)),
        )
        for day in found.days
    )
    table(
        ["Day", ">Runs", ">With outcome", ">Confirmed", ">Inferred", ">Failure rate", ">90% interval"], rows
    )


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
            "*" * (release.name in pattern.fixed_in)
            + (
                percent(rate)
                if rate
                else f"{runs}x"
                if runs
                else "?"
                if rate is None and release.runs
                else "·"
            )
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
            ", ".join(r.models),
            r.changes.summary() if r.changes else "",
        )
        for r in listed.releases
    )
    table(["Release", ">Runs", ">With outcome", ">Failed", "~Model", "~Changed"], rows)


def show_risks(report: RiskReport, in_full: int = 3) -> None:
    say(one_line(report.summary), "bold")
    changes = list(map(str, report.impacts[:_MOST_CHANGES]))
    if len(report.impacts) > _MOST_CHANGES:
        changes.append("There are more changes: --json lists them.")
    facts(
        (f"Against {one_line(report.latest_release or 'the past runs')}", changes),
        ("Warning", report.warnings),
        ("Unexplained", f"{percent(report.unexplained_rate)} of runs" if report.unexplained_rate else None),
        (
            "With an outcome",
            f"{percent(report.coverage)} of the past runs" if report.coverage not in (None, 1) else None,
        ),
        ("Already run", f"{report.candidate_runs:,} runs of this config" if report.candidate_runs else None),
        ("Smoke test", [f"{each.task}: {each.reason}" for each in report.smoke_test]),
        ("Note", report.notes),
    )
    if report.risks:
        say()
        rows = (
            (percent(r.expected_rate), " to ".join(map(percent, r.interval)), r.pattern_id, _risk_title(r))
            for r in report.risks[:_MOST_ROWS]
        )
        table([">Expect", ">90% interval", "Pattern", "~Title"], rows)
        _say_more(len(report.risks) - _MOST_ROWS)
    for rank, risk in enumerate(report.risks):
        if rank < in_full or risk.undone_fix:
            say()
            say(one_line(_risk_title(risk)), "bold")
            facts(
                ("Why", risk.reasons),
                ("What helped", risk.fix and describe_fix(risk.fix)),
                ("Held elsewhere", [describe_related(offer) for offer in risk.related_fixes]),
                ("Example runs", ", ".join(risk.example_runs)),
            )


def _risk_title(risk: Risk) -> str:
    shared = f" (shared by {risk.shared_by})" * bool(risk.shared_by)
    return f"{'UNDOES A FIX: ' * bool(risk.undone_fix)}{risk.title}{shared}{' (muted)' * risk.muted}"
