"""Spread a large ingest, or a backlog, over the cores."""

import gc
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import TypeVar

from failgraph.graph_schema import Unavailable

T = TypeVar("T")
R = TypeVar("R")

_IDLE_SECONDS = 60
_NICENESS = 10
_GC_THRESHOLD = 50_000


class ProcessPool:
    """Started on first use. Its processes yield the cores to requests, and end when they have been idle."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._starting = threading.Lock()
        self._executor: Executor | None = None

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """In order, reading only a little ahead."""
        executor, running = self._started(), deque[Future[R]]()
        try:
            for item in items:
                running.append(executor.submit(work, item))
                if len(running) > self.size:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        except BrokenExecutor:
            self._executor = None
            raise Unavailable(
                "an ingest process was killed, perhaps for its memory; send the runs again"
            ) from None
        finally:
            for future in running:
                future.cancel()

    def close(self) -> None:
        if executor := self._executor:
            self._executor = None
            executor.shutdown()

    def _started(self) -> Executor:
        # Unlike multiprocessing, loky neither forks a process with threads nor runs the user's script again.
        from loky import ProcessPoolExecutor

        with self._starting:
            self._executor = self._executor or ProcessPoolExecutor(
                self.size,
                timeout=_IDLE_SECONDS,
                initializer=_prepare,
                initargs=(os.getpid(),),
                env={"OMP_NUM_THREADS": "1"},
            )
            return self._executor


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _prepare(parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    gc.set_threshold(_GC_THRESHOLD)
    if hasattr(os, "nice"):
        os.nice(_NICENESS)


def _end_with(parent: int) -> None:
    """If the parent is killed, a busy process would wait for ever to hand over its result."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
