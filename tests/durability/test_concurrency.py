import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from failgraph.storage.models import DiagnosisNode, Pattern, RootCause, RunNode
from tests.made_up import guessed, lines, passed, timed_out
from tests.servers import ServerProcess, environment
from tests.stored import all_nodes, assert_whole, on_both_databases

RUNS = [(passed, guessed, timed_out)[number % 3](number) for number in range(90)]


def post(server, runs):
    reply = server.http.post("/api/v1/runs", content=lines(runs))
    assert reply.status_code == 200, reply.text
    return reply.json()["runs"]


def assert_no_duplicates(location, replies):
    assert sum(run["status"] == "created" for run in replies) == len(RUNS)
    assert not any(run["pending"] for run in replies)
    nodes = all_nodes(location)
    assert [len(nodes[kind]) for kind in (RunNode, DiagnosisNode, RootCause, Pattern)] == [90, 60, 2, 2]
    assert_whole(location)


def test_the_cli_beside_a_server(tmp_path):
    store, traces = tmp_path / "store", tmp_path / "runs.jsonl"
    traces.write_bytes(lines(RUNS))
    command = [sys.executable, "-m", "failgraph", "ingest", traces, "--json"]

    with ServerProcess(store) as server:
        clis = [
            subprocess.Popen(command, env=environment(store=store), stdout=subprocess.PIPE) for _ in range(2)
        ]
        replies, sent = [], 0
        while sent < len(RUNS) and any(cli.poll() is None for cli in clis):
            replies += post(server, [RUNS[-1 - sent]])
            sent += 1
        replies += [run for cli in clis for run in json.loads(cli.communicate()[0])["runs"]]

    assert_no_duplicates(store, replies)


@on_both_databases
def test_sixteen_clients_of_two_servers(store_location):
    with ServerProcess(store_location) as one, ServerProcess(store_location) as two:

        def client(number):
            server = (one, two)[number % 2]
            replies = post(server, RUNS[number * 6 % 90 :][:15])
            assert server.http.post("/api/v1/triage", json=guessed(999)).status_code == 200
            return replies

        with ThreadPoolExecutor(16) as pool:
            replies = [run for runs in pool.map(client, range(16)) for run in runs]
        assert_no_duplicates(store_location, replies)

        label = {"key": "only-on-one", "root_cause": "It did not retry."}
        post(one, [timed_out(1000, agent="spa", diagnosis=label)])
        [result] = two.http.post("/api/v1/triage", json=timed_out(1001, agent="spa")).json()["results"]

    assert "only-on-one" in [match["key"] for match in result["matches"]]
