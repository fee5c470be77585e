"""Keep users' text from acting as markup or as terminal codes."""

import re
from collections.abc import Sequence

# Control characters but tab and newline, bidirectional overrides, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~#&!$]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.|^[-+=]")


def printable(text: str) -> str:
    """Safe for a terminal and for XML: each control character is spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int | None = None) -> str:
    line = " ".join(text.split())
    return line if limit is None or len(line) <= limit else line[: limit - 1].rstrip() + "…"


def short_names(names: Sequence[str], limit: int) -> list[str]:
    """Each cut at its end or, where that would make two alike, at its start, or else left whole."""
    names = [one_line(name) for name in names]
    heads = [one_line(name, limit) for name in names]
    tails = [name if len(name) <= limit else f"…{name[1 - limit :]}" for name in names]
    return next(each for each in (heads, tails, names) if len(set(each)) == len(set(names)))


def markdown_text(text: str) -> str:
    """One line that Markdown shows as it is, also in a table, and that mentions nobody."""
    return _MARKDOWN.sub(r"\\\g<0>", printable(one_line(text))).replace("@", "@&#8203;")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}".replace(".0%", "%")
