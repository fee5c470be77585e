"""Tell from a tool's result that the call failed.

Only how a result opens or closes counts, so a file or a page that mentions an error is no error.
"""

import re

from failgraph.text import language
from failgraph.traces.values import Fields, as_dict, dicts, first, is_true, unpacked, word_in

_EDGE = 400
_DECORATION = " \t\n\"'*[❌⚠️"
_OPENING = re.compile(
    r"""
        <(?:tool_use_|tool_)?error> | <exception> | <returncode>-?[1-9] | exit\ ?(?:code|status):?\ -?[1-9]
      | [\w.]*(?-i:[a-z]Error|[A-Z]Error|Exception) \s*(?:[:(]|$) | traceback\ \(most\ recent\ call\ last\)
      | (?:http(?:/[\d.]+)?\ |status(?:\ code)?:?\ )[45]\d\d\b | (?:ran\ into\ )?\[?errno\ \d+\]
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CLOSING = re.compile(
    r"^\[?(?:(?:the )?(?:command|process) (?:finished|completed|exited|failed) with )?"
    r"exit (?:code|status):? -?[1-9]\d*\.?\]?\s*\Z",
    re.IGNORECASE | re.MULTILINE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TESTS_FAILED = re.compile(
    r"""^[ ]*+(?:
        [= ]*+(?:\d+\ \w+,\ )*[1-9]\d*\ (?:failed|errors?)\b.{0,200}\ in\ [\d.]{1,12}s  # pytest
      | FAILED\ \((?:failures|errors)=                                       # unittest
      | Tests?(?:\ Suites|\ Files)?:?\ +(?:\d+\ \w+\ ?[,|]\ )*[1-9]\d*\ failed  # jest, vitest
      | test\ result:\ FAILED | error:\ test\ failed                          # cargo
      | FAIL(?:\s+\S+\s+(?:[\d.]+s|\[\w+\ failed\]))?$ | ---\ FAIL:\          # go
      | [1-9]\d*\ failing$ | [#\u2139]\ fail\ [1-9] | [1-9]\d*\ fail(?:ed)?$    # mocha, node, bun, playwright
      | \d+\ (?:examples?|tests?|runs?),\ (?:\d+\ assertions,\ )?[1-9]\d*\ failures?  # rspec, mix, minitest
      | (?:\[\w+\]\ )?(?:BUILD\ FAIL(?:ED|URE)|Tests\ run:\ \d+,\ Failures:\ [1-9])  # gradle, maven
      | FAILURES!$ | Failed!\ +-\ Failed: | \d+%\ tests\ passed,\ [1-9]         # phpunit, dotnet, ctest
      | make(?:\[\d+\])?:\ \*\*\*\ .*Error\ \d
    )""",
    re.MULTILINE | re.VERBOSE,
)
_TELLING_KEY = re.compile(r'"(?:error|is_?error|success|ok|status|exit_?code|return_?code)', re.IGNORECASE)
_FAILED = ("error", "failed", "failure")
_NO_ERROR = ("none", "null", "false", "ok", "0")
_WRAPPERS = ("output", "result", "content", "response", "text")


def reads_as_error(result: str) -> bool:
    text = result.strip()
    if not text.startswith("{"):
        return _opens_as_error(text) or _closes_as_error(text)
    if text.startswith(("{'error': '", "{'error': {", "{'error': \"")):
        return True
    if not _TELLING_KEY.search(text) and "rror" not in text[:_EDGE] and '"stdout"' not in text[:_EDGE]:
        return False
    return _reports_error(as_dict(unpacked(text)))


def _opens_as_error(text: str) -> bool:
    start = text[:_EDGE].lstrip(_DECORATION)
    return bool(_OPENING.match(start) or language.pattern("opens_error").match(start.lower()))


def _closes_as_error(text: str) -> bool:
    """With an exit code, or with a test runner's summary, since many shells report no code."""
    start = max(0, len(text) - _EDGE)
    end = _COLOUR.sub("", text[text.find("\n", start) + 1 or start :] if start else text).replace("\r", "")
    return bool(_CLOSING.search(end) or _TESTS_FAILED.search(end))


def _reports_error(fields: Fields) -> bool:
    if is_true(first(fields, "is_error", "isError")) or first(fields, "success", "ok") is False:
        return True
    if first(fields, "success", "ok") is True:
        return False
    if first(fields, "exit_code", "exitCode", "returncode", "return_code") not in (None, 0, "0"):
        return True
    if (
        _has_error(fields)
        or _has_failed_status(fields)
        or _closes_as_error(str(fields.get("stdout", "")).strip())
    ):
        return True
    return len(fields) == 1 and _wraps_error(first(fields, *_WRAPPERS))


def _has_error(fields: Fields) -> bool:
    error = first(fields, "error", "Error")
    if error is True or isinstance(error, (str, dict)):
        return bool(error) and word_in(fields, "error", "Error") not in _NO_ERROR
    return bool(dicts(fields.get("errors"))) and not fields.get("data") and not _is_record(fields)


def _has_failed_status(fields: Fields) -> bool:
    status = word_in(fields, "status_code", "statusCode", "status")
    return (status in _FAILED or bool(re.fullmatch(r"[45]\d\d", status))) and not _is_record(fields)


def _is_record(fields: Fields) -> bool:
    """A payment whose status is `failed` was looked up without any error."""
    return any(re.search(r"(?:^|_)id$|[a-z]Id$", key) and "request" not in key for key in fields)


def _wraps_error(inner: object) -> bool:
    if isinstance(inner, dict):
        return _reports_error(inner)
    return isinstance(inner, str) and _opens_as_error(inner)
