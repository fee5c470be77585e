"""A run in, and one immutable value out. Checks, judges, signatures and pages read that value."""

from importlib import import_module

from failgraph.analysis.calls import Call
from failgraph.analysis.claims import Claim
from failgraph.analysis.delegation import speaker
from failgraph.analysis.errors import Error, mask_error
from failgraph.analysis.run import Analysis, analyse
from failgraph.analysis.values import is_reference, words_of
from failgraph.analysis.wording import says


def __getattr__(name: str) -> object:
    """Users' own checks import `Signal` from here, though it stands a layer above."""
    if name != "Signal":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("failgraph.checks").Signal
