"""Keep each guarded agent's call model up to date in the background, so that no guarded call waits."""

import logging
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime

from failgraph.guard.call_model import CallModel, Lesson, lesson_of
from failgraph.guard.context import Context
from failgraph.storage.models import RunNode

logger = logging.getLogger(__name__)

_OUTCOMES = ("success", "failure")
_LATEST_RUNS = 1_000
_AGENTS_KEPT = 64
_LOOK_EVERY_SECONDS = 0.5
_STALE_SECONDS = 60.0
"""A critical step can move with no new outcome, as when a person corrects it."""
_IDLE_SECONDS = 3_600.0


@dataclass
class _Agent:
    context: Context
    name: str
    model: CallModel | None = None
    lessons: dict[tuple[str, int, datetime, str | None], Lesson] = field(default_factory=dict)
    """By a run's id, version, arrival and diagnosis."""
    labels: list[int] | None = None
    """How many passed and failed runs the store had. None if some of them were not diagnosed yet."""
    learned: threading.Event = field(default_factory=threading.Event)
    due_at: float = 0.0
    rested_at: float = 0.0
    first_used_at: float = field(default_factory=time.monotonic)
    used_at: float = field(default_factory=time.monotonic)


class CallModels:
    """Only agents that were lately guarded cost anything."""

    def __init__(self, disturb_rate: float) -> None:
        self._disturb_rate = disturb_rate
        self._agents: dict[tuple[str, str], _Agent] = {}
        self._lock, self._learning = threading.Lock(), threading.Lock()
        self._wake, self._closed = threading.Event(), False
        self._thread = threading.Thread(target=self._keep_up, name="guard-learning", daemon=True)

    def get(self, context: Context, name: str, patience: float | None) -> CallModel | None:
        """The latest model. The first is awaited until `patience` seconds after it was first asked for."""
        if not self._disturb_rate:
            return None
        with self._lock:
            agent = self._agents.pop((context.team, name), None) or _Agent(context, name)
            self._agents[context.team, name], agent.used_at = agent, time.monotonic()
            if len(self._agents) > _AGENTS_KEPT:
                self._agents.pop(next(iter(self._agents))).learned.set()
            if self._thread.ident is None:
                self._thread.start()
        if not agent.learned.is_set():
            self._wake.set()
            agent.learned.wait(patience and agent.first_used_at + patience - time.monotonic())
        return agent.model

    def refresh(self, *, paced: bool = False) -> None:
        """Learn from the labels that have changed. `paced` leaves the process at least half its time."""
        with self._lock:
            idle_since = time.monotonic() - _IDLE_SECONDS
            self._agents = {key: one for key, one in self._agents.items() if one.used_at > idle_since}
            agents = [*self._agents.values()]
        for agent in agents:
            with self._learning:
                started = time.monotonic()
                if paced and started < agent.rested_at:
                    continue
                try:
                    self._learn(agent)
                except Exception:
                    logger.exception("could not learn from the runs of %s", agent.name)
                    agent.rested_at = started + _STALE_SECONDS
                else:
                    agent.rested_at = 2 * time.monotonic() - started
                agent.learned.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        if self._thread.ident is not None:
            self._thread.join()

    def _keep_up(self) -> None:
        while not self._closed:
            self._wake.clear()
            self.refresh(paced=True)
            if not self._closed:
                self._wake.wait(_LOOK_EVERY_SECONDS)

    def _learn(self, agent: _Agent) -> None:
        """Reads only the runs that are new or changed. An inferred failure teaches nothing."""
        context = agent.context
        with context.store.read() as tx:
            labels = [tx.count(RunNode, team=context.team, agent=agent.name, outcome=o) for o in _OUTCOMES]
        if labels == agent.labels and time.monotonic() < agent.due_at:
            return
        nodes = [node for end in _OUTCOMES for node in context.latest(agent.name, _LATEST_RUNS, outcome=end)]
        nodes.sort(key=lambda node: node.received_at, reverse=True)
        keys = {n.id: (n.id, n.version, n.received_at, n.diagnosis_id) for n in nodes if n.stage == "done"}
        read = {key: agent.lessons[key] for key in keys.values() if key in agent.lessons}
        unread = [node for node in nodes if node.id in keys and keys[node.id] not in read]
        for node, run, critical_step in context.load(unread):
            if self._closed:
                return
            read[keys[node.id]] = lesson_of(node.id, context.analyse(run), critical_step)
        if read.keys() != agent.lessons.keys():
            agent.model = CallModel([read[key] for key in keys.values() if key in read], self._disturb_rate)
        agent.lessons, agent.labels = read, labels if len(keys) == len(nodes) else None
        agent.due_at = time.monotonic() + _STALE_SECONDS
