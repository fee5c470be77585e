"""Lay a run's steps out for reading: which to show, what each means to the diagnosis, and its evidence."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from failgraph.analysis import analyse
from failgraph.api.web.rendering import url
from failgraph.graph_schema import Evaluation, Run, Step, ToolCall
from failgraph.service.investigate.run_views import RunDetail

WINDOW = 150
"""The most steps in a row that one page shows."""
_CONTEXT = 2
_MOST_KEY_STEPS = 30
_MINIMAP_CELLS = 200
_PROMINENCE = ("critical", "suspect", "showed", "path", "violation", "error")
LONGEST = 20_000
"""Text past this is left to the step's own page."""
_FOLD_CHARACTERS, _FOLD_LINES = 900, 12
_PREVIEW_CHARACTERS, _PREVIEW_LINES = 320, 4
_QUOTE_CONTEXT = 100
_MOST_QUOTES = 20

_Range = tuple[int, int]


class Span(NamedTuple):
    text: str
    quoted: bool = False


class FoldedText(NamedTuple):
    spans: list[Span]
    preview: list[Span] | None
    """What shows while a long text is folded: its evidence, or else its opening."""
    length: int

    @property
    def cut(self) -> bool:
        return self.length > LONGEST


class Call(NamedTuple):
    name: FoldedText
    arguments: FoldedText


@dataclass(frozen=True)
class Row:
    step: Step
    marks: list[str]
    """Most prominent first."""
    between: bool
    """Whether it lies on the way from the critical step to the symptom."""
    content: FoldedText
    calls: list[Call]
    violations: list[Evaluation]


class Gap(NamedTuple):
    first: int
    last: int


