"""Learn which of an agent's calls were mistakes, from the critical steps of failed runs and from passed runs.

Each tool has its own ridge regression on the call and its situation. A tool has few calls and many tokens, so
it is solved over the calls. That needs only numpy, and gives exact held-out scores without fitting again.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from failgraph.analysis import Analysis, Call, words_of
from failgraph.detection.linear import Block, Columns, Floats, blocks_of, hash_tokens

_PENALTY = 0.3
_LEAST_SCORE = 0.25
"""A mistake is 1 and a good call 0. Below this nothing warns, however much room the passed runs leave."""
_BEFORE_THE_MISTAKE = 0.5
"""How far a failed run's calls before its critical step are trusted to be good."""
_DEPARTURE, _DEPARTURE_CALLS = 0.3, 5
"""What a departure adds to a score until the tool's own calls say otherwise, and how many that is worth."""
_MOST_CALLS = 30
"""Of one run."""
_MOST_EXAMPLES = 600
"""Of one tool."""
_LONGEST_VALUE = 40
_LONGEST_TEXT = 1_000
_SHOWN = 3


def _words(texts: Iterable[str]) -> Iterable[str]:
    return filter(str.isalpha, set(words_of(" ".join(text[:_LONGEST_TEXT] for text in texts))))


def _values(run: Analysis, call: Call) -> Iterator[str]:
    return (f"{field}={value}" for field, value in call.values if len(value) <= _LONGEST_VALUE)


def _lookup(run: Analysis, call: Call) -> Call | None:
    earlier = run.calls_before(call.step, _MOST_CALLS) if call.target else ()
    return next((one for one in earlier if one.succeeded and one.target == call.target), None)


def _state(run: Analysis, call: Call) -> Iterator[str]:
    """The labels in its target's record, such as a status. The outermost object is the last to be parsed."""
    lookup = _lookup(run, call)
    for field, value in lookup.records[-1].items() if lookup and lookup.records else ():
        text = str(value) if isinstance(value, (str, bool)) else ""
        if 0 < len(text) <= _LONGEST_VALUE and not any(map(str.isdigit, text)):
            yield f"{field}={text}"


def _against_the_record(run: Analysis, call: Call) -> Iterator[str]:
    """Which ids have no source, whether its target was looked up, and which of its fields it changes."""
    lookup = _lookup(run, call)
    yield "looked up" if lookup else "not looked up"
    for field, value in call.references[:_MOST_CALLS]:
        if not run.is_supplied(value, call.step):
            yield f"{field} made up"
    for field, times in Counter(field for field, _ in call.values).items():
        if times > 1:
            yield f"{field} {times} times"
    for field, value in call.values[:_MOST_CALLS]:
        if lookup and (known := [str(record[field]) for record in lookup.records if field in record]):
            yield f"{field} kept" if value in known else f"{field} changed"


def _history(run: Analysis, call: Call) -> Iterator[str]:
    made = Counter((one.name, one.failed) for one in run.calls_before(call.step, _MOST_CALLS))
    return (f"{kind} {least}" for kind, times in made.items() for least in (1, 2, 4) if times >= least)


def _heard(run: Analysis, call: Call) -> Iterable[str]:
    turns = [turn.content for turn in run.user_turns if turn.index < call.step]
    return _words([*turns[:1], *turns[1:][-7:]])


def _said(run: Analysis, call: Call) -> Iterable[str]:
    recent = run.steps[max(0, call.step - 2 * _MOST_CALLS) : call.step]
    return _words([step.content for step in recent if step.role == "assistant" and step.content][-3:])


# The weights are round on purpose. The call counts for most, since a wrong call tends to come back as it was.
_SOURCES: tuple[tuple[Block, Callable[[Analysis, Call], Iterable[str]]], ...] = (
    (Block("call", 2, 1), lambda run, call: [repr(call.signature)]),
    (Block("tool", 0.5, 1), lambda run, call: [call.name]),
    (Block("values", 1, 40), _values),
    (Block("state", 0.5, 30), _state),
    (Block("record", 0.5, 30), _against_the_record),
    (Block("history", 0.5, 40), _history),
    (Block("user", 0.5, 120), _heard),
    (Block("agent", 0.5, 120), _said),
)
_SCALES = np.sqrt(np.array([block.weight for block, _ in _SOURCES]) / sum(b.weight for b, _ in _SOURCES))


class _Encoded(NamedTuple):
    tool: str
    subject: str
    """What it acts on, such as an order or a file."""
    columns: Columns
    """Ascending, so the first stands for the very call."""
    is_free_text: bool
    """An edit or a command can be right in many wordings, so a new one departs from nothing."""
    mistake: bool


