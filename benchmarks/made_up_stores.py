"""Embedded stores that are large in one way, made of short runs."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from itertools import cycle
from pathlib import Path
from random import Random
from string import ascii_lowercase

from failgraph import Failgraph
from failgraph.storage import open_store
from failgraph.storage.models import DiagnosisNode, RunFeatures, RunNode, Transcript
from failgraph.storage.tallies import count
from tests.made_up import PROMPT, guessed, lines, passed, timed_out

_SENT = 10_000
"""Runs past this many are copies of these, written straight to the store with their counts."""


def question() -> bytes:
    return lines([guessed(10**7)])


def grown(folder: Path, what: str, sizes: Sequence[int]) -> list[Path]:
    """A store for each size, where `what` is runs, releases, prompts or patterns."""
    stores = [folder / f"{what}-{size}" for size in sizes]
    for number, (store, size) in enumerate(zip(stores, sizes, strict=True)):
        if what == "runs" and number:
            shutil.copytree(stores[number - 1], store)
        else:
            sent = min(size, _SENT) if what == "runs" else max(sizes[-1], 2000)
            with Failgraph(store) as service:
                service.ingest(lines(_run(n, sent, what, size) for n in range(sent)))
        if what == "runs":
            _multiply(store, size)
    return stores


def unfinished_runs(sources: Sequence[dict], steps: int) -> list[bytes]:
    """The public runs that are long enough, cut at the first call from that step on."""
    cut = []
    for run in sources:
        calls = [
            n for n, message in enumerate(run["messages"], 1) if n >= steps and message.get("tool_calls")
        ]
        if calls:
            cut.append(lines([run | {"outcome": "unknown", "messages": run["messages"][: calls[0]]}]))
    return cut


def _run(number: int, total: int, what: str, size: int) -> dict:
    release = f"1.{number * (size if what == 'releases' else 10) // total}"
    if what == "patterns":
        label = {"key": f"k{number % size}", "root_cause": f"It mishandles {_words(number % size)}."}
        return guessed(number, release=release, diagnosis=label)
    make = {0: guessed, 7: timed_out}.get(number % 14, passed)
    prompt = f"{PROMPT}\nThe guest likes {_words(number % size)}." if what == "prompts" else PROMPT
    return make(number, release=release, prompt=prompt)


def _words(seed: int) -> str:
    random = Random(seed)
    return " ".join("".join(random.choices(ascii_lowercase, k=6)) for _ in range(3))


def _multiply(folder: Path, size: int) -> None:
    with closing(open_store(str(folder))) as store:
        with store.read() as tx:
            stored, runs = tx.count(RunNode), tx.find(RunNode, limit=1000)
            diagnoses = tx.get_many(DiagnosisNode, [run.diagnosis_id for run in runs if run.diagnosis_id])
            parts = [tx.get_many(kind, [run.id for run in runs]) for kind in (Transcript, RunFeatures)]
        for start in range(stored, size, 5000):
            with store.write() as tx:
                for number, run in zip(range(start, min(start + 5000, size)), cycle(runs)):
                    copy = run.model_copy(update={"id": f"run_{number:016x}", "external_id": f"copy{number}"})
                    if run.diagnosis_id:
                        copy.diagnosis_id = f"diag_{number:016x}"
                        own = {"id": copy.diagnosis_id, "run_id": copy.id}
                        tx.put(diagnoses[run.diagnosis_id].model_copy(update=own))
                    tx.put(copy, *(part[run.id].model_copy(update={"id": copy.id}) for part in parts))
                    count(tx, copy, 1)
