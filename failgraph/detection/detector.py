"""Score a run with what has been learned of its agent, which may be nothing."""

from typing import NamedTuple

from failgraph.detection.calibration import sigmoid
from failgraph.detection.cold import COLD_BLOCKS, Cold
from failgraph.detection.features import BLOCK_NUMBERS, FEATURES_VERSION, Observed
from failgraph.detection.linear import Linear
from failgraph.graph_schema import Outcome
from failgraph.graph_schema.detection import DetectorModel

_PROVEN = 0.8
"""The least probability of a run that a check proves to have failed."""
_PROOF_PRIOR = 3
"""A proof starts as if this many failed runs had shown it."""
_STILL_PROOF = 0.7
_SUREST = 0.99


class Score(NamedTuple):
    probability: float
    failed: bool
    """Whether a check proves a failure, or a validated detector infers one."""


class Detector:
    def __init__(self, model: DetectorModel | None = None) -> None:
        self.model = model or DetectorModel(version=FEATURES_VERSION)
        self.cold = Cold(self.model.usual, self.model.excused)
        self.linear = Linear(self.model.linear) if self.model.linear else None

    @property
    def blocks(self) -> set[str]:
        """The blocks of tokens that it reads."""
        return {*(BLOCK_NUMBERS if self.linear else COLD_BLOCKS if self.model.usual else ())}

    def suited_to(self, run: Observed) -> "Detector":
        """What was learned of lengths and endings says nothing of a run that is not all there."""
        model = self.model
        if run.whole or not (model.usual or model.held_out):
            return self
        return Detector(DetectorModel(version=FEATURES_VERSION, firings=model.firings, excused=model.excused))

    def score(self, run: Observed, run_id: str | None = None) -> Score:
        """A run that the model learned from gets the score that it had while it was held out."""
        if (suited := self.suited_to(run)) is not self:
            return suited.score(run)
        proven, threshold = bool(self.proofs(run)), self.model.threshold
        probability = self.model.held_out.get(run_id or "")
        if probability is None:
            linear = self.linear.score(run.example) if self.linear else 0
            probability = self.probability(self.cold.log_odds(run), linear, proven)
        return Score(probability, proven or (threshold is not None and probability > threshold))

    def probability(self, cold: float, linear: float, proven: bool) -> float:
        model = self.model
        chance = float(sigmoid(model.intercept + model.signal_slope * cold + model.linear_slope * linear))
        if proven:
            chance = _PROVEN + (1 - _PROVEN) * chance
        return round(0.5 + (chance - 0.5) * (2 * _SUREST - 1), 4)

    def proofs(self, run: Observed, own: Outcome = "unknown") -> list[str]:
        """Its proofs, less the agent's habits and those that passed runs show. `own` is not counted."""
        standing = []
        for check in run.proofs:
            passed, failed = self.model.firings.get(check, (0, 0))
            passed, failed = passed - (own == "success"), failed - (own == "failure") + _PROOF_PRIOR
            if failed >= _STILL_PROOF * (passed + failed) and check not in self.model.excused:
                standing.append(check)
        return standing
