"""Read from a run what the detector learns from: its signals, measures, actions and text.

Nothing here reads the outcome, the task, `expected` or `evidence`, which a live run lacks.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from failgraph.analysis import Analysis, Call, words_of
from failgraph.checks import check_behind
from failgraph.detection.linear import Block, Example, hash_tokens, pack_columns, unpack_columns
from failgraph.graph_schema import Step, ValidationLog
from failgraph.graph_schema.detection import Features

FEATURES_VERSION = 2
"""Raise it with any change to the measures or blocks. Stored runs are then read again as they are needed."""

Tokens = dict[str, int]
"""Each token, with a step that has it."""

_LONGEST_VALUE = 40
_MOST_TEXTS = 60


class Measure(NamedTuple):
    noun: str
    read: Callable[[Analysis], float]
    where: Callable[[Analysis], Step | Call | None]
    """The place to show for it."""


def _characters(steps: Iterable[Step | None]) -> int:
    return sum(len(step.content) for step in steps if step)


def _said(run: Analysis) -> list[Step]:
    return [step for step, _ in run.statements]


def _last(places: Iterable[Step | Call]) -> Step | Call | None:
    return next(reversed([*places]), None)


def _counting(noun: str, places: Callable[[Analysis], Sequence[Step | Call]]) -> Measure:
    return Measure(noun, lambda run: len(places(run)), lambda run: _last(places(run)))


def _length(noun: str, steps: Callable[[Analysis], Sequence[Step]]) -> Measure:
    return Measure(f"characters {noun}", lambda run: _characters(steps(run)), lambda run: _last(steps(run)))


def _changes(run: Analysis) -> list[Call]:
    return [call for call in run.calls if call.changes_state]


def _one_a_tool(calls: Iterable[Call]) -> list[Call]:
    return [*{call.name: call for call in calls}.values()]


def _untested(run: Analysis) -> list[Call]:
    """The changes after the last test or build that passed."""
    tested = max((call.step for call in run.calls if call.verifies and call.succeeded), default=0)
    return [call for call in _changes(run) if call.step > tested]


def _unsourced(run: Analysis) -> float:
    """The percentage of the answer's words that neither the user nor a result supplied."""
    if (answer := run.final_answer) is None:
        return 0
    words = {word for word in words_of(answer.content[:1000]) if len(word) > 3 or word.isdigit()}
    return round(100 * sum(not run.supplied_at(word, answer.index) for word in words) / max(len(words), 1))


MEASURES = {
    "steps": _counting("steps", lambda run: run.steps),
    "calls": _counting("tool calls", lambda run: run.calls),
    "tools": _counting("different tools", lambda run: _one_a_tool(run.calls)),
    "lookups": _counting("lookups", lambda run: [call for call in run.calls if call.effect == "read"]),
    "changes": _counting("changes", _changes),
    "change kinds": _counting("kinds of change", lambda run: _one_a_tool(_changes(run))),
    "tests": _counting("test or build runs", lambda run: [call for call in run.calls if call.verifies]),
    "errors": _counting("failed calls", lambda run: [call for call in run.calls if call.failed]),
    "unrecovered": _counting(
        "errors never made good", lambda run: [call for call in run.calls if call in run.unrecovered]
    ),
    "late errors": _counting(
        "failed calls among the last three", lambda run: [c for c in run.calls[-3:] if c.failed]
    ),
    "untested": _counting("changes that no test followed", _untested),
    "targets": _counting(
        "things changed", lambda run: [*{call.target: call for call in _changes(run)}.values()]
    ),
    "repeats": _counting("repeated calls", lambda run: [*run.repeats]),
    "turns": _counting("user turns", lambda run: run.user_turns),
    "messages": _counting("agent messages", _said),
    "said": _length("from the agent", _said),
    "heard": _length("from the user", lambda run: run.user_turns),
    "results": _length("of results", lambda run: run.observations),
    "request": _length("in the request", lambda run: run.user_turns[:1]),
    "answer": _length("in the last message", lambda run: _said(run)[-1:]),
    "unsourced": Measure(
        "percent of the answer found in no source", _unsourced, lambda run: run.final_answer
    ),
    "arguments": Measure(
        "characters of arguments",
        lambda run: sum(len(value) for call in run.calls for _, value in call.values),
        lambda run: _last(run.calls),
    ),
}


