"""The store of a team, or of many: PostgreSQL, with one writer at a time for each team."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Lock

import psycopg
from psycopg import errors
from sqlalchemy import Connection, create_engine, text

from failgraph.graph_schema import FailgraphError, InvalidInput, StoreFull, TooLarge, Unavailable
from failgraph.storage import migrations
from failgraph.storage.session import QueuedJob
from failgraph.storage.store import WRITER_WAIT_SECONDS, Store

_CONNECTION = {"connect_timeout": 10, "keepalives_idle": 30, "application_name": "failgraph"}
# The second limit frees the locks of a process that has frozen, or whose machine has gone.
_LIMITS = (
    f"SELECT set_config('lock_timeout', '{WRITER_WAIT_SECONDS}s', true), "
    f"set_config('idle_in_transaction_session_timeout', '{WRITER_WAIT_SECONDS}s', true)"
)
_LOCK_STORE = text(f"{_LIMITS}, pg_advisory_xact_lock(hashtext('failgraph'), 0)")
_LOCK_TEAM = text(
    f"{_LIMITS}, pg_advisory_xact_lock_shared(hashtext('failgraph'), 0), "
    "pg_advisory_xact_lock(hashtext('failgraph team'), hashtext(:team))"
)
_LOCK_COMMON_ROWS = text("SELECT pg_advisory_xact_lock(hashtext('failgraph'), 1)")
_TRY_LOCK = text(
    "SELECT pg_try_advisory_xact_lock(hashtextextended(:name, 0)), "
    "set_config('idle_in_transaction_session_timeout', '15min', true)"
)
# Procrastinate's own `defer` aborts the transaction when the same job already waits.
_INSERT_JOB = text(
    "INSERT INTO procrastinate_jobs (task_name, queue_name, lock, queueing_lock, args) "
    "VALUES ('failgraph', :queue, :key, :key, CAST(:args AS jsonb)) ON CONFLICT DO NOTHING"
)


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        """`url` is read by libpq, so it takes all that `psql` does. Nothing connects yet."""
        try:
            self.parameters = _CONNECTION | psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.ProgrammingError:  # its text repeats the URL, which may hold a password
            raise InvalidInput(
                "the store's URL must be postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with any special character of the password percent-encoded"
            ) from None
        self._writers: dict[str | None, Lock] = defaultdict(Lock)
        pool = {"pool_size": 8, "max_overflow": 24, "pool_pre_ping": True, "pool_use_lifo": True}
        super().__init__(
            create_engine("postgresql+psycopg://", creator=self._open, hide_parameters=True, **pool)
        )

    @contextmanager
    def lock(self, name: str) -> Iterator[bool]:
        connection = self._connect()
        try:
            yield bool(connection.scalar(_TRY_LOCK, {"name": name}))
        finally:
            with suppress(Unavailable):  # then the lock went with the connection
                connection.close()

    def enqueue(self, jobs: Iterable[QueuedJob]) -> None:
        with self._connect() as connection, connection.begin():
            self._insert_jobs(connection, jobs)

    def _insert_jobs(self, connection: Connection, jobs: Iterable[QueuedJob]) -> None:
        for job in sorted(jobs):  # in one order, so that two commits cannot deadlock
            args = json.dumps({"name": job.name, "names": job.names})
            connection.execute(_INSERT_JOB, {"queue": job.queue, "key": job.key, "args": args})

    def _prepare(self, connection: Connection) -> None:
        from procrastinate.schema import SchemaManager

        self._begin_write(connection, None)
        migrations.upgrade(connection)
        if not connection.scalar(text("SELECT to_regclass('procrastinate_jobs')")):
            connection.exec_driver_sql(SchemaManager.get_schema().replace("%", "%%"))
        connection.commit()

    def _open(self) -> psycopg.Connection:
        connection = psycopg.connect(**self.parameters, client_encoding="utf8", autocommit=True)  # type: ignore[arg-type]
        connection.execute("SET TIME ZONE 'UTC'")
        connection.autocommit = False
        return connection

    def _queue(self, team: str | None) -> Lock:
        return self._writers[team]

    def _begin_read(self, connection: Connection) -> None:
        connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)

    def _begin_write(self, connection: Connection, team: str | None) -> None:
        # Each statement must see what the lock's last holder committed, whatever the server's default.
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.execute(_LOCK_STORE if team is None else _LOCK_TEAM, {"team": ascii(team)})

    def _lock_common_rows(self, connection: Connection) -> None:
        connection.execute(_LOCK_COMMON_ROWS)

    def _explain(self, error: BaseException) -> FailgraphError | None:
        match error:
            case errors.DiskFull():
                return StoreFull("the store's disk is full; free some space and try again")
            case errors.ProgramLimitExceeded():
                return TooLarge("a name is too long for PostgreSQL to index")
            case errors.NumericValueOutOfRange():
                return InvalidInput("a number or a time is too large to store")
            case errors.LockNotAvailable():
                return Unavailable(f"the store is busy: a write has taken over {WRITER_WAIT_SECONDS} seconds")
            case errors.InsufficientPrivilege() | errors.ReadOnlySqlTransaction():
                return Unavailable(f"PostgreSQL refuses the store's user: {error.diag.message_primary}")
            case psycopg.OperationalError() | errors.IdleInTransactionSessionTimeout():
                # Only the log gets the driver's words, which name the host and the user.
                return Unavailable("PostgreSQL cannot be used right now", place=" ".join(str(error).split()))
        return None
