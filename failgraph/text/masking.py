"""Replace the values that differ from run to run, so that they do not split a config or a pattern."""

import re

_MONTH = (
    r"(?:january|february|march|april|june|july|august|september|october|november|december"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)\.?)"
)
_WEEKDAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun)"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_CLOCK = r"\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)?(?: ?[ap]m\b)?(?:Z|[+-]\d{2}:?\d{2})?"
# "Open from 09:00 to 17:00" is a rule, where "It is 09:12" is a template.
_NO_BOUND = "".join(f"(?<!{word} )" for word in ("between", "and", "from", "to", "until", "before", "after"))
_DATE = re.compile(
    rf"\b(?=[\dadfjmnostw])(?:{_WEEKDAY},? )?"
    rf"(?:\d{{4}}[-/]\d{{1,2}}[-/]\d{{1,2}}(?:[T ]{_CLOCK})?|\d{{1,2}}[/.-]\d{{1,2}}[/.-]\d{{4}}\b"
    rf"|{_DAY} {_MONTH},? \d{{4}}\b|{_MONTH} {_DAY}\b(?:,? \d{{4}}\b)?|{_NO_BOUND}{_CLOCK})",
    re.IGNORECASE,
)
_DEADLINE = re.compile(r"\b(?:between|and|from|to|until|before|after|by|since|through|ends|expires) $", re.I)
_REDACTED = re.compile(r"\[([A-Z_]+):[0-9a-f]{8,}\]")
_URL = re.compile(r"\b[a-z]{2,10}://[^\s'\"<>)\]]+")
_PATH = re.compile(r"(?<![\w>/])(?:~|[A-Za-z]:)?(?:[/\\][\w.@+-]+){2,}[/\\]?")
_TOKEN_WITH_DIGIT = re.compile(r"#?\b(?<![$€£])(?<!\w-)(?=(?:[^\W\d]++-?)*+\d)\w+(?:-\w+)*")
_SNAKE_CASE_NAME = re.compile(r"[a-z]+\d?(?:_+[a-z]+\d?)+")
# An HTTP status says what went wrong, so it stays.
_NUMBER = re.compile(r"(?<!HTTP )(?<!http )(?<![\w<])[$€£]?\d+(?:[.,]\d+)*%?")
_SPACE = re.compile(r"\s+")


def is_identifier(token: str) -> bool:
    """Whether a word names one thing, as `A17X9` and `user_42` do, and `30-day` and `s3_upload` do not."""
    digits = sum(map(str.isdigit, token))
    if digits == len(token):
        return digits >= 5
    if token.startswith("#") or "_" in token:
        return digits > 0 and not _SNAKE_CASE_NAME.fullmatch(token)
    return digits >= 3 or (digits > 0 and len(token) >= 5 and token.isupper())


def mask_dates(text: str) -> str:
    """But for those that bound a rule, as in "orders before 2026-03-01"."""

    def masked(date: re.Match[str]) -> str:
        return date[0] if _DEADLINE.search(text, max(date.start() - 10, 0), date.start()) else "<date>"

    return _DATE.sub(masked, text)


def mask_template(text: str) -> str:
    """Mask dates and ids. Other numbers stay, since a changed limit in a prompt is a changed prompt."""
    text = _DATE.sub("<date>", _REDACTED.sub("<id>", text))
    return _TOKEN_WITH_DIGIT.sub(lambda token: "<id>" if is_identifier(token[0]) else token[0], text)


def mask_values(text: str, *, numbers: bool = True) -> str:
    """Mask dates, ids, addresses, paths and amounts, and fold white space."""
    text = mask_template(_PATH.sub("<path>", _URL.sub("<url>", text)))
    return _SPACE.sub(" ", _NUMBER.sub("<n>", text) if numbers else text).strip()
