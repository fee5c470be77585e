"""Read histories from the tallies, in a few store calls however many runs there are."""

from collections import defaultdict
from collections.abc import Iterable

from failgraph.graph_schema.nodes import Agent, FixNode, Pattern, Release, RootCause, Tally
from failgraph.memory.catalog import require_agent
from failgraph.memory.releases.history import Counts, History
from failgraph.memory.releases.order import as_seen, hotfixes, ordered
from failgraph.memory.stores.protocol import Reader


def load_history(tx: Reader, team: str, agent: str) -> History:
    return load_histories(tx, team, [require_agent(tx, team, agent)])[0]


def load_histories(tx: Reader, team: str, agents: list[Agent]) -> list[History]:
    if not agents:
        return []
    names = [agent.name for agent in agents]
    tallies = [tally for tally in tx.find(Tally, team=team, agent=names) if tally.runs]
    releases = tx.find(Release, team=team, agent=names)
    fixes = tx.find(FixNode, team=team, agent=names)
    counted = tx.get_many(RootCause, {cause_id for tally in tallies for cause_id in tally.causes})
    causes = _by_pattern(counted.values())
    patterns = tx.get_many(Pattern, {*causes, *(fix.pattern_id for fix in fixes)})

    histories = []
    for agent in agents:
        seen = as_seen(release for release in releases if release.agent == agent.name)
        own = [tally for tally in tallies if tally.agent == agent.name]
        late = hotfixes(_as_shipped(seen, own))
        history = History(
            team=team,
            agent=agent.name,
            releases=[Counts(name) for name in ordered(seen, agent.release_order)],
            patterns=patterns,
            causes=causes,
            fixes=[fix for fix in fixes if fix.agent == agent.name],
            hotfixes={name: version for name, version in late.items() if name not in agent.release_order},
        )
        for tally in own:
            counts = history.counts(tally.release) if tally.release else history.unreleased
            counts.add(tally, history.pattern_of_cause)
        histories.append(history)
    return histories


def _as_shipped(seen: list[str], tallies: list[Tally]) -> list[str]:
    """Those without runs go last, since a fix may name a release long before it ships."""
    shipped = {tally.release for tally in tallies}
    return sorted(seen, key=lambda name: name not in shipped)


def _by_pattern(causes: Iterable[RootCause]) -> dict[str, list[RootCause]]:
    grouped = defaultdict(list)
    for cause in sorted(causes, key=lambda cause: cause.created_at):
        grouped[cause.pattern_id].append(cause)
    return dict(grouped)
