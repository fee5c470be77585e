"""The readers by format name, in the order in which they are tried."""

import logging
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name

from failgraph.graph_schema import InvalidInput
from failgraph.traces.readers import Reader

ENTRY_POINT_GROUP = "failgraph.readers"

_log = logging.getLogger(__name__)

# The loosest shape comes last. They are imported when first used, since most commands read no trace.
_BUILT_IN = {
    "failgraph": "failgraph.traces.export:read_dumped",
    "mlflow": "failgraph.traces.readers.mlflow:read",
    "otlp": "failgraph.traces.readers.span_files:read_otlp",
    "jaeger": "failgraph.traces.readers.span_files:read_jaeger",
    "langfuse": "failgraph.traces.readers.langfuse:read",
    "langsmith": "failgraph.traces.readers.langsmith:read",
    "braintrust": "failgraph.traces.readers.braintrust:read",
    "spans": "failgraph.traces.readers.span_files:read_flat",
    "inspect": "failgraph.traces.readers.inspect_ai:read",
    "openhands": "failgraph.traces.readers.openhands:read",
    "swe-agent": "failgraph.traces.readers.swe_agent:read",
    "codex": "failgraph.traces.readers.codex:read",
    "gemini-cli": "failgraph.traces.readers.gemini_cli:read",
    "adk": "failgraph.traces.readers.adk:read",
    "claude-code": "failgraph.traces.readers.claude_code:read",
    "atif": "failgraph.traces.readers.atif:read",
    "agentrx": "failgraph.traces.readers.agentrx:read",
    "tau-bench": "failgraph.traces.readers.tau_bench:read",
    "tau2-bench": "failgraph.traces.readers.tau_bench:read_tau2",
    "mini-swe-agent": "failgraph.traces.readers.swe_agent:read_mini",
    "cline": "failgraph.traces.readers.cline:read",
    "native": "failgraph.traces.readers.message_lists:read",
}
_ALIASES = {
    **dict.fromkeys(["openai-chat", "openai-responses", "anthropic", "langchain", "pydantic-ai"], "native"),
    **dict.fromkeys(["autogen", "llamaindex", "sharegpt", "vercel-ai"], "native"),
    "tempo": "otlp",
}


@cache
def installed_readers() -> dict[str, Reader]:
    """Other packages' readers. One that cannot be loaded must not stop the formats that work."""
    readers = {}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            readers[entry.name] = entry.load()().read
        except (ImportError, AttributeError) as error:
            _log.warning("The trace reader %r cannot be loaded: %s", entry.name, error)
    return readers


@cache
def _built_in() -> dict[str, Reader]:
    return {name: resolve_name(path) for name, path in _BUILT_IN.items()}


def format_names() -> list[str]:
    return sorted({*_BUILT_IN, *_ALIASES, *installed_readers()})


def readers_for(format_name: str | None) -> dict[str, Reader]:
    """All readers, or only the named one. Other packages' come first, so that they can refine ours."""
    installed = installed_readers()
    readers = installed | {name: read for name, read in _built_in().items() if name not in installed}
    if format_name is None:
        return readers
    name = format_name if format_name in readers else format_name.strip().lower().replace("_", "-")
    if reader := readers.get(name) or readers.get(_ALIASES.get(name, "")):
        return {name: reader}
    raise InvalidInput(f"unknown format {format_name!r}; the formats are {', '.join(format_names())}")
