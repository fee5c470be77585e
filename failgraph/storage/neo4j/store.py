"""Connections and transactions on a Neo4j server or cluster."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import neo4j
from neo4j.exceptions import AuthError, ConfigurationError, DriverError, Neo4jError

from failgraph.graph_schema.errors import InvalidInput, StoreFull, Unavailable
from failgraph.storage.merging import Contention, NeedsTeam
from failgraph.storage.neo4j import schema
from failgraph.storage.neo4j.locks import add_slots, lock_store, lock_team
from failgraph.storage.neo4j.session import Neo4jSession
from failgraph.storage.protocol import WRITER_WAIT_SECONDS, Reader, T, Writer
from failgraph.storage.transactions import ConcurrentWork, NodeReader, UnitOfWork

_CONNECT_SECONDS = 5
_USUAL_DATABASE = "neo4j"
_ATTEMPTS = 4
_LOST_A_RACE = ("DeadlockDetected", "ConstraintValidationFailed", "EntityNotFound", "Outdated")


class Neo4jStore:
    def __init__(self, url: str, user: str | None, password: str | None, database: str | None) -> None:
        _quieten_driver()
        self._url = url.partition("?")[0]
        self._database = database
        self._closed = False
        self._prepared = False
        try:
            self._driver = neo4j.GraphDatabase.driver(
                url,
                auth=(user or "neo4j", password) if password else None,
                connection_timeout=_CONNECT_SECONDS,
                connection_acquisition_timeout=2 * _CONNECT_SECONDS,
                liveness_check_timeout=1,  # so that no request is given a connection from before a restart
                notifications_min_severity="OFF",
                telemetry_disabled=True,
            )
        except (ConfigurationError, ValueError):
            raise InvalidInput(f"Neo4j does not accept what follows the ? after {self._url}") from None
        with ExitStack() as on_failure, self._plain_errors():
            on_failure.callback(self.close)
            if database is None:
                self._choose_database()
            self._prepare()
            on_failure.pop_all()

    @contextmanager
    def read(self) -> Iterator[Reader]:
        # A transaction would add two round trips and no isolation: Neo4j reads what is committed.
        with self._plain_errors(), self._session() as session:
            yield NodeReader(Neo4jSession(session))

    @contextmanager
    def snapshot(self) -> Iterator[Reader]:
        with self._plain_errors(), self._transaction(None) as tx:
            yield NodeReader(Neo4jSession(tx))

    @contextmanager
    def write(self, team: str | None = None) -> Iterator[Writer]:
        with self._plain_errors(), self._transaction(team) as tx:
            work = UnitOfWork(Neo4jSession(tx))
            yield work
            work.flush()

    def write_concurrently(self, team: str, work: Callable[[Writer], T]) -> T:
        with self._plain_errors():
            for attempt in range(_ATTEMPTS):
                try:
                    with self._transaction(team, shared=True) as tx:
                        writer = ConcurrentWork(Neo4jSession(tx, team))
                        result = work(writer)
                        writer.flush()
                    return result
                except NeedsTeam:
                    break
                except (Contention, Neo4jError) as error:
                    if isinstance(error, Neo4jError) and not str(error.code).endswith(_LOST_A_RACE):
                        raise
                    time.sleep(random.uniform(0, 0.01 * 2**attempt))
        with self.write(team) as alone:  # which cannot lose again
            return work(alone)

    def close(self) -> None:
        self._closed = True
        self._driver.close()

    @contextmanager
    def _transaction(self, team: str | None, *, shared: bool = False) -> Iterator[neo4j.Transaction]:
        if not self._prepared:
            self._prepare()
        # The server ends a team's transaction that hangs. An import or a backup may take any time.
        timeout = None if team is None else WRITER_WAIT_SECONDS
        # The session rolls back, and not `with tx`: after an error the driver has put the connection back in
        # its pool, and would roll back on it while another thread is using it.
        with self._session() as session:
            tx = session.begin_transaction(timeout=timeout)
            if team is None:
                lock_store(tx)
            while team is not None and not lock_team(tx, team, shared=shared):
                tx.rollback()
                session.execute_write(add_slots, team)
                tx = session.begin_transaction(timeout=timeout)
            yield tx
            tx.commit()

    def _prepare(self) -> None:
        with self._session() as locking, self._session() as defining:
            schema.refuse_old_server(defining)
            schema.prepare(locking, defining)
        self._prepared = True

    def _choose_database(self) -> None:
        """`neo4j` where there is one, and else the user's home database, as on Aura."""
        self._database = _USUAL_DATABASE
        try:
            with self._session() as session:
                session.run("RETURN 1").consume()
        except Neo4jError as error:
            if not str(error.code).endswith("DatabaseNotFound"):
                raise
            self._database = None
            with self._session() as session:
                self._database = session.run("RETURN 1").consume().database

    def _session(self) -> neo4j.Session:
        """Reads go to a cluster's leader too.

        Bookmarks would show a process its own writes on a follower, but not those of another
        Failgraph replica: a run just acknowledged could be missing, and a revoked key still valid.
        """
        if self._closed:
            raise Unavailable("the store is closed")
        return self._driver.session(
            database=self._database, default_access_mode=neo4j.WRITE_ACCESS, fetch_size=-1
        )

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except DriverError as error:
            self._prepared = False  # the server may come back with an older or empty database
            raise Unavailable(
                "cannot reach Neo4j; check that it runs, and the URL's scheme and Bolt port", place=self._url
            ) from error
        except Neo4jError as error:
            raise self._explain(error) from None  # the server's message may quote a trace

    def _explain(self, error: Neo4jError) -> Unavailable:
        code = str(error.code)
        if "No space left on device" in str(error.message):
            return StoreFull("Neo4j's disk is full; free some space and try again", place=self._url)
        if isinstance(error, AuthError) or code.endswith(("CredentialsExpired", "AuthenticationRateLimit")):
            problem = "refused the credentials; check FAILGRAPH_NEO4J_USER and FAILGRAPH_NEO4J_PASSWORD"
        elif code.endswith("DatabaseNotFound"):
            problem = f"has no database {self._database!r}; check FAILGRAPH_NEO4J_DATABASE"
        elif code.endswith(("OutOfMemoryError", "TransactionMemoryLimit")):
            problem = "has too little memory for this transaction; raise its heap size"
        elif "TimedOut" in code or code.endswith("LockClientStopped"):
            problem = f"is busy: a write has taken over {WRITER_WAIT_SECONDS} seconds"
        else:
            problem = f"failed with {code}; its log has the details"
        return Unavailable(f"Neo4j {problem}", place=self._url)


def _quieten_driver() -> None:
    """The driver logs each failed connection, which the raised error already reports."""
    logger = logging.getLogger("neo4j")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.CRITICAL)
