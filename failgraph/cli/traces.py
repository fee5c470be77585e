"""The commands that read trace files."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from typer import Option

from failgraph.cli.commands import app, service, settings, show, wants_json
from failgraph.cli.options import AgentOverride, Files, Format, Map, OutcomeOverride
from failgraph.cli.releases import describe_fix, describe_related
from failgraph.cli.runs import detection_facts
from failgraph.cli.terminal import (
    Exit,
    facts,
    progress,
    report_errors,
    say,
    section,
    table,
    warn,
    write,
)
from failgraph.graph_schema import InvalidInput, Rejection, Run, counted, one_line, percent
from failgraph.graph_schema.verdicts import CERTAINTY_LABELS

if TYPE_CHECKING:
    from failgraph.service.ingest.sources import PerRun
    from failgraph.service.investigate.inspection import Audits
    from failgraph.service.investigate.run_views import IngestResult
    from failgraph.service.investigate.triage import Match, Triage, TriageResult
    from failgraph.traces.overview import Overview

P = TypeVar("P", bound="PerRun")


_BATCH = 10_000
"""Enough runs for one ingest to keep every core busy. Their answers are held until it ends."""

_MOST_PATTERNS = 10
_MOST_NOTES = _MOST_NAMES = 10
_WORTH_SHOWING = 0.05


@app.command(writes=True)
def ingest(
    files: Files = None,
    format: Format = None,
    paths: Map = None,
    agent: AgentOverride = None,
    release: Annotated[str | None, Option(help="The release, over the file's own.")] = None,
    outcome: OutcomeOverride = None,
    candidate: Annotated[
        bool, Option("--candidate", help="The release has not shipped, as in a pull request.")
    ] = False,
    replace: Annotated[bool, Option("--replace", help="First remove the candidate's earlier runs.")] = False,
    wait: Annotated[bool, Option(help="Diagnose now, or leave that to a running server.")] = True,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what is understood, and store nothing.")] = False,
) -> Exit:
    """Store runs, and diagnose and remember the failed ones."""
    if dry_run:
        from failgraph.diagnosis.reading import prompt_tokens
        from failgraph.traces.overview import overview_of

        read = _read(files, format, map=paths, agent=agent, release=release, outcome=outcome)
        overview = overview_of(read, join=settings().join_sessions, tokens=prompt_tokens)
        show(overview, show_dry_run)
        return report_errors(overview.errors)

    from failgraph.service.investigate.run_views import IngestResult

    everything, summary = IngestResult(), IngestSummary()
    items = summary.watch(_read(files, format, map=paths))
    with progress("Ingesting") as advance:
        for first in items:
            # A second batch would replace the first.
            batch = chain([first], items if replace else islice(items, _BATCH - 1))
            result = service(create=True).ingest(
                batch,
                agent=agent,
                release=release,
                outcome=outcome,
                candidate=candidate,
                replace=replace,
                wait=wait,
                progress=advance,
            )
            summary.add(result)
            # Only JSON needs every run, and a large file should not have to fit in memory.
            everything.extend(result if wants_json() else IngestResult(errors=result.errors))
    show(everything, lambda _: summary.show())
    return report_errors(everything.errors)


@app.command()
def triage(
    files: Files = None,
    text: Annotated[str | None, Option(help="An error message or a description, in place of a file.")] = None,
    partial: Annotated[bool, Option("--partial", help="The runs are still going.")] = False,
    read: Annotated[bool, Option("--read", help="Have the LLM read the unknown runs.")] = False,
    format: Format = None,
    paths: Map = None,
    agent: AgentOverride = None,
) -> Exit:
    """Have we seen this failure, why did it happen, and what fixed it?"""
    if text is not None and files:
        raise InvalidInput("give files or --text, not both")
    if text is None:
        result = each_run(
            files,
            format,
            "Triaging",
            lambda runs: service().triage(runs, agent=agent, partial=partial, read=read),
            paths,
        )
    else:
        result = service().triage_text(text)
    show(result, show_triage)
    return report_errors(result.errors)


@app.command()
def diagnose(
    files: Files = None,
    output: Annotated[Literal["text", "markdown", "json"], Option(case_sensitive=False)] = "text",
    format: Format = None,
    paths: Map = None,
    agent: AgentOverride = None,
    outcome: OutcomeOverride = None,
) -> Exit:
    """Find the step where each run went wrong. Stores nothing."""
    from failgraph.diagnosis import render_markdown, render_text

    result = each_run(
        files,
        format,
        "Diagnosing",
        lambda runs: service().diagnose(runs, agent=agent, outcome=outcome),
        paths,
    )
    render = render_markdown if output == "markdown" else render_text
    text = "\n".join(render(report).rstrip() + "\n" for report in result.reports)
    show(result, lambda _: write(text), output)
    return report_errors(result.errors)


@app.command()
def audit(
    files: Files = None,
    min_score: Annotated[float, Option(min=0, max=1, help="Exit with 1 when a run scores less.")] = 1.0,
    read: Annotated[bool, Option("--read", help="Have the LLM apply the checks that are in words.")] = False,
    format: Format = None,
    paths: Map = None,
    agent: AgentOverride = None,
) -> Exit:
    """List the checks that each run broke, whatever its outcome. Stores nothing."""
    result = each_run(
        files, format, "Auditing", lambda runs: service().audit(runs, agent=agent, read=read), paths
    )
    show(result, lambda audits: show_audits(audits, min_score))
    passed = all(audited.score >= min_score for audited in result.audits)
    return report_errors(result.errors) or (Exit.OK if passed else Exit.FAILED)


def _read(files: list[Path] | None, format: str | None, **overrides: Any) -> Iterator[Run | Rejection]:
    from failgraph.service.ingest.sources import read_traces

    if not files and sys.stdin.isatty():
        raise InvalidInput("name a trace file or folder, or pipe one in")
    sources = [sys.stdin.buffer if str(file) == "-" else file for file in files or [Path("-")]]
    return read_traces(sources, format=format, **overrides)


def each_run(
    files: list[Path] | None,
    format: str | None,
    action: str,
    work: Callable[[Iterator[Run | Rejection]], P],
    paths: list[str] | None = None,
) -> P:
    with progress(action) as advance:

        def counted() -> Iterator[Run | Rejection]:
            for item in _read(files, format, map=paths):
                yield item
                advance(isinstance(item, Run))

        return work(counted())


class IngestSummary:
    """Counts, so that it stays small however many runs pass through."""

    def __init__(self) -> None:
        from failgraph.traces.overview import Overview

        self._counts: Counter[str] = Counter()
        self._patterns: Counter[str] = Counter()
        self._titles: dict[str, str | None] = {}
        self._overview = Overview()
        self._llm_error = ""

    def watch(self, sent: Iterable[Run | Rejection]) -> Iterator[Run | Rejection]:
        """Notes what is read, as it passes. Without this the summary has only what became of the runs."""
        for item in sent:
            if isinstance(item, Run):
                self._overview.add(item)
            yield item

    def add(self, result: IngestResult) -> None:
        for run in result.runs:
            self._counts.update(["runs", run.status, "inferred" if run.inferred_failure else run.outcome])
            self._counts.update(pending=run.pending, unread=run.waits_for_reading)
            self._overview.count(run.agent, run.release, run.outcome)
            if (diagnosis := run.diagnosis) is None:
                continue
            self._counts.update(unexplained=not diagnosis.pattern_id, llm_failed=bool(diagnosis.llm_error))
            self._llm_error = diagnosis.llm_error or self._llm_error
            if diagnosis.pattern_id:
                self._patterns[diagnosis.pattern_id] += 1
                self._titles[diagnosis.pattern_id] = diagnosis.pattern_title

    def show(self) -> None:
        counts = self._counts
        if not counts["runs"]:
            return
        statuses = self._listed(created="new", updated="updated", unchanged="already stored")
        outcomes = self._listed(
            success="passed", failure="failed", inferred="inferred to have failed", unknown="with no outcome"
        )
        say(f"Read {counted(counts['runs'], 'run')}: {statuses}. Of these, {outcomes}.")
        if self._overview.formats:
            _show_understood(self._overview)
        rows = ((runs, found, self._titles[found]) for found, runs in self._patterns.most_common())
        table([">Runs", "Pattern", "~Title"], rows, gap=True, limit=_MOST_PATTERNS)
        if self._patterns:
            say()
        for count, advice in (
            ("unexplained", "failed with no evidence of a cause: `failgraph runs --unexplained`."),
            ("unread", "left to be read by an LLM: `failgraph read --dry-run`."),
            ("pending", "left for a server, or `failgraph rediagnose`, to diagnose."),
        ):
            if counts[count]:
                say(f"{counted(counts[count], 'run')} {advice}")
        if counts["llm_failed"]:
            warn(f"The LLM could not read {counted(counts['llm_failed'], 'run')} ({self._llm_error}).")
            warn("The checks' verdicts were kept. `failgraph rediagnose` tries again.")
        if self._overview.formats:
            _show_advice(self._overview)

    def _listed(self, **words: str) -> str:
        return ", ".join(f"{self._counts[key]:,} {word}" for key, word in words.items() if self._counts[key])


def show_dry_run(overview: Overview) -> None:
    say(f"Read {counted(overview.runs, 'run')}, and stored nothing.")
    if overview.runs:
        _show_understood(overview)
        if overview.to_read:
            runs, tokens = counted(overview.to_read, "run"), overview.reading_tokens
            say(f"An LLM would read at most {runs}, with about {tokens:,} prompt tokens.")
        _show_advice(overview)


def _show_understood(overview: Overview) -> None:
    passed, failed = overview.outcomes["success"], overview.outcomes["failure"]
    known = percent((passed + failed) / overview.runs)
    unreleased = overview.runs - overview.releases.total()
    read = overview.formats.total()
    have = (f"{part} {percent(runs / read)}" for part, runs in overview.have.most_common() if part != "calls")
    facts(
        ("Format", _most_common(overview.formats)),
        ("Agent", _most_common(overview.agents)),
        ("Release", _most_common(overview.releases + Counter(none=unreleased))),
        ("Outcomes", f"{known} of runs: {passed:,} passed, {failed:,} failed"),
        ("Steps", _most_common(overview.steps)),
        ("Also has", ", ".join(have)),
        ("Incomplete", overview.incomplete or None),
        ("Dropped", _most_common(overview.dropped)),
    )


def _most_common(counts: Counter[str]) -> str:
    names = [f"{name} ({number:,})" for name, number in counts.most_common(_MOST_NAMES)]
    return ", ".join(names) + f", and {len(counts) - len(names):,} more" * (len(counts) > len(names))


def _show_advice(overview: Overview) -> None:
    for note, runs in overview.notes.most_common(_MOST_NOTES):
        warn(f"note ({counted(runs, 'run')}): {note}")
    if overview.advice:
        say(f"Send next: {overview.advice}")


def show_triage(triage: Triage) -> None:
    for result in triage.results:
        _show_result(result, alone=len(triage.results) == 1)
        say()
    if len(triage.results) > 1:
        known = sum(result.known for result in triage.results)
        say(f"{known:,} of {counted(len(triage.results), 'run')} match a known failure.")


def _show_result(result: TriageResult, *, alone: bool) -> None:
    name = f"{result.external_id} ({result.place})" if result.external_id else result.place
    near = [
        f"{percent(match.confidence)} {match.pattern_id} {match.title}"
        for match in result.matches[result.known :]
        if match.confidence >= _WORTH_SHOWING
    ]
    score = detection_facts(result.failure_probability, result.detection)
    if result.known:
        best = result.matches[0]
        heading = f"{name}: known, {percent(best.confidence)} sure. {best.title}"
        section(heading, *_match_facts(best), ("Also near", near), *score)
    else:
        finding = result.finding
        evidence = finding and f"Step {finding.step}: " * bool(finding.step) + finding.root_cause
        section(f"{name}: not a known failure.", ("Evidence", evidence), ("Nearest", near), *score)
    for note in result.notes if alone else ():
        warn(f"note: {note}")


def _match_facts(match: Match) -> list[tuple[str, object]]:
    releases = " to ".join(dict.fromkeys(filter(None, (match.first_release, match.last_release))))
    seen = f"{counted(match.runs, 'run')} of {', '.join(match.agents)}" + f", in {releases}" * bool(releases)
    return [
        ("Pattern", f"{match.pattern_id} ({match.category.label.lower()}{', muted' * match.muted})"),
        (CERTAINTY_LABELS[match.certainty], match.root_cause),
        ("Step", match.step),
        ("Seen", f"by team {match.shared_by}" if match.shared_by else seen),
        ("Why", match.reasons),
        ("Fixes", [describe_fix(fix) for fix in match.fixes] or "none recorded"),
        ("Held elsewhere", [describe_related(offer) for offer in match.related_fixes]),
        ("Try", None if match.fixes else match.suggested_fix),
    ]


def show_audits(result: Audits, min_score: float) -> None:
    for audit in result.audits:
        scores = ", ".join(f"{kind} {percent(score)}" for kind, score in audit.scores.items())
        errors = f"; {counted(audit.errors, 'check')} ended in an error" * bool(audit.errors)
        name = one_line(audit.external_id or audit.place)
        say(f"{name}: {percent(audit.score)} ({scores or 'no check applied'}{errors})", "bold")
        if audit.violations:
            rows = ((found.step, found.constraint.id, found.detail) for found in audit.violations)
            table([">Step", "~Check", "~Violation"], rows)
            say()
    below = sum(audit.score < min_score for audit in result.audits)
    if result.audits:
        say(f"{below:,} of {counted(len(result.audits), 'run')} scored below {percent(min_score)}.")
