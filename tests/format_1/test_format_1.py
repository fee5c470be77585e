"""Two stores and an export that format 1 wrote, from made-up runs, with a node of every kind.

Never write these files again. Every later version must open them as they are.
"""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from failgraph import Failgraph
from tests.made_up import CURE, PROMPT, guessed, passed, release
from tests.neo4j.dumps import load_dump
from tests.servers import eventually, serving
from tests.stored import all_nodes, on_both_databases

HERE = Path(__file__).parent
READ_KEY = "fg_B4FKuaat9SJ09mtabEcnipumgtP5SJ8bRreTbzlFV54"
NODES = {
    "Secret": 1, "Team": 2, "Agent": 2, "Release": 4, "TaskDomain": 1, "Model": 2, "Tool": 3, "Constraint": 4,
    "AgentConfig": 5, "FailureCategory": 10, "Subcategory": 1, "Pattern": 5, "RootCause": 5, "Fix": 1,
    "Run": 29, "Diagnosis": 9, "Transcript": 29, "Validation": 29, "PrunedRun": 1, "Tally": 6, "Baseline": 7,
    "Usage": 1, "IndexState": 1, "Exemplar": 13, "ApiKey": 1, "LiveTrace": 1, "LiveSpan": 1, "LlmReply": 3,
}  # fmt: skip
KILLED = """
import itertools, os, sys
from sqlalchemy import Engine, event
from failgraph.storage import open_store
statements = itertools.count(1)
@event.listens_for(Engine, "after_cursor_execute")
def die(connection, cursor, statement, *rest):
    if statement.startswith(sys.argv[2]) and next(statements) == int(sys.argv[3]):
        os.kill(os.getpid(), 9)
open_store(sys.argv[1])
"""


@pytest.fixture
def old_store(tmp_path):
    (tmp_path / "failgraph.db").write_bytes(gzip.decompress((HERE / "failgraph.db.gz").read_bytes()))
    return tmp_path


def assert_remembered(location):
    counts = {kind.label: len(nodes) for kind, nodes in all_nodes(location).items()}
    assert counts["Tool"] >= NODES["Tool"]  # it gains those that root causes name
    assert (counts | {"Tool": NODES["Tool"]}).items() >= NODES.items()
    with Failgraph(location) as service:
        [answer] = service.triage(guessed(50)).results
        match = answer.matches[0]
        assert (answer.known, match.title, match.runs) == (True, "Guesses the booking", 4)
        assert [(fix.description, fix.before.count, fix.after.runs) for fix in match.fixes] == [(CURE, 4, 12)]
        assert service.releases.risk("hotel", system_prompt=PROMPT).risks[0].pattern_id == match.pattern_id

        assert (
            service.runs.list(search="ada stone cancel", agent="hotel").runs[0].request.startswith("I am Ada")
        )
        assert service.graph.related(model="small").patterns[0].pattern_id == match.pattern_id
        corrected = service.runs.get("r22")
        assert (corrected.diagnosis.source, len(corrected.history)) == ("person", 1)
        assert service.runs.log("r20").violations[0].constraint_id == "no_timeout"

        # These are unchanged only if identities, and the placeholder of the address, are made as they were.
        again = [passed(90, release="0.9"), passed(23, prompt="Write to desk@example.com.")]
        assert [run.status for run in service.ingest(again).runs] == ["unchanged", "unchanged"]

        returned = service.ingest(release("1.2", failures=1)).runs
        assert {run.diagnosis.pattern_id for run in returned if run.diagnosis} == {match.pattern_id}


def test_the_store_opens_whole(old_store):
    assert_remembered(old_store)


def test_a_migration_that_is_killed_again_and_again_ends_whole(old_store):
    for moment in (("INSERT INTO runs", "1"), ("DROP TABLE", "20"), ("PRAGMA user_version =", "1")):
        assert subprocess.run([sys.executable, "-c", KILLED, old_store, *moment]).returncode == -9

    assert_remembered(old_store)


def test_the_neo4j_store_imports_whole(neo4j_url, store_location):
    load_dump(neo4j_url, HERE / "neo4j.json.gz")
    with Failgraph(store_location) as service:
        service.maintenance.restore(neo4j_url)

    assert_remembered(store_location)


@on_both_databases
def test_the_export_imports_whole(store_location):
    with Failgraph(store_location) as service:
        service.maintenance.restore(HERE / "export.jsonl.gz")

    assert_remembered(store_location)


def test_its_key_still_works_and_its_waiting_trace_becomes_a_run(old_store):
    with serving(old_store) as http:
        assert http.get("/api/v1/runs").status_code == 401
        eventually(lambda: http.get("/api/v1/runs", headers={"X-API-Key": READ_KEY}).json()["total"] == 29)
