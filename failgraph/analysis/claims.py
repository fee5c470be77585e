"""What the agent says that it did."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from typing import Literal

from failgraph.analysis.values import words_of
from failgraph.graph_schema import Step
from failgraph.text import language, lowered, sentence_at, stem

_MOST_CLAIMS = 20
"""The claims of one kind that are read in one message. Each costs a look at the recent results."""

ClaimKind = Literal["action", "state", "success", "tests"]
_LEAD = 120


@dataclass(frozen=True)
class Claim:
    step: int
    kind: ClaimKind
    """In order: "I have booked it", "it is booked", "that went through" and "the tests pass"."""
    quote: str
    """The sentence, word for word."""
    verb: str | None = None
    """In its base form, for an action or a state: book."""


def find_claims(step: Step, kind: ClaimKind) -> Iterator[Claim]:
    """Questions, conditions and denials claim nothing."""
    text, pattern = lowered(step.content), language.pattern(f"claims_{kind}")
    spans = _lines_with_verbs(text) if kind in ("action", "state") else [(0, len(text))]
    for found in islice((found for span in spans for found in pattern.finditer(text, *span)), _MOST_CLAIMS):
        written = language.captured(found)
        verb = _base_form(written[0]) if written else None
        if written and not verb:
            continue
        sentence = sentence_at(text, found)
        lead = sentence.partition(found[0].strip())[0][-_LEAD:]
        clause = lead.rpartition(",")[2] + found[0]
        if not (
            sentence.endswith("?")
            or language.find("hypothetical", lead + found[0])
            or language.find("negation", clause)
        ):
            yield Claim(step.index, kind, sentence_at(step.content, found), verb)


def _lines_with_verbs(text: str) -> Iterator[tuple[int, int]]:
    """Where a verb of change stands as a participle. Most lines need no closer look."""
    start = 0
    for line in text.split("\n"):
        if any(map(_is_inflected, words_of(line))):
            yield start, start + len(line) + 1
        start += len(line) + 1


@lru_cache(maxsize=16384)
def _is_inflected(word: str) -> bool:
    forms = (language.pattern(name) for name in ("participle", "handing_over"))
    return any(form.fullmatch(word) for form in forms) and _base_form(word) is not None


def _base_form(word: str) -> str | None:
    return _verbs().get(word) or _verbs().get(stem(word))


@cache
def _verbs() -> dict[str, str]:
    """The verbs that change something, by their stems and irregular forms."""
    verbs = sorted(language.words("changing_verbs") | language.words("reporting_verbs"))
    irregular = (pair.partition(":")[::2] for pair in language.words("irregular_verbs"))
    return {stem(verb): verb for verb in verbs} | dict(irregular)
