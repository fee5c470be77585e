"""What a server accepts. Every quirk of a model or a server lives here."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from failgraph.llm.replies import Reply, reply_schema
from failgraph.llm.settings import LlmSettings

Format = Literal["bounded_schema", "schema", "json_object", "text"]
Limit = Literal["max_tokens", "max_completion_tokens"]

_NEXT_FORMAT: dict[Format, Format] = {
    "bounded_schema": "schema",
    "schema": "json_object",
    "json_object": "text",
}
_ABOUT_FORMAT = re.compile(r"response.format|schema|json.object|json mode|grammar|guided|structured.output")
_ABOUT_SYSTEM_ROLE = re.compile(r"system (?:role|message|prompt)|support 'system'|roles must alternate")
_ABOUT_CONTEXT = re.compile(
    r"context.(?:length|size|window)|prompt is too long|maximum model length|max_model_len"
)
_CONTEXT_SIZE = re.compile(
    r"(?:context size \(|context length (?:is (?:only )?)?|model length (?:is|of) "
    r"|max_model_len=(?:max_total_tokens=)?)(\d{3,8})"
)


class Prompt(NamedTuple):
    name: str
    instructions: str
    material: str
    shape: type[Reply]


@dataclass(frozen=True)
class Dialect:
    limits: tuple[Limit, ...]
    """The names to try for the reply's limit. The first is sent."""
    temperature: float | None
    format: Format = "bounded_schema"
    system_role: bool = True

    @staticmethod
    def first_guess(settings: LlmSettings) -> "Dialect":
        # OpenAI's newer models refuse `max_tokens`, and some local servers silently ignore its successor.
        if settings.base_url and not settings.api_version:
            return Dialect(("max_tokens", "max_completion_tokens"), settings.temperature)
        return Dialect(("max_completion_tokens", "max_tokens"), settings.temperature)

    def parameters(self, prompt: Prompt, reply_tokens: int) -> dict[str, Any]:
        parameters: dict[str, Any] = dict.fromkeys(self.limits[:1], reply_tokens)
        if self.temperature is not None:
            parameters["temperature"] = self.temperature
        schema = reply_schema(prompt.shape, bounded=self.format != "schema")
        instructions = prompt.instructions
        if self.format in ("bounded_schema", "schema"):
            described = {"name": prompt.name, "strict": True, "schema": schema}
            parameters["response_format"] = {"type": "json_schema", "json_schema": described}
        else:
            instructions += f"\n\nThe reply's JSON Schema: {json.dumps(schema, separators=(',', ':'))}"
        if self.format == "json_object":
            parameters["response_format"] = {"type": "json_object"}
        if self.system_role:
            messages = [("system", instructions), ("user", prompt.material)]
        else:
            messages = [("user", f"{instructions}\n\n{prompt.material}")]
        return parameters | {"messages": [{"role": role, "content": text} for role, text in messages]}

    def without(self, complaint: str) -> "Dialect | None":
        """The dialect that avoids what the server complained of, if there is one."""
        if self.limits and self.limits[0] in complaint:
            return replace(self, limits=self.limits[1:])
        if self.temperature is not None and "temperature" in complaint:
            return replace(self, temperature=None)
        if self.format in _NEXT_FORMAT and _ABOUT_FORMAT.search(complaint):
            return replace(self, format=_NEXT_FORMAT[self.format])
        if self.system_role and _ABOUT_SYSTEM_ROLE.search(complaint):
            return replace(self, system_role=False)
        return None


def is_about_context(complaint: str) -> bool:
    return bool(_ABOUT_CONTEXT.search(complaint))


def stated_context(complaint: str) -> int | None:
    found = _CONTEXT_SIZE.search(complaint)
    return int(found[1]) if found else None
