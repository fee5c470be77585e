"""The readers by format name, in the order in which they are tried."""

import logging
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name

from failgraph.graph_schema import InvalidInput
from failgraph.traces.readers.protocol import Reader

ENTRY_POINT_GROUP = "failgraph.readers"

_log = logging.getLogger(__name__)

# The loosest shape comes last. They are imported when first used, since most commands read no trace.
_BUILT_IN = {
    "failgraph": "export:DumpedRunReader",
    "mlflow": "readers.mlflow:MlflowReader",
    "otlp": "readers.span_files:OtlpReader",
    "jaeger": "readers.span_files:JaegerReader",
    "langfuse": "readers.langfuse:LangfuseReader",
    "langsmith": "readers.langsmith:LangSmithReader",
    "braintrust": "readers.braintrust:BraintrustReader",
    "spans": "readers.span_files:FlatSpanReader",
    "inspect": "readers.inspect_ai:InspectReader",
    "openhands": "readers.openhands:OpenHandsReader",
    "swe-agent": "readers.swe_agent:SweAgentReader",
    "codex": "readers.codex:CodexReader",
    "gemini-cli": "readers.gemini_cli:GeminiCliReader",
    "adk": "readers.adk:AdkReader",
    "claude-code": "readers.claude_code:ClaudeCodeReader",
    "atif": "readers.atif:AtifReader",
    "agentrx": "readers.agentrx:AgentRxReader",
    "tau-bench": "readers.tau_bench:TauBenchReader",
    "tau2-bench": "readers.tau_bench:Tau2BenchReader",
    "mini-swe-agent": "readers.swe_agent:MiniSweAgentReader",
    "cline": "readers.cline:ClineReader",
    "native": "readers.message_lists:MessageListReader",
}
_ALIASES = {
    **dict.fromkeys(["openai-chat", "openai-responses", "anthropic", "langchain", "pydantic-ai"], "native"),
    **dict.fromkeys(["autogen", "llamaindex", "sharegpt", "vercel-ai"], "native"),
    "tempo": "otlp",
}


@cache
def _built_in(name: str) -> Reader:
    reader: Reader = resolve_name(f"failgraph.traces.{_BUILT_IN[name]}")()
    return reader


@cache
def installed_readers() -> dict[str, Reader]:
    """Other packages' readers. One that cannot be loaded must not stop the formats that work."""
    readers = {}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            readers[entry.name] = entry.load()()
        except (ImportError, AttributeError) as error:
            _log.warning("The trace reader %r cannot be loaded: %s", entry.name, error)
    return readers


def format_names() -> list[str]:
    return sorted({*_BUILT_IN, *_ALIASES, *installed_readers()})


def readers_for(format_name: str | None) -> dict[str, Reader]:
    """All readers, or only the named one. Other packages' come first, so that they can refine ours."""
    installed = installed_readers()
    readers = installed | {name: _built_in(name) for name in _BUILT_IN if name not in installed}
    if format_name is None:
        return readers
    name = format_name if format_name in readers else format_name.strip().lower().replace("_", "-")
    if reader := readers.get(name) or readers.get(_ALIASES.get(name, "")):
        return {name: reader}
    raise InvalidInput(f"unknown format {format_name!r}; the formats are {', '.join(format_names())}")
