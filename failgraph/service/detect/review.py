"""Offer runs to a person for a label, and take the answers, which outrank any other."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from failgraph.detection import RECENT_RUNS, is_random_turn, most_instructive
from failgraph.graph_schema import NotFound, Outcome, Record, Step
from failgraph.graph_schema.detection import Checkpoint, Detection
from failgraph.graph_schema.runs import OutcomeSource
from failgraph.memory.labels import BY_PERSON
from failgraph.memory.runs import relabel, require_run
from failgraph.memory.transcripts import load_run
from failgraph.service.detect.feedback import summaries
from failgraph.service.detect.learning import Learner
from failgraph.service.detect.retraining import train_if_due
from failgraph.service.ingest.pipeline import Pipeline
from failgraph.service.ingest.reading import read_runs
from failgraph.service.investigate.run_views import RunSummary
from failgraph.service.operations import AnyCaseOutcome, Name, operation
from failgraph.service.runtime import TeamScope
from failgraph.service.ship.releases import Releases
from failgraph.storage import Above, Condition, Reader, Writer
from failgraph.storage.models import ReadingNode, Review, RunNode
from failgraph.storage.selection import shipped

Pick = Literal["uncertain", "random"]
Answer = Literal["pass", "fail", "skip"]

_SOURCES: dict[Pick, OutcomeSource] = {"uncertain": "review", "random": "sample"}
_ANSWERS: dict[str, Outcome] = {"pass": "success", "fail": "failure", "skip": "unknown"}
_PAGE = 200
_LATEST_ANSWERS = 8


class ReviewItem(Record):
    run: RunSummary
    picked: Pick
    """Send it back with the answer. Only the random picks give unbiased rates."""
    steps: list[Step]
    detection: Detection | None


class GivenAnswer(Record):
    run: RunSummary
    outcome: Outcome
    """Unknown means that the run was skipped."""
    outcome_before: Outcome
    probability_before: float | None
    answered_at: AwareDatetime


class ReviewQueue(Record):
    agent: str
    items: list[ReviewItem]
    answered: int
    latest_answers: list[GivenAnswer]
    """Newest first."""
    curve: list[Checkpoint]
    """The detector's measured quality as its labels grew."""


