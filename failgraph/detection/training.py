"""Learn an agent's detector from its runs, and let it infer failures only once it is shown precise."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from failgraph.checks import Precedence, registered_checks
from failgraph.detection.calibration import auroc, calibration_of, fit_slopes, threshold_for
from failgraph.detection.cold import LEAST_RUNS, learn_usual
from failgraph.detection.detector import Detector
from failgraph.detection.features import BLOCK_NUMBERS, BLOCKS, FEATURES_VERSION, Observed
from failgraph.detection.linear import Floats, Linear, blocks_of, fit_linear
from failgraph.graph_schema import Outcome
from failgraph.graph_schema.detection import DetectorModel, Marker, Quality

MOST_LABELS = 10_000
RECENT_RUNS = 1_000
"""The runs that say what is usual, and that are scored again by a new model."""
LEAST_PRECISION = 0.8
LEAST_FLAGGED = 10
"""The held-out runs on which that precision must be shown."""

_LEAST_LABELS = 10
_LEAST_OF_EACH = 3
_LEAST_TO_MEASURE = 5
_FOLDS = 5
_LLM_TRUST = 0.3
_MEASURE_WEIGHT = 3
_MARKERS = 12
_HISTORY = ("same request", "same result")
# For the intercept, the signals and the linear model: the slope to expect, and how firmly.
_SLOPES, _FIRMNESS = np.array([(0, 0.1), (0.2, 8), (5, 0.5)]).T


@dataclass(frozen=True)
class Sample:
    run_id: str
    run: Observed
    outcome: Outcome = "unknown"
    """What a person or the caller said. Never a check's or the detector's own guess."""
    read: Outcome = "unknown"
    """What the LLM said when it read the run."""
    task: str | None = None
    """Only keeps a task's runs in one fold."""

    @property
    def label(self) -> Outcome:
        return self.read if self.outcome == "unknown" else self.outcome


def find_habits(runs: Sequence[Observed]) -> dict[str, int]:
    """The checks that fire on most of an agent's runs, with their counts. It needs no label."""
    counts = Counter(check for run in runs for check, prior in run.signals.items() if prior)
    return {check: count for check, count in counts.most_common() if 2 * count > len(runs) >= LEAST_RUNS}


def train(samples: Sequence[Sample], false_alarm_rate: float) -> DetectorModel:
    """`samples` come newest first, and end with the agent's first runs. The same ones give the same model."""
    samples = [sample for sample in samples if sample.run.whole]
    labelled = [sample for sample in samples if sample.label != "unknown"][:MOST_LABELS]
    outcomes = Counter(sample.outcome for sample in labelled)
    firings = Counter((check, sample.outcome) for sample in labelled for check in sample.run.proofs)
    model = DetectorModel(
        version=FEATURES_VERSION,
        passed=outcomes["success"],
        failed=outcomes["failure"],
        read=outcomes["unknown"],
        usual=learn_usual([sample.run for sample in samples[:RECENT_RUNS]]),
        firings={name: (firings[name, "success"], firings[name, "failure"]) for name, _ in sorted(firings)},
        excused=_excused(samples, labelled),
        false_alarm_rate=false_alarm_rate,
    )
    labels = np.array([sample.label == "failure" for sample in labelled], float)
    if len(labelled) >= _LEAST_LABELS and _least_class(labels) >= _LEAST_OF_EACH:
        _learn(model, sorted(labelled, key=lambda sample: sample.run_id), false_alarm_rate)
    return model


def _excused(samples: Sequence[Sample], labelled: Sequence[Sample]) -> list[str]:
    """Habits that may be the trace's format. Not one that began later, which is a regression."""
    recent = find_habits([sample.run for sample in samples[:RECENT_RUNS]])
    excused = []
    for name in recent.keys() & find_habits([sample.run for sample in samples[-LEAST_RUNS:]]).keys():
        failed = [sample.label == "failure" for sample in labelled if sample.run.signals.get(name)]
        is_confirmed = len(failed) >= LEAST_FLAGGED and np.mean(failed) >= 0.9
        check = registered_checks().get(name)
        # An owner's own rule means what it says, and so does a crash.
        if check and check.precedence is not Precedence.ENVIRONMENT and not is_confirmed:
            excused.append(name)
    return sorted(excused)


