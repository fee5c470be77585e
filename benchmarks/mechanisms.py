"""How well mechanisms are grouped and recognised with no LLM, with the real embedder and a constant one.

The mechanisms are model-written and model-labelled. Usage: python -m benchmarks.mechanisms
"""

import random
from collections.abc import Sequence
from itertools import combinations, permutations
from statistics import mean
from tempfile import TemporaryDirectory
from unittest.mock import patch

from failgraph import Failgraph
from failgraph.memory.embeddings import Embedder, load_embedder
from tests.embedders import ConstantEmbedder
from tests.memory.mechanisms import MECHANISMS, PLAIN, failure


def grouping(service: Failgraph, wordings: Sequence[int], seed: int) -> tuple[float, float]:
    """Precision and recall, over pairs of runs."""
    rows = [(kind, texts[number]) for kind, texts in MECHANISMS.items() for number in wordings]
    random.Random(seed).shuffle(rows)
    stored = service.ingest([failure(text, agent=f"agent{n}") for n, (_, text) in enumerate(rows)]).runs
    found = [
        (kind, run.diagnosis and run.diagnosis.pattern_id)
        for (kind, _), run in zip(rows, stored, strict=True)
    ]
    pairs = [(one[0] == other[0], one[1] == other[1]) for one, other in combinations(found, 2)]
    return mean([same for same, joined in pairs if joined] or [0]), mean(j for same, j in pairs if same)


def right_first(service: Failgraph, stored: int, asked: int) -> tuple[float, float]:
    """The share that is right first, and the share that is called known and is not."""
    service.ingest([failure(texts[stored], key=kind) for kind, texts in MECHANISMS.items()])
    results = {kind: service.triage_text(texts[asked]).results[0] for kind, texts in MECHANISMS.items()}
    right = {kind: [match.key for match in result.matches[:1]] == [kind] for kind, result in results.items()}
    return mean(right.values()), mean(results[kind].known and not right[kind] for kind in right)


def measure(embedder: Embedder, wordings: Sequence[int]) -> str:
    rows = []
    for seed, (one, other) in enumerate(permutations(wordings, 2)):
        with (
            TemporaryDirectory() as folder,
            patch("failgraph.service.runtime.load_embedder", lambda _: embedder),
            Failgraph(f"{folder}/a") as first,
            Failgraph(f"{folder}/b") as second,
        ):
            rows.append((*grouping(first, (one, other), seed), *right_first(second, one, other)))
    return " | ".join(f"{mean(column):.0%}" for column in zip(*rows, strict=True))


if __name__ == "__main__":
    print("| Wordings | Embedder | Precision | Recall | Right first | Wrongly known |")
    print("|---" * 6 + "|")
    print(f"| Plain | Default | {measure(load_embedder(), range(PLAIN))} |")
    print(f"| Far apart | Default | {measure(load_embedder(), (0, PLAIN, PLAIN + 1))} |")
    print(f"| Plain | Constant | {measure(ConstantEmbedder(), range(2))} |")
