"""An agent's counts by release, from its tallies. The gate and the ledger are pure functions of these."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from operator import attrgetter

from failgraph.graph_schema.nodes import (
    Agent,
    Asks,
    DayTally,
    FixNode,
    Pattern,
    RateCounter,
    Release,
    RootCause,
    RunCounter,
    Tally,
    TaskTally,
)
from failgraph.memory.catalog import require_agent
from failgraph.memory.order import Order, Version, order_of, parse_version
from failgraph.memory.patterns.catalogue import read_catalogue
from failgraph.releases.counts import Counts
from failgraph.storage.protocol import Reader

RECENT_RELEASES = 3
RECENT_RUNS = 100
MOST_RECENT_RELEASES = 10
WINDOW = 20
"""The releases that are read, so that an answer costs the same however long the history is."""
AROUND_A_FIX = 4
"""The releases that are also read on each side of an older fix."""
MOST_TASKS = 1_000
TASKS_FOR_REPEATS = 25
"""Enough to tell how many trials a task has."""
RECENT_DAY_TALLIES = 60


@dataclass
class History:
    team: str
    agent: str
    releases: list[Counts]
    """Those that were read, oldest first. One that only a fix names has no runs."""
    patterns: dict[str, Pattern] = field(default_factory=dict)
    causes: dict[str, list[RootCause]] = field(default_factory=dict)
    """By pattern, oldest first."""
    fixes: list[FixNode] = field(default_factory=list)
    """In the order of their releases."""
    hotfixes: dict[str, Version] = field(default_factory=dict)
    nodes: dict[str, Release] = field(default_factory=dict)
    read_since: datetime | None = None
    """When the window of releases began, if there are earlier ones."""
    unreleased: Counts = field(default_factory=lambda: Counts(""))
    days: list[Counts] = field(default_factory=list)
    """The last ones, oldest first, when the latest runs name no release."""
    _environments: dict[str | None, "History"] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.place = {counts.release: place for place, counts in enumerate(self.releases)}
        self.fixes.sort(key=lambda fix: (self.place[fix.release], fix.created_at))
        self.pattern_of_cause = {
            cause.id: pattern_id for pattern_id, causes in self.causes.items() for cause in causes
        }

    def counts(self, release: str) -> Counts:
        return self.releases[self.place[release]] if release in self.place else Counts(release)

    @cached_property
    def with_runs(self) -> list[Counts]:
        return [counts for counts in self.releases if counts.runs]

    def lineage(self, release: str | None = None) -> list[Counts]:
        """The releases with runs up to and with this one, or the last, less the hotfixes of other lines."""
        if not self.releases:
            return []
        release = release or self.releases[-1].release
        version = parse_version(release)
        line = version.line if version else None
        return [
            counts
            for counts in self.with_runs
            if self.place[counts.release] <= self.place[release]
            and (counts.release not in self.hotfixes or self.hotfixes[counts.release].line == line)
        ]

    def previous(self, release: str) -> Counts | None:
        return next((counts for counts in self.lineage(release)[::-1] if counts.release != release), None)

    def fixes_of(self, pattern_id: str) -> list[FixNode]:
        return [fix for fix in self.fixes if fix.pattern_id == pattern_id]

    def key_of(self, pattern_id: str) -> str | None:
        keys = (cause.fingerprint.key for cause in self.causes.get(pattern_id, []))
        return next(filter(None, keys), None)

    @cached_property
    def fixed(self) -> set[str]:
        return {fix.pattern_id for fix in self.fixes}

    @cached_property
    def muted(self) -> frozenset[str]:
        return frozenset(pattern.id for pattern in self.patterns.values() if pattern.muted)

    def predates_reading(self, pattern_id: str) -> bool:
        """Whether the pattern is older than the releases that were read, and so may be in one before them."""
        return self.read_since is not None and self.patterns[pattern_id].created_at < self.read_since

    def asks(self, counts: Counts) -> Asks:
        """The gate's record for these runs, were it asked about them now."""
        node = self.nodes.get(counts.release)
        last = node.asks.get(counts.counters[0].environment or "") if node and counts.counters else None
        last = last or Asks()
        return Asks(times=last.times + (last.evidence != counts.evidence), evidence=counts.evidence)

    def is_accepted(self, release: str) -> bool:
        return release in self.nodes and self.nodes[release].accepted_at is not None

    @cached_property
    def environments(self) -> set[str | None]:
        return {each.environment for counts in (*self.with_runs, self.unreleased) for each in counts.counters}

    def within(self, environment: str | None) -> "History":
        """The runs of one environment. Releases from before it was first named lend it their unnamed runs."""
        if self.environments <= {environment}:
            return self
        wanted = None if environment in self.environments else environment
        if environment not in self._environments:
            releases = []
            for counts in self.releases:
                if any(counter.environment == environment for counter in counts.counters):
                    wanted = environment
                releases.append(self._part(counts, wanted) if counts.runs else counts)
            days = [self._part(day, environment) for day in self.days]
            self._environments[environment] = replace(
                self,
                releases=releases,
                unreleased=self._part(self.unreleased, environment),
                days=[day for day in days if day.runs],
            )
        return self._environments[environment]

    def where_seen(self, pattern_id: str) -> "History":
        """The environment that has had the pattern most. That staging lacks it says nothing of production."""
        if len(self.environments) <= 1:
            return self
        causes = [cause.id for cause in self.causes.get(pattern_id, [])]
        runs = Counter(dict.fromkeys(sorted(self.environments, key=str), 0))
        for counts in (*self.with_runs, self.unreleased):
            for each in counts.counters:
                runs[each.environment] += sum(
                    each.causes[name].runs for name in causes if name in each.causes
                )
        latest = {each.environment for each in (self.with_runs or [self.unreleased])[-1].counters}
        if None not in latest:
            # Runs have come to name their environment, and the busiest goes on from the unnamed ones.
            runs[self.busiest_environment] += runs.pop(None, 0)
        return self.within(runs.most_common(1)[0][0])

    @property
    def busiest_environment(self) -> str | None:
        """Of the last few releases."""
        runs: Counter[str | None] = Counter()
        latest = self.with_runs[-RECENT_RELEASES:] or [self.unreleased]
        for counter in (counter for counts in latest for counter in counts.counters):
            runs[counter.environment] += counter.runs
        if len(runs) > 1 and all(counter.environment for counter in latest[-1].counters):
            del runs[None]
        return runs.most_common(1)[0][0] if runs else None

    def _part(self, whole: Counts, environment: str | None) -> Counts:
        counters = [counter for counter in whole.counters if counter.environment == environment]
        part = summed(whole.release, counters, self.pattern_of_cause)
        part.tasks.is_sample = whole.tasks.is_sample
        for tally in whole.tasks.tallies:
            if tally.environment == environment:
                part.tasks.add(tally, self.pattern_of_cause)
        return part


