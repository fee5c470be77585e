"""The parts of a message's content: text, calls and results.

OpenAI, Anthropic, Gemini, Bedrock, LangChain, the Vercel AI SDK and OpenTelemetry name them differently,
and logs mix the names, so all are read in one place.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from failgraph.graph_schema import ToolCall
from failgraph.text import name_words
from failgraph.traces.conversation import (
    ATTACHMENT,
    BOOKKEEPING,
    REASONING,
    UNKNOWN_CALL,
    UNKNOWN_PART,
    tool_call,
)
from failgraph.traces.values import Fields, as_dict, as_text, dig, first, is_true, word_in

_TEXT = {"text", "input_text", "output_text", "refusal", "summary_text"}
_REASONING = {"thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoningcontent"}
_MEDIA = {
    "image", "image_url", "input_image", "audio", "input_audio", "output_audio", "video", "document", "file",
    "input_file", "blob", "uri", "binary", "inline_data", "inlinedata", "file_data", "filedata",
    "computer_screenshot", "audio_url", "video_url", "document_url", "reasoning_file",
}  # fmt: skip
_CALLS = {
    "tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "server_tool_call", "function_call",
    "functioncall", "tooluse",
}  # fmt: skip
_RESULTS = {
    "tool_result", "tool_call_response", "server_tool_call_response", "function_response",
    "functionresponse", "toolresult", "tool_error",
}  # fmt: skip
_ASIDES = {
    "step_start", "source", "source_url", "source_document", "cachepoint", "cache", "compaction",
    "tool_approval_request", "tool_approval_response",
}  # fmt: skip
_CODE = {"executable_code", "executablecode", "code_execution_result", "codeexecutionresult"}
_SIGNATURE = {"thought", "thought_signature", "thoughtSignature"}
_KINDS = {"cachepoint"} | _TEXT | _REASONING | _MEDIA | _CALLS | _RESULTS | _CODE
_ID = ("tool_use_id", "tool_call_id", "toolCallId", "toolUseId", "call_id", "tool_id", "id")
_NAME = ("name", "tool_name", "toolName", "function_name")
_ARGUMENTS = ("arguments", "args", "input", "parameters", "tool_kwargs")
_CONTENT = ("content", "response", "result", "output")
_DENIED = "The user denied the call."
# Words in the name of a field that describes a message or a call, and holds none of what was said.
_DESCRIBES = {
    "role", "type", "kind", "id", "ids", "uuid", "name", "agent", "author", "source", "sender", "requestor",
    "model", "time", "timestamp", "at", "usage", "tokens", "metrics", "metadata", "reason", "reasoning",
    "thinking", "thought", "thoughts", "signature", "stop", "status", "state", "error", "kwargs", "raw",
    "extra", "provider", "cache", "annotations", "phase",
}  # fmt: skip


class Result(NamedTuple):
    content: str
    call_id: object
    name: object
    failed: bool


Part = str | ToolCall | Result


def holds_unread(fields: Fields, *read: str) -> bool:
    """Whether a record that seems empty has content under a name that is not among those `read`."""
    return any(
        _DESCRIBES.isdisjoint(name_words(key))
        for key, value in fields.items()
        if value and isinstance(value, (str, list, dict)) and key not in read
    )


def read_call(fields: Fields, dropped: Counter[str] | None = None) -> ToolCall:
    inner = as_dict(first(fields, "function", "custom")) or fields
    name = first(inner, *_NAME) or fields.get("function")
    if "input" in inner and word_in(fields, "type").startswith("custom"):
        return tool_call(first(fields, *_ID), name, {"input": inner["input"]})  # free text by design
    is_named = name or not inner.keys().isdisjoint(_NAME)
    lacks_arguments = inner.keys().isdisjoint(_ARGUMENTS) and holds_unread(inner, "function")
    if dropped is not None and (lacks_arguments or not is_named):
        dropped[UNKNOWN_CALL] += 1
    return tool_call(first(fields, *_ID), name, first(inner, *_ARGUMENTS))


def reports_failure(fields: Fields) -> bool:
    flagged = is_true(first(fields, "is_error", "isError")) or bool(fields.get("error"))
    return flagged or word_in(fields, "status") in ("error", "failed")


def read_parts(content: object, dropped: Counter[str]) -> Iterator[Part]:
    for part in content if isinstance(content, list) else [content]:
        kind, fields = _kind(as_dict(part))
        if kind in _REASONING or dig(part, "thought") is True:
            dropped[REASONING] += 1
        elif kind in _ASIDES or kind.startswith("data_"):
            dropped[BOOKKEEPING] += 1
        elif "state" in fields and kind.startswith(("tool_", "dynamic_tool")):
            yield from _invocation(fields, dropped)
        elif kind in _TEXT:
            yield _text(fields, dropped)
        elif kind in _CALLS:
            yield read_call(fields, dropped)
        elif kind in _RESULTS or kind.endswith("_tool_result"):
            yield _result(fields, dropped)
        elif kind in _CODE:
            yield _code(fields)
        elif cited := kind in ("citable", "citation") and first(fields, "content", "cited_content"):
            yield from read_parts(cited, dropped)
        elif kind in _MEDIA:
            dropped[ATTACHMENT] += 1
            yield "[image]" if "image" in kind else "[attachment]"
        elif kind and isinstance(content, list):
            dropped[UNKNOWN_PART] += 1
        else:
            yield as_text(part)


def text_of(content: object, dropped: Counter[str] | None = None) -> str:
    parts = read_parts(content, Counter() if dropped is None else dropped)
    return "\n".join(part for part in parts if isinstance(part, str) and part)


def result_text(content: Any, dropped: Counter[str]) -> str:
    """A result is either content parts or the tool's own data, which is kept whole as JSON."""
    if isinstance(content, dict) and content.keys() == {"type", "value"}:
        content = content["value"]
    parts = content if isinstance(content, list) else [content]
    if not parts or not any(map(_is_content_part, parts)):
        return as_text(content)
    texts = (text_of([part], dropped) if _is_content_part(part) else as_text(part) for part in parts)
    return "\n".join(filter(None, texts))