class Timeline:
    def __init__(
        self,
        run: RunDetail,
        around: int | None = None,
        window: int = WINDOW,
        page: Callable[..., str] | None = None,
    ) -> None:
        """`page` gives the address that shows another `step`, where that is not the run's own page."""
        self._run, self.around, self._window = run, around, window
        self._page = page or partial(url, "runs", run.id)
        self._analysis = analyse(Run(steps=run.steps, tools=run.tools))
        self._violations: dict[int | None, list[Evaluation]] = defaultdict(list)
        self._quotes: dict[int, list[str]] = defaultdict(list)
        found = run.diagnosis
        for violation in run.violations:
            self._violations[violation.step].append(violation)
        cited = [evidence for violation in run.violations for evidence in violation.evidence]
        for evidence in [*(found.evidence if found else []), *cited]:
            self._quotes[evidence.step].append(evidence.quote)
        critical, symptom = (found.step, found.symptom_step) if found else (None, None)
        self._way = range(critical, symptom + 1) if critical and symptom else range(0)
        explained = found is not None and found.certainty == "explained"
        self._marked: dict[str, set[int | None]] = {
            "critical": {critical} if explained else set(),
            "suspect": set() if explained else {critical},
            "showed": {symptom},
            "path": {index for index in (found.path if found else []) if index not in (critical, symptom)},
            "violation": {*self._violations},
            "error": {*self._analysis.errors},
        }
        self.shown = self._choose()

    def marks(self, index: int) -> list[str]:
        return [mark for mark in _PROMINENCE if index in self._marked[mark]]

    @property
    def key_steps(self) -> list[int]:
        """The steps most worth a look, in order."""
        ranked = (index for mark in _PROMINENCE for index in sorted(filter(None, self._marked[mark])))
        return sorted([*dict.fromkeys(ranked)][:_MOST_KEY_STEPS])

    @property
    def of_whole_run(self) -> list[Evaluation]:
        return self._violations.get(None, [])

    def address(self, index: int) -> str:
        page = "" if index in self.shown else self._page(step=index)
        return f"{page}#step-{index}"

    def entries(self) -> list[Row | Gap]:
        entries: list[Row | Gap] = []
        last = 0
        for index in sorted(self.shown):
            if index > last + 1:
                entries.append(Gap(last + 1, index - 1))
            entries.append(self._row(self._analysis.step(index)))
            last = index
        if last < len(self._run.steps):
            entries.append(Gap(last + 1, len(self._run.steps)))
        return entries

    def minimap(self) -> list[int]:
        """The whole run in a bounded number of cells, each given as its most prominent step."""
        indexes = range(1, len(self._run.steps) + 1)
        size = len(indexes) // _MINIMAP_CELLS + 1
        return [min(indexes[start : start + size], key=self._rank) for start in range(0, len(indexes), size)]

    def _rank(self, index: int) -> int:
        return min(map(_PROMINENCE.index, self.marks(index)), default=len(_PROMINENCE))

    def _choose(self) -> set[int]:
        """All of a short run. Of a long one, the part asked for, or else its ends and its key steps."""
        count = len(self._run.steps)
        if count <= self._window:
            return {*range(1, count + 1)}
        if self.around:
            first = max(1, min(self.around - self._window // 2, count - self._window + 1))
            return {*range(first, first + self._window)}
        offsets = range(-_CONTEXT, _CONTEXT + 1)
        nearby = {index + offset for index in (1, count, *self.key_steps) for offset in offsets}
        return {index for index in nearby if 1 <= index <= count}

    def _row(self, step: Step) -> Row:
        quotes = self._quotes.get(step.index, [])
        return Row(
            step=step,
            marks=self.marks(step.index),
            between=step.index in self._way,
            content=fold(step.content, quotes),
            calls=[
                Call(fold(call.name, quotes), fold(arguments_text(call), quotes))
                # A call that was read from the text is already shown in it.
                for call in self._run.steps[step.index - 1].tool_calls
            ],
            violations=self._violations.get(step.index, []),
        )


def fold(text: str, quotes: Sequence[str]) -> FoldedText:
    quoted = _merged(
        [found for quote in [*dict.fromkeys(quotes)][:_MOST_QUOTES] if (found := _find(text, quote))]
    )
    spans = _spans(text, [(0, min(len(text), LONGEST))], quoted)
    if len(text) <= _FOLD_CHARACTERS and text.count("\n") < _FOLD_LINES:
        return FoldedText(spans, None, len(text))
    opening = "\n".join(text[:_PREVIEW_CHARACTERS].split("\n")[:_PREVIEW_LINES])
    excerpts = [
        (max(0, start - _QUOTE_CONTEXT), min(len(text), end + _QUOTE_CONTEXT, start + _FOLD_CHARACTERS))
        for start, end in quoted
    ]
    return FoldedText(spans, _spans(text, _merged(excerpts) or [(0, len(opening))], quoted), len(text))


def arguments_text(call: ToolCall) -> str:
    """One argument a line, with strings as they are, so that code reads as code."""
    if call.malformed_arguments is not None:
        return call.malformed_arguments
    return "\n".join(
        f"{name}: {value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)}"
        for name, value in call.arguments.items()
    )


def _find(text: str, quote: str) -> _Range | None:
    """A value inside a nested argument is shown as JSON, so its escaped spelling counts too."""
    for spelling in (quote, json.dumps(quote, ensure_ascii=False)[1:-1]):
        if spelling and (start := text.find(spelling)) >= 0:
            return start, start + len(spelling)
    return None


def _merged(ranges: Sequence[_Range]) -> list[_Range]:
    merged: list[_Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _spans(text: str, shown: Sequence[_Range], quoted: Sequence[_Range]) -> list[Span]:
    spans: list[Span] = []
    for first, last in shown:
        if first:
            spans.append(Span(" … " if spans else "… "))
        position = first
        for start, end in quoted:
            start, end = max(start, first), min(end, last)
            if start < end:
                spans += [Span(text[position:start]), Span(text[start:end], quoted=True)]
                position = end
        spans.append(Span(text[position:last]))
    if shown[-1][1] < len(text):
        spans.append(Span(" …"))
    return [span for span in spans if span.text]
