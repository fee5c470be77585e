from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import text

from failgraph.graph_schema import IncompatibleStore, Unavailable
from failgraph.memory.usage import add_usage, load_usage
from failgraph.storage import FORMAT_VERSION, open_store
from failgraph.storage.models import Team
from tests.storage.samples import put, stored, team
from tests.stored import on_both_databases


@on_both_databases
def test_an_error_undoes_everything(store):
    put(store, team("a"))
    with pytest.raises(ZeroDivisionError), store.write() as tx:
        tx.put(team("b"))
        tx.delete(Team, ["a"])
        raise ZeroDivisionError
    assert stored(store, Team) == [team("a")]


@on_both_databases
def test_a_read_is_a_snapshot_and_waits_for_no_writer(store):
    with store.read() as reader:
        with store.write() as writer:
            writer.put(team("a"))
            writer.flush()
            assert reader.count(Team) == 0
        assert reader.count(Team) == 0


@on_both_databases
def test_servers_that_open_a_new_store_at_once_lose_no_update(store_location):
    def work(number):
        with closing(open_store(store_location)) as store:
            for turn in range(10):
                with store.write(f"team {number % 2}") as tx:
                    add_usage(tx, f"team {number % 2}", llm_calls=1)
                    tx.get(Team, str(turn))
                    tx.put(team(str(turn)))  # which both teams write

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    with closing(open_store(store_location)) as store, store.read() as tx:
        assert [load_usage(tx, f"team {number}").llm_calls for number in (0, 1)] == [30, 30]


def test_on_postgres_a_write_holds_up_its_own_team_and_no_other(postgres_url):
    def write(store, name):
        with store.write(name) as tx:
            add_usage(tx, name, llm_calls=1)

    one, two = open_store(postgres_url), open_store(postgres_url)
    with closing(one), closing(two), ThreadPoolExecutor() as pool:
        with one.write("a") as tx:
            pool.submit(write, two, "b").result(timeout=30)
            waiting = pool.submit(write, two, "a")
            while not tx.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted")):
                assert not waiting.done()
        waiting.result()


@on_both_databases
def test_a_newer_format_is_refused_also_by_a_store_already_open(store, store_location):
    with store.write() as tx:
        tx.execute(text(f"UPDATE failgraph_version SET version_num = '{FORMAT_VERSION + 1}'"))
    with pytest.raises(IncompatibleStore, match="upgrade Failgraph"):
        open_store(store_location)
    with pytest.raises(IncompatibleStore):
        put(store, team("a"))


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(Unavailable, match="closed"):
        stored(store, Team)
