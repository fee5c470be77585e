"""What only the embedded store promises."""

import sqlite3
from contextlib import closing

import pytest

from failgraph.graph_schema import StoreFull, Unavailable
from failgraph.storage import FORMAT_VERSION, open_store
from failgraph.storage import sqlite as sqlite_module
from failgraph.storage.models import Team
from tests.storage.samples import put, stored, team

SECRET = "a sentence that must leave the disk"


@pytest.fixture
def store_location(tmp_path, monkeypatch):
    monkeypatch.setattr(Team, "sensitive", True)
    return str(tmp_path)


@pytest.fixture
def database(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "failgraph.db", isolation_level=None)) as connection:
        yield connection


def on_disk(folder):
    return any(SECRET.encode() in file.read_bytes() for file in folder.iterdir())


def set_pragma(store, pragma):
    with store.engine.connect() as connection:
        result = connection.exec_driver_sql(f"PRAGMA {pragma}")
        return result.scalar() if result.returns_rows else None


def test_the_file_is_durable_and_records_its_format(store):
    settings = [set_pragma(store, name) for name in ("journal_mode", "synchronous", "user_version")]
    assert settings == ["wal", 2, FORMAT_VERSION]


def test_deleted_text_leaves_the_file_and_its_log(store, tmp_path):
    put(store, team("short", SECRET), team("long", SECRET * 10_000), team("kept"))
    assert on_disk(tmp_path)
    with store.write() as tx:
        tx.delete(Team, ["short", "long"])
    assert not on_disk(tmp_path)


def test_text_that_a_reader_held_leaves_with_the_next_write(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_module, "_SCRUB_WAIT_SECONDS", 0)
    put(store, team("a", SECRET))
    with store.read() as reader, store.write() as tx:
        reader.count(Team)
        tx.delete(Team, ["a"])
    assert on_disk(tmp_path)
    put(store, team("b"))
    assert not on_disk(tmp_path)


def test_a_full_disk_loses_nothing_and_passes(store):
    put(store, team("a"))
    set_pragma(store, "max_page_count = 1")
    with pytest.raises(StoreFull, match="is full"):
        put(store, team("b"), team("c", "x" * 100_000))
    assert stored(store, Team) == [team("a")]
    set_pragma(store, "max_page_count = 100000")
    put(store, team("c", "x" * 100_000))


def test_a_read_only_store_can_still_be_read(store):
    set_pragma(store, "query_only = ON")
    with pytest.raises(Unavailable, match="read-only"):
        put(store, team("a"))
    assert stored(store, Team) == []


def test_a_lock_that_is_never_released_is_reported(store, database):
    set_pragma(store, "busy_timeout = 10")
    database.execute("BEGIN IMMEDIATE")
    with pytest.raises(Unavailable, match="locked by another process"):
        put(store, team("a"))


@pytest.mark.parametrize("intact_bytes", [0, 200])
def test_a_damaged_file_is_reported_and_left_alone(store, tmp_path, intact_bytes):
    store.close()
    file = tmp_path / "failgraph.db"
    damaged = file.read_bytes()[:intact_bytes] + b"\xff" * 9_000
    file.write_bytes(damaged)
    with pytest.raises(Unavailable, match="damaged"):
        open_store(str(tmp_path))
    assert file.read_bytes() == damaged
