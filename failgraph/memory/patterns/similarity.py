"""Decide whether two root causes are one problem."""

from collections.abc import Sequence

import numpy as np

from failgraph.graph_schema import DESCRIBED, Fingerprint, stable_id
from failgraph.graph_schema.nodes import RootCause
from failgraph.memory.embeddings import Embedder, Vectors
from failgraph.memory.patterns.wording import code_names, gist, is_described, wording

SAME_WORDING = 0.8
SAME_ERROR = 0.9
"""Error messages are short and share their boilerplate, so they must be closer than sentences."""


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


def same_problem(cause: RootCause, relatives: Sequence[RootCause]) -> list[RootCause]:
    """Those of its family that are this cause in other words, nearest first."""
    if not relatives:
        return []
    threshold = SAME_WORDING if is_described(cause.fingerprint) else SAME_ERROR
    scores = gists(relatives) @ gists([cause])[0]
    nearest = [relatives[row] for row in np.argsort(-scores, kind="stable") if scores[row] >= threshold]
    return [other for other in nearest if not _contradict(cause, other)]


def _contradict(one: RootCause, other: RootCause) -> bool:
    tools = {one.fingerprint.tool, other.fingerprint.tool} - {None}
    return len(tools) > 1 or code_names(one) != code_names(other)
