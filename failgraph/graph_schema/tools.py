"""What a tool does, as far as its name and description tell."""

import re
from functools import lru_cache
from typing import Literal

ToolEffect = Literal["read", "write", "handoff", "other"]

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_VERBS: dict[ToolEffect, str] = {
    "read": "browse check count describe download fetch find get glob grep inspect list load look lookup ls "
    "query read retrieve search show validate verify view",
    "write": "activate add append apply approve archive assign block book buy cancel change charge close "
    "commit create deactivate delete deploy disable drop edit enable exchange grant insert install invite "
    "issue make merge modify move patch pay place post publish purchase push put refund register reject "
    "remove rename replace reply reschedule reserve reset restart resume return revoke save schedule send "
    "set submit subscribe suspend terminate toggle transfer unsubscribe update upgrade upload upsert "
    "withdraw write",
    "handoff": "delegate escalate handoff handover",
}
_EFFECTS = {verb: effect for effect, verbs in _VERBS.items() for verb in verbs.split()}
_HANDOFF = re.compile(r"\b(?:hand (?:off|over)|(?:transfer|route) (?:back )?to (?!.*\b(?:account|wallet)))")


def name_words(name: str) -> list[str]:
    """`getOrderByID` and `get_order_by_id` both give get, order, by, id."""
    return [word.lower() for word in _WORDS.findall(name)]


@lru_cache(maxsize=4096)
def tool_effect(name: str, description: str = "") -> ToolEffect:
    """The first known verb of the name decides, and failing that the word that opens the description."""
    words = name_words(name)
    if _HANDOFF.search(" ".join(words)):
        return "handoff"
    opening = [word.removesuffix("s") for word in name_words(description[:40])[:1]]
    return next((_EFFECTS[word] for word in [*words, *opening] if word in _EFFECTS), "other")
