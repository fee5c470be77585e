"""Kill one of two servers again and again under mixed load, and then audit the store.

python -m benchmarks.soak [--store URL] [--kills 200] [--seed 1]

The store must be empty. The seed fixes what is sent and which server dies, though not how threads interleave.
"""

import argparse
import logging
import multiprocessing
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from tempfile import TemporaryDirectory

import httpx2

from failgraph.api import serve
from failgraph.service.runtime import Runtime
from failgraph.service.settings import Settings
from failgraph.storage.models import DiagnosisNode, Pattern, RootCause, RunNode
from tests.made_up import guessed, lines, passed, silent, timed_out
from tests.servers import eventually
from tests.stored import all_nodes, assert_whole

CLIENTS = 4
MOST_REQUESTS = 20_000
"""For each client."""

# Forked from a process that has done the imports, a server is back in a second.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    ["failgraph.api", "tests.stored", "onnxruntime", "neo4j", "sklearn.linear_model"]
)


def _serve(store: str, port: int) -> None:
    logging.disable(logging.WARNING)
    serve(Runtime(Settings(store=store, workers=1)), "127.0.0.1", port)


class Server:
    def __init__(self, store: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._store, self._port = store, probe.getsockname()[1]
        self.http = httpx2.Client(base_url=f"http://127.0.0.1:{self._port}", timeout=120, trust_env=False)
        self.start()

    def start(self) -> None:
        self._process = _processes.Process(target=_serve, args=(self._store, self._port), daemon=True)
        self._process.start()
        eventually(self._is_up)

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def _is_up(self) -> bool:
        assert self._process.is_alive(), "the server did not start"
        with suppress(httpx2.TransportError):
            return self.http.get("/healthz").is_success
        return False


class Client:
    """Sends new runs, runs that others send too, late outcomes, deletions and triages."""

    def __init__(self, number: int, seed: int, servers: list[Server]) -> None:
        self._random, self._servers, self._number = Random(f"{seed} {number}"), servers, number
        self.acknowledged: set[str] = set()
        self.deleted: set[str] = set()
        self.outcomes: dict[str, str] = {}
        self.answers: Counter[str] = Counter()

    def work(self, done: threading.Event) -> None:
        for turn in range(MOST_REQUESTS):
            if done.wait(0.1):
                return
            own = (turn * CLIENTS + self._number) * 100
            choice = self._random.random()
            if choice < 0.4:
                self._ingest(range(own, own + self._random.choice([1, 1, 1, 4, 12])))
            elif choice < 0.6:
                self._ingest([10**8 + turn // 3, 10**8 + turn // 3 + 1])
            elif choice < 0.72:
                self._label(own)
            elif choice < 0.76:
                self._delete(own)
            else:
                self._request("POST", "/triage", content=lines([guessed(own)]))

    def _ingest(self, numbers, **facts: str) -> list[str]:
        reply = self._request("POST", "/runs", content=lines(_run(number) | facts for number in numbers))
        run_ids = [run["id"] for run in reply["runs"]] if reply else []
        self.acknowledged.update(run_ids)
        return run_ids

    def _label(self, number: int) -> None:
        for run_id in self._ingest([number], outcome="unknown"):
            outcome = _run(number)["outcome"]
            if self._request("PUT", f"/runs/{run_id}/outcome", json={"outcome": outcome}):
                self.outcomes[run_id] = outcome

    def _delete(self, number: int) -> None:
        for run_id in self._ingest([number]):
            self.acknowledged.remove(run_id)
            if self._request("DELETE", f"/runs/{run_id}"):
                self.deleted.add(run_id)

    def _request(self, method: str, path: str, **content: object) -> dict | None:
        try:
            reply = self._random.choice(self._servers).http.request(method, f"/api/v1{path}", **content)
        except httpx2.TransportError as error:
            self.answers["refused" if isinstance(error, httpx2.ConnectError) else "cut off"] += 1
            return None
        self.answers[str(reply.status_code)] += 1
        return reply.json() if reply.is_success else None


def _run(number: int) -> dict:
    random = Random(number)
    facts = {"release": f"1.{random.randrange(3)}", "task": f"t{random.randrange(40)}"}
    run = random.choice([passed, passed, passed, guessed, timed_out, silent])(number, **facts)
    if run["outcome"] == "failure" and random.random() < 0.3:  # so that patterns keep being founded
        key = f"k{random.randrange(60)}"
        run["diagnosis"] = {"key": key, "root_cause": f"It hit the problem {key}."}
    return run


def audit(store: str, clients: list[Client]) -> None:
    nodes = all_nodes(store)
    runs = {run.id: run for run in nodes[RunNode]}
    assert len(runs) == len(nodes[RunNode]) == len({run.external_id for run in runs.values()})
    for client in clients:
        assert client.acknowledged <= runs.keys() and not client.deleted & runs.keys()
        assert all(runs[run_id].outcome == outcome for run_id, outcome in client.outcomes.items())
    causes = nodes[RootCause]
    assert len({cause.fingerprint.model_dump_json() for cause in causes}) == len(causes)
    assert len({pattern.title for pattern in nodes[Pattern]}) == len(nodes[Pattern])
    voters = [d for d in nodes[DiagnosisNode] if d.current and d.source != "memory"]
    votes = Counter(one.root_cause_id for one in voters if one.category != "inconclusive")
    assert all(sum(cause.votes.judges.values()) == votes[cause.id] for cause in causes)
    assert_whole(store)
    print(f"{len(runs):,} runs and {len(nodes[Pattern])} patterns. Every counter equals its recount.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="by default an embedded one in a temporary folder")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    random, done = Random(arguments.seed), threading.Event()
    with TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool:
        store = arguments.store or folder
        servers = [Server(store), Server(store)]
        clients = [Client(number, arguments.seed, servers) for number in range(CLIENTS)]
        working = [pool.submit(client.work, done) for client in clients]
        try:
            for _ in range(arguments.kills):
                time.sleep(random.uniform(0.1, 0.9))
                victim = random.choice(servers)
                victim.kill()
                victim.start()
        finally:
            done.set()
        for work in working:
            work.result()
        eventually(lambda: not servers[0].http.get("/api/v1/stats").json()["pending"])
        for server in servers:
            server.kill()
        answers = sum((client.answers for client in clients), Counter())
        print(f"{arguments.kills} kills. Requests: {dict(answers)}")
        audit(store, clients)
        assert not any(status.isdigit() and status != "200" for status in answers)


if __name__ == "__main__":
    main()
