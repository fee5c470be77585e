"""Cases that the stores of formats 1 and 2 in the tests do not hold."""

import gzip
import json
from pathlib import Path

import pytest

from failgraph import Failgraph
from failgraph.storage import archive, legacy
from failgraph.storage.models import FixNode, GuardRule, LlmReply, Tally
from tests.made_up import CURE


def load(store, version, *rows):
    documents = [(label, json.dumps({"team": "t", "agent": "a", **fields})) for label, fields in rows]
    with store.write() as tx:
        archive.load(tx, version, (row for one in documents for row in legacy.parse(version, *one)))


@pytest.mark.parametrize(("passed", "inferred"), [(7, 0), (0, 3)])
def test_pruned_failures_are_confirmed_only_where_every_run_had_an_outcome(store, passed, inferred):
    counts = {"runs": 10, "passed": passed, "failed": 3, "causes": {"cause": {"runs": 3}}}
    load(store, 1, ("AgentConfig", {"id": "c"}), ("Tally", {"id": "t", "config_id": "c", **counts}))
    with store.read() as tx:
        tally = tx.get(Tally, "t")
    assert (tally.failed, tally.inferred, tally.causes["cause"].inferred) == (3, inferred, inferred)


def test_a_row_that_outlasted_its_run_does_not_stop_the_upgrade(store):
    load(store, 2, ("LlmReply", {"id": "reply", "run_id": "deleted", "text": "It quotes the run."}))
    with store.read() as tx:
        assert tx.count(LlmReply) == 0


@pytest.mark.parametrize(("state", "fixes"), [("enabled", 1), ("disabled", 0)])
def test_a_guard_rule_that_is_off_loses_its_fix(store, state, fixes):
    load(
        store,
        2,
        ("Team", {"id": "team", "name": "t"}),
        ("Agent", {"id": "agent", "name": "a", "team_id": "team"}),
        ("Release", {"id": "r", "name": "1", "agent_id": "agent"}),
        ("Pattern", {"id": "p", "title": "", "category": "plan_adherence"}),
        ("Fix", {"id": "f", "pattern_id": "p", "release": "1", "release_id": "r", "description": ""}),
        ("GuardRule", {"id": "g", "description": "", "require": "true", "state": state, "fix_id": "f"}),
    )
    with store.read() as tx:
        assert tx.count(FixNode) == tx.count(GuardRule, fix_id="f") == fixes


def test_a_difference_from_a_passed_run_comes_over_as_a_symptom_with_no_fix(tmp_path):
    old = gzip.decompress((Path(__file__).parents[1] / "format_2" / "export.jsonl.gz").read_bytes())
    (tmp_path / "old.jsonl").write_bytes(
        old.replace(b'"mechanism":"arguments_are_grounded"', b'"mechanism":"wrong_details"')
    )

    with Failgraph(tmp_path / "store") as service:
        service.maintenance.restore(tmp_path / "old.jsonl")
        [listed] = service.patterns.list().patterns
        pattern = service.patterns.get(listed.id)
        diagnoses = [run.diagnosis for run in service.runs.list(failed=True).runs]

    assert (pattern.certainty, pattern.suggested_fix) == ("symptom", None)
    assert {(one.certainty, one.suggested_fix) for one in diagnoses} == {
        ("symptom", None),
        ("likely_step", None),
    }
    assert [fix.state for fix in pattern.fixes if fix.description == CURE] == ["held"]
