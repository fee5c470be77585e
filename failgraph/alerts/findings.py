"""Find what an agent's counts show that has not been announced. It reads no run, and writes nothing.

The counts are looked at again and again as runs arrive, so every test here is the anytime-valid one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import NamedTuple, get_args

from failgraph.graph_schema import counted, now, percent, stable_id
from failgraph.releases import list_fixes
from failgraph.releases.counts import RECENT_RELEASES, Counts, pooled
from failgraph.releases.gate import PATTERNS_LEVEL, Gate
from failgraph.releases.history import History
from failgraph.releases.queries import count_matches, read_days, read_history
from failgraph.releases.report import Finding, check_release, report_on
from failgraph.statistics import Share, anytime, total
from failgraph.storage import Reader
from failgraph.storage.models import (
    AlertItem,
    AlertKind,
    AnswerNode,
    MonitorNode,
    Release,
    RunNode,
    Tally,
    Trigger,
    Watch,
)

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


class Activity(NamedTuple):
    """What it takes to tell that a release has new runs, outcomes, diagnoses or matches."""

    digest: str
    last_seen: datetime
    pending: int
    causes: Counter[str]


def read_activity(tx: Reader, team: str, agent: str) -> dict[str, Activity]:
    """By release, the latest first, without candidates. The runs with no release are under an empty name."""
    candidates = {node.name for node in tx.find(Release, team=team, agent=agent, candidate=True)}
    by_release = defaultdict(list)
    for tally in tx.find(Tally, team=team, agent=agent, order_by="last_seen", descending=True):
        if tally.release not in candidates:
            by_release[tally.release or ""].append(tally)
    found, monitors = {}, [(one.id, one.revision) for one in tx.find(MonitorNode, team=team, agent=agent)]
    for release, own in by_release.items():
        causes = Counter[str]()
        for tally in own:
            causes.update({name: seen.runs for name, seen in tally.causes.items()})
        totals = sorted((each.id, each.runs, each.passed, each.failed, each.pending) for each in own)
        digest = stable_id("counts", totals, sorted(causes.items()), *monitors)
        found[release] = Activity(digest, own[0].last_seen, sum(each.pending for each in own), causes)
    return found


@dataclass
class Scan:
    """One look at an agent. A source notes in `watch` what it has announced, and the caller saves that."""

    tx: Reader
    watch: Watch
    activity: Mapping[str, Activity]

    @cached_property
    def history(self) -> History:
        return read_history(self.tx, self.watch.team, self.watch.agent, tasks_of=None)

    def monitors(self, alert: Trigger) -> list[MonitorNode]:
        return self.tx.find(MonitorNode, team=self.watch.team, agent=self.watch.agent, alert=alert)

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
    known, found = set(scan.watch.causes), []
    runs = sum((each.causes for each in scan.activity.values()), Counter[str]())
    for name, causes in scan.history.causes.items():
        ids = {cause.id for cause in causes}
        count = sum(runs[each] for each in ids)
        if count and ids.isdisjoint(known) and name not in scan.history.muted:
            *_, first = (release for release, each in scan.activity.items() if ids & each.causes.keys())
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
    seen = scan.watch.counts
    changed = [name for name, each in scan.activity.items() if name and each.digest != seen.get(name)]
    for release in changed[:_MOST_RELEASES]:
        for environment in scan.history.releases.get(release, {}):
            report = check_release(scan.history, release, environment=environment, test=anytime)
            blocking = [each for each in report.findings if each.blocking]
            subject = release, report.environment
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


def _first_matches(scan: Scan) -> Iterator[AlertItem]:
    """Once for each release, among the runs that came after the monitor."""
    for monitor in scan.monitors("match"):
        shares = count_matches(scan.tx, monitor, RunNode.release, RunNode.received_at > monitor.created_at)
        for (release, is_new), share in shares.items():
            if is_new and share.cases and scan.is_unreported(monitor.id, release):
                runs = counted(int(share.cases), "run") + f" of {release}" * bool(release)
                yield AlertItem(
                    kind="monitor.matched",
                    monitor_id=monitor.id,
                    title=monitor.name,
                    release=release,
                    detail=f"Matched {runs}.",
                )


def _rising_matches(scan: Scan) -> Iterator[AlertItem]:
    """The newest release against those before it, and the last two days against the weeks before."""
    first = now().date() - timedelta(days=TRAFFIC_DAYS - 1)
    start = first - timedelta(weeks=TRAFFIC_WEEKS)
    *earlier, newest = ["", *(name for name in scan.history.order if name in scan.activity)]
    for monitor in scan.monitors("rise"):
        by_release = count_matches(scan.tx, monitor, RunNode.release)
        by_day = count_matches(scan.tx, monitor, AnswerNode.day)
        weeks = [day for (day,) in by_day if str(start) <= day < str(first)]
        for where, shares, sides in (
            (f"in {newest}", by_release, (earlier[-RECENT_RELEASES:], [newest])),
            ("in the last two days", by_day, (weeks, [day for (day,) in by_day if day >= str(first)])),
        ):
            before, after = (total(shares.get((name,), Share(0, 0)) for name in side) for side in sides)
            if anytime(before, after) <= PATTERNS_LEVEL and scan.begins_episode(monitor.id):
                detail = f"Went from {percent(before.rate)} to {percent(after.rate)} {where}, beyond chance."
                yield AlertItem(kind="monitor.rose", monitor_id=monitor.id, title=monitor.name, detail=detail)


SOURCES = _new_patterns, _failed_gates, _live_traffic, _first_matches, _rising_matches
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
    weeks: dict[int, list[Counts]] = defaultdict(list)
    for day, parts in read_days(scan.tx, team, agent, monday - timedelta(days=8)).items():
        weeks[(day - monday).days // 7] += parts.values()
    week, before = pooled(weeks[0]), pooled(weeks[-1])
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
