"""Background work of a server. Its queue is the store, so a restart or another replica carries on."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable

from failgraph.graph_schema import FailgraphError, one_line
from failgraph.memory.runs import walk_runs
from failgraph.service.act.alerts import deliver_alerts, watch_agents
from failgraph.service.detect.retraining import retrain_detectors
from failgraph.service.ingest.live import assemble_due_traces
from failgraph.service.ingest.pipeline import Pipeline, claim_runs, is_unclaimed
from failgraph.service.ingest.reading import read_waiting_runs
from failgraph.service.operate.sampling import apply_retention
from failgraph.service.runtime import Runtime
from failgraph.storage import Writer
from failgraph.storage.models import RunNode
from failgraph.storage.tallies import recounting

logger = logging.getLogger(__name__)

_PENDING = ["stored", "checked"]
_IDLE_SECONDS = 0.5
_BACK_OFF_SECONDS = 5.0
_STOP_SECONDS = 10.0
_MOST_ATTEMPTS = 3


def count_pending(runtime: Runtime) -> int:
    with runtime.store.read() as tx:
        return tx.count(RunNode, stage=_PENDING)


def finish_pending_runs(runtime: Runtime) -> bool:
    """Each server claims a page of runs at a time, so they share the work."""
    for page in walk_runs(runtime.store, {"stage": _PENDING}):
        batches = defaultdict(list)
        for node in sorted(filter(is_unclaimed, page), key=lambda node: node.received_at):
            # A run that was taken up before goes alone, so that one bad run sets no other aside.
            batches[node.team, node.id if node.attempts else None].append(node.id)
        for (team, _), run_ids in batches.items():
            if runtime.stopping.is_set():
                return False
            _finish(runtime, team, run_ids)
    return False


def catch_up_graph(runtime: Runtime) -> bool:
    """Each team has its turn, so that one's rebuild holds up no other."""
    finished = [runtime.graph.catch_up(team, _IDLE_SECONDS) for team in runtime.graph.due()]
    return not all(finished)


JOBS: tuple[Callable[[Runtime], bool], ...] = (
    finish_pending_runs,
    read_waiting_runs,
    watch_agents,
    deliver_alerts,
    assemble_due_traces,
    retrain_detectors,
    apply_retention,
    catch_up_graph,
)
"""Each is called again and again, at once when it says that there is more to do."""


class Worker:
    """A thread for each job, so that a slow LLM holds up nothing else."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._threads = [threading.Thread(target=self._repeat, args=(job,), daemon=True) for job in JOBS]

    def start(self) -> None:
        self._runtime.stopping.clear()
        self._runtime.has_worker = True
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """A run that is still with the LLM goes on waiting, and is read later."""
        self._runtime.stopping.set()
        if self._runtime.llm:
            self._runtime.llm.close()
        for thread in self._threads:
            thread.join(_STOP_SECONDS)

    def _repeat(self, job: Callable[[Runtime], bool]) -> None:
        pause = 0.0
        while not self._runtime.stopping.wait(pause):
            try:
                pause = 0.0 if job(self._runtime) else _IDLE_SECONDS
            except FailgraphError as error:
                logger.warning("background work is waiting: %s", error)
                pause = _BACK_OFF_SECONDS
            except Exception:  # the thread must outlive a bug
                logger.exception("background work failed")
                pause = _BACK_OFF_SECONDS


def _finish(runtime: Runtime, team: str, run_ids: list[str]) -> None:
    pipeline = Pipeline(runtime, team)
    with runtime.store.write(team) as tx:
        for node in tx.get_many(RunNode, run_ids).values():
            if node.attempts >= _MOST_ATTEMPTS and node.stage != "done" and is_unclaimed(node):
                _set_aside(tx, node)
        claimed = claim_runs(tx, run_ids, pipeline.claimant)
    try:
        pipeline.finish(claimed)
    except Exception as error:
        with runtime.store.write(team) as tx:
            for node in tx.find(RunNode, id=claimed, stage=_PENDING, claimed_by=pipeline.claimant):
                node.claimed_until, node.error = None, one_line(f"{type(error).__name__}: {error}", 300)
                node.attempts -= isinstance(
                    error, FailgraphError
                )  # an outage or a setting is not the run's doing
                tx.put(node)
        if isinstance(error, FailgraphError):
            raise
        logger.exception("could not check %s", ", ".join(claimed[:3]))


def _set_aside(tx: Writer, node: RunNode) -> None:
    """It keeps its text and its outcome, and `rediagnose` takes it up again."""
    with recounting(tx, node):
        node.stage, node.unexplained = "done", node.failed and node.root_cause_id is None
        node.error = node.error or f"its checks were begun {node.attempts} times and never finished"
    logger.error("%s is set aside: %s", node.id, node.error)
