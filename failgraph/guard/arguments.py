"""Read a call's arguments as its tool gets them: frameworks turn "9000" into 9000, and fill in defaults."""

from contextlib import suppress
from typing import Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from failgraph.graph_schema import Run, ToolCall

_Schema = dict[str, Any]

_CONVERTERS: dict[str, TypeAdapter[Any]] = {
    "integer": TypeAdapter(int),
    "number": TypeAdapter(FiniteFloat),
    "boolean": TypeAdapter(bool),
}
_TYPES_OF = {str: {"string"}, bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}}
_DEEPEST = 32
_MOST_BRANCHES = 50


def as_received(run: Run) -> Run:
    """Every call, since a rule compares a call with earlier ones. A tool with no schema is left alone."""
    schemas = {tool.name: tool.parameters for tool in run.tools if tool.parameters}

    def received(call: ToolCall) -> ToolCall:
        schema = schemas.get(call.name)
        if not schema or call.malformed_arguments:
            return call
        return call.model_copy(update={"arguments": _converted(call.arguments, [schema], schema, 0)})

    steps = [
        step.model_copy(update={"tool_calls": [*map(received, step.tool_calls)]}) if step.tool_calls else step
        for step in run.steps
    ]
    return run.model_copy(update={"steps": steps})


def _converted(value: Any, schemas: list[Any], root: _Schema, depth: int) -> Any:
    if depth > _DEEPEST or not (branches := _branches(schemas, root)):
        return value
    if isinstance(value, list):
        return [_converted(item, _item_schemas(branches, n), root, depth + 1) for n, item in enumerate(value)]
    if isinstance(value, dict):
        objects = [b["properties"] for b in branches if isinstance(b.get("properties"), dict)]
        others = [branch.get("additionalProperties") for branch in branches]
        return {
            name: _converted(item, [one[name] for one in objects if name in one] or others, root, depth + 1)
            for name, item in ((_defaults(objects[0]) if len(objects) == 1 else {}) | value).items()
        }
    declared = [branch.get("type") for branch in branches]
    types = {str(name) for one in declared for name in (one if isinstance(one, list) else [one])}
    if value is not None and types.isdisjoint(_TYPES_OF[type(value)]):
        for name in filter(types.__contains__, _CONVERTERS):
            with suppress(ValidationError):
                return _CONVERTERS[name].validate_python(value)
    return value


def _item_schemas(branches: list[_Schema], place: int) -> list[Any]:
    """A tuple has one for each place."""
    tuples = [one["prefixItems"] for one in branches if isinstance(one.get("prefixItems"), list)]
    return [own[place] for own in tuples if place < len(own)] or [one.get("items") for one in branches]


def _defaults(properties: _Schema) -> dict[str, Any]:
    """An empty default means "not given", and `has()` must go on saying so."""
    found = {name: one.get("default") for name, one in properties.items() if isinstance(one, dict)}
    return {name: value for name, value in found.items() if value not in (None, "")}


def _branches(schemas: list[Any], root: _Schema) -> list[_Schema]:
    """The schemas, and those that they refer to or offer a choice of."""
    found = [schema for schema in schemas if isinstance(schema, dict)]
    for schema in found:  # which grows meanwhile
        if len(found) > _MOST_BRANCHES:
            break
        target: Any = root if "$ref" in schema else None
        for name in str(schema.get("$ref")).split("/")[1:]:
            target = target.get(name) if isinstance(target, dict) else None
        choices = [schema[word] for word in ("anyOf", "oneOf", "allOf") if isinstance(schema.get(word), list)]
        found += [one for group in [[target], *choices] for one in group if isinstance(one, dict)]
    return found
