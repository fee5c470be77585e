import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

from failgraph import Failgraph
from tests.made_up import guessed, passed, timed_out
from tests.servers import PATIENCE, ServerProcess, eventually
from tests.stored import assert_whole, on_both_databases

KILLS = 5

# Forked from a process that has done the imports, a writer starts at once.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [__name__, "pytest", "psycopg", "onnxruntime", "huggingface_hub", "sklearn.linear_model"]
)


def batch(number):
    about = {"release": f"1.{number}", "prompt": f"Prompt {number % 7}."}
    labelled = guessed(4, diagnosis={"key": f"key-{number % 5}", "root_cause": "It guessed."}, **about)
    return [passed(1, **about), guessed(2, **about), timed_out(3, **about), labelled]


def write(location, first, acknowledge):
    with Failgraph(location) as service:
        for number in itertools.count(first):
            acknowledge.send([run.id for run in service.ingest(batch(number)).runs])


@on_both_databases
def test_kills_in_mid_ingest_lose_no_acknowledged_run(store_location):
    pauses, acknowledged = random.Random(7), []
    for kill in range(KILLS):
        receiver, sender = processes.Pipe(duplex=False)
        writer = processes.Process(target=write, args=(store_location, kill * 1000, sender), daemon=True)
        with sender:
            writer.start()
        acknowledged += receiver.recv()
        time.sleep(pauses.uniform(0, 0.15))
        writer.kill()
        writer.join()
        with receiver, suppress(EOFError):
            while True:
                acknowledged += receiver.recv()
        assert_whole(store_location)

    with Failgraph(store_location) as service:
        assert not any(service.runs.get(run_id).pending for run_id in acknowledged)
    with ServerProcess(store_location) as server:
        eventually(lambda: server.http.get("/api/v1/stats").json()["pending"] == 0)
    assert_whole(store_location)


KILLED_WHILE_ITS_POOL_WORKS = """
import os, signal, time
from failgraph.service.ingest.pool import ProcessPool

def work(server):
    os.kill(server, signal.SIGKILL)
    time.sleep(3600)

list(ProcessPool(2).map(work, [os.getpid()]))
"""


def test_pool_processes_end_with_a_killed_server():
    command = [sys.executable, "-c", KILLED_WHILE_ITS_POOL_WORKS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as server:
        try:
            server.communicate(timeout=PATIENCE)  # the pipe stays open while any of them lives
        except subprocess.TimeoutExpired:
            os.killpg(server.pid, signal.SIGKILL)
            raise
    assert server.returncode == -signal.SIGKILL