def _encoded(run: Analysis, call: Call, mistake: bool = False) -> _Encoded:
    hashed = (hash_tokens(n, [*read(run, call)], block.most) for n, (block, read) in enumerate(_SOURCES))
    columns = np.array(sorted(column for columns in hashed for column in columns), np.uint32)
    subject = (call.target or repr(call.signature))[:_LONGEST_TEXT]
    is_long = any(len(value) > _LONGEST_VALUE for _, value in call.values)
    return _Encoded(call.name, subject, columns, bool(is_long or call.path or call.runs_anything), mistake)


class Lesson(NamedTuple):
    """What one run teaches."""

    run_id: str
    passed: bool
    calls: list[_Encoded]
    subjects: frozenset[str]
    """What a passed run acted on or only looked at."""


def acts(call: Call) -> bool:
    return call.effect != "read"


def lesson_of(run_id: str, run: Analysis, critical_step: int | None) -> Lesson:
    """What follows a critical step is neither good nor bad."""
    passed = run.run.outcome == "success"
    at_fault = run.calls_at(critical_step) if critical_step and not passed else []
    last = len(run.steps) if passed else min((call.step for call in at_fault), default=critical_step or 0)
    calls = [call for call in run.calls if call.step <= last and acts(call)][-_MOST_CALLS:]
    met = (call.target[:_LONGEST_TEXT] for call in run.calls[-3 * _MOST_CALLS :] if passed and call.target)
    return Lesson(run_id, passed, [_encoded(run, one, one in at_fault) for one in calls], frozenset(met))


class Resemblance(NamedTuple):
    run_ids: list[str]
    """The failed runs whose mistakes are nearest, the nearest first."""
    mistakes: int
    """How often the very same call was a run's critical step."""
    passed: int
    """How many passed runs made it."""
    departs_from: int
    """How many passed runs dealt with its subject, where none of them made it."""


class _Practice:
    """What passed runs did with each subject."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self._met = Counter(subject for one in lessons for subject in one.subjects)
        self._made = Counter(
            call for one in lessons if one.passed for call in {int(c.columns[0]) for c in one.calls}
        )

    def made(self, call: _Encoded) -> int:
        return self._made[int(call.columns[0])]

    def departs_from(self, call: _Encoded, own: Lesson | None = None) -> int:
        """`own` is the stored run that made the call, which is left out."""
        if call.is_free_text or self.made(call) > bool(own and own.passed):
            return 0
        return self._met[call.subject] - bool(own and call.subject in own.subjects)


class _Example(NamedTuple):
    lesson: Lesson
    call: _Encoded


class _HeldOut(NamedTuple):
    run_id: str
    is_known: bool
    """Whether another run dealt with the same subject."""
    score: float
    score_if_new: float
    """With those runs' calls hidden too."""


class _ToolModel:
    def __init__(self, examples: Sequence[_Example], practice: _Practice) -> None:
        self._examples, self._practice = examples, practice
        calls = [call for _, call in examples]
        self._runs = np.unique([lesson.run_id for lesson, _ in examples], return_inverse=True)[1]
        self._places = {call.subject: place for place, call in enumerate(calls)}
        self._subjects = np.array([self._places[call.subject] for call in calls])
        self._mistakes = np.array([call.mistake for call in calls])
        self._columns, counts = np.unique(np.concatenate([c.columns for c in calls]), return_counts=True)
        self._rarity = np.log((1 + len(calls)) / (1 + counts)) + 1
        self._encoded = [self._encode(call.columns) for call in calls]
        inverse = np.linalg.inv(self._kernel(counts))
        shares = inverse @ self._mistakes
        self._weights = np.zeros(len(self._columns))
        for share, (places, values) in zip(shares, self._encoded, strict=True):
            self._weights[places] += share * values

        def score_without(hidden: NDArray[np.bool_], place: int) -> float:
            rows = np.flatnonzero(hidden)
            error = np.linalg.solve(inverse[np.ix_(rows, rows)], shares[rows])[rows == place][0]
            return float(self._mistakes[place] - error)

        scores = np.array([score_without(self._runs == run, place) for place, run in enumerate(self._runs)])
        departs = np.array([practice.departs_from(call, lesson) > 0 for lesson, call in examples])
        # To the regression a near copy of a good call is good, so a departure is weighed apart from it.
        unexplained = (self._mistakes - scores)[departs].sum() + _DEPARTURE * _DEPARTURE_CALLS
        self._departure = float(unexplained / (departs.sum() + _DEPARTURE_CALLS))
        self.held_out = []
        for place in (place for place, one in enumerate(examples) if one.lesson.passed):
            own, same = self._runs == self._runs[place], self._subjects == self._subjects[place]
            is_shared, score = (same & ~own).any(), scores[place] + self._departure * departs[place]
            # A subject that comes up all the time is never new.
            is_rare = is_shared and same.sum() <= 2 * _MOST_CALLS
            if_new = score_without(own | same, place) if is_rare else scores[place]
            run_id = examples[place].lesson.run_id
            self.held_out.append(_HeldOut(run_id, bool(is_shared or departs[place]), score, if_new))

    def _kernel(self, counts: NDArray[np.intp]) -> Floats:
        # A token of one example adds only to that example's likeness to itself, so it needs no column.
        shared = np.cumsum(counts > 1) * (counts > 1)
        rows = np.zeros((len(self._examples), shared.max() + 1), np.float32)
        for row, (places, values) in zip(rows, self._encoded, strict=True):
            row[shared[places]] = values
        kernel: Floats = (rows[:, 1:] @ rows[:, 1:].T).astype(float)
        trust = np.array([1 if run.passed or c.mistake else _BEFORE_THE_MISTAKE for run, c in self._examples])
        np.fill_diagonal(kernel, [values @ values for _, values in self._encoded] + _PENALTY / trust)
        return kernel

    def _encode(self, columns: Columns) -> tuple[NDArray[np.intp], Floats]:
        """The known tokens' places and values. An unknown one counts as the rarest, and dilutes them."""
        places = np.minimum(np.searchsorted(self._columns, columns), len(self._columns) - 1)
        known, blocks = self._columns[places] == columns, blocks_of(columns)
        rarity = np.where(known, self._rarity[places], np.log((1 + len(self._examples)) / 2) + 1)
        values = rarity / np.sqrt(np.bincount(blocks, rarity**2))[blocks] * _SCALES[blocks]
        return places[known], values[known]

    def knows(self, call: _Encoded) -> bool:
        return call.subject in self._places or self._practice.departs_from(call) > 0

    def score(self, call: _Encoded) -> float:
        places, values = self._encode(call.columns)
        departs = self._practice.departs_from(call) > 0
        return float(self._weights[places] @ values) + self._departure * departs

    def resemblance(self, call: _Encoded) -> Resemblance:
        places, values = self._encode(call.columns)
        asked = np.zeros(len(self._columns))
        asked[places] = values
        ranked = sorted(
            np.flatnonzero(self._mistakes), key=lambda n: -asked[self._encoded[n][0]] @ self._encoded[n][1]
        )
        nearest = [self._examples[int(place)] for place in ranked]
        return Resemblance(
            [*dict.fromkeys(one.lesson.run_id for one in nearest)][:_SHOWN],
            len({one.lesson.run_id for one in nearest if one.call.columns[0] == call.columns[0]}),
            self._practice.made(call),
            self._practice.departs_from(call),
        )


