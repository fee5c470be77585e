"""What an error says, and whether it comes from outside the agent: a filter, a wall, an outage or a limit."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, filterfalse
from typing import Literal

from failgraph.analysis.values import ADDRESS
from failgraph.graph_schema import Step, one_line
from failgraph.text import language, lowered, mask_values, opening, sentence_at, words

FaultKind = Literal[
    "content_filter", "bot_wall", "credentials", "rate_limit", "timeout", "outage", "limit", "crash"
]


ErrorKind = Literal["arguments", "state", "verification", "unexplained"]


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    step: int
    quote: str
    is_marked: bool
    """Whether the trace or the harness marks the step as an error. Otherwise it may only speak of one."""


_IN_AN_ERROR: tuple[FaultKind, ...] = (
    "content_filter", "bot_wall", "rate_limit", "credentials", "timeout", "limit", "outage",
)  # fmt: skip
_EXCEPTION = re.compile(r"^(?:E +)?[\w.]{1,120}(?:Error|Exception|Timeout|Exceeded)\b:.*", re.MULTILINE)
_LAST_OF_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)++(\w.*)", re.MULTILINE)
_OPENS_WITH_ERROR = re.compile(r"\W{0,4}(?:api |http )?(?:[\w.]{0,80}error|exception)(?: code)?(?::| \d{3})")
_TRACEBACK = "Traceback (most recent call last)"
_FILTERED = frozenset({"content_filter", "content_filtered", "refusal", "safety", "guardrail_intervened"})
_ERROR_REACH = 600
_NOTICE_REACH = 200
_PAGE_REACH = 1500
_OUTPUT_REACH = 20_000
_MASKED_LENGTH = 100
_LABEL_LENGTH = 10

_EXIT_CODE = re.compile(
    r"\W*(?:[\w ]{0,40} )?(?:exit|return) ?(?:code|status)\W+\d+.{0,25}|\W*error\W*", re.IGNORECASE
)
_FAILED_TEST = re.compile(
    r"^(?:FAILED|ERROR) \S*::([\w.]+)|^[ \t]*--- FAIL: (\w+)|^test (\S+) \.\.\. FAILED"
    r"|^(?:FAIL|ERROR): (\w+) \("
    r"|^[ \t]*(?:●|✕|\u00d7|FAIL +\S+ >) (?!Console|Test suite)(.{1,100}?)(?: \(?\d+ ?ms\)?)?$",
    re.MULTILINE,
)
# A mistake in a program, whatever its message says about what can or cannot be done.
_BUG = re.compile(r"\b(?:type|key|attribute|name|index|reference|import|modulenotfound|zerodivision)error\b")
_MESSAGE_FIELD = re.compile(r"\"(?:message|detail|error)\": ?\"([^\"]{1,300})\"")
_LOCATION = re.compile(r"^(?:E {2,}|(?=\S{0,200}[/.])\S{1,200}?(?:: line \d+|(?::\d{1,9}){1,2}): +)")
_QUOTED = re.compile(r"(?<!\w)(['\"`])([^'\"`\n]{1,200})\1(?![\w:])")
_CODE_NAME = re.compile(r"[A-Za-z_][\w.]{0,60}")
_HOST = re.compile(
    r"(?<![\w.'/@-])(?:(?:[a-z0-9-]{1,63}\.){1,8}(?:com|org|net|io|dev|ai|co|app"
    r"|cloud|internal|local|lan|svc|corp|example|test|edu|gov|de|uk|eu|fr|json|ya?ml|txt|csv|pdf|py|js|ts)\b(?!\.\w)(?::\d+)?"
    r"|[a-z][\w.-]{1,80}:\d{2,5}\b)"
)
_NAME_PART = r"(?:[A-ZÀ-Þ]'|Mc)?[A-ZÀ-Þ][a-zß-ž]{1,30}\b"
_CAPITALISED = re.compile(rf"\b{_NAME_PART}(?:[ -]{_NAME_PART}){{0,4}}")
_FORBIDDEN = re.compile(r"\b40[13]\b")
_MASK = re.compile(r"<(?:id|n|date|path|url)>")


@dataclass(frozen=True)
class Error:
    step: int
    line: str
    """The line that says what went wrong, word for word."""
    masked: str
    """That line without what differs from run to run. Equal for two occurrences of one error."""
    kind: ErrorKind


def read_error(step: Step, arguments: Iterable[str] = (), *, verifies: bool = False) -> Error:
    line = error_line(step.content)
    is_test = verifies or bool(_FAILED_TEST.search(step.content[-_OUTPUT_REACH:]))
    kind = "verification" if is_test else _kind_of(line.lower())
    return Error(step.index, opening(line), mask_error(step.content, arguments), kind)


def is_refusal(error: Error) -> bool:
    """Whether a service turned the caller away, and did not itself go wrong."""
    line = error.line.lower()
    return bool(
        language.find("credentials", line) or language.find("rate_limit", line) or _FORBIDDEN.search(line)
    )


def error_line(text: str) -> str:
    """Where an error says what went wrong: a traceback's exception, or else the first complaint."""
    text = text.strip()
    if exceptions := _LAST_OF_TRACEBACK.findall(text) or _EXCEPTION.findall(text):
        return str(exceptions[-1][:_ERROR_REACH].strip())
    if text.startswith("{"):
        return text[:_ERROR_REACH]
    lines = [line for line in text[:_OUTPUT_REACH].splitlines() if line.strip()]
    complaints = (line for line in lines if line.startswith("E  ") or _complains(line.lower()))
    first = next(filterfalse(_EXIT_CODE.fullmatch, chain(complaints, lines)), text)
    return text[text.index(first) :][:_ERROR_REACH].strip()


