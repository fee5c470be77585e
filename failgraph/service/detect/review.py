"""Offer runs to a person for a label, and take the answers, which outrank any other."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field
from sqlalchemy import and_, exists

from failgraph.detection import RECENT_RUNS, is_random_turn, most_instructive
from failgraph.graph_schema import NotFound, Outcome, Record, Step
from failgraph.graph_schema.detection import Checkpoint, Detection
from failgraph.graph_schema.runs import OutcomeSource
from failgraph.memory.labels import BY_PERSON
from failgraph.memory.runs import relabel, require_run
from failgraph.memory.transcripts import load_run
from failgraph.service.detect.learning import Learner
from failgraph.service.detect.retraining import train_if_due
from failgraph.service.ingest.pipeline import Pipeline
from failgraph.service.ingest.reading import read_runs
from failgraph.service.investigate.run_views import RunSummary, summaries, summary_of
from failgraph.service.operations import AnyCaseOutcome, Name, operation
from failgraph.service.runtime import TeamScope
from failgraph.service.ship.releases import Releases
from failgraph.storage import Reader, Writer
from failgraph.storage.models import ReadingNode, Review, RunNode
from failgraph.storage.selection import shipped

Pick = Literal["uncertain", "random"]
Answer = Literal["pass", "fail", "skip"]

_SOURCES: dict[Pick, OutcomeSource] = {"uncertain": "review", "random": "sample"}
_ANSWERS: dict[str, Outcome] = {"pass": "success", "fail": "failure", "skip": "unknown"}
_LABELLED = 200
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
        environment: Name | None = None,
        random: bool = False,
        limit: Annotated[int, Field(ge=1, le=100)] = 10,
    ) -> ReviewQueue:
        """Runs with no outcome: two that would teach most to one drawn at random, or all `random`.

        Only random answers measure the failure rate, so all are random until it has an estimate.
        """
        total = Releases(self._runtime, self._team).overview(agent, environment=environment).total
        random = random or (total is not None and total.failure_rate.estimate is None)
        selection = self._select({"agent": agent, "release": release, "environment": environment})
        learner = Learner(self._runtime, self._team)
        with self._store.read() as tx:
            answered = tx.count(Review, team=self._team, agent=agent)
            is_open = and_(
                selection.where(tx),
                shipped(self._team, release),
                RunNode.outcome == "unknown",
                ~exists().where(Review.id == RunNode.id),
            )
            # Ids are hashes, so the lowest are a uniform sample, and the same one at each call.
            drawn = tx.find(RunNode, is_open, limit=limit)
            pool = [] if random else tx.latest_runs(is_open, limit=RECENT_RUNS)
        # The turns go on from the earlier answers, or asking for one run at a time would never draw any.
        turns = [random or is_random_turn(answered + turn) for turn in range(limit)]
        reserved = {node.id for node in drawn[: sum(turns)]}
        pool = [node for node in pool if node.id not in reserved]
        chosen = self._instructive(learner, pool, limit - sum(turns), with_reading=answered % 2 == 0)
        picks = _in_turns(turns, chosen, drawn)

        nodes = [node for node, _ in picks]
        extractions = learner.extract(nodes)
        detections = learner.explain(nodes, extractions)
        with self._store.read() as tx:
            views = summaries(tx, extractions)
            latest = _latest_answers(tx, _LATEST_ANSWERS, team=self._team, agent=agent)
            given = _given(tx, latest)
        items = [
            ReviewItem(
                run=views[node.id],
                picked=pick,
                steps=extractions[node.id].run.run.steps,
                detection=detections.get(node.id),
            )
            for node, pick in picks
            if node.id in views
        ]
        curve = learner.state(agent).curve
        return ReviewQueue(agent=agent, items=items, answered=answered, latest_answers=given, curve=curve)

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
                review = next(iter(_latest_answers(tx, 1, team=self._team)), None)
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

    def _instructive(
        self, learner: Learner, pool: list[RunNode], count: int, *, with_reading: bool
    ) -> list[RunNode]:
        """With a run that a model read, drawn by its id, the answers show how often people agree with it."""
        if not (pool and count):
            return []
        with self._store.read() as tx:
            labelled = learner.recent(tx, pool[0].agent, _LABELLED, outcome=["success", "failure"])
            read = tx.get_many(ReadingNode, [node.id for node in pool if with_reading])
        observed = learner.observed(pool)
        pool = [node for node in pool if node.id in observed]
        candidates = [(observed[node.id], node.failure_probability or 0.5) for node in pool]
        places = most_instructive(candidates, [*learner.observed(labelled).values()], count)
        chosen = [pool[place] for place in places]
        first_read = min((node for node in pool if node.id in read), key=lambda node: node.id, default=None)
        return [first_read, *chosen[1:]] if first_read and first_read not in chosen else chosen

    def _finish(self, node: RunNode, wait: bool) -> RunSummary:
        if wait:
            Pipeline(self._runtime, self._team).finish([node.id])
            if not self._runtime.has_worker:  # a person at the review page does not wait for a model
                read_runs(self._runtime, self._team, [node.id])
            train_if_due(self._runtime, self._team, [node.agent])
        return summary_of(self._store, node)


def _in_turns(turns: list[bool], chosen: list[RunNode], drawn: list[RunNode]) -> list[tuple[RunNode, Pick]]:
    """A drawn run where the turn is random, and wherever the chosen ones have run out."""
    chosen_ids = {node.id for node in chosen}
    drawn = [node for node in drawn if node.id not in chosen_ids]
    picks: list[tuple[RunNode, Pick]] = []
    for at_random in turns:
        if chosen and not at_random:
            picks.append((chosen.pop(0), "uncertain"))
        elif drawn:
            picks.append((drawn.pop(0), "random"))
    return picks


def _latest_answers(tx: Reader, limit: int, **where: Any) -> list[Review]:
    return tx.find(Review, order_by="created_at", descending=True, limit=limit, **where)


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
