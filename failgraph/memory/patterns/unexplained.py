"""Group the failures that have no root cause, so that they can be listed, read and counted."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from failgraph.graph_schema import Record
from failgraph.memory.embeddings import cosines
from failgraph.storage import Reader
from failgraph.storage.models import DiagnosisNode, RunNode

GROUPED = 2000
"""The latest of an agent's unexplained failures."""
_SAME_EVIDENCE = 0.7
_EXAMPLES = 5


class UnexplainedGroup(Record):
    title: str
    evidence: str | None = None
    """The last error and the `evidence` of its latest run. Those of the others are like it."""
    task: str | None = None
    ending: str | None = None
    runs: int
    example_run_ids: list[str]
    run_ids: list[str]
    """The latest first."""


def group_unexplained(tx: Reader, nodes: Sequence[RunNode]) -> list[UnexplainedGroup]:
    """By their ending and their evidence or, with none, by their task where it fails again and again."""
    found = tx.get_many(DiagnosisNode, [node.diagnosis_id for node in nodes if node.diagnosis_id]).values()
    endings = {one.run_id: one.ending.kind for one in found if one.ending}
    evidence = _like_evidence([one for one in found if one.vector])
    repeats = Counter((node.task, endings.get(node.id)) for node in nodes if node.id not in evidence)
    groups: dict[tuple[str | None, str | None, str | None], list[str]] = defaultdict(list)
    for node in nodes:
        ending, shown = endings.get(node.id), evidence.get(node.id)
        task = node.task if not shown and repeats[node.task, ending] > 1 else None
        groups[shown, task, ending].append(node.id)
    return [
        UnexplainedGroup(
            title=(shown or (f"Task {task}" if task else "Other runs"))
            + (f", ending: {ending.replace('_', ' ')}" if ending else ""),
            evidence=shown,
            task=task,
            ending=ending,
            runs=len(run_ids),
            example_run_ids=run_ids[:_EXAMPLES],
            run_ids=run_ids,
        )
        for (shown, task, ending), run_ids in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]


def _like_evidence(diagnoses: list[DiagnosisNode]) -> dict[str, str | None]:
    """By run id, the description that stands for its group. Each joins the nearest such, or becomes one."""
    if not diagnoses:
        return {}
    diagnoses.sort(key=lambda one: one.created_at, reverse=True)
    vectors = [one.vector for one in diagnoses]
    leaders: list[int] = []
    evidence = {}
    for place, row in enumerate(cosines(vectors, vectors)):
        leader = leaders[row[leaders].argmax()] if leaders else None
        if leader is None or row[leader] < _SAME_EVIDENCE:
            leaders.append(leader := place)
        evidence[diagnoses[place].run_id] = diagnoses[leader].description
    return evidence
