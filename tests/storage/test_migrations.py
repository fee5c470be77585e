"""Opening a store brings it up to date, or refuses it."""

from contextlib import closing
from io import BytesIO

import pytest
from neo4j import GraphDatabase

from failgraph.graph_schema import IncompatibleStore
from failgraph.graph_schema.nodes import Team
from failgraph.memory.archive import export_memory, import_memory
from failgraph.storage import migrations, open_store
from tests.storage.samples import ids, put, stored, team


def appending(suffix):
    def edit(document):
        document["name"] += suffix

    return {Team: edit}


@pytest.fixture
def add_migrations(monkeypatch):
    released = migrations.MIGRATIONS
    return lambda *steps: monkeypatch.setattr(migrations, "MIGRATIONS", [*released, *steps])


def names_at(location):
    with closing(open_store(location)) as store:
        return {node.name for node in stored(store, Team)}


def test_pending_steps_run_once_and_in_order(store, store_location, add_migrations):
    put(store, *(team(str(number), "v1") for number in range(600)))
    add_migrations(appending(" v2"), appending(" v3"))
    assert names_at(store_location) == names_at(store_location) == {"v1 v2 v3"}
    add_migrations(appending(" v2"), appending(" v3"), appending(" v4"))
    assert names_at(store_location) == {"v1 v2 v3 v4"}


def test_an_older_export_is_migrated_as_it_is_imported(store, tmp_path, add_migrations):
    put(store, team("a", "v1"))
    export_memory(store, export := BytesIO())
    add_migrations(appending(" v2"))
    with closing(open_store(str(tmp_path / "newer"))) as newer:
        import_memory(newer, export.getvalue().splitlines(), "export")
    assert names_at(str(tmp_path / "newer")) == {"v1 v2"}


def test_a_migration_that_broke_off_edits_each_node_once(store, store_location, add_migrations):
    def fail_in_the_second_batch(document):
        document["name"] += f" v{2 // (document['id'] != '599')}"

    put(store, *(team(f"{number:03}", "v1") for number in range(600)))
    add_migrations({Team: fail_in_the_second_batch})
    with pytest.raises(ZeroDivisionError):
        open_store(store_location)
    add_migrations(appending(" v2"))
    assert names_at(store_location) == {"v1 v2"}


def test_a_newer_format_is_refused_also_by_a_store_already_open(store, store_location, add_migrations):
    add_migrations({})
    open_store(store_location).close()
    add_migrations()
    with pytest.raises(IncompatibleStore, match=r"format version 3.*up to version 2; upgrade"):
        open_store(store_location)
    with pytest.raises(IncompatibleStore):
        put(store, team("a"))


def test_a_new_index_on_a_new_field_finds_the_older_nodes(store, store_location, monkeypatch):
    class LaterTeam(Team):
        indexes = (("colour",),)

        colour: str = "red"

    put(store, team("old"))
    backend = "neo4j" if "://" in store_location else "sqlite"
    for module in ("migrations", "transactions", f"{backend}.schema"):
        monkeypatch.setattr(f"failgraph.storage.{module}.NODE_KINDS", (LaterTeam,))
    with closing(open_store(store_location)) as later:
        put(later, LaterTeam(id="new", name="", colour="blue"))
        found = [ids(stored(later, LaterTeam, colour=colour)) for colour in ("red", "blue")]
    if backend == "neo4j":  # a wipe leaves indexes
        with GraphDatabase.driver(store_location) as driver:
            driver.execute_query("DROP INDEX Team__colour", database_="neo4j")
    assert found == [["old"], ["new"]]
