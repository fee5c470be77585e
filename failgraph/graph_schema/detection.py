"""What the detector reads from a run, what it learns, and what it concludes. All of it is plain data."""

from typing import Literal

from pydantic import Field

from failgraph.graph_schema.base import Record
from failgraph.graph_schema.runs import Outcome

DetectionBasis = Literal["signals", "learned"]
"""`signals` rests on no label and only ranks runs. `learned` is the agent's own detector, calibrated."""


class Reason(Record):
    step: int | None
    text: str
    weight: float
    """How far it moved the log-odds. A negative weight speaks for a pass."""


class Opinion(Record):
    outcome: Outcome
    step: int | None
    reason: str


class Detection(Record):
    """Why a run has its `failure_probability`."""

    basis: DetectionBasis
    labels: int
    """How many labelled runs of the agent stand behind it."""
    reasons: list[Reason]
    """The few that moved it most, strongest first."""
    llm: Opinion | None = None
    """What the LLM said, if it read the run. That overrules the probability."""


class Features(Record):
    """A run as the detector sees it. It holds hashes and counts, and no text."""

    version: int
    measures: bytes
    tokens: bytes
    signals: dict[str, float] = Field(default_factory=dict)
    """The prior of each check that was violated, or 0 where the run made it good."""
    proofs: list[str] = Field(default_factory=list)
    """The checks whose violation proves that the run failed."""
    whole: bool = True
    """False for a run that is still going, or whose trace lost steps."""


class LinearWeights(Record):
    """Arrays are little-endian, and have an entry for each token that the model knows."""

    columns: bytes
    rarity: bytes
    weights: bytes
    block_scales: list[float]
    block_means: list[float]
    """What each block of tokens, and last the measures, add to the score of an average run."""
    centre: list[float]
    spread: list[float]
    measure_weights: list[float]


class Usual(Record):
    """What an agent's runs are like, whatever their outcome."""

    runs: int
    centre: list[float]
    spread: list[float]
    common: list[int]
    """The sequences of tools and the endings that are not rare."""


class CalibrationBin(Record):
    runs: int
    predicted: float
    observed: float


class Quality(Record):
    """Measured on labelled runs, each scored by a model that saw no run of its task."""

    runs: int
    against: str
    """What told failed from passed: `outcomes`, or `llm` while those are too few."""
    auroc: float
    signals_auroc: float
    flagged: int = 0
    """The runs that no check proves failed, and that score higher than the false alarm rate lets a pass."""
    precision: float | None
    """The share of the flagged runs that failed."""
    recall: float
    false_alarm_rate: float
    calibration: list[CalibrationBin]


class Checkpoint(Record):
    """How one training turned out. In a row, they are the learning curve."""

    labels: int
    auroc: float
    signals_auroc: float
    recall: float
    false_alarm_rate: float


class Marker(Record):
    """A token with a strong weight. Only its hash is kept, so its wording is read from a run that has it."""

    column: int
    weight: float
    failed: int
    passed: int
    run_id: str


class DetectorModel(Record):
    version: int
    passed: int = 0
    failed: int = 0
    read: int = 0
    """Runs whose only label is the LLM's."""
    usual: Usual | None = None
    firings: dict[str, tuple[int, int]] = Field(default_factory=dict)
    """The passed and the failed runs in which each proof was found."""
    excused: list[str] = Field(default_factory=list)
    """The habits that the agent has had from its first runs. They prove nothing, and move no score."""
    linear: LinearWeights | None = None
    intercept: float = 0.0
    signal_slope: float = 1.0
    linear_slope: float = 0.0
    false_alarm_rate: float | None = None
    threshold: float | None = None
    """None until the detector has shown enough precision on the agent's labels to infer failures."""
    quality: Quality | None = None
    markers: list[Marker] = Field(default_factory=list)
    held_out: dict[str, float] = Field(default_factory=dict)
    """The probability of each run that it learned from, made without that run's label."""

    @property
    def basis(self) -> DetectionBasis:
        return "learned" if self.linear else "signals"
