"""How unlike the candidate a past config is. Zero is the same config, and a changed model counts one."""

from collections.abc import Set

from failgraph.graph_schema import name_words, tool_effect
from failgraph.memory.releases.configs import Setup

ANY_CHANGE = 0.5
"""One line of a prompt or one tool can decide a failure, so a small change is never near zero."""
OTHER_DOMAIN = 3.0
OTHER_AGENT = 1.0
SIMILAR_TOOLS = 0.3
SIMILAR_DOMAIN = 0.5


def distance(candidate: Setup, past: Setup) -> float:
    """A part that is unknown on either side is no difference."""
    total = 0.0
    if candidate.models and past.models:
        total += 1 - len(candidate.models & past.models) / len(past.models)
    if changed := len(candidate.prompt.beyond(past.prompt)) + len(past.prompt.beyond(candidate.prompt)):
        total += _change(changed / (len(candidate.prompt.sentences) + len(past.prompt.sentences)))
    if candidate.tools and past.tools:
        same = {tool.name for tool in candidate.tools if past.has_tool(tool)}
        if unlike := 1 - len(same) / len(candidate.tool_names | past.tool_names):
            total += _change(unlike)
    return total


def _change(share: float) -> float:
    return ANY_CHANGE + (1 - ANY_CHANGE) * share


def tools_alike(one: Set[str], other: Set[str]) -> bool:
    """By the words of their names, so that `getOrder` is `get_order` and near `fetch_order`."""
    if not one or not other:
        return False
    fewer, more = sorted((_subjects(one), _subjects(other)), key=len)
    return len(fewer & more) >= max(SIMILAR_TOOLS * len(more), 1)


def _subjects(names: Set[str]) -> set[str]:
    """What the tools act on. Every agent has a tool that gets or lists something."""
    subjects = set()
    for name in names:
        words = [word.removesuffix("s") for word in name_words(name) if len(word) > 2]
        subjects.update([word for word in words if tool_effect(word) != "read"] or [name])
    return subjects


def domains_alike(one: str, other: str) -> bool:
    words, others = set(name_words(one)) or {one}, set(name_words(other)) or {other}
    return len(words & others) >= SIMILAR_DOMAIN * len(words | others)
