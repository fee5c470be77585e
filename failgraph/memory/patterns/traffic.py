"""Arrange a team's tallies by agent and release, and read each pattern's runs from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from failgraph.graph_schema.nodes import RootCause, Tally
from failgraph.memory.stores.protocol import Reader

Place = tuple[str, str | None]
"""An agent and one of its releases. Runs that name no release count as one."""


@dataclass
class Sightings:
    """Where the runs of one pattern are."""

    by_place: Counter[Place] = field(default_factory=Counter)
    by_cause: Counter[str] = field(default_factory=Counter)
    last_seen: datetime | None = None


class Traffic:
    """The runs of a team, or of one of its agents."""

    def __init__(self, tx: Reader, team: str, agent: str | None = None) -> None:
        self._tx, self._team = tx, team
        found = tx.find(Tally, team=team) if agent is None else tx.find(Tally, team=team, agent=agent)
        self.tallies = [tally for tally in found if tally.runs]
        self.runs: Counter[Place] = Counter()
        self.pending: Counter[Place] = Counter()
        for tally in self.tallies:
            self.runs[tally.agent, tally.release] += tally.runs
            self.pending[tally.agent, tally.release] += tally.pending
        self._timelines: dict[str, list[Place]] = {}

    def releases(self, agent: str) -> list[str]:
        # Imported here because the releases package builds on this one.
        from failgraph.memory.releases.order import release_order

        return release_order(self._tx, self._team, agent)

    def timeline(self, agent: str) -> list[Place]:
        """The agent's releases that have runs, oldest first."""
        if agent not in self._timelines:
            places: list[Place] = [(agent, name) for name in self.releases(agent)]
            own = (tally for tally in self.tallies if tally.agent == agent)
            latest_has_release = max(own, key=lambda tally: tally.last_seen).release is not None
            places.insert(0 if latest_has_release else len(places), (agent, None))
            self._timelines[agent] = [place for place in places if self.runs[place]]
        return self._timelines[agent]

    def sightings(self, causes: Iterable[RootCause]) -> dict[str, Sightings]:
        """By pattern id. A pattern without runs gives empty sightings."""
        by_id = {cause.id: cause for cause in causes}
        found: dict[str, Sightings] = defaultdict(Sightings)
        for tally in self.tallies:
            for cause_id in tally.causes.keys() & by_id.keys():
                cause, runs = by_id[cause_id], tally.causes[cause_id].runs
                sightings = found[cause.pattern_id]
                sightings.by_place[tally.agent, tally.release] += runs
                sightings.by_cause[cause_id] += runs
                # The cause's time covers other agents, and the tally's covers other causes.
                seen = min(cause.last_seen, tally.last_seen)
                sightings.last_seen = max(seen, sightings.last_seen or seen)
        return found
