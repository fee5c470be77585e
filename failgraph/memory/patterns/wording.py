"""Put a failure into words: to embed, to show for every run with its cause, and to share."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher, get_close_matches

from failgraph.graph_schema import DESCRIBED, Fingerprint, Run, Verdict, one_line
from failgraph.graph_schema.verdicts import GIVEN
from failgraph.storage.models import Pattern, RootCause
from failgraph.text import content_words, language, mask_template, mask_values, sentences, stem, words

NAME_LENGTH = 200
_HEADLINE_LENGTH = 110
_DESCRIPTION_LENGTH = 1000
_GIST_LENGTH = 240
_KEPT_BY_AN_EDIT = 0.75
_MISSPELLED = 0.83
_NAME_WORDS = 3
_WORDS_AROUND_A_NAME = 5

_STEP = r"steps? #?\d+(?:(?:, ?| and | to |-)\d+)*"
_STEP_REFERENCE = re.compile(rf"\b(?:at|in|on|during) {_STEP}\b,? ?|\({_STEP}\)|^{_STEP}[:,]", re.IGNORECASE)
_ADDRESS = re.compile(
    r"(?P<url>\b[a-z]{2,10}://[^\s'\"<>)\]]*[\w/])"
    r"|(?P<email>(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+)"
    r"|(?P<path>(?<![\w>/])(?:~|[A-Za-z]:)?(?:[/\\][\w.@+-]*\w){2,})"
)
_CODE_NAME = re.compile(r"(\b(?:[a-z]+\d?(?:_+[a-z]+\d?)+|[a-z]{2,}(?:[A-Z][a-z]+)+)\b)")
"""The name of a tool or a field, such as `s3_upload` or `getOrder`, and not an id such as `user_42`."""
_AGENT = r"(?:the )?(?:ai |assistant )?(?:agent|assistant|model|bot|llm)"
_IRREGULAR = "did|gave|kept|left|made|mistook|never|ran|read|said|sent|told|took|wrote"
_OPENING_AGENT = re.compile(rf"^(?:{_AGENT}|it) (?=(?:\w+(?:ed|ly)|{_IRREGULAR}) )", re.IGNORECASE)
_MASK = r"['\"]?(?:<(?:id|date|n|url|email|path|value)>:?)+['\"]?"
_PLACEHOLDER = re.compile(rf" (?:at|by|for|from|in|of|on|to|with) {_MASK}(?=[.,;]|$)| ?{_MASK}")
_LOOSE_PUNCTUATION = re.compile(r" (?=[.,;:](?: |$))")


def is_described(fingerprint: Fingerprint) -> bool:
    """Whether a reader put the cause into words, and no check found it."""
    return fingerprint.mechanism == DESCRIBED or fingerprint.key is not None


def description_of(run: Run, verdict: Verdict) -> str | None:
    """The line that is embedded for a failed run. None when it shows nothing but that it failed."""
    if verdict.fingerprint and is_described(verdict.fingerprint):
        return without_identifiers(verdict.mechanism or verdict.root_cause)
    if verdict.fingerprint:
        parts = [_finding(verdict.title or "", verdict.fingerprint)]
    else:
        errors = [step.content for step in run.steps[-2:] if step.is_error]
        parts = [mask_values(one_line(error, _GIST_LENGTH)) for error in errors[-1:]]
    parts.append(mask_values(one_line(run.evidence or "", _GIST_LENGTH)))
    return ". ".join(filter(None, parts)) or None


def cause_descriptions(cause: RootCause) -> list[str]:
    """Those that follow from its own words, with no run at hand."""
    if is_described(cause.fingerprint):
        return [cause.mechanism or cause.description]
    return [*filter(None, [cause.mechanism]), _finding(cause.title, cause.fingerprint)]


def take_words(cause: RootCause, verdict: Verdict, run_id: str) -> None:
    """Word the cause as this verdict does, less the run's identifiers."""
    mask = one_line if verdict.source == "rules" else without_identifiers
    cause.mechanism = one_line(mask(verdict.mechanism or ""), NAME_LENGTH).rstrip(".") or None
    title = mask(verdict.title or "").rstrip(".") or _capitalised(cause.mechanism or "")
    if verdict.source in GIVEN:
        description = without_identifiers(verdict.root_cause)
    else:
        # A judge's root cause tells of one run, down to names that no mask would catch.
        description = mask(verdict.explanation or "") or (f"{title}." if title else "")
    cause.description = description or f"{verdict.category.label}."
    cause.title = one_line(title, NAME_LENGTH) or _headline(cause.description)
    cause.suggested_fix = without_identifiers(verdict.suggested_fix or "") or None
    cause.worded_by = run_id


