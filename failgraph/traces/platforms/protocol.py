"""What a platform is."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple, Protocol, TypeVar

from failgraph.traces.outcomes import Score

T = TypeVar("T")


class Change(NamedTuple):
    trace_id: str
    part: str
    """Which part of the trace, such as its spans or one score."""
    revision: object
    """Any JSON that differs once that part has changed."""


class PulledTrace(NamedTuple):
    trace_id: str
    record: object
    """The trace without its scores, as a file in the platform's format would hold it."""
    scores: list[Score]
    finished: bool
    """Its root has ended."""
    error: str | None = None
    """Why the platform cannot give this one trace. Unless `finished`, the next pull asks again."""


class Platform(Protocol):
    format: str
    """The reader of its records."""
    project: str
    address: str
    """Tells this project on this server from any other."""
    late: timedelta
    """How far behind its cursor a pull looks. Where scores cannot be listed by time, that must be far."""

    def changes(self, since: datetime, until: datetime) -> Iterable[Change]:
        """A cheap listing, without content, of the traces that ran or were scored in that time."""

    def fetch(self, trace_ids: Sequence[str]) -> Iterable[PulledTrace]:
        """Each trace whole, with all its scores, however old they are."""

    def write_back(self, trace_id: str, title: str, text: str) -> None:
        """Attach a diagnosis to the trace, in place of the last one."""

    def close(self) -> None: ...


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