def summed(name: str, counters: Iterable[RateCounter], pattern_of_cause: Mapping[str, str]) -> Counts:
    counts = Counts(name)
    for counter in counters:
        counts.add(counter, pattern_of_cause)
    return counts


def recent(releases: Sequence[Counts]) -> list[Counts]:
    """The last three releases that have rates, and more of them while they hold few runs."""
    pool: list[Counts] = []
    runs = 0
    for counts in reversed(releases):
        if len(pool) == MOST_RECENT_RELEASES or (len(pool) >= RECENT_RELEASES and runs >= RECENT_RUNS):
            break
        if counts.has_rates:
            pool.append(counts)
            runs += counts.runs
    return pool[::-1]


def showing(pattern_id: str, releases: Sequence[Counts]) -> list[Counts]:
    """The recent releases, from the first of them that has the pattern."""
    pool = recent(releases)
    while pool and not pool[0].patterns[pattern_id]:
        del pool[0]
    return pool


def load_history(
    tx: Reader,
    team: str,
    agent: str,
    *,
    until: str | None = None,
    also: Collection[str] = (),
    window: int | None = WINDOW,
    tasks: int = TASKS_FOR_REPEATS,
    fixes: list[FixNode] | None = None,
    every_fix: bool = True,
) -> History:
    """The `window` of releases up to `until` or the latest, those around its fixes, and `also` these.

    It reads no run, and so many `tasks` of each release. Without `every_fix`, it leaves out the fixes of
    the patterns that the window lacks.
    """
    owner = require_agent(tx, team, agent)
    order = order_of(tx, owner)
    latest = _window(order, until, window)
    tallies = [*_tallies(tx, owner, latest), *_tallies(tx, owner, None)]
    fixes = tx.find(FixNode, team=team, agent=agent) if fixes is None else fixes
    if fixes and not every_fix:
        present, _ = patterns_of(tx, team, tallies)
        fixes = [fix for fix in fixes if fix.pattern_id in present]
    read = {*latest, *(name for name in also if name in order.place)}
    for release in {fix.release for fix in fixes}:
        cut = order.shipped_before(release)
        read.update(order.shipped[max(cut - AROUND_A_FIX, 0) : cut + AROUND_A_FIX])
    tallies += _tallies(tx, owner, sorted(read.difference(latest)))
    days = (
        _last_days(tx, owner)
        if tallies and max(tallies, key=lambda each: each.last_seen).release is None
        else []
    )

    names = sorted({*read, *order.announced}, key=order.place.__getitem__)
    found = tx.get_many(Release, [Release.id_for(team, agent, name) for name in names]).values()
    nodes = {node.name: node for node in sorted(found, key=lambda node: order.place[node.name])}
    causes, patterns = patterns_of(tx, team, [*tallies, *days], [fix.pattern_id for fix in fixes])
    history = History(
        team=team,
        agent=agent,
        releases=[Counts(name) for name in names],
        patterns=patterns,
        causes=causes,
        fixes=fixes,
        hotfixes={name: order.hotfixes[name] for name in names if name in order.hotfixes},
        nodes=nodes,
        read_since=nodes[latest[0]].first_seen if latest and latest[0] != order.shipped[0] else None,
    )
    for tally in tallies:
        counts = history.counts(tally.release) if tally.release else history.unreleased
        counts.add(tally, history.pattern_of_cause)
    for day in sorted({tally.day for tally in days}):
        history.days.append(summed(day, (each for each in days if each.day == day), history.pattern_of_cause))
    if tasks and tx.find(TaskTally, team=team, agent=agent, limit=1, order_by="release"):
        for counts in (*history.with_runs, history.unreleased):
            _load_tasks(tx, history, counts, tasks)
    return history


