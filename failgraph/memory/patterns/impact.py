"""Tell from a pattern's counts how much it matters now."""

import math
from collections.abc import Sequence
from typing import NamedTuple

BEYOND_CHANCE = 2.6
"""Standard errors that luck reaches, in a given direction, one time in 200."""
_CARRIED_RUNS = 100
_LUCK = 0.05


class Share(NamedTuple):
    """A pattern's runs, out of all runs of a release or another group."""

    runs: float
    total: int


def excess(one: Share, other: Share) -> float:
    """By how many standard errors the first rate is above the second."""
    if not (one.total and other.total):
        return 0.0
    pooled = (one.runs + other.runs) / (one.total + other.total)
    variance = pooled * (1 - pooled) * (1 / one.total + 1 / other.total)
    return (one.runs / one.total - other.runs / other.total) / math.sqrt(variance) if variance > 0 else 0.0


def current_rate(history: Sequence[Share]) -> float:
    """The rate to expect of the next run, given the releases oldest first.

    The past steadies a small release, where one run more would reorder the list. It is dropped when a
    release plainly differs from it.
    """
    rate, carried = 0.0, 0
    for release in history:
        if abs(excess(release, Share(rate * carried, carried))) > BEYOND_CHANCE:
            carried = 0
        if release.total:
            rate = (release.runs + rate * carried) / (release.total + carried)
            carried = min(_CARRIED_RUNS, carried + release.total)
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
    return math.pow(1 - rate, clean_runs) < _LUCK
