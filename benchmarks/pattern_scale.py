"""Time triage and the pattern list as releases, prompts, agents and patterns grow tenfold, in process.

python -m benchmarks.pattern_scale [SCALE]

SCALE multiplies every size: 0.1 makes a quick trial.
"""

import statistics
import sys
import time
from collections.abc import Callable
from itertools import count

from benchmarks.triage import empty_memory
from failgraph import Failgraph
from tests.made_up import guessed, passed

REPEATS = 60

_numbers = count()


def milliseconds(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    """The median of the CPU time, which other work on the machine disturbs less."""
    times = []
    for _ in range(REPEATS):
        before()
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return statistics.median(times) * 1000


def spelled(number: int) -> str:
    """Digits would be masked."""
    return "".join("bcdfghjklm"[int(digit)] + "o" for digit in f"{number:04}")


def of_release(number: int) -> list[dict]:
    return [run(next(_numbers), release=f"1.{number}") for run in (passed, guessed)]


def of_prompt(number: int) -> list[dict]:
    run = (passed if number % 5 else guessed)(next(_numbers), release="1.0")
    run["messages"][0] = {
        "role": "system",
        "content": f"You manage bookings for the {spelled(number)} hotel.",
    }
    return [run]


def of_agent(number: int) -> list[dict]:
    return [run(next(_numbers), agent=f"agent{number}" if number else "hotel") for run in (passed, guessed)]


def of_pattern(number: int) -> list[dict]:
    cause = {"key": f"k{number}", "root_cause": f"It mistakes the {spelled(number)}.", "step": 3}
    return [
        run(next(_numbers), release=f"1.{number % 5}", **facts)
        for run, facts in ((passed, {}), (guessed, {"diagnosis": cause}))
    ]


def triage(failgraph: Failgraph) -> dict[str, float]:
    return {"triage": milliseconds(lambda: failgraph.triage(guessed(next(_numbers))))}


def page(failgraph: Failgraph) -> dict[str, float]:
    def write() -> None:
        failgraph.ingest(
            guessed(next(_numbers), release="1.4", diagnosis={"key": "k0", "root_cause": "Again."})
        )

    def text() -> None:
        failgraph.triage_text(f"It mixes up the {spelled(next(_numbers))} with another.")

    return {
        "triage of a text": milliseconds(text),
        "a page": milliseconds(failgraph.patterns.list),
        "the first page after a write": milliseconds(failgraph.patterns.list, write),
    }


def main(scale: float = 1) -> None:
    for name, full_size, runs_of, measure in (
        ("releases", 50, of_release, triage),
        ("prompts", 500, of_prompt, triage),
        ("agents", 200, of_agent, triage),
        ("patterns", 300, of_pattern, page),
    ):
        size = round(scale * full_size)
        with empty_memory() as failgraph:
            figures = []
            for numbers in (range(size), range(size, 10 * size)):
                failgraph.ingest([run for number in numbers for run in runs_of(number)])
                figures.append(measure(failgraph))
        for what, small in figures[0].items():
            large = figures[1][what]
            print(f"{what}, ten times {size} {name}: {small:.1f} to {large:.1f} ms (x{large / small:.2f})")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
