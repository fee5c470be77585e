"""What passed runs did in a run's situation."""

import math
from collections import defaultdict

from failgraph.graph_schema import Peers
from failgraph.memory.matching.index import Profile, TeamIndex

_CANDIDATES = 24
_MOST = 10
_REACH = 0.15  # a passed run that is this much less similar than the best is about something else
_FALLOFF = 0.05


def find_peers(index: TeamIndex, agent: str, profile: Profile) -> Peers:
    entries = index.nearest("passed", [agent], profile.vector, _CANDIDATES)
    if not entries:
        return Peers()
    similarities = [
        situation_similarity(float(entry.profile.vector @ profile.vector), wording)
        for entry, (wording,) in zip(entries, index.likeness(profile, entries, ["asked"]), strict=True)
    ]
    best = max(similarities)
    ranked = sorted(zip(similarities, entries, strict=True), key=lambda pair: -pair[0])
    peers = [(similarity, entry) for similarity, entry in ranked[:_MOST] if similarity >= best - _REACH]
    weights = [math.exp((similarity - best) / _FALLOFF) for similarity, _ in peers]
    shares: dict[str, float] = defaultdict(float)
    for weight, (_, entry) in zip(weights, peers, strict=True):
        for tool in entry.exemplar.tools:
            shares[tool] += weight / sum(weights)
    return Peers(
        count=len(peers),
        similarity=round(best, 4),
        tool_shares={tool: round(share, 4) for tool, share in sorted(shares.items())},
    )


def situation_similarity(meaning: float, wording: float) -> float:
    """From the cosines of two requests' embeddings and of all their users' words."""
    return min(1.0, max(0.0, 0.6 * meaning + 0.4 * math.sqrt(wording)))
