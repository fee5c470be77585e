"""The embedding model that tests share, loaded once."""

import numpy as np

from failgraph.memory.embeddings import load_embedder


def real_embedder():
    return load_embedder()


class ConstantEmbedder:
    """Knows nothing of meaning, so whatever still works with it owes nothing to embeddings."""

    name = "constant"

    def embed(self, texts):
        return np.full((len(texts), 4), 0.5, dtype=np.float32)
