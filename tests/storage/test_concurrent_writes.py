"""Writers that run side by side. Each test stops one in mid-transaction while another commits."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from failgraph.graph_schema.nodes import BaselineNode, Lease, Team, Usage
from failgraph.memory import leases
from failgraph.memory.leases import lease
from failgraph.storage import open_store
from tests.storage.samples import START, put, stored, team


@pytest.fixture
def neo4j(neo4j_url):
    with closing(open_store(neo4j_url)) as store:
        for name in ("t", "other"):  # a team's first write makes its locks
            store.write_concurrently(name, lambda tx: None)
        yield store


@pytest.fixture(autouse=True)
def _each_writer_a_slot_of_its_own(monkeypatch):
    turns = iter(range(10**6))
    monkeypatch.setattr("failgraph.storage.neo4j.locks.choice", lambda slots: slots[next(turns) % 32])


def interleaved(store, work):
    """Runs `work` twice, the second whole between the first one's reads and its commit."""
    attempts = []

    def interrupted(tx):
        work(tx)
        attempts.append(1)
        if len(attempts) == 1:
            store.write_concurrently("t", work)

    store.write_concurrently("t", interrupted)
    return len(attempts)


def test_counts_add_up_with_no_second_attempt(neo4j):
    node = BaselineNode(id="b", team="t", agent="a")
    node.baseline.add(["leaving"], failed=False, runs=2)
    put(neo4j, node)

    def count(tx):
        node = tx.get(BaselineNode, "b")
        node.baseline.add(["coming"], failed=True)
        node.baseline.add(["leaving"], failed=False, runs=-1)
        tx.put(node)

    assert interleaved(neo4j, count) == 1
    [node] = stored(neo4j, BaselineNode)
    assert (node.baseline.passed, node.baseline.failed, node.baseline.counts("coming")) == (0, 2, (0, 2))
    assert node.baseline.counts("leaving") == (0, 0)


@pytest.mark.parametrize("exists", [True, False])
def test_any_other_clash_is_done_again(neo4j, exists):
    if exists:
        put(neo4j, team("a", ""))

    def append(tx):
        tx.put(team("a", (tx.get(Team, "a") or team("a", "")).name + "x"))

    assert interleaved(neo4j, append) == 2
    assert stored(neo4j, Team) == [team("a", "xx")]


def test_a_node_that_a_query_finds_after_it_was_missing_is_not_overwritten(neo4j):
    rivals = []

    def count(tx):
        usage = tx.get(Usage, "u") or Usage(id="u", team="t")
        if not rivals:
            rivals.append(count)
            neo4j.write_concurrently("t", count)
        tx.find(Usage)
        usage.llm_calls += 1
        tx.put(usage)

    neo4j.write_concurrently("t", count)
    assert stored(neo4j, Usage)[0].llm_calls == 2


def test_one_teams_write_holds_up_its_own_writers_and_no_others(neo4j):
    def add(name):
        return pool.submit(neo4j.write_concurrently, name, lambda tx: tx.put(team(name)))

    with ThreadPoolExecutor() as pool:
        with neo4j.write("t"):
            own = add("t")
            add("other").result()
            assert not wait([own], timeout=0.3).done
        own.result()
    assert [node.id for node in stored(neo4j, Team)] == ["other", "t"]


def test_many_writers_lose_no_count_and_found_once_under_a_lock(store):
    def work(number, tx):
        usage = tx.get(Usage, "u") or Usage(id="u", team="t")
        usage.llm_calls += 1
        tx.put(usage)
        tx.lock("founding")
        if not tx.count(Team):
            tx.put(team(f"founder {number}"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.write_concurrently("t", lambda tx: work(n, tx)), range(40)))
    assert (stored(store, Usage)[0].llm_calls, len(stored(store, Team))) == (40, 1)


def test_a_lease_has_one_holder_for_as_long_as_it_works(store, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 60)
    with lease(store, "job") as first, lease(store, "job") as second, lease(store, "other job") as third:
        assert (first, second, third) == (True, False, True)
    with lease(store, "job") as afterwards:
        assert afterwards


def test_a_lease_is_renewed(sqlite_store, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.03)
    with lease(sqlite_store, "job"):
        first = stored(sqlite_store, Lease)[0].until
        while stored(sqlite_store, Lease)[0].until == first:
            time.sleep(0.01)
        assert stored(sqlite_store, Lease)[0].until > first


def test_the_lease_of_a_dead_holder_is_taken_over(store):
    put(store, Lease(id="job", holder="dead", until=START.replace(year=2000)))
    with lease(store, "job") as held:
        assert held
