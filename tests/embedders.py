"""The embedding model that tests share, loaded once."""

from failgraph.memory.embeddings import load_embedder


def real_embedder():
    return load_embedder()
