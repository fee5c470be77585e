"""Have the runs that wait be read, by the LLM or by a caller, and remember what was found."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from typing import Any

from sqlalchemy import exists, func, select

from failgraph.checks.policy import extract_policy
from failgraph.diagnosis.reading import Dossier, Reading, read_run
from failgraph.graph_schema import now, stable_id
from failgraph.llm import LlmError, LlmUnavailable
from failgraph.memory.detectors import count_label, detector_state
from failgraph.memory.diagnoses import Priority
from failgraph.memory.patterns import patterns_of_causes
from failgraph.memory.policies import record_policy
from failgraph.memory.transcripts import load_runs
from failgraph.memory.usage import add_usage
from failgraph.service.ingest.pipeline import Pipeline, Work, reopen
from failgraph.service.investigate.naming import tidy_patterns
from failgraph.service.jobs import job, rows_of
from failgraph.service.llm_sessions import DAY, calls_today, llm_session, require_llm
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Above, Below, Condition, Reader, Writer
from failgraph.storage.models import Agent, AgentConfig, LlmCall, Pattern, ReadingClaim, ReadingNode, RunNode
from failgraph.storage.tallies import recounting

logger = logging.getLogger(__name__)

_AT_ONCE = 8
"""So many runs of one agent are read together. Each round sees the patterns that the earlier ones found."""
_PAGE = 200
_CLAIM = timedelta(seconds=15)
"""How long the runs that a dead worker was reading wait for another."""
_PATIENCE = timedelta(days=7)
"""How long a run that is not held to have failed waits, so that a busy agent's queue stays bounded."""


def read_runs(runtime: Runtime, team: str, run_ids: Iterable[str]) -> None:
    """Read those of the runs that wait, as far as the budget allows. It is safe to call again."""
    if runtime.llm is None:
        return
    by_agent: dict[str, list[RunNode]] = {}
    with runtime.store.read() as tx:
        for node in tx.get_many(RunNode, run_ids).values():
            by_agent.setdefault(node.agent, []).append(node)
    with ThreadPoolExecutor(runtime.llm.settings.parallel) as pool:
        list(pool.map(lambda agent: AgentReader(runtime, team, agent).read(by_agent[agent]), by_agent))
    tidy_patterns(runtime, team)


def _readers_wanted(runtime: Runtime) -> list[tuple[str, str, str]]:
    """One query finds the agents that may have work, so that an idle one costs no more."""
    llm = runtime.llm
    if llm is None or llm.breaker.is_open:
        return []
    runs = select(RunNode.config_id).where(RunNode.team == Agent.team, RunNode.agent == Agent.name)
    latest = runs.order_by(RunNode.received_at.desc(), RunNode.id.desc()).limit(1).correlate(Agent)
    has_new_prompt = exists().where(AgentConfig.id == latest.scalar_subquery(), ~AgentConfig.policy_extracted)
    is_waiting = RunNode.reading_priority.is_not(None) & (
        (RunNode.reading_priority > Priority.SAMPLE.value) | (RunNode.received_at > now() - _PATIENCE)
    )
    calls = select(func.count()).where(
        LlmCall.team == Agent.team, LlmCall.agent == Agent.name, LlmCall.created_at > now() - DAY
    )
    has_budget = calls.scalar_subquery() < llm.settings.daily_calls
    with runtime.store.read() as tx:
        agents = tx.find(Agent, runs.where(is_waiting).exists() | has_new_prompt, has_budget)
    return [
        (agent.team, agent.name, str(number))
        for agent in agents
        for number in range(AgentReader(runtime, agent.team, agent.name).jobs_wanted())
    ]


@job(due=_readers_wanted, every=0.5, queue="llm")
def read_waiting_runs(runtime: Runtime, team: str, agent: str, number: str) -> None:
    """`number` only tells apart the jobs that share one agent's queue."""
    AgentReader(runtime, team, agent).read_from_queue()


job(due=rows_of(lambda: select(Pattern.team).where(~Pattern.reviewed)), every=2, queue="llm")(tidy_patterns)


def _queues(**scope: Condition) -> list[dict[str, Condition]]:
    """The failures, the random sample and the rest."""
    recent = scope | {"received_at": Above(now() - _PATIENCE)}
    return [
        scope | {"reading_priority": Above(Priority.SAMPLE.value)},
        recent | {"reading_priority": Priority.SAMPLE.value},
        recent | {"reading_priority": Below(Priority.SAMPLE.value)},
    ]


