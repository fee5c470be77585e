"""Connections and transactions on a Neo4j server or cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import neo4j
from neo4j.exceptions import AuthError, ConfigurationError, DriverError, Neo4jError

from failgraph.graph_schema.errors import InvalidInput, StoreFull, Unavailable
from failgraph.memory.stores.neo4j import schema
from failgraph.memory.stores.neo4j.session import Neo4jSession
from failgraph.memory.stores.protocol import Reader, Writer
from failgraph.memory.stores.transactions import NodeReader, UnitOfWork, turn_to_write

_CONNECT_SECONDS = 5


class Neo4jStore:
    def __init__(self, url: str, user: str | None, password: str | None, database: str) -> None:
        _quieten_driver()
        self._url = url.partition("?")[0]
        self._database = database
        self._write_lock = Lock()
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
            self._prepare()
            on_failure.pop_all()

    @contextmanager
    def read(self) -> Iterator[Reader]:
        # A transaction would add two round trips and no isolation: Neo4j reads what is committed.
        with self._plain_errors(), self._session() as session:
            yield NodeReader(Neo4jSession(session))

    @contextmanager
    def snapshot(self) -> Iterator[Reader]:
        with self._only_transaction() as tx:
            yield NodeReader(Neo4jSession(tx))
            tx.rollback()

    @contextmanager
    def write(self) -> Iterator[Writer]:
        with self._only_transaction() as tx:
            work = UnitOfWork(Neo4jSession(tx))
            yield work
            work.flush()

    def close(self) -> None:
        self._closed = True
        self._driver.close()

    @contextmanager
    def _only_transaction(self) -> Iterator[neo4j.Transaction]:
        with turn_to_write(self._write_lock), self._plain_errors():
            if not self._prepared:
                self._prepare()
            with self._session() as session, session.begin_transaction() as tx:
                schema.lock(tx)
                yield tx

    def _prepare(self) -> None:
        with self._session() as locking, self._session() as defining:
            schema.prepare(locking, defining)
        self._prepared = True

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
                f"cannot reach Neo4j at {self._url}; check that it runs, and the URL's scheme and Bolt port"
            ) from error
        except Neo4jError as error:
            raise self._explain(error) from None  # the server's message may quote a trace

    def _explain(self, error: Neo4jError) -> Unavailable:
        server, code = f"Neo4j at {self._url}", str(error.code)
        if isinstance(error, AuthError) or code.endswith(("CredentialsExpired", "AuthenticationRateLimit")):
            return Unavailable(
                f"{server} refused the credentials; check FAILGRAPH_NEO4J_USER and FAILGRAPH_NEO4J_PASSWORD"
            )
        if code.endswith("DatabaseNotFound"):
            return Unavailable(f"{server} has no database {self._database!r}; check FAILGRAPH_NEO4J_DATABASE")
        if "No space left on device" in str(error.message):
            return StoreFull(f"the disk of {server} is full; free some space and try again")
        if code.endswith(("OutOfMemoryError", "TransactionMemoryLimit")):
            return Unavailable(f"{server} has too little memory for this transaction; raise its heap size")
        return Unavailable(f"{server} failed with {code}; its log has the details")


def _quieten_driver() -> None:
    """The driver logs each failed connection, which the raised error already reports."""
    logger = logging.getLogger("neo4j")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.CRITICAL)
