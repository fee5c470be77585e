"""Run the jobs, inside a server or by themselves."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import failgraph.service.local
import failgraph.service.operate.sampling  # noqa: F401 - these declare jobs
from failgraph.graph_schema import FailgraphError
from failgraph.service.ingest import live  # noqa: F401
from failgraph.service.ingest.intake import count_backlog
from failgraph.service.jobs import JOBS, Job, job
from failgraph.service.runtime import Runtime
from failgraph.storage import QueuedJob
from failgraph.storage.jobs import LocalEngine, ProcrastinateEngine

logger = logging.getLogger(__name__)

_BACK_OFF_SECONDS = 5.0
_STOP_SECONDS = 10.0
_BACKLOG_FOR_POOL = 50


@job(due=lambda runtime: [(team,) for team in runtime.graph.due()], every=0.5)
def catch_up_graph(runtime: Runtime, team: str) -> bool:
    return not runtime.graph.catch_up(team, seconds=1)


def _run_job(runtime: Runtime, queued: QueuedJob) -> bool:
    return JOBS[queued.name](runtime, *queued.names)


class Worker:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # Checking is bound by the processor, so more threads would only slow the answers to requests.
        self._slots = {"runs": 2, "upkeep": 4}
        # A job makes several calls at once, and those that we cannot make are for other workers.
        if runtime.llm:
            self._slots["llm"] = max(2, runtime.llm.settings.parallel // 4)
        is_shared = runtime.store.engine.name == "postgresql"
        self._engine = (ProcrastinateEngine if is_shared else LocalEngine)(
            runtime.store, self._run, self._slots, runtime.stopping
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """At the end, a run that is still with the LLM goes on waiting, and is read later."""
        jobs = [job for job in JOBS.values() if job.queue in self._slots]
        threads = [threading.Thread(target=self._start_when_due, args=(job,), daemon=True) for job in jobs]
        threads.append(threading.Thread(target=self._engine.serve, daemon=True))
        self._runtime.has_worker = True
        self._runtime.stopping.clear()
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._runtime.stopping.set()
            if self._runtime.llm:
                self._runtime.llm.close()
            for thread in threads:
                thread.join(_STOP_SECONDS)

    def _run(self, queued: QueuedJob) -> None:
        with self._backing_off(queued.name):
            if self._is_behind(queued):  # in this process, the work would slow the requests that bring more
                [has_more] = self._runtime.in_pool(_run_job, [queued])
            else:
                has_more = _run_job(self._runtime, queued)
            if has_more:
                self._engine.submit([queued])

    def _is_behind(self, queued: QueuedJob) -> bool:
        if queued.queue != "runs" or self._runtime.pool.size == 1:
            return False
        return count_backlog(self._runtime, team=queued.names[0]) >= _BACKLOG_FOR_POOL

    def _start_when_due(self, job: Job) -> None:
        pause = 0.0
        while not self._runtime.stopping.wait(pause):
            started = time.thread_time()
            with self._backing_off(job.queued().name):
                if due := {job.queued(*names) for names in job.due(self._runtime)}:
                    self._engine.submit(due)
            every = job.every(self._runtime) if callable(job.every) else job.every
            pause = max(every, 20 * (time.thread_time() - started))  # looking never takes much of a core

    @contextmanager
    def _backing_off(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the worker must outlive a bug
            if isinstance(error, FailgraphError):
                logger.warning("%s is waiting: %s", name, error)
            else:
                logger.exception("%s failed", name)
            self._runtime.stopping.wait(_BACK_OFF_SECONDS)