def count_waiting(tx: Reader, **scope: Condition) -> int:
    return sum(tx.count(RunNode, **queue) for queue in _queues(**scope))


def waiting_runs(tx: Reader, limit: int, **scope: Condition) -> list[RunNode]:
    """The first `limit` runs of each queue, in the order of reading."""
    found = [
        tx.find(RunNode, order_by="reading_priority", descending=True, limit=limit, offset=0, **queue)
        for queue in _queues(**scope)
    ]
    return _in_order(node for nodes in found for node in nodes)


def _in_order(nodes: Iterable[RunNode]) -> list[RunNode]:
    waiting = (node for node in nodes if node.reading_priority is not None and node.stage == "done")
    return sorted(waiting, key=lambda node: (-(node.reading_priority or 0), node.id))


def within_budget(
    tx: Reader, budget: int, nodes: Iterable[RunNode], under_way: Sequence[RunNode] = ()
) -> list[RunNode]:
    """Of one agent's runs, in the order of reading, those that wait and that the day has room for.

    Runs with no outcome leave room for failures, and the sample for suspected runs.
    """
    if not (waiting := _in_order(nodes)):
        return []
    today: dict[str, Any] = {"team": waiting[0].team, "agent": waiting[0].agent}
    today["created_at"] = Above(now() - DAY)
    left = budget - tx.count(ReadingNode, asked_whether=True, **today)
    left -= sum(node.outcome == "unknown" for node in under_way)
    sample_left = math.ceil(budget / 3) - tx.count(ReadingNode, random=True, **today)
    sample_left -= sum(node.reading_priority == Priority.SAMPLE for node in under_way)
    chosen = []
    for node in waiting:
        is_sample = node.reading_priority == Priority.SAMPLE
        if (node.reading_priority or 0) >= Priority.FAILURE:
            chosen.append(node)
        elif left > 0 and (sample_left > 0 or not is_sample):
            left, sample_left = left - 1, sample_left - is_sample
            chosen.append(node)
    return chosen


