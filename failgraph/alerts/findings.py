"""Find what an agent's counts show that has not been announced. It reads no run, and writes nothing.

The counts are looked at again and again as runs arrive, so every test here is the anytime-valid one.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import get_args

from failgraph.graph_schema import counted, now, percent, stable_id
from failgraph.releases import list_fixes
from failgraph.releases.counts import RECENT_RELEASES, Counts, pooled
from failgraph.releases.gate import PATTERNS_LEVEL, Gate
from failgraph.releases.history import History
from failgraph.releases.queries import Activity, count_matches, read_days, read_history
from failgraph.releases.report import Finding, check_release, report_on
from failgraph.statistics import Share, anytime
from failgraph.storage import Reader
from failgraph.storage.models import AlertItem, AlertKind, AnswerNode, MonitorNode, RunNode, Watch

MOST_ITEMS = 10
EPISODE = timedelta(days=3)
"""A return or a spike is announced again only after it has not shown for this long."""
TRAFFIC_DAYS, TRAFFIC_WEEKS = 2, 4

_MOST_RELEASES = 5
_KINDS: dict[str, AlertKind] = {
    "regressed": "pattern.returned",
    "spiked": "pattern.spiked",
    "new": "pattern.spiked",
}


@dataclass
class Scan:
    """One look at an agent. A source notes in `watch` what it has announced, and the caller saves that."""

    tx: Reader
    watch: Watch
    activity: Mapping[str, Activity]

    @cached_property
    def history(self) -> History:
        return read_history(self.tx, self.watch.team, self.watch.agent, tasks_of=None)

    def is_unreported(self, *subject: object) -> bool:
        """True only the first time that it is asked of a subject."""
        key = stable_id("found", *subject)
        if unreported := key not in self.watch.reported:
            self.watch.reported.append(key)
        return unreported

    def begins_episode(self, *subject: object) -> bool:
        key = stable_id("rise", *subject)
        begins, self.watch.ongoing[key] = key not in self.watch.ongoing, now()
        return begins


def _new_patterns(scan: Scan) -> Iterator[AlertItem]:
    """By root cause, so that neither a merge nor a split makes an old failure new."""
    known, runs = (
        set(scan.watch.causes),
        sum((each.causes for each in scan.activity.values()), Counter[str]()),
    )
    found = []
    for name, causes in scan.history.causes.items():
        ids = {cause.id for cause in causes}
        if (
            ids.isdisjoint(known)
            and (count := sum(runs[each] for each in ids))
            and name not in scan.history.muted
        ):
            first = [release for release, each in scan.activity.items() if not ids.isdisjoint(each.causes)][
                -1
            ]
            found.append((count, name, first))
    scan.watch.causes = sorted(known.union(runs))
    for count, name, release in sorted(found, reverse=True):
        pattern = scan.history.patterns[name]
        kind = pattern.category.label if pattern.votes.certainty == "explained" else "Cause unknown"
        detail = f"{kind}, in {counted(count, 'run')}" + f", first in {release}" * bool(release)
        yield AlertItem(
            kind="pattern.new",
            pattern_id=name,
            title=pattern.title,
            release=release or None,
            detail=f"{detail}.",
        )


def _failed_gates(scan: Scan) -> Iterator[AlertItem]:
    changed = [
        name for name, each in scan.activity.items() if name and each.digest != scan.watch.counts.get(name)
    ]
    for release in changed[:_MOST_RELEASES]:
        for environment in scan.history.releases.get(release, {}):
            report = check_release(scan.history, release, environment=environment, test=anytime)
            blocking, subject = (
                [each for each in report.findings if each.blocking],
                (release, report.environment),
            )
            if blocking and scan.is_unreported(*subject):
                title = f"Release {release}" + f" in {environment}" * bool(environment)
                detail = f"{report.summary} {'; '.join(finding.title for finding in blocking[:3])}"
                yield AlertItem(kind="gate.failed", title=title, release=release, detail=detail)
            for finding in blocking:
                if scan.is_unreported(*subject, finding.kind, finding.pattern_id):
                    yield from _rise(scan, finding, *subject)


def _live_traffic(scan: Scan) -> Iterator[AlertItem]:
    """For each environment, the last two days against the weeks before, whatever their releases."""
    first = now().date() - timedelta(days=TRAFFIC_DAYS - 1)
    starts = [first - timedelta(weeks=weeks) for weeks in range(TRAFFIC_WEEKS, -1, -1)]
    days = read_days(scan.tx, scan.watch.team, scan.watch.agent, starts[0] - timedelta(days=1))
    for environment in sorted({name for parts in days.values() for name in parts}):
        periods: dict[date, list[Counts]] = {start: [] for start in starts}
        for day, parts in days.items():
            periods[max(start for start in starts if start <= day)].append(parts.get(environment, Counts()))
        *weeks, latest = (pooled(own, f"the week of {start}") for start, own in periods.items())
        weeks = [week for week in weeks if week.has_rates]
        gate = Gate(scan.history, latest, weeks, test=anytime, earlier=weeks, approved=weeks)
        for finding in report_on(gate, environment).findings if gate.verdict == "fail" else []:
            yield from _rise(scan, finding, None, environment or None) if finding.blocking else []


def _rise(scan: Scan, finding: Finding, release: str | None, environment: str | None) -> Iterator[AlertItem]:
    if (kind := _KINDS.get(finding.kind)) and scan.begins_episode(kind, finding.pattern_id, environment):
        detail = f"In {environment}: " * bool(environment) + finding.explanation
        detail += f" What fixed it before: {finding.fix.description}" if finding.fix else ""
        yield AlertItem(
            kind=kind, pattern_id=finding.pattern_id, title=finding.title, release=release, detail=detail
        )


def _monitors(scan: Scan) -> Iterator[AlertItem]:
    for monitor in scan.tx.find(MonitorNode, team=scan.watch.team, agent=scan.watch.agent):
        if monitor.alert != "never":
            yield from (_first_matches if monitor.alert == "match" else _rises)(scan, monitor)


def _first_matches(scan: Scan, monitor: MonitorNode) -> Iterator[AlertItem]:
    """Once for each release, among the runs that came after the monitor."""
    shares = count_matches(scan.tx, monitor, RunNode.release, RunNode.received_at > monitor.created_at)
    for (release, is_new), share in shares.items():
        is_shipped = (release or "") in scan.activity
        if is_new and share.cases and is_shipped and scan.is_unreported(monitor.id, release):
            detail = f"Matched {counted(int(share.cases), 'run')}" + f" of {release}" * bool(release) + "."
            yield AlertItem(
                kind="monitor.matched",
                monitor_id=monitor.id,
                title=monitor.name,
                release=release,
                detail=detail,
            )


def _rises(scan: Scan, monitor: MonitorNode) -> Iterator[AlertItem]:
    """The last two days against the weeks before, and the newest release against those before it."""
    shares = count_matches(scan.tx, monitor, RunNode.release, AnswerNode.day)
    cells = [(release, date.fromisoformat(day), share) for (release, day), share in shares.items()]
    cells = [cell for cell in cells if (cell[0] or "") in scan.activity]
    first = now().date() - timedelta(days=TRAFFIC_DAYS - 1)
    start = first - timedelta(weeks=TRAFFIC_WEEKS)
    *earlier, newest = ["", *(name for name in scan.history.order if name in scan.activity)][
        -RECENT_RELEASES - 1 :
    ]
    comparisons = {
        f"in {newest}": [
            _total(share for name, _, share in cells if name in side) for side in (earlier, [newest])
        ],
        "in the last two days": [
            _total(share for _, day, share in cells if since <= day < until)
            for since, until in ((start, first), (first, date.max))
        ],
    }
    for where, (before, after) in comparisons.items():
        if anytime(before, after) <= PATTERNS_LEVEL and scan.begins_episode(monitor.id):
            detail = f"Went from {percent(before.rate)} to {percent(after.rate)} {where}, beyond chance."
            yield AlertItem(kind="monitor.rose", monitor_id=monitor.id, title=monitor.name, detail=detail)


def _total(shares: Iterable[Share]) -> Share:
    return Share(*map(sum, zip(Share(0, 0), *shares, strict=True)))


SOURCES: list[Callable[[Scan], Iterator[AlertItem]]] = [
    _new_patterns,
    _failed_gates,
    _live_traffic,
    _monitors,
]
"""A new kind of alert is one more of these, with its phrase in `headline_of` and its label in `payloads`."""


def find_items(scan: Scan) -> list[AlertItem]:
    """The most urgent first, one a pattern."""
    watch = scan.watch
    watch.ongoing = {key: seen for key, seen in watch.ongoing.items() if now() - seen < EPISODE}
    items = [item for source in SOURCES for item in source(scan)]
    watch.counts = {release: each.digest for release, each in scan.activity.items()}
    if any(item.pattern_id and item.kind != "pattern.new" for item in items):
        # A pattern that rose says more than the overall rate that it lifted.
        items = [item for item in items if item.pattern_id or item.kind != "pattern.spiked"]
    by_subject: dict[object, AlertItem] = {}
    for item in items:
        by_subject.setdefault(item.pattern_id or (item.kind, item.title), item)
    return sorted(by_subject.values(), key=lambda item: urgency(item.kind))


def urgency(kind: AlertKind | None) -> int:
    """The most urgent is 0."""
    return (*get_args(AlertKind), None).index(kind)


def headline_of(agent: str, items: Sequence[AlertItem]) -> str:
    kinds = Counter(item.kind for item in items)
    failed = [item.release or "" for item in items if item.kind == "gate.failed"]
    parts = {
        "gate.failed": f"the gate fails for {', '.join(dict.fromkeys(failed))}",
        "pattern.returned": f"{counted(kinds['pattern.returned'], 'failure')} came back",
        "pattern.spiked": counted(kinds["pattern.spiked"], "spike"),
        "monitor.rose": f"{counted(kinds['monitor.rose'], 'monitor')} rose",
        "monitor.matched": f"{counted(kinds['monitor.matched'], 'monitor')} matched",
        "pattern.new": counted(kinds["pattern.new"], "new pattern"),
    }
    return f"{agent}: {', '.join(text for kind, text in parts.items() if kind in kinds)}"


def weekly_digest(scan: Scan, monday: date) -> tuple[str, list[AlertItem]] | None:
    """A headline and the commonest patterns. None when neither that week nor the one before had runs."""
    team, agent = scan.watch.team, scan.watch.agent
    days = read_days(scan.tx, team, agent, monday - timedelta(days=8))
    week, before = (
        pooled(
            counts
            for day, parts in days.items()
            if (day - monday).days // 7 == ago
            for counts in parts.values()
        )
        for ago in (0, -1)
    )
    if not (week.runs or before.runs):
        return None
    ranked = [name for name, _ in week.patterns.most_common() if name not in scan.history.muted]
    fixes = list_fixes(scan.tx, team, agent=agent, pattern_ids=ranked[:MOST_ITEMS])
    items = []
    for name in ranked:
        detail = f"In {counted(week.patterns[name], 'run')}, after {before.patterns[name]:,} the week before."
        if fix := next((fix for fix in fixes if fix.pattern_id == name), None):
            detail += f" The fix in {fix.release}: {fix.state.replace('_', ' ')}."
        items.append(AlertItem(pattern_id=name, title=scan.history.patterns[name].title, detail=detail))
    return f"{agent}, week of {monday}: {_totals(week)}. The week before: {_totals(before)}.", items


def _totals(counts: Counts) -> str:
    runs = counted(counts.runs, "run")
    if not counts.unknown:
        return f"{counts.failed:,} of {runs} failed" if counts.runs else "no runs"
    unknown = f"{counts.unknown:,} have no outcome ({counts.inferred:,} of those look failed)"
    return f"of {runs}, {counts.failed:,} failed and {unknown}"
