"""Two stores and an export that format 1 wrote, from made-up runs, with a node of every kind.

Never write these files again. Every later version must open them as they are.
"""

import base64
import gzip
import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest
from neo4j import GraphDatabase

from failgraph import Failgraph
from tests.made_up import CURE, PROMPT, guessed, passed, release
from tests.servers import eventually, serving
from tests.stored import all_nodes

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
from failgraph.storage import migrations, open_store
from failgraph.storage.neo4j.session import Neo4jSession
from failgraph.storage.sqlite.session import SqliteSession
migrations.BATCH_SIZE, saves = 5, itertools.count(1)
for session in (Neo4jSession, SqliteSession):
    def save(*arguments, real=session.save):
        real(*arguments)
        if next(saves) == int(sys.argv[2]):
            os.kill(os.getpid(), 9)
    session.save = save
open_store(sys.argv[1])
"""


@pytest.fixture
def old_store(tmp_path):
    (tmp_path / "failgraph.db").write_bytes(gzip.decompress((HERE / "failgraph.db.gz").read_bytes()))
    return tmp_path


@pytest.fixture
def old_neo4j(neo4j_url):
    dump = json.loads(gzip.decompress((HERE / "neo4j.json.gz").read_bytes()), object_hook=_property)
    with GraphDatabase.driver(neo4j_url) as driver, driver.session() as session:
        old = {statement.split("`")[1]: statement for statement in dump["schema"]}
        present = session.run(
            "SHOW INDEXES YIELD name, type, owningConstraint WHERE type <> 'LOOKUP'"
        ).values()
        for name, _, constraint in present:
            if not old.pop(name, None):
                session.run(f"DROP {'CONSTRAINT' if constraint else 'INDEX'} `{name}`").consume()
        for statement in old.values():
            session.run(statement).consume()
        for label, rows in dump["nodes"].items():
            session.run(f"UNWIND $rows AS row CREATE (n:{label}) SET n = row", rows=rows).consume()
        for shape, pairs in dump["edges"].items():
            source, kind, target = shape.split()
            ends = f"(a:{source} {{id: pair[0]}}), (b:{target} {{id: pair[1]}})"
            session.run(
                f"UNWIND $pairs AS pair MATCH {ends} CREATE (a)-[:{kind}]->(b)", pairs=pairs
            ).consume()
    return neo4j_url


def _property(value):
    if value.keys() == {"time"}:
        return datetime.fromisoformat(value["time"])
    return base64.b64decode(value["bytes"]) if value.keys() == {"bytes"} else value


def assert_remembered(location):
    counts = {kind.label: len(nodes) for kind, nodes in all_nodes(location).items()}
    assert counts["Tool"] >= NODES["Tool"]  # it gains those that root causes name
    assert (counts | {"Tool": NODES["Tool"]}).items() >= NODES.items()
    with Failgraph(location) as service:
        [answer] = service.triage(guessed(50)).results
        match = answer.matches[0]
        assert (answer.known, match.title, match.runs) == (True, "Guesses the booking", 4)
        assert [(fix.description, fix.state) for fix in match.fixes] == [(CURE, "held")]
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

        service.ingest(release("1.2", failures=1))
        assert service.releases.regressions("hotel", "1.2").findings[0].kind == "regressed"


def test_the_store_opens_whole(old_store):
    assert_remembered(old_store)


@pytest.mark.parametrize("sort", ["sqlite", "neo4j"])
def test_a_migration_that_is_killed_again_and_again_ends_whole(sort, request):
    location = str(request.getfixturevalue("old_neo4j" if sort == "neo4j" else "old_store"))
    for saves in (1, 3, 5):
        assert subprocess.run([sys.executable, "-c", KILLED, location, str(saves)]).returncode == -9

    assert_remembered(location)


def test_the_export_imports_whole(store_location):
    with Failgraph(store_location) as service:
        service.maintenance.restore(HERE / "export.jsonl.gz")

    assert_remembered(store_location)


def test_its_key_still_works_and_its_waiting_trace_becomes_a_run(old_store):
    with serving(old_store) as http:
        assert http.get("/api/v1/runs").status_code == 401
        eventually(lambda: http.get("/api/v1/runs", headers={"X-API-Key": READ_KEY}).json()["total"] == 29)
