"""What an agent's detector has learned, and how well it does."""

from typing import Annotated

from pydantic import AwareDatetime, Field

from failgraph.detection import Detector, describe_tokens, drift_warnings
from failgraph.graph_schema import Record
from failgraph.graph_schema.detection import DetectionBasis, Quality
from failgraph.memory.agents import require_agent
from failgraph.memory.detectors import compare_readings
from failgraph.service.detect.learning import Learner, run_of_sample
from failgraph.service.detect.retraining import rescore
from failgraph.service.detect.suspected import SuspectedRuns, suspected_runs
from failgraph.service.operations import Name, operation
from failgraph.service.runtime import TeamScope
from failgraph.storage.models import RunNode

_NEW_RUNS = 100
_LABELLED_RUNS = 500


class StrongFeature(Record):
    text: str
    weight: float
    """What it adds to the log-odds of a run that has it."""
    failed: int
    passed: int
    """The labelled runs that have it."""


class LlmAgreement(Record):
    screened: int
    compared: int
    """Those of them that have a real outcome too."""
    agreed: int
    missed: int
    """Failures that the LLM passed."""
    false_alarms: int


class DetectorReport(Record):
    agent: str
    basis: DetectionBasis
    trained_at: AwareDatetime | None
    passed: int
    failed: int
    screened: int
    """The labels that it learned from. The screened runs have only the LLM's."""
    new_labels: int
    """Those that it has yet to learn from."""
    false_alarm_rate: float
    threshold: float | None
    """The probability above which a run is an inferred failure. None until it is validated."""
    quality: Quality | None
    features: list[StrongFeature]
    llm: LlmAgreement | None
    drift: list[str]
    """How the latest runs with no outcome differ from the labelled ones."""


class Detectors(TeamScope):
    @operation("GET", "/detector", "get_detector", slow=True)
    def get(self, agent: Name) -> DetectorReport:
        """An agent's labels, its detector's measured quality and strongest features, and any drift."""
        learner = self._learner(agent)
        detector, state = learner.detector(agent), learner.state(agent)
        model = detector.model
        return DetectorReport(
            agent=agent,
            trained_at=state.trained_at,
            screened=model.read,
            new_labels=state.new_labels,
            false_alarm_rate=model.false_alarm_rate or self._runtime.settings.false_alarm_rate,
            features=self._features(learner, detector),
            llm=self._agreement(agent),
            drift=self._drift(learner, agent) if model.basis != "signals" else [],
            **{name: getattr(model, name) for name in ("basis", "passed", "failed", "threshold", "quality")},
        )

    @operation("GET", "/suspected", "list_suspected_runs", slow=True)
    def suspected(
        self,
        agent: Name,
        *,
        release: Name | None = None,
        environment: Name | None = None,
        limit: Annotated[int, Field(ge=1, le=200)] = 20,
    ) -> SuspectedRuns:
        """Recent runs with no outcome that have a hint or a high score, and the agent's habits."""
        return suspected_runs(self._store, self._learner(agent), agent, release, environment, limit)

    @operation("POST", "/detector/train", "train_detector", slow=True)
    def train(self, agent: Name) -> DetectorReport:
        """Train now, and score the recent runs again. Both also happen by themselves."""
        learner = self._learner(agent)
        learner.train(learner.state(agent))
        rescore(self._runtime, self._team, agent)
        return self.get(agent)

    def _learner(self, agent: str) -> Learner:
        with self._store.read() as tx:
            require_agent(tx, self._team, agent)
        return Learner(self._runtime, self._team)

    def _features(self, learner: Learner, detector: Detector) -> list[StrongFeature]:
        model = detector.model
        with self._store.read() as tx:
            nodes = tx.get_many(RunNode, {run_of_sample(marker.run_id) for marker in model.markers})
        extractions = learner.extract([*nodes.values()])
        return [
            StrongFeature(
                text=describe_tokens(extraction, [marker.column]),
                weight=round(marker.weight * model.linear_slope, 3),
                failed=marker.failed,
                passed=marker.passed,
            )
            for marker in model.markers
            if (extraction := extractions.get(run_of_sample(marker.run_id)))
            and marker.column in extraction.tokens
        ]

    def _agreement(self, agent: str) -> LlmAgreement | None:
        with self._store.read() as tx:
            pairs = compare_readings(tx, self._team, agent)
        agreed = pairs["success", "success"] + pairs["failure", "failure"]
        missed, false_alarms = pairs["success", "failure"], pairs["failure", "success"]
        compared = agreed + missed + false_alarms
        agreement = LlmAgreement(
            screened=pairs.total(), compared=compared, agreed=agreed, missed=missed, false_alarms=false_alarms
        )
        return agreement if pairs else None

    def _drift(self, learner: Learner, agent: str) -> list[str]:
        with self._store.read() as tx:
            new = [node for node in learner.recent(tx, agent, _NEW_RUNS) if node.outcome == "unknown"]
            labelled = learner.recent(tx, agent, _LABELLED_RUNS, outcome=["success", "failure"])
        return drift_warnings([*learner.observed(labelled).values()], [*learner.observed(new).values()])
