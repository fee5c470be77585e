from failgraph.storage.tallies import *  # noqa: F403
