"""Tell from a pattern's counts by release how much it matters now."""

from collections.abc import Sequence
from typing import NamedTuple

CARRIED_RUNS = 20
"""What earlier releases showed counts as this many runs, so a release with a few runs cannot erase it."""
_CHANCE = 0.05


class Share(NamedTuple):
    """A pattern's runs in one release, out of the runs that are diagnosed."""

    runs: int
    total: int


def current_rate(history: Sequence[Share]) -> float:
    """The rate to expect of the next run, given the releases oldest first."""
    rate, carried = 0.0, 0
    for runs, total in history:
        if total:
            rate = (runs + carried * rate) / (total + carried)
            carried = min(CARRIED_RUNS, carried + total)
    return rate


def is_gone(history: Sequence[Share]) -> bool:
    """Whether the releases since it was last seen have had too many runs for that to be luck."""
    seen = [place for place, share in enumerate(history) if share.runs]
    if not seen:
        return True
    while_present = history[seen[0] : seen[-1] + 1]
    # One more run that passed, or a rate of 100% would let a single clean run settle it.
    rate = sum(share.runs for share in while_present) / (sum(share.total for share in while_present) + 1)
    clean_runs = sum(share.total for share in history[seen[-1] + 1 :])
    return (1 - rate) ** clean_runs < _CHANCE