class AgentReader(TeamScope):
    """Reads one agent's runs, in rounds. They are chosen under a lock, so that no run is paid for twice."""

    def __init__(self, runtime: Runtime, team: str, agent: str) -> None:
        super().__init__(runtime, team)
        self._agent, self._lock = agent, stable_id("reading", team, agent)
        self._scope: dict[str, Any] = {"team": team, "agent": agent}
        self._pipeline, self._tried = Pipeline(runtime, team), set[object]()

    def read(self, nodes: Sequence[RunNode]) -> None:
        """For a caller who waits. It keeps the lock, so that its rounds are the same each time."""
        while self._has_work(nodes) or self._jobs_are_reading(nodes):
            with self._store.lock(self._lock) as held:
                if held and not self._jobs_are_reading(nodes):
                    with _pausing_in_outage():
                        self._read_policies(nodes)
                        while works := self._next_round(nodes):
                            self._read_round(works)
                    return
            if self._runtime.stopping.wait(0.2):
                return

    def read_from_queue(self) -> None:
        """For a job. It claims each round and lets go of the lock, so that other workers take the next."""
        nodes = self._head_of_queue()
        with _pausing_in_outage():
            while True:
                with self._store.lock(self._lock) as held:
                    if not held:
                        return
                    self._read_policies(nodes)
                    if not (works := self._next_round(nodes)):
                        return
                    self._claim(works)
                try:
                    self._read_round(works, claimed=True)
                finally:
                    with self._store.write(self._team) as tx:
                        tx.delete(ReadingClaim, [work.node.id for work in works])

    def jobs_wanted(self) -> int:
        """Two more than are reading, if anything is left for them."""
        if not self._has_work(self._head_of_queue()):
            return 0
        with self._store.read() as tx:
            return 2 + len(self._claimed(tx)) // _AT_ONCE

    def _head_of_queue(self) -> list[RunNode]:
        """With the latest run, whose system prompt may be new."""
        if self._runtime.llm is None or self._runtime.llm.breaker.is_open:
            return []
        with self._store.read() as tx:
            nodes = waiting_runs(tx, _PAGE, **self._scope) + tx.latest_runs(limit=1, **self._scope)
        return [node for node in nodes if node.due_at is None or node.due_at <= now()]

    def _has_work(self, nodes: Sequence[RunNode]) -> bool:
        return bool(self._unread_policies(nodes) or self._affordable(nodes))

    def _jobs_are_reading(self, nodes: Sequence[RunNode]) -> bool:
        with self._store.read() as tx:
            claimed = self._claimed(tx)
        return any(node.id in claimed for node in nodes)

    def _claimed(self, tx: Reader) -> dict[str, RunNode]:
        return tx.get_many(
            RunNode, [one.id for one in tx.find(ReadingClaim, until=Above(now()), **self._scope)]
        )

    def _claim(self, works: Sequence[Work]) -> None:
        with self._store.write(self._team) as tx:
            run_ids = tx.get_many(RunNode, [work.node.id for work in works])
            until = now() + _CLAIM
            tx.put(
                *(ReadingClaim(id=one, team=self._team, agent=self._agent, until=until) for one in run_ids)
            )

    def _affordable(self, seen: Sequence[RunNode]) -> list[RunNode]:
        """Those that wait, that no job is reading and that today's budget has room for, in order."""
        llm = self._runtime.llm
        if llm is None or llm.breaker.is_open or not seen:
            return []
        with self._store.read() as tx:
            nodes, claimed = tx.get_many(RunNode, [node.id for node in seen]), self._claimed(tx)
            # The reading of one failure may answer for the others of its cause.
            under_way = _in_order(claimed.values())
            taken = {node.root_cause_id or node.id for node in under_way}
            free = [node for node in nodes.values() if (node.root_cause_id or node.id) not in taken]
            chosen = within_budget(tx, self._runtime.settings.screen_budget, free, under_way)
            calls = llm.settings.daily_calls - calls_today(tx, self._team, self._agent)
        return chosen if calls > _AT_ONCE else chosen[: max(calls, 0)]

    def _next_round(self, seen: Sequence[RunNode]) -> list[Work]:
        """Those that memory answers for meanwhile are saved, and give their share of the budget to others."""
        nodes = self._affordable(seen)
        while nodes and not self._runtime.stopping.is_set():
            if works := [*islice(self._still_unknown(nodes), _AT_ONCE)]:
                self._tried |= {_likeness(work) for work in works}
                return works
            nodes, before = self._affordable(seen), nodes
            if nodes == before:
                break
        return []

    def _still_unknown(self, nodes: Sequence[RunNode]) -> Iterator[Work]:
        """Of failures that look alike only the first, since its reading may answer for the others."""
        offered = set()
        for node in nodes:
            for work in self._pipeline.take_up(node):
                likeness = _likeness(work)
                if work.priority is None:
                    self._pipeline.remember([work])
                elif likeness in self._tried or likeness not in offered:
                    offered.add(likeness)
                    yield work

    def _read_round(self, works: Sequence[Work], *, claimed: bool = False) -> None:
        # Each prompt is written before any answer is saved, so the model's pace changes no result.
        dossiers = [work.case.dossier() for work in works]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            asked = [pool.submit(self._ask, *pair) for pair in zip(works, dossiers, strict=True)]
            while claimed and wait(asked, _CLAIM.total_seconds() / 3).not_done:
                self._claim(works)
            for work, answer in zip(works, asked, strict=True):
                save_reading(self._pipeline, work, answer.result(), require_llm(self._runtime).settings.model)
        if outages := [one.result() for one in asked if isinstance(one.result(), LlmUnavailable)]:
            raise LlmUnavailable(str(outages[0]))

    def _ask(self, work: Work, dossier: Dossier) -> Reading | LlmError:
        session = llm_session(self._runtime, self._team, self._agent, work.node.id)
        try:
            return read_run(
                session, self._runtime.sandbox, dossier, closely=work.priority == Priority.CLOSELY
            )
        except LlmError as error:
            return error
        except Exception as error:  # a run that trips a bug must leave the queue
            logger.exception("could not read %s", work.node.id)
            return LlmError(f"reading failed with {type(error).__name__}; the log has the details")

    def _unread_policies(self, nodes: Sequence[RunNode]) -> list[RunNode]:
        """One run of each config whose system prompt has yet to be turned into rules."""
        retry_at = self._runtime.policy_retry_at
        by_config = {n.config_id: n for n in nodes if retry_at.get(n.config_id, 0) <= time.monotonic()}
        with self._store.read() as tx:
            configs = tx.get_many(AgentConfig, by_config).values()
        return [by_config[config.id] for config in configs if not config.policy_extracted]

    def _read_policies(self, nodes: Sequence[RunNode]) -> None:
        for node in self._unread_policies(nodes):
            self._read_policy(node)

    def _read_policy(self, node: RunNode) -> None:
        """The config's latest runs were checked without its rules, so they are checked again."""
        runtime = self._runtime
        with self._store.read() as tx:
            run = load_runs(tx, [node.id]).get(node.id)
        if run is None:
            return
        try:
            session = llm_session(runtime, self._team, self._agent)
            rules = extract_policy(session, runtime.sandbox, run.system_prompt, run.tools)
        except LlmError as error:
            logger.warning("could not read the policy of config %s: %s", node.config_id, error)
            rest = 300 if isinstance(error, LlmUnavailable) else DAY.total_seconds()
            runtime.policy_retry_at[node.config_id] = time.monotonic() + rest
            return
        with self._store.write(self._team) as tx:
            record_policy(tx, node.config_id, rules)
            if not any(rule.assertion_cel for rule in rules):
                return
            latest = tx.latest_runs(
                team=self._team, agent=self._agent, config_id=node.config_id, stage="done", limit=_PAGE
            )
            for one in latest:
                with recounting(tx, one):
                    reopen(one, wait=True)
        self._pipeline.finish([one.id for one in reversed(latest)])


