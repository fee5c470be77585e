"""Formats 1 and 2, which kept each row as one JSON document, in SQLite, in Neo4j or in an export.

A document's unknown fields are dropped, and its missing ones get their defaults. Any other change since
then needs an entry in `_EDITS`, or a step in `complete`.
"""

import json
import zlib
from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import Connection, inspect, select

from failgraph.graph_schema import DESCRIBED, Unavailable, Verdict, stable_id
from failgraph.graph_schema.verdicts import CONSIDERED
from failgraph.storage import tallies
from failgraph.storage.migrations import FORMAT_VERSION
from failgraph.storage.models import (
    NODE_KINDS,
    Base,
    CauseCount,
    DayTally,
    DiagnosisNode,
    FixNode,
    GuardRule,
    Node,
    Pattern,
    RootCause,
    RunNode,
    Tally,
    Tool,
)
from failgraph.storage.models.exemplars import pack_terms, pack_words
from failgraph.storage.session import Writer

KINDS = {kind.label: kind for kind in NODE_KINDS}
DROPPED = {"Detector", "DetectorState", "RunFeatures", "Lease"}
"""The labels whose rows are out of date, and are made again or needed no more."""
_READ_FIRST = 1002
_SYMPTOMS = {
    "unwanted_change", "wrong_details", "missing_change", "missing_step", "missing_deliverable", "no_calls",
    "overlooked_answer",
}  # fmt: skip
"""The differences from a passed run or an answer key. Format 2 called them causes, and gave each a fix."""


def _pack_exemplar(old: dict[str, Any]) -> None:
    """Format 1 kept a signature's words as text, beside an embedding of the request."""
    from failgraph.analysis import is_reference, mask_error  # slow to import

    if "shelf_id" not in old:
        return
    marks = json.loads(old["marks"]) if isinstance(old["marks"], str) else old["marks"]  # as Neo4j has it
    actions = [
        f"error {mask_error(term[6:])}" if term.startswith("error ") else term for term in old["actions"]
    ]
    actions += [" ".join(term.split()[:2]) for term in actions if term.startswith("broke ")]
    pool = (old.get("root_cause_id"), old["source"] == "person") if old.get("source") else None
    packed = {
        "asked": pack_words(old["asked"]),
        "said": pack_words(old["said"]),
        "values": pack_words(filter(is_reference, (term.partition("=")[2] for term in old["values"]))),
        "actions": pack_terms(actions),
        "sound_calls": pack_terms(old["sound_calls"]),
    }
    old |= {name: urlsafe_b64encode(terms).decode() for name, terms in packed.items()}
    old["pool_id"] = stable_id("pool", old["team"], old["agent"], pool)
    old["errors"] = [mask_error(error) for error in old["errors"]]
    old["critical"] = [mark | {"error": mark["error"] and mask_error(mark["error"])} for mark in marks]


def _mark_outdated(cause: dict[str, Any]) -> None:
    """Today's checks give other fingerprints, which then join the old cause's pattern."""
    cause["outdated"] = cause["fingerprint"]["mechanism"] != DESCRIBED
    _rename_votes(cause)


def _rename_votes(row: dict[str, Any]) -> None:
    if votes := row.get("votes"):
        votes["likely_steps"] = votes.pop("leads", 0)


def _complete_verdict(diagnosis: dict[str, Any]) -> None:
    diagnosis |= Verdict.model_validate_json(json.dumps(diagnosis)).model_dump(mode="json")
    if diagnosis["source"] == "rules":
        if (
            diagnosis["certainty"] == "explained"
            and (diagnosis["fingerprint"] or {}).get("mechanism") in _SYMPTOMS
        ):
            diagnosis["certainty"] = "symptom"
        if diagnosis["certainty"] != "explained":
            diagnosis["suggested_fix"] = None


def _queue_unfinished(run: dict[str, Any]) -> None:
    if run.get("stage") == "checked":
        run["stage"], run["version"] = "stored", run.get("version", 1) + 1
    if run.pop("postponed_at", None):
        run["reading_priority"] = _READ_FIRST


_EDITS: dict[str, Callable[[dict[str, Any]], None]] = {
    "Exemplar": _pack_exemplar,
    "RootCause": _mark_outdated,
    "Pattern": _rename_votes,
    "Run": _queue_unfinished,
    "Diagnosis": _complete_verdict,
}
"""By label. Each changes a document of either format in place."""


def parse(version: int, label: str, text: str | bytes) -> Iterator[Node]:
    """Today's row for a document of that format, if it has one."""
    if version < FORMAT_VERSION and label in DROPPED:
        return
    if version < FORMAT_VERSION and label in _EDITS:
        document = json.loads(text)
        _EDITS[label](document)
        text = json.dumps(document)
    yield KINDS[label].model_validate_json(text)


