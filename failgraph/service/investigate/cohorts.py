"""Tell under which conditions an agent's runs fail."""

from collections import OrderedDict
from collections.abc import Sequence
from threading import Lock

from failgraph.graph_schema import NotFound, Record
from failgraph.memory.catalog import require_agent
from failgraph.memory.order import release_order
from failgraph.memory.patterns.cohorts import (
    SAMPLE,
    Cohort,
    Condition,
    conditions_of,
    find_cohorts,
    sample_runs,
)
from failgraph.memory.patterns.unexplained import GROUPED, UnexplainedGroup, group_unexplained
from failgraph.memory.transcripts import load_runs
from failgraph.service.ingest.checking import Checker
from failgraph.service.runtime import Runtime
from failgraph.storage.models import RunNode

_RUNS_AT_ONCE = 50
_RUNS_KEPT = 12 * SAMPLE

_kept: OrderedDict[object, frozenset[Condition]] = OrderedDict()
_keeping = Lock()


class CohortReport(Record):
    agent: str
    runs: int
    """The latest runs with a known outcome. Inferred failures would only mirror the detector."""
    failed: int
    runs_read: int
    """When it is below `runs`, the cohorts' counts are estimates."""
    cohorts: list[Cohort]
    """The strongest first. Each is an association, and may be a symptom."""
    unexplained: list[UnexplainedGroup]
    """The latest failures that are in no pattern, the largest group first."""


def report_cohorts(runtime: Runtime, team: str, agent: str, release: str | None) -> CohortReport:
    where = {"release": release} if release else {}
    with runtime.store.read() as tx:
        require_agent(tx, team, agent)
        if release and release not in release_order(tx, team, agent):
            raise NotFound(f"agent {agent!r} has no release named {release!r}")
        sample = sample_runs(tx, team, agent, release)
        unexplained = tx.find(
            RunNode,
            team=team,
            agent=agent,
            unexplained=True,
            order_by="received_at",
            descending=True,
            limit=GROUPED,
            offset=0,
            **where,
        )
        groups = group_unexplained(tx, unexplained)
    cohorts = find_cohorts(sample, _conditions(runtime, team, sample.nodes))
    return CohortReport(
        agent=agent,
        runs=sample.failed + sample.passed,
        failed=sample.failed,
        runs_read=len(sample.nodes),
        cohorts=[*cohorts.values()],
        unexplained=groups,
    )


def _conditions(runtime: Runtime, team: str, nodes: Sequence[RunNode]) -> dict[str, frozenset[Condition]]:
    """Reading the transcripts is nearly all of the cost, so a process does it once for each run."""
    keys = {node.id: (node.id, node.version, node.received_at) for node in nodes}
    with _keeping:
        found = {run_id: _kept.pop(key) for run_id, key in keys.items() if key in _kept}
    missing, checker = [run_id for run_id in keys if run_id not in found], Checker(runtime, team)
    for start in range(0, len(missing), _RUNS_AT_ONCE):
        with runtime.store.read() as tx:
            runs = load_runs(tx, missing[start : start + _RUNS_AT_ONCE])
        found |= {run_id: conditions_of(checker.analyse(run)) for run_id, run in runs.items()}
    with _keeping:
        _kept.update((keys[run_id], conditions) for run_id, conditions in found.items())
        while len(_kept) > _RUNS_KEPT:
            _kept.popitem(last=False)
    return found
