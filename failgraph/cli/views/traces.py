"""The answers to ingest, triage and audit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from failgraph.cli.terminal import facts, percent, say, table, warn
from failgraph.cli.views.detection import detection_facts
from failgraph.cli.views.releases import describe_fix, describe_related
from failgraph.graph_schema import Rejection, Run, counted, one_line

if TYPE_CHECKING:
    from failgraph.service.investigate.inspection import Audits
    from failgraph.service.investigate.run_views import IngestResult
    from failgraph.service.investigate.triage import Match, Triage, TriageResult
    from failgraph.traces.overview import Overview

_MOST_PATTERNS = 10
_MOST_NOTES = _MOST_NAMES = 10
_WORTH_SHOWING = 0.05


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
        if self._patterns:
            say()
            rows = self._patterns.most_common(_MOST_PATTERNS)
            table(
                [">Runs", "Pattern", "~Title"], ((runs, found, self._titles[found]) for found, runs in rows)
            )
            say()
        if len(self._patterns) > _MOST_PATTERNS:
            say(f"And {counted(len(self._patterns) - _MOST_PATTERNS, 'more pattern')}: `failgraph patterns`.")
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
    unreleased = overview.runs - overview.releases.total()
    read = overview.formats.total()
    have = (f"{part} {percent(runs / read)}" for part, runs in overview.have.most_common() if part != "calls")
    facts(
        ("Format", _most_common(overview.formats)),
        ("Agent", _most_common(overview.agents)),
        ("Release", _most_common(overview.releases + Counter(none=unreleased))),
        (
            "Outcomes",
            f"{percent((passed + failed) / overview.runs)} of runs: {passed:,} passed, {failed:,} failed",
        ),
        ("Steps", _most_common(overview.steps)),
        ("Also has", ", ".join(have)),
        ("Incomplete", f"{overview.incomplete:,}" * bool(overview.incomplete)),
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
    name = one_line(f"{result.external_id} ({result.place})" if result.external_id else result.place)
    near = [
        f"{percent(match.confidence)} {match.pattern_id} {match.title}"
        for match in result.matches[result.known :]
        if match.confidence >= _WORTH_SHOWING
    ]
    if result.known:
        best = result.matches[0]
        say(f"{name}: known, {percent(best.confidence)} sure. {one_line(best.title)}", "bold")
        facts(*_match_facts(best), ("Also near", near))
    else:
        say(f"{name}: not a known failure.", "bold")
        finding = result.finding
        evidence = finding and f"Step {finding.step}: " * bool(finding.step) + finding.root_cause
        facts(("Evidence", evidence), ("Nearest", near))
    facts(*detection_facts(result.failure_probability, result.detection))
    for note in result.notes if alone else ():
        warn(f"note: {note}")


def _match_facts(match: Match) -> list[tuple[str, object]]:
    releases = " to ".join(dict.fromkeys(filter(None, (match.first_release, match.last_release))))
    seen = f"{counted(match.runs, 'run')} of {', '.join(match.agents)}" + f", in {releases}" * bool(releases)
    return [
        ("Pattern", f"{match.pattern_id} ({match.category.label.lower()}{', muted' * match.muted})"),
        ("Root cause", match.root_cause),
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
        say(f"{name}: {percent(audit.score)} ({scores or 'no rule applied'}{errors})", "bold")
        if audit.violations:
            rows = ((found.step, found.constraint.id, found.detail) for found in audit.violations)
            table([">Step", "~Constraint", "~Violation"], rows)
            say()
    below = sum(audit.score < min_score for audit in result.audits)
    if result.audits:
        say(f"{below:,} of {counted(len(result.audits), 'run')} scored below {percent(min_score)}.")
