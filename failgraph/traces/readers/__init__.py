"""One reader for each family of files. Another package adds one in the `failgraph.readers` entry points."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from failgraph.graph_schema import Rejection, Run


class LoggedCall(NamedTuple):
    """A run that is one call of a model. A later call whose prompt repeats it is joined to it."""

    run: Run


Joined = Run | LoggedCall | Rejection | None


class RunPart(NamedTuple):
    """A part of a run that is spread over many records, such as a span or a line of a transcript."""

    key: str
    """Names the run within its file."""
    value: Any
    """Anything that can be pickled."""
    join: Callable[[list[Any]], Joined]
    """Is given the values of all parts with this key, in file order. None means that they are no run."""
    across_files: bool = False
    """The key names the run in all files that are read together."""
    opens: bool = False
    """It heads a transcript. The file's later records are parts of that, until another such part."""


Found = Run | LoggedCall | Rejection | RunPart


Reader = Callable[[Any], Iterable[Found] | None]
"""Gives what a record holds, or None if it is not in this reader's format.

A record is a whole file, a line, a row or an item of an array. `InvalidInput` is raised for one that is in
this format but cannot be used.
"""
