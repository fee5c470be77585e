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
    "failgraph": "failgraph.traces.export:DumpedRunReader",
    "mlflow": "failgraph.traces.readers.mlflow:MlflowReader",
    "otlp": "failgraph.traces.readers.span_files:OtlpReader",
    "jaeger": "failgraph.traces.readers.span_files:JaegerReader",
    "langfuse": "failgraph.traces.readers.langfuse:LangfuseReader",
    "langsmith": "failgraph.traces.readers.langsmith:LangSmithReader",
    "braintrust": "failgraph.traces.readers.braintrust:BraintrustReader",
    "spans": "failgraph.traces.readers.span_files:FlatSpanReader",
    "inspect": "failgraph.traces.readers.inspect_ai:InspectReader",
    "openhands": "failgraph.traces.readers.openhands:OpenHandsReader",
    "swe-agent": "failgraph.traces.readers.swe_agent:SweAgentReader",
    "codex": "failgraph.traces.readers.codex:CodexReader",
    "gemini-cli": "failgraph.traces.readers.gemini_cli:GeminiCliReader",
    "adk": "failgraph.traces.readers.adk:AdkReader",
    "claude-code": "failgraph.traces.readers.claude_code:ClaudeCodeReader",
    "atif": "failgraph.traces.readers.atif:AtifReader",
    "agentrx": "failgraph.traces.readers.agentrx:AgentRxReader",
    "tau-bench": "failgraph.traces.readers.tau_bench:TauBenchReader",
    "tau2-bench": "failgraph.traces.readers.tau_bench:Tau2BenchReader",
    "mini-swe-agent": "failgraph.traces.readers.swe_agent:MiniSweAgentReader",
    "cline": "failgraph.traces.readers.cline:ClineReader",
    "native": "failgraph.traces.readers.message_lists:MessageListReader",
}
_ALIASES = {
    **dict.fromkeys(["openai-chat", "openai-responses", "anthropic", "langchain", "pydantic-ai"], "native"),
    **dict.fromkeys(["autogen", "llamaindex", "sharegpt", "vercel-ai"], "native"),
    "tempo": "otlp",
}


@cache
def _built_in(name: str) -> Reader:
    reader: Reader = resolve_name(_BUILT_IN[name])()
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
