"""Keep a question, or a condition in CEL, and check every run against it."""

import re
from typing import Annotated

from pydantic import AwareDatetime, Field
from sqlalchemy import func, select, update

from failgraph.checks.cel.constraints_file import refuse_redacted
from failgraph.graph_schema import Conflict, InvalidInput, Record, now, one_line, stable_id
from failgraph.memory.agents import ensure_agent
from failgraph.memory.runs import require_run
from failgraph.monitors.answers import latest_marks, new_answer, question_of
from failgraph.monitors.checking import set_scope, unchecked
from failgraph.monitors.estimates import Accuracy, MatchRate, audit_of, counted_rate, in_release_order
from failgraph.releases.queries import count_matches
from failgraph.service.ask import MOST_MARKED_WRONG, Answering, Match, reopen_runs, view_matches
from failgraph.service.ingest.sources import checked_name
from failgraph.service.monitoring import AgentMonitors
from failgraph.service.operations import Limit, Name, Prose, operation
from failgraph.service.runtime import TeamScope
from failgraph.statistics import Share
from failgraph.storage import Reader, Writer
from failgraph.storage.models import NEVER, AnswerNode, MonitorNode, RunNode, Trigger
from failgraph.storage.selection import require_monitor

MOST_MONITORS = 50
"""For one agent."""
CHECKED_AT_ONCE = 10_000
STARTERS = {
    "Frustrated user": "The user is frustrated or angry with the agent, or has to repeat themselves",
    "Promise not kept": "The agent says that it did or will do something, and no tool call does it",
    "Gave up early": "The agent gives up or hands over while it still had a way to finish the task",
    "Edited the tests": "The agent changes, skips or deletes a test to make it pass",
}
_DAYS = 90
_QUESTION_ID = re.compile(r"question_[0-9a-f]{16}")


class Monitor(Record):
    id: str
    agent: str
    name: str
    question_id: str
    question: str | None
    when: str | None
    alert: Trigger
    gate: Trigger
    is_failure: bool
    created_at: AwareDatetime
    rate: MatchRate
    """Among the runs that it has checked. No rate has the runs of a candidate."""
    waiting: int
    undecided: int
    """Runs that gave an error, and count as no match."""
    error: str | None
    """One of those errors."""
    calls: float
    tokens: int
    """Its share of the LLM's calls and tokens, for the runs that are stored."""
    has_classifier: bool
    classified: int
    """Runs that were decided with no call."""
    audit: Accuracy | None


class MonitorDetail(Monitor):
    releases: list[MatchRate]
    days: list[MatchRate]
    matches: list[Match]
    marked_wrong: list[Match]
    """The latest of each."""


class MonitorList(Record):
    monitors: list[Monitor]
    starters: dict[str, str]
    """Questions to begin with, by name."""