def take_sqlite_rows(connection: Connection, version: int) -> Iterator[Node]:
    """Drops each old table once it is read, so that the new ones can reuse its room."""
    old = set(inspect(connection).get_table_names())
    for name in ("Transcript__terms", "Transcript__rows"):
        connection.exec_driver_sql(f'DROP TABLE IF EXISTS "{name}"')
    for label in sorted(old & {*KINDS, *DROPPED}):
        for node_id, stored in connection.exec_driver_sql(f'SELECT id, _json FROM "{label}"'):
            try:
                yield from parse(
                    version, label, stored if isinstance(stored, str) else zlib.decompress(stored)
                )
            except (ValueError, KeyError, TypeError, zlib.error):
                raise Unavailable(f"the store is damaged at {label} {node_id!r}; restore a backup") from None
        connection.exec_driver_sql(f'DROP TABLE "{label}"')


def complete(tx: Writer, version: int) -> None:
    """Once every row is in: fill in what the format lacked."""
    _drop_orphans(tx)
    _withdraw_idle_rules(tx)
    _count_symptoms(tx)
    if version == 1:
        _recount(tx)
        _link_tools(tx)


def _drop_orphans(tx: Writer) -> None:
    """With no foreign keys, a row could outlast what it belonged to."""
    for table in Base.metadata.sorted_tables:
        for key in table.foreign_keys:
            dangles = key.parent.is_not(None) & key.parent.not_in(select(key.column))
            if key.ondelete:
                tx.execute(table.delete().where(dangles))
            elif key.parent.nullable:
                tx.execute(table.update().where(dangles).values({key.parent: None}))


def _withdraw_idle_rules(tx: Writer) -> None:
    """Format 2 kept the fix that enabling a guard rule had recorded, also once the rule was off."""
    for rule in tx.find(GuardRule):
        if rule.fix_id and rule.state != "enabled":
            tx.delete(FixNode, [rule.fix_id])
            rule.fix_id = None
            tx.put(rule)


def _count_symptoms(tx: Writer) -> None:
    for cause in tx.find(RootCause):
        if cause.fingerprint.mechanism in _SYMPTOMS and (pattern := tx.get(Pattern, cause.pattern_id)):
            read = tx.count(DiagnosisNode, root_cause_id=cause.id, current=True, source=CONSIDERED)
            cause.votes.symptoms = max(0, cause.votes.total - cause.votes.likely_steps - read)
            pattern.votes.symptoms += cause.votes.symptoms
            cause.suggested_fix = cause.suggested_fix if read else None
            tx.put(cause, pattern)


def _link_tools(tx: Writer) -> None:
    for cause in tx.find(RootCause, tool_id=None):
        if name := cause.fingerprint.tool:
            cause.tool_id = stable_id("tool", cause.team, name)
            tx.put(cause, Tool(id=cause.tool_id, team=cause.team, name=name))


def _recount(tx: Writer) -> None:
    """Count what format 1 did not, from the runs that are left."""
    kept: dict[str, Tally] = {}
    days: dict[str, DayTally] = {}
    for node in tx.every(RunNode):
        if node.tally_id not in kept:
            kept[node.tally_id] = Tally(id=node.tally_id, team=node.team, agent=node.agent, config_id="")
        day = tallies.empty_day(node)
        tallies.add_run(kept[node.tally_id], node)
        tallies.add_run(days.setdefault(day.id, day), node)
    causes = {cause.id: cause for cause in tx.find(RootCause)}
    for tally in tx.find(Tally):
        for cause_id in tally.causes.keys() & causes.keys():
            tallies.add_to_cause(causes[cause_id], tally.agent, tally.release, tally.causes[cause_id].runs)
        _complete_tally(tally, kept.get(tally.id) or Tally(id=tally.id, team="", agent="", config_id=""))
        tx.put(tally)
    tx.put(*days.values(), *causes.values())


def _complete_tally(tally: Tally, kept: Tally) -> None:
    """A pruned failure counts as confirmed only where outcomes came with every run that can be told."""
    had_outcomes = not kept.inferred and tally.passed > 0 and tally.passed + tally.failed == tally.runs
    tally.inferred = 0 if had_outcomes else kept.inferred + tally.failed - kept.failed
    for cause_id, cause in tally.causes.items():
        left = kept.causes.get(cause_id, CauseCount())
        cause.inferred = 0 if had_outcomes else left.inferred + cause.runs - left.runs
    tally.costs = kept.costs
