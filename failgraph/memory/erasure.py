"""Take the words of removed runs out of everything that was derived from them."""

import re
from collections.abc import Sequence

from failgraph.graph_schema import Run, Side, Verdict
from failgraph.memory.diagnoses import Priority
from failgraph.memory.patterns.catalogue import begin_change, causes_of
from failgraph.memory.patterns.membership import drop_unused_causes, set_causes
from failgraph.memory.patterns.taxonomy import name_subcategories
from failgraph.memory.patterns.wording import cause_descriptions, is_described, pattern_title, take_words
from failgraph.memory.transcripts import load_runs
from failgraph.storage import Writer
from failgraph.storage.models import (
    AlertNode,
    DiagnosisNode,
    LlmReply,
    Pattern,
    PrunedRun,
    ReadingNode,
    RootCause,
    RunNode,
)
from failgraph.text import words

_NO_WORDS = "Its wording went with a deleted run"
_NO_PATTERN = "A deleted pattern"


def forget_twins(tx: Writer, run_ids: Sequence[str]) -> list[DiagnosisNode]:
    """Take what the diagnoses of other runs quote from these, and return those diagnoses."""
    diagnoses = tx.find(DiagnosisNode, twin_id=run_ids)
    # A person who corrects only a category keeps the reader's words.
    read = {one.root_cause for one in diagnoses if one.source == "llm"}
    for diagnosis in diagnoses:
        assert diagnosis.contrast is not None
        if diagnosis.source == "rules":
            diagnosis.root_cause = f"{diagnosis.verdict.headline}."
        elif diagnosis.root_cause in read:
            _unquote(tx, diagnosis, diagnosis.contrast.passed.summary)
        for suspect in diagnosis.suspects:
            if suspect.basis == "contrast":
                suspect.reason = "It differs from a passed run that is no longer stored."
        diagnosis.contrast.passed = Side(summary="This run is no longer stored.")
        diagnosis.twin_id = diagnosis.contrast.twin_id = None
        tx.put(diagnosis)
    return diagnoses


def _unquote(tx: Writer, diagnosis: DiagnosisNode, shown: str) -> None:
    """`shown` is the one call that the reader saw of the twin. Only its arguments are the twin's own."""
    own = _words_of(load_runs(tx, [diagnosis.run_id]).get(diagnosis.run_id))
    quoted = {*words(shown.partition("(")[2])} - own

    def without(text: str) -> str:
        return " ".join(part if quoted.isdisjoint(words(part)) else "…" for part in text.split())

    worded = diagnosis.root_cause, diagnosis.title, diagnosis.suggested_fix
    diagnosis.root_cause = without(diagnosis.root_cause)
    diagnosis.title = diagnosis.title and without(diagnosis.title)
    diagnosis.suggested_fix = diagnosis.suggested_fix and without(diagnosis.suggested_fix)
    for suspect in diagnosis.suspects:
        suspect.reason = without(suspect.reason) if suspect.basis == "llm" else suspect.reason
    if reading := tx.get(ReadingNode, diagnosis.run_id):
        reading.reason = without(reading.reason)
        tx.put(reading)
    if any(not quoted.isdisjoint(words(text or "")) for text in worded):
        tx.put(diagnosis)
        tx.delete_where(LlmReply, run_id=diagnosis.run_id)
        erase_words(tx, diagnosis.team, [diagnosis])


