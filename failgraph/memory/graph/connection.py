"""A connection to Neo4j that never keeps its caller waiting for a server that is down or frozen."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from failgraph.graph_schema import InvalidInput, Unavailable
from failgraph.memory.graph import cypher
from failgraph.storage.locations import is_neo4j_url

if TYPE_CHECKING:
    from neo4j import Driver, ManagedTransaction, Session

T = TypeVar("T")

QUESTION_SECONDS = 0.5
_PING_SECONDS = 2.0
_PAUSE_SECONDS = 0.5
_QUESTION_LIMIT_SECONDS = 10
_TRANSACTION_SECONDS = 120
"""After these two Neo4j ends what nobody waits for, and so frees the locks of a process that has frozen."""


class Connection:
    """After one failure every call is refused at once, until a thread of its own gets an answer again.

    The driver cannot time a read out, so each call runs in a thread that its caller may leave behind.
    """

    def __init__(self, url: str, auth: tuple[str, str] | None, database: str | None) -> None:
        if not is_neo4j_url(url) or "@" in url:
            raise InvalidInput(
                "FAILGRAPH_GRAPH must be like bolt://HOST:PORT or neo4j://HOST:PORT, with any credentials "
                "in FAILGRAPH_NEO4J_USER and FAILGRAPH_NEO4J_PASSWORD"
            )
        self._url, self._auth, self._database = url, auth, database
        self.outage: str | None = None
        """Why calls are refused."""
        self._is_prepared = False
        self._lock, self._closed = threading.Lock(), threading.Event()

    def ask(self, query: str, **parameters: Any) -> list[list[Any]]:
        """Raises `Unavailable` rather than keep a request waiting."""
        answer = self._start(partial(self._read, query, parameters, _QUESTION_LIMIT_SECONDS))
        if wait([answer], QUESTION_SECONDS).not_done:
            _in_thread(self.ping)  # which tells a frozen server from a slow query
            raise Unavailable("Neo4j is slow to answer")
        return self._result(answer)

    def transact(self, work: "Callable[[ManagedTransaction], T]") -> T:
        """Waits for as long as Neo4j shows that it is alive."""
        answer = self._start(partial(self._write, work))
        while wait([answer], _PAUSE_SECONDS).not_done:
            self.ping()
        return self._result(answer)

    def ping(self) -> None:
        answer = self._start(partial(self._read, "RETURN 1"))
        if wait([answer], _PING_SECONDS).not_done:
            raise self._fail(f"Neo4j gave no answer in {_PING_SECONDS:g} seconds")
        self._result(answer)

    def close(self) -> None:
        self._closed.set()
        if "_driver" in vars(self):
            wait([_in_thread(self._driver.close)], 0 if self.outage else _PING_SECONDS)

    @cached_property
    def _driver(self) -> "Driver":
        from neo4j import GraphDatabase  # slow to import

        options = {"notifications_min_severity": "OFF", "telemetry_disabled": True}
        return GraphDatabase.driver(self._url, auth=self._auth, max_transaction_retry_time=2, **options)  # type: ignore[arg-type]

    def _read(
        self, query: Any, parameters: dict[str, Any] | None = None, seconds: float | None = None
    ) -> list[list[Any]]:
        from neo4j import Query

        with self._session() as session:
            return session.run(Query(query, timeout=seconds), parameters).values()

    def _write(self, work: "Callable[[ManagedTransaction], T]") -> T:
        from neo4j import unit_of_work

        self._prepare()
        with self._session() as session:
            return session.execute_write(unit_of_work(timeout=_TRANSACTION_SECONDS)(work))

    def _prepare(self) -> None:
        if self._is_prepared:
            return
        if self._read(cypher.OLD_STORE):
            raise _Refused(
                "that Neo4j database is the store of an earlier Failgraph, and is left alone; bring it over "
                "with `failgraph import NEO4J_URL`, and give FAILGRAPH_GRAPH an empty one"
            )
        for statement in cypher.SCHEMA:
            self._read(statement)
        self._is_prepared = True

    @contextmanager
    def _session(self) -> "Iterator[Session]":
        from neo4j.exceptions import AuthError, ConfigurationError, DriverError, Neo4jError

        try:
            with self._driver.session(database=self._database) as session:
                yield session
        except AuthError:
            raise _Refused(
                "Neo4j refused the credentials; check FAILGRAPH_NEO4J_USER and FAILGRAPH_NEO4J_PASSWORD"
            ) from None
        except (ConfigurationError, DriverError, OSError, ValueError):
            raise _Refused("cannot reach Neo4j; check that it runs, and FAILGRAPH_GRAPH") from None
        except Neo4jError as error:  # whose message may quote a diagnosis
            raise _Refused(f"Neo4j failed with {error.code}; its log has the details") from None

    def _start(self, work: Callable[[], T]) -> Future[T]:
        if outage := self.outage:
            raise Unavailable(outage)
        with self._lock, suppress(_Refused), self._session():
            pass  # the driver loads here, so that its import does not count as Neo4j's silence
        return _in_thread(work)

    def _result(self, answer: Future[T]) -> T:
        try:
            return answer.result()
        except _Refused as error:
            raise self._fail(error.detail) from None

    def _fail(self, reason: str) -> Unavailable:
        with self._lock:
            is_new, self.outage = self.outage is None, reason
        if is_new:
            _in_thread(self._recover)
        return Unavailable(reason)

    def _recover(self) -> None:
        while not self._closed.is_set():
            try:
                self._is_prepared = False  # it may be another server that answers
                self._prepare()
            except _Refused as error:
                self.outage = error.detail
                self._closed.wait(_PAUSE_SECONDS)
            else:
                self.outage = None
                return


class _Refused(Unavailable):
    """The fault is with Neo4j, and not with the store that a transaction also reads."""


def _in_thread(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread does not hold up the end of the process."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
