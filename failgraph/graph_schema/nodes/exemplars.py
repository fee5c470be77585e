from failgraph.storage.models.exemplars import *  # noqa: F403
