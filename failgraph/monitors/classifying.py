"""Make a monitor cheaper: a classifier decides the clear runs, and a random audit holds it to account."""

import random
from dataclasses import dataclass, field
from functools import partial

from failgraph.checks.questions import Asked
from failgraph.graph_schema import now
from failgraph.memory.embeddings import Embedder
from failgraph.monitors.answers import new_answer
from failgraph.monitors.checking import Due
from failgraph.monitors.estimates import audit_of
from failgraph.monitors.examples import Examples
from failgraph.monitors.ranking import MOST_LABELS, decide, train
from failgraph.storage import Store
from failgraph.storage.models import NEVER, AnswerNode, MonitorNode, RunNode

AUDIT_SHARE = 0.1
_FEWEST_LABELS, _FEWEST_OF_EACH = 40, 6
_RETRAIN_AT = 1.25
"""Times the answers that it last had."""


@dataclass
class Plan:
    answered: list[AnswerNode] = field(default_factory=list)
    to_read: list[tuple[RunNode, list[Asked]]] = field(default_factory=list)
    audited: dict[str, bool | None] = field(default_factory=dict)
    """By answer id, what the classifier said of the runs that are read at random."""


def plan_reading(store: Store, embedder: Embedder, due: Due) -> Plan:
    """A run that one monitor needs read is read for them all, since they share the call."""
    ids = [AnswerNode.id_for(one.question_id, node.id) for node, monitors in due for one in monitors]
    with store.read() as tx:
        stored = tx.get_many(AnswerNode, ids)
    plan, guesses = Plan(), _guesses(store, embedder, due)
    for node, monitors in due:
        questions, guessed = [], []
        for monitor in monitors:
            answer = new_answer(monitor.question_id, node, "classifier")
            before = stored.get(answer.id)
            if before and (before.source == "person" or before.step_count == node.step_count):
                plan.answered.append(before.model_copy(update={"step_count": node.step_count}))
            else:
                answer.matched = bool(guesses.get(answer.id))
                guessed.append(answer)
                questions.append(Asked(monitor.question_id, monitor.question or ""))
        is_audited = random.Random(f"audit {node.id}").random() < AUDIT_SHARE
        if is_audited:
            plan.audited |= {one.id: guesses[one.id] for one in guessed if one.id in guesses}
        if any(is_audited or guesses.get(one.id) is None for one in guessed):
            plan.to_read.append((node, questions))
        else:
            plan.answered += guessed
    return plan


def _guesses(store: Store, embedder: Embedder, due: Due) -> dict[str, bool | None]:
    """By answer id, for the monitors that have a classifier."""
    guesses = {}
    for monitor in {one.id: one for _, monitors in due for one in monitors}.values():
        if monitor.classifier and monitor.question:
            run_ids = [node.id for node, monitors in due if any(one is monitor for one in monitors)]
            examples = Examples(store, embedder, monitor.team, monitor.question).unread(run_ids)
            for run_id, example in zip(run_ids, examples, strict=True):
                guess = decide(monitor.classifier, example)
                needs_reading = guess and monitor.needs_proof
                guesses[AnswerNode.id_for(monitor.question_id, run_id)] = None if needs_reading else guess
    return guesses


def review_classifier(store: Store, embedder: Embedder, monitor_id: str) -> None:
    """Train one once there are enough answers, and drop one that fails its audit."""
    with store.read() as tx:
        if not (monitor := tx.get(MonitorNode, monitor_id)) or not monitor.question:
            return
        is_label = *monitor.answers, AnswerNode.source != "classifier", AnswerNode.error.is_(None)
        count, audit = tx.count(AnswerNode, *is_label), audit_of(tx, monitor)
        is_poor = bool(monitor.classifier and audit and audit.is_poor)
        if not is_poor and count < max(_FEWEST_LABELS, _RETRAIN_AT * monitor.labels):
            return
        latest = partial(tx.find, AnswerNode, *is_label, order_by="created_at", descending=True)
        sides = [latest(matched=side, limit=MOST_LABELS // 2) for side in (True, False)]
    classifier = None
    if not is_poor:
        if min(map(len, sides)) < _FEWEST_OF_EACH:
            return
        examples = Examples(store, embedder, monitor.team, monitor.question)
        classifier = train(monitor.question, examples.read([*sides[0], *sides[1]]))
    with store.write(monitor.team) as writer:
        if stored := writer.get(MonitorNode, monitor_id):
            if is_poor:  # what it decided is read after all
                writer.delete_where(AnswerNode, *monitor.answers, source="classifier")
                stored.checked_until, stored.revision = NEVER, stored.revision + 1
            elif stored.classifier is None:
                stored.trusted_since = now()
            stored.classifier, stored.labels = classifier, count
            writer.put(stored)
