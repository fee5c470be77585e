"""Let one process at a time do a job that all servers share. Another takes over from one that dies."""

import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from failgraph.graph_schema import Unavailable, now
from failgraph.storage import Store, Writer
from failgraph.storage.models import Lease

logger = logging.getLogger(__name__)

LEASE_SECONDS = 15.0
"""How long a job waits for a holder that died."""

_NO_TEAM = ""


@contextmanager
def lease(store: Store, name: str) -> Iterator[bool]:
    """Whether the job is ours. If so, it stays ours for as long as the block runs."""
    holder, done = uuid.uuid4().hex, threading.Event()

    def hold(seconds: float) -> bool:
        def extend(tx: Writer) -> bool:
            current = tx.get(Lease, name)
            if free := current is None or current.holder == holder or current.until <= now():
                tx.put(Lease(id=name, holder=holder, until=now() + timedelta(seconds=seconds)))
            return free

        return store.write_concurrently(_NO_TEAM, extend)

    def renew() -> None:
        while not done.wait(LEASE_SECONDS / 3):
            with suppress(Unavailable):
                if not hold(LEASE_SECONDS):
                    logger.warning("another process has taken over a job")
                    return

    if not hold(LEASE_SECONDS):
        yield False
        return
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield True
    finally:
        done.set()
        renewing.join()
        with suppress(Unavailable):  # then it runs out
            hold(0)
