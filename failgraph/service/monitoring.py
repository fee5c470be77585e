"""Have monitors check the runs that they have not seen. Everything here is safe to call again."""

import logging
import time
from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, true

from failgraph.analysis import analyse
from failgraph.graph_schema import stable_id
from failgraph.memory.transcripts import load_runs
from failgraph.monitors.checking import (
    IN_CEL,
    IN_WORDS,
    Due,
    agents_behind,
    due_runs,
    evaluate,
    note_caught_up,
)
from failgraph.service.ask import MONITORS_SHARE, Answering
from failgraph.service.jobs import job, rows_of
from failgraph.service.runtime import Runtime
from failgraph.storage.columns import one_of
from failgraph.storage.models import AnswerNode, MonitorNode, RunNode

logger = logging.getLogger(__name__)

_PAGE = 200
_ROUND = 10
"""After so many runs, a classifier may be trained or dropped."""


def check_monitors(runtime: Runtime, team: str, run_ids: Collection[str]) -> None:
    """For runs that have just come."""
    with runtime.store.read() as tx:
        agents = sorted({monitor.agent for monitor in tx.find(MonitorNode, team=team)})
    for agent in agents:
        AgentMonitors(runtime, team, agent, run_ids).check(len(run_ids))


@job(due=rows_of(lambda: agents_behind(IN_CEL)), every=2)
def check_conditions(runtime: Runtime, team: str, agent: str) -> bool:
    return bool(AgentMonitors(runtime, team, agent, in_background=True).check_conditions(_PAGE))


@job(due=rows_of(lambda: agents_behind(IN_WORDS)), every=2, queue="llm")
def check_questions(runtime: Runtime, team: str, agent: str) -> bool:
    return bool(AgentMonitors(runtime, team, agent, in_background=True).check_questions(_PAGE))


class AgentMonitors(Answering):
    def __init__(
        self,
        runtime: Runtime,
        team: str,
        agent: str,
        run_ids: Collection[str] | None = None,
        *,
        in_background: bool = False,
    ) -> None:
        """In the background it looks only past each monitor's `checked_until`, and moves that on."""
        super().__init__(runtime, team)
        self._agent, self._in_background = agent, in_background
        self._among = true() if run_ids is None else one_of(RunNode.id, run_ids)

    def check(self, most: int) -> int:
        """Up to so many runs, the newest first, as far as the LLM's budget allows. Returns how many."""
        return max(self.check_conditions(most), self.check_questions(most))

    def check_conditions(self, most: int) -> int:
        done, sandbox = 0, self._runtime.sandbox
        while done < most and (due := self._due(IN_CEL, min(most - done, _PAGE))):
            answers = []
            for node, monitors in due:
                with self._store.read() as tx:
                    run = load_runs(tx, [node.id]).get(node.id)
                if run:
                    analysis = analyse(run, effects=self._runtime.settings.tool_effects)
                    answers += [evaluate(monitor, node, analysis, sandbox) for monitor in monitors]
            self._save(due, answers)
            done += len(due)
        return done

    def check_questions(self, most: int) -> int:
        """One process at a time reads for an agent, so that no run is paid for twice."""
        done, llm = 0, self._runtime.llm
        while llm and done < most and not llm.breaker.is_open:
            with self._store.lock(stable_id("monitors", self._team, self._agent)) as held:
                size = min(most - done, _ROUND, self.calls_left(self._agent, MONITORS_SHARE))
                due = self._due(IN_WORDS, size) if size else []
                if not due or (self._in_background and not held):
                    break
                if held and (stopped := self._answer(due)):
                    logger.warning("monitors wait: %s", stopped)
                    break
            if held:
                done += len(due)
            else:
                time.sleep(0.2)
        return done

    def _due(self, kind: ColumnElement[bool], limit: int) -> Due:
        with self._store.read() as tx:
            monitors = tx.find(MonitorNode, kind, team=self._team, agent=self._agent, order_by="created_at")
            if not monitors or self._runtime.stopping.is_set():
                return []
            recent = RunNode.received_at > min(monitor.checked_until for monitor in monitors)
            due = due_runs(tx, monitors, recent if self._in_background else self._among, limit)
        if self._in_background and not due:
            with self._store.write(self._team) as writer:
                note_caught_up(writer, monitors)
        return due

    def _answer(self, due: Due) -> str | None:
        """Returns why the LLM stopped short, if it did."""
        from failgraph.monitors.classifying import plan_reading, review_classifier  # which import numpy

        plan = plan_reading(self._store, self._runtime.embedder, due)
        read, stopped = self.read(plan.to_read)
        for answer in read:
            answer.audited, answer.guess = answer.id in plan.audited, plan.audited.get(answer.id)
        self._save(due, [*plan.answered, *read])
        for monitor_id in {monitor.id for _, monitors in due for monitor in monitors}:
            review_classifier(self._store, self._runtime.embedder, monitor_id)
        return stopped

    def _save(self, due: Due, answers: Sequence[AnswerNode]) -> None:
        for answer in answers:
            answer.monitored, answer.sampled = True, False
        self.save([node for node, _ in due], answers)
