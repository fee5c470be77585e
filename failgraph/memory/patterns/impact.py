"""Tell from a team's tallies where each pattern's runs are, and how much it matters now."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from functools import cached_property

from failgraph.memory.order import release_order
from failgraph.memory.patterns.catalogue import Catalogue, read_catalogue
from failgraph.statistics import Share, fisher, z_score
from failgraph.storage import Reader, VersionedCache, Writer
from failgraph.storage.models import DayTally, RateCounter, Tally
from failgraph.storage.selection import Selection

BEYOND_CHANCE = 2.6
"""Standard errors that luck reaches, in a given direction, one time in 200."""
_CARRIED_RUNS = 100
_GONE_LEVEL = 0.05
_VIEWS_KEPT = 64

Place = tuple[str, str | None]
"""An agent and one of its releases. Runs that name no release count as one."""


def current_rate(history: Sequence[Share]) -> float:
    """The rate to expect of the next run, given the releases oldest first.

    The past steadies a small release, where one run more would reorder the list. It is dropped when a
    release plainly differs from it.
    """
    rate, carried = 0.0, 0.0
    for release in history:
        if abs(z_score(Share(rate * carried, carried), release)) > BEYOND_CHANCE:
            carried = 0
        if release.runs:
            rate = (release.cases + rate * carried) / (release.runs + carried)
            carried = min(_CARRIED_RUNS, carried + release.runs)
    return rate


def _is_gone(cause_ids: Set[str], periods: Sequence[Sequence[RateCounter]]) -> bool:
    """Whether the runs since the causes were last seen, where they were seen, would have shown them."""
    showing = [[one for one in period if not cause_ids.isdisjoint(one.causes)] for period in periods]
    if not any(showing):
        return False
    last = max(place for place, counters in enumerate(showing) if counters)
    environments = {one.environment for counters in showing for one in counters}
    cases = runs = 0
    is_inferred = False
    for period, counters in zip(periods[last::-1], showing[last::-1], strict=True):
        if not counters or runs >= _CARRIED_RUNS:
            break
        counts = [one.causes[name] for one in counters for name in cause_ids & one.causes.keys()]
        cases += sum(count.runs for count in counts)
        runs += sum(one.runs for one in period if one.environment in environments)
        is_inferred |= any(count.inferred for count in counts)
    # Runs with no outcome can show only a failure that is found without one, and failures alone give no rate.
    since = sum(
        one.runs if is_inferred else (one.passed + one.failed) * bool(one.passed)
        for period in periods[last + 1 :]
        for one in period
        if one.environment in environments and not one.pending
    )
    return fisher(Share(0, since), Share(cases, runs)) <= _GONE_LEVEL


def _days(tx: Reader, tallies: Sequence[Tally]) -> list[list[RateCounter]]:
    """They stand in for the releases of an agent that names none."""
    days: dict[str, list[RateCounter]] = defaultdict(list)
    environments = {tally.environment for tally in tallies}
    for tally in tx.find(DayTally, team=tallies[0].team, agent=tallies[0].agent, order_by="day"):
        if tally.environment in environments:
            days[tally.day].append(tally)
    return [*days.values()]


class PatternCounts:
    """The runs of one selection. Shared between threads, and never changed."""

    def __init__(
        self, tx: Reader, catalogue: Catalogue, orders: dict[str, list[str]], tallies: list[Tally]
    ) -> None:
        """`orders` has each agent's shipped releases."""
        self.catalogue, self.tallies = catalogue, tallies
        self.runs: Counter[Place] = Counter()
        self._pending: Counter[Place] = Counter()
        self.seen: dict[str, Counter[Place]] = {}
        """By the id of each pattern that has runs."""
        self._causes: dict[str | None, Counter[str]] = defaultdict(Counter)
        by_agent: dict[str, list[Tally]] = defaultdict(list)
        for tally in tallies:
            place = tally.agent, tally.release
            by_agent[tally.agent].append(tally)
            self.runs[place] += tally.runs
            self._pending[place] += tally.pending
            for cause_id, count in tally.causes.items():
                for release in {None, tally.release}:
                    self._causes[release][cause_id] += count.runs
                if pattern_id := catalogue.pattern_ids.get(cause_id):
                    self.seen.setdefault(pattern_id, Counter())[place] += count.runs
        self._rated: set[Place] = set()
        self.timelines: dict[str, list[Place]] = {}
        """Each agent's releases that have runs, oldest first."""
        self.active_in: dict[str, list[str]] = {pattern_id: [] for pattern_id in self.seen}
        """The agents from which each pattern is not gone."""
        for agent in sorted(by_agent):
            self._follow(tx, agent, orders[agent], by_agent[agent])

    def _follow(self, tx: Reader, agent: str, order: list[str], tallies: list[Tally]) -> None:
        """Put the agent's releases in a row, and find the patterns that are still in it."""
        by_release: dict[str | None, list[RateCounter]] = defaultdict(list)
        for tally in tallies:
            by_release[tally.release].append(tally)
        # A candidate is listed, but is in no rate unless its agent has shipped nothing.
        rated = by_release.keys() & {None, *order} or by_release.keys()
        self._rated |= {(agent, release) for release in rated}
        latest = max((one for one in tallies if one.release in rated), key=lambda one: one.last_seen)
        releases = [name for name in ([None, *order] if latest.release else [*order, None]) if name in rated]
        self.timelines[agent] = [(agent, release) for release in releases]
        periods = [by_release[release] for release in releases] if latest.release else _days(tx, tallies)
        catalogue = self.catalogue
        causes = {cause_id for tally in tallies for cause_id in tally.causes} & catalogue.pattern_ids.keys()
        for pattern_id in {catalogue.pattern_ids[cause_id] for cause_id in causes}:
            if not _is_gone({cause.id for cause in catalogue.members[pattern_id]}, periods):
                self.active_in[pattern_id].append(agent)

    def is_rated(self, place: Place, release: str | None) -> bool:
        """Whether its runs count in the rates of one release, or of all."""
        return place[1] == release if release else place in self._rated

    def agent_runs(self, release: str | None) -> Counter[str]:
        """Of one release, or of all."""
        runs: Counter[str] = Counter()
        for place, count in self.runs.items():
            runs[place[0]] += count * self.is_rated(place, release)
        return runs

    def cause_runs(self, release: str | None) -> Counter[str]:
        """By root cause, in one release or in all."""
        return self._causes.get(release) or Counter()

    def pattern_runs(self, pattern_id: str, release: str | None) -> int:
        seen = self.seen.get(pattern_id, Counter())
        return sum(runs for (_, name), runs in seen.items() if release in (None, name))

    def impacts(self, release: str | None) -> dict[str, float]:
        """By pattern, in the order in which to fix them. For one release, its share of that one's runs."""
        if release is None:
            return self._current_impacts
        total = max(1, self.agent_runs(release).total())
        runs = {pattern_id: self.pattern_runs(pattern_id, release) for pattern_id in self.seen}
        return self._ranked({name: count / total for name, count in runs.items() if count}, release)

    @cached_property
    def _current_impacts(self) -> dict[str, float]:
        runs = self.agent_runs(None)
        total = max(1, runs.total())
        impacts = {
            pattern_id: sum(self._rate(pattern_id, agent) * runs[agent] for agent in agents) / total
            for pattern_id, agents in self.active_in.items()
        }
        return self._ranked(impacts, None)

    def _rate(self, pattern_id: str, agent: str) -> float:
        """A run that waits for its diagnosis is no evidence that the pattern is absent."""
        seen = self.seen[pattern_id]
        shares = ((seen[place], self.runs[place] - self._pending[place]) for place in self.timelines[agent])
        return current_rate([Share(runs, max(runs, total)) for runs, total in shares])

    def _ranked(self, impacts: dict[str, float], release: str | None) -> dict[str, float]:
        def rank(name: str) -> tuple[bool, float, bool, int, str]:
            muted, gone = self.catalogue.patterns[name].muted, not self.active_in[name]
            return muted, -impacts[name], gone, -self.pattern_runs(name, release), name

        return {name: impacts[name] for name in sorted(impacts, key=rank)}


_kept = VersionedCache[PatternCounts](_VIEWS_KEPT)


def count_patterns(tx: Reader, selection: Selection) -> PatternCounts:
    """Worked out again only when a tally, a pattern or an order of releases has changed."""
    team, tallies = selection.team, selection.tallies(tx)
    catalogue = read_catalogue(tx, team)
    orders = {agent: release_order(tx, team, agent) for agent in {tally.agent for tally in tallies}}
    key, basis = (team, repr(selection.filters)), (catalogue, orders, tallies)
    if kept := _kept.get(key, basis):
        return kept
    counts = PatternCounts(tx, catalogue, orders, tallies)
    return counts if isinstance(tx, Writer) else _kept.put(key, basis, counts)
