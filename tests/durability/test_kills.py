import random
import subprocess
import sys
import time

from failgraph import Failgraph
from tests.made_up import guessed, passed, timed_out
from tests.servers import ServerProcess, eventually
from tests.stored import assert_whole

KILLS = 20

# Prints the ids of each batch once it is acknowledged.
WRITER = """
import itertools, sys
from failgraph import Failgraph
from tests.durability.test_kills import batch
with Failgraph(sys.argv[1]) as service:
    for number in itertools.count(int(sys.argv[2])):
        print(*(run.id for run in service.ingest(batch(number)).runs), flush=True)
"""


def batch(number):
    about = {"release": f"1.{number}", "prompt": f"Prompt {number % 7}."}
    labelled = guessed(4, diagnosis={"key": f"key-{number % 5}", "root_cause": "It guessed."}, **about)
    return [passed(1, **about), guessed(2, **about), timed_out(3, **about), labelled]


def test_kills_in_mid_ingest_lose_no_acknowledged_run(store_location, pytestconfig):
    pauses, acknowledged = random.Random(7), []
    for kill in range(KILLS):
        command = [sys.executable, "-c", WRITER, store_location, str(kill * 1000)]
        with subprocess.Popen(
            command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, text=True
        ) as writer:
            printed = writer.stdout.readline()
            time.sleep(pauses.uniform(0, 0.15))
            writer.kill()
            printed += writer.stdout.read()
        acknowledged += printed[: printed.rindex("\n")].split()
        assert_whole(store_location)

    with Failgraph(store_location) as service:
        assert not any(service.runs.get(run_id).pending for run_id in acknowledged)
    with ServerProcess(store_location) as server:
        eventually(lambda: server.http.get("/api/v1/stats").json()["pending"] == 0)
    assert_whole(store_location)