def _complains(line: str) -> bool:
    return bool(language.find("complains", line)) and not language.find("warns", line)


def _kind_of(error: str) -> ErrorKind:
    if language.find("bad_arguments", error):
        return "arguments"
    if _BUG.search(error):
        return "unexplained"
    if language.find("bad_state", error):
        return "state"
    return "arguments" if language.find("does_not_fit", error) else "unexplained"


def mask_error(text: str, arguments: Iterable[str] = ()) -> str:
    """An error without what differs from run to run, such as hosts, ids and the call's own `arguments`.

    The names of fields and modules stay, and failed tests go by the name of the first.
    """
    if tests := ["".join(names) for names in _FAILED_TEST.findall(text[-_OUTPUT_REACH:])]:
        return one_line(_MASK.sub("…", mask_values(min(tests))).lower(), _MASKED_LENGTH)
    error = error_line(text)
    message = _MESSAGE_FIELD.search(error)
    error = message[1] if message else _without_label(error.partition("\n")[0])
    echoed = {value for value in arguments if len(value) > 2 and value in error}
    for value in sorted(echoed, key=lambda value: (-len(value), value)):
        error = re.sub(rf"(?<![\w<]){re.escape(value)}(?!\w)", "<id>", error)
    error = _CAPITALISED.sub(_mask_person, ADDRESS.sub("<id>", _QUOTED.sub(_name_or_mask, error)))
    error = _HOST.sub("<id>", mask_values(error, numbers=False).lower())
    if host := re.search(rf"(?:{language.pattern('before_a_host').pattern}) ([a-z]\w*[.-][\w.-]*\w)", error):
        error = error.replace(host[1], "<id>")
    masked = _MASK.sub("…", mask_values(error.replace("http ", "HTTP "))).lower()
    return one_line(re.sub(r"…(?:[.:]…)+", "…", masked), _MASKED_LENGTH).rstrip(".") or "no message"


def _without_label(line: str) -> str:
    label = rf"^\W*(?:(?:{language.pattern('error_label').pattern})\W+)+|</\w+>$"
    return re.sub(label, "", _LOCATION.sub("", line), flags=re.IGNORECASE)


def _name_or_mask(quoted: re.Match[str]) -> str:
    before = quoted.string[: quoted.start()].lower()
    last_word = "".join(words(before[-80:])[-1:])
    is_code = _BUG.search(before) or language.pattern("before_a_name").fullmatch(last_word)
    return quoted[0] if is_code and _CODE_NAME.fullmatch(quoted[2]) else "<id>"


def _mask_person(found: re.Match[str]) -> str:
    """Capitalised words are a name only by what stands beside them, and never when they state the fault."""
    head, _, rest = found[0].partition(" ")
    before = "".join(words(found.string[: found.start()])[-1:])
    after = "".join(words(found.string[found.end() :])[:1])
    phrases = (*_IN_AN_ERROR, "complains", "bad_arguments", "bad_state")
    if any(language.find(phrase, found[0].lower()) for phrase in phrases):
        return found[0]
    if language.find("person", head.lower()):
        return f"{head} <id>" if rest else head
    is_full_name = language.find("before_a_full_name", before) or language.find("after_a_full_name", after)
    return "<id>" if language.find("person", before) or (rest and is_full_name) else found[0]


def find_fault(step: Step, *, observed: bool) -> Fault | None:
    """The fault that a step shows. `observed` marks a tool's result or a delegate's report.

    Loose phrases count only inside an error, since a page or a source file may well discuss timeouts.
    """
    if (step.finish_reason or "").lower() in _FILTERED:
        return Fault("content_filter", step.index, opening(step.content), is_marked=True)
    if step.role == "user":
        return None
    is_from_harness = step.index > 1 if step.role == "system" else bool(step.agent) and _is_dump(step.content)
    is_marked = step.is_error or is_from_harness
    if error := _error_in(step):
        text = error.lower()
        for kind in _IN_AN_ERROR:
            if found := language.find(kind, text):
                return Fault(kind, step.index, sentence_at(error, found), is_marked)
    if (
        observed
        and not step.content.startswith(("{", "["))
        and (found := language.find("bot_challenge", step.content[:_PAGE_REACH].lower()))
    ):
        return Fault("bot_wall", step.index, sentence_at(step.content, found), step.is_error)
    if step.role == "tool":
        return None
    notice = lowered(step.content[:_NOTICE_REACH]) if step.index > 1 else ""
    if found := language.find("out_of_turns", notice):
        quote = sentence_at(step.content, found)
        # A harness that speaks in the agent's name says this and nothing else.
        is_alone = found.start() < _LABEL_LENGTH and quote == step.content.strip()
        is_notice = is_alone and step.finish_reason is None and not notice.startswith("you")
        return Fault("limit", step.index, quote, is_marked or is_notice)
    return Fault("crash", step.index, opening(error), is_marked) if error else None


def _is_dump(text: str) -> bool:
    """Whether a message is a raw traceback, as a framework posts when one of its agents crashes."""
    return f'{_TRACEBACK}:\n  File "' in text[:_NOTICE_REACH] and "```" not in text


def _error_in(step: Step) -> str | None:
    if step.is_error:
        return error_line(step.content)
    if step.role == "tool":
        return None
    if _TRACEBACK in step.content and _TRACEBACK.lower() in lowered(step.content):
        return error_line(step.content[step.content.rindex(_TRACEBACK) :])
    if _OPENS_WITH_ERROR.match(step.content[:_NOTICE_REACH].lower()):
        return error_line(step.content)
    return None
