"""What a tool does, as far as its name and description tell."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal

from failgraph.text import language
from failgraph.text.splitting import name_words

ToolEffect = Literal["read", "write", "handoff", "other"]

_NAMESPACE = re.compile(r"__|[./:]")
_OPENING_WORDS = 5


@lru_cache(maxsize=4096)
def tool_effect(name: str, description: str = "") -> ToolEffect:
    """The verb of the name decides, and failing that the one that opens the description."""
    spaced = " ".join(name_words(name))
    if language.find("hand_off_tool", spaced):
        return "handoff"
    if language.find("note_tool", spaced):
        return "read"
    verb = tool_verb(name, description)
    return "other" if verb is None else "read" if verb in language.words("reading_verbs") else "write"


@lru_cache(maxsize=4096)
def tool_verb(name: str, description: str = "") -> str | None:
    """The word that says what a tool does: read in `issue_read`, and replace in `find_and_replace`."""
    changing, nouns = language.words("changing_verbs"), language.words("verbs_that_are_nouns")
    known = changing | language.words("reading_verbs")
    words = name_words(_NAMESPACE.split(name)[-1])
    for before, word in pairwise(words):
        if word in changing and before in language.words("conjunctions"):
            return word
    verbs = [word for word in words if word in known] or [word for word in name_words(name) if word in known]
    opening = name_words(description[:80])[:_OPENING_WORDS]
    specific = known - language.words("verbs_for_any_tool")
    described = [form for word in opening for form in (word, word[:-1], word[:-2]) if form in specific]
    if certain := [verb for verb in verbs if verb not in nouns]:
        return certain[0]
    if described and (not verbs or described[0] not in nouns):
        return described[0]
    # `book_room` acts, where `order_status` and `credit_score` only name something.
    acts = verbs and (verbs[0] == words[0] if words else False) and words[-1] not in language.words("facts")
    return verbs[0] if acts else None
