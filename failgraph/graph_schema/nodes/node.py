from failgraph.graph_schema.paths import *  # noqa: F403
