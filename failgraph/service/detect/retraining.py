"""After runs or labels have come: train, and score the recent runs again."""

import logging
from collections.abc import Iterable, Sequence
from datetime import timedelta

from failgraph.detection import RECENT_RUNS, Score
from failgraph.graph_schema import FailgraphError, now
from failgraph.graph_schema.verdicts import GIVEN
from failgraph.memory.diagnoses import current_diagnosis
from failgraph.service.detect.learning import (
    MOST_LABELS_IN_REQUEST,
    Learner,
    is_due,
    sample_id,
    trains_in_request,
)
from failgraph.service.ingest.pipeline import Pipeline, reopen
from failgraph.service.jobs import job
from failgraph.service.runtime import Runtime
from failgraph.storage import Reader, Writer
from failgraph.storage.models import DetectorState, ReadingNode, RunNode
from failgraph.storage.tallies import recounting

logger = logging.getLogger(__name__)

_PAGE = 200
_REST = timedelta(minutes=1)
"""For each thousand labels, how long a server lets a few new ones wait."""


def train_if_due(runtime: Runtime, team: str, agents: Iterable[str], *, last: bool = True) -> None:
    """The training that a request waits for. `last` says that it brings no more runs."""
    learner = Learner(runtime, team)
    for agent in sorted({*agents}):
        runtime.agents_to_train.add((team, agent))
        state = learner.state(agent)
        is_cheap = trains_in_request(state) and (state.runs < RECENT_RUNS or state.new_labels > 0)
        is_left_to_us = last and not runtime.has_worker
        if (is_due(state) and is_cheap) or (is_left_to_us and (is_due(state) or _wants_training(state))):
            learner.train(state)
            rescore(runtime, team, agent)
        elif not (state.rescored or runtime.has_worker):
            rescore(runtime, team, agent)


def train_before_closing(runtime: Runtime) -> None:
    """Before a process with no worker ends. Otherwise its last labels would wait for the next ingest."""
    while runtime.agents_to_train:
        team, agent = runtime.agents_to_train.pop()
        learner = Learner(runtime, team)
        try:
            if (state := learner.state(agent)).new_labels and trains_in_request(state):
                learner.train(state)
                rescore(runtime, team, agent)
        except FailgraphError as error:  # nothing is lost, and the caller may be closing on that very error
            logger.warning("the detector of %s has yet to learn its latest labels: %s", agent, error)


def _agents_to_retrain(runtime: Runtime) -> list[tuple[str, str]]:
    with runtime.store.read() as tx:
        states = [state for state in tx.find(DetectorState) if _wants_training(state) or not state.rescored]
        # An agent with runs on their way through may be in the middle of a request, which trains at its end.
        return [
            (state.team, state.agent)
            for state in states
            if not tx.find(RunNode, stage="stored", team=state.team, agent=state.agent, limit=1)
        ]


@job(due=_agents_to_retrain, every=2)
def retrain_detector(runtime: Runtime, team: str, agent: str) -> None:
    """Whatever requests have left."""
    learner = Learner(runtime, team)
    if _wants_training(state := learner.state(agent)):
        learner.train(state)
    rescore(runtime, team, agent)


def _wants_training(state: DetectorState) -> bool:
    """Even one new label is learned, once the model has had its rest."""
    rest = _REST * (1 + state.labels // MOST_LABELS_IN_REQUEST)
    if state.trained_at is None or now() - state.trained_at > rest:
        return is_due(state) or (state.new_labels > 0 and state.trained_at is not None)
    return is_due(state) and state.labels > MOST_LABELS_IN_REQUEST


def rescore(runtime: Runtime, team: str, agent: str) -> None:
    """From stored features. Only a run that crosses the threshold is analysed again, for its diagnosis."""
    learner, pipeline = Learner(runtime, team), Pipeline(runtime, team)
    with learner.turn(agent):
        if (state := learner.state(agent)).rescored:
            return
        detector = learner.detector(agent)
        with runtime.store.read() as tx:
            nodes = tx.latest_runs(team=team, agent=agent, limit=RECENT_RUNS)[::-1]
        for start in range(0, len(nodes), _PAGE):
            page = nodes[start : start + _PAGE]
            observed = learner.observed(page)
            scores = [(n, detector.score(observed[n.id], sample_id(n))) for n in page if n.id in observed]
            with runtime.store.write(team) as writer:
                crossed = _save_scores(writer, scores)
            pipeline.finish(crossed)
        with runtime.store.write(team) as writer:
            if (latest := writer.get(DetectorState, state.id)) and latest.model_digest == state.model_digest:
                latest.rescored = True
                writer.put(latest)


def _save_scores(tx: Writer, scores: Sequence[tuple[RunNode, Score]]) -> list[str]:
    """Returns the runs that are now to be diagnosed, or no longer."""
    current = tx.get_many(RunNode, [node.id for node, _ in scores])
    crossed = []
    for seen, score in scores:
        node = current.get(seen.id)
        if node is None or node.version != seen.version or node.stage == "stored":
            continue
        crosses = (
            node.outcome == "unknown" and node.inferred_failure != score.failed and not _is_settled(tx, node)
        )
        if crosses or node.failure_probability != score.probability:
            with recounting(tx, node):
                node.failure_probability = score.probability
                if crosses:
                    reopen(node, wait=True)
                    crossed.append(node.id)
    return crossed


def _is_settled(tx: Reader, node: RunNode) -> bool:
    """Whether someone who outranks the detector has said if the run failed."""
    reading = tx.get(ReadingNode, node.id)
    diagnosis = current_diagnosis(tx, node)
    return bool(reading and reading.outcome != "unknown") or bool(diagnosis and diagnosis.source in GIVEN)
