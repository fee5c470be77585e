"""Compare prompts by what they say, whatever their layout, dates and ids."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from failgraph.graph_schema import mask_template, one_line

_BULLET = re.compile(r"^(?:[-*+•>]|#{1,6}|\(?\d{1,3}[.)]) ")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.) ")
_WORD = re.compile(r"\w")
_LONGEST_CACHED = 1_000
_COMMON = 0.3


class Sentence(NamedTuple):
    key: str
    """Without layout, case, dates and ids."""
    parts: tuple[str, ...]
    """The key, cut where the sentence runs on to another line."""
    text: str


class Prompt:
    """What one or more system prompts say."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        """A `Counter` says how many runs had each."""
        self._texts = Counter(texts)

    def __bool__(self) -> bool:
        """False when the prompt is unknown. A known prompt may be empty."""
        return bool(self._texts)

    @cached_property
    def sentences(self) -> list[Sentence]:
        """Without those that few of the runs had, such as one with the customer's name."""
        found, runs = dict[str, Sentence](), Counter[str]()
        for text, times in sorted(self._texts.items()):
            own = {sentence.key: sentence for sentence in _sentences_of(text)}
            found |= own
            runs.update(dict.fromkeys(own, times))
        return [sentence for key, sentence in found.items() if runs[key] >= _COMMON * self._texts.total()]

    @cached_property
    def _keys(self) -> set[str]:
        every = (sentence for text in self._texts for sentence in _sentences_of(text))
        return {key for sentence in every for key in (sentence.key, *sentence.parts)}

    def says(self, sentence: Sentence) -> bool:
        return sentence.key in self._keys or self._keys.issuperset(sentence.parts)

    def beyond(self, other: "Prompt") -> list[Sentence]:
        """The sentences that `other` lacks. Nothing when either prompt is unknown."""
        if not other or self._texts.keys() == other._texts.keys():
            return []
        return [sentence for sentence in self.sentences if not other.says(sentence)]


@lru_cache(maxsize=64)
def _sentences_of(text: str) -> tuple[Sentence, ...]:
    return tuple(_sentences(text))


def _sentences(text: str) -> Iterator[Sentence]:
    """A line that opens in lower case continues a sentence that the line above left open."""
    pieces: list[str] = []
    for line in text.splitlines():
        line = one_line(line)
        continues = line[:1].islower()
        for piece in _SENTENCE_END.split(_BULLET.sub("", line)):
            if pieces and (not continues or pieces[-1].endswith((".", "!", "?", ":", ">"))):
                yield _sentence(pieces)
                pieces = []
            if _WORD.search(piece):
                pieces.append(piece)
    if pieces:
        yield _sentence(pieces)


def _sentence(pieces: list[str]) -> Sentence:
    parts = tuple(_cached_key(piece) if len(piece) <= _LONGEST_CACHED else _key(piece) for piece in pieces)
    return Sentence(" ".join(parts), parts, " ".join(pieces))


def _key(piece: str) -> str:
    return mask_template(piece).casefold().rstrip(".")


# The prompts of an agent's releases share most of their sentences.
_cached_key = lru_cache(maxsize=8192)(_key)