def pattern_title(causes: Sequence[RootCause]) -> str:
    """The first cause's, less what sets it apart from the others of its kind: a tool, or a name."""
    first = causes[0]
    kin = [
        cause
        for cause in causes
        if (cause.fingerprint.mechanism, cause.merged_from)
        == (first.fingerprint.mechanism, first.merged_from)
    ]
    if is_described(first.fingerprint) or len({cause.title for cause in kin}) == 1:
        return first.title
    if first.mechanism and len({cause.fingerprint.tool for cause in kin}) > 1:
        error = _in_common([cause.fingerprint.error or "" for cause in kin]).strip("… ")
        return one_line(f"{first.mechanism}: {error}" if error else first.mechanism, NAME_LENGTH)
    return _in_common([cause.title for cause in kin])


def text_to_share(pattern: Pattern, causes: Sequence[RootCause]) -> str:
    """Never a title or a description, which may quote an error or a run. A mechanism is built not to."""
    if pattern.shared_text:
        return pattern.shared_text
    mechanism = next((cause.mechanism for cause in causes if cause.mechanism), None)
    return _capitalised(mechanism) if mechanism and not pattern.shared else pattern.category.label


def differ_by_a_name(error: str, other: str) -> bool:
    """Whether two long errors differ in one short stretch of words, which the mask took for the message's."""
    ours, theirs = words(error), words(other)
    changes = [change for change in SequenceMatcher(None, ours, theirs).get_opcodes() if change[0] != "equal"]
    if len(changes) != 1:
        return not changes
    how, start, end, other_start, other_end = changes[0]
    stretches = " ".join(ours[start:end]), " ".join(theirs[other_start:other_end])
    return (
        how == "replace"
        and max(end - start, other_end - other_start) <= _NAME_WORDS
        and len(ours) - (end - start) >= _WORDS_AROUND_A_NAME
        and not any(re.search(r"\d", stretch) or language.find("negation", stretch) for stretch in stretches)
    )


def is_small_edit(before: str, after: str) -> bool:
    """Whether one sentence is the other with slips mended or a few words added, and none swapped."""
    texts = [
        re.sub(rf"^{_AGENT} |{_MASK}", "", without_identifiers(text).lower()) for text in (before, after)
    ]
    if len({(bool(language.find("negation", text)), *re.findall(r"\d+", text)) for text in texts}) > 1:
        return False
    terms = ([*map(stem, content_words(text))] for text in texts)
    shorter, longer = sorted(terms, key=len)
    left = iter(longer)
    in_order = all(any(_is_spelling_of(term, other) for other in left) for term in shorter)
    return in_order and len(shorter) >= max(1, _KEPT_BY_AN_EDIT * len(longer))


def without_identifiers(text: str) -> str:
    line = one_line(text, _DESCRIPTION_LENGTH)
    stepless = one_line(_STEP_REFERENCE.sub("", line))
    parts = _CODE_NAME.split(_ADDRESS.sub(lambda found: f"<{found.lastgroup}>", stepless))
    parts[::2] = map(mask_template, parts[::2])
    masked = "".join(parts)
    return masked if stepless == line else _capitalised(_LOOSE_PUNCTUATION.sub("", masked))


def _finding(title: str, fingerprint: Fingerprint) -> str:
    error = fingerprint.error
    return title if not error or error.lower() in title.lower() else f"{title}. {error}"


def _in_common(texts: Sequence[str]) -> str:
    """The words that all have, with a gap wherever they differ."""
    common = texts[0].split()
    for text in texts[1:]:
        changes = SequenceMatcher(None, common, text.split()).get_opcodes()
        common = [word for how, a, b, _, _ in changes for word in (common[a:b] if how == "equal" else "…")]
    return " ".join(common)


def _is_spelling_of(term: str, other: str) -> bool:
    """A prefix, as in `unlock`, is no slip."""
    return term[0] == other[0] and bool(get_close_matches(term, [other], cutoff=_MISSPELLED))


def _headline(description: str) -> str:
    text = _OPENING_AGENT.sub("", _PLACEHOLDER.sub("", description)).strip()
    sentence = next(iter(sentences(text)), description).rstrip(".")
    if len(sentence) > _HEADLINE_LENGTH:
        sentence = sentence[: _HEADLINE_LENGTH - 1].rsplit(" ", 1)[0] + "…"
    return _capitalised(sentence)


def _capitalised(text: str) -> str:
    return text if _CODE_NAME.match(text) else text[:1].upper() + text[1:]
