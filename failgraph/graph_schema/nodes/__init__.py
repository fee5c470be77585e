from failgraph.graph_schema.paths import PathNode, describe_path
from failgraph.storage.models import *  # noqa: F403
