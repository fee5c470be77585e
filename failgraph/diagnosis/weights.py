from failgraph import checks
from failgraph.graph_schema import Baseline

check_behind = checks.check_behind


def weigh(_: object, check: checks.Check, baseline: Baseline, tool: str | None) -> float:
    return checks.weigh(check, baseline, tool)
