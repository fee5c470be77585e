"""Where each convention keeps the facts of a span.

The conventions are OpenTelemetry GenAI in its current and older forms, OpenInference, OpenLLMetry, and the
attributes of Google ADK, Logfire, Langfuse and the Vercel AI SDK.
"""

import re
from typing import Any, Literal

from failgraph.traces.spans.span import Span
from failgraph.traces.values import Fields, as_text, first, name_in, unpacked, word_in

Kind = Literal["llm", "tool", "agent", "other"]

KIND = "openinference.span.kind"
LANGFUSE_KIND = "langfuse.observation.type"
INPUT = ("input.value", "langfuse.observation.input", "traceloop.entity.input")
OUTPUT = ("output.value", "langfuse.observation.output", "traceloop.entity.output")
TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
ARGUMENTS = (
    "gen_ai.tool.call.arguments", "gen_ai.tool.args", "genai.tool.args", "gen_ai.tool.input",
    "tool_arguments", "gcp.vertex.agent.tool_call_args", "ai.toolCall.args", "ai.toolCall.input", *INPUT,
)  # fmt: skip
RESULT = (
    "gen_ai.tool.call.result", "gen_ai.tool.output", "gen_ai.output", "genai.output", "tool_response",
    "gcp.vertex.agent.tool_response", "ai.toolCall.result", "ai.toolCall.output", *OUTPUT,
)  # fmt: skip
MODEL = ("gen_ai.request.model", "llm.model_name", "gen_ai.response.model", "ai.model.id")
INSTRUCTIONS = ("gen_ai.system_instructions", "system_prompt", "gen_ai.request.instructions")
HIDDEN = ("", "__REDACTED__", "<elided>")
"""What stands for content that is not recorded."""
SESSION = (
    "failgraph.session", "session.id", "gen_ai.conversation.id", "langfuse.session.id",
    "traceloop.association.properties.session_id", "ai.telemetry.metadata.sessionId",
    "gcp.vertex.agent.session_id", "langsmith.trace.session_id",
)  # fmt: skip
USER = (
    "failgraph.user", "user.id", "enduser.id", "enduser.pseudo.id", "langfuse.user.id", "gen_ai.user.id",
    "traceloop.association.properties.user_id", "ai.telemetry.metadata.userId", "langsmith.metadata.user_id",
    "gen_ai.request.user", "llm.user",
)  # fmt: skip
ENVIRONMENT = (
    "failgraph.environment", "deployment.environment.name", "deployment.environment", "langfuse.environment",
)  # fmt: skip

_AGENT_NAME = ("gen_ai.agent.name", "agent.name", "agent_name")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(
        ["llm", "chat", "completion", "text_completion", "generate_content", "generation", "call_llm"], "llm"
    ),
    **dict.fromkeys(["tool", "execute_tool"], "tool"),
    **dict.fromkeys(["agent", "invoke_agent", "invoke_workflow", "workflow"], "agent"),
}
_DECLARED_KIND = (
    KIND, "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind", LANGFUSE_KIND,
)  # fmt: skip
_NAMESPACES = (
    "openinference", "llm", "input", "output", "tool", "gen_ai", "service", "failgraph", "session", "user",
    "deployment", "error", "pydantic_ai", "ai", "gcp", "langfuse", "traceloop",
)  # fmt: skip
_LONGEST_PATH = 12
_MESSAGE_PREFIXES = ("llm.input_messages.", "llm.output_messages.", "gen_ai.prompt.", "gen_ai.completion.")
# LangGraph raises these to pause for a person or to hand over, and tracers record them as errors.
_CONTROL_FLOW = re.compile(
    r"(?:langgraph\.errors\.)?(?:GraphInterrupt|NodeInterrupt|ParentCommand)\b|[(\[]Interrupt\("
)


def kind_of(span: Span) -> Kind:
    if declared := [word for key in _DECLARED_KIND if (word := word_in(span.attributes, key))]:
        return next((_KINDS[word] for word in declared if word in _KINDS), "other")
    if first(span.attributes, *TOOL_NAME[:3]):
        return "tool"
    if first(span.attributes, *MODEL, "gen_ai.prompt.0.role", "gen_ai.input.messages", "request_data"):
        return "other" if "embed" in span.name.lower() else "llm"
    if span.truncated and any(key.startswith(_MESSAGE_PREFIXES) for key in span.attributes):
        return "llm"
    return "agent" if first(span.attributes, *_AGENT_NAME) else "other"


def agent_name(span: Span, kind: Kind) -> str | None:
    name = name_in(span.attributes, *_AGENT_NAME)
    if name or kind != "agent":
        return name
    return name_in(span.attributes, "graph.node.id", "traceloop.entity.name")


def error_of(span: Span) -> str | None:
    """What went wrong, if the span failed. An exception that was recorded and handled is no failure."""
    kind = name_in(span.attributes, "error.type")
    if (span.error is None and not kind) or was_interrupted(span):
        return None
    exception = _exception(span)
    recorded = ": ".join(
        as_text(part) for key in ("type", "message") if (part := exception.get(f"exception.{key}"))
    )
    return span.error or recorded or kind or "The span ended with an error."


def was_interrupted(span: Span) -> bool:
    said = (span.error, span.attributes.get("error.type"), _exception(span).get("exception.type"))
    return any(_CONTROL_FLOW.match(as_text(text)) for text in said)


def _exception(span: Span) -> Fields:
    return next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})


def nested(attributes: Fields, prefix: str) -> Any:
    """The value that was flattened into keys such as `prefix.0.message.role`, or is held whole."""
    start = f"{prefix}."
    flat = {key.removeprefix(start): value for key, value in attributes.items() if key.startswith(start)}
    return unflattened(flat) if flat else unpacked(attributes.get(prefix))


def unflattened(flat: Fields, depth: int = 0) -> Any:
    branches: dict[str, Fields] = {}
    tree: Fields = {}
    for key, value in flat.items():
        name, dot, rest = key.partition(".")
        if dot and depth < _LONGEST_PATH:
            branches.setdefault(name, {})[rest] = value
        else:
            tree[key] = value
    tree |= {name: unflattened(branch, depth + 1) for name, branch in branches.items()}
    if numbered := [key for key in tree if key.isdecimal()]:
        return [tree[key] for key in sorted(numbered, key=lambda key: (len(key), key))]
    return tree


def flattened(tree: Fields, prefix: str = "") -> Fields:
    """Attributes that a viewer has nested, under their dotted names again."""
    flat: Fields = {}
    for key, value in tree.items():
        if isinstance(value, dict) and "." not in key and (prefix or key in _NAMESPACES) and key != "value":
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