def save_reading(pipeline: Pipeline, work: Work, answer: Reading | LlmError, reader: str | None) -> None:
    """The checks' verdict stays where the reading names no cause. After an outage the run waits on."""
    node = work.node
    if isinstance(answer, LlmError):
        if work.verdict and work.verdict.source == "rules":
            work.verdict = work.verdict.model_copy(update={"llm_error": str(answer)})
        if not isinstance(answer, LlmUnavailable):
            work.priority, work.error = None, f"it could not be read: {answer}"
        pipeline.remember([work], lambda tx, _: add_usage(tx, node.team, llm_failures=1))
        return
    recalled = work.case.recognition.matches[0] if work.verdict and work.verdict.source == "memory" else None
    is_label = node.outcome == "unknown"
    # What was read before the outcome came is kept, since it shows how far readings can be trusted.
    if is_label or not (work.reading and work.reading.asked_whether):
        work.reading = ReadingNode(
            id=node.id,
            team=node.team,
            agent=node.agent,
            outcome=answer.outcome,
            confidence=answer.confidence,
            step=answer.verdict.step if answer.verdict else None,
            reason=answer.reason,
            reader=reader,
            step_count=node.step_count,
            asked_whether=is_label,
            random=work.in_sample,
        )
    work.case.log, work.priority = answer.log, None
    work.pattern_id = None if work.given else answer.pattern_id
    work.verdict = (work.given or answer.verdict or work.verdict) if work.failed else None

    def count(tx: Writer, work: Work) -> None:
        assert work.reading is not None
        tx.put(work.reading)
        if is_label and answer.outcome != "unknown":
            count_label(tx, detector_state(tx, node.team, node.agent))
        saved = tx.get(RunNode, node.id)
        patterns = patterns_of_causes(tx, [saved.root_cause_id] if saved and saved.root_cause_id else [])
        agreed = bool(
            answer.verdict and recalled and recalled.pattern_id in {p.id for p in patterns.values()}
        )
        add_usage(tx, node.team, judged_by_llm=1, sampled=int(bool(recalled)), sample_agreed=int(agreed))

    pipeline.remember([work], count)


@contextmanager
def _pausing_in_outage() -> Iterator[None]:
    try:
        yield
    except LlmUnavailable as error:
        logger.warning("runs wait to be read: %s", error)


def _likeness(work: Work) -> object:
    fingerprint = work.case.found.fingerprint if work.priority in (Priority.FAILURE, Priority.AGAIN) else None
    return fingerprint.model_dump_json() if fingerprint else work.node.id
