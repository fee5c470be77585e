from failgraph.storage.models.guard import *  # noqa: F403
