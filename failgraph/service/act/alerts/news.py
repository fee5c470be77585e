"""Find what an agent's tallies show that has not been announced. Reads no run, and writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import get_args

from failgraph.graph_schema import counted, now, stable_id
from failgraph.graph_schema.nodes import AlertItem, DayTally, NewsKind, Pattern, RunCounter, Tally, Watch
from failgraph.memory.patterns import patterns_of_causes
from failgraph.releases import Finding, GateReport, check_release, check_traffic, list_fixes
from failgraph.service.settings import Settings
from failgraph.storage import Reader

MOST_ITEMS = 10
EPISODE = timedelta(days=3)
"""A return or a spike is news again only after it has not shown for this long."""

_MOST_RELEASES = 5
_KINDS: dict[str, NewsKind] = {
    "regressed": "pattern.returned",
    "spiked": "pattern.spiked",
    "new": "pattern.spiked",
}


def urgency(kind: NewsKind | None) -> int:
    """The most urgent is 0."""
    return (*get_args(NewsKind), None).index(kind)


def digests_of(tallies: Sequence[Tally]) -> dict[str, str]:
    counts = defaultdict(list)
    for tally in tallies:
        causes = {cause_id: count.runs for cause_id, count in tally.causes.items()}
        counts[tally.release or ""].append([tally.id, tally.runs, tally.passed, tally.pending, causes])
    return {release: stable_id("counts", sorted(each, key=str)) for release, each in counts.items()}


def find_news(tx: Reader, watch: Watch, tallies: Sequence[Tally], settings: Settings) -> list[AlertItem]:
    """The most urgent first, one a pattern. `watch` is brought up to date, for the caller to save."""
    items = list(_new_patterns(tx, watch, tallies))
    counts = digests_of(tallies)
    changed = [
        (tally.release, tally.environment)
        for tally in sorted(tallies, key=lambda tally: tally.last_seen, reverse=True)
        if tally.release and counts[tally.release] != watch.counts.get(tally.release)
    ]
    watch.counts = counts
    watch.ongoing = {key: seen for key, seen in watch.ongoing.items() if now() - seen < EPISODE}
    for release, environment in list(dict.fromkeys(changed))[:_MOST_RELEASES]:
        report = check_release(
            tx,
            watch.team,
            watch.agent,
            release,
            environment=environment,
            min_runs=settings.min_runs,
            max_cost_increase=settings.max_cost_increase,
        )
        items += _from_gate(watch, report)
    for report in check_traffic(tx, watch.team, watch.agent, min_runs=settings.min_runs):
        for finding in report.findings:
            items += _rise(watch, finding, None, report.environment) if finding.blocking else []
    if any(item.pattern_id and item.kind != "pattern.new" for item in items):
        # A pattern that rose says more than the overall rate that it lifted.
        items = [item for item in items if item.pattern_id or item.kind == "gate.failed"]
    by_subject: dict[object, AlertItem] = {}
    for item in items:
        by_subject.setdefault(item.pattern_id or (item.kind, item.title), item)
    return sorted(by_subject.values(), key=lambda item: urgency(item.kind))


def _new_patterns(tx: Reader, watch: Watch, tallies: Sequence[Tally]) -> Iterator[AlertItem]:
    """By root cause, so that neither a merge nor a split makes an old failure new."""
    known = set(watch.causes)
    runs = _runs_by_cause(tallies)
    if known.issuperset(runs):
        return
    patterns = patterns_of_causes(tx, known.union(runs))
    watch.causes = sorted(patterns)
    old = {patterns[cause_id].id for cause_id in known & patterns.keys()}
    first_release = {
        patterns[cause_id].id: tally.release
        for tally in sorted(tallies, key=lambda tally: tally.last_seen, reverse=True)
        for cause_id in tally.causes.keys() & patterns.keys()
    }
    for pattern, count in _by_pattern(runs, patterns):
        if pattern.id not in old:
            release = first_release[pattern.id]
            detail = f"{pattern.category.label}, in {counted(count, 'run')}"
            detail += f", first in {release}" * bool(release)
            yield AlertItem(
                kind="pattern.new",
                pattern_id=pattern.id,
                title=pattern.title,
                release=release,
                detail=f"{detail}.",
            )


def _from_gate(watch: Watch, report: GateReport) -> Iterator[AlertItem]:
    environment = report.environment

    def is_unreported(*parts: object) -> bool:
        key = stable_id("found", report.release, environment, *parts)
        if unreported := key not in watch.reported:
            watch.reported.append(key)
        return unreported

    blocking = [finding for finding in report.findings if finding.blocking]
    if report.verdict == "fail" and is_unreported():
        title = f"Release {report.release}" + f" in {environment}" * bool(environment)
        detail = f"{report.summary} {'; '.join(finding.title for finding in blocking[:3])}"
        yield AlertItem(kind="gate.failed", title=title, release=report.release, detail=detail.strip())
    for finding in blocking:
        if is_unreported(finding.kind, finding.pattern_id):
            yield from _rise(watch, finding, report.release, environment)


def _rise(
    watch: Watch, finding: Finding, release: str | None, environment: str | None
) -> Iterator[AlertItem]:
    if kind := _KINDS.get(finding.kind):
        key = stable_id("rise", kind, finding.pattern_id, environment)
        is_news, watch.ongoing[key] = key not in watch.ongoing, now()
        if is_news:
            detail = f"In {environment}: " * bool(environment) + finding.explanation
            detail += f" What fixed it before: {finding.fix.description}" if finding.fix else ""
            yield AlertItem(
                kind=kind, pattern_id=finding.pattern_id, title=finding.title, release=release, detail=detail
            )


def headline_of(agent: str, items: Sequence[AlertItem]) -> str:
    kinds = Counter(item.kind for item in items)
    failed = [item.release or "" for item in items if item.kind == "gate.failed"]
    parts = {
        "gate.failed": f"the gate fails for {', '.join(dict.fromkeys(failed))}",
        "pattern.returned": f"{counted(kinds['pattern.returned'], 'failure')} came back",
        "pattern.spiked": counted(kinds["pattern.spiked"], "spike"),
        "pattern.new": counted(kinds["pattern.new"], "new pattern"),
    }
    return f"{agent}: {', '.join(text for kind, text in parts.items() if kind in kinds)}"


def sum_up_week(tx: Reader, team: str, agent: str, monday: date) -> tuple[str, list[AlertItem]] | None:
    """A headline and the commonest patterns. None when neither that week nor the one before had runs."""
    days = [(monday + timedelta(days=offset)).isoformat() for offset in range(-7, 7)]
    tallies = tx.find(DayTally, team=team, agent=agent, day=days)
    if not any(tally.runs for tally in tallies):
        return None
    week, before = ([tally for tally in tallies if tally.day in part] for part in (days[7:], days[:7]))
    patterns = patterns_of_causes(tx, _runs_by_cause(tallies))
    earlier = {pattern.id: count for pattern, count in _by_pattern(_runs_by_cause(before), patterns)}
    ranked = _by_pattern(_runs_by_cause(week), patterns)
    fixes = list_fixes(tx, team, agent=agent, pattern_ids=[pattern.id for pattern, _ in ranked[:MOST_ITEMS]])
    items = []
    for pattern, count in ranked:
        detail = f"In {counted(count, 'run')}, after {earlier.get(pattern.id, 0):,} the week before."
        if fix := next((fix for fix in fixes if fix.pattern_id == pattern.id), None):
            detail += f" The fix in {fix.release}: {fix.state.replace('_', ' ')}."
        items.append(AlertItem(pattern_id=pattern.id, title=pattern.title, detail=detail))
    return f"{agent}, week of {monday}: {_totals(week)}. The week before: {_totals(before)}.", items


def _totals(tallies: Sequence[DayTally]) -> str:
    runs, passed = sum(tally.runs for tally in tallies), sum(tally.passed for tally in tallies)
    inferred = sum(tally.inferred for tally in tallies)
    failed = sum(tally.failed for tally in tallies) - inferred
    if passed + failed == runs:
        return f"{failed:,} of {counted(runs, 'run')} failed" if runs else "no runs"
    return (
        f"of {counted(runs, 'run')}, {failed:,} failed and {runs - passed - failed:,} have no outcome "
        f"({inferred:,} of those look failed)"
    )


def _runs_by_cause(tallies: Sequence[RunCounter]) -> Counter[str]:
    runs: Counter[str] = Counter()
    for tally in tallies:
        runs.update({cause_id: count.runs for cause_id, count in tally.causes.items()})
    return +runs


def _by_pattern(runs: Counter[str], patterns: dict[str, Pattern]) -> list[tuple[Pattern, int]]:
    """The commonest first, without those that are muted."""
    by_id = {pattern.id: pattern for pattern in patterns.values() if not pattern.muted}
    totals: Counter[str] = Counter()
    for cause_id in runs.keys() & patterns.keys():
        totals[patterns[cause_id].id] += runs[cause_id]
    return [(by_id[pattern_id], count) for pattern_id, count in totals.most_common() if pattern_id in by_id]
