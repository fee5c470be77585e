"""A copy of a team's patterns and root causes, read again only when one of them has changed."""

import secrets
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from failgraph.graph_schema import stable_id
from failgraph.storage import Reader, VersionedCache, Writer
from failgraph.storage.models import CatalogueStamp, Pattern, RootCause

_TEAMS_KEPT = 32


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Shared between threads, so nothing in it may be changed. Its nodes' counts may be out of date."""

    patterns: dict[str, Pattern]
    causes: list[RootCause]

    @cached_property
    def pattern_ids(self) -> dict[str, str]:
        """By the id of each root cause."""
        return {cause.id: cause.pattern_id for cause in self.causes}

    @cached_property
    def members(self) -> dict[str, list[RootCause]]:
        members = defaultdict(list)
        for cause in self.causes:
            members[cause.pattern_id].append(cause)
        return dict(members)


_copies = VersionedCache[Catalogue](_TEAMS_KEPT)


def read_catalogue(tx: Reader, team: str) -> Catalogue:
    """A stamp is random, so a copy is never taken for that of another store."""
    node = tx.get(CatalogueStamp, stable_id("catalogue", team))
    if node and (kept := _copies.get(team, node.stamp)):
        return kept
    causes = tx.find(RootCause, team=team)
    catalogue = Catalogue({pattern.id: pattern for pattern in tx.find(Pattern, team=team)}, causes)
    if node and not isinstance(tx, Writer):  # whose nodes may yet be changed in place
        _copies.put(team, node.stamp, catalogue)
    return catalogue


def begin_change(tx: Writer, team: str) -> None:
    """Call it before any change to a team's patterns or root causes, other than to their counts."""
    tx.put(CatalogueStamp(id=stable_id("catalogue", team), team=team, stamp=secrets.token_hex(8)))
