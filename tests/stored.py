"""Look into a store from outside the service."""

from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest

from failgraph.memory.baselines import withdraw_validation
from failgraph.memory.graph.projection import KINDS, RELATIONSHIPS
from failgraph.storage import open_store
from failgraph.storage.models import (
    NODE_KINDS,
    BaselineNode,
    DayTally,
    DiagnosisNode,
    RootCause,
    RunNode,
    Tally,
    TaskTally,
    Transcript,
    Validation,
)
from failgraph.storage.tallies import count

on_both_databases = pytest.mark.parametrize("store_location", ["sqlite", "postgres"], indirect=True)


def all_nodes(location):
    with closing(open_store(str(location))) as store, store.read() as tx:
        return {kind: tx.find(kind) for kind in NODE_KINDS}


def all_text(location):
    """Every node as JSON and, for the embedded store, every byte of its files."""
    text = "".join(node.model_dump_json() for nodes in all_nodes(location).values() for node in nodes)
    files = [] if "://" in str(location) else Path(location).iterdir()
    return text + "".join(file.read_bytes().decode("latin-1") for file in files)


def assert_whole(location):
    """No edge dangles, each run has all its parts, and the tallies agree with the runs."""
    nodes = all_nodes(location)
    ids = {kind.label: {node.id for node in found} for kind, found in nodes.items()}
    known = {node.id for kind in KINDS.values() for node in nodes[kind]}
    for name, edge in RELATIONSHIPS.items():
        assert {other for node in nodes[KINDS[edge.owner]] for other in edge.others(node)} <= known, name
    runs = nodes[RunNode]
    assert ids[Transcript.label] == ids[RunNode.label]
    set_aside = {run.id for run in runs if run.error and run.failure_probability is None}
    assert {run.id for run in runs if run.stage != "stored"} - set_aside <= ids[Validation.label]
    current = {diagnosis.id for diagnosis in nodes[DiagnosisNode] if diagnosis.current}
    assert current == {run.diagnosis_id for run in runs if run.diagnosis_id}
    assert {
        run.id for run in runs if run.failed and run.stage == "done" and not run.diagnosis_id
    } <= set_aside
    for tally in nodes[Tally]:
        own = [run for run in runs if run.tally_id == tally.id]
        assert (tally.runs, tally.failed) == (len(own), sum(run.failed for run in own))
        assert tally.pending == sum(run.stage != "done" for run in own)
        causes = Counter(run.root_cause_id for run in own if run.root_cause_id)
        assert {cause: count.runs for cause, count in tally.causes.items()} == causes
    _assert_every_counter_is_a_recount(location, runs)


def _assert_every_counter_is_a_recount(location, runs):
    """Take each run out again, in a transaction that is never committed: nothing may be left."""
    with closing(open_store(str(location))) as store, suppress(InterruptedError), store.write() as tx:
        for run in runs:
            count(tx, run, -1)
            withdraw_validation(tx, run)
        for kind in (Tally, DayTally, TaskTally, BaselineNode, RootCause):
            for node in tx.find(kind):
                left = node.model_dump(include={"runs"} if kind is RootCause else None)
                assert not any(_numbers(left)), (kind.label, left)
        raise InterruptedError


def _numbers(value):
    if isinstance(value, dict | list | tuple):
        return [n for item in (value.values() if isinstance(value, dict) else value) for n in _numbers(item)]
    return [value] if isinstance(value, int) else []
