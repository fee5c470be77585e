"""Compare prompts by what they say, whatever their layout, emphasis and dates."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from failgraph.graph_schema import mask_dates, one_line
from failgraph.memory.templates import SLOT, fits

_BULLET = re.compile(r"^(?:[-*+•>]|#{1,6}|\(?\d{1,3}[.)]) ")
_SENTENCE_END = re.compile(
    r"(?:(?<=[.!?])|(?<=[.!?][*_])|(?<=[.!?][*_]{2}))(?<!e\.g\.)(?<!i\.e\.) |(?<=[\u3002\uff01\uff1f])"
)
_EMPHASIS = re.compile(
    r"`|(?<![\w*])[*_]{1,3}(?=[^\s*_])|(?<=[^\s*_])[*_]{1,3}(?![\w*])|</?(?:b|i|em|strong)>"
)
_WRAPPING = re.compile(r"^<[\w-]+>(?=.)|(?<=.)</[\w-]+>$|,(?!\d)|[\"\u201c\u201d]")
_CLOSED = (".", "!", "?", ":", ">", "。")
_WORD = re.compile(r"\w")
_LONGEST_CACHED = 1_000
_COMMON = 0.3
_MOST_JOINED = 6
_MOST_SLOTTED = 50


class Sentence(NamedTuple):
    key: str
    """Without layout, emphasis, case, punctuation and the day's date."""
    parts: tuple[str, ...]
    """The key, cut where the sentence runs on to another line."""
    text: str
    joins: tuple[str, ...] = ()
    """The keys that it gives with its neighbours, in case a line break before a capital cut a sentence."""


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
        return {key for sentence in every for key in (sentence.key, *sentence.parts, *sentence.joins)}

    @cached_property
    def _slotted(self) -> list[str]:
        return list(islice((key for key in sorted(self._keys) if SLOT in key), _MOST_SLOTTED))

    def says(self, sentence: Sentence) -> bool:
        keys = self._keys
        if sentence.key in keys or keys.issuperset(sentence.parts) or not keys.isdisjoint(sentence.joins):
            return True
        if SLOT in sentence.key and any(fits(sentence.key, key) for key in keys):
            return True
        return any(fits(template, sentence.key) for template in self._slotted)

    def beyond(self, other: "Prompt") -> list[Sentence]:
        """The sentences that `other` lacks. Nothing when either prompt is unknown."""
        if not other or self._texts.keys() == other._texts.keys():
            return []
        return [sentence for sentence in self.sentences if not other.says(sentence)]


@lru_cache(maxsize=64)
def _sentences_of(text: str) -> tuple[Sentence, ...]:
    sentences = list(_sentences(text))
    joins: list[list[str]] = [[] for _ in sentences]
    for start in range(len(sentences)):
        for end in range(start + 1, min(start + _MOST_JOINED, len(sentences))):
            if _is_closed(sentences[end - 1].text):
                break
            key = " ".join(sentence.key for sentence in sentences[start : end + 1])
            for own in joins[start : end + 1]:
                own.append(key)
    return tuple(each._replace(joins=tuple(own)) for each, own in zip(sentences, joins, strict=True))


def _sentences(text: str) -> Iterator[Sentence]:
    """A line that opens in lower case continues a sentence that the line above left open."""
    pieces: list[str] = []
    for line in text.splitlines():
        line = one_line(line)
        continues = not _BULLET.match(line) and line.lstrip("*_`")[:1].islower()
        for piece in filter(None, _SENTENCE_END.split(_BULLET.sub("", line))) if line else [""]:
            if pieces and (not continues or _is_closed(pieces[-1])):
                yield _sentence(pieces)
                pieces = []
            if _WORD.search(piece):
                pieces.append(piece)
    if pieces:
        yield _sentence(pieces)


def _is_closed(piece: str) -> bool:
    return piece.rstrip("*_").endswith(_CLOSED)


def _sentence(pieces: list[str]) -> Sentence:
    parts = tuple(_cached_key(piece) if len(piece) <= _LONGEST_CACHED else _key(piece) for piece in pieces)
    return Sentence(" ".join(parts), parts, " ".join(pieces))


def _key(piece: str) -> str:
    return _WRAPPING.sub("", mask_dates(_EMPHASIS.sub("", piece))).casefold().rstrip(".!")


# The prompts of an agent's releases share most of their sentences.
_cached_key = lru_cache(maxsize=8192)(_key)
