"""Lay a failed run and a passed one side by side."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Literal

from pydantic import Field

from failgraph.analysis import Analysis, Call
from failgraph.diagnosis.judge.outline import action_of, side_of, signature_of
from failgraph.graph_schema import Record, Role, Side, one_line

MOST_ROWS = 400
_MOST_MATCHED = 500
_RESULT_LENGTH = 160


class AlignedRow(Record):
    role: Role
    """`tool` for a call, which is shown with its result."""
    match: Literal["same", "differs", "failed_only", "passed_only", "messages"]
    """Two messages are never called the same or different, since wording always varies."""
    failed: Side | None
    passed: Side | None
    arguments: list[str] = Field(default_factory=list)
    """Where two calls differ, the names of the arguments in which they do."""


class Alignment(Record):
    run_id: str
    step: int | None
    """The run's critical or likely step."""
    twin_id: str | None = None
    """None when there is no run to compare with, which leaves no rows."""
    twin_external_id: str | None = None
    same_task: bool = False
    rows: list[AlignedRow] = Field(default_factory=list)
    truncated: bool = False
    """A long run is cut to 400 rows around the step."""


@dataclass(frozen=True, eq=False)
class _Entry:
    role: Role
    side: Side
    call: Call | None = None


_Key = Callable[[_Entry], Hashable]
_Pair = tuple[_Entry | None, _Entry | None]


def align(failed: Analysis, passed: Analysis, around: int = 0) -> tuple[list[AlignedRow], bool]:
    """The rows, and whether those of long runs were cut to the part `around` a step."""
    mine, theirs = (list(_entries(analysis)) for analysis in (failed, passed))
    equals = _equals(mine, theirs)
    taken = set(equals.values())

    def itself(entry: _Entry) -> Hashable:
        return equals.get(entry, entry)

    def unless_paired(key: _Key) -> _Key:
        return lambda entry: object() if entry in equals or entry in taken else key(entry)

    pairs = _paired(mine, theirs, (itself, unless_paired(_same_thing), unless_paired(_same_kind)))
    # A call that the other run makes at another place stands beside it all the same.
    rows = [
        _row(one, equals.get(one, other) if one else other)
        for one, other in pairs
        if one or other not in taken
    ]
    return _window(rows, around), len(rows) > MOST_ROWS


def _equals(mine: Sequence[_Entry], theirs: Sequence[_Entry]) -> dict[_Entry, _Entry]:
    """For each call, one of theirs that asks exactly the same and fares the same, in any order."""
    waiting = defaultdict[Hashable, deque[_Entry]](deque)
    for entry in theirs:
        if entry.call:
            waiting[signature_of(entry.call), entry.call.failed].append(entry)
    return {
        entry: queue.popleft()
        for entry in mine
        if entry.call and (queue := waiting[signature_of(entry.call), entry.call.failed])
    }


def _entries(analysis: Analysis) -> Iterator[_Entry]:
    for step in analysis.steps:
        calls = analysis.calls_at(step.index)
        if step.role in ("user", "assistant") and step.content.strip() and (step.tool_calls or not calls):
            yield _Entry(step.role, side_of(step.model_copy(update={"tool_calls": []})))
        for call in calls if step.tool_calls else ():
            result = (
                one_line(call.result.content[: 4 * _RESULT_LENGTH], _RESULT_LENGTH) if call.result else ""
            )
            summary = action_of(analysis, call).summary + f" → {'error: ' * call.failed}{result}" * bool(
                result
            )
            yield _Entry("tool", Side(step=step.index, summary=summary), call)


def _window(rows: list[AlignedRow], step: int) -> list[AlignedRow]:
    """The rows around the step or, where no call differs there, around the first that does."""
    middle = next((n for n, row in enumerate(rows) if row.failed and (row.failed.step or 0) >= step), 0)
    differing = [
        n for n, row in enumerate(rows) if row.match not in ("same", "messages") and row.role == "tool"
    ]
    if differing and all(abs(n - middle) >= MOST_ROWS // 2 for n in differing):
        middle = differing[0]
    start = max(0, min(middle - MOST_ROWS // 2, len(rows) - MOST_ROWS))
    return rows[start : start + MOST_ROWS]


def _same_thing(entry: _Entry) -> Hashable:
    return (entry.call.name, entry.call.target, entry.call.failed) if entry.call else object()


def _same_kind(entry: _Entry) -> Hashable:
    return entry.role, entry.call and entry.call.name


def _paired(mine: Sequence[_Entry], theirs: Sequence[_Entry], keys: Sequence[_Key]) -> Iterator[_Pair]:
    """Match by the first key, and what lies between its matches by the next."""
    if not keys:
        yield from zip_longest(mine, ())
        yield from zip_longest((), theirs)
        return
    # Matching takes time that grows with the square of the length, so long runs go piece by piece.
    for start in range(0, max(len(mine), len(theirs)), _MOST_MATCHED):
        ours, others = (side[start : start + _MOST_MATCHED] for side in (mine, theirs))
        matcher = SequenceMatcher(None, [*map(keys[0], ours)], [*map(keys[0], others)], autojunk=False)
        for kind, first, end, their_first, their_end in matcher.get_opcodes():
            parts = ours[first:end], others[their_first:their_end]
            yield from zip(*parts, strict=True) if kind == "equal" else _paired(*parts, keys[1:])


def _row(mine: _Entry | None, theirs: _Entry | None) -> AlignedRow:
    if mine is None:
        assert theirs is not None
        return AlignedRow(role=theirs.role, match="passed_only", failed=None, passed=theirs.side)
    if theirs is None:
        return AlignedRow(role=mine.role, match="failed_only", failed=mine.side, passed=None)
    if mine.call is None or theirs.call is None:
        return AlignedRow(role=mine.role, match="messages", failed=mine.side, passed=theirs.side)
    given, other = mine.call.request.arguments, theirs.call.request.arguments
    arguments = [name for name in given | other if given.get(name) != other.get(name)]
    same = signature_of(mine.call) == signature_of(theirs.call) and mine.call.failed == theirs.call.failed
    return AlignedRow(
        role="tool",
        match="same" if same else "differs",
        failed=mine.side,
        passed=theirs.side,
        arguments=arguments,
    )
