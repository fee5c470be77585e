"""Background work of a server. Its queue is the store, so a restart or another replica carries on."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta

from failgraph.graph_schema import FailgraphError, now
from failgraph.graph_schema.nodes import RunNode
from failgraph.memory.runs import walk_runs
from failgraph.service.act.alerts.outbox import deliver_alerts
from failgraph.service.act.alerts.watching import watch_agents
from failgraph.service.detect.retraining import retrain_detectors, screen_new_runs
from failgraph.service.ingest.live import assemble_due_traces
from failgraph.service.ingest.pipeline import Pipeline, claim_runs, is_unclaimed
from failgraph.service.operate.sampling import apply_retention
from failgraph.service.runtime import Runtime
from failgraph.storage import Below

logger = logging.getLogger(__name__)

_PENDING = ["stored", "checked"]
_IDLE_SECONDS = 0.5
_BACK_OFF_SECONDS = 5.0
_STOP_SECONDS = 10.0
_POSTPONE = timedelta(minutes=10)


def count_pending(runtime: Runtime) -> int:
    with runtime.store.read() as tx:
        return tx.count(RunNode, stage=_PENDING)


def finish_pending_runs(runtime: Runtime) -> bool:
    """Each server claims a page of runs at a time, so they share the work."""
    for page in walk_runs(runtime.store, {"stage": _PENDING}):
        by_team = defaultdict(list)
        for node in sorted(filter(is_unclaimed, page), key=lambda node: node.received_at):
            by_team[node.team].append(node.id)
        for team, run_ids in by_team.items():
            _finish(runtime, team, run_ids)
    return False


def judge_postponed_runs(runtime: Runtime) -> bool:
    """The run that has waited longest goes first, so one that always times out holds up no other."""
    if runtime.llm is None or runtime.llm.breaker.is_open:
        return False

    def next_due() -> list[RunNode]:
        with runtime.store.read() as tx:
            return tx.find(RunNode, postponed_at=Below(now()), order_by="postponed_at", limit=1)

    if not next_due():
        return False
    with runtime.lease("postponed runs") as held:
        for node in next_due() if held else ():
            Pipeline(runtime, node.team).judge_postponed(node)
        return held


JOBS: tuple[Callable[[Runtime], bool], ...] = (
    finish_pending_runs,
    judge_postponed_runs,
    watch_agents,
    deliver_alerts,
    assemble_due_traces,
    retrain_detectors,
    screen_new_runs,
    apply_retention,
)
"""Each is called again and again, at once when it says that there is more to do."""


class _Stopping(Exception):
    """Ends the pipeline between two runs."""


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
        """A run that is still with the LLM stays pending, and is taken up again later."""
        self._runtime.stopping.set()
        for thread in self._threads:
            thread.join(_STOP_SECONDS)

    def _repeat(self, job: Callable[[Runtime], bool]) -> None:
        pause = 0.0
        while not self._runtime.stopping.wait(pause):
            try:
                pause = 0.0 if job(self._runtime) else _IDLE_SECONDS
            except _Stopping:
                return
            except FailgraphError as error:
                logger.warning("background work is waiting: %s", error)
                pause = _BACK_OFF_SECONDS
            except Exception:  # the thread must outlive a bug
                logger.exception("background work failed")
                pause = _BACK_OFF_SECONDS


def _finish(runtime: Runtime, team: str, run_ids: list[str]) -> None:
    def stop_if_asked(finished: int) -> None:
        if runtime.stopping.is_set():
            raise _Stopping

    pipeline = Pipeline(runtime, team, stop_if_asked)
    claimed = runtime.store.write_concurrently(team, lambda tx: claim_runs(tx, run_ids, pipeline.claimant))
    try:
        pipeline.finish(claimed)
    except (FailgraphError, _Stopping):
        raise
    except Exception:  # noqa: BLE001 - one run that trips a bug must not block those behind it
        for run_id in claimed:
            _finish_or_postpone(runtime, team, pipeline, run_id)


def _finish_or_postpone(runtime: Runtime, team: str, pipeline: Pipeline, run_id: str) -> None:
    try:
        pipeline.finish([run_id])
    except (FailgraphError, _Stopping):
        raise
    except Exception:
        logger.exception("could not diagnose %s", run_id)
        runtime.store.write_concurrently(
            team, lambda tx: claim_runs(tx, [run_id], pipeline.claimant, _POSTPONE)
        )
