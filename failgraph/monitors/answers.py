"""Keep what was answered about runs. Asks and monitors with the same words share their answers."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement

from failgraph.checks.questions import MOST_MARKS, Asked, Mark
from failgraph.graph_schema import Evaluation, InvalidInput, one_line, stable_id
from failgraph.storage import Reader, Writer
from failgraph.storage.models import AnswerNode, AnswerSource, MonitorNode, RunNode
from failgraph.traces import Redactor

MAX_QUESTION_LENGTH = 500


def question_of(redactor: Redactor, team: str, text: str) -> Asked:
    """Redacted, as the runs are. Case, spacing and the closing mark make no new question."""
    if len(text) > MAX_QUESTION_LENGTH or not any(map(str.isalnum, text)):
        raise InvalidInput(f"a question needs words, and at most {MAX_QUESTION_LENGTH} characters")
    text = one_line(redactor.text(text))
    return Asked(stable_id("question", team, text.casefold().rstrip(".?! ")), text)


def latest_marks(tx: Reader, limit: int, *clauses: ColumnElement[bool], **where: Any) -> list[AnswerNode]:
    by_people = AnswerNode.source == "person"
    return tx.find(
        AnswerNode, by_people, *clauses, order_by="created_at", descending=True, limit=limit, **where
    )


def with_marks(tx: Reader, team: str, asked: Asked) -> Asked:
    """With the latest that people gave its matches."""
    marked = latest_marks(tx, MOST_MARKS, AnswerNode.quote.is_not(None), team=team, question_id=asked.id)
    return asked._replace(marks=[Mark(answer.quote or "", answer.matched) for answer in marked])


def new_answer(
    question_id: str, node: RunNode, source: AnswerSource, found: Evaluation | None = None
) -> AnswerNode:
    answer = AnswerNode(
        id=AnswerNode.id_for(question_id, node.id),
        team=node.team,
        agent=node.agent,
        question_id=question_id,
        run_id=node.id,
        step_count=node.step_count,
        day=node.occurred_at.date().isoformat(),
        source=source,
    )
    if found:
        answer.matched, answer.step = found.status == "violated", found.step
        answer.error = found.detail if found.status == "error" else None
        for evidence in found.evidence[:1]:
            answer.step, answer.quote = evidence.step, evidence.quote
    return answer


def save_answers(tx: Writer, team: str, nodes: Sequence[RunNode], answers: Sequence[AnswerNode]) -> list[str]:
    """Returns the runs that began or ceased to match a monitor whose matches are failures.

    `nodes` are the runs as they were read. One that has changed since may no longer hold the quote.
    """
    present = tx.get_many(RunNode, [node.id for node in nodes])
    same = {node.id for node in nodes if node.id in present and present[node.id].version == node.version}
    stored = tx.get_many(AnswerNode, [answer.id for answer in answers])
    monitors = tx.find(MonitorNode, team=team, question_id=sorted({one.question_id for one in answers}))
    failing = {(one.agent, one.question_id) for one in monitors if one.is_failure}
    changed = set()
    for answer in answers:
        if answer.run_id not in same:
            continue
        before = stored.get(answer.id)
        is_overruled = before and before.source == "person" and answer.source != "person"
        kept = (before if before and is_overruled else answer).model_copy()
        kept.step_count = answer.step_count
        kept.monitored = answer.monitored or bool(before and before.monitored)
        if (kept.agent, kept.question_id) in failing and _counts(kept) != _counts(before):
            changed.add(kept.run_id)
        tx.put(kept)
    for monitor in monitors:
        monitor.revision += 1
    tx.put(*monitors)
    return sorted(changed)


def _counts(answer: AnswerNode | None) -> bool:
    return bool(answer and answer.monitored and answer.matched)
