"""Find the conditions under which an agent's runs fail far more often."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from failgraph.analysis import Analysis
from failgraph.graph_schema import NotFound, Record
from failgraph.memory.agents import require_agent
from failgraph.memory.facts import result_facts
from failgraph.memory.patterns.unexplained import GROUPED, UnexplainedGroup, group_unexplained
from failgraph.memory.transcripts import load_runs
from failgraph.service.ingest.checking import Checker
from failgraph.service.runtime import Runtime
from failgraph.statistics import Share, fisher
from failgraph.storage import Reader, VersionedCache
from failgraph.storage.models import Release, RunNode
from failgraph.storage.selection import Selection, shipped
from failgraph.text import content_words

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Flags = NDArray[np.bool_]
    Numbers = NDArray[np.float64]

ConditionKind = Literal["tag", "model", "environment", "domain", "request", "result", "tool", "no_tool"]

WINDOW = 1500
"""The latest failed runs that are considered, and as many passed ones."""
SAMPLE = 300
"""Those of each that are read."""
FALSE_DISCOVERIES = 0.05

_KINDS: dict[ConditionKind, str] = {
    "tag": "the tag {name} is {value}",
    "model": "the model is {value}",
    "environment": "the environment is {value}",
    "domain": "the domain is {value}",
    "request": 'the request says "{value}"',
    "result": "a result has {name} = {value}",
    "tool": "it calls {value}",
    "no_tool": "it never calls {value}",
}
"""Of two conditions that fit equally well, the earlier kind is the easier to act on."""
_FEWEST_RUNS = 5
_LEAST_ODDS_RATIO = 3
_SAME_RUNS = 0.7
_MOST_COHORTS = 8
_MOST_ALIKE = 4
_EXAMPLES = 5
_RUNS_AT_ONCE = 50


class Condition(NamedTuple):
    kind: ConditionKind
    name: str
    value: str

    def __str__(self) -> str:
        return _KINDS[self.kind].format(name=self.name, value=self.value)


class Cohort(Record):
    condition: str
    """Such as `the request says "abroad"`."""
    kind: ConditionKind
    runs: int
    failed: int
    rate: float
    other_runs: int
    other_failed: int
    other_rate: float
    q_value: float
    """The share of false discoveries to expect among the conditions that stand out this much."""
    also: list[str]
    """Other conditions that hold for much the same runs. The data cannot tell which of them matters."""
    example_run_ids: list[str]


@dataclass(frozen=True)
class Sample:
    """Runs with a known outcome. How many of the window each stands for depends on its outcome."""

    nodes: list[RunNode]
    failed: int
    passed: int


def conditions_of(analysis: Analysis) -> frozenset[Condition]:
    run, request = analysis.run, analysis.request
    facts: dict[ConditionKind, str | None] = {
        "model": run.model,
        "environment": run.environment,
        "domain": run.domain,
    }
    return frozenset(
        [
            *(Condition(kind, "", value) for kind, value in facts.items() if value),
            *(Condition("tag", name, value) for name, value in run.tags.items()),
            *(Condition("request", "", word) for word in content_words(request.content if request else "")),
            *(Condition("tool", "", call.name) for call in analysis.calls),
            *(Condition("result", name, value) for name, value in result_facts(analysis)),
        ]
    )


def sample_runs(tx: Reader, selection: Selection) -> Sample:
    failed, passed = (
        _latest(tx, selection, limit=WINDOW, outcome=outcome) for outcome in ("failure", "success")
    )
    # Both must cover the same time, or whatever is new would go with the commoner outcome.
    if starts := [nodes[-1].received_at for nodes in (failed, passed) if len(nodes) == WINDOW]:
        start = max(starts)
        failed, passed = ([node for node in nodes if node.received_at >= start] for nodes in (failed, passed))
    # Ids are digests, so the lowest are a random sample that changes little from one day to the next.
    chosen = [node for nodes in (failed, passed) for node in sorted(nodes, key=lambda node: node.id)[:SAMPLE]]
    return Sample(chosen, len(failed), len(passed))


def find_cohorts(sample: Sample, conditions: Mapping[str, frozenset[Condition]]) -> dict[Condition, Cohort]:
    """The strongest first. `conditions` are by run id."""
    import numpy as np

    nodes = [node for node in sample.nodes if node.id in conditions]
    failed = np.array([node.outcome == "failure" for node in nodes])
    rows: dict[Condition, list[int]] = defaultdict(list)
    for row, node in enumerate(nodes):
        for condition in conditions[node.id]:
            rows[condition].append(row)
    for tool in [condition for condition in rows if condition.kind == "tool"]:
        rows[tool._replace(kind="no_tool")] = sorted(set(range(len(nodes))).difference(rows[tool]))
    tested = [one for one in rows if _FEWEST_RUNS <= len(rows[one]) <= len(nodes) - _FEWEST_RUNS]
    if not tested or failed.all() or not failed.any():
        return {}
    tested.sort(key=lambda condition: ([*_KINDS].index(condition.kind), condition))
    holds = np.zeros((len(tested), len(nodes)), dtype=bool)
    for place, condition in enumerate(tested):
        holds[place, rows[condition]] = True

    weights = np.array(_independence(nodes))
    p_values, q_values = _test(holds, failed, weights)
    stands_for = np.where(failed, sample.failed / failed.sum(), sample.passed / (~failed).sum())
    discoveries = [i for i in np.argsort(p_values, kind="stable") if q_values[i] <= FALSE_DISCOVERIES]
    threshold = FALSE_DISCOVERIES * len(discoveries) / len(tested)
    cohorts: dict[Condition, Cohort] = {}
    shown: list[int] = []
    for place in discoveries:
        inside = holds[place]
        shared = [(inside & holds[i]).sum() / (inside | holds[i]).sum() for i in shown]
        if max(shared, default=0) >= _SAME_RUNS:
            alike = cohorts[tested[shown[shared.index(max(shared))]]].also
            if len(alike) < _MOST_ALIKE:
                alike.append(str(tested[place]))
            continue
        # It must also stand out among the runs that no stronger cohort accounts for.
        rest = weights * ~holds[shown].any(axis=0)
        if len(shown) == _MOST_COHORTS or _test(inside[None], failed, rest)[0][0] > threshold:
            continue
        runs, others = (round(stands_for[side].sum()) for side in (inside, ~inside))
        failures, other_failures = (round(stands_for[side & failed].sum()) for side in (inside, ~inside))
        if failures * (others - other_failures) < _LEAST_ODDS_RATIO * other_failures * (runs - failures):
            continue
        shown.append(place)
        cohorts[tested[place]] = Cohort(
            condition=str(tested[place]),
            kind=tested[place].kind,
            runs=runs,
            failed=failures,
            rate=failures / runs,
            other_runs=others,
            other_failed=other_failures,
            other_rate=other_failures / others,
            q_value=float(q_values[place]),
            also=[],
            example_run_ids=[nodes[row].id for row in np.flatnonzero(inside & failed)[:_EXAMPLES]],
        )
    return cohorts


def _independence(nodes: Sequence[RunNode]) -> list[float]:
    """How much of a fresh observation each run is. Trials of one task tend to share their outcome."""
    outcomes = defaultdict(list)
    for node in nodes:
        outcomes[node.task or node.id].append(node.outcome == "failure")
    rate = sum(map(sum, outcomes.values())) / len(nodes)
    pairs = sum(len(trials) * (len(trials) - 1) for trials in outcomes.values())
    agreement = sum(
        sum(one - rate for one in trials) ** 2 - sum((one - rate) ** 2 for one in trials)
        for trials in outcomes.values()
    )
    correlation = min(1.0, max(0.0, agreement / (pairs * rate * (1 - rate)))) if pairs else 0.0
    return [1 / (1 + correlation * (len(outcomes[node.task or node.id]) - 1)) for node in nodes]


def _test(holds: Flags, failed: Flags, weights: Numbers) -> tuple[Numbers, Numbers]:
    """For each row, Fisher's one-sided p-value, and that value as Benjamini and Hochberg adjust it."""
    import numpy as np
    from scipy.stats import false_discovery_control

    outside, inside = (map(Share, side @ (weights * failed), side @ weights) for side in (~holds, holds))
    p_values = np.array([*map(fisher, outside, inside)]).clip(0, 1)
    return p_values, false_discovery_control(p_values)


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