class Reviews(TeamScope):
    @operation("GET", "/review", "get_review_queue")
    def queue(
        self,
        agent: Name,
        *,
        release: Name | None = None,
        random: bool = False,
        limit: Annotated[int, Field(ge=1, le=100)] = 10,
    ) -> ReviewQueue:
        """Runs with no outcome: two that would teach most to one drawn at random, or all `random`.

        Only random answers measure the failure rate, so all are random until it has an estimate.
        """
        total = Releases(self._runtime, self._team).overview(agent).total
        random = random or (total is not None and total.failure_rate.estimate is None)
        learner = Learner(self._runtime, self._team)
        where: dict[str, Condition] = {"outcome": "unknown", **({"release": release} if release else {})}
        with self._store.read() as tx:
            answered = tx.count(Review, team=self._team, agent=agent)
            # The turns go on from the earlier answers, or asking for one run at a time would never draw any.
            turns = [random or is_random_turn(answered + turn) for turn in range(limit)]
            drawn = self._draw(tx, limit, release, {"team": self._team, "agent": agent, **where})
            pool = (
                []
                if random
                else _unseen(tx, learner.recent(tx, agent, RECENT_RUNS, candidate=release, **where))
            )
            labelled = [] if random else learner.recent(tx, agent, _PAGE, outcome=["success", "failure"])
        reserved = {node.id for node in drawn[: sum(turns)]}
        observed = learner.observed([*pool, *labelled])
        pool = [node for node in pool if node.id in observed and node.id not in reserved]
        candidates = [(observed[node.id], node.failure_probability or 0.5) for node in pool]
        known = [observed[node.id] for node in labelled if node.id in observed]
        chosen = [pool[place] for place in most_instructive(candidates, known, limit - sum(turns))]
        if chosen and answered % 2 == 0 and (read := self._one_that_was_read(pool)) and read not in chosen:
            chosen[0] = read
        picks: dict[str, tuple[RunNode, Pick]] = {}
        for at_random in turns:
            if chosen and not at_random:
                best = chosen.pop(0)
                picks[best.id] = best, "uncertain"
            elif node := next((node for node in drawn if node.id not in picks and node not in chosen), None):
                picks[node.id] = node, "random"
        nodes = [node for node, _ in picks.values()]
        readings = learner.extract(nodes)
        detections = learner.explain(nodes, readings)
        with self._store.read() as tx:
            views, latest = summaries(tx, picks), self._latest_answers(tx, agent)
        items = [
            ReviewItem(
                run=views[key], picked=pick, steps=readings[key].run.run.steps, detection=detections.get(key)
            )
            for key, (_, pick) in picks.items()
            if key in views and key in readings
        ]
        curve = learner.state(agent).curve
        return ReviewQueue(agent=agent, items=items, answered=answered, latest_answers=latest, curve=curve)

    @operation("POST", "/review", "answer_review")
    def answer(
        self, run: Name, answer: Answer, *, picked: Pick = "uncertain", wait: bool = True
    ) -> RunSummary:
        """A skipped run is not offered again."""
        with self._store.write(self._team) as tx:
            node = require_run(tx, self._team, run)
            _note(tx, node, _ANSWERS[answer])
            if answer != "skip":
                _set(tx, node, _ANSWERS[answer], _SOURCES[picked])
        return self._finish(node, wait)

    @operation("POST", "/review/outcome", "overrule_outcome")
    def overrule(self, run: Name, outcome: AnyCaseOutcome, *, wait: bool = True) -> RunSummary:
        """Set or change any run's outcome as a person. `unknown` takes it away."""
        with self._store.write(self._team) as tx:
            node = require_run(tx, self._team, run)
            _note(tx, node, outcome)
            _set(tx, node, outcome, node.outcome_source if node.outcome_source in BY_PERSON else "person")
        return self._finish(node, wait)

    @operation("POST", "/review/undo", "undo_review")
    def undo(self, run: Name | None = None, *, wait: bool = True) -> RunSummary:
        """Take back the latest answer about a run or, with no run, the team's latest."""
        with self._store.write(self._team) as tx:
            if run:
                review = tx.get(Review, require_run(tx, self._team, run).id)
            else:
                latest = tx.find(Review, team=self._team, order_by="created_at", descending=True, limit=1)
                review = next(iter(latest), None)
            if review is None:
                raise NotFound("there is no answer to undo")
            node = require_run(tx, self._team, review.id)
            tx.delete(Review, [review.id])
            if node.outcome == review.outcome:  # otherwise an outcome has come since the run was skipped
                _set(tx, node, review.outcome_before, review.source_before)
        return self._finish(node, wait)

    def answers(self, run_ids: Sequence[str]) -> list[GivenAnswer]:
        """What `undo` would take back for each of these runs, newest first."""
        with self._store.read() as tx:
            reviews = [one for one in tx.get_many(Review, run_ids).values() if one.team == self._team]
            return _given(tx, sorted(reviews, key=lambda one: one.created_at, reverse=True))

    def _latest_answers(self, tx: Reader, agent: str) -> list[GivenAnswer]:
        reviews = tx.find(
            Review,
            team=self._team,
            agent=agent,
            order_by="created_at",
            descending=True,
            limit=_LATEST_ANSWERS,
        )
        return _given(tx, reviews)

    def _draw(
        self, tx: Reader, count: int, release: str | None, where: dict[str, Condition]
    ) -> list[RunNode]:
        """Ids are hashes, so the lowest are a uniform sample, and the same one at each call."""
        drawn: list[RunNode] = []
        last = ""
        while len(drawn) < count and (
            page := tx.find(
                RunNode,
                shipped(self._team, release),
                order_by="id",
                descending=False,
                limit=_PAGE,
                offset=0,
                id=Above(last),
                **where,
            )
        ):
            drawn, last = drawn + _unseen(tx, page), page[-1].id
        return drawn[:count]

    def _one_that_was_read(self, nodes: list[RunNode]) -> RunNode | None:
        """Drawn by its id, so that the answers show how often people agree with readings."""
        with self._store.read() as tx:
            readings = tx.get_many(ReadingNode, [node.id for node in nodes])
        return min((node for node in nodes if node.id in readings), key=lambda node: node.id, default=None)

    def _finish(self, node: RunNode, wait: bool) -> RunSummary:
        if wait:
            Pipeline(self._runtime, self._team).finish([node.id])
            if not self._runtime.has_worker:  # a person at the review page does not wait for a model
                read_runs(self._runtime, self._team, [node.id])
            train_if_due(self._runtime, self._team, [node.agent])
        with self._store.read() as tx:
            return summaries(tx, [require_run(tx, self._team, node.id).id])[node.id]


def _given(tx: Reader, reviews: Sequence[Review]) -> list[GivenAnswer]:
    runs = summaries(tx, [review.id for review in reviews])
    return [
        GivenAnswer(
            run=runs[one.id],
            outcome=one.outcome,
            outcome_before=one.outcome_before,
            probability_before=one.probability_before,
            answered_at=one.created_at,
        )
        for one in reviews
        if one.id in runs
    ]


def _unseen(tx: Reader, nodes: list[RunNode]) -> list[RunNode]:
    skipped = tx.get_many(Review, [node.id for node in nodes])
    return [node for node in nodes if node.id not in skipped]


def _note(tx: Writer, node: RunNode, outcome: Outcome) -> None:
    tx.put(
        Review(
            id=node.id,
            team=node.team,
            agent=node.agent,
            outcome=outcome,
            outcome_before=node.outcome,
            source_before=node.outcome_source,
            probability_before=node.failure_probability,
        )
    )


def _set(tx: Writer, node: RunNode, outcome: Outcome, source: OutcomeSource) -> None:
    run = load_run(tx, node)
    relabel(tx, node, run.model_copy(update={"outcome": outcome}), source, run)