class CallModel:
    """Warns of as many calls as it can while it disturbs at most `rate` of the passed runs, each held out.

    A call on a subject that memory has never seen has its own threshold, set as if all subjects were new.
    Otherwise an evaluation set that repeats its tasks would promise a rate that live traffic cannot keep.
    """

    def __init__(self, lessons: Sequence[Lesson], rate: float) -> None:
        """The latest lessons first."""
        by_tool, practice = defaultdict(list), _Practice(lessons)
        for lesson in lessons:
            for call in lesson.calls:
                by_tool[call.tool].append(_Example(lesson, call))
        for found in by_tool.values():
            if len(found) > _MOST_EXAMPLES:  # good calls must not crowd the mistakes out
                kept = set([id(one) for one in found if one.call.mistake][: _MOST_EXAMPLES // 3])
                found.sort(key=lambda one: id(one) not in kept)
        self._tools = {
            tool: _ToolModel(found[:_MOST_EXAMPLES], practice)
            for tool, found in by_tool.items()
            if any(one.call.mistake for one in found[:_MOST_EXAMPLES])
        }
        # A run whose calls did not fit was not measured, and must not count as undisturbed.
        unmeasured = {one.lesson.run_id for tool in self._tools for one in by_tool[tool][_MOST_EXAMPLES:]}
        measured = {one.run_id for one in lessons if one.passed} - unmeasured
        held_out = [one for model in self._tools.values() for one in model.held_out if one.run_id in measured]
        allowed = int(rate * (len(measured) + 1)) - 1
        self._if_new = _threshold(((one.run_id, one.score_if_new) for one in held_out), allowed)
        if allowed < 0:
            self._if_new = np.inf  # too few passed runs to promise anything of a new subject
        spent = {one.run_id for one in held_out if not one.is_known and one.score > self._if_new}
        known = ((one.run_id, one.score) for one in held_out if one.is_known and one.run_id not in spent)
        self._if_known = _threshold(known, allowed - len(spent))

    def recall(self, run: Analysis, call: Call) -> Resemblance | None:
        """None unless the call looks like a mistake."""
        model = self._tools.get(call.name)
        if model is None or not acts(call):
            return None
        asked = _encoded(run, call)
        threshold = self._if_known if model.knows(asked) else self._if_new
        return model.resemblance(asked) if model.score(asked) > threshold else None


def _threshold(scores: Iterable[tuple[str, float]], allowed: int) -> float:
    """The lowest that at most `allowed` runs have a score above."""
    worst = dict(sorted(scores, key=lambda pair: pair[1]))
    ranked = sorted(worst.values(), reverse=True)
    return max([_LEAST_SCORE, *ranked[max(allowed, 0) :][:1]])
