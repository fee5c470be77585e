"""Have monitors check the runs that they have not seen. Everything here is safe to call again."""

import logging
import random
import time
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, SQLColumnExpression, or_, select

from failgraph.analysis import analyse
from failgraph.checks.cel import CelRule
from failgraph.checks.protocol import run_checks
from failgraph.checks.questions import Asked
from failgraph.graph_schema import now, stable_id
from failgraph.memory.transcripts import load_runs
from failgraph.monitors.estimates import Accuracy, accuracy_of
from failgraph.service.jobs import Due, job, rows_of
from failgraph.service.questions.answers import MOST_LABELS, Answers, new_answer
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Above, Reader
from failgraph.storage.columns import one_of
from failgraph.storage.models import NEVER, AnswerNode, MonitorNode, RunNode

logger = logging.getLogger(__name__)

AUDIT_SHARE = 0.1
FEWEST_LABELS, FEWEST_OF_EACH = 40, 6
_RETRAIN_AT = 1.25
"""Times the answers that it last had."""
_AUDITS_COUNTED = 300
_PAGE, _ROUND = 200, 10
_SLOWEST_COMMIT = timedelta(minutes=10)
"""A run may show up this long after the time that it was given."""
_IN_CEL, _IN_WORDS = MonitorNode.when.is_not(None), MonitorNode.when.is_(None)


def check_monitors(runtime: Runtime, team: str, run_ids: Collection[str]) -> bool:
    """For runs that have just come. Returns whether any was checked."""
    with runtime.store.read() as tx:
        agents = {monitor.agent for monitor in tx.find(MonitorNode, team=team)}
    return (
        sum(AgentMonitors(runtime, team, agent, run_ids).check(len(run_ids)) for agent in sorted(agents)) > 0
    )


def unchecked(question_id: str | SQLColumnExpression[str]) -> ColumnElement[bool]:
    """Holds for a run that is new to a monitor, or has grown."""
    own = select(AnswerNode.id).where(AnswerNode.run_id == RunNode.id, AnswerNode.monitored)
    current = AnswerNode.question_id == question_id, AnswerNode.step_count == RunNode.step_count
    return ~own.where(*current).correlate_except(AnswerNode).exists()


def _agents_behind(kind: ColumnElement[bool]) -> Due:
    own = RunNode.team == MonitorNode.team, RunNode.agent == MonitorNode.agent
    later = select(RunNode.id).where(*own, RunNode.received_at > MonitorNode.checked_until)
    is_behind = later.where(unchecked(MonitorNode.question_id)).exists()
    return rows_of(lambda: select(MonitorNode.team, MonitorNode.agent).where(kind, is_behind))


@job(due=_agents_behind(_IN_CEL), every=2)
def check_conditions(runtime: Runtime, team: str, agent: str) -> bool:
    return bool(AgentMonitors(runtime, team, agent, quick=True).check_conditions(_PAGE))


@job(due=_agents_behind(_IN_WORDS), every=2, queue="llm")
def check_questions(runtime: Runtime, team: str, agent: str) -> bool:
    return bool(AgentMonitors(runtime, team, agent, quick=True).check_questions(_PAGE))


def audit_of(tx: Reader, monitor: MonitorNode) -> Accuracy | None:
    """Of its present classifier, or of the last that it had."""
    if monitor.trusted_since is None:
        return None
    audits = tx.find(
        AnswerNode,
        *monitor.answers,
        audited=True,
        error=None,
        created_at=Above(monitor.trusted_since),
        order_by="created_at",
        descending=True,
        limit=_AUDITS_COUNTED,
    )
    return accuracy_of(audits)