def report_cohorts(runtime: Runtime, agent: str, selection: Selection) -> CohortReport:
    team, release = selection.team, selection.filters.get("release")
    with runtime.store.read() as tx:
        require_agent(tx, team, agent)
        if release and not tx.get(Release, Release.id_for(team, agent, release)):
            raise NotFound(f"agent {agent!r} has no release named {release!r}")
        sample = sample_runs(tx, selection)
        groups = group_unexplained(tx, _latest(tx, selection, limit=GROUPED, unexplained=True))
    cohorts = find_cohorts(sample, _conditions(runtime, team, sample.nodes))
    return CohortReport(
        agent=agent,
        runs=sample.failed + sample.passed,
        failed=sample.failed,
        runs_read=len(sample.nodes),
        cohorts=[*cohorts.values()],
        unexplained=groups,
    )


_kept = VersionedCache[frozenset[Condition]](12 * SAMPLE)


def _latest(tx: Reader, selection: Selection, limit: int, **where: Any) -> list[RunNode]:
    released = shipped(selection.team, selection.filters.get("release"))
    return tx.latest_runs(selection.where(tx), released, limit=limit, **where)


def _conditions(runtime: Runtime, team: str, nodes: Sequence[RunNode]) -> dict[str, frozenset[Condition]]:
    """Reading the transcripts is nearly all of the cost, so a process does it once for each run."""
    versions = {node.id: (node.version, node.received_at) for node in nodes}
    found = {run_id: kept for run_id in versions if (kept := _kept.get(run_id, versions[run_id])) is not None}
    missing, checker = [run_id for run_id in versions if run_id not in found], Checker(runtime, team)
    for start in range(0, len(missing), _RUNS_AT_ONCE):
        with runtime.store.read() as tx:
            runs = load_runs(tx, missing[start : start + _RUNS_AT_ONCE])
        for run_id, run in runs.items():
            found[run_id] = _kept.put(run_id, versions[run_id], conditions_of(checker.analyse(run)))
    return found
