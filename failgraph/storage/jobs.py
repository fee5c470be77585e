"""Run queued jobs: in this process's threads on SQLite, and through Procrastinate on PostgreSQL."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, cast

from failgraph.graph_schema import Unavailable
from failgraph.storage.session import QueuedJob
from failgraph.storage.store import Store

if TYPE_CHECKING:
    from procrastinate import JobContext
    from procrastinate.manager import JobManager

    from failgraph.storage.postgres import PostgresStore

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 3.0
DEAD_AFTER_SECONDS = 15.0


class LocalEngine:
    """Keeps the queue in memory. A file lock keeps two processes off one job."""

    def __init__(
        self, store: Store, run: Callable[[QueuedJob], None], slots: Mapping[str, int], stop: threading.Event
    ) -> None:
        self._store, self._run, self._stop = store, run, stop
        self._threads = {queue: ThreadPoolExecutor(count, queue) for queue, count in slots.items()}
        self._guard = threading.Lock()
        self._waiting: set[QueuedJob] = set()
        self._started: set[QueuedJob] = set()
        store.on_jobs = self.submit

    def submit(self, jobs: Iterable[QueuedJob]) -> None:
        with self._guard:
            self._waiting.update(job for job in jobs if job.queue in self._threads)
            for job in () if self._stop.is_set() else self._waiting - self._started:
                self._started.add(job)
                self._threads[job.queue].submit(self._take, job)

    def serve(self) -> None:
        """Returns once it is told to stop and the running jobs have ended."""
        self._stop.wait()
        with self._guard:
            self._store.on_jobs = None
        for threads in self._threads.values():
            threads.shutdown(cancel_futures=True)

    def _take(self, job: QueuedJob) -> None:
        with self._guard:
            self._waiting.remove(job)
        try:
            with self._store.lock(job.key) as held:
                if held:
                    self._run(job)
        except Unavailable as error:
            logger.warning("%s is waiting: %s", job.name, error)
        finally:
            with self._guard:
                self._started.remove(job)
            self.submit([])


class ProcrastinateEngine:
    """Takes jobs from the queue that all of a store's workers share."""

    def __init__(
        self, store: Store, run: Callable[[QueuedJob], None], slots: Mapping[str, int], stop: threading.Event
    ) -> None:
        self._store, self._run, self._slots, self._stop = cast("PostgresStore", store), run, slots, stop
        self._threads = ThreadPoolExecutor(sum(slots.values()), "job")
        self._running: set[int | None] = set()
        self._idle: set[int | None] = set()
        self.submit = self._store.enqueue

    def serve(self) -> None:
        """Returns once it is told to stop and the running jobs have ended. It outlasts an outage."""
        with self._threads:
            while not self._stop.is_set():
                try:
                    asyncio.run(self._serve_until_failure())
                except Exception:
                    logger.exception("the job queue cannot be reached")
                self._stop.wait(1)

    async def _serve_until_failure(self) -> None:
        from procrastinate import App, PsycopgConnector
        from procrastinate.worker import Worker

        app = App(
            connector=PsycopgConnector(kwargs=self._store.parameters, min_size=1, max_size=4, timeout=5)
        )
        app.task(name="failgraph", pass_context=True)(self._take)
        options: dict[str, Any] = {
            "delete_jobs": "always",
            "install_signal_handlers": False,
            "fetch_job_polling_interval": 1,
            "update_heartbeat_interval": HEARTBEAT_SECONDS,
        }
        workers = [Worker(app, [queue], concurrency=count, **options) for queue, count in self._slots.items()]
        self._store.version()  # raises at once in an outage, which the pool would sit out
        async with app.open_async():
            tasks = [asyncio.create_task(worker.run()) for worker in workers]  # type: ignore[no-untyped-call]
            try:
                rescue_at = time.monotonic()
                while not (await asyncio.wait(tasks, timeout=0.1))[0] and not self._stop.is_set():
                    if time.monotonic() > rescue_at:
                        await self._release_lost_jobs(app.job_manager, {one.worker_id for one in workers})
                        rescue_at = time.monotonic() + HEARTBEAT_SECONDS
            finally:
                for task in tasks:
                    task.cancel()  # which lets the running jobs end
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _take(self, context: "JobContext", name: str, names: list[str]) -> None:
        self._running.add(context.job.id)
        try:
            job = QueuedJob(name, context.job.queue, tuple(names))
            await asyncio.wrap_future(self._threads.submit(self._run, job))
        finally:
            self._running.remove(context.job.id)

    async def _release_lost_jobs(self, jobs: "JobManager", own_workers: set[int | None]) -> None:
        """Those of a dead worker, and our own whose start or end went missing with a connection."""
        from procrastinate.exceptions import ConnectorException
        from procrastinate.jobs import Status

        ours = {job.id for job in await jobs.list_jobs_async(status="doing") if job.worker_id in own_workers}
        stalled = {job.id for job in await jobs.get_stalled_jobs(seconds_since_heartbeat=DEAD_AFTER_SECONDS)}
        idle = ours - self._running
        lost, self._idle = stalled | (idle & self._idle), idle
        for job_id in filter(None, lost):
            try:
                await jobs.finish_job_by_id_async(job_id, Status.FAILED, delete_job=True)
            except ConnectorException:
                logger.debug("another worker has released job %d", job_id)
