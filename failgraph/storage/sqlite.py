"""The embedded store: one SQLite file, with one writer at a time."""

import errno
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock

from sqlalchemy import Connection, create_engine
from sqlalchemy.pool import QueuePool

from failgraph.graph_schema import FailgraphError, InvalidInput, StoreFull, Unavailable
from failgraph.storage import archive, legacy, migrations
from failgraph.storage.models import Base
from failgraph.storage.session import Writer
from failgraph.storage.store import WRITER_WAIT_SECONDS, Store

FILE_NAME = "failgraph.db"
_LOG_BYTES_KEPT = 64 * 2**20
_SCRUB_WAIT_SECONDS = 1
_HEADROOM_BYTES = 32 * 2**20
_RESERVE_BYTES = 2**20
"""A file that is given up for a deletion when another program has filled the disk."""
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
_PLANNED_ROWS = 1_000_000
_PLANNED_VALUES = {"team": 1, "agent": 2, "outcome": 3, "failed": 3, "unexplained": 10, "release": 20}
"""How many values the planner is told that a column has. Any other has 10,000."""


class SqliteStore(Store):
    def __init__(self, folder: Path) -> None:
        _make_folder(folder)
        self._path = folder / FILE_NAME
        self._reserve = folder / "reserve"
        self._writers = Lock()
        self._log_holds_deleted_text = False
        pool = {"poolclass": QueuePool, "pool_size": 8, "max_overflow": -1, "pool_use_lifo": True}
        super().__init__(create_engine("sqlite://", creator=self._open_file, hide_parameters=True, **pool))

    @contextmanager
    def lock(self, name: str) -> Iterator[bool]:
        from filelock import FileLock, Timeout

        lock = FileLock(self._path.with_name(f"{name}.lock"), blocking=False, mode=0o600)
        try:
            lock.acquire()
        except Timeout:
            pass
        except OSError as error:
            raise Unavailable(f"cannot make a lock file: {error.strerror}", place=lock.lock_file) from None
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def _prepare(self, connection: Connection) -> None:
        self._begin_write(connection, None)
        # Formats 1 and 2 kept their version here, and refuse a file that has a higher one.
        version = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
        migrations.upgrade(connection)
        _fix_statistics(connection)
        if version in (1, 2):
            tx = Writer(connection, lambda: None)
            archive.load(tx, version, legacy.take_sqlite_rows(connection, version))
            tx.flush()
        connection.exec_driver_sql(f"PRAGMA user_version = {migrations.FORMAT_VERSION}")
        connection.commit()
        if version in (1, 2):
            with suppress(Unavailable):  # the store is whole, only larger than it need be
                connection.exec_driver_sql("PRAGMA auto_vacuum = FULL")
                connection.exec_driver_sql("VACUUM")
            self._committed(connection, deleted_sensitive=True)

    def _open_file(self) -> sqlite3.Connection:
        is_new = not self._path.exists()
        connection = sqlite3.connect(
            self._path, timeout=WRITER_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            if is_new:
                self._path.chmod(0o600)  # the folder may be one that others can list
                connection.execute("PRAGMA auto_vacuum = FULL")  # a deletion gives its room back to the disk
            _switch_to_wal(connection)
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
                f"PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = {_LOG_BYTES_KEPT};"
            )
        except BaseException:
            connection.close()
            raise
        return connection

    def _queue(self, team: str | None) -> Lock:
        return self._writers

    def _require_room(self, connection: Connection) -> None:
        size = connection.exec_driver_sql(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).scalar_one()
        growth, disk = size - self._path.stat().st_size, shutil.disk_usage(self._path.parent)
        # A new page is written twice: to the log, and later to the file.
        if growth > 0 and disk.free < 2 * growth + min(_HEADROOM_BYTES, disk.total // 4):
            raise _disk_full(self._path.parent)

    @contextmanager
    def _with_reserve(self, connection: Connection) -> Iterator[None]:
        self._reserve.unlink(missing_ok=True)
        self._committed(connection, deleted_sensitive=True)  # the log's room is needed too
        try:
            yield
        finally:
            self._keep_reserve()

    def _keep_reserve(self) -> None:
        with suppress(OSError):  # it is tried again at the next opening
            if not self._reserve.exists() and shutil.disk_usage(self._path.parent).free > 2 * _RESERVE_BYTES:
                self._reserve.touch(0o600)
                self._reserve.write_bytes(bytes(_RESERVE_BYTES))

    def make_current(self) -> None:
        super().make_current()
        self._keep_reserve()

    def version(self) -> int | None:
        try:
            return super().version()
        except StoreFull:  # even reading needs a little room, for the log's index
            self._reserve.unlink(missing_ok=True)
            return super().version()

    def _begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def _begin_write(self, connection: Connection, team: str | None) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def _committed(self, connection: Connection, deleted_sensitive: bool) -> None:
        """Empty the write-ahead log of deleted text. If a reader still needs it, the next write tries."""
        if not (deleted_sensitive or self._log_holds_deleted_text):
            return
        self._log_holds_deleted_text, run = True, connection.exec_driver_sql
        run(f"PRAGMA busy_timeout = {deleted_sensitive * _SCRUB_WAIT_SECONDS * 1000}")
        with suppress(Unavailable):  # the commit stands, even on a full disk
            self._log_holds_deleted_text = bool(run("PRAGMA wal_checkpoint(TRUNCATE)").scalar())
        run(f"PRAGMA busy_timeout = {WRITER_WAIT_SECONDS * 1000}")

    def _explain(self, error: BaseException) -> FailgraphError | None:
        code = getattr(error, "sqlite_errorcode", 0)
        # Growing the log's index is the first write to fail on a disk that is full at opening.
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
            return _disk_full(self._path.parent)
        problem = _PROBLEMS.get(code & 0xFF)
        return Unavailable(f"the store {problem}", place=str(self._path)) if problem else None


def _fix_statistics(connection: Connection) -> None:
    """Plan queries as for a large store. With no statistics, SQLite takes a team for as narrow as an id."""
    connection.exec_driver_sql("ANALYZE sqlite_schema")
    connection.exec_driver_sql("DELETE FROM sqlite_stat1")
    for table in Base.metadata.tables.values():
        for index in table.indexes:
            rows = [_PLANNED_ROWS]
            for column in index.columns:
                rows.append(max(2, rows[-1] // _PLANNED_VALUES.get(column.name, 10_000)))
            statistics = (table.name, index.name, " ".join(map(str, rows)))
            connection.exec_driver_sql("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", statistics)
    connection.exec_driver_sql("ANALYZE sqlite_schema")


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
    return StoreFull("the store's disk is full; free some space, or delete or prune runs", place=str(folder))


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
