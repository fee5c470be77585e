"""Take a run's fields from any record by JMESPath, and suggest paths for a record that no reader knows."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from failgraph.graph_schema import InvalidInput, Rejection, Run, printable
from failgraph.text import name_words
from failgraph.traces.messages import is_message
from failgraph.traces.messages.chat import known_role
from failgraph.traces.readers.facts import read_facts, stated_outcome
from failgraph.traces.readers.protocol import Found, Joined, LoggedCall, RunPart
from failgraph.traces.tables import column_name
from failgraph.traces.values import Fields, as_dict, as_list, as_literal, as_name, as_text, dicts, first

Paths = Mapping[str, str] | Sequence[str]
"""A path for each field, or `FIELD=PATH` texts."""

_STEPS = ("messages", "input", "output", "role", "content", "tools")
_FACTS = (
    "id", "task", "outcome", "release", "user", "agent", "session", "model", "environment", "tags",
    "expected", "evidence", "started_at",
)  # fmt: skip
_FIELDS = ("runs", *_STEPS, *_FACTS)
_LONGEST_PATH = 1_000


class FieldMap:
    def __init__(self, paths: Paths) -> None:
        if not isinstance(paths, Mapping):
            pairs = (text.partition("=") for text in ([paths] if isinstance(paths, str) else paths))
            paths = {field: path for field, _, path in pairs}
        self._paths = {field.strip().lower(): path.strip() for field, path in paths.items()}
        for field, path in self._paths.items():
            if field not in _FIELDS or not 0 < len(path) <= _LONGEST_PATH:
                raise InvalidInput(f"a mapping is FIELD=PATH, and the fields are {', '.join(_FIELDS)}")
        self._compiled = {field: _compile(field, path) for field, path in self._paths.items()}
        self._matched: set[str] = set()

    def _value(self, field: str, record: Any) -> Any:
        """A column goes by its name, whatever characters that has."""
        path, columns = self._paths[field], as_dict(record)
        try:
            value = columns.get(path, columns.get(column_name(path)))
            value = self._compiled[field].search(record) if value is None else value
        except (JMESPathError, TypeError, ValueError, RecursionError):
            value = None  # such as a function given null. The error would quote the trace.
        if value is not None:
            self._matched.add(field)
        return value

    def records(self, document: Any) -> list[Any] | None:
        """Those that `runs` names, if it is mapped."""
        return as_list(self._value("runs", document)) if "runs" in self._paths else None

    def fits(self, items: list[Any]) -> bool:
        """Whether the paths lead somewhere in the items of a list, which then is no run by itself."""
        fields = self._paths.keys() - {"runs"}
        return any(self._value(field, item) is not None for item in dicts(items[:1]) for field in fields)

    def apply(self, record: Any) -> tuple[Any, Fields]:
        """The record as the readers are to see it, and the facts to put over what they find."""
        if not isinstance(record, dict):
            return record, {}
        found = {field: self._value(field, record) for field in self._paths if field != "runs"}
        facts = {field: found[field] for field in _FACTS if found.get(field) is not None}
        if "outcome" in found:
            record = record | {"outcome": None}
            facts["outcome"] = _outcome(facts.get("outcome"))
        if found.get("tools"):
            record = record | {"tools": found["tools"]}
        if "role" in found or "content" in found:
            record = record | {field: found[field] for field in ("role", "content") if field in found}
        elif messages := _messages(found):
            kept = {key: record[key] for key in (*_FACTS, "tools", "metadata") if key in record}
            record = {key: value for key, value in kept.items() if key not in facts} | {"messages": messages}
        read = read_facts(facts) if facts else {}
        names = ("external_id" if field == "id" else field for field in facts)
        return record, {name: read[name] for name in names if read[name] not in (None, "unknown")}

    def unmatched(self) -> Iterator[Rejection]:
        for field in sorted(self._paths.keys() - self._matched):
            yield Rejection(
                place=printable(f"--map {field}={self._paths[field]}"), detail="no record has this path"
            )


def typed_paths(text: str) -> list[str]:
    """From a line such as the suggested one, with or without each `--map`."""
    try:
        return [word for word in shlex.split(text) if word != "--map"]
    except ValueError:
        raise InvalidInput("the mapping has a quote that is not closed") from None


def _compile(field: str, path: str) -> Any:
    try:
        return jmespath.compile(path)
    except (JMESPathError, RecursionError):
        if re.fullmatch(r"[\w .:/()#%?-]+", path):
            return jmespath.compile(json.dumps(path))
        raise InvalidInput(f"the path of {field} is neither a column's name nor JMESPath") from None


def _outcome(value: object) -> str:
    if outcome := stated_outcome(value):
        return outcome
    raise InvalidInput(
        "the mapped outcome is not success or failure, true or false, or 1 or 0; "
        "map a comparison, such as outcome=\"status == 'done'\""
    )


def _messages(found: Fields) -> Any:
    listed = as_literal(found.get("messages"))
    if listed is not None and not isinstance(listed, list):
        raise InvalidInput("the path of messages must lead to a list; for one text, map input and output")
    messages = list(listed or [])
    for field, role in (("input", "user"), ("output", "assistant")):
        given = found.get(field)
        spoken = [one for one in as_list(given) or [given] if is_message(one)]
        if field in found and (given is not None or messages):
            messages += spoken or [{"role": role, "content": as_text(given)}]
    return messages


def with_facts(found: Iterable[Found], facts: Fields) -> Iterator[Found]:
    for item in found:
        if isinstance(item, RunPart):
            named = None if item.across_files or item.opens else first(facts, "external_id", "session")
            key = named or item.key
            yield item._replace(key=key, value=(item.value, facts), join=_JoinWithFacts(item.join))
        else:
            _put_facts(item, facts)
            yield item


def _put_facts(item: Joined, facts: Fields) -> None:
    run = item.run if isinstance(item, LoggedCall) else item
    for name, value in facts.items() if isinstance(run, Run) else ():
        setattr(run, name, value)


@dataclass(frozen=True)
class _JoinWithFacts:
    join: Callable[[list[Any]], Joined]

    def __call__(self, parts: list[tuple[Any, Fields]]) -> Joined:
        joined = self.join([value for value, _ in parts])
        _put_facts(joined, {name: value for _, facts in parts for name, value in facts.items()})
        return joined


# The usual names of each field, likeliest first.
_NAMES = {
    "role": ("role", "speaker", "sender", "author", "from", "who"),
    "content": ("content", "text", "message", "body", "utterance", "value"),
    "input": ("input", "prompt", "question", "query", "instruction", "request", "user_message"),
    "output": ("output", "response", "answer", "completion", "reply", "assistant_message"),
    "id": ("run_id", "conversation_id", "chat_id", "trace_id", "session_id", "thread_id", "id", "uuid"),
    "task": ("task", "task_id", "instance_id", "case", "case_id", "test_id"),
    "outcome": (
        "outcome",
        "success",
        "passed",
        "resolved",
        "correct",
        "ok",
        "status",
        "verdict",
        "result",
        "score",
    ),
    "release": ("release", "version", "app_version", "build", "commit"),
    "user": ("user_id", "customer_id", "user", "customer"),
}
_PLAIN_KEY = re.compile(r"[A-Za-z_][\w. -]{0,40}", re.ASCII)
_MOST_PATHS = 500


def advice_on(record: Any) -> str:
    """What a record that no reader knows looks like, and how it could be read."""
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
        facts = {field: path for field in _FACTS if field in _NAMES and (path := _named(field, values))}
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
