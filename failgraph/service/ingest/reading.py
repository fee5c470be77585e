"""Have the runs that wait be read, by the LLM or by a caller, and remember what was found."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import islice

from sqlalchemy import select

from failgraph.checks.policy import extract_policy
from failgraph.diagnosis.reading import Dossier, Reading, read_run
from failgraph.graph_schema import now, stable_id
from failgraph.llm import LlmError, LlmUnavailable
from failgraph.memory.detectors import count_label, detector_state
from failgraph.memory.patterns import patterns_of_causes
from failgraph.memory.policies import record_policy
from failgraph.memory.transcripts import load_runs
from failgraph.memory.usage import add_usage
from failgraph.service.ingest.pipeline import Pipeline, Priority, Work, reopen
from failgraph.service.investigate.naming import tidy_patterns
from failgraph.service.jobs import job, rows_of
from failgraph.service.llm_sessions import DAY, calls_today, llm_session
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Above, Below, Condition, Reader, Writer
from failgraph.storage.models import Agent, AgentConfig, Pattern, ReadingNode, RunNode
from failgraph.storage.tallies import recounting

logger = logging.getLogger(__name__)

_AT_ONCE = 8
"""So many runs of one agent are read together. Each round sees the patterns that the earlier ones found."""
_PAGE = 200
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


def _agents_to_read(runtime: Runtime) -> list[tuple[str, str]]:
    with runtime.store.read() as tx:
        agents = tx.find(Agent)
    return [(one.team, one.name) for one in agents if AgentReader(runtime, one.team, one.name).next_page()]


@job(due=_agents_to_read, every=0.5, queue="llm")
def read_waiting_runs(runtime: Runtime, team: str, agent: str) -> None:
    reader = AgentReader(runtime, team, agent)
    if nodes := reader.next_page():
        reader.take_turn(nodes)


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


class AgentReader(TeamScope):
    """Reads one agent's runs. One process at a time does, so that no run is paid for twice."""

    def __init__(self, runtime: Runtime, team: str, agent: str) -> None:
        super().__init__(runtime, team)
        self._agent, self._lock = agent, stable_id("reading", team, agent)
        self._scope: dict[str, Condition] = {"team": team, "agent": agent}

    def read(self, nodes: Sequence[RunNode]) -> None:
        """Waits for its turn, unless whoever has it reads these runs first."""
        run_ids = [node.id for node in nodes]
        while self._unread_policies(nodes) or self._affordable(run_ids):
            if self._runtime.stopping.is_set() or self.take_turn(nodes):
                return
            time.sleep(0.2)

    def next_page(self) -> list[RunNode]:
        """The head of the queue, if anything in it can be read now."""
        if self._runtime.llm is None or self._runtime.llm.breaker.is_open:
            return []
        with self._store.read() as tx:
            nodes = waiting_runs(tx, _PAGE, **self._scope)
            nodes += tx.latest_runs(limit=1, **self._scope)
        nodes = [node for node in nodes if node.due_at is None or node.due_at <= now()]
        return nodes if self._unread_policies(nodes) or self._affordable([n.id for n in nodes]) else []

    def take_turn(self, nodes: Sequence[RunNode]) -> bool:
        with self._store.lock(self._lock) as held:
            if held:
                try:
                    for node in self._unread_policies(nodes):
                        self._read_policy(node)
                    self._read_in_rounds([node.id for node in nodes])
                except LlmUnavailable as error:
                    logger.warning("runs wait to be read: %s", error)
            return held

    def _affordable(self, run_ids: Sequence[str]) -> list[RunNode]:
        """Those that wait and that today's budget has room for, in order."""
        assert self._runtime.llm is not None
        if self._runtime.llm.breaker.is_open or not run_ids:
            return []
        with self._store.read() as tx:
            nodes = _in_order(tx.get_many(RunNode, run_ids).values())
            calls = self._runtime.llm.settings.daily_calls - calls_today(tx, self._team, self._agent)
            if not nodes or calls <= 0:
                return []
            today = tx.find(ReadingNode, created_at=Above(now() - DAY), team=self._team, agent=self._agent)
        # Runs with no outcome leave room for failures, and the sample for suspected runs.
        budget = self._runtime.settings.screen_budget
        left = budget - sum(one.asked_whether for one in today)
        sample_left, chosen = -(-budget // 3) - sum(one.random for one in today), []
        for node in nodes:
            is_sample = node.reading_priority == Priority.SAMPLE
            if (node.reading_priority or 0) >= Priority.FAILURE:
                chosen.append(node)
            elif left > 0 and (sample_left > 0 or not is_sample):
                left, sample_left = left - 1, sample_left - is_sample
                chosen.append(node)
        return chosen if calls > _AT_ONCE else chosen[:calls]

    def _read_in_rounds(self, run_ids: Sequence[str]) -> None:
        tried: set[object] = set()
        while not self._runtime.stopping.is_set() and (nodes := self._affordable(run_ids)):
            pipeline = Pipeline(self._runtime, self._team)
            works = [*islice(self._still_unknown(pipeline, nodes, tried), _AT_ONCE)]
            tried |= {_likeness(work) for work in works}
            # Each prompt is written before any answer is saved, so the model's pace changes no result.
            dossiers = [work.case.dossier() for work in works]
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                answers = [pool.submit(self._ask, *pair) for pair in zip(works, dossiers, strict=True)]
                for work, answer in zip(works, answers, strict=True):
                    save_reading(pipeline, work, answer.result(), self._model)
            if outages := [a.result() for a in answers if isinstance(a.result(), LlmUnavailable)]:
                raise LlmUnavailable(str(outages[0]))
            if not works and self._affordable(run_ids) == nodes:
                return

    def _still_unknown(
        self, pipeline: Pipeline, nodes: Sequence[RunNode], tried: Collection[object]
    ) -> Iterator[Work]:
        """Of failures that look alike only the first, since its reading may answer for the others."""
        offered = set()
        for node in nodes:
            for work in take_up(self._runtime, pipeline, node):
                likeness = _likeness(work)
                if work.priority is None:
                    pipeline.remember([work])
                elif likeness in tried or likeness not in offered:
                    offered.add(likeness)
                    yield work

    @property
    def _model(self) -> str | None:
        return self._runtime.llm.settings.model if self._runtime.llm else None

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
        Pipeline(runtime, self._team).finish([one.id for one in reversed(latest)])


def take_up(runtime: Runtime, pipeline: Pipeline, node: RunNode) -> list[Work]:
    """The run as the checks and memory see it now, unless it has been deleted."""
    with runtime.store.read() as tx:
        runs = load_runs(tx, [node.id])
    works = pipeline.examine([(node, run) for run in runs.values()])
    for work in works:
        pipeline.recognise(work)
    return works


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
    work.case.log, work.pattern_id, work.priority = (
        answer.log,
        None if work.given else answer.pattern_id,
        None,
    )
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


def _likeness(work: Work) -> object:
    fingerprint = work.case.found.fingerprint if work.priority in (Priority.FAILURE, Priority.AGAIN) else None
    return fingerprint.model_dump_json() if fingerprint else work.node.id
