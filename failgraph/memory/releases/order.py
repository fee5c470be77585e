"""Which release came after which."""

from collections import Counter
from collections.abc import Iterable, Sequence

from failgraph.graph_schema import InvalidInput, NotFound
from failgraph.graph_schema.nodes import Agent, Release
from failgraph.memory.catalog import require_agent
from failgraph.memory.releases.versions import Version, parse_version
from failgraph.memory.stores.protocol import Reader, Writer


def release_order(tx: Reader, team: str, agent: str) -> list[str]:
    """The agent's releases, oldest first, with those that have a fix and no runs yet."""
    owner = tx.get(Agent, Agent.id_for(team, agent))
    if owner is None:
        return []
    return ordered(as_seen(tx.find(Release, team=team, agent=agent)), owner.release_order)


def set_release_order(tx: Writer, team: str, agent: str, names: Sequence[str]) -> None:
    """Put these releases in this order, oldest first. No names restores the automatic order."""
    owner = require_agent(tx, team, agent)
    known = {release.name for release in tx.find(Release, team=team, agent=agent)}
    for name, times in Counter(names).items():
        if name not in known:
            raise NotFound(f"agent {agent!r} has no release named {name!r}")
        if times > 1:
            raise InvalidInput(f"release {name!r} is in the order more than once")
    owner.release_order = list(names)
    tx.put(owner)


def as_seen(releases: Iterable[Release]) -> list[str]:
    return [release.name for release in sorted(releases, key=lambda release: release.first_seen)]


def ordered(seen: Sequence[str], chosen: Sequence[str] = ()) -> list[str]:
    """`chosen` keeps its order, and each other name follows the last that it would follow anyway."""
    automatic = _by_version(seen)
    rank = {name: place for place, name in enumerate(automatic)}
    order = [name for name in chosen if name in rank]
    placed = set(order)
    for name in automatic:
        if name not in placed:
            place = len(order)
            while place and rank[order[place - 1]] > rank[name]:
                place -= 1
            order.insert(place, name)
    return order


def _by_version(seen: Sequence[str]) -> list[str]:
    """Each name goes last, unless a higher version is there already."""
    order: list[str] = []
    series: dict[str, list[tuple[Version, str]]] = {}
    for name in seen:
        following = None
        if version := parse_version(name):
            peers = series.setdefault(version.series, [])
            place = len(peers)
            while place and peers[place - 1][0].is_after(version):
                place -= 1
                following = peers[place][1]
            peers.insert(place, (version, name))
        order.insert(len(order) if following is None else order.index(following), name)
    return order


def hotfixes(seen: Sequence[str]) -> dict[str, Version]:
    """The patches that came to a line after a newer line had begun. Newer lines do not descend from them."""
    found = {}
    newest: dict[str, Version] = {}
    once_newest = set()
    for name in seen:
        version = parse_version(name)
        if version is None:
            continue
        head = newest.setdefault(version.series, version)
        if version.line >= head.line:
            newest[version.series] = version
            once_newest.add(version.line)
        elif version.line in once_newest and (len(version.numbers) > 2 or version.stage > (0, 0)):
            found[name] = version
    return found
