"""Kill servers, workers and databases again and again under mixed load, and then audit the store.

python -m benchmarks.soak [--postgres] [--kills 200] [--seed 1]

Two servers share a SQLite store. With `--postgres`, two servers that run no jobs and two workers share a
throwaway PostgreSQL and Neo4j. The seed fixes what is sent and what dies, though not how threads interleave.
"""

import argparse
import logging
import multiprocessing
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from random import Random
from tempfile import TemporaryDirectory

import httpx2

from failgraph import Failgraph
from failgraph.api import serve, work
from failgraph.service.runtime import Runtime
from failgraph.service.settings import Settings
from failgraph.storage.models import DiagnosisNode, Pattern, RootCause, RunNode
from tests.made_up import guessed, lines, passed, silent, timed_out
from tests.neo4j.server import Neo4jServer
from tests.postgres.server import PostgresServer
from tests.servers import eventually
from tests.stored import all_nodes, assert_whole

CLIENTS = 4
MOST_REQUESTS = 20_000
"""For each client."""

# Forked from a process that has done the imports, a server is back in a second.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    ["failgraph.api", "tests.stored", "onnxruntime", "neo4j", "procrastinate", "sklearn.linear_model"]
)


def _run_process(settings: dict, port: int | None) -> None:
    logging.disable(logging.WARNING)
    runtime = Runtime(Settings(**settings, workers=1))
    if port:
        serve(runtime, "127.0.0.1", port, jobs=not runtime.settings.graph)
    else:
        work(runtime, "127.0.0.1", None)


class Worker:
    def __init__(self, settings: dict, port: int | None = None) -> None:
        self._arguments = settings, port

    def start(self) -> None:
        self._process = _processes.Process(target=_run_process, args=self._arguments, daemon=True)
        self._process.start()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()


class Server(Worker):
    def __init__(self, settings: dict) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        super().__init__(settings, port)
        self.http = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)

    def start(self) -> None:
        super().start()
        eventually(self._is_up)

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
        runs = lines(_run(number) | facts for number in numbers)
        reply = self._request("POST", "/runs", content=runs, params={"wait": self._random.random() < 0.5})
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
    set_aside = sum(bool(run.error) for run in runs.values())
    print(f"{len(runs):,} runs, {set_aside} of them set aside. Every counter equals its recount.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="with workers and Neo4j")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    random, done = Random(arguments.seed), threading.Event()
    with TemporaryDirectory() as folder, ThreadPoolExecutor(CLIENTS) as pool, ExitStack() as stack:
        settings, odds = {"store": folder}, {}
        if arguments.postgres:
            postgres, neo4j = stack.enter_context(closing(PostgresServer())), Neo4jServer(f"{folder}/neo4j")
            settings = {"store": postgres.url, "graph": neo4j.url}
            odds = {postgres: 8, neo4j: 2, Worker(settings): 20, Worker(settings): 20}
        servers = [Server(settings), Server(settings)]
        odds |= dict.fromkeys(servers, 25)
        for process in odds:
            process.start()
            stack.callback(process.kill)
        clients = [Client(number, arguments.seed, servers) for number in range(CLIENTS)]
        working = [pool.submit(client.work, done) for client in clients]
        victims = random.choices([*odds], [*odds.values()], k=arguments.kills)
        try:
            for number, victim in enumerate(victims, 1):
                time.sleep(random.uniform(0.1, 0.9))
                victim.kill()
                victim.start()
                print(f"\r{number} kills", end="", flush=True)
        finally:
            done.set()
        for client in working:
            client.result()
        answers = sum((client.answers for client in clients), Counter())
        print(f": {dict(Counter(type(victim).__name__ for victim in victims))}. Requests: {dict(answers)}")
        while pending := _pending(servers[0]):
            eventually(lambda: _pending(servers[0]) < pending)
        for process in odds:
            if isinstance(process, Worker):
                process.kill()
        audit(settings["store"], clients)
        assert {status for status in answers if status.isdigit()} <= {"200", arguments.postgres and "503"}
        if arguments.postgres:
            with Failgraph(**settings) as service:
                differences = service.maintenance.graph_differences()
            assert not differences, differences
            print("The graph equals a rebuild.")


def _pending(server: Server) -> int:
    return server.http.get("/api/v1/stats").json()["pending"]


if __name__ == "__main__":
    main()
