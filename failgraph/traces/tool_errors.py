"""Tell from a tool's result that the call failed.

Only how a result opens or closes counts, so a file or a page that mentions an error is no error.
"""

import re

from failgraph.traces.values import Fields, as_dict, dicts, first, is_true, unpacked, word_in

_EDGE = 400
_OPENING = re.compile(
    r"""
    [\s"'*\[❌⚠️]*+ (?:
        <(?:tool_use_|tool_)?error> | <exception>
      | (?:[\w.]*(?-i:[a-z]Error|[A-Z]Error|Exception)) \s*(?:[:(]|$)
      | (?!no\ |(?:standard|mean|relative|absolute|squared)\ )(?:[a-z]+\ ){0,2}
            (?:error|exception) (?:\ (?:code:?\ )?\(?\d+\)?|\ -\d+)? \**\s*(?:[:\]!]|-\ |\.?$)
      | error\ (?:while|when|during|in\ (?:tool|call|exec)|occurred|from\ server|code\b
                 |(?!handling|logging|reporting|tracking|monitoring)[a-z]+ing\b)
      | (?:an?\ )(?:\w+\ )?(?:error|exception)\ (?:has\ )?(?:occurred|was\ raised)
      | \d+\ validation\ errors?\b
      | traceback\ \(most\ recent\ call\ last\)
      | (?:fatal|failed|failure)\s*(?:[:!]|\.?$) | failed\ (?:to|with)\b
      | (?:unable\ to|could\ not|couldn't)\ \w
      | (?:the\ )?(?:tool|command|request|operation|execution|call|query|connection|authentication)
            (?:\ \w+)?\ (?:failed|timed\ out|refused)\b
      | (?:permission|access)\ denied | (?:unauthorized|forbidden|not\ found)\s*(?:[:.]|$)
      | rate\ limit\ (?:exceeded|reached) | too\ many\ requests | unknown\ tool\b
      | invalid\ (?:`\w+`\ )?(?:arguments?|parameters?|input|request|json|api\ key|tool)\b
      | (?:http(?:/[\d.]+)?\ |status(?:\ code)?:?\ )[45]\d\d\b
      | [45]\d\d:?\ (?:bad\ |unauthorized|forbidden|not\ found|too\ many|internal\ server|service\ un|gateway
                     |client\ error|server\ error)
      | exit\ (?:code|status):?\ -?[1-9] | <returncode>-?[1-9]
      | (?:ran\ into\ )?\[?errno\ \d+\]
      | [\w/.-]+:\ [^\n]*(?:command\ not\ found|no\ such\ file\ or\ directory|permission\ denied)\s*$
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CLOSING = re.compile(
    r"^(?:\[?(?:(?:the )?(?:command|process) (?:finished|completed|exited|failed) with )?"
    r"exit code:? -?[1-9]\d*\.?\]?"
    # The last lines of pytest and of unittest.
    r"|[= ]*[1-9]\d* failed\b.* in [\d.]+s\b.*|failed \((?:failures|errors)=.*)\s*\Z",
    re.IGNORECASE | re.MULTILINE,
)
_TELLING_KEY = re.compile(r'"(?:error|is_?error|success|ok|status|exit_?code|return_?code)', re.IGNORECASE)
_FAILED = ("error", "failed", "failure")
_NO_ERROR = ("none", "null", "false", "ok", "0")
_WRAPPERS = ("output", "result", "content", "response", "text")


def reads_as_error(result: str) -> bool:
    text = result.strip()
    if not text.startswith("{"):
        return bool(_OPENING.match(text[:_EDGE]) or _CLOSING.search(text, max(0, len(text) - _EDGE)))
    if text.startswith(("{'error': '", "{'error': {", "{'error': \"")):
        return True
    if not _TELLING_KEY.search(text) and "rror" not in text[:_EDGE]:
        return False
    return _reports_error(as_dict(unpacked(text)))


def _reports_error(fields: Fields) -> bool:
    if is_true(first(fields, "is_error", "isError")) or first(fields, "success", "ok") is False:
        return True
    if first(fields, "success", "ok") is True:
        return False
    if first(fields, "exit_code", "exitCode", "returncode", "return_code") not in (None, 0, "0"):
        return True
    if _has_error(fields) or _has_failed_status(fields):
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
    return isinstance(inner, str) and bool(_OPENING.match(inner[:_EDGE]))
