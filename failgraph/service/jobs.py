"""Declare work that happens after a request has been answered."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Select

from failgraph.service.runtime import Runtime
from failgraph.storage import QueuedJob, Writer

Queue = Literal["runs", "llm", "upkeep"]
"""Each has its own threads, so that a slow model or webhook holds up no run."""
Due = Callable[[Runtime], Iterable[tuple[str, ...]]]
Task = Callable[..., bool | None]

JOBS: dict[str, "Job"] = {}


@dataclass(frozen=True)
class Job:
    work: Task
    due: Due
    every: float | Callable[[Runtime], float]
    queue: Queue

    def __call__(self, runtime: Runtime, *names: str) -> bool:
        return bool(self.work(runtime, *names))

    def queued(self, *names: str) -> QueuedJob:
        return QueuedJob(self.work.__name__, self.queue, names)

    def enqueue(self, tx: Writer, *names: str) -> None:
        """Start it when `tx` commits. Of the same job with the same names, one runs and one may wait."""
        tx.jobs.add(self.queued(*names))


def job(
    *, due: Due, every: float | Callable[[Runtime], float], queue: Queue = "upkeep"
) -> Callable[[Task], Job]:
    """Make a job of `work(runtime, *names)`, which is safe to repeat and returns True if it has more to do.

    The rows say what is left to do. `due` lists the names for which something is, and workers ask it `every`
    so many seconds. So a job that was lost, or that failed, is started again.
    """

    def declare(work: Task) -> Job:
        JOBS[work.__name__] = Job(work, due, every, queue)
        return JOBS[work.__name__]

    return declare


def rows_of(query: Callable[[], "Select[*tuple[Any, ...]]"]) -> Due:
    """A job's `due`, from a query that selects its names."""

    def due(runtime: Runtime) -> list[tuple[str, ...]]:
        with runtime.store.read() as tx:
            return [tuple(row) for row in tx.execute(query().distinct())]

    return due
