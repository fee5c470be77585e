"""Load an agent's detector, and train it again when enough is new."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from failgraph.detection import (
    FEATURES_VERSION,
    LEAST_RUNS,
    MOST_LABELS,
    RECENT_RUNS,
    Detector,
    Extraction,
    Observed,
    Sample,
    explain,
    train,
)
from failgraph.graph_schema import Outcome
from failgraph.graph_schema.detection import Detection, Features, Opinion
from failgraph.graph_schema.verdicts import GIVEN
from failgraph.memory.baselines import load_log
from failgraph.memory.detectors import detector_state, record_model
from failgraph.memory.diagnoses import current_diagnoses
from failgraph.memory.transcripts import load_runs
from failgraph.service.ingest.checking import Checker
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Reader
from failgraph.storage.models import Agent, DetectorNode, DetectorState, ReadingNode, RunFeatures, RunNode
from failgraph.storage.selection import shipped

MOST_LABELS_IN_REQUEST = 1_000
"""Up to this many labels, a request waits for training. Beyond, a server trains in the background."""

_GROWTH = 0.1
_LEAST_NEW_LABELS = 5
_PAGE = 200


def is_due(state: DetectorState) -> bool:
    """Training waits until its input has grown by a share, so its cost for each run stays bounded."""
    more_labels = state.new_labels >= max(_LEAST_NEW_LABELS, _GROWTH * state.labels)
    return more_labels or state.new_runs >= max(LEAST_RUNS - state.runs, state.runs)


def trains_in_request(state: DetectorState) -> bool:
    return max(state.labels, state.new_labels) <= MOST_LABELS_IN_REQUEST


def run_of_sample(sample: str) -> str:
    return sample.partition("/")[0]


def sample_id(node: RunNode) -> str:
    """A run that has grown since a model saw it is another sample."""
    return f"{node.id}/{node.step_count}"


def add_opinions(tx: Reader, detections: Mapping[str, Detection]) -> None:
    """`detections` are by run id."""
    for one in tx.get_many(ReadingNode, detections).values():
        if one.asked_whether and one.outcome != "unknown":
            detections[one.id].llm = Opinion(outcome=one.outcome, step=one.step, reason=one.reason)


class Learner(TeamScope):
    """Reads each agent's state once, so it should not outlive a part of the input."""

    def __init__(self, runtime: Runtime, team: str) -> None:
        super().__init__(runtime, team)
        self._loaded: dict[str, Detector] = {}

    def state(self, agent: str) -> DetectorState:
        with self._store.read() as tx:
            return detector_state(tx, self._team, agent)

    def detector(self, agent: str) -> Detector:
        """The stored model. Nothing waits here for training."""
        if agent not in self._loaded:
            self._loaded[agent] = self._stored(self.state(agent))
        return self._loaded[agent]

    def turn(self, agent: str) -> AbstractContextManager[bool]:
        """Held while this process trains or rescores an agent."""
        return self._runtime.training.setdefault(Agent.id_for(self._team, agent), threading.RLock())

    def train(self, state: DetectorState) -> None:
        with self.turn(state.agent):
            latest = self.state(state.agent)
            if latest.trained_at == state.trained_at or latest.new_labels:
                samples = self.samples(state.agent)
                model = train(samples, self._runtime.settings.false_alarm_rate)
                runs = min(len(samples), RECENT_RUNS)
                with self._store.write(self._team) as tx:
                    record_model(tx, latest, model, runs)
        self._loaded.pop(state.agent, None)

    def samples(self, agent: str) -> list[Sample]:
        """The recent runs and the labelled ones, newest first, and last the agent's first runs."""
        with self._store.read() as tx:
            found = self.recent(tx, agent)
            read = self.read_outcomes(tx, agent)
            inferred = current_diagnoses(tx, [node for node in found if node.inferred_failure])
            if len(found) == RECENT_RUNS:
                own = shipped(self._team) & (RunNode.team == self._team) & (RunNode.agent == agent)
                # These tell a habit from a regression.
                first = tx.find(RunNode, own, order_by="received_at", limit=LEAST_RUNS)
                found += self.recent(tx, agent, MOST_LABELS, outcome=["success", "failure"])
                found += tx.find(RunNode, own, id=[*read])
                first_ids = {node.id for node in first}
                found = [node for node in found if node.id not in first_ids] + first[::-1]
        # Whoever gives a run a diagnosis says that it failed.
        declared = {run_id for run_id, diagnosis in inferred.items() if diagnosis.source in GIVEN}
        nodes = {node.id: node for node in found}
        observed = self.observed([*nodes.values()])
        return [
            Sample(
                sample_id(node),
                observed[node.id],
                "failure" if node.id in declared else node.outcome,
                read.get(node.id, "unknown"),
                node.task,
            )
            for node in nodes.values()
            if node.id in observed
        ]

    def read_outcomes(self, tx: Reader, agent: str) -> dict[str, Outcome]:
        """By run id, the latest readings that say whether a run failed without having been told."""
        own = (ReadingNode.team == self._team) & (ReadingNode.agent == agent) & ReadingNode.asked_whether
        readings = tx.find(ReadingNode, own, order_by="created_at", descending=True, limit=MOST_LABELS)
        return {reading.id: reading.outcome for reading in readings if reading.outcome != "unknown"}

    def recent(
        self, tx: Reader, agent: str, limit: int = RECENT_RUNS, candidate: str | None = None, **where: Any
    ) -> list[RunNode]:
        """Those that shipped, and that candidate's. What a pull request taught would move main's rates."""
        released = shipped(self._team, candidate)
        return tx.latest_runs(released, limit=limit, team=self._team, agent=agent, **where)

    def observed(self, nodes: Sequence[RunNode]) -> dict[str, Observed]:
        """By run id. A finished run with no features, or with those of another version, is read again."""
        found: dict[str, Observed] = {}
        for start in range(0, len(nodes), _PAGE):
            page = nodes[start : start + _PAGE]
            with self._store.read() as tx:
                stored = tx.get_many(RunFeatures, [node.id for node in page]).values()
            features = {one.id: one.features for one in stored if one.features.version == FEATURES_VERSION}
            if lacking := [node for node in page if node.id not in features and node.stage != "stored"]:
                features |= self._read_again(lacking)
            found |= {run_id: Observed.of(one) for run_id, one in features.items()}
        return found

    def extract(self, nodes: Sequence[RunNode], *, check: bool = False) -> dict[str, Extraction]:
        """From their transcripts and stored violations. With `check`, the checks are run again."""
        checker = Checker(self._runtime, self._team)
        with self._store.read() as tx:
            runs = load_runs(tx, [node.id for node in nodes])
            logs = {node.id: load_log(tx, node) for node in nodes}
        analyses = {run_id: checker.analyse(run) for run_id, run in runs.items()}
        if check:
            logs = {run_id: checker.check(run) for run_id, run in analyses.items()}
        return {run_id: Extraction(run, logs[run_id]) for run_id, run in analyses.items()}

    def explain(
        self, nodes: Sequence[RunNode], at_hand: Mapping[str, Extraction] | None = None
    ) -> dict[str, Detection]:
        """By run id, for those that have been scored."""
        scored = [node for node in nodes if node.failure_probability is not None]
        at_hand = at_hand or {}
        lacking = [node for node in scored if node.id not in at_hand]
        extractions = {**at_hand, **(self.extract(lacking) if lacking else {})}
        found = {
            n.id: explain(self.detector(n.agent), extractions[n.id]) for n in scored if n.id in extractions
        }
        with self._store.read() as tx:
            add_opinions(tx, found)
        return found

    def _read_again(self, nodes: Sequence[RunNode]) -> dict[str, Features]:
        features = {run_id: one.observed.packed() for run_id, one in self.extract(nodes, check=True).items()}
        with self._store.write(self._team) as tx:
            current = tx.get_many(RunNode, features)
            for node in nodes:
                if node.id in current and current[node.id].version == node.version:
                    scope = {"id": node.id, "team": node.team, "agent": node.agent}
                    tx.put(RunFeatures(**scope, features=features[node.id], outcome=node.outcome))
        return features

    def _stored(self, state: DetectorState) -> Detector:
        if not (digest := state.model_digest):
            return Detector()
        if detector := self._runtime.detectors.get(state.id, digest):
            return detector
        with self._store.read() as tx:
            node = tx.get(DetectorNode, state.id)
        model = node.model if node and node.model.version == FEATURES_VERSION else None
        return self._runtime.detectors.put(state.id, digest, Detector(model))
