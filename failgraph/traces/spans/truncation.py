"""Repair the messages of model calls that passed the SDK's limit on attributes.

A convention that gives each field of each message an attribute passes the default limit after some thirty
messages. Depending on the SDK and the instrumentation, either end of the history is then lost.
"""

from collections import Counter, defaultdict

from failgraph.traces.messages import messages_in
from failgraph.traces.spans.attributes import INPUT, OUTPUT
from failgraph.traces.spans.tree import Node
from failgraph.traces.values import Fields, first, unpacked

_FLATTENED = {"llm.input_messages": "llm.output_messages", "gen_ai.prompt": "gen_ai.completion"}
_MOST_RECOVERED = 100_000
"""Messages in all of a trace's calls. Each call repeats the history, which grows with their square."""


def repair_model_calls(nodes: list[Node]) -> bool:
    """Gives each truncated span only whole messages. Returns whether some of them could not be recovered."""
    if not any(node.span.truncated for node in nodes):
        return False
    lost, recovered = False, 0
    histories: dict[str | None, list[Fields]] = defaultdict(list)
    calls = (node for node in nodes if node.kind == "llm")
    for node in sorted(calls, key=lambda node: node.start):
        attributes = node.span.attributes
        inputs = max(_FLATTENED, key=lambda prefix: len(_messages(attributes, prefix)))
        given, replies = _messages(attributes, inputs), _messages(attributes, _FLATTENED[inputs])
        messages = list(given.values())
        if node.span.truncated:
            request = messages_in(unpacked(first(attributes, *INPUT, "gen_ai.input.messages"))) or []
            whole = len(request) > max(given, default=0)
            history = histories[node.agent] if recovered < _MOST_RECOVERED else []
            messages, whole = ([], True) if whole else _recovered(given, history)
            lost, recovered = lost or not whole, recovered + len(messages)
            attributes = _replaced(attributes, inputs, messages)
            has_response = isinstance(unpacked(first(attributes, *OUTPUT)), dict)
            if has_response or not all(map(_is_whole, replies.values())):
                attributes = _replaced(attributes, _FLATTENED[inputs], [])
            node.span = node.span.model_copy(update={"attributes": attributes})
        histories[node.agent] = [*messages, *replies.values()]
    return lost


def _recovered(given: dict[int, Fields], history: list[Fields]) -> tuple[list[Fields], bool]:
    """The messages that can be trusted, and whether they are all. The message at a cut may be partial."""
    messages = list(given.values())
    if not given:
        return [], False
    start = min(given)
    if start == 0 and _role(messages[0]):
        if not _is_whole(messages[-1]):
            return messages[:-1], False
        return messages, len(messages) > len(history) and _role(messages[-1]) in ("user", "tool")
    overlap = zip(history[start:], messages, strict=False)
    agrees = all(known.get(key, value) == value for known, seen in overlap for key, value in seen.items())
    if agrees and start < len(history) <= start + len(messages):
        return [*history, *messages[len(history) - start :]], True
    return messages[1:], False


def _role(message: Fields) -> object:
    return first(message, "message.role", "role")


def _is_whole(message: Fields) -> bool:
    """It has a role, and either calls that each have a name and arguments, or some text."""
    fields = Counter(key.rpartition(".")[2] for key in message if "tool_calls." in key)
    if fields:
        return bool(_role(message)) and fields["id"] <= fields["name"] == fields["arguments"] > 0
    return bool(_role(message)) and any(key.endswith(("content", "text")) for key in message)


def _messages(attributes: Fields, prefix: str) -> dict[int, Fields]:
    messages: dict[int, Fields] = defaultdict(dict)
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            number, _, field = key[len(prefix) + 1 :].partition(".")
            if number.isdecimal() and len(number) < 9:
                messages[int(number)][field] = value
    return dict(sorted(messages.items()))


def _replaced(attributes: Fields, prefix: str, messages: list[Fields]) -> Fields:
    return {key: value for key, value in attributes.items() if not key.startswith(f"{prefix}.")} | {
        f"{prefix}.{number}.{field}": value
        for number, message in enumerate(messages)
        for field, value in message.items()
    }
