"""Connections and transactions on the SQLite file."""

import errno
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Lock

from failgraph.graph_schema.errors import InvalidInput, StoreFull, Unavailable
from failgraph.graph_schema.nodes import Transcript
from failgraph.storage.protocol import WRITER_WAIT_SECONDS, Reader, T, Writer
from failgraph.storage.sqlite import schema
from failgraph.storage.sqlite.session import SqliteSession
from failgraph.storage.transactions import NodeReader, UnitOfWork, turn_to_write

FILE_NAME = "failgraph.db"
_LOG_BYTES_KEPT = 64 * 2**20
_SCRUB_WAIT_SECONDS = 1
_PROBLEMS = {
    sqlite3.SQLITE_BUSY: "is locked by another process",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check its permissions",
    sqlite3.SQLITE_CORRUPT: "is damaged; restore a backup",
    sqlite3.SQLITE_IOERR: "cannot be read or written; check the disk and its free space",
    sqlite3.SQLITE_NOTADB: "is damaged, or is not a Failgraph store",
    sqlite3.SQLITE_PERM: "cannot be opened; check its permissions",
    sqlite3.SQLITE_PROTOCOL: "is locked by another process",
    sqlite3.SQLITE_READONLY: "is read-only",
}


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        _make_folder(folder)
        self._path = folder / FILE_NAME
        self._idle: list[sqlite3.Connection] = []
        self._pool_lock = Lock()
        self._write_lock = Lock()
        self._closed = False
        self._log_holds_deleted_text = False
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._prepare()
            on_failure.pop_all()

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with self._connection() as connection:
            connection.execute("BEGIN")
            schema.stored_version(connection)  # also fixes the snapshot at this moment
            yield NodeReader(SqliteSession(connection))

    def snapshot(self) -> AbstractContextManager[Reader]:
        return self.read()

    def write(self, team: str | None = None) -> AbstractContextManager[Writer]:
        return self._transaction(scrub=True)

    def write_concurrently(self, team: str, work: Callable[[Writer], T]) -> T:
        # It often removes what is derived from runs that stay, which is not worth a scrub.
        with self._transaction(scrub=False) as tx:
            return work(tx)

    @contextmanager
    def _transaction(self, *, scrub: bool) -> Iterator[Writer]:
        with turn_to_write(self._write_lock), self._connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            schema.stored_version(connection)  # a newer Failgraph may have migrated it meanwhile
            session = SqliteSession(connection)
            work = UnitOfWork(session)
            yield work
            work.flush()
            connection.commit()
            if Transcript in session.removed or (scrub and session.removed):
                self._scrub_log(connection, _SCRUB_WAIT_SECONDS)
            elif self._log_holds_deleted_text:
                self._scrub_log(connection, 0)

    def close(self) -> None:
        with self._pool_lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()

    def _prepare(self) -> None:
        with self._connection() as connection:
            _switch_to_wal(connection)
            if not schema.is_current(connection):
                connection.execute("BEGIN IMMEDIATE")
                schema.upgrade(connection)
                connection.commit()

    def _scrub_log(self, connection: sqlite3.Connection, wait_seconds: float) -> None:
        """Empty the write-ahead log. If a reader still needs it, the next write tries again."""
        self._log_holds_deleted_text = True
        connection.execute(f"PRAGMA busy_timeout = {wait_seconds * 1000:.0f}")
        with suppress(sqlite3.OperationalError):  # the commit stands, even on a full disk
            blocked = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
            self._log_holds_deleted_text = bool(blocked)
        connection.execute(f"PRAGMA busy_timeout = {WRITER_WAIT_SECONDS * 1000:.0f}")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """Lend a connection, and roll back whatever it comes back with."""
        with self._plain_errors():
            with self._pool_lock:
                if self._closed:
                    raise Unavailable("the store is closed")
                connection = self._idle.pop() if self._idle else self._connect()
            try:
                yield connection
            finally:
                connection.rollback()
                with self._pool_lock:
                    if self._closed:
                        connection.close()
                    else:
                        self._idle.append(connection)

    def _connect(self) -> sqlite3.Connection:
        is_new = not self._path.exists()
        connection = sqlite3.connect(
            self._path, timeout=WRITER_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        if is_new:
            self._path.chmod(0o600)  # the folder may be one that others can list
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
            f"PRAGMA journal_size_limit = {_LOG_BYTES_KEPT};"
        )
        return connection

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0)
            # Growing the log's index is the first write to fail on a disk that is full at opening.
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
                raise _disk_full(self._path.parent) from error
            if problem := _PROBLEMS.get(code & 0xFF):
                raise Unavailable(f"the store {problem}", place=str(self._path)) from error
            raise


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InvalidInput(f"the store must be a folder, but {folder} is a file or lies in one") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _disk_full(folder) from error
        raise Unavailable(f"cannot create the store's folder {folder}: {error.strerror}") from error


def _disk_full(folder: Path) -> StoreFull:
    return StoreFull("the store's disk is full; free some space and try again", place=str(folder))


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock, so two processes that open a new store must take turns."""
    deadline = time.monotonic() + WRITER_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
