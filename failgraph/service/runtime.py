"""The long-lived parts of one process, which all teams share."""

import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from failgraph.checks.cel import CelSandbox, load_constraints
from failgraph.detection import Detector
from failgraph.diagnosis.judge import Outline
from failgraph.graph_schema import Constraint
from failgraph.graph_schema.filters import checked_filter
from failgraph.graph_schema.settings import load_settings
from failgraph.guard.learning import CallModels
from failgraph.guard.log import LogWriter
from failgraph.llm import LlmClient, LlmSettings
from failgraph.memory.agents import ensure
from failgraph.memory.embeddings import DEFAULT_MODEL, load_embedder
from failgraph.memory.graph import KnowledgeGraph
from failgraph.memory.graph.connection import Connection
from failgraph.memory.matching import Matcher
from failgraph.memory.patterns import require_pattern
from failgraph.service.ingest.pool import ProcessPool, usable_cores
from failgraph.service.settings import Settings
from failgraph.storage import VersionedCache, open_store
from failgraph.storage.models import Secret
from failgraph.storage.selection import Selection
from failgraph.traces import Redactor

T = TypeVar("T")
R = TypeVar("R")

_SECRET_ID = "redaction"
_DETECTORS_KEPT = 64
_OUTLINES_KEPT = 1024
_MOST_WORKERS = 8


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        llm_settings = load_settings(LlmSettings)
        self.llm = LlmClient(llm_settings) if llm_settings.model else None
        self.sandbox = CelSandbox()
        self._user_constraints = None
        if settings.constraints:
            redact = Redactor(b"unused", settings.redact_patterns, builtin=settings.redact).text
            self._user_constraints = load_constraints(settings.constraints.expanduser(), self.sandbox, redact)
        self.embedder = load_embedder(settings.embedding_model or DEFAULT_MODEL)
        password = settings.neo4j_password
        auth = (settings.neo4j_user, password.get_secret_value()) if password else None
        neo4j = Connection(settings.graph, auth, settings.neo4j_database) if settings.graph else None
        self.store = open_store(settings.store)
        self.graph = KnowledgeGraph(self.store, neo4j)
        self.matcher = Matcher(self.store, self.embedder, self.graph)
        self.stopping = threading.Event()
        """Set when a server shuts down, for background work to see."""
        self.has_worker = False
        """Whether background work gets done."""
        self.count_run: Callable[[str], None] = lambda status: None
        """Told what became of each run that was made of spans, for the metrics."""
        self.detectors = VersionedCache[Detector](_DETECTORS_KEPT)
        self.agents_to_train: set[tuple[str, str]] = set()
        """The teams and agents that this process has brought runs or labels."""
        self.training: dict[str, threading.RLock] = {}
        """By agent id, so that two requests do not both train."""
        self.outlines = VersionedCache[Outline](_OUTLINES_KEPT)
        """Of the passed runs that were lately used as twins."""
        self.call_models = CallModels(settings.guard_disturb_rate)
        self.guard_log = LogWriter(self.store)
        self.pool = ProcessPool(settings.workers or min(usable_cores(), _MOST_WORKERS))
        self.bulk_runs = 0
        """How many runs have come in large parts."""
        self.policy_retry_at: dict[str, float] = {}
        self._redactors: dict[bytes, Redactor] = {}

    def redactor(self) -> Redactor:
        """The secret is read each time, since an import replaces it under a running server."""
        with self.store.read() as reader:
            secret = reader.get(Secret, _SECRET_ID)
        if secret is None:
            with self.store.write() as tx:
                secret = ensure(tx, Secret(id=_SECRET_ID, value=secrets.token_bytes(32)))
        if secret.value not in self._redactors:
            self._redactors[secret.value] = Redactor(
                secret.value, self.settings.redact_patterns, builtin=self.settings.redact
            )
        return self._redactors[secret.value]

    def warm_up(self) -> None:
        """Load now what the first request would otherwise wait for, and fail now if that cannot be done."""
        self.redactor()
        self.matcher.refresh(self.settings.team)
        self.embedder.embed(["ready"])

    def in_pool(self, work: Callable[["Runtime", T], R], items: Iterable[T]) -> Iterator[R]:
        """Call `work` in other processes, each of which opens the store as another server would."""
        for result, statuses in self.pool.map(partial(_work, self.settings, self.has_worker, work), items):
            for status in statuses:
                self.count_run(status)
            yield result

    def user_constraints(self, agent: str) -> list[Constraint]:
        return self._user_constraints.for_agent(agent) if self._user_constraints else []

    def close(self) -> None:
        self.call_models.close()
        self.guard_log.close()
        self.pool.close()
        if self.llm:
            self.llm.close()
        self.sandbox.close()
        self.graph.close()
        self.store.close()


_in_pool: list[Runtime] = []


def _work(
    settings: Settings, has_worker: bool, work: Callable[[Runtime, T], R], item: T
) -> tuple[R, list[str]]:
    if not _in_pool:
        _in_pool.append(Runtime(settings))
    [runtime], statuses = _in_pool, list[str]()
    runtime.has_worker, runtime.count_run = has_worker, statuses.append
    return work(runtime, item), statuses


class TeamScope:
    """A part of the service that acts for one team."""

    def __init__(self, runtime: Runtime, team: str) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._team = team

    def _select(self, filters: Mapping[str, object]) -> Selection:
        """The team's runs that meet a `RunFilter`, as a user gave it."""
        checked = checked_filter(filters)
        if pattern_id := checked.get("pattern_id"):
            with self._store.read() as tx:
                checked["pattern_id"] = require_pattern(tx, self._team, pattern_id).id
        is_plain = checked.keys() <= {"agent", "release"}  # which spares a command loading the redactor
        return Selection(self._team, checked, None if is_plain else self._runtime.redactor())
