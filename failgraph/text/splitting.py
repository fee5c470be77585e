"""Take a text apart into words and sentences."""

import re
from functools import lru_cache

from failgraph.text import language

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_WORD = re.compile(
    rf"(?=([{_UNSPACED}]{{2}}))|(?<![{_UNSPACED}])([{_UNSPACED}])(?![{_UNSPACED}])|([^\W_{_UNSPACED}]+)"
)
_MARKS_TO_SPACES = bytes(code if code > 127 or chr(code).isalnum() else ord(" ") for code in range(256))
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONGEST_WORD = 30

_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_SENTENCE_END = re.compile(r"[.!?](?<!\b[a-zA-Z]\.)(?<!\b[DM][rs]\.)[*_]{0,2}(?=\s)|[\n\u3002\uff01\uff1f]")
_QUOTE_REACH = 240


def words(text: str) -> list[str]:
    """Runs of letters and digits, in lower case. Scripts that have no spaces give overlapping pairs."""
    # Splitting at ASCII marks is several times as fast as the pattern, which only the other parts need.
    marked = text.casefold().encode(errors="replace")
    parts = marked.translate(_MARKS_TO_SPACES).decode().split()
    if text.isascii():
        return parts
    return [
        word for part in parts for word in ((part,) if part.isascii() else map("".join, _WORD.findall(part)))
    ]


def name_words(name: str) -> list[str]:
    """The words of a name in code: `getOrderByID` and `get_order_by_id` both give get, order, by, id."""
    return [part.lower() for part in _NAME_PART.findall(name)]


def content_words(text: str) -> list[str]:
    """The words that carry meaning, each once and in order."""
    stop_words = language.words("stop_words")
    return [
        word
        for word in dict.fromkeys(words(text))
        if word.isalpha()
        and (len(word) > 2 or not word.isascii())
        and len(word) <= _LONGEST_WORD
        and word not in stop_words
    ]


def stems(text: str) -> set[str]:
    return {stem(word) for word in content_words(text)}


@lru_cache(maxsize=65536)
def stem(word: str) -> str:
    """What a lower-case word shares with its other forms: `cancel` for cancelled and cancellation."""
    from Stemmer import Stemmer

    # A stemmer keeps state while it works, so threads cannot share one.
    return str(Stemmer("english", 0).stemWord(word))


def sentences(text: str) -> list[str]:
    """The sentences and lines of a text, word for word, without its code blocks."""
    lines = _SENTENCE_END.sub("\\g<0>\n", _CODE_BLOCK.sub("\n", text)).split("\n")
    return [sentence for line in lines if (sentence := line.strip())]


def sentence_at(text: str, found: re.Match[str]) -> str:
    """The sentence of `text` around a match, cut to a length that can be quoted."""
    start = max(0, found.start() - _QUOTE_REACH)
    for boundary in _SENTENCE_END.finditer(text, start, found.start() + 1):
        if boundary.end() <= found.start():
            start = boundary.end()
    limit = min(found.end(), found.start() + _QUOTE_REACH) + _QUOTE_REACH
    end = _SENTENCE_END.search(text, found.end(), limit)
    return text[start : end.end() if end else limit].strip()


def opening(text: str) -> str:
    """The first line, cut to a length that can be quoted."""
    return text.strip()[:_QUOTE_REACH].partition("\n")[0].strip()


def lowered(text: str) -> str:
    """Lower case, with plain apostrophes and code blocks blanked. Positions stay as they are."""
    if "```" in text:
        text = _CODE_BLOCK.sub(lambda block: " " * len(block[0]), text)
    return text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("İ", "i").lower()
