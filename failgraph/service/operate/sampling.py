"""Keep only a sample of the older runs that did not fail. The tallies go on counting all of them."""

import zlib
from datetime import timedelta

from failgraph.detection import MOST_LABELS
from failgraph.graph_schema import Outcome, now
from failgraph.service.jobs import job
from failgraph.service.operate.removal import prune_selected
from failgraph.service.runtime import Runtime
from failgraph.storage.models import Agent
from failgraph.storage.selection import Selection


def sample_passed_runs(runtime: Runtime, team: str, agent: str, days: float, share: float) -> int:
    """The runs that the detector learns from all stay, or it would think failure more common than it is."""
    pruned = 0
    outcomes: tuple[Outcome, ...] = ("success", "unknown")
    for outcome in outcomes:
        selection = Selection(team, {"agent": agent, "outcome": outcome, "failed": False})
        with runtime.store.read() as tx:
            oldest_needed = tx.latest_runs(selection.where(tx), limit=1, offset=MOST_LABELS - 1)
        for node in oldest_needed:
            before = min(node.received_at, now() - timedelta(days=days))
            pruned += prune_selected(runtime, selection, before, lambda run_id: _draw(run_id) < share)
    return pruned


@job(due=lambda runtime: [] if runtime.settings.passed_days is None else [()], every=3600)
def apply_retention(runtime: Runtime) -> None:
    days, share = runtime.settings.passed_days, runtime.settings.passed_sample
    with runtime.store.read() as tx:
        agents = tx.find(Agent)
    for agent in agents:
        if days is not None and not runtime.stopping.is_set():
            sample_passed_runs(runtime, agent.team, agent.name, days, share)


def _draw(run_id: str) -> float:
    """From 0 to 1, and the same every time, so that a run in the sample stays in it."""
    return zlib.crc32(f"sample {run_id}".encode()) / 2**32
