"""Accepted runs are checked by jobs, whichever process is left to run them."""

import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import text

from failgraph import Failgraph
from failgraph.service.ingest import pipeline
from failgraph.service.operate.worker import Worker
from failgraph.storage import jobs, open_store
from tests.made_up import guessed, lines, passed
from tests.servers import environment, eventually, serving
from tests.stored import assert_whole, on_both_databases


@contextmanager
def working(store):
    with Failgraph(store) as service, Worker(service._runtime).running():
        yield service


def queued(service):
    with service._store.read() as tx:
        return tx.scalars(text("SELECT args->>'name' FROM procrastinate_jobs")).all()


@on_both_databases
def test_a_worker_checks_what_another_process_accepted(store_location):
    with Failgraph(store_location) as service:
        assert all(run.pending for run in service.ingest([passed(1), guessed(2)], wait=False).runs)
        command = [sys.executable, "-m", "failgraph", "worker"]
        with subprocess.Popen(command, env=environment(store=store_location)) as worker:
            try:
                eventually(lambda: not service.stats().pending)
            finally:
                worker.terminate()

        assert (worker.returncode, service.runs.get("r2").diagnosis.step) == (0, 3)
    assert_whole(store_location)


def test_a_job_is_committed_with_its_runs_and_waits_once(postgres_url):
    with Failgraph(postgres_url) as service:
        with pytest.raises(KeyError), service._store.write("default") as tx:
            pipeline.check_runs.enqueue(tx, "default", "hotel")
            raise KeyError
        assert queued(service) == []

        for number in (1, 2):
            service.ingest(guessed(number), wait=False)
        assert queued(service) == ["check_runs"]


def test_the_job_of_a_dead_worker_is_taken_over(postgres_url, monkeypatch):
    monkeypatch.setattr(jobs, "HEARTBEAT_SECONDS", 0.1)
    with Failgraph(postgres_url) as service:
        service.ingest(guessed(1), wait=False)
        with service._store.write() as tx:
            tx.execute(text("INSERT INTO procrastinate_workers VALUES (DEFAULT, now() - interval '20s')"))
            tx.execute(text("SELECT procrastinate_fetch_job_v2(NULL, id) FROM procrastinate_workers"))

    with working(postgres_url) as service:
        eventually(lambda: not service.stats().pending)


def test_a_worker_outlasts_a_crash_of_postgres(postgres_server):
    with working(postgres_server.url) as service:
        service.ingest(guessed(1), wait=False)
        eventually(lambda: not service.stats().pending)
        postgres_server.kill()
        postgres_server.start()

        service.ingest(guessed(2), wait=False)
        eventually(lambda: not service.stats().pending)


@on_both_databases
def test_a_lock_has_one_holder(store, store_location):
    with closing(open_store(store_location)) as other:
        with store.lock("a") as first, other.lock("a") as second, other.lock("b") as unrelated:
            assert (first, second, unrelated) == (True, False, True)
        with other.lock("a") as later:
            assert later


def test_a_caller_who_waits_gets_the_runs_beside_one_that_crashes(embedded, monkeypatch):
    facts_of = pipeline.facts_of
    monkeypatch.setattr(
        pipeline, "facts_of", lambda seen, log: 1 / 0 if seen.run.external_id == "r1" else facts_of(seen, log)
    )

    aside, other = embedded.ingest([guessed(1), guessed(2)]).runs

    assert (aside.pending, aside.diagnosis, other.diagnosis.step) == (False, None, 3)
    assert "ZeroDivisionError" in embedded.runs.get("r1").error


def test_past_the_backlog_a_server_asks_for_the_runs_later(tmp_path):
    with serving(tmp_path, jobs=False, max_backlog=2) as http:

        def send(*numbers, wait):
            return http.post("/api/v1/runs", content=lines(map(passed, numbers)), params={"wait": wait})

        assert send(1, 2, wait=False).status_code == 200
        for refused in (send(3, wait=False), http.post("/v1/traces", json={"resourceSpans": []})):
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
        assert "failgraph_pending_runs 2.0" in http.get("/metrics").text

        assert send(1, wait=True).status_code == 200
        assert send(3, wait=False).json()["runs"][0]["status"] == "created"
