"""What has been read and what waits, and reading by a caller's own model."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field, JsonValue, ValidationError

from failgraph.diagnosis.reading import ReadingReply, prompt_tokens
from failgraph.graph_schema import Conflict, InvalidInput, Record
from failgraph.llm import LlmSettings, RejectedReply
from failgraph.llm.replies import reply_schema
from failgraph.memory.agents import require_agent
from failgraph.memory.detectors import compare_readings
from failgraph.memory.labels import BY_PERSON
from failgraph.memory.runs import require_run
from failgraph.memory.transcripts import load_runs
from failgraph.service.ingest.cases import Case, Examiner
from failgraph.service.ingest.pipeline import Pipeline
from failgraph.service.ingest.reading import (
    count_waiting,
    read_runs,
    save_reading,
    waiting_runs,
    within_budget,
)
from failgraph.service.investigate.run_views import RunSummary, summary_of
from failgraph.service.llm_sessions import calls_today
from failgraph.service.operations import Name, operation
from failgraph.service.runtime import TeamScope
from failgraph.storage import Reader
from failgraph.storage.models import Agent, ReadingNode, RunNode

_REPEATS = 200
_ROOM = 1_000_000
"""A caller's model has no context that we know of, so only the reading's own limit applies."""


class AgentReadings(Record):
    agent: str
    read: int
    waiting: int
    calls_today: int
    """In the last 24 hours."""
    reviewed: int
    """The readings whose run a person has since passed or failed."""
    agreed: int


class ReadingStatus(Record):
    model: str | None
    """None when no LLM is set. Runs then wait for a caller to read them."""
    stuck: str | None
    """Why the model cannot be asked just now."""
    daily_calls: int | None
    agents: list[AgentReadings]


class ReadingRequest(Record):
    run_id: str
    instructions: str
    material: str
    reply_schema: dict[str, JsonValue]


class ReadingRequests(Record):
    waiting: int
    requests: list[ReadingRequest]


class ReadingPlan(Record):
    runs: int
    """The runs that wait and fit in today's budget. Memory may answer for some of them."""
    prompt_tokens: int
    """An estimate for one call each."""
    waiting: int
    """Those that still wait."""


