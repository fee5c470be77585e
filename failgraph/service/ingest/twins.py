"""Find the passed runs to hold a failed one against, and the failures that a new passed run may explain."""

from collections.abc import Collection, Sequence

from failgraph.diagnosis.judge import NEAR_REQUEST, Twin, goal_of, is_same_goal, outline_of
from failgraph.graph_schema import Run
from failgraph.memory.matching import Signature
from failgraph.memory.transcripts import load_runs
from failgraph.service.ingest.checking import Checker
from failgraph.service.runtime import Runtime
from failgraph.storage import Reader, Writer
from failgraph.storage.models import DiagnosisNode, RunNode
from failgraph.storage.selection import shipped

MOST_TWINS = 4
_ENOUGH_TWINS = 2
"""A second twin shows what passed runs may vary in. More add too little to judge a failure again."""
_FAILURES_OF_A_TASK = 20
_FAILURES_NEARBY = 4
_CLEARLY_NEARER = 0.03


def find_twins(runtime: Runtime, team: str, run: Run, signature: Signature) -> list[Twin]:
    """The task's latest passed runs, or else those with the nearest requests. None of another candidate."""
    with runtime.store.read() as tx:
        nodes = _latest(tx, team, run.agent, run.task, run.release, "success", MOST_TWINS) if run.task else []
    similarities: dict[str, float] = {}
    if not nodes:
        peers = runtime.matcher.peers(team, run.agent, signature)
        nearest = [*zip(peers.run_ids, peers.similarities, strict=True)][:MOST_TWINS]
        similarities = {run_id: similarity for run_id, similarity in nearest if similarity >= NEAR_REQUEST}
        if not similarities:
            return []
    with runtime.store.read() as tx:
        nodes = nodes or sorted(
            tx.find(RunNode, shipped(team, run.release), id=[*similarities]),
            key=lambda node: [*similarities].index(node.id),
        )
        versions = {node.id: (node.version, node.received_at) for node in nodes if not node.failed}
        outlines = {run_id: runtime.outlines.get(run_id, version) for run_id, version in versions.items()}
        unread = load_runs(tx, [run_id for run_id, outline in outlines.items() if outline is None])
    for run_id, passed in unread.items():
        if not (analysis := Checker(runtime, team).analyse(passed)).incomplete:
            outlines[run_id] = runtime.outlines.put(run_id, versions[run_id], outline_of(analysis))
    goal = goal_of(run) if similarities else ()
    return [
        Twin(run_id, outline, similarities.get(run_id))
        for run_id, outline in outlines.items()
        if outline and (not similarities or is_same_goal(goal, outline.goal))
    ]


def release_twins(tx: Writer, run_ids: Sequence[str]) -> list[RunNode]:
    """Stop quoting these runs as passed. Returns the failures whose verdict rested on one of them."""
    resting = []
    for diagnosis in tx.find(DiagnosisNode, twin_id=run_ids):
        diagnosis.contrast = diagnosis.twin_id = None
        tx.put(diagnosis)
        if diagnosis.current and diagnosis.source == "rules":
            resting.append(diagnosis.run_id)
    return [*tx.get_many(RunNode, resting).values()]


def failures_to_revisit(
    runtime: Runtime, team: str, passed: Sequence[tuple[RunNode, Signature]], judged: Collection[str]
) -> list[RunNode]:
    """The failures for which these newly passed runs are a better twin than any that they have had."""
    similarities: dict[str, float] = {}
    tasks = {(node.agent, node.task, node.release or "") for node, _ in passed if node.task}
    new_ids, new_tasks = {node.id for node, _ in passed}, set()
    with runtime.store.read() as tx:
        agents = {
            agent
            for agent in {node.agent for node, _ in passed}
            if tx.find(DiagnosisNode, team=team, agent=agent, limit=1)
        }
        found: dict[str, RunNode] = {}
        for agent, task, release in sorted(one for one in tasks if one[0] in agents):
            latest = _latest(tx, team, agent, task, release, "success", MOST_TWINS + _ENOUGH_TWINS)
            if sum(node.id not in new_ids for node in latest) < _ENOUGH_TWINS:
                new_tasks.add((agent, task))
                for outcome in ("failure", "unknown"):
                    failures = _latest(tx, team, agent, task, release, outcome, _FAILURES_OF_A_TASK)
                    found |= {node.id: node for node in failures}
    if agents:
        runtime.matcher.refresh(team)
    for node, signature in passed:
        if node.agent in agents and (not node.task or (node.agent, node.task) in new_tasks):
            peers = runtime.matcher.peers(team, node.agent, signature, failed=True)
            for run_id, similarity in [*zip(peers.run_ids, peers.similarities, strict=True)][
                :_FAILURES_NEARBY
            ]:
                if similarity >= NEAR_REQUEST and run_id not in found:
                    similarities[run_id] = max(similarity, similarities.get(run_id, 0))
    if not found and not similarities:
        return []
    with runtime.store.read() as tx:
        found |= tx.get_many(RunNode, similarities)
        diagnoses = tx.get_many(DiagnosisNode, [n.diagnosis_id for n in found.values() if n.diagnosis_id])
    return [
        node
        for node in found.values()
        if node.stage == "done"
        and node.id not in judged
        and (diagnosis := diagnoses.get(node.diagnosis_id or ""))
        and diagnosis.source == "rules"
        and (
            node.id not in similarities or similarities[node.id] > diagnosis.twin_similarity + _CLEARLY_NEARER
        )
    ]


def _latest(
    tx: Reader, team: str, agent: str, task: str, release: str | None, outcome: str, limit: int
) -> list[RunNode]:
    return tx.latest_runs(
        shipped(team, release), limit=limit, team=team, agent=agent, task=task, outcome=outcome
    )