class AgentMonitors(TeamScope):
    def __init__(
        self,
        runtime: Runtime,
        team: str,
        agent: str,
        run_ids: Collection[str] | None = None,
        *,
        quick: bool = False,
    ) -> None:
        """With `quick`, it looks only past each monitor's `checked_until`, and moves that on."""
        super().__init__(runtime, team)
        self._agent, self._keeper, self._quick = agent, Answers(runtime, team), quick
        self._scope: dict[str, Any] = {"team": team, "agent": agent}
        self._only = [] if run_ids is None else [one_of(RunNode.id, run_ids)]

    def check(self, most: int) -> int:
        """Up to so many runs, the newest first, as far as the LLM's budget allows. Returns how many."""
        return max(self.check_conditions(most), self.check_questions(most))

    def check_conditions(self, most: int) -> int:
        done = 0
        while done < most and (due := self._due(_IN_CEL, min(most - done, _PAGE))):
            self._save([answer for node, monitors in due for answer in self._evaluate(node, monitors)])
            done += len(due)
        return done

    def check_questions(self, most: int) -> int:
        """One process at a time reads for an agent, so that no run is paid for twice."""
        done, llm = 0, self._runtime.llm
        while llm and done < most and not llm.breaker.is_open:
            with self._store.lock(stable_id("monitors", self._team, self._agent)) as held:
                size = min(most - done, _ROUND, self._keeper.affordable(self._agent))
                if not (size and (due := self._due(_IN_WORDS, size))) or (self._quick and not held):
                    break
                if held and (stopped := self._answer(due)):
                    logger.warning("monitors wait: %s", stopped)
                    break
            if not held:
                time.sleep(0.2)
                continue
            for monitor_id in {monitor.id for _, monitors in due for monitor in monitors}:
                self._learn(monitor_id)
            done += len(due)
        return done

    def _due(self, kind: ColumnElement[bool], limit: int) -> list[tuple[RunNode, list[MonitorNode]]]:
        with self._store.read() as tx:
            monitors = tx.find(MonitorNode, kind, order_by="created_at", **self._scope)
            if not monitors or self._runtime.stopping.is_set():
                return []
            wanted = [or_(*(unchecked(monitor.question_id) for monitor in monitors)), *self._only]
            wanted += [RunNode.received_at > min(one.checked_until for one in monitors)] * self._quick
            nodes = tx.find(
                RunNode, *wanted, order_by="received_at", descending=True, limit=limit, **self._scope
            )
            these = select(RunNode.id).where(one_of(RunNode.id, [node.id for node in nodes]))
            waiting = {one.id: set(tx.scalars(these.where(unchecked(one.question_id)))) for one in monitors}
        if self._quick and not nodes:
            self._note_caught_up(monitors)
        return [(node, [one for one in monitors if node.id in waiting[one.id]]) for node in nodes]

    def _note_caught_up(self, monitors: Sequence[MonitorNode]) -> None:
        with self._store.write(self._team) as tx:
            for seen in monitors:
                if (stored := tx.get(MonitorNode, seen.id)) and stored.revision == seen.revision:
                    stored.checked_until = now() - _SLOWEST_COMMIT
                    tx.put(stored)

    def _save(self, answers: Sequence[AnswerNode]) -> None:
        for answer in answers:
            answer.monitored, answer.sampled = True, False
        self._keeper.save(answers)

    def _evaluate(self, node: RunNode, monitors: Sequence[MonitorNode]) -> list[AnswerNode]:
        with self._store.read() as tx:
            run = load_runs(tx, [node.id]).get(node.id)
        if run is None:
            return []
        analysis, answers = analyse(run, effects=self._runtime.settings.tool_effects), []
        for monitor in monitors:
            log = run_checks(analysis, [CelRule(monitor.constraint, self._runtime.sandbox)])
            found = next(iter(log.violations or log.evaluations), None)
            answers.append(answer := new_answer(monitor.question_id, node, "rule", found))
            # A condition on the whole run has no step of its own, but a call that it names says more.
            named = (call for call in analysis.calls if call.name and call.name in (monitor.when or ""))
            if answer.matched and monitor.scope == "run" and (call := next(named, None)):
                answer.step, answer.quote = call.step, call.name
        return answers

    def _answer(self, due: Sequence[tuple[RunNode, list[MonitorNode]]]) -> str | None:
        """A run that one monitor needs read is read for them all, since they share the call."""
        pairs = [(node, monitor) for node, monitors in due for monitor in monitors]
        with self._store.read() as tx:
            stored = tx.get_many(AnswerNode, [AnswerNode.id_for(m.question_id, node.id) for node, m in pairs])
        answers, wanted, audits, guesses = [], [], {}, self._guesses(pairs)
        for node, monitors in due:
            is_audited, open_ = random.Random(f"audit {node.id}").random() < AUDIT_SHARE, {}
            for monitor in monitors:
                answer = new_answer(monitor.question_id, node, "classifier")
                before = stored.get(answer.id)
                if before and (before.source == "person" or before.step_count == node.step_count):
                    answers.append(before.model_copy(update={"step_count": node.step_count}))
                    continue
                open_[answer.id] = Asked(monitor.question_id, monitor.question or ""), answer
                answer.matched = bool(guesses.get(answer.id))
                if is_audited and answer.id in guesses:
                    audits[answer.id] = guesses[answer.id]
            if open_ and (is_audited or any(guesses.get(answer_id) is None for answer_id in open_)):
                wanted.append((node, [asked for asked, _ in open_.values()]))
            else:
                answers += [answer for _, answer in open_.values()]
        read, stopped = self._keeper.read(wanted)
        for answer in read:
            answer.audited, answer.guess = answer.id in audits, audits.get(answer.id)
        self._save([*answers, *read])
        return stopped

    def _guesses(self, pairs: Sequence[tuple[RunNode, MonitorNode]]) -> dict[str, bool | None]:
        """By answer id, for the monitors that have a classifier."""
        from failgraph.monitors.ranking import decide

        guesses = {}
        for monitor in {monitor.id: monitor for _, monitor in pairs}.values():
            if monitor.classifier and monitor.question:
                run_ids = [node.id for node, own in pairs if own is monitor]
                examples = self._keeper.example_maker(monitor.question)(run_ids, {})
                for run_id, example in zip(run_ids, examples, strict=True):
                    guess = decide(monitor.classifier, example)
                    guesses[AnswerNode.id_for(monitor.question_id, run_id)] = (
                        None if guess and monitor.needs_proof else guess
                    )
        return guesses

    def _learn(self, monitor_id: str) -> None:
        """Train a classifier once there are enough answers, and drop one that fails its audit."""
        from failgraph.monitors.ranking import train

        with self._store.read() as tx:
            if not (monitor := tx.get(MonitorNode, monitor_id)) or not monitor.question:
                return
            is_label = *monitor.answers, AnswerNode.source != "classifier", AnswerNode.error.is_(None)
            count, audit = tx.count(AnswerNode, *is_label), audit_of(tx, monitor)
            is_poor = bool(monitor.classifier and audit and audit.is_poor)
            if not is_poor and count < max(FEWEST_LABELS, _RETRAIN_AT * monitor.labels):
                return
            sides = [
                tx.find(
                    AnswerNode,
                    *is_label,
                    matched=side,
                    order_by="created_at",
                    descending=True,
                    limit=MOST_LABELS // 2,
                )
                for side in (True, False)
            ]
        classifier = None
        if not is_poor:
            if min(map(len, sides)) < FEWEST_OF_EACH:
                return
            labels = {answer.run_id: answer for side in sides for answer in side}
            examples = self._keeper.example_maker(monitor.question)([*labels], labels)
            read = [(example, one.matched) for example, one in zip(examples, labels.values(), strict=True)]
            classifier = train(monitor.question, read)
        with self._store.write(self._team) as writer:
            if stored := writer.get(MonitorNode, monitor_id):
                if is_poor:  # what it decided is read after all
                    writer.delete_where(AnswerNode, *monitor.answers, source="classifier")
                    stored.checked_until, stored.revision = NEVER, stored.revision + 1
                elif stored.classifier is None:
                    stored.trusted_since = now()
                stored.classifier, stored.labels = classifier, count
                writer.put(stored)