def _learn(model: DetectorModel, samples: Sequence[Sample], false_alarm_rate: float) -> None:
    """Fit the linear model, and then weigh its held-out scores against the signals."""
    labels = np.array([sample.label == "failure" for sample in samples], float)
    is_outcome = np.array([sample.outcome != "unknown" for sample in samples])
    trust = np.where(is_outcome, 1.0, _LLM_TRUST)
    signals = Detector(model)
    cold = np.array([signals.cold.log_odds(sample.run) for sample in samples])
    proven = np.array([bool(signals.proofs(sample.run, sample.outcome)) for sample in samples])

    examples = [sample.run.example for sample in samples]
    fit = fit_linear(examples, labels, trust, _folds(samples, labels), BLOCKS, _MEASURE_WEIGHT)
    model.linear, model.markers = fit.model.stored, _markers(fit.model, samples)
    scores = np.column_stack([np.ones(len(cold)), cold - cold.mean(), fit.held_out])
    # Proofs have a probability of their own, and would otherwise be counted twice.
    slopes = fit_slopes(scores, labels, trust * np.where(proven, 0.2, 1), _SLOPES, _FIRMNESS)
    intercept, model.signal_slope, model.linear_slope = slopes.tolist()
    model.intercept = intercept - model.signal_slope * float(cold.mean())
    chances = np.array([*map(Detector(model).probability, cold, fit.held_out, proven)])
    model.held_out = dict(zip([sample.run_id for sample in samples], chances.tolist(), strict=True))

    # Readings measure the model only while outcomes are too few to.
    by_outcomes = _least_class(labels[is_outcome]) >= _LEAST_TO_MEASURE
    kept = is_outcome | (not by_outcomes)
    chances, labels, proven, cold = chances[kept], labels[kept], proven[kept], cold[kept]
    bound = threshold_for(chances[(labels == 0) & ~proven], false_alarm_rate)
    # Never below a half, so that an inferred failure is more likely one than not.
    threshold = 1.0 if bound is None else max(bound, 0.5)
    flagged = (chances > threshold) & ~proven
    precision = float(labels[flagged].mean()) if flagged.any() else None
    if flagged.sum() >= LEAST_FLAGGED and (precision or 0) >= LEAST_PRECISION:
        model.threshold = threshold
    failed = proven | flagged if model.threshold else proven
    model.quality = Quality(
        runs=len(labels),
        against="outcomes" if is_outcome[kept].all() else "llm",
        auroc=round(auroc(chances, labels), 3),
        signals_auroc=round(auroc(cold + 10 * proven, labels), 3),
        flagged=int(flagged.sum()),
        precision=None if precision is None else round(precision, 3),
        recall=round(float(failed[labels == 1].mean()), 3),
        false_alarm_rate=round(float(failed[labels == 0].mean()), 3),
        calibration=calibration_of(chances, labels),
    )


def _least_class(labels: Floats) -> int:
    return int(min(labels.sum(), len(labels) - labels.sum()))


def _folds(samples: Sequence[Sample], labels: Floats) -> NDArray[np.intp]:
    """Runs of one task, or else of one request, share a fold. Failures are dealt evenly among the folds."""
    groups: dict[str, list[int]] = defaultdict(list)
    for row, sample in enumerate(samples):
        columns = sample.run.example.columns
        request = columns[blocks_of(columns) == BLOCK_NUMBERS["same request"]]
        groups[sample.task or (str(request[0]) if len(request) else sample.run_id)].append(row)
    if len(groups) == 1:  # an agent with a single job has no other task to be tested on
        groups = {sample.run_id: [row] for row, sample in enumerate(samples)}
    folds = np.zeros(len(samples), np.intp)
    dealt = sorted(groups, key=lambda name: (labels[groups[name]].mean(), zlib.crc32(name.encode())))
    for turn, name in enumerate(dealt):
        folds[groups[name]] = turn % _FOLDS
    return folds


def _markers(linear: Linear, samples: Sequence[Sample]) -> list[Marker]:
    """The tokens that move the most runs the furthest."""
    effects, counts = np.zeros(len(linear.columns)), np.zeros((2, len(linear.columns)), int)
    holders = np.zeros(len(linear.columns), int)
    for row, sample in enumerate(samples):
        places, values, _ = linear.encode(sample.run.example.columns)
        effects[places] += linear.weights[places] * values
        counts[int(sample.label == "failure"), places] += 1
        holders[places] = row
    shares = counts.sum(axis=0) / len(samples)
    # A token that every run has tells no two apart.
    strength = np.abs(effects) * (1 - shares)
    strength[np.isin(blocks_of(linear.columns), [BLOCK_NUMBERS[name] for name in _HISTORY])] = 0
    return [
        Marker(
            column=int(linear.columns[place]),
            weight=float(effects[place] / counts[:, place].sum()),
            passed=int(counts[0, place]),
            failed=int(counts[1, place]),
            run_id=samples[holders[place]].run_id,
        )
        for place in np.argsort(-strength, kind="stable")[:_MARKERS]
        if strength[place]
    ]
