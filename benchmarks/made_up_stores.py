"""Embedded stores that are large in one way, made of short runs."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from random import Random
from string import ascii_lowercase

from sqlalchemy import bindparam, select

from failgraph import Failgraph
from failgraph.storage import open_store
from failgraph.storage.models import DiagnosisNode, RunFeatures, RunNode, Transcript
from failgraph.storage.tallies import count
from tests.made_up import PROMPT, guessed, lines, passed, timed_out

_SENT = 2_000
"""Runs past this many are copies of these, written straight to the store with their counts."""
_OWN_IDS = {"id", "external_id", "run_id", "diagnosis_id"}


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
    with closing(open_store(str(folder))) as store, store.write() as tx:
        stored, originals = tx.count(RunNode), tx.find(RunNode, ~RunNode.id.contains("."))
        copies = range(stored // len(originals), size // len(originals))
        for run in originals:
            count(tx, run, len(copies))
        tx.flush()
        for kind in (RunNode, DiagnosisNode, Transcript, RunFeatures):
            columns = [column for column in kind.__table__.c if not column.computed]
            values = [one + bindparam("copy") if one.name in _OWN_IDS else one for one in columns]
            original_ids = tx.scalars(select(kind.id).where(~kind.id.contains("."))).all()
            rows = select(*values).where(kind.id.in_(original_ids))
            for number in copies:
                tx.execute(kind.__table__.insert().from_select(columns, rows), {"copy": f".{number}"})
