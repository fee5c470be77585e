"""Time every web page on a large store, beside the same page on a small one."""

import argparse
import statistics
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from benchmarks.made_up_stores import grown
from tests.servers import serving
from tests.web.browsing import every_page

_FILTERS = [
    "/runs?show=failure",
    "/runs?show=inferred",
    "/runs?show=unexplained",
    "/runs?show=success&agent=hotel&release=1.0",
    "/runs?search=rooms",
    "/runs?search=r14",
    "/runs?task=none",
    "/runs?show=failure&agent=hotel&release=1.0",
    "/runs?session=none",
    "/runs?pattern={pattern}",
    "/runs?page=30",
    "/?search=booking",
    "/graph?pattern={pattern}",
]
_ROUNDS = 9


def addresses(server: httpx2.Client) -> list[str]:
    run = server.get("/api/v1/runs/r0").raise_for_status().json()
    filters = [address.format(pattern=run["diagnosis"]["pattern_id"]) for address in _FILTERS]
    return [*every_page(server, run), *filters]


def milliseconds(server: httpx2.Client, address: str) -> float:
    started = time.perf_counter()
    server.get(address).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def compare(small: Path, large: Path) -> None:
    with ExitStack() as stack:
        servers = [stack.enter_context(serving(store, jobs=False)) for store in (small, large)]
        print(f"{'Small':>8} {'Large':>8} {'Ratio':>6} {'First':>8}  Page")
        for pair in zip(*map(addresses, servers), strict=True):
            # In turns, so that a busy machine slows both alike. The first round fills the caches.
            first, *rounds = ([*map(milliseconds, servers, pair)] for _ in range(_ROUNDS + 1))
            few, many = map(statistics.median, zip(*rounds, strict=True))
            print(f"{few:5.0f} ms {many:5.0f} ms {many / few:6.1f} {first[1]:5.0f} ms  {pair[1]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[2_000, 100_000], metavar="RUNS")
    with TemporaryDirectory() as folder:
        compare(*grown(Path(folder), "runs", parser.parse_args().sizes))


if __name__ == "__main__":
    main()
