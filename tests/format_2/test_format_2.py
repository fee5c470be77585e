"""Two stores and an export that format 2 wrote, from made-up runs.

Never write these files again. Every later version must open them as they are.
"""

import gzip
import json
from pathlib import Path

from failgraph import Failgraph
from failgraph.storage.legacy import DROPPED
from tests.made_up import CURE, guessed, silent
from tests.neo4j.dumps import load_dump
from tests.stored import all_nodes, assert_whole, on_both_databases

HERE = Path(__file__).parent


def assert_remembered(location):
    with gzip.open(HERE / "export.jsonl.gz") as export:
        sections = [line for line in map(json.loads, export) if line.keys() == {"label", "count"}]
    counts = {kind.label: len(nodes) for kind, nodes in all_nodes(location).items()}
    assert sections and counts.items() >= {
        (one["label"], one["count"]) for one in sections if one["label"] not in DROPPED
    }
    assert_whole(location)
    with Failgraph(location) as service:
        [answer] = service.triage(guessed(50)).results
        assert (answer.known, answer.matches[0].title) == (True, "Guesses the booking")
        assert [(fix.description, fix.state) for fix in answer.matches[0].fixes] == [(CURE, "held")]
        assert service.releases.compare("hotel", "1.0", "1.1").tasks.mended
        assert service.runs.get("r60").outcome == "failure"
        assert [destination.name for destination in service.destinations.list().destinations] == ["on call"]

        guess = guessed(51)
        assert service.guard(guess | {"messages": guess["messages"][:3]}).results[0].decision == "block"
        [awaited] = service.ingest(silent(61, outcome="unknown")).runs
        assert awaited.outcome == "failure"

        service.runs.rediagnose(everything=True)
        assert service.patterns.get(answer.matches[0].pattern_id).runs == answer.matches[0].runs
    with Failgraph(location) as service:
        assert service.detectors.train("hotel").basis != "signals"


def test_the_store_opens_whole(tmp_path):
    (tmp_path / "failgraph.db").write_bytes(gzip.decompress((HERE / "failgraph.db.gz").read_bytes()))
    assert_remembered(tmp_path)


def test_the_neo4j_store_imports_whole(neo4j_url, store_location):
    load_dump(neo4j_url, HERE / "neo4j.json.gz")
    with Failgraph(store_location) as service:
        service.maintenance.restore(neo4j_url)
        assert not any(one.disabled for one in service.destinations.list().destinations)

    assert_remembered(store_location)


@on_both_databases
def test_the_export_imports_whole(store_location):
    with Failgraph(store_location) as service:
        service.maintenance.restore(HERE / "export.jsonl.gz")

    assert_remembered(store_location)
