"""Keep only a sample of the older runs that did not fail. The tallies go on counting all of them."""

import zlib
from collections.abc import Callable, Mapping
from datetime import timedelta

from failgraph.detection import MOST_LABELS
from failgraph.graph_schema import now
from failgraph.memory.retention import prune_runs
from failgraph.memory.runs import walk_runs
from failgraph.service.runtime import Runtime
from failgraph.storage import Below, Condition
from failgraph.storage.models import Agent, RunNode

_LOOK_EVERY_SECONDS = 3600


def prune_where(
    runtime: Runtime,
    team: str,
    where: Mapping[str, Condition],
    spared: Callable[[RunNode], bool] | None = None,
) -> int:
    pruned = 0
    for page in walk_runs(runtime.store, {**where, "team": team, "stage": "done"}):
        if seen := {node.id: node.version for node in page if not (spared and spared(node))}:
            with runtime.store.write(team) as tx:
                nodes = [
                    node for node in tx.get_many(RunNode, seen).values() if node.version == seen[node.id]
                ]
                prune_runs(tx, runtime.matcher, team, nodes)
            pruned += len(nodes)
    return pruned


def sample_passed_runs(runtime: Runtime, team: str, agent: str, days: float, share: float) -> int:
    """The runs that the detector learns from all stay, or it would think failure more common than it is."""
    pruned = 0
    for outcome in ("success", "unknown"):
        where: dict[str, Condition] = {"agent": agent, "outcome": outcome, "failed": False}
        with runtime.store.read() as tx:
            oldest_needed = tx.find(
                RunNode, order_by="received_at", descending=True, limit=1, offset=MOST_LABELS - 1, team=team,
                **where,
            )  # fmt: skip
        for node in oldest_needed:
            cutoff = Below(min(node.received_at, now() - timedelta(days=days)))
            pruned += prune_where(
                runtime, team, {**where, "received_at": cutoff}, lambda run: _draw(run.id) < share
            )
    return pruned


def apply_retention(runtime: Runtime) -> bool:
    """A server's job, when `FAILGRAPH_PASSED_DAYS` is set."""
    days, share = runtime.settings.passed_days, runtime.settings.passed_sample
    if days is not None:
        with runtime.lease("retention") as held:
            with runtime.store.read() as tx:
                agents = tx.find(Agent) if held else []
            for agent in agents:
                sample_passed_runs(runtime, agent.team, agent.name, days, share)
    runtime.stopping.wait(_LOOK_EVERY_SECONDS)
    return False


def _draw(run_id: str) -> float:
    """From 0 to 1, and the same every time, so that a run in the sample stays in it."""
    return zlib.crc32(f"sample {run_id}".encode()) / 2**32
