"""The runs that may have failed, though nothing proves it, and what an agent does in most of its runs."""

from collections.abc import Sequence

from failgraph.checks import registered_checks
from failgraph.detection import find_habits
from failgraph.graph_schema import Record
from failgraph.graph_schema.detection import DetectionBasis
from failgraph.service.detect.learning import Learner
from failgraph.service.investigate.run_views import RunSummary, summarise_runs
from failgraph.storage import Store
from failgraph.storage.models import ReadingNode, RunNode

_LIKELY = 0.5


class Hint(Record):
    check: str
    step: int | None
    title: str


class SuspectedRun(Record):
    run: RunSummary
    hints: list[Hint]
    """Empty when only its score is high."""


class Habit(Record):
    check: str
    description: str
    runs: int
    """Of those that were `examined`."""


class SuspectedRuns(Record):
    agent: str
    basis: DetectionBasis
    examined: int
    """The agent's latest runs, whatever their outcome or release."""
    total: int
    runs: list[SuspectedRun]
    """The highest score first. None of them counts as a failure anywhere."""
    habits: list[Habit]
    """The checks that fire on most runs. They make no run suspected."""


def suspected_runs(
    store: Store, learner: Learner, agent: str, release: str | None, environment: str | None, limit: int
) -> SuspectedRuns:
    with store.read() as tx:
        nodes = learner.recent(tx, agent, candidate=release)
        readings = tx.get_many(ReadingNode, [node.id for node in nodes]).values()
    read = {reading.id for reading in readings if reading.outcome != "unknown"}
    observed = learner.observed(nodes)
    habits = find_habits([*observed.values()])

    def is_suspected(node: RunNode) -> bool:
        if node.outcome != "unknown" or node.failed or node.id in read or node.id not in observed:
            return False
        has_hint = any(prior and check not in habits for check, prior in observed[node.id].signals.items())
        return has_hint or (node.failure_probability or 0) > _LIKELY

    found = [node for node in nodes if release in (None, node.release) and is_suspected(node)]
    found = [node for node in found if environment in (None, node.environment)]
    shown = sorted(found, key=lambda node: -(node.failure_probability or 0))[:limit]
    return SuspectedRuns(
        agent=agent,
        basis=learner.detector(agent).model.basis,
        examined=len(observed),
        total=len(found),
        runs=_with_hints(store, learner, shown, habits),
        habits=[
            Habit(check=check, description=_describe(check), runs=runs) for check, runs in habits.items()
        ],
    )


def _with_hints(
    store: Store, learner: Learner, nodes: Sequence[RunNode], habits: dict[str, int]
) -> list[SuspectedRun]:
    extractions = learner.extract(nodes)
    with store.read() as tx:
        views = summarise_runs(tx, [node for node in nodes if node.id in extractions])
    found = []
    for view in views:
        hints: dict[str, Hint] = {}
        for one in extractions[view.id].signals:
            if not (one.recovered or one.check in habits):
                hints.setdefault(one.title, Hint(check=one.check, step=one.step, title=one.title))
        found.append(SuspectedRun(run=view, hints=[*hints.values()]))
    return found


def _describe(name: str) -> str:
    check = registered_checks().get(name)
    return (check and check.mechanism) or f"Breaks the rule {name}"
