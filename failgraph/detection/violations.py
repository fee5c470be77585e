"""A run's violations as signals of failure."""

from typing import NamedTuple

from failgraph.analysis import Analysis
from failgraph.checks import check_behind
from failgraph.graph_schema import ValidationLog


class Signal(NamedTuple):
    check: str
    step: int | None
    title: str
    prior: float
    recovered: bool = False
    proves: bool = False


def signals_in(run: Analysis, log: ValidationLog) -> list[Signal]:
    """Learned and per-run rules are left out: they rest on outcomes, perhaps on this run's own."""
    found = ((one, check_behind(one, log.constraints[one.constraint_id])) for one in log.violations)
    return [
        Signal(check.id, one.step, check.title_of(one), check.prior, one.recovered, one.proves)
        for one, check in found
        if check.source not in ("learned", "run")
    ]