class Readings(TeamScope):
    @operation("GET", "/readings", "get_reading_status")
    def status(self, agent: Name | None = None) -> ReadingStatus:
        """For each agent: what was read, what waits, the budget, and how often people agree."""
        llm = self._runtime.llm
        with self._store.read() as tx:
            agents = [self._of_agent(tx, name) for name in self._agents(tx, agent)]
        return ReadingStatus(
            model=llm.settings.model if llm else None,
            stuck=llm.breaker.outage if llm else None,
            daily_calls=llm.settings.daily_calls if llm else None,
            agents=agents,
        )

    @operation("POST", "/readings/run", "read_waiting_runs", slow=True)
    def run(self, *, agent: Name | None = None, dry_run: bool = False) -> ReadingPlan:
        """Have the LLM read what waits, as a server does by itself. `dry_run` only estimates the tokens."""
        llm = self._runtime.llm
        if llm is None and not dry_run:
            raise InvalidInput("no LLM is set; set FAILGRAPH_LLM_MODEL, or read the runs over MCP")
        budget = llm.settings.daily_calls if llm else LlmSettings().daily_calls
        run_ids: list[str] = []
        runs = tokens = 0
        with self._store.read() as tx:
            names = self._agents(tx, agent)
            for name in names:
                calls = max(budget - calls_today(tx, self._team, name), 0)
                waiting = waiting_runs(tx, budget, team=self._team, agent=name)
                run_ids += [node.id for node in waiting]
                affordable = within_budget(tx, self._runtime.settings.screen_budget, waiting)
                planned = [node.id for node in affordable[:calls]]
                tokens += sum(map(prompt_tokens, load_runs(tx, planned).values()))
                runs += len(planned)
        if not dry_run:
            read_runs(self._runtime, self._team, run_ids)
        with self._store.read() as tx:
            left = sum(count_waiting(tx, team=self._team, agent=name) for name in names)
        return ReadingPlan(runs=runs, prompt_tokens=tokens, waiting=left)

    @operation("GET", "/readings/waiting", "get_reading_requests", slow=True)
    def waiting(
        self, agent: Name | None = None, *, limit: Annotated[int, Field(ge=1, le=20)] = 1
    ) -> ReadingRequests:
        """The next runs to read, each as the LLM would be asked about it. Answer with `submit`."""
        scope = {"team": self._team, **({"agent": agent} if agent else {})}
        with self._store.read() as tx:
            self._agents(tx, agent)
            nodes, total = waiting_runs(tx, limit, **scope)[:limit], count_waiting(tx, **scope)
        return ReadingRequests(waiting=total, requests=[*self._requests(nodes)])

    @operation("GET", "/readings/waiting/{run_id:path}", "get_reading_request")
    def request(self, run_id: Name) -> ReadingRequest:
        """One run that waits, as the LLM would be asked about it."""
        [request] = self._requests([self._waiting_run(run_id)])
        return request

    @operation("POST", "/readings", "submit_reading")
    def submit(
        self, run_id: Name, reading: dict[str, JsonValue], *, reader: Name | None = None
    ) -> RunSummary:
        """Store a reading of a run that waits. It is checked against the run, and ranks as the LLM's does."""
        node, redact = self._waiting_run(run_id), self._runtime.redactor().text
        try:
            reply = ReadingReply.model_validate(reading)
        except ValidationError as error:
            raise InvalidInput(f"the reading has no valid `{error.errors()[0]['loc'][0]}`") from None
        prose = ("reasoning", "cause", "mechanism", "title", "fix")
        reply = reply.model_copy(update={field: redact(getattr(reply, field)) for field in prose})
        pipeline = Pipeline(self._runtime, self._team)
        for work in pipeline.take_up(node):
            try:
                save_reading(pipeline, work, work.case.dossier().accept(reply), reader)
            except RejectedReply as error:
                pipeline.remember([work])
                raise InvalidInput(str(error)) from None
        self._answer_repeats(pipeline, node)
        return summary_of(self._store, node)

    def _answer_repeats(self, pipeline: Pipeline, read: RunNode) -> None:
        """Memory may now know the failures that the checks had put with this one."""
        if read.root_cause_id is None:
            return
        with self._store.read() as tx:
            alike = tx.latest_runs(root_cause_id=read.root_cause_id, limit=_REPEATS)
        for node in alike:
            if node.reading_priority is not None and node.stage == "done":
                pipeline.remember(pipeline.take_up(node))

    def _waiting_run(self, run_id: str) -> RunNode:
        with self._store.read() as tx:
            node = require_run(tx, self._team, run_id)
        if node.reading_priority is None or node.stage != "done":
            raise Conflict(f"run {node.id} does not wait to be read; `failgraph rediagnose RUN` makes it")
        return node

    def _requests(self, nodes: Sequence[RunNode]) -> Iterator[ReadingRequest]:
        examiner = Examiner(self._runtime, self._team)
        with self._store.read() as tx:
            runs = load_runs(tx, [node.id for node in nodes])
        for node in (node for node in nodes if node.id in runs):
            question = Case(examiner, runs[node.id], node).dossier().question()
            yield ReadingRequest(
                run_id=node.id,
                instructions=question.instructions,
                material=question.material(_ROOM),
                reply_schema=reply_schema(question.shape, bounded=True),
            )

    def _agents(self, tx: Reader, agent: str | None) -> list[str]:
        found = [require_agent(tx, self._team, agent)] if agent else tx.find(Agent, team=self._team)
        return sorted(one.name for one in found)

    def _of_agent(self, tx: Reader, agent: str) -> AgentReadings:
        team = self._team
        reviewed = compare_readings(tx, team, agent, RunNode.outcome_source.in_(BY_PERSON))
        return AgentReadings(
            agent=agent,
            read=tx.count(ReadingNode, team=team, agent=agent),
            waiting=count_waiting(tx, team=team, agent=agent),
            calls_today=calls_today(tx, team, agent),
            reviewed=reviewed.total(),
            agreed=sum(runs for (said, outcome), runs in reviewed.items() if said == outcome),
        )
