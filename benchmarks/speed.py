"""Time Failgraph behind real servers, each figure beside its floor or its rival in the same run.

python -m benchmarks.speed [PART ...] [--data DIR] [--postgres URL] [--neo4j URL] [--released COMMIT]

Those two databases are wiped. Where two things are compared, their requests take turns, so that noise falls
on both.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial
from io import BytesIO
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import made_up_stores
from benchmarks.varied_runs import load_sources, varied_runs
from failgraph.memory.embeddings import load_embedder
from failgraph.traces import read_runs
from tests.made_up import lines
from tests.neo4j import server as neo4j
from tests.postgres.server import wipe
from tests.servers import ServerProcess, environment

ROOT = Path(__file__).parent.parent
FAILURE_SHARE = 0.15
BULK = 5000
CLIENTS = 40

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
        path.write_bytes(lines(islice(self.runs(1), BULK)))
        return path

    def command(
        self, store: object, *words: object, code: Path = ROOT, stdin: bytes = b"", **settings: str
    ) -> None:
        command = [sys.executable, "-m", "failgraph", *map(str, words)]
        variables = environment(store=store, **settings) | {"PYTHONPATH": str(code)}
        subprocess.run(command, cwd=code, env=variables, input=stdin, capture_output=True, check=True)

    def bulk_rate(self, store: object, code: Path = ROOT) -> float:
        return BULK / timed(partial(self.command, store, "ingest", self.bulk_file, code=code))

    @cached_property
    def sqlite(self) -> tuple[Path, float]:
        """A store with the bulk file in it, and the runs a second at which that went in."""
        return self.folder / "sqlite", self.bulk_rate(self.folder / "sqlite")

    @cached_property
    def old_sqlite(self) -> tuple[Path, float]:
        return self.folder / "old", self.bulk_rate(self.folder / "old", self.released)

    def ingest(self) -> None:
        report("Bulk ingest", self.sqlite[1], self.old_sqlite[1], "runs a second", "the released version")

    def disk(self) -> None:
        for code in (self.released, ROOT):
            store = self.folder / f"airline-{code == ROOT}"
            files = sorted((self.arguments.data.absolute() / "airline").glob("*.jsonl"))
            self.command(store, "ingest", *files, code=code)
        ours, old = (kilobytes(self.folder / f"airline-{new}") / 390 for new in (True, False))
        report("Disk for each of the 390 airline runs", ours, old, "KB", "the released version")
        ours, old = kilobytes(self.sqlite[0]) / BULK, kilobytes(self.old_sqlite[0]) / BULK
        report(f"Disk for each of {BULK:,} varied runs", ours, old, "KB", "the released version")

    def cold(self) -> None:
        for words, stdin in ((("triage", "-"), self.questions[0]), (("patterns",), b"")):
            ours, old = medians(
                [
                    partial(self.command, self.sqlite[0], *words, stdin=stdin),
                    partial(self.command, self.old_sqlite[0], *words, code=self.released, stdin=stdin),
                ],
                rounds=5,
            )
            report(f"`failgraph {words[0]}` from a cold start", ours, old, "ms", "the released version")

    def triage(self) -> None:
        embedder = load_embedder()

        def floor(body: bytes) -> None:
            [run] = read_runs(body, "run")
            embedder.embed([next(step.content for step in run.steps if step.role == "user")])

        with ServerProcess(self.sqlite[0]) as server:
            rivals = [in_turn(work, self.questions) for work in (partial(post, server, "triage"), floor)]
            report("Triage", *medians(rivals), "ms", "the floor: parse the run and embed its request")
            guard = in_turn(partial(post, server, "guard"), made_up_stores.unfinished_runs(self.sources, 50))
            whole = in_turn(partial(post, server, "triage"), made_up_stores.unfinished_runs(self.sources, 50))
            report("A guard call on 50 steps", *medians([guard, whole]), "ms", "a triage of the same")

    def load(self) -> None:
        with ServerProcess(self.sqlite[0]) as server, ThreadPoolExecutor(CLIENTS) as pool:
            ask = in_turn(partial(post, server, "triage"), self.questions)
            [idle] = medians([ask])
            singles = [lines([run]) for run in islice(self.runs(3), 1200)]
            rate = len(singles) / timed(lambda: list(pool.map(partial(post, server, "runs"), singles)))
            report(f"{CLIENTS} clients, one run a request", rate, self.sqlite[1], "a second", "the bulk rate")
            files = [lines(islice(self.runs(seed), 1200)) for seed in (4, 5, 6)]
            ingests, times = [pool.submit(post, server, "runs", file) for file in files], []
            while not all(ingest.done() for ingest in ingests):
                times.append(timed(ask) * 1000)
                time.sleep(0.1)
            for ingest in ingests:
                ingest.result()
        report("Median triage during three bulk ingests", statistics.median(times), idle, "ms", "idle")
        report("Slowest triage during three bulk ingests", max(times), idle, "ms", "the idle median")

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
        """Stores of short made-up runs, each with ten times as much of one thing as the one before."""
        shapes = [("releases", [50, 500]), ("prompts", [500, 5000]), ("patterns", [300, 3000])]
        for what, sizes in [*shapes, ("runs", self.arguments.sizes)]:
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
    parts = ["ingest", "disk", "cold", "triage", "postgres", "neo4j", "load", "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--postgres", help="a PostgreSQL database, such as the one from `make postgres`")
    parser.add_argument("--neo4j", help="a Neo4j without a password, such as the one from `make neo4j`")
    parser.add_argument("--released", default="be208fe", help="the commit to compare with")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        for part in arguments.parts or [part for part in parts if vars(arguments).get(part, True)]:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