def _is_content_part(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    if "block_type" in part:
        return True
    if "type" not in part:
        return len(part) == 1 and ("text" in part or "image" in part)
    kind = word_in(part, "type")
    if kind in _MEDIA:
        return first(part, "source", "data", "image_url", "file_data", "base64") is not None
    return kind in _TEXT and part.keys() <= {"type", "text", "content", "annotations", "cache_control", "id"}


def _kind(part: Fields) -> tuple[str, Fields]:
    """Gemini and Bedrock name a part by its key, the others by its `type`."""
    if kind := word_in(part, "type", "block_type").replace("-", "_"):
        return kind, as_dict(part.get("toolInvocation")) or part
    for key, value in part.items():
        if value is not None and key.lower() in _KINDS:
            return key.lower(), as_dict(value) or part
    stated = {key for key, value in part.items() if value is not None}
    return "reasoning" if stated - {"thought"} and stated <= _SIGNATURE else "", part


def _text(fields: Fields, dropped: Counter[str]) -> str:
    text = first(fields, "text", "content", "refusal", "value")
    if text is None and holds_unread(fields):
        dropped[UNKNOWN_PART] += 1
    return as_text(as_dict(text).get("value", text))


def _code(fields: Fields) -> Part:
    """Gemini runs the code that it writes. That is no call of a declared tool."""
    if "code" in fields:
        return f"```\n{as_text(fields['code'])}\n```"
    failed = word_in(fields, "outcome") not in ("", "outcome_ok")
    return Result(as_text(fields.get("output")), None, "code_execution", failed)


def _invocation(fields: Fields, dropped: Counter[str]) -> Iterator[Part]:
    """In the Vercel AI SDK's UI messages, one part is a call and what came of it. Its type names the tool."""
    name = first(fields, "toolName") or as_text(fields.get("type")).removeprefix("tool-")
    call = tool_call(fields.get("toolCallId"), name, first(fields, "input", "args", "rawInput"))
    yield call
    state = word_in(fields, "state")
    if state == "result" or state.startswith("output-"):
        output = _DENIED if state == "output-denied" else first(fields, "errorText", *_CONTENT)
        yield Result(result_text(output, dropped), call.id, name, state in ("output-error", "output-denied"))


def _result(fields: Fields, dropped: Counter[str]) -> Result:
    content = first(fields, *_CONTENT, "error")
    if content is None and holds_unread(fields):
        dropped[UNKNOWN_PART] += 1
    if isinstance(content, list) and len(content) == 1 and as_dict(content[0]).keys() == {"json"}:
        content = content[0]["json"]
    kind = as_text(dig(content, "type"))
    failed = reports_failure(fields) or kind.endswith(("_error", "-denied")) or kind.startswith("error-")
    return Result(result_text(content, dropped), first(fields, *_ID), first(fields, *_NAME), failed)
