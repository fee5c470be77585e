"""Judge earlier failures again when they lose the passed run that they were held against, or gain one."""

from collections.abc import Sequence
from operator import attrgetter

from failgraph.graph_schema import Verdict
from failgraph.memory.diagnoses import current_diagnoses, current_diagnosis, refine_diagnosis
from failgraph.memory.erasure import forget_twins
from failgraph.memory.patterns import evolve_taxonomy, is_claimed, patterns_of_causes
from failgraph.memory.transcripts import load_runs
from failgraph.service.ingest.cases import (
    MOST_TWINS,
    Case,
    Examiner,
    latest_of_task,
    near_enough,
    teach_matcher,
)
from failgraph.service.runtime import Runtime
from failgraph.storage import Reader, Writer
from failgraph.storage.models import DiagnosisNode, RunNode, Validation

_ENOUGH_TWINS = 2
"""A second twin shows what passed runs may vary in. More add too little to judge a failure again."""
_FAILURES_OF_A_TASK = 20
_FAILURES_NEARBY = 4
_CLEARLY_NEARER = 0.03

_state = attrgetter("version", "diagnosis_id", "stage")


def follow_twins(runtime: Runtime, team: str, finished: Sequence[tuple[RunNode, Case]]) -> None:
    """After these runs have been through the pipeline."""
    others = {node.id: node for node, _ in finished if node.outcome != "success"}
    if changed := [node.id for node in others.values() if node.version > 1]:
        with runtime.store.write(team) as tx:
            orphaned = _release_twins(tx, changed)
        _judge_again(runtime, team, orphaned)
    if passed := [(node, case) for node, case in finished if node.outcome == "success"]:
        gaining = _failures_with_better_twins(runtime, team, passed)
        _judge_again(runtime, team, [node for node in gaining if node.id not in others])


def _release_twins(tx: Writer, run_ids: Sequence[str]) -> list[RunNode]:
    """Stop quoting these runs as passed. Returns the failures whose verdict rested on one of them."""
    resting = []
    for diagnosis in forget_twins(tx, run_ids):
        diagnosis.contrast = None
        tx.put(diagnosis)
        if diagnosis.current and diagnosis.source == "rules":
            resting.append(diagnosis.run_id)
    return [*tx.get_many(RunNode, resting).values()]


def _failures_with_better_twins(
    runtime: Runtime, team: str, passed: Sequence[tuple[RunNode, Case]]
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
            latest = latest_of_task(tx, team, agent, task, release, "success", MOST_TWINS + _ENOUGH_TWINS)
            if sum(node.id not in new_ids for node in latest) < _ENOUGH_TWINS:
                new_tasks.add((agent, task))
                for outcome in ("failure", "unknown"):
                    failures = latest_of_task(tx, team, agent, task, release, outcome, _FAILURES_OF_A_TASK)
                    found |= {node.id: node for node in failures}
    if agents:
        runtime.matcher.refresh(team)
    for node, case in passed:
        if node.agent in agents and (not node.task or (node.agent, node.task) in new_tasks):
            peers = runtime.matcher.peers(team, node.agent, case.signature, failed=True)
            for run_id, similarity in near_enough(peers, _FAILURES_NEARBY).items():
                if run_id not in found:
                    similarities[run_id] = max(similarity, similarities.get(run_id, 0))
    if not found and not similarities:
        return []
    with runtime.store.read() as tx:
        found |= tx.get_many(RunNode, similarities)
        diagnoses = current_diagnoses(tx, found.values())
    return [
        node
        for node in found.values()
        if node.stage == "done"
        and (diagnosis := diagnoses.get(node.id))
        and diagnosis.source == "rules"
        and (
            node.id not in similarities or similarities[node.id] > diagnosis.twin_similarity + _CLEARLY_NEARER
        )
    ]


def _judge_again(runtime: Runtime, team: str, nodes: Sequence[RunNode]) -> None:
    """Their checks stand."""
    if not nodes:
        return
    with runtime.store.read() as tx:
        runs = load_runs(tx, [node.id for node in nodes])
        validations = tx.get_many(Validation, runs)
    examiner, seen = Examiner(runtime, team), {node.id: node for node in nodes}
    cases = {name: Case(examiner, runs[name], seen[name], one.log) for name, one in validations.items()}
    drafts = runtime.matcher.draft(team, {run_id: (case.run, case.found) for run_id, case in cases.items()})

    with runtime.store.write(team) as tx:
        changed = []
        for node in tx.get_many(RunNode, cases).values():
            case, diagnosis = cases[node.id], current_diagnosis(tx, node)
            if diagnosis is None or _state(seen[node.id]) != _state(node):
                continue
            if refined := _same_conclusion(tx, node, diagnosis.verdict, case.found):
                refine_diagnosis(tx, diagnosis, refined)
            else:
                case.remember(tx, drafts, node, case.found)
                changed.append((node, case, case.found))
        if changed:
            evolve_taxonomy(tx, team)
            teach_matcher(tx, runtime, changed)


def _same_conclusion(tx: Reader, node: RunNode, earlier: Verdict, found: Verdict) -> Verdict | None:
    """The earlier verdict with its new contrast, unless the twin changes what is concluded."""
    conclusions = {(verdict.step, verdict.certainty, verdict.title) for verdict in (earlier, found)}
    patterns = patterns_of_causes(tx, [node.root_cause_id] if node.root_cause_id else []).values()
    # A person's fix, name or mute was meant for the runs that the pattern had.
    is_held = found.fingerprint != earlier.fingerprint and any(is_claimed(tx, one) for one in patterns)
    lost_its_twin = earlier.certainty == "symptom" and not (earlier.contrast or earlier.constraint_ids)
    if len(conclusions) > 1 and (lost_its_twin or ((found.contrast or earlier.contrast) and not is_held)):
        return None
    support = ["contrast", "twin_similarity", *(["root_cause", "suspects"] if len(conclusions) == 1 else [])]
    return earlier.model_copy(update={field: getattr(found, field) for field in support})
