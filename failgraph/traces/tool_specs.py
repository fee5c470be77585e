"""Tool definitions, in the shapes that providers and frameworks write."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

from pydantic import JsonValue
from pydantic_core import to_json

from failgraph.graph_schema import MAX_NAME_LENGTH, InvalidInput, TooLarge, ToolSpec
from failgraph.traces.decoding import check_depth, parse_json
from failgraph.traces.limits import MAX_DEPTH, MAX_DOCUMENT_DEPTH, MAX_TOOLS
from failgraph.traces.values import as_dict, as_list, as_name, as_text, dig, first, name_in, unpacked

_LONGEST_CACHED = 500_000
_GROUPS = ("tools", "functions", "function_declarations", "functionDeclarations")
_WRAPPERS = ("function", "custom", "toolSpec")
_SCHEMAS = (
    "parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema", "params",
)  # fmt: skip


def read_tools(data: bytes | JsonValue) -> list[ToolSpec]:
    """A user's tool list: OpenAI, Anthropic, Gemini, Bedrock or MCP definitions, or only names."""
    check_depth(data, MAX_DOCUMENT_DEPTH)
    value = parse_json(data if isinstance(data, bytes) else json.dumps(data).encode())
    value = as_dict(value).get("result", value)  # an MCP server's reply to tools/list
    if value is not None and not isinstance(value, (list, dict)):
        raise InvalidInput("the tools must be a JSON list of definitions or of names")
    for number, entry in enumerate(_entries(value), 1):
        if _spec(entry) is None:
            raise InvalidInput(f"tool {number} has no name")
    return tool_specs(value)


def tool_specs(value: object) -> list[ToolSpec]:
    """The definitions in `value` that have a name, each name once."""
    if not value:
        return []
    written = to_json(value)
    return list(_cached_specs(written) if len(written) <= _LONGEST_CACHED else _specs(value))


def merged_tools(*lists: list[ToolSpec]) -> list[ToolSpec]:
    """Each name once, with its first definition."""
    tools: dict[str, ToolSpec] = {}
    for tool in chain(*lists):
        tools.setdefault(tool.name, tool)
    return list(tools.values())


@lru_cache(maxsize=32)
def _cached_specs(written: bytes) -> list[ToolSpec]:
    """Every run of an agent repeats its tools."""
    return _specs(json.loads(written))


def _specs(value: object) -> list[ToolSpec]:
    specs: dict[str, ToolSpec] = {}
    for entry in _entries(unpacked(value)):
        if spec := _spec(unpacked(entry)):
            specs.setdefault(spec.name, spec)
        if len(specs) > MAX_TOOLS:
            raise TooLarge(f"a run may have {MAX_TOOLS:,} tools")
    return list(specs.values())


def _entries(value: object) -> Iterator[object]:
    if isinstance(value, list):
        for item in value:
            yield from _entries(item)
    elif isinstance(group := first(value, *_GROUPS), list):
        yield from _entries(group)
    elif _is_keyed_by_name(value):
        yield from ({"name": name} | spec for name, spec in as_dict(value).items())
    elif value is not None:
        yield value


def _is_keyed_by_name(value: object) -> bool:
    if not isinstance(value, dict) or first(value, *_WRAPPERS):
        return False
    return all(isinstance(spec, dict) for spec in value.values())


def _spec(entry: object) -> ToolSpec | None:
    if isinstance(entry, str):
        name = as_name(entry)
        return ToolSpec(name=name[:MAX_NAME_LENGTH]) if name else None
    fields = as_dict(first(entry, *_WRAPPERS)) or as_dict(entry)
    name = name_in(fields, "name") or _hosted_name(name_in(fields, "type"))
    if not name:
        return None
    schema = as_dict(unpacked(first(fields, *_SCHEMAS)))
    check_depth(schema, MAX_DEPTH)
    # MCP has them under `annotations`, and adapters move them to `metadata` or beside the name.
    hints = as_dict(entry) | fields
    hints |= as_dict(hints.get("metadata")) | as_dict(dig(hints, "metadata", "annotations"))
    hints |= as_dict(hints.get("annotations"))
    return ToolSpec(
        name=name[:MAX_NAME_LENGTH],
        read_only=_hint(first(hints, "readOnlyHint", "read_only_hint", "read_only")),
        destructive=_hint(first(hints, "destructiveHint", "destructive_hint", "destructive")),
        description=as_text(first(fields, "description", "short_desc")),
        parameters=_json_schema(as_dict(schema.get("json")) or schema) or None,
    )


def _hint(value: object) -> bool | None:
    return {"true": True, "false": False}.get(as_text(value).lower())


def _hosted_name(kind: str | None) -> str | None:
    """A provider's own tool has only a type, such as `web_search_preview`. Its calls drop the suffix."""
    return None if kind in (None, "function") else (kind or "").split("_preview")[0].removesuffix("_use")


def _json_schema(schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """Gemini writes types in capitals, which JSON Schema does not allow."""
    kind = schema.get("type")
    if not isinstance(kind, str) or not kind.isupper():
        return schema
    lowered = schema | {"type": kind.lower()}
    if properties := as_dict(schema.get("properties")):
        lowered["properties"] = {name: _json_schema(as_dict(part)) for name, part in properties.items()}
    if items := as_dict(schema.get("items")):
        lowered["items"] = _json_schema(items)
    if options := as_list(schema.get("anyOf")):
        lowered["anyOf"] = [_json_schema(as_dict(option)) for option in options]
    return lowered
