"""Decide whether two root causes are one problem. Embeddings propose, and their terms decide."""

from collections.abc import Sequence

import numpy as np

from failgraph.graph_schema import DESCRIBED, Fingerprint, stable_id
from failgraph.graph_schema.nodes import RootCause
from failgraph.memory.embeddings import Embedder, Vectors
from failgraph.memory.patterns.terms import says, terms
from failgraph.memory.patterns.wording import code_names, gist, is_described, wording

_CANDIDATES = 20
_SAME_TERMS = 0.4
"""How near two wordings must be when each says what the other does."""
_MORE_DETAIL = 0.6
"""How near they must be when one says more, which could make it another cause."""


def family(team: str, fingerprint: Fingerprint) -> str:
    """Causes in words are compared with each other, and a rule's with that rule's on the same tool."""
    if is_described(fingerprint):
        return stable_id("family", team, DESCRIBED)
    return stable_id("family", team, fingerprint.mechanism, fingerprint.tool)


def embed_causes(embedder: Embedder, causes: Sequence[RootCause]) -> None:
    vectors = embedder.embed([text for cause in causes for text in (wording(cause), gist(cause))])
    for cause, whole, core in zip(causes, vectors[0::2], vectors[1::2], strict=True):
        cause.vector, cause.gist_vector = whole.tobytes(), core.tobytes()


def gists(causes: Sequence[RootCause]) -> Vectors:
    return np.stack([np.frombuffer(cause.gist_vector, dtype=np.float32) for cause in causes])


def same_problem(cause: RootCause, relatives: Sequence[RootCause]) -> RootCause | None:
    """The nearest of its family that is this cause in other words."""
    if not relatives:
        return None
    scores = gists(relatives) @ gists([cause])[0]
    nearest = np.argsort(-scores, kind="stable")[:_CANDIDATES]
    return next((relatives[row] for row in nearest if _alike(cause, relatives[row], scores[row])), None)


def _alike(one: RootCause, other: RootCause, nearness: float) -> bool:
    tools = {one.fingerprint.tool, other.fingerprint.tool} - {None}
    if len(tools) > 1 or code_names(one) != code_names(other):
        return False
    ours, theirs = terms(gist(one)), terms(gist(other))
    directions = says(ours, theirs) + says(theirs, ours)
    if is_described(one.fingerprint):
        return directions > 0 and nearness >= (_SAME_TERMS if directions == 2 else _MORE_DETAIL)
    # A rule's error is a program's own text, where each word that differs was meant to.
    return directions == 2 and set(ours) == set(theirs) and nearness >= _SAME_TERMS
