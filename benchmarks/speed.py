"""Time Failgraph behind real servers, each figure beside its floor or its rival in the same run.

python -m benchmarks.speed [PART ...] [--data DIR] [--phoenix PROGRAM] [--postgres URL] [--neo4j URL]

Those two databases are wiped. Where two things are compared, their requests take turns, so that noise falls
on both.
"""

import argparse
import json
import logging
import re
import sqlite3
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property, partial
from io import BytesIO
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from benchmarks import made_up_stores
from benchmarks.traced_runs import Trace, emit, requests_for, trace_of
from benchmarks.varied_runs import load_sources, varied_runs
from failgraph.memory.embeddings import load_embedder
from failgraph.traces import read_runs
from tests.made_up import lines, passed
from tests.neo4j import server as neo4j
from tests.postgres.server import wipe
from tests.scripted_llm import Request, Response, ScriptedLlm, reading
from tests.servers import ServerProcess, environment, eventually, phoenix_server

ROOT = Path(__file__).parent.parent
FAILURE_SHARE = 0.15
CLIENTS = 40
RELEASED = "the released version"

Work = Callable[[], object]


def timed(work: Work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(rivals: Sequence[Work], rounds: int = 100) -> list[float]:
    """In milliseconds, after a round to warm up."""
    times = [[timed(work) * 1000 for work in rivals] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def post(server: ServerProcess, route: str, body: bytes) -> None:
    headers = {"Content-Type": "application/json"}
    server.http.post(f"/api/v1/{route}", content=body, headers=headers).raise_for_status()


def get(server: ServerProcess, path: str, **query: str) -> None:
    server.http.get(path, params=query).raise_for_status()


def wait_until_checked(server: ServerProcess, runs: int) -> None:
    while (stats := server.http.get("/api/v1/stats").json())["runs"] < runs or stats["pending"]:
        time.sleep(0.2)


def wait_until_stored(phoenix_file: Path, spans: int) -> None:
    with closing(sqlite3.connect(phoenix_file, timeout=60)) as database:
        while database.execute("SELECT count(*) FROM spans").fetchone()[0] < spans:
            time.sleep(0.2)


def in_turn(work: Callable[[bytes], object], bodies: Sequence[bytes]) -> Work:
    turns = count()
    return lambda: work(bodies[next(turns) % len(bodies)])


def kilobytes(store: Path) -> float:
    return sum(file.stat().st_size for file in store.iterdir()) / 1000


def report(name: str, ours: float, other: float, unit: str, rival: str) -> None:
    print(f"{name}: {ours:,.1f} {unit}, {ours / other:.2f} times {rival} ({other:,.1f})", flush=True)


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder = arguments, folder
        self.sources = load_sources(arguments.data)

    def runs(self, seed: int) -> Iterator[dict]:
        return varied_runs(self.sources, seed, FAILURE_SHARE)

    @cached_property
    def questions(self) -> list[bytes]:
        return [lines([run]) for run in islice(varied_runs(self.sources, 2, 1.0), 101)]

    @cached_property
    def released(self) -> Path:
        archive = subprocess.check_output(["git", "archive", self.arguments.released, "failgraph"], cwd=ROOT)
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(self.folder / "released", filter="data")
        return self.folder / "released"

    @cached_property
    def bulk_file(self) -> Path:
        path = self.folder / "bulk.jsonl"
        path.write_bytes(lines(islice(self.runs(1), self.arguments.runs)))
        return path

    def command(
        self, store: object, *words: object, code: Path = ROOT, stdin: bytes = b"", **settings: str
    ) -> None:
        command = [sys.executable, "-m", "failgraph", *map(str, words)]
        variables = environment(store=store, **settings) | {"PYTHONPATH": str(code)}
        subprocess.run(command, cwd=code, env=variables, input=stdin, capture_output=True, check=True)

    def bulk_rate(self, store: object, code: Path = ROOT) -> float:
        return self.arguments.runs / timed(partial(self.command, store, "ingest", self.bulk_file, code=code))

    @cached_property
    def sqlite(self) -> tuple[Path, float]:
        """A store with the bulk file in it, and the runs a second at which that went in."""
        return self.folder / "sqlite", self.bulk_rate(self.folder / "sqlite")

    @cached_property
    def old_sqlite(self) -> tuple[Path, float]:
        return self.folder / "old", self.bulk_rate(self.folder / "old", self.released)

    @cached_property
    def traces(self) -> list[Trace]:
        return [trace_of(run) for run in self.sources if run["agent"] == "airline"][: self.arguments.runs]

    def on_both(self, name: str, measure: Callable[[ServerProcess], float]) -> tuple[float, float]:
        """On an empty server of this version, and then of the released one."""

        def on(code: Path) -> float:
            with ServerProcess(self.folder / f"{name}-{code == ROOT}", code=code) as server:
                return measure(server)

        return on(ROOT), on(self.released)

    def otlp(self) -> None:
        bodies, headers = [*requests_for(self.traces)], {"Content-Type": "application/x-protobuf"}
        spans, runs = sum(map(len, self.traces)), len(self.traces)

        def rate(url: str, wait: Work) -> float:
            with httpx2.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as http:
                started = time.perf_counter()
                for body in bodies:
                    http.post("/v1/traces", content=body).raise_for_status()
                wait()
                return runs / (time.perf_counter() - started)

        ours, old = self.on_both("otlp", lambda one: rate(one.url, partial(wait_until_checked, one, runs)))
        size = sum(map(len, bodies)) / runs / 1000
        name = f"Airline runs of {spans / runs:.0f} spans and {size:.0f} KB over OTLP, until diagnosed"
        report(name, ours, old, "a second", RELEASED)
        if self.arguments.phoenix:
            with phoenix_server(self.arguments.phoenix, self.folder) as url:
                stored = rate(url, partial(wait_until_stored, self.folder / "phoenix.db", spans))
            report(name, ours, stored, "a second", "Phoenix storing them")

    def sdk(self) -> None:
        """The SDK is offered more than it can send, so what arrives is the most that loses no span."""
        logging.getLogger("opentelemetry").setLevel(logging.ERROR)
        spans_in_a_trace = statistics.mean(map(len, self.traces))

        def offered() -> Iterator[Trace]:
            for trace in islice(cycle(self.traces), 4 * len(self.traces)):
                time.sleep(0.004)
                yield trace

        def rate(server: ServerProcess) -> float:
            processor = BatchSpanProcessor(OTLPSpanExporter(f"{server.url}/v1/traces"))
            seconds = timed(partial(emit, offered(), processor))
            [spans] = re.findall(r'spans_total{status="accepted"} (.+)', server.http.get("/metrics").text)
            return float(spans) / spans_in_a_trace / seconds

        report("Traces from the SDK at its defaults", *self.on_both("sdk", rate), "a second", RELEASED)

    def accept(self) -> None:
        with ServerProcess(self.folder / "accept") as server:
            seconds = timed(partial(post, server, "runs?wait=false", self.bulk_file.read_bytes()))
        rates = self.arguments.runs / seconds, self.old_sqlite[1]
        report("Runs accepted", *rates, "a second", f"the bulk ingest of {RELEASED}")

    def workers(self) -> None:
        """A stand-in that takes two seconds reads one agent's runs, eight at a time for each worker."""
        runs = [passed(n, outcome="unknown") for n in range(min(256, self.arguments.runs))]

        def rate(workers: int) -> float:
            asked_at = []

            def answer(request: Request) -> Response:
                asked_at.append(time.perf_counter())
                return Response(reading(request), delay=2)

            if store := self.arguments.postgres:
                wipe(store)
            with ScriptedLlm() as llm, ExitStack() as stack:
                llm.answers["reading"] = answer
                settings = {"llm_model": "scripted", "llm_base_url": llm.url, "llm_parallel": 8}
                store = store or self.folder / f"workers-{workers}"
                server, *_ = [stack.enter_context(ServerProcess(store, **settings)) for _ in range(workers)]
                post(server, "runs?wait=false", lines(runs))
                eventually(lambda: len(asked_at) >= len(runs))
                eventually(lambda: not server.http.get("/api/v1/stats").json()["waiting_to_be_read"])
            assert len(asked_at) == len(runs), "a run was paid for twice"
            return len(runs) / (asked_at[-1] + 2 - asked_at[0])

        report("Runs read by four workers", rate(4), rate(1), "a second", "one")

    def ingest(self) -> None:
        report("Bulk ingest", self.sqlite[1], self.old_sqlite[1], "runs a second", RELEASED)

    def disk(self) -> None:
        for code in (self.released, ROOT):
            store = self.folder / f"airline-{code == ROOT}"
            files = sorted((self.arguments.data.absolute() / "airline").glob("*.jsonl"))
            self.command(store, "ingest", *files, code=code)
        ours, old = (kilobytes(self.folder / f"airline-{new}") / 390 for new in (True, False))
        report("Disk for each of the 390 airline runs", ours, old, "KB", RELEASED)
        ours, old = (
            kilobytes(self.sqlite[0]) / self.arguments.runs,
            kilobytes(self.old_sqlite[0]) / self.arguments.runs,
        )
        report(f"Disk for each of {self.arguments.runs:,} varied runs", ours, old, "KB", RELEASED)

    def cold(self) -> None:
        for words, stdin in ((("triage", "-"), self.questions[0]), (("patterns",), b"")):
            ours, old = medians(
                [
                    partial(self.command, self.sqlite[0], *words, stdin=stdin),
                    partial(self.command, self.old_sqlite[0], *words, code=self.released, stdin=stdin),
                ],
                rounds=5,
            )
            report(f"`failgraph {words[0]}` from a cold start", ours, old, "ms", RELEASED)
        libraries = [sys.executable, "-c", "import sqlalchemy.orm, pydantic.main, rich.table, typer"]
        [floor] = medians([partial(subprocess.check_call, libraries)], rounds=5)
        report("Importing SQLAlchemy, pydantic, Rich and Typer", floor, old, "ms", "the latter's `patterns`")

    def triage(self) -> None:
        embedder = load_embedder()

        def floor(body: bytes) -> None:
            [run] = read_runs(body, "run")
            embedder.embed([next(step.content for step in run.steps if step.role == "user")])

        with ServerProcess(self.sqlite[0]) as server:
            with ServerProcess(self.old_sqlite[0], code=self.released) as old:
                rivals = [in_turn(partial(post, one, "triage"), self.questions) for one in (server, old)]
                report("Triage", *medians(rivals), "ms", RELEASED)
            rivals = [in_turn(work, self.questions) for work in (partial(post, server, "triage"), floor)]
            report("Triage", *medians(rivals), "ms", "the floor: parse the run and embed its request")
            guard = in_turn(partial(post, server, "guard"), made_up_stores.unfinished_runs(self.sources, 50))
            whole = in_turn(partial(post, server, "triage"), made_up_stores.unfinished_runs(self.sources, 50))
            report("A guard call on 50 steps", *medians([guard, whole]), "ms", "a triage of the same")

    def singles(self) -> None:
        bodies = [lines([run]) for run in islice(self.runs(3), self.arguments.runs // 4)]

        def rate(server: ServerProcess) -> float:
            with ThreadPoolExecutor(CLIENTS) as pool:
                return len(bodies) / timed(lambda: [*pool.map(partial(post, server, "runs"), bodies)])

        report(
            f"{CLIENTS} clients that each wait for one run", *self.on_both("one", rate), "a second", RELEASED
        )

    def load(self) -> None:
        unfinished = made_up_stores.unfinished_runs(self.sources, 50)
        file = lines(islice(self.runs(4), self.arguments.runs))
        with ServerProcess(self.sqlite[0]) as server, ThreadPoolExecutor(1) as pool:
            asks = {
                "triage": in_turn(partial(post, server, "triage"), self.questions),
                "guard": in_turn(partial(post, server, "guard"), unfinished),
            }
            idle, rounds = medians([*asks.values()]), []
            ingest = pool.submit(post, server, "runs", file)
            while not ingest.done():
                rounds.append([timed(ask) * 1000 for ask in asks.values()])
                time.sleep(0.05)
            ingest.result()
        for name, median, times in zip(asks, idle, zip(*rounds, strict=True), strict=True):
            slow = statistics.quantiles(times, n=100, method="inclusive")[98]
            report(f"99th percentile of {name} during a bulk ingest", slow, median, "ms", "the idle median")

    def postgres(self) -> None:
        url = self.arguments.postgres
        wipe(url)
        report("Bulk ingest on PostgreSQL", self.bulk_rate(url), self.sqlite[1], "runs a second", "SQLite")
        with ServerProcess(url) as shared, ServerProcess(self.sqlite[0]) as embedded:
            rivals = [
                in_turn(partial(post, server, "triage"), self.questions) for server in (shared, embedded)
            ]
            report("Triage on PostgreSQL", *medians(rivals), "ms", "SQLite")

    def neo4j(self) -> None:
        """Each side gets the same runs, and an ingest ends only when the graph has them."""
        url, linked, alone = self.arguments.neo4j, self.folder / "linked", self.folder / "alone"
        for store in (self.folder / "warm-up", linked):  # Neo4j plans its queries in the first
            neo4j.wipe(url)
            ours = timed(partial(self.command, store, "ingest", self.bulk_file, graph=url))
        other = timed(partial(self.command, alone, "ingest", self.bulk_file))
        report("Bulk ingest with Neo4j", ours, other, "s", "as long as without")
        requests = {
            "Triage of a run": ("triage", self.questions),
            "Triage of a text": ("triage", [b'{"text": "It acts on an id that it made up"}']),
            "Ingest of one run": ("runs?wait=true", [lines([run]) for run in islice(self.runs(8), 101)]),
        }
        with ServerProcess(linked, graph=url) as first, ServerProcess(alone) as second:
            for name, (route, bodies) in requests.items():
                rivals = [in_turn(partial(post, server, route), bodies) for server in (first, second)]
                report(f"{name} with Neo4j", *medians(rivals), "ms", "as long as without")

    def growth(self) -> None:
        self.compare_sizes("runs", self.arguments.sizes)

    def shapes(self) -> None:
        self.compare_sizes("releases", [50, 500])
        self.compare_sizes("prompts", [500, 5000])
        self.compare_sizes("patterns", [300, 3000])

    def compare_sizes(self, what: str, sizes: Sequence[int]) -> None:
        """Stores of short made-up runs, each with ten times as much of one thing as the one before."""
        with ExitStack() as stack:
            stores = made_up_stores.grown(self.folder, what, sizes)
            servers = [stack.enter_context(ServerProcess(store)) for store in stores]
            for name, request in _requests(what, made_up_stores.question()).items():
                times = medians([partial(request, server) for server in servers], rounds=40)
                for size, before, after in zip(sizes[1:], times, times[1:], strict=False):
                    report(f"{name} with {size:,} {what}", after, before, "ms", "a tenth as many")


def _requests(what: str, question: bytes) -> dict[str, Callable[[ServerProcess], None]]:
    if what == "patterns":
        return {
            "A page of patterns": lambda server: get(server, "/api/v1/patterns"),
            "The home page": lambda server: get(server, "/"),
        }
    release = "1.49" if what == "releases" else "1.9"
    return {
        "Triage": lambda server: post(server, "triage", question),
        "The gate": lambda server: get(server, "/api/v1/regressions", agent="hotel", release=release),
        "Risk": lambda server: post(server, "risk", json.dumps({"agent": "hotel"}).encode()),
    }


def main() -> None:
    parts = ["ingest", "disk", "cold", "triage", "postgres", "neo4j", "load", "growth", "shapes"]
    parts += ["otlp", "sdk", "accept", "singles", "workers"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--phoenix", type=Path, help="the `phoenix` program of an environment that has it")
    parser.add_argument("--postgres", help="a PostgreSQL database, such as the one from `make postgres`")
    parser.add_argument("--neo4j", help="a Neo4j without a password, such as the one from `make neo4j`")
    parser.add_argument("--released", default="be208fe", help="the commit to compare with")
    parser.add_argument("--runs", type=int, default=5000, help="how many make a bulk ingest")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    arguments = parser.parse_args()
    if unknown := {*arguments.parts} - {*parts}:
        parser.error(f"no part is named {min(unknown)}")
    with TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        for part in arguments.parts or [part for part in parts if vars(arguments).get(part, True)]:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
