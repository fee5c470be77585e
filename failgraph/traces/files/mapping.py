"""Take a run's fields from any record by JMESPath."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from failgraph.graph_schema import InvalidInput, Rejection, Run
from failgraph.traces.conversation import mark_unread
from failgraph.traces.facts import SESSION, read_facts
from failgraph.traces.files.tables import column_name
from failgraph.traces.messages import is_message
from failgraph.traces.outcomes import stated_outcome
from failgraph.traces.readers import Found, Joined, LoggedCall, RunPart
from failgraph.traces.validation import rejection
from failgraph.traces.values import Fields, as_dict, as_list, as_literal, as_text, dicts, first

Paths = Mapping[str, str] | Sequence[str]
"""A path for each field, or `FIELD=PATH` texts."""

_STEPS = ("messages", "input", "output", "role", "content", "tools")
_FACTS = (
    "id", "task", "outcome", "release", "user", "agent", "session", "model", "environment", "tags",
    "expected", "evidence", "started_at",
)  # fmt: skip
_FIELDS = ("runs", *_STEPS, *_FACTS)
_KEPT = (*_FACTS, *SESSION, "user_id", "task_id", "tools", "system", "system_prompt", "metadata")
"""What a record whose messages are mapped may still say under its own names."""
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
            record = {key: record[key] for key in _KEPT if key in record and key not in facts}
            record["messages"] = messages
        read = read_facts(facts) if facts else {}
        names = ("external_id" if field == "id" else field for field in facts)
        stated = {name: read[name] for name in names if read[name] not in (None, "unknown")}
        return record, stated | ({"incomplete": True} if self._misses_text(found) else {})

    def _misses_text(self, found: Fields) -> bool:
        """A path that leads nowhere would pass for the agent's silence."""
        listed = dicts(found.get("messages"))
        is_blank = listed and all(
            one.keys() == {"role", "content"} and one["content"] is None for one in listed
        )
        return bool(is_blank or {"input", "output"} & found.keys() - self._matched)

    def unmatched(self) -> Iterator[Rejection]:
        for field in sorted(self._paths.keys() - self._matched):
            yield rejection(f"--map {field}={self._paths[field]}", "no record has this path")


def typed_paths(text: str) -> list[str]:
    """From a line such as the suggested one, with or without each `--map`."""
    try:
        return [word for word in shlex.split(text) if word != "--map"]
    except ValueError:
        raise InvalidInput("the mapping has a quote that is not closed") from None


def _compile(field: str, path: str) -> Any:
    try:
        return jmespath.compile(path.removeprefix("$."))  # as JSONPath opens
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
    if isinstance(run, Run):
        for name, value in facts.items():
            setattr(run, name, value)
        if "incomplete" in facts:
            mark_unread(run)


@dataclass(frozen=True)
class _JoinWithFacts:
    join: Callable[[list[Any]], Joined]

    def __call__(self, parts: list[tuple[Any, Fields]]) -> Joined:
        joined = self.join([value for value, _ in parts])
        _put_facts(joined, {name: value for _, facts in parts for name, value in facts.items()})
        return joined