def _words(texts: Sequence[tuple[int, str]], longest: int, *, numbers: bool = False) -> Tokens:
    """Of a long run the first and last texts count, and of a long text its start and end."""
    if len(texts) > _MOST_TEXTS:
        texts = [*texts[: _MOST_TEXTS // 2], *texts[-_MOST_TEXTS // 2 :]]
    found: Tokens = {}
    for step, text in reversed(texts):
        kept = text if len(text) <= longest else f"{text[: longest // 2]} {text[-longest // 2 :]}"
        words = words_of(kept)
        found.update(dict.fromkeys(filter(_is_word_or_figure if numbers else str.isalpha, words), step))
    return found


def _is_word_or_figure(word: str) -> bool:
    return word.isalpha() or len(word) <= 12


def _text(steps: Sequence[Step], longest: int = 3000, *, numbers: bool = False) -> Tokens:
    return _words([(step.index, step.content) for step in steps], longest, numbers=numbers)


def _outcome(call: Call) -> str:
    return f"{call.name} (failed)" if call.failed else call.name


def _actions(run: Analysis) -> Tokens:
    found: Tokens = {}
    made: Counter[str] = Counter()
    for call in run.calls:
        made[name := _outcome(call)] += 1
        if made[name].bit_count() == 1:
            found[name if made[name] == 1 else f"{name} {made[name]} times or more"] = call.step
        if call.program:
            found.setdefault(f"{name}: {call.program}", call.step)
    return found


def _sequence(run: Analysis) -> Tokens:
    path = [
        ("the start", 0),
        *((_outcome(call), call.step) for call in run.calls),
        ("the end", len(run.steps)),
    ]
    return {f"{first} then {then}": step for (first, _), (then, step) in reversed([*pairwise(path)])}


def _ending(run: Analysis) -> Tokens:
    if not run.steps:
        return {}
    last, said = run.steps[-1], _said(run)
    found = [run.ending.description, f"The last step is the {last.role}'s."]
    if said and said[-1].content.rstrip().endswith("?"):
        found.append("The agent's last message is a question.")
    return dict.fromkeys(found, last.index)


def _values(calls: Sequence[Call]) -> Tokens:
    return {
        f"{call.name} with {field}={value}": call.step
        for call in reversed(calls)
        for field, value in call.values
        if len(value) <= _LONGEST_VALUE
    }


def _changed(run: Analysis) -> Tokens:
    calls = _changes(run)
    return _values(calls) | {call.name: call.step for call in reversed(calls)}


def _same_request(run: Analysis) -> Tokens:
    return {" ".join(run.request.content.split()): run.request.index} if run.request else {}


def _same_result(run: Analysis) -> Tokens:
    """Equal for two runs that changed the same things or, where they changed nothing, gave one answer."""
    if calls := _changes(run):
        return {repr(sorted({repr(call.signature) for call in calls})): calls[-1].step}
    answer = run.final_answer
    return {f"{[*_same_request(run)]} {words_of(answer.content)}": answer.index} if answer else {}


class Source(NamedTuple):
    block: Block
    read: Callable[[Analysis], Tokens] | None
    """None for the signals, which come from the checks."""
    wording: str
    """Names tokens of the block in a reason."""


# The weights are round, and alike, on purpose: weights fitted to one agent did worse on the next.
SOURCES = (
    Source(Block("signals", 0.5, 30), None, "The signal {}"),
    Source(Block("ending", 0.25, 5), _ending, "The ending {}"),
    Source(Block("sequence", 0.5, 50), _sequence, "The order of calls {}"),
    Source(Block("actions", 0.5, 50), _actions, "Calling {}"),
    Source(Block("values", 0.5, 50), lambda run: _values(run.calls), "Calling {}"),
    Source(Block("changes", 1, 40), _changed, "The change {}"),
    Source(
        Block("arguments", 1, 70),
        lambda run: _words([(c.step, " ".join(v for _, v in c.values)) for c in run.calls], 1000),
        "In arguments, {}",
    ),
    Source(Block("request", 1, 60), lambda run: _text(run.user_turns[:1]), "In the request, {}"),
    Source(Block("user", 1, 90), lambda run: _text(run.user_turns[1:]), "From the user, {}"),
    Source(
        Block("reaction", 1, 50), lambda run: _text(run.user_turns[1:][-2:]), "In the user's last turns, {}"
    ),
    Source(Block("agent", 1, 120), lambda run: _text(_said(run)), "From the agent, {}"),
    Source(Block("closing", 1, 100), lambda run: _text(_said(run)[-3:]), "In the agent's last messages, {}"),
    Source(
        Block("answer", 1.5, 70), lambda run: _text(_said(run)[-1:], numbers=True), "In the last message, {}"
    ),
    Source(Block("results", 1, 80), lambda run: _text(run.observations, 600), "In results, {}"),
    Source(
        Block("last results", 1, 50),
        lambda run: _text(run.observations[-2:], 1000),
        "In the last results, {}",
    ),
    Source(Block("same request", 1, 1, 1), _same_request, "The very same request"),
    Source(Block("same result", 1, 1, 1), _same_result, "The very same result"),
)
BLOCKS = tuple(source.block for source in SOURCES)
BLOCK_NUMBERS = {block.name: number for number, block in enumerate(BLOCKS)}


@dataclass(frozen=True, eq=False)
class Observed:
    """A run's features, unpacked."""

    example: Example
    signals: dict[str, float]
    proofs: list[str]
    whole: bool = True

    @classmethod
    def of(cls, stored: Features) -> "Observed":
        measures = np.frombuffer(stored.measures, "<f2").astype(float)
        return cls(
            Example(measures, unpack_columns(stored.tokens)), stored.signals, stored.proofs, stored.whole
        )

    def packed(self) -> Features:
        return Features(
            version=FEATURES_VERSION,
            measures=self.example.measures.astype("<f2").tobytes(),
            tokens=pack_columns(self.example.columns),
            signals=self.signals,
            proofs=self.proofs,
            whole=self.whole,
        )


class Firing(NamedTuple):
    check: str
    step: int | None
    title: str
    prior: float
    recovered: bool = False
    proves: bool = False


def _firings(run: Analysis, log: ValidationLog) -> list[Firing]:
    """Learned and per-run rules are left out: they rest on outcomes, perhaps on this run's own."""
    found = ((one, check_behind(one, log.constraints[one.constraint_id])) for one in log.violations)
    return [
        Firing(check.id, one.step, check.title_of(one), check.prior, one.recovered, one.proves)
        for one, check in found
        if check.source not in ("learned", "run")
    ]


class Extraction:
    """A run's features, with the words and steps behind them. `blocks` limits it to what a model uses."""

    def __init__(self, run: Analysis, log: ValidationLog, blocks: Iterable[str] = BLOCK_NUMBERS) -> None:
        self.run, self.signals = run, _firings(run, log)
        self._blocks = sorted(BLOCK_NUMBERS[name] for name in blocks)

    @cached_property
    def tokens(self) -> dict[int, tuple[str, int]]:
        """By column, each token and its step."""
        found = {}
        for number in self._blocks:
            block, read, _ = SOURCES[number]
            steps = read(self.run) if read else self._signal_tokens()
            for column, token in hash_tokens(number, steps, block.most).items():
                found[column] = token, steps[token]
        return found

    @cached_property
    def observed(self) -> Observed:
        counts = [measure.read(self.run) for measure in MEASURES.values()]
        # Rounded as they are stored, so that a run scores the same before and after.
        measures = np.log1p(counts).astype("<f2").astype(float)
        priors: dict[str, float] = {}
        for signal in self.signals:
            priors[signal.check] = max(priors.get(signal.check, 0), 0 if signal.recovered else signal.prior)
        proofs = sorted({signal.check for signal in self.signals if signal.proves})
        whole = not (self.run.partial or self.run.run.incomplete)
        return Observed(Example(measures, np.array(sorted(self.tokens), np.uint32)), priors, proofs, whole)

    def step_of(self, measure: str) -> int:
        place = MEASURES[measure].where(self.run)
        return place.step if isinstance(place, Call) else place.index if place else len(self.run.steps)

    def _signal_tokens(self) -> Tokens:
        return {
            f"{signal.check}, made good" if signal.recovered else signal.check: signal.step
            or len(self.run.steps)
            for signal in reversed(self.signals)
        }
