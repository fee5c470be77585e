"""Grow a store behind a real server, and time it at each size.

python -m benchmarks.speed [DATA] [--store URL] [--sizes 1000 10000 100000]

The obvious build that triage is compared with needs the sentence-transformers extra. Memory is read from
the server's own metrics, which have it on Linux.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import faiss
import numpy as np

from benchmarks.varied_runs import load_sources, release_of, varied_runs
from failgraph.memory.embeddings import DEFAULT_MODEL, load_embedder
from failgraph.traces import read_runs
from tests.made_up import lines
from tests.servers import ServerProcess, environment

QUERIES = 200
BATCH = 200
COMPARED_AT = 10_000
CLIENTS = 16


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def milliseconds(works: Iterable[Callable[[], object]]) -> tuple[float, float]:
    """The median and the 95th percentile."""
    times = [timed(work) * 1000 for work in works]
    return statistics.median(times), statistics.quantiles(times, n=20)[-1]


def post(server: ServerProcess, route: str, body: bytes) -> None:
    headers = {"Content-Type": "application/json"}
    server.http.post(f"/api/v1/{route}", content=body, headers=headers).raise_for_status()


def bodies(runs: Iterator[dict], number: int) -> list[bytes]:
    return [lines([run]) for run in islice(runs, number)]


def triage_times(server: ServerProcess, asked: list[bytes]) -> tuple[float, float]:
    return milliseconds(partial(post, server, "triage", body) for body in asked)


def grow(server: ServerProcess, runs: Iterator[dict], more: int) -> float:
    """Runs a second over the last thousand."""
    batches = (lines(islice(runs, BATCH)) for _ in range(more // BATCH))
    times = [timed(partial(post, server, "runs", batch)) for batch in batches][-1000 // BATCH :]
    return len(times) * BATCH / sum(times)


def measure(server: ServerProcess, size: int, questions: Iterator[dict]) -> dict[str, float]:
    query = {"agent": "airline", "release": release_of(size - 1)}
    candidate = json.dumps({"agent": "airline", "model": "gpt-4o"}).encode()
    median, p95 = triage_times(server, bodies(questions, QUERIES))
    gate = milliseconds(
        [lambda: server.http.get("/api/v1/regressions", params=query).raise_for_status()] * 30
    )
    risk = milliseconds([partial(post, server, "risk", candidate)] * 30)
    return {"triage ms": median, "triage p95 ms": p95, "gate ms": gate[0], "risk ms": risk[0]}


def resident_megabytes(server: ServerProcess) -> float:
    found = re.search(r"^process_resident_memory_bytes (\S+)", server.http.get("/metrics").text, re.MULTILINE)
    return float(found[1]) / 2**20 if found else float("nan")


def compare(server: ServerProcess, size: int, questions: Iterator[dict]) -> None:
    asked, embedder = bodies(questions, QUERIES), load_embedder()
    embedder.embed(["ready"])

    def floor(body: bytes) -> None:
        [run] = read_runs(body, "run")
        embedder.embed([next(step.content for step in run.steps if step.role == "user")])

    ours = triage_times(server, asked)
    rivals = {"the floor (parse, and embed the request)": floor}
    if find_spec("sentence_transformers"):
        rivals["the obvious build"] = obvious_build(size)
    print(f"  triage over REST: {ours[0]:.1f} ms, p95 {ours[1]:.1f}")
    for name, rival in rivals.items():
        median, p95 = milliseconds(partial(rival, body) for body in asked)
        print(f"  {name}: {median:.1f} ms, p95 {p95:.1f}; triage takes {ours[0] / median:.2f} times as long")


def obvious_build(size: int) -> Callable[[bytes], object]:
    from sentence_transformers import SentenceTransformer

    model, index = SentenceTransformer(DEFAULT_MODEL), faiss.IndexFlatIP(384)
    # A flat search costs the same whatever the vectors hold.
    index.add(np.random.default_rng(0).random((size, 384), dtype=np.float32))

    def search(body: bytes) -> object:
        trace = "\n".join(message.get("content") or "" for message in json.loads(body)["messages"])
        return index.search(model.encode([trace], show_progress_bar=False), 5)

    return search


def under_load(server: ServerProcess, runs: Iterator[dict], questions: Iterator[dict]) -> None:
    asked, large = bodies(questions, 20 * CLIENTS), lines(islice(runs, 2000))
    with ThreadPoolExecutor(CLIENTS) as pool:
        seconds = timed(lambda: list(pool.map(partial(post, server, "triage"), asked)))
        print(f"{CLIENTS} clients: {len(asked)} triages with no error, {len(asked) / seconds:.0f} a second")
        ingest, health, triage = pool.submit(post, server, "runs", large), [], []
        while not ingest.done():
            health.append(timed(lambda: server.http.get("/healthz").raise_for_status()))
            triage.append(timed(partial(post, server, "triage", bodies(questions, 1)[0])))
            time.sleep(0.1)
        ingest.result()
    for name, times in (("/healthz", health), ("triage", triage)):
        median, worst = statistics.median(times) * 1000, max(times) * 1000
        print(f"{name} during an ingest of 2,000: {median:.0f} ms, worst {worst:.0f}")


def cold_start(store: str, question: bytes) -> None:
    started = time.perf_counter()
    with ServerProcess(store) as server:
        server.http.get("/healthz").raise_for_status()
        print(f"a new server is ready in {time.perf_counter() - started:.1f} s")
    command = [sys.executable, "-m", "failgraph", "triage", "-"]
    run = partial(
        subprocess.run, command, input=question, env=environment(store=store), capture_output=True, check=True
    )
    print(f"a one-off CLI triage takes {timed(run):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=Path("../shared/data"))
    parser.add_argument("--store", help="an empty store; by default an embedded one in a temporary folder")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--failure-share", type=float, default=0.15)
    arguments = parser.parse_args()
    sources = load_sources(arguments.data)
    runs, questions = varied_runs(sources, 1, arguments.failure_share), varied_runs(sources, 2, 1.0)
    with tempfile.TemporaryDirectory() as folder:
        store, stored, before = arguments.store or folder, 0, None
        with ServerProcess(store) as server:
            for size in arguments.sizes:
                figures = {"ingest a second": grow(server, runs, size - stored)}
                figures |= measure(server, size, questions) | {"MB": resident_megabytes(server)}
                ratios = {
                    name: f" (x{figures[name] / before[name]:.2f})" if before else "" for name in figures
                }
                print(
                    f"{size:,} runs:",
                    ", ".join(f"{v:.1f} {name}{ratios[name]}" for name, v in figures.items()),
                )
                if size == COMPARED_AT:
                    compare(server, size, questions)
                stored, before = size, figures
            under_load(server, runs, questions)
        cold_start(store, bodies(questions, 1)[0])


if __name__ == "__main__":
    main()
