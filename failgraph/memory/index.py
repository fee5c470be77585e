"""Embed the descriptions of failures, and find the root causes that are nearest to one."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from typing import Protocol

from failgraph.memory.embeddings import Embedder
from failgraph.storage import Above, Reader
from failgraph.storage.models import RootCause

_SUBJECT = re.compile(r"^(?:(?:the )?(?:ai )?(?:agent|assistant)|it) ")
_ANY_FAILURE = (
    "made a mistake",
    "fails to do what the user asked",
    "takes the wrong action instead of the correct one",
    "ignores the result and gives an incorrect answer",
    "did not complete the task",
    "calls a tool incorrectly",
    "gives the user a wrong reply",
    "reports something although it failed",
)
_COMMON_PART = 0.8


class VectorIndex(Protocol):
    def nearest(self, tx: Reader, team: str, vector: bytes, limit: int) -> list[str]:
        """The ids of the team's root causes whose `vector` is nearest by cosine, the nearest first.

        These are only candidates. It may lag behind the store, and name causes that are gone.
        """


def embed_description(embedder: Embedder, description: str) -> bytes:
    """A unit vector of float32.

    Fragments embed worse than sentences, and all failures sound alike. So each description becomes a sentence
    about an agent, and loses what it has in common with any failure.
    """
    texts = (_SUBJECT.sub("", text.strip().lower()).rstrip(".") for text in (description, *_ANY_FAILURE))
    rows = embedder.embed([f"the agent {text}." for text in texts])
    return mean_vector([(rows[0] - _COMMON_PART * rows[1:].mean(axis=0)).tobytes()])


def mean_vector(vectors: Sequence[bytes]) -> bytes:
    import numpy as np

    total = np.sum([np.frombuffer(vector, np.float32) for vector in vectors], axis=0)
    return bytes((total / (np.linalg.norm(total) or 1)).astype(np.float32))


class FaissIndex:
    """An exact index for each team, in this process. It catches up with the store whenever it is asked."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._teams: dict[str, _TeamVectors] = {}

    def nearest(self, tx: Reader, team: str, vector: bytes, limit: int) -> list[str]:
        with self._lock:
            held = self._teams.pop(team, None)
            if held is None or not held.catch_up(tx, len(vector)):
                held = _TeamVectors(team, len(vector))
                held.catch_up(tx, len(vector))
            self._teams[team] = held
            return held.search(vector, limit)


class _TeamVectors:
    """FAISS knows each vector by its cause's revision."""

    def __init__(self, team: str, size: int) -> None:
        import faiss

        self._team, self._size, self._latest = team, size, 0
        self._index = faiss.IndexIDMap(faiss.IndexFlatIP(size // 4))
        self._revisions: dict[str, int] = {}
        self._ids: dict[int, str] = {}

    def catch_up(self, tx: Reader, size: int) -> bool:
        """False when a cause was deleted or the model has changed, so that it must be built again."""
        import numpy as np

        if size != self._size:
            return False
        if changed := tx.find(RootCause, team=self._team, revision=Above(self._latest)):
            replaced = [self._revisions[cause.id] for cause in changed if cause.id in self._revisions]
            if replaced:
                self._index.remove_ids(np.array(replaced, np.int64))  # type: ignore[arg-type]
            for revision in replaced:
                del self._ids[revision]
            self._revisions |= {cause.id: cause.revision for cause in changed}
            self._ids |= {cause.revision: cause.id for cause in changed}
            self._latest = max(cause.revision for cause in changed)
            vectors = np.frombuffer(b"".join(cause.vector for cause in changed), np.float32)
            revisions = np.array([cause.revision for cause in changed], np.int64)
            self._index.add_with_ids(vectors.reshape(len(changed), -1), revisions)
        return len(self._ids) == tx.count(RootCause, team=self._team, revision=Above(0))

    def search(self, vector: bytes, limit: int) -> list[str]:
        import numpy as np

        _, found = self._index.search(np.frombuffer(vector, np.float32)[None], limit)
        return [self._ids[revision] for revision in found[0].tolist() if revision >= 0]