def erase_words(
    tx: Writer,
    team: str,
    deleted: Sequence[DiagnosisNode],
    pruned: Sequence[PrunedRun] = (),
    *,
    replaced: bool = False,
) -> None:
    """Word the causes of these diagnoses and runs anew from the runs that are left, and all that quotes them.

    What a person typed stays: a pattern's or a sub-category's name, and a text to share.
    """
    of_pruned = {cause_id for run in pruned for cause_id in run.cause_ids}
    causes = tx.get_many(RootCause, of_pruned | {one.root_cause_id for one in deleted if one.root_cause_id})
    if not causes:
        return
    begin_change(tx, team)
    patterns = tx.get_many(Pattern, {cause.pattern_id for cause in causes.values()})
    aliases = tx.find(Pattern, merged_into=[*patterns])
    titles = {pattern.id: pattern.title for pattern in (*patterns.values(), *aliases)}
    subcategory_ids = {pattern.subcategory_id for pattern in patterns.values() if pattern.subcategory_id}
    run_ids = {one.run_id for one in deleted} | {run.id for run in pruned}
    mechanisms = {cause.mechanism.lower() for cause in causes.values() if cause.mechanism}
    for cause in causes.values():
        if cause.worded_by is None or cause.worded_by in run_ids:
            _reword(tx, cause)
        elif (kept := _still_described(tx, cause)) != cause.descriptions:
            cause.descriptions, cause.vector, cause.revision = kept, b"", 0
            tx.put(cause)
    drop_unused_causes(tx, team, causes, replaced=replaced)
    for pattern in tx.get_many(Pattern, titles).values():
        own = causes_of(tx, tx.get(Pattern, pattern.merged_into or "") or pattern)
        if (pattern.shared_text or "").lower() in mechanisms - {(one.mechanism or "").lower() for one in own}:
            pattern.shared_text = None
        pattern.summary, pattern.reviewed = None, pattern.reviewed and not pattern.summary
        if pattern.merged_into:
            own = [cause for cause in own if cause.merged_from == pattern.id]
        else:
            set_causes(tx, pattern, own)
        if not pattern.renamed and (pattern.merged_into or not own):
            pattern.title = pattern_title(own) if own else _NO_WORDS
        tx.put(pattern)
    name_subcategories(tx, subcategory_ids)
    _retitle_alerts(tx, team, titles)


def _still_described(tx: Writer, cause: RootCause) -> list[str]:
    """Those of its descriptions that its own words give, or that a stored run still has."""
    own = cause_descriptions(cause)
    return [
        text
        for text in cause.descriptions
        if text in own or tx.find(DiagnosisNode, root_cause_id=cause.id, description=text, limit=1)
    ]


def _reword(tx: Writer, cause: RootCause) -> None:
    diagnoses = sorted(tx.find(DiagnosisNode, root_cause_id=cause.id), key=lambda one: one.created_at)
    # Memory, and a person who moves a run to a pattern, copy the cause's words.
    copies = {
        one.id: one
        for one in diagnoses
        if one.source == "memory" or (one.source == "person" and one.root_cause == cause.description)
    }
    if cause.worded_by is None and diagnoses and diagnoses[0].source == "person":
        copies.pop(diagnoses[0].id, None)  # in an older store, the first may well be their author
    if original := next((one for one in diagnoses if one.id not in copies), None):
        take_words(cause, original.verdict, original.run_id)
    elif copies or is_described(cause.fingerprint):  # the runs that memory answered for had other errors
        blank = Verdict(source="imported", category=cause.category, root_cause=f"{_NO_WORDS}.")
        take_words(cause, blank, "")
        cause.fingerprint, cause.superseded = cause.fingerprint.model_copy(update={"error": None}), True
        recalled = [one.run_id for one in copies.values() if one.current and one.source == "memory"]
        for node in tx.get_many(RunNode, recalled).values():  # nothing explains them any more
            node.reading_priority = int(Priority.FAILURE)
            tx.put(node)
    cause.descriptions, cause.vector, cause.revision = [], b"", 0
    for copy in copies.values():
        copy.root_cause, copy.title, copy.mechanism = cause.description, cause.title, cause.mechanism
        copy.fingerprint, copy.suggested_fix, copy.description = cause.fingerprint, cause.suggested_fix, None
    tx.put(cause, *copies.values())


def _retitle_alerts(tx: Writer, team: str, titles: dict[str, str]) -> None:
    """`titles` are the old ones, by pattern id. An alert about the gate quotes them in its detail."""
    patterns, alerts = tx.get_many(Pattern, titles), tx.find(AlertNode, team=team)
    named = [(item.pattern_id, item.title) for alert in alerts for item in alert.items]
    new = {
        title: patterns[pattern_id].title if pattern_id in patterns else _NO_PATTERN
        for pattern_id, title in [*titles.items(), *named]
        if pattern_id in titles
    }
    quoted = re.compile("|".join(map(re.escape, sorted(new, key=len, reverse=True))))
    for alert in alerts:
        items = [
            item.model_copy(
                update={
                    "title": new.get(item.title, item.title),
                    "detail": quoted.sub(lambda found: new[found[0]], item.detail),
                }
            )
            for item in alert.items
        ]
        if items != alert.items:
            alert.items = items
            tx.put(alert)


def _words_of(run: Run | None) -> set[str]:
    steps = run.steps if run else []
    texts = (text for step in steps for text in (step.content, *(str(call) for call in step.tool_calls)))
    return {word for text in texts for word in words(text)}
