"""Check that what a model quotes is really there."""

import json
import re
from collections.abc import Iterator

from failgraph.graph_schema import Evidence, Run, Step

_WORD = re.compile(r"[^\W_]+")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_BETWEEN_WORDS = r"(?:\\[nrt]|[\W_]){1,200}+"
_ELLIPSIS = re.compile(r"…|\.{3,}")
_VIEW_MARKUP = re.compile(r"^\[\d+\] (?:system|user|assistant|tool)\b[^:]*: ")


def find_quote(quote: str, text: str) -> str | None:
    """The text's own spelling of the quote. Case, spacing and punctuation may differ, but no word.

    Of a quote with an ellipsis every part must be there, and the longest is returned.
    """
    parts = [_find_part(part.strip(), text) for part in _ELLIPSIS.split(quote) if _WORD.search(part)]
    found = [part for part in parts if part]
    return max(found, key=len) if found and len(found) == len(parts) else None


def find_evidence(run: Run, step: int, quote: str) -> Evidence | None:
    """The quote in that step or else, since models miscount, in the nearest step that has it."""
    # A step's calls are apart from its text.
    quote = max(_VIEW_MARKUP.sub("", quote).split("CALLS "), key=len)
    for candidate in sorted(run.steps, key=lambda candidate: abs(candidate.index - step)):
        for text in _texts(candidate):
            if found := find_quote(quote, text):
                return Evidence(step=candidate.index, quote=found)
    return None


def _find_part(part: str, text: str) -> str | None:
    if part in text:
        return part
    # Inside JSON, the text may spell as an escape what the model wrote as a character.
    for spelling in [part] if part.isascii() else [part, json.dumps(part)]:
        words = _WORD.findall(_ESCAPED_SPACE.sub(" ", spelling))
        if words and (found := re.search(_BETWEEN_WORDS.join(words), text, re.IGNORECASE)):
            return found[0]
    return None


def _texts(step: Step) -> Iterator[str]:
    yield step.content
    yield from (f"{call.name}({call.written_arguments})" for call in step.tool_calls)
