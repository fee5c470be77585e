"""A database that holds the record, and the transactions on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from threading import Lock

from sqlalchemy import Connection, Engine, event, exc
from sqlalchemy.engine import ExceptionContext

from failgraph.graph_schema import FailgraphError, InvalidInput, Unavailable
from failgraph.storage.migrations import FORMAT_VERSION, require_current, stored_version
from failgraph.storage.session import QueuedJob, Reader, Writer

WRITER_WAIT_SECONDS = 120
"""How long a writer waits for its turn before the store counts as unavailable."""


class Store(ABC):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.on_jobs: Callable[[Iterable[QueuedJob]], None] | None = None
        """Told of each commit's jobs, where the database keeps no queue."""
        self._closed = False
        event.listen(engine, "handle_error", self._raise_plainly)

    def version(self) -> int | None:
        """Its format's. None while it has none of today's tables."""
        with self._connect() as connection:
            return stored_version(connection)

    def make_current(self) -> None:
        """Create or migrate the tables, in one transaction."""
        if self.version() != FORMAT_VERSION:
            with self._connect() as connection:
                self._prepare(connection)

    @contextmanager
    def read(self) -> Iterator[Reader]:
        """A snapshot, which never waits for a writer."""
        with self._connect() as connection:
            self._begin_read(connection)
            tx = Reader(connection)
            with closing(tx.session):
                yield tx

    @contextmanager
    def write(self, team: str | None = None, *, freeing: bool = False) -> Iterator[Writer]:
        """All or nothing, and durable on exit. Nobody else writes for the team meanwhile, or at all.

        A write that is `freeing` space may use the room that is kept for that on a full disk.
        """
        with (
            self._turn(team),
            self._connect() as connection,
            self._with_reserve(connection) if freeing else nullcontext(),
        ):
            self._begin_write(connection, team)
            require_current(connection)  # a newer Failgraph may have migrated it meanwhile
            tx = Writer(connection, partial(self._lock_common_rows, connection))
            with closing(tx.session):
                yield tx
                tx.flush()
                if not freeing:
                    self._require_room(connection)
                self._insert_jobs(connection, tx.jobs)
                _commit(connection)
            self._committed(connection, tx.deleted_sensitive)
        if tx.jobs and (tell := self.on_jobs):
            tell(tx.jobs)

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[bool]:
        """Whether nobody else has the name. If so, it is ours until the block or the process ends."""

    def close(self) -> None:
        self._closed = True
        self.engine.dispose()

    def _connect(self) -> Connection:
        if self._closed:
            raise Unavailable("the store is closed")
        try:
            return self.engine.connect()
        except exc.TimeoutError:
            raise Unavailable("the store is busy: all of this process's connections are in use") from None

    @contextmanager
    def _turn(self, team: str | None) -> Iterator[None]:
        """Threads queue here, so that only one of them holds a connection while it waits."""
        queue = self._queue(team)
        if not queue.acquire(timeout=WRITER_WAIT_SECONDS):
            raise Unavailable(
                f"the store is busy: another write has taken over {WRITER_WAIT_SECONDS} seconds"
            )
        try:
            yield
        finally:
            queue.release()

    def _raise_plainly(self, context: ExceptionContext) -> None:
        error = context.original_exception
        if isinstance(error, FailgraphError):  # from a column type
            raise error
        if isinstance(error, UnicodeEncodeError):
            raise InvalidInput("the text is not valid Unicode: it holds half of a surrogate pair")
        if isinstance(error, OverflowError):
            raise InvalidInput("a number or a time is too large to store")
        if not context.is_pre_ping and (plain := self._explain(error)):
            raise plain

    @abstractmethod
    def _explain(self, error: BaseException) -> FailgraphError | None:
        """The driver's error as one that a user can act on. None for a bug."""

    @abstractmethod
    def _prepare(self, connection: Connection) -> None: ...

    @abstractmethod
    def _queue(self, team: str | None) -> Lock: ...

    @abstractmethod
    def _begin_read(self, connection: Connection) -> None: ...

    @abstractmethod
    def _begin_write(self, connection: Connection, team: str | None) -> None: ...

    def _with_reserve(self, connection: Connection) -> AbstractContextManager[None]:
        return nullcontext()

    def _insert_jobs(self, connection: Connection, jobs: Iterable[QueuedJob]) -> None:  # noqa: B027
        """Where the database keeps the queue."""

    def _require_room(self, connection: Connection) -> None:  # noqa: B027
        """Refuse a commit that would leave no room for a deletion."""

    def _lock_common_rows(self, connection: Connection) -> None:  # noqa: B027
        """Hold the rows that belong to no team until the commit."""

    def _committed(self, connection: Connection, deleted_sensitive: bool) -> None:  # noqa: B027
        """Clear up after a write."""


def _commit(connection: Connection) -> None:
    try:
        connection.commit()
    except BaseException:
        if not connection.invalidated:  # SQLite keeps a transaction open, with its lock, if it cannot commit
            connection.connection.rollback()
        raise
