"""What the guard is given to work with, and how it reads stored runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from failgraph.analysis import Analysis
from failgraph.checks.cel import CelSandbox
from failgraph.graph_schema import Run
from failgraph.memory.transcripts import load_runs
from failgraph.storage import Store
from failgraph.storage.models import DiagnosisNode, RunNode
from failgraph.storage.selection import shipped
from failgraph.traces import Redactor

_PAGE = 50


@dataclass(frozen=True)
class Context:
    store: Store
    team: str
    sandbox: CelSandbox
    redactor: Redactor
    analyse: Callable[..., Analysis]
    """`analyse`, with the owner's settings."""

    def latest(self, agent: str, limit: int, **where: Any) -> list[RunNode]:
        """Without those of candidates, so that a pull request never changes what production is told."""
        where |= {"team": self.team, "agent": agent}
        with self.store.read() as tx:
            return tx.latest_runs(shipped(self.team), limit=limit, **where)

    def load(self, nodes: Sequence[RunNode]) -> Iterator[tuple[RunNode, Run, int | None]]:
        """Each run with its critical step. A page at a time, so that memory stays bounded."""
        for start in range(0, len(nodes), _PAGE):
            page = nodes[start : start + _PAGE]
            with self.store.read() as tx:
                runs = load_runs(tx, [node.id for node in page])
                diagnoses = tx.get_many(DiagnosisNode, [n.diagnosis_id for n in page if n.diagnosis_id])
            for node in page:
                if node.id in runs:
                    diagnosis = diagnoses.get(node.diagnosis_id or "")
                    yield node, runs[node.id], diagnosis.step if diagnosis else None
