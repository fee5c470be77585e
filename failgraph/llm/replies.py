"""The shape of a reply: the schema that asks for it, and a forgiving way to read it."""

import json
import re
from typing import Any, TypeVar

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
    def _clip(cls, fields: Any) -> Any:
        """Not every server enforces the bounds, and a wordy answer is still an answer."""
        if not isinstance(fields, dict):
            return fields
        clipped = {name: value for name, value in fields.items() if value is not None}
        for name, field in cls.model_fields.items():
            for bound in field.metadata:
                if hasattr(bound, "max_length") and isinstance(clipped.get(name), str | list):
                    clipped[name] = clipped[name][: bound.max_length]
        return clipped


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
