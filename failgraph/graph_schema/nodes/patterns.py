from failgraph.storage.models.patterns import *  # noqa: F403