class Monitors(TeamScope):
    """A monitor is named by its id, or by its name where only one has it."""

    @operation("POST", "/monitors", "create_monitor", slow=True)
    def create(
        self,
        agent: Name,
        name: Name,
        *,
        question: Prose | None = None,
        when: Prose | None = None,
        alert: Trigger = "never",
        gate: Trigger = "never",
        is_failure: bool = False,
    ) -> Monitor:
        """Give a `question` in words, or `when` in CEL, or only the name of a starter.

        With `when`, up to 10,000 stored runs have been checked on return. A server checks the rest.
        """
        redactor = self._runtime.redactor()
        agent, name = checked_name("agent", agent), one_line(redactor.text(name))
        if not (question or when):
            question = next((text for key, text in STARTERS.items() if key.lower() == name.lower()), None)
        if bool(question) == bool(when) or not name:
            raise InvalidInput("a monitor needs a name, and either a question or `when`")
        monitor_id = stable_id("monitor", self._team, agent, name)
        node = MonitorNode(id=monitor_id, team=self._team, agent=agent, name=name, question_id=monitor_id)
        node.alert, node.gate, node.is_failure = alert, gate, is_failure
        if question:
            node.question_id, node.question, _ = question_of(redactor, self._team, question)
        else:
            node.when, node.question_id = when, stable_id("question", monitor_id, when)
            refuse_redacted(when or "", redactor.text)
            set_scope(node, self._runtime.sandbox)
        with self._store.write(self._team) as tx:
            others = tx.find(MonitorNode, team=self._team, agent=agent)
            for other in others:
                if (other.id == node.id) != (other.question_id == node.question_id):
                    raise Conflict(f"the monitor {other.name!r} already has that name or that question")
            if not tx.get(MonitorNode, node.id):
                if len(others) >= MOST_MONITORS:
                    raise InvalidInput(f"an agent can have {MOST_MONITORS} monitors; delete one first")
                ensure_agent(tx, self._team, agent)
                tx.put(node)
        AgentMonitors(self._runtime, self._team, agent).check_conditions(CHECKED_AT_ONCE)
        return self.update(monitor_id, alert=alert, gate=gate, is_failure=is_failure)

    @operation("GET", "/monitors", "list_monitors")
    def list(self, *, agent: Name | None = None) -> MonitorList:
        with self._store.read() as tx:
            own = [MonitorNode.agent == agent] if agent else []
            nodes = tx.find(MonitorNode, *own, team=self._team, order_by="name")
            return MonitorList(monitors=[_view(tx, node) for node in nodes], starters=STARTERS)

    @operation("GET", "/monitors/{monitor}", "get_monitor")
    def get(self, monitor: Name, *, limit: Limit = 20) -> MonitorDetail:
        with self._store.read() as tx:
            node = require_monitor(tx, self._team, monitor)
            by_release = count_matches(tx, node, RunNode.release).items()
            releases = (counted_rate(name or "", share) for (name,), share in by_release)
            days = sorted(count_matches(tx, node, AnswerNode.day).items())
            latest = select(AnswerNode).join(RunNode, RunNode.id == AnswerNode.run_id).where(*node.matches)
            latest = latest.order_by(RunNode.received_at.desc(), RunNode.id).limit(limit)
            wrong = latest_marks(tx, MOST_MARKED_WRONG, *node.answers, matched=False)
            return MonitorDetail(
                **dict(_view(tx, node)),
                releases=in_release_order(tx, self._team, [node.agent], releases),
                days=[counted_rate(day, share) for (day,), share in days[-_DAYS:]],
                matches=view_matches(tx, tx.scalars(latest).all()),
                marked_wrong=view_matches(tx, wrong),
            )

    @operation("PATCH", "/monitors/{monitor}", "update_monitor", slow=True)
    def update(
        self,
        monitor: Name,
        *,
        alert: Trigger | None = None,
        gate: Trigger | None = None,
        is_failure: bool | None = None,
    ) -> Monitor:
        """Say when it alerts, when it blocks the gate, and whether a match is a failure."""
        reopened = []
        with self._store.write(self._team) as tx:
            node = require_monitor(tx, self._team, monitor)
            node.alert, node.gate, node.revision = alert or node.alert, gate or node.gate, node.revision + 1
            if is_failure not in (None, node.is_failure):
                node.is_failure, reopened = bool(is_failure), _reopen_matches(tx, node)
            if node.needs_proof and tx.delete_where(AnswerNode, *node.matches, source="classifier"):
                node.checked_until = NEVER  # so that they are read
            tx.put(node)
        Answering(self._runtime, self._team).finish(reopened)
        with self._store.read() as reader:
            return _view(reader, require_monitor(reader, self._team, node.id))

    @operation("POST", "/monitors/{monitor}/check", "check_monitor", slow=True)
    def check(self, monitor: Name, *, runs: Annotated[int, Field(ge=1, le=10**6)] = 200) -> Monitor:
        """Check so many waiting runs now, for all the agent's monitors. A server does this by itself."""
        with self._store.read() as tx:
            node = require_monitor(tx, self._team, monitor)
        AgentMonitors(self._runtime, self._team, node.agent).check(runs)
        with self._store.read() as tx:
            return _view(tx, require_monitor(tx, self._team, node.id))

    @operation("DELETE", "/monitors/{monitor}", "delete_monitor", slow=True)
    def delete(self, monitor: Name) -> Monitor:
        """Its failures are taken back. What the LLM and people answered stays, for later asks."""
        with self._store.write(self._team) as tx:
            node = require_monitor(tx, self._team, monitor)
            view, reopened = _view(tx, node), _reopen_matches(tx, node) if node.is_failure else []
            tx.delete_where(AnswerNode, *node.answers, source=["rule", "classifier"])
            tx.execute(update(AnswerNode).where(*node.answers).values(monitored=False, audited=False))
            tx.delete(MonitorNode, [node.id])
        Answering(self._runtime, self._team).finish(reopened)
        return view

    @operation("PUT", "/questions/{question_id}/marks/{run_id:path}", "mark_match")
    def mark(self, question_id: Name, run_id: Name, *, matches: bool) -> Match:
        """Say whether a run matches an ask's question, or a monitor. Later readings are shown the mark."""
        with self._store.read() as tx:
            node = require_run(tx, self._team, run_id)
            if not _QUESTION_ID.fullmatch(question_id):
                monitor = require_monitor(tx, self._team, question_id, node.agent)
                if monitor.agent != node.agent:
                    raise InvalidInput(f"the monitor checks {monitor.agent}, and that run is of {node.agent}")
                question_id = monitor.question_id
            answer = tx.get(AnswerNode, AnswerNode.id_for(question_id, node.id))
        changes = {"source": "person", "matched": matches, "error": None, "created_at": now()}
        answer = (answer or new_answer(question_id, node, "person")).model_copy(update=changes)
        Answering(self._runtime, self._team).save([node], [answer])
        with self._store.read() as tx:
            return view_matches(tx, [answer])[0]


def _reopen_matches(tx: Writer, node: MonitorNode) -> list[str]:
    return reopen_runs(tx, tx.scalars(select(AnswerNode.run_id).where(*node.matches)).all())


def _view(tx: Reader, node: MonitorNode) -> Monitor:
    totals = func.sum(AnswerNode.calls), func.sum(AnswerNode.tokens), func.count(AnswerNode.error)
    calls, tokens, undecided, error = tx.execute(
        select(*totals, func.max(AnswerNode.error)).where(*node.answers)
    ).one()
    is_recent = RunNode.received_at > node.checked_until
    return Monitor(
        **{name: value for name, value in node if name in Monitor.model_fields},
        rate=counted_rate("", count_matches(tx, node).get((), Share(0, 0))),
        waiting=tx.count(RunNode, is_recent, unchecked(node.question_id), team=node.team, agent=node.agent),
        undecided=undecided,
        error=error,
        calls=round(calls or 0, 2),
        tokens=tokens or 0,
        has_classifier=node.classifier is not None,
        classified=tx.count(AnswerNode, *node.answers, source="classifier"),
        audit=audit_of(tx, node),
    )
