"""Say what a record that no reader knows looks like, and suggest a mapping for it."""

import json
import re
import shlex
from itertools import islice
from typing import Any

from failgraph.text import name_words
from failgraph.traces.messages import is_message
from failgraph.traces.messages.chat import known_role
from failgraph.traces.outcomes import stated_outcome
from failgraph.traces.values import Fields, as_dict, as_name, dicts

_VERDICTS = ("outcome", "success", "passed", "resolved", "correct", "ok")
# The usual names of each field, likeliest first.
_NAMES = {
    "role": ("role", "speaker", "sender", "author", "from", "who"),
    "content": ("content", "text", "message", "body", "utterance", "value"),
    "input": ("input", "prompt", "question", "query", "instruction", "request", "user_message"),
    "output": ("output", "response", "answer", "completion", "reply", "assistant_message"),
    "id": ("run_id", "conversation_id", "chat_id", "trace_id", "session_id", "thread_id", "id", "uuid"),
    "task": ("task", "task_id", "instance_id", "case", "case_id", "test_id"),
    "outcome": (*_VERDICTS, "status", "verdict", "result", "score"),
    "release": ("release", "version", "app_version", "build", "commit"),
    "user": ("user_id", "customer_id", "user", "customer"),
}
_FACTS = ("id", "task", "outcome", "release", "user")
_PLAIN_KEY = re.compile(r"[A-Za-z_][\w. -]{0,40}", re.ASCII)
_MOST_PATHS = 500


def advice_on(record: Any) -> str:
    if paths := _suggested(record):
        options = " ".join(f"--map {shlex.quote(f'{field}={path}')}" for field, path in paths.items())
        return f"it seems to hold runs under names of its own; try {options}"
    keys = [*filter(_PLAIN_KEY.fullmatch, islice(as_dict(record), 12))]
    if _named("outcome", dict(_paths(record))):
        return "it looks like a table of outcomes, which `failgraph feedback` joins to stored runs"
    fields = f"it has the fields {', '.join(keys)}, and" if keys else "it has"
    return f"{fields} no messages or spans; say where they are with --map messages=PATH"


def _suggested(record: Any, *, nested: bool = False) -> dict[str, str]:
    values = dict(_paths(record))
    lists = {path: dicts(value[:20]) for path, value in values.items() if isinstance(value, list)}
    steps = next(
        ({"messages": found} for path, items in lists.items() if (found := _as_messages(path, items))), None
    )
    for pair in (("role", "content"), ("input", "output")):
        named = {field: path for field in pair if (path := _named(field, values))}
        steps = steps or (named if len(named) == len(pair) else None)
    if steps:
        facts = {field: path for field in _FACTS if (path := _named(field, values))}
        if "role" in steps and facts.get("id") in ("id", "uuid"):  # a message's own
            del facts["id"]
        return steps | facts
    for path, items in () if nested else lists.items():
        if items and (inner := _suggested(items[0], nested=True)):
            return {"runs": path} | inner
    return {}


def _as_messages(path: str, items: list[Fields]) -> str | None:
    if items and all(map(is_message, items)):
        return path
    values = dict(_paths(items[0])) if items else {}
    role = _named("role", values) or next(
        (key for key, value in values.items() if isinstance(value, str) and known_role(value)), None
    )
    content = _named("content", values)
    return f"{path}[].{{role: {role}, content: {content}}}" if role and content else None


def _named(field: str, values: Fields) -> str | None:
    fits = stated_outcome if field == "outcome" else as_name
    by_name = {
        "_".join(name_words(path.rpartition(".")[2])): path
        for path, value in reversed(values.items())
        if value is not None and fits(value)
    }
    return next((by_name[name] for name in _NAMES[field] if name in by_name), None)


def _paths(record: Any) -> list[tuple[str, Any]]:
    """The shallowest first. A key that is no plain name may be trace text, and is left out."""
    found = [("", record)]
    for path, value in found:  # grows as it is read
        for key in filter(_PLAIN_KEY.fullmatch, islice(as_dict(value), max(0, _MOST_PATHS - len(found)))):
            step = key if key.isidentifier() else json.dumps(key)
            found.append((f"{path}.{step}" if path else step, value[key]))
    return found[1:]
