import json
import os
import subprocess
import sys

import pytest

from failgraph.traces.overview import Overview
from tests.traces.reading import HELLO, RECORDED, lines, read
from tests.traces.samples import BLOCKS, CHAT, TOOLS

WHOLE = {"messages": CHAT, "agent": "shop", "release": "1", "task": "t", "tools": TOOLS, "evidence": "No."}


def overview_of(*records):
    overview = Overview()
    for run in read(lines(*records)):
        overview.add(run)
        overview.count(run.agent, run.release, run.outcome)
    return overview


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"incomplete": True, "outcome": None}, "Whole messages"),
        ({"outcome": None, "release": None}, "Outcomes"),
        ({"outcome": "failure"}, "The runs that passed"),
        ({"release": None, "task": None}, "A release"),
        ({"task": None}, "A `task`"),
        ({"tools": None}, "The `tools`"),
        ({"evidence": None}, "What the evaluation knows"),
        ({"agent": None}, "The agent's name"),
        ({}, None),
    ],
)
def test_the_advice_names_the_most_useful_thing_lacking(change, advice):
    found = overview_of(*(WHOLE | {"outcome": outcome} | change for outcome in ("success", "failure"))).advice

    assert found.startswith(advice) if advice else found is None


def test_what_was_dropped_is_added_up_over_the_runs():
    assert overview_of([BLOCKS[3]], [BLOCKS[3]] * 2).dropped == {"reasoning block": 3}


def failgraph(folder, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "failgraph", *map(str, arguments)]
    environment = os.environ | {"FAILGRAPH_STORE": str(folder / "store")}
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def test_a_dry_run_says_what_was_understood_and_opens_no_store(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(lines({"messages": HELLO, "outcome": "success"}) + b"{")
    paths = [tmp_path / "a.jsonl", RECORDED / "langgraph_resumed_apart.json.gz"]
    ended = failgraph(tmp_path, "ingest", "--dry-run", "--json", "--release", "2", *paths)
    found = json.loads(ended.stdout)

    assert (found["runs"], found["formats"], found["releases"]) == (2, {"native": 1, "otlp": 1}, {"2": 2})
    assert (found["outcomes"], len(found["errors"]), ended.returncode) == ({"success": 1, "unknown": 1}, 1, 2)
    assert not (tmp_path / "store").exists()


def test_a_command_that_reads_no_trace_imports_no_reader(tmp_path):
    ended = failgraph(tmp_path, "patterns")

    assert ended.returncode == 0
    assert not any(name in ended.stderr for name in ("google.protobuf", "readers.message_lists"))
