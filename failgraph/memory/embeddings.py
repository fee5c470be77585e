"""Turn short texts into unit vectors."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


class Embedder(Protocol):
    @property
    def name(self) -> str:
        """Equal names promise equal vectors."""

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One unit-length row for each text."""
