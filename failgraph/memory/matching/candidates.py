"""Choose the few stored runs that a run is compared with in full."""

from collections.abc import Iterable

from failgraph.memory.embeddings import Vectors
from failgraph.memory.matching.index import Entry, TeamIndex, clues, symptoms
from failgraph.memory.matching.signatures import Signature
from failgraph.memory.matching.words import first_distinct

_NEAREST_FAILED = 96
_NEAREST = 24
_CLUES = 12
_PER_CLUE = 6
_PER_SHARED_CAUSE = 8


def own_candidates(
    index: TeamIndex, agent: str, signature: Signature, vector: Vectors, cause_id: str | None
) -> list[Entry]:
    """Those with the nearest requests, and those that failed on something that this run also shows."""
    others = [name for name in index.agents("failed") if name != agent]
    notable = [moment for moment in signature.moments if moment.changes_state or moment.kind == "repeat"]
    leads = first_distinct(
        [
            [cause_id] if cause_id else [],
            *(clues(moment) for moment in signature.moments if moment.kind == "error"),
            *map(symptoms, signature.moments),
            *map(clues, notable),
        ],
        _CLUES,
    )
    return _distinct(
        [
            index.nearest("failed", [agent], vector, _NEAREST_FAILED),
            index.nearest("failed", others, vector, _NEAREST),
            index.nearest("corrected", index.agents("corrected"), vector, _NEAREST),
            index.nearest("passed", [agent], vector, _NEAREST),
            *(index.latest(lead, _PER_CLUE) for lead in leads),
        ]
    )


def shared_candidates(index: TeamIndex, cause_id: str) -> list[Entry]:
    """Chosen by root cause alone, so that the team's other runs have no effect on the answer."""
    return index.latest(cause_id, _PER_SHARED_CAUSE)


def _distinct(groups: Iterable[list[Entry]]) -> list[Entry]:
    return list({entry.exemplar.id: entry for group in groups for entry in group}.values())
