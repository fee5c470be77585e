"""Writes are all or nothing, hidden until they commit, and one at a time."""

import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from failgraph.graph_schema import Unavailable
from failgraph.graph_schema.nodes import RunNode, Team, Usage
from failgraph.storage import open_store
from failgraph.storage.sqlite.session import SqliteSession
from tests.storage.samples import ids, put, run_node, stored, team

COUNTING = """
import sys
from failgraph.graph_schema.nodes import Usage
from failgraph.storage import open_store
print("imported", flush=True)
input()
store = open_store(sys.argv[1])
for _ in range(10):
    with store.write() as tx:
        usage = tx.get(Usage, "u") or Usage(id="u", team="t")
        usage.llm_calls += 1
        tx.put(usage)
store.close()
"""
STUCK_MID_WRITE = """
import sys
from failgraph.graph_schema.nodes import Team
from failgraph.storage import open_store
store = open_store(sys.argv[1])
with store.write() as tx:
    tx.put(Team(id="committed", name=""))
with store.write() as tx:
    tx.put(Team(id="half", name="x" * 5_000_000))
    tx.flush()
    print("writing", flush=True)
    input()
"""


def python(script, location):
    command = [sys.executable, "-c", script, location]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_an_error_undoes_everything(store):
    put(store, team("kept"), team("changed"))
    with pytest.raises(KeyError), store.write() as tx:
        tx.put(team("changed", "second"), run_node("new"))
        tx.delete(Team, ["kept"])
        tx.flush()
        raise KeyError
    assert stored(store, Team) == [team("changed"), team("kept")]
    assert stored(store, RunNode) == []


def test_a_reader_neither_waits_for_a_writer_nor_sees_its_work(store, store_location):
    put(store, team("a"))
    with store.write() as tx:
        tx.put(team("a", "second"), team("b"))
        tx.flush()
        with closing(open_store(store_location)) as other:
            assert stored(store, Team) == stored(other, Team) == [team("a")]
    assert stored(store, Team) == [team("a", "second"), team("b")]


def test_a_snapshot_does_not_change(store, store_location):
    put(store, team("a"))
    with closing(open_store(store_location)) as other, ThreadPoolExecutor(1) as pool:
        with store.snapshot() as tx:
            writing = pool.submit(put, other, team("b"))
            wait([writing], timeout=0.5)
            assert ids(tx.find(Team)) == ["a"]
        writing.result()
    assert ids(stored(store, Team)) == ["a", "b"]


def test_a_writer_sees_its_own_work_as_the_same_objects(store):
    put(store, team("old"), team("gone"), team("back"))
    with store.write() as tx:
        new, old = team("new"), tx.find(Team, id="old")[0]
        tx.put(new)
        tx.delete(Team, ["gone", "back"])
        assert tx.get(Team, "gone") is None
        assert tx.count(Team) == 2
        assert tx.find(Team)[0] is new is tx.get(Team, "new")
        assert tx.find(Team)[1] is old is tx.get(Team, "old")
        new.name = "second"
        tx.put(new, team("back", "second"))
    assert stored(store, Team) == [team("back", "second"), team("new", "second"), team("old")]


def test_thousands_of_nodes_go_in_and_out_in_one_transaction(store):
    nodes = [team(f"{number:04}") for number in range(2_100)]
    put(store, *nodes)
    assert stored(store, Team) == nodes
    with store.write() as tx:
        tx.delete(Team, ids(nodes[1:]))
    assert stored(store, Team) == nodes[:1]


def test_the_database_is_asked_once_for_each_node(sqlite_store, monkeypatch):
    calls = []
    for name in ("select", "save"):
        real = getattr(SqliteSession, name)
        monkeypatch.setattr(SqliteSession, name, lambda *args, f=real: calls.append(f.__name__) or f(*args))
    with sqlite_store.write() as tx:
        tx.get_many(Team, "abc")
        for node_id in "abcabc":
            tx.put(tx.get(Team, node_id) or team(node_id))
    assert calls == ["select", "save"]


def test_flush_lets_go_of_the_nodes(store):
    with store.write() as tx:
        node = run_node("r")
        held = weakref.ref(node)
        tx.put(node)
        del node
        tx.flush()
        assert held() is None
        assert tx.get(RunNode, "r") == run_node("r")


def test_threads_lose_no_update(store):
    def count_one(_):
        with store.write() as tx:
            usage = tx.get(Usage, "u") or Usage(id="u", team="t")
            usage.llm_calls += 1
            tx.put(usage)
        return stored(store, Usage)[0].llm_calls >= usage.llm_calls

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(count_one, range(64)))
    assert stored(store, Usage)[0].llm_calls == 64


def test_processes_that_open_a_new_store_at_once_lose_no_update(store_location):
    processes = [python(COUNTING, store_location) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda process: process.communicate("go\n"), processes))
    assert [process.returncode for process in processes] == [0, 0, 0]
    with closing(open_store(store_location)) as store:
        assert [usage.llm_calls for usage in stored(store, Usage)] == [30]


def test_a_killed_writer_leaves_its_commits_and_no_lock(store, store_location):
    with python(STUCK_MID_WRITE, store_location) as process:
        assert process.stdout.readline() == "writing\n"
        process.kill()
    put(store, team("later"))
    assert ids(stored(store, Team)) == ["committed", "later"]


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(Unavailable, match="closed"):
        stored(store, Team)
    with pytest.raises(Unavailable, match="closed"):
        put(store, team("a"))


def test_queries_see_every_earlier_change_and_deletion_of_their_transaction(store):
    chance, names, agents = random.Random(1), ["r1", "r2", "r3"], ["a", "b"]
    expected = {}
    for _ in range(8):
        with store.write() as tx:
            for _ in range(8):
                name = chance.choice(names)
                if chance.random() < 0.35:
                    expected.pop(name, None)
                    tx.delete(RunNode, [name])
                else:
                    expected[name] = chance.choice(agents)
                    tx.put(run_node(name, chance.randrange(9), agent=expected[name]))
                for agent in agents:
                    own = sorted(name for name in expected if expected[name] == agent)
                    assert ids(tx.find(RunNode, team="t", agent=agent)) == own
                    assert tx.count(RunNode, team="t", agent=agent) == len(own)


def test_a_reader_beside_deletions_gets_whole_nodes(store):
    nodes = [run_node(f"r{number}") for number in range(300)]

    def churn():
        for _ in range(15):
            put(store, *nodes)
            with store.write() as tx:
                tx.delete(RunNode, ids(nodes))

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        while not churning.done():
            assert all(
                node == nodes[int(node.id[1:])] for node in stored(store, RunNode, team="t", agent="a")
            )
        churning.result()
