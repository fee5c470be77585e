"""Keep each run's features and each agent's model, and count what the model has not seen."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from sqlalchemy import ColumnElement, func, select

from failgraph.graph_schema import now
from failgraph.graph_schema.detection import Checkpoint, DetectorModel, Features
from failgraph.storage import Reader, Writer
from failgraph.storage.models import (
    Agent,
    DetectorNode,
    DetectorState,
    ReadingNode,
    Review,
    RunFeatures,
    RunNode,
    Tally,
)

_CHECKPOINTS = 8


def detector_state(tx: Reader, team: str, agent: str) -> DetectorState:
    """An agent that has none yet may have runs from before there were detectors."""
    identity = Agent.id_for(team, agent)
    if state := tx.get(DetectorState, identity):
        return state
    tallies = tx.find(Tally, team=team, agent=agent)
    return DetectorState(
        id=identity,
        team=team,
        agent=agent,
        new_runs=sum(tally.runs - tally.pending for tally in tallies),
        new_labels=max(0, sum(t.passed + t.failed - t.inferred - t.pending for t in tallies)),
    )


def record_features(tx: Writer, node: RunNode, features: Features) -> None:
    earlier = tx.get(RunFeatures, node.id)
    stored = RunFeatures(
        id=node.id, team=node.team, agent=node.agent, features=features, outcome=node.outcome
    )
    if stored == earlier:
        return
    state = detector_state(tx, node.team, node.agent)
    state.new_runs += earlier is None
    tx.put(stored, state)
    if node.outcome != "unknown" or (earlier and earlier.outcome != "unknown"):
        count_label(tx, state)


def count_label(tx: Writer, state: DetectorState) -> None:
    state.new_labels += 1
    tx.put(state)


def record_model(tx: Writer, seen: DetectorState, model: DetectorModel, runs: int) -> None:
    """`seen` is the state that training began from. What has come since stays to be learned."""
    state = detector_state(tx, seen.team, seen.agent)
    if tx.get(Agent, seen.id) is None or state.trained_at != seen.trained_at:
        return  # the agent was deleted, or another process was quicker
    digest = hashlib.sha256(model.model_dump_json().encode()).hexdigest()[:16]
    state.rescored &= digest == state.model_digest
    state.model_digest, state.trained_at = digest, now()
    state.runs, state.labels = runs, model.passed + model.failed + model.read
    state.curve = [point for point in state.curve if point.labels < state.labels][1 - _CHECKPOINTS :]
    if model.quality:
        figures = model.quality.model_dump(include={*Checkpoint.model_fields})
        state.curve.append(Checkpoint(labels=state.labels, **figures))
    state.new_runs -= seen.new_runs
    state.new_labels -= seen.new_labels
    tx.put(state, DetectorNode(id=seen.id, team=seen.team, agent=seen.agent, model=model))


def compare_readings(
    tx: Reader, team: str, agent: str, *clauses: ColumnElement[bool]
) -> Counter[tuple[str, str]]:
    """How often a reader, who was not told, gave each answer for runs that now have each outcome."""
    pair = ReadingNode.outcome, RunNode.outcome
    own = ReadingNode.team == team, ReadingNode.agent == agent, ReadingNode.id == RunNode.id
    answered = ReadingNode.asked_whether & (ReadingNode.outcome != "unknown")
    rows = tx.execute(select(*pair, func.count()).where(*own, answered, *clauses).group_by(*pair))
    return Counter({(said, outcome): runs for said, outcome, runs in rows})


def forget_features(tx: Writer, nodes: Sequence[RunNode]) -> None:
    """The model lets go of the runs when it is next trained."""
    for node in nodes:
        if node.outcome != "unknown" and (
            state := tx.get(DetectorState, Agent.id_for(node.team, node.agent))
        ):
            count_label(tx, state)
    for kind in (RunFeatures, ReadingNode, Review):
        tx.delete(kind, [node.id for node in nodes])
