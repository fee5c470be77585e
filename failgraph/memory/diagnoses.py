"""Attach verdicts to runs. A new verdict replaces the current one, which stays in the history."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from failgraph.graph_schema import SURE, ValidationLog, Verdict, stable_id
from failgraph.graph_schema.verdicts import CONSIDERED
from failgraph.memory.patterns import Drafts, count_category, ensure_categories
from failgraph.memory.policies import save_constraints
from failgraph.storage import Reader, Writer
from failgraph.storage.models import DiagnosisNode, RootCause, RunNode
from failgraph.storage.tallies import recounting


class Priority(IntEnum):
    """Why a run waits to be read. Below these, a priority is the run's score in thousandths."""

    SAMPLE = 1001
    FAILURE = 1002
    AGAIN = 1003
    """Someone wants it read again, unless memory knows it."""
    CLOSELY = 1004
    """Someone wants a second look at this very run."""


def current_diagnosis(tx: Reader, node: RunNode) -> DiagnosisNode | None:
    return tx.get(DiagnosisNode, node.diagnosis_id) if node.diagnosis_id else None


def current_diagnoses(tx: Reader, nodes: Iterable[RunNode]) -> dict[str, DiagnosisNode]:
    """By run id, for those that have one."""
    found = tx.get_many(DiagnosisNode, [node.diagnosis_id for node in nodes if node.diagnosis_id])
    return {diagnosis.run_id: diagnosis for diagnosis in found.values()}


def latest_diagnoses(tx: Reader, nodes: Sequence[RunNode]) -> dict[str, DiagnosisNode]:
    """By run: its diagnosis or, while it counts as passed, the last that it had."""
    found = tx.find(DiagnosisNode, run_id=[node.id for node in nodes])
    return {one.run_id: one for one in sorted(found, key=lambda one: (one.current, one.created_at))}


def has_considered_verdict(tx: Reader, cause_id: str) -> bool:
    """Whether a person, another tool or the LLM stands behind the cause, and not only the rules."""
    return bool(tx.find(DiagnosisNode, root_cause_id=cause_id, current=True, source=CONSIDERED, limit=1))


def record_diagnosis(
    tx: Writer,
    node: RunNode,
    verdict: Verdict,
    cause: RootCause | None,
    log: ValidationLog,
    drafts: Drafts,
    author: str | None = None,
) -> None:
    """Make `verdict` the run's diagnosis and the run done."""
    diagnosis = current_diagnosis(tx, node)
    if diagnosis is None and node.version > 1:
        diagnosis = _restored(tx, node, verdict, cause)
    if diagnosis is None or diagnosis.verdict != verdict:
        earlier = retire_diagnosis(tx, node)
        # A per-run constraint quotes its run, so it stays in the log and goes when the run does.
        cited = [log.constraints[name] for name in verdict.constraint_ids if name in log.constraints]
        diagnosis = DiagnosisNode(
            **dict(verdict),
            id=stable_id("diag", node.id, node.version, earlier),
            team=node.team,
            agent=node.agent,
            run_id=node.id,
            root_cause_id=cause.id if cause else None,
            cited_ids=save_constraints(tx, node.team, node.agent, (c for c in cited if c.source != "run")),
            twin_id=verdict.contrast.twin_id if verdict.contrast else None,
            author=author,
        )
        ensure_categories(tx)
        tx.put(diagnosis)
        if cause:
            count_category(tx, cause.id, verdict, 1)
    if (description := drafts.descriptions.get(node.id)) != diagnosis.description:  # as with a late comment
        diagnosis.description = description
        diagnosis.vector = b"" if cause else drafts.vectors.get(description or "", b"")
        tx.put(diagnosis)
    with recounting(tx, node):
        node.stage = "done"
        node.diagnosis_id, node.root_cause_id = diagnosis.id, diagnosis.root_cause_id
        node.sure = verdict.confidence >= SURE
        node.unexplained = diagnosis.root_cause_id is None


def _restored(tx: Writer, node: RunNode, verdict: Verdict, cause: RootCause | None) -> DiagnosisNode | None:
    """A run that fails again with the verdict that it had gets that diagnosis back, with its author."""
    last = latest_diagnoses(tx, [node]).get(node.id)
    if last is None or last.verdict != verdict:
        return None
    last.current, last.root_cause_id = True, cause.id if cause else None
    tx.put(last)
    if cause:
        count_category(tx, cause.id, verdict, 1)
    return last


def refine_diagnosis(tx: Writer, diagnosis: DiagnosisNode, verdict: Verdict) -> None:
    """Change how a conclusion is supported. It stays the same, so nothing goes into the history."""
    for field, value in verdict:
        setattr(diagnosis, field, value)
    diagnosis.twin_id = verdict.contrast.twin_id if verdict.contrast else None
    tx.put(diagnosis)


def retire_diagnosis(tx: Writer, node: RunNode) -> str | None:
    """Leave the run without a diagnosis. Returns the id of the one that it had."""
    diagnosis = current_diagnosis(tx, node)
    if diagnosis is None:
        return None
    diagnosis.current = False
    tx.put(diagnosis)
    if diagnosis.root_cause_id:
        count_category(tx, diagnosis.root_cause_id, diagnosis.verdict, -1)
    with recounting(tx, node):
        node.diagnosis_id = node.root_cause_id = None
        node.sure = node.unexplained = False
    return diagnosis.id
