"""Join what two writers did to one node at the same time."""

import json
from datetime import datetime
from itertools import zip_longest
from typing import Any

from failgraph.graph_schema.nodes import Node
from failgraph.storage.fields import Shape, fields_of


class Contention(Exception):
    """Another writer changed what this one relied on. The work is done again."""


class NeedsTeam(Exception):
    """The work takes a node out of the graph, which it may do only while nobody else can link to it."""


def merge_into(ours: Node, read: str, current: str | None) -> None:
    """Make `ours`, which was read as `read`, hold the changes that `current` has gained since."""
    kind = type(ours)
    if current is None:
        raise Contention
    before, theirs = (kind.model_validate_json(text).model_dump(mode="json") for text in (read, current))
    if before == theirs:
        return
    if not kind.increments:
        raise Contention
    merged = json.loads(ours.model_dump_json())
    for name, value in merged.items():
        if name in kind.model_computed_fields:
            continue
        if name in kind.increments:
            merged[name] = _added(before[name], value, theirs[name])
        elif value == before[name]:
            merged[name] = theirs[name]
        elif theirs[name] not in (before[name], value):
            if fields_of(kind)[name].shape is not Shape.TIME or None in (value, theirs[name]):
                raise Contention
            merged[name] = max(value, theirs[name], key=datetime.fromisoformat)
    for name, value in kind.model_validate_json(json.dumps(merged)):
        setattr(ours, name, value)


def _added(before: Any, ours: Any, theirs: Any) -> Any:
    """`theirs + ours - before`, through maps and lists. What is missing counts as zero."""
    shape = next(value for value in (ours, theirs, before, 0) if value is not None)
    if isinstance(shape, dict):
        maps = [side or {} for side in (before, ours, theirs)]
        sums = {key: _added(*(side.get(key) for side in maps)) for key in {**maps[1], **maps[2], **maps[0]}}
        # A writer drops a key when it counts down to zero, and a field of a record is always there.
        return {
            key: value for key, value in sums.items() if _counts(value) or (key in maps[1] and key in maps[2])
        }
    if isinstance(shape, list):
        return [_added(*column) for column in zip_longest(before or (), ours or (), theirs or ())]
    if isinstance(shape, str):
        return theirs if ours == before else ours
    return (theirs or 0) + (ours or 0) - (before or 0)


def _counts(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_counts, value.values() if isinstance(value, dict) else value))
    return bool(value)
