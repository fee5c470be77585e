"""Tell from a team's tallies where each pattern's runs are, and how much it matters now."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from failgraph.graph_schema.nodes import Agent, Tally
from failgraph.memory.patterns.catalogue import Catalogue, read_catalogue
from failgraph.storage.protocol import Reader
from failgraph.storage.transactions import UnitOfWork

BEYOND_CHANCE = 2.6
"""Standard errors that luck reaches, in a given direction, one time in 200."""
_CARRIED_RUNS = 100
_VIEWS_KEPT = 64

Place = tuple[str, str | None]
"""An agent and one of its releases. Runs that name no release count as one."""


class Share(NamedTuple):
    """A pattern's runs, out of all runs of a release or another group."""

    runs: float
    total: int


def excess(one: Share, other: Share) -> float:
    """By how many standard errors the first rate is above the second."""
    if not (one.total and other.total):
        return 0.0
    pooled = (one.runs + other.runs) / (one.total + other.total)
    variance = pooled * (1 - pooled) * (1 / one.total + 1 / other.total)
    return (one.runs / one.total - other.runs / other.total) / math.sqrt(variance) if variance > 0 else 0.0


def current_rate(history: Sequence[Share]) -> float:
    """The rate to expect of the next run, given the releases oldest first.

    The past steadies a small release, where one run more would reorder the list. It is dropped when a
    release plainly differs from it.
    """
    rate, carried = 0.0, 0
    for release in history:
        if abs(excess(release, Share(rate * carried, carried))) > BEYOND_CHANCE:
            carried = 0
        if release.total:
            rate = (release.runs + rate * carried) / (release.total + carried)
            carried = min(_CARRIED_RUNS, carried + release.total)
    return rate


class PatternCounts:
    """The runs of a team, or of one of its agents. Shared between threads, and never changed."""

    def __init__(self, tx: Reader, catalogue: Catalogue, agents: list[Agent], tallies: list[Tally]) -> None:
        # Imported here because the releases package builds on this one.
        from failgraph.releases import is_gone, load_history, release_order

        self.catalogue, self.agents, self.tallies = catalogue, agents, tallies
        self.runs: Counter[Place] = Counter()
        self._pending: Counter[Place] = Counter()
        self.seen: dict[str, dict[Place, int]] = defaultdict(dict)
        """By the id of each pattern that has runs."""
        for tally in tallies:
            place = tally.agent, tally.release
            self.runs[place] += tally.runs
            self._pending[place] += tally.pending
            for cause_id, count in tally.causes.items():
                if pattern_id := catalogue.pattern_ids.get(cause_id):
                    seen = self.seen[pattern_id]
                    seen[place] = seen.get(place, 0) + count.runs
        self.seen = dict(self.seen)
        self.timelines: dict[str, list[Place]] = {}
        """Each agent's releases that have runs, oldest first."""
        histories = {}
        for agent in agents:
            if own := [tally for tally in tallies if tally.agent == agent.name]:
                histories[agent.name] = load_history(tx, agent.team, agent.name, tasks=0)
                places: list[Place] = [
                    (agent.name, name) for name in release_order(tx, agent.team, agent.name)
                ]
                latest_has_release = max(own, key=lambda tally: tally.last_seen).release is not None
                places.insert(0 if latest_has_release else len(places), (agent.name, None))
                self.timelines[agent.name] = [place for place in places if self.runs[place]]
        self.active_in = {
            pattern_id: [
                name
                for name in sorted({name for name, _ in seen} & histories.keys())
                if not is_gone(histories[name], pattern_id)
            ]
            for pattern_id, seen in self.seen.items()
        }

    def agent_runs(self, release: str | None) -> Counter[str]:
        """Of one release, or of all."""
        runs: Counter[str] = Counter()
        for (agent, name), count in self.runs.items():
            runs[agent] += count * (release in (None, name))
        return runs

    def pattern_runs(self, pattern_id: str, release: str | None) -> int:
        return sum(
            runs for (_, name), runs in self.seen.get(pattern_id, {}).items() if release in (None, name)
        )

    def impacts(self, release: str | None) -> dict[str, float]:
        """By pattern, in the order in which to fix them. For one release, its share of that one's runs."""
        if release is None:
            return self._current_impacts
        total = max(1, self.agent_runs(release).total())
        runs = {pattern_id: self.pattern_runs(pattern_id, release) for pattern_id in self.seen}
        return self._ranked(
            {pattern_id: count / total for pattern_id, count in runs.items() if count}, release
        )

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
        shares = (
            (seen.get(place, 0), self.runs[place] - self._pending[place]) for place in self.timelines[agent]
        )
        return current_rate([Share(runs, max(runs, total)) for runs, total in shares])

    def _ranked(self, impacts: dict[str, float], release: str | None) -> dict[str, float]:
        def rank(name: str) -> tuple[bool, float, bool, int, str]:
            muted, gone = self.catalogue.patterns[name].muted, not self.active_in[name]
            return muted, -impacts[name], gone, -self.pattern_runs(name, release), name

        return {
            name: impacts[name] for name in sorted(impacts.keys() & self.catalogue.patterns.keys(), key=rank)
        }


_kept: dict[tuple[str, str | None], PatternCounts] = {}


def count_patterns(tx: Reader, team: str, agent: str | None = None) -> PatternCounts:
    """Worked out again only when a tally, a pattern or an order of releases has changed."""
    agents = [one for one in tx.find(Agent, team=team) if agent in (None, one.name)]
    found = tx.find(Tally, team=team) if agent is None else tx.find(Tally, team=team, agent=agent)
    tallies = [tally for tally in found if tally.runs]
    catalogue = read_catalogue(tx, team, (cause_id for tally in tallies for cause_id in tally.causes))
    counts = _kept.get((team, agent))
    if counts is None or (counts.catalogue, counts.agents, counts.tallies) != (catalogue, agents, tallies):
        if len(_kept) >= _VIEWS_KEPT:
            _kept.clear()
        counts = PatternCounts(tx, catalogue, agents, tallies)
        if not isinstance(tx, UnitOfWork):
            _kept[team, agent] = counts
    return counts
