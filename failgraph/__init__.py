"""Diagnose failed AI-agent runs, remember them in a graph, and catch them coming back.

The names here are the whole public API. They are imported on first use, so that `--help` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from failgraph.fixes.replay import replay
    from failgraph.graph_schema import (
        Category,
        Conflict,
        FailgraphError,
        Forbidden,
        IncompatibleStore,
        InvalidInput,
        NotFound,
        StoreFull,
        TooLarge,
        Unauthorized,
        Unavailable,
    )
    from failgraph.integrations.instrumentation import instrument
    from failgraph.service.local import Failgraph
    from failgraph.service.proving import improve, rerun
    from failgraph.service.remote import Client

__version__ = "0.1.0"
__all__ = [
    "Category", "Client", "Conflict", "Failgraph", "FailgraphError", "Forbidden", "IncompatibleStore",
    "InvalidInput", "NotFound", "StoreFull", "TooLarge", "Unauthorized", "Unavailable",
    "improve", "instrument", "replay", "rerun",
]  # fmt: skip

_HOMES = {
    "instrument": "failgraph.integrations.instrumentation",
    "Failgraph": "failgraph.service.local",
    "Client": "failgraph.service.remote",
    "replay": "failgraph.fixes.replay",
    "improve": "failgraph.service.proving",
    "rerun": "failgraph.service.proving",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'failgraph' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "failgraph.graph_schema")), name)