def _window(order: Order, until: str | None, size: int | None) -> list[str]:
    if size is None or len(order.shipped) <= size:
        return order.shipped
    end = len(order.shipped)
    if until in order.place:
        end = order.shipped_before(until) + (until not in order.announced)
    return order.shipped[max(end - size, 0) : end]


def _tallies(tx: Reader, agent: Agent, releases: list[str] | None) -> list[Tally]:
    found = tx.find(Tally, team=agent.team, agent=agent.name, release=releases) if releases != [] else []
    return [tally for tally in found if tally.runs]


def _last_days(tx: Reader, agent: Agent) -> list[DayTally]:
    return tx.find(
        DayTally, team=agent.team, agent=agent.name, order_by="day", descending=True, limit=RECENT_DAY_TALLIES
    )


def _load_tasks(tx: Reader, history: History, counts: Counts, limit: int) -> None:
    if not counts.runs:
        return
    release = counts.release or None
    found = tx.find(
        TaskTally, team=history.team, agent=history.agent, release=release, order_by="task_hash", limit=limit
    )
    counts.tasks.is_sample = len(found) == limit
    for tally in found:
        counts.tasks.add(tally, history.pattern_of_cause)


def patterns_of(
    tx: Reader, team: str, counters: Iterable[RunCounter], also: Iterable[str] = ()
) -> tuple[dict[str, list[RootCause]], dict[str, Pattern]]:
    """The causes that they count, by pattern and oldest first, and those patterns, from the catalogue."""
    counted = {cause_id for counter in counters for cause_id in counter.causes}
    catalogue, causes = read_catalogue(tx, team, counted), defaultdict(list)
    for cause in sorted((one for one in catalogue.causes if one.id in counted), key=attrgetter("created_at")):
        causes[cause.pattern_id].append(cause)
    names = (name for name in (*causes, *also) if name in catalogue.patterns)
    return dict(causes), {name: catalogue.patterns[name] for name in names}
