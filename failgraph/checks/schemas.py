"""Check arguments against a tool's JSON Schema, in time that grows only with their length."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_BY_PATTERNS = ("patternProperties", "additionalProperties", "unevaluatedProperties")


@lru_cache(maxsize=1024)
def validator_for(schema_json: str) -> "Validator | str":
    """The validator, or what is wrong with the schema."""
    import jsonschema
    from referencing import Registry

    schema = json.loads(schema_json)
    dialect = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(schema, format_checker=None)  # type: ignore[call-arg]
    except jsonschema.SchemaError as error:
        return error.message
    keywords = {"pattern": _pattern, "uniqueItems": _unique_items}
    linear = jsonschema.validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]
    # An empty registry, or a `$ref` in a trace would be fetched from the network.
    validator: Validator = linear(json.loads(schema_json, object_hook=_without_bypasses), registry=Registry())
    return validator


def _without_bypasses(schema: dict[str, Any]) -> dict[str, Any]:
    """`$schema` would bring the stock validator back, and patterns for names run in Python's engine."""
    dropped = [*_BY_PATTERNS] if "patternProperties" in schema else []
    return {keyword: value for keyword, value in schema.items() if keyword not in ("$schema", *dropped)}


def _pattern(_: object, pattern: str, value: object, __: object) -> Iterator["ValidationError"]:
    from jsonschema import ValidationError

    matcher = _matcher(pattern)
    if matcher and isinstance(value, str) and not matcher.isinstance_python(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> SchemaValidator | None:
    """Rust's engine never backtracks. A pattern that needs to, as one with a lookahead, is not checked."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:
        return None


def _unique_items(_: object, wanted: bool, value: object, __: object) -> Iterator["ValidationError"]:
    from jsonschema import ValidationError

    if (
        wanted
        and isinstance(value, list)
        and len({json.dumps(one, sort_keys=True) for one in value}) < len(value)
    ):
        yield ValidationError("a list has an item twice")
