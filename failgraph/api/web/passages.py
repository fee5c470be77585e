"""Cut a step's text into plain and quoted pieces, and fold it when it is long. Templates do the escaping."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from failgraph.graph_schema import ToolCall

LONGEST = 20_000
"""Text past this is left to the step's own page."""
_FOLD_CHARACTERS, _FOLD_LINES = 900, 12
_PREVIEW_CHARACTERS, _PREVIEW_LINES = 320, 4
_QUOTE_CONTEXT = 100
_MOST_QUOTES = 20

_Range = tuple[int, int]


class Piece(NamedTuple):
    text: str
    quoted: bool = False


class Passage(NamedTuple):
    pieces: list[Piece]
    preview: list[Piece] | None
    """What shows while a long text is folded: its evidence, or else its opening."""
    length: int

    @property
    def cut(self) -> bool:
        return self.length > LONGEST


def passage(text: str, quotes: Sequence[str]) -> Passage:
    quoted = _merged(
        [found for quote in [*dict.fromkeys(quotes)][:_MOST_QUOTES] if (found := _find(text, quote))]
    )
    pieces = _pieces(text, [(0, min(len(text), LONGEST))], quoted)
    if len(text) <= _FOLD_CHARACTERS and text.count("\n") < _FOLD_LINES:
        return Passage(pieces, None, len(text))
    opening = "\n".join(text[:_PREVIEW_CHARACTERS].split("\n")[:_PREVIEW_LINES])
    excerpts = [
        (max(0, start - _QUOTE_CONTEXT), min(len(text), end + _QUOTE_CONTEXT, start + _FOLD_CHARACTERS))
        for start, end in quoted
    ]
    return Passage(pieces, _pieces(text, _merged(excerpts) or [(0, len(opening))], quoted), len(text))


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


def _pieces(text: str, shown: Sequence[_Range], quoted: Sequence[_Range]) -> list[Piece]:
    pieces: list[Piece] = []
    for first, last in shown:
        if first:
            pieces.append(Piece(" … " if pieces else "… "))
        position = first
        for start, end in quoted:
            start, end = max(start, first), min(end, last)
            if start < end:
                pieces += [Piece(text[position:start]), Piece(text[start:end], quoted=True)]
                position = end
        pieces.append(Piece(text[position:last]))
    if shown[-1][1] < len(text):
        pieces.append(Piece(" …"))
    return [piece for piece in pieces if piece.text]
