"""Which release came after which: by version where its name is one, and else by its first run."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from packaging import version as pep440

from failgraph.graph_schema import InvalidInput, NotFound
from failgraph.memory.agents import require_agent
from failgraph.storage import Reader, Writer
from failgraph.storage.models import Agent, Release

_NAME = re.compile(
    r"""
    (?: .*@ | (?:release|version)[-_/ ]? | (?P<series>[a-z][a-z_/ -]*?)[-_/ ]? )?? v?
    (?P<numbers> \d+ (?: \.\d+ | (?:[-_t:]|-?w) \d{1,6}(?![0-9a-f]) )* )
    (?P<suffix> \D.* )?
    """,
    re.VERBOSE,
)
_HASH = re.compile(r"[0-9a-f]{6,}")
_PULL_REQUEST = re.compile(r"(?<![a-z])(?:pr|mr|pull|merge)(?![a-z])")
"""These are numbered as they open, and not as they ship."""
_COMPACT_DATE = re.compile(r"(20\d\d)(0[1-9]|1[0-2])([0-3]\d)(\d{2,6})?")
_YEAR_LAST_DATE = re.compile(r"(?<![\d.])(?:(?:0?[1-9]|[12]\d|3[01])[./_-]){2}20\d\d(?!\d)")
_STAGES = re.compile(r"(?:[._-]?(?:[a-z]{2,}[._-]?\d{0,9}|[abp][._-]?\d{1,3})(?![0-9a-z]))+")
_AS_IN_PEP_440 = {
    "snapshot": "dev", "nightly": "dev", "canary": "dev", "hotfix": "post", "patch": "post", "fix": "post",
    "p": "post",
}  # fmt: skip
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Version:
    series: str
    """A word before the numbers, as in `build-12`. Only versions of one series can be compared."""
    number: pep440.Version

    def is_after(self, other: "Version") -> bool:
        return self.series == other.series and self.number > other.number

    @property
    def line(self) -> tuple[str, int, int]:
        """What `1.9.0` and its patches have in common."""
        return self.series, self.number.major, self.number.minor

    @property
    def is_patch(self) -> bool:
        return any(self.number.release[2:]) or self.number.is_postrelease


@lru_cache(maxsize=4096)
def parse_version(name: str) -> Version | None:
    """None for a commit hash, even one of digits alone, and for any other name that has no order."""
    name = name.strip().lower()
    match = _NAME.fullmatch(name) if len(name) <= _LONGEST_NAME else None
    if match is None or _YEAR_LAST_DATE.search(name):
        return None
    parts, suffix = re.findall(r"\d+", match["numbers"]), match["suffix"] or ""
    if date := _COMPACT_DATE.fullmatch(parts[0]):
        parts[:1] = filter(None, date.groups())
    elif _is_not_a_version(name, parts, suffix):
        return None
    return Version(match["series"] or "", _staged(".".join(parts), suffix))


def _is_not_a_version(name: str, parts: list[str], suffix: str) -> bool:
    if len(parts[0]) > 6:
        return True
    if len(parts) == 1:
        last_word = re.split(r"[^0-9a-z]", name)[-1]
        hashed = bool(_HASH.fullmatch(last_word)) and not last_word.isdigit()
        return (
            hashed
            or bool(_PULL_REQUEST.search(name))
            or (suffix[:1].isalpha() and not suffix.startswith("rc"))
        )
    return False


def _staged(numbers: str, suffix: str) -> pep440.Version:
    """The end of a suffix that has no known meaning, such as a commit hash, does not count."""
    stages = match[0] if (match := _STAGES.match(suffix)) else ""
    words = re.findall(r"([a-z]+)[._-]?(\d*)", stages)
    for known in range(len(words), 0, -1):
        spelled = "".join(f".{_AS_IN_PEP_440.get(word, word)}{number}" for word, number in words[:known])
        with suppress(pep440.InvalidVersion):
            return pep440.Version(numbers + spelled)
    return pep440.Version(numbers)


def release_order(tx: Reader, team: str, agent: str) -> list[str]:
    """The agent's shipped releases, oldest first, with those that have a fix and no runs yet."""
    owner = tx.get(Agent, Agent.id_for(team, agent))
    releases = sorted(tx.find(Release, team=team, agent=agent), key=lambda each: each.first_seen)
    shipped = [release.name for release in releases if not release.candidate]
    return ordered(shipped, owner.release_order) if owner else []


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
        elif version.line in once_newest and version.is_patch:
            found[name] = version
    return found
