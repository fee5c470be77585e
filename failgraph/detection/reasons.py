"""Say what moved a run's probability. The score is a sum, so its reasons are its terms."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from failgraph.detection.cold import Term, usual_count
from failgraph.detection.detector import Detector
from failgraph.detection.features import MEASURES, SOURCES, Extraction, Firing
from failgraph.detection.linear import blocks_of
from failgraph.graph_schema import one_line
from failgraph.graph_schema.detection import Detection, Reason

_MOST_REASONS = 3
_LEAST_WEIGHT = 0.05
_PROOF_WEIGHT = 3.0
_WORDS_SHOWN = 3
_WORTH_SAYING = {"size": 0.5, "answer": 2}


def explain(detector: Detector, extraction: Extraction) -> Detection:
    detector = detector.suited_to(extraction.observed)
    reasons = [*_cold_reasons(detector, extraction), *_learned_reasons(detector, extraction)]
    # What speaks for the side that the run came down on is what a reader wants first.
    side = 1 if sum(reason.weight for reason in reasons) >= 0 else -1
    reasons.sort(key=lambda reason: -abs(reason.weight) * (1 if reason.weight * side > 0 else 0.5))
    model = detector.model
    return Detection(
        basis=model.basis,
        labels=model.passed + model.failed + model.read,
        reasons=[reason for reason in reasons if abs(reason.weight) >= _LEAST_WEIGHT][:_MOST_REASONS],
    )


def describe_tokens(extraction: Extraction, columns: list[int]) -> str:
    """Tokens of one block, in words."""
    source = SOURCES[blocks_of(np.array(columns[:1], np.uint32))[0]]
    tokens = [extraction.tokens[column][0] for column in columns]
    long_first = sorted(tokens, key=lambda word: len(word) < 4)
    shown = long_first[:_WORDS_SHOWN] if source.wording.endswith(", {}") else tokens[:1]
    return source.wording.format(", ".join(f'"{one_line(token, 100).rstrip(".")}"' for token in shown))


def _cold_reasons(detector: Detector, extraction: Extraction) -> Iterator[Reason]:
    run, slope = extraction.observed, detector.model.signal_slope
    by_check: dict[str, float] = defaultdict(float)
    for term, weight in detector.cold.weighed(run):
        if term.kind in ("signal", "violated"):
            by_check[str(term.subject)] += slope * weight
        elif term.kind != "length" and abs(term.amount) >= _WORTH_SAYING.get(term.kind, 0):
            yield _distance(detector, extraction, term, slope * weight)
    proofs = detector.proofs(run)
    for check, weight in by_check.items():
        signal = min((signal for signal in extraction.signals if signal.check == check), key=_recovered_last)
        text = f"{signal.title.rstrip('.')}{', which was made good' if signal.recovered else ''}"
        step = signal.step or len(extraction.run.steps)
        yield _reason(step, text, weight + _PROOF_WEIGHT * (check in proofs))


def _recovered_last(signal: Firing) -> tuple[bool, bool]:
    return signal.recovered, not signal.proves


def _distance(detector: Detector, extraction: Extraction, term: Term, weight: float) -> Reason:
    if isinstance(term.subject, int):
        text = f"{describe_tokens(extraction, [term.subject])} is rare for this agent"
        return _reason(extraction.tokens[term.subject][1], text, weight)
    return _measure(detector, extraction, term.subject, weight)


def _measure(detector: Detector, extraction: Extraction, name: str, weight: float) -> Reason:
    measure, usual = MEASURES[name], detector.model.usual
    text = f"{measure.noun.capitalize()}: {measure.read(extraction.run):,}"
    text += f", where {usual_count(usual, name):,} is usual" if usual else ""
    return _reason(extraction.step_of(name), text, weight)


def _learned_reasons(detector: Detector, extraction: Extraction) -> Iterator[Reason]:
    if detector.linear is None:
        return
    example, slope = extraction.observed.example, detector.model.linear_slope
    measures = slope * detector.linear.of_measures(example.measures)
    if total := float(measures.sum() - slope * detector.linear.stored.block_means[-1]):
        leading = int(np.argmax(measures * total))
        reason = _measure(detector, extraction, [*MEASURES][leading], float(measures[leading]))
        yield reason.model_copy(update={"text": reason.text + _side(reason.weight)})
    parts, blocks = slope * detector.linear.of_tokens(example.columns), blocks_of(example.columns)
    totals = np.bincount(blocks, parts)
    for block in np.argsort(-np.abs(totals))[: 2 * _MOST_REASONS]:
        if total := float(totals[block]):
            inside = blocks == block
            columns = example.columns[inside][np.argsort(-parts[inside] * total)[: 2 * _WORDS_SHOWN]].tolist()
            text = describe_tokens(extraction, columns) + _side(total)
            yield _reason(extraction.tokens[columns[0]][1], text, total)


def _side(weight: float) -> str:
    return f", as in {'failed' if weight > 0 else 'passed'} runs"


def _reason(step: int, text: str, weight: float) -> Reason:
    return Reason(step=step or None, text=one_line(text, 240), weight=round(weight, 2))
