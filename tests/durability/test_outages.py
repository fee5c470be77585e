from random import Random
from types import SimpleNamespace

import pytest

from failgraph import Failgraph
from failgraph.graph_schema import StoreFull
from failgraph.storage import sqlite as sqlite_store
from tests.made_up import guessed, lines, passed
from tests.made_up_spans import chat_span, export
from tests.servers import eventually, serving
from tests.stored import assert_whole


def test_postgres_going_away_gives_503_and_service_returns_with_it(postgres_server):
    with serving(postgres_server.url) as http:
        assert http.post("/api/v1/runs", json=guessed(1)).status_code == 200

        postgres_server.kill()
        for reply in (
            http.get("/healthz"),
            http.post("/api/v1/runs", json=guessed(2)),
            http.post("/api/v1/triage", json=guessed(2)),
            http.post("/v1/traces", json=export(chat_span(1))),
        ):
            assert (reply.status_code, "Retry-After" in reply.headers) == (503, True)
            assert "PostgreSQL" in reply.json()["detail"]

        postgres_server.start()
        eventually(lambda: http.get("/healthz").is_success)
        assert http.post("/api/v1/runs", json=guessed(2)).status_code == 200
        assert http.get("/api/v1/stats").json()["runs"] == 2
    assert_whole(postgres_server.url)


@pytest.fixture
def small_disk(monkeypatch):
    """SQLite reports a database at its page limit exactly as it does a full disk."""
    connect = sqlite_store.sqlite3.connect

    def limited(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 400")
        return connection

    monkeypatch.setattr(sqlite_store.sqlite3, "connect", limited)


def test_a_full_disk_is_a_clear_error_and_loses_nothing(small_disk, tmp_path):
    with serving(tmp_path) as http:
        assert http.post("/api/v1/runs", json=guessed(0)).status_code == 200

        incompressible = (passed(n, prompt=Random(n).randbytes(25_000).hex(" ")) for n in range(1, 100))
        reply = http.post("/api/v1/runs", content=lines(incompressible))

        assert (reply.status_code, "full" in reply.json()["detail"]) == (507, True)
        assert http.get("/api/v1/stats").json()["runs"] == 1
    assert_whole(tmp_path)


def test_writes_stop_short_of_a_full_disk_and_a_deletion_gives_room_back(tmp_path, monkeypatch):
    def bulky(number):
        return passed(number, user="ada", prompt=Random(number).randbytes(10_000).hex(" "))

    with Failgraph(tmp_path) as service:
        service.ingest([bulky(number) for number in range(5)])
    before = (tmp_path / "failgraph.db").stat().st_size
    monkeypatch.setattr(sqlite_store.shutil, "disk_usage", lambda _: SimpleNamespace(total=2**40, free=2**20))

    with Failgraph(tmp_path) as service:
        with pytest.raises(StoreFull):
            service.ingest(bulky(5))
        assert service.runs.delete_all(user="ada").deleted == 5
        assert (tmp_path / "failgraph.db").stat().st_size < before - 50_000
