"""The shape of a reply: the schema that asks for it, and a forgiving way to read it."""

import json
import re
from enum import EnumType
from typing import Any, Literal, TypeVar, get_origin

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError, model_validator
from pydantic_core import from_json

from failgraph.llm.errors import RejectedReply

_OBJECT_START = re.compile(r'\{\s*"')
_UNSENT_KEYWORDS = {"title", "default", "description"}
_BOUNDS = {"maxLength", "maxItems"}
_STARTS_TRIED = 5


class Reply(BaseModel):
    """Every string and list has a bound, which keeps a small model from running on."""

    model_config = ConfigDict(str_strip_whitespace=True, defer_build=True)

    _cut_off: bool = PrivateAttr(default=False)

    @property
    def cut_off(self) -> bool:
        return self._cut_off

    @model_validator(mode="before")
    @classmethod
    def _tidied(cls, fields: Any) -> Any:
        """Not every server enforces the schema. A wordy answer, or "High" for high, is still an answer."""
        if not isinstance(fields, dict):
            return fields
        tidy = {}
        for name, field in cls.model_fields.items():
            value, kind = fields.get(name), field.annotation
            if value is None or (value == "" and not field.is_required()):
                continue
            if isinstance(value, str) and (get_origin(kind) is Literal or isinstance(kind, EnumType)):
                value = "_".join(value.lower().split())
            most = next((bound.max_length for bound in field.metadata if hasattr(bound, "max_length")), None)
            tidy[name] = value[:most] if isinstance(value, str | list) else value
        return tidy


R = TypeVar("R", bound=Reply)


def reply_schema(shape: type[Reply], *, bounded: bool) -> dict[str, Any]:
    """A schema that strict mode accepts: no references, no extra fields, and every field required."""
    schema = shape.model_json_schema()
    definitions = schema.pop("$defs", {})
    dropped = _UNSENT_KEYWORDS if bounded else _UNSENT_KEYWORDS | _BOUNDS

    def strict(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            return strict(definitions[node["$ref"].rpartition("/")[2]])
        kept = {keyword: value for keyword, value in node.items() if keyword not in dropped}
        if "properties" in kept:
            kept["properties"] = {name: strict(value) for name, value in kept["properties"].items()}
            kept |= {"required": list(kept["properties"]), "additionalProperties": False}
        if "items" in kept:
            kept["items"] = strict(kept["items"])
        return kept

    return strict(schema)


def parse_reply(text: str, shape: type[R]) -> R:
    """Read the JSON object in a reply, also after reasoning, inside a fence, or cut off before its end."""
    fields, cut_off = _json_object(_without_reasoning(text))
    try:
        reply = shape.model_validate(fields)
    except ValidationError as error:
        if cut_off:
            raise RejectedReply("the LLM's reply was cut off; see FAILGRAPH_LLM_REPLY_TOKENS") from None
        raise RejectedReply(f"the LLM's reply has no valid `{error.errors()[0]['loc'][0]}`") from None
    reply._cut_off = cut_off
    return reply


def _without_reasoning(text: str) -> str:
    if text.lstrip().startswith(("{", "```")):
        return text
    thought, closed, answer = text.partition("</think>")
    return answer if closed else thought.partition("<think>")[0]


def _json_object(text: str) -> tuple[Any, bool]:
    for start in list(_OBJECT_START.finditer(text))[:_STARTS_TRIED]:
        rest = text[start.start() :]
        try:
            return json.JSONDecoder(strict=False).raw_decode(rest)[0], False
        except (ValueError, RecursionError):
            try:
                return from_json(rest, allow_partial=True), True
            except ValueError:
                continue
    raise RejectedReply("the LLM's reply holds no JSON object")
