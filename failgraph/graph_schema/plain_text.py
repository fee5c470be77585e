"""Keep users' text from acting as markup or as terminal codes."""

import re

# Control characters but tab and newline, bidirectional overrides, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~#&!$]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.|^[-+=]")


def printable(text: str) -> str:
    """Safe for a terminal and for XML: each control character is spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int | None = None) -> str:
    line = " ".join(text.split())
    return line if limit is None or len(line) <= limit else line[: limit - 1].rstrip() + "…"


def markdown_text(text: str) -> str:
    """One line that Markdown shows as it is, also in a table, and that mentions nobody."""
    return _MARKDOWN.sub(r"\\\g<0>", printable(one_line(text))).replace("@", "@&#8203;")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
