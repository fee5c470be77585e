"""Compare prompts by what they say and under which heading, whatever their layout, punctuation and dates."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from failgraph.graph_schema import one_line
from failgraph.memory.templates import SLOT, fits
from failgraph.text import mask_dates, sentences, words

_BULLET = re.compile(r"^(?:[^\w\s<=]{1,6}|\(?(?:\d{1,3}|[a-z])[.)]) ")
_HEADING = re.compile(r"#{1,6} .+|<[\w-]+>|\*\*[^*.!?]+\*\*:?|[^.!?]{1,60}:")
_TAG = re.compile(r"</?[\w-]+>")
_SIGN = re.compile(r"[<>=≤≥≠%$€£¥+]|!(?==)|(?<!\w)-(?=\d)|(?<=\d)\.(?=\d)")
"""Punctuation that changes what a rule means."""
_CLAUSE_END = re.compile(r"[.!?;:](?![\w=])|\s-+\s|[\u2013\u2014]")
_CLOSED = re.compile(r"[.!?:>。][*_]*$")
_COMMON = 0.3
_MOST_JOINED = 8
_MOST_SLOTTED = 50


class Sentence(NamedTuple):
    text: str
    lines: tuple[str, ...]
    """The words of each line that it runs over."""
    heading: str = ""
    joins: tuple[str, ...] = ()
    """The keys that it gives with its neighbours, in case a line break before a capital cut a sentence."""

    @property
    def key(self) -> str:
        return " ".join(self.lines)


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
        found, runs = dict[tuple[str, str], Sentence](), Counter[tuple[str, str]]()
        for text, times in sorted(self._texts.items()):
            own = {(sentence.heading, sentence.key): sentence for sentence in _parse(text)}
            found |= own
            runs.update(dict.fromkeys(own, times))
        return [sentence for key, sentence in found.items() if runs[key] >= _COMMON * self._texts.total()]

    def says(self, sentence: Sentence) -> bool:
        """Under any heading."""
        known = self._headings
        if any(key in known for key in (sentence.key, *sentence.joins)):
            return True
        if all(line in known for line in sentence.lines):
            return True
        if SLOT in sentence.key and any(fits(sentence.key, key) for key in known):
            return True
        return any(fits(template, sentence.key) for template in self._slotted)

    def beyond(self, other: "Prompt") -> list[Sentence]:
        """The sentences that `other` lacks or has under another heading. Nothing when either is unknown."""
        if not other or self._texts.keys() == other._texts.keys():
            return []
        found = []
        for sentence in self.sentences:
            if not other.says(sentence):
                found.append(sentence)
            elif self._has_moved(sentence, other):
                found.append(sentence._replace(text=f"{sentence.heading}: {sentence.text}"))
        return found

    def _has_moved(self, sentence: Sentence, other: "Prompt") -> bool:
        """A heading that was only renamed, added or dropped is a change by itself, and moves no line."""
        here, there = _key(sentence.heading), other._headings.get(sentence.key, {""})
        if not here or "" in there or here in there:
            return False
        return here in other._headings or not there.isdisjoint(self._headings)

    @cached_property
    def _headings(self) -> dict[str, set[str]]:
        """For each clause, alone and with the next few, the headings that it stands under."""
        found: dict[str, set[str]] = {}
        for text in self._texts:
            clauses = []
            for sentence in _parse(text):
                heading = _key(sentence.heading)
                clauses += [(key, heading) for key in _clauses(sentence)]
                for key in (sentence.key, *sentence.lines, heading):
                    found.setdefault(key, set()).add(heading)
            for start, (_, heading) in enumerate(clauses):
                joined = ""
                for key, _ in clauses[start : start + _MOST_JOINED]:
                    joined = f"{joined} {key}".lstrip()
                    found.setdefault(joined, set()).add(heading)
        return found

    @cached_property
    def _slotted(self) -> list[str]:
        keys = (sentence.key for text in self._texts for sentence in _parse(text))
        return list(islice((key for key in keys if SLOT in key and key != SLOT), _MOST_SLOTTED))


@lru_cache(maxsize=64)
def _parse(text: str) -> tuple[Sentence, ...]:
    found = list(_sentences(text))
    joins: list[list[str]] = [[] for _ in found]
    for start in range(len(found)):
        for end in range(start + 1, min(start + _MOST_JOINED, len(found))):
            if _CLOSED.search(found[end - 1].text[-8:]):
                break
            key = " ".join(sentence.key for sentence in found[start : end + 1])
            for own in joins[start : end + 1]:
                own.append(key)
    return tuple(each._replace(joins=tuple(own)) for each, own in zip(found, joins, strict=True))


def _sentences(text: str) -> Iterator[Sentence]:
    """A line that opens in lower case continues a sentence that the line above left open."""
    heading, last = "", None
    for line in map(one_line, text.splitlines()):
        is_heading, bare = bool(_HEADING.fullmatch(line)), _BULLET.sub("", line)
        continues = bare == line and line.lstrip("*_`")[:1].islower()
        heading = "" if is_heading or line.startswith("</") else heading
        for piece in sentences(bare.replace("```", "`")) or [""]:
            if last and (not continues or _CLOSED.search(last.text[-8:])):
                yield last
                last = None
            if key := _key(piece.strip("<>") if is_heading else piece):
                last = last or Sentence("", (), heading)
                last = last._replace(text=f"{last.text} {piece}".lstrip(), lines=(*last.lines, key))
        heading = bare.strip("*:<> ") if is_heading else heading
    if last:
        yield last


def _clauses(sentence: Sentence) -> Iterator[str]:
    return filter(None, map(_key, _CLAUSE_END.split(mask_dates(sentence.text))))


@lru_cache(maxsize=8192)
def _key(text: str) -> str:
    signed = _SIGN.sub(lambda sign: f" sign{ord(sign[0])} ", _TAG.sub(" ", mask_dates(text)))
    return " ".join(f" {SLOT} ".join(" ".join(words(part)) for part in signed.split(SLOT)).split())
