"""One team's exemplars in memory. What it answers depends on what it holds, not on how that arrived."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from failgraph.graph_schema.nodes import Exemplar
from failgraph.graph_schema.nodes.exemplars import Mark
from failgraph.memory.embeddings import Vectors
from failgraph.memory.matching.signatures import Moment, Signature, change_term, error_term, moment_term

Group = Literal["passed", "failed", "corrected"]
Bag = Literal["asked", "said", "actions", "values"]
Terms = NDArray[np.uint16]

BAGS: tuple[Bag, ...] = ("asked", "said", "actions", "values")
_BUCKETS = 2**16


@dataclass(frozen=True, slots=True)
class Profile:
    """The parts of a signature that are compared as wholes."""

    vector: Vectors
    bags: dict[Bag, Terms]

    @classmethod
    def of(cls, described: Signature | Exemplar, vector: Vectors) -> "Profile":
        return cls(vector, {bag: _hashed(bag, getattr(described, bag)) for bag in BAGS})


@dataclass(frozen=True, slots=True)
class Entry:
    exemplar: Exemplar
    """Without its words and its vector, which the profile holds in less room."""
    profile: Profile
    actions: frozenset[str]

    @property
    def group(self) -> Group:
        source = self.exemplar.source
        return "passed" if source is None else "corrected" if source == "person" else "failed"


class TeamIndex:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.shelf_sizes: Counter[str] = Counter()
        self.sound_calls: Counter[str] = Counter()
        self._runs_with: Counter[str] = Counter()
        self._critical_in: Counter[tuple[str | None, str]] = Counter()  # by root cause, and None for any
        self._frequencies = np.zeros(_BUCKETS, dtype=np.int32)
        self._by_revision: dict[int, Entry] = {}
        self._by_clue: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._faiss: dict[Group, dict[str, Any]] = defaultdict(dict)

    def add(self, exemplar: Exemplar) -> None:
        """Exemplars must come in the order of their revisions, which is how ties are broken."""
        import faiss

        vector = np.frombuffer(exemplar.vector, dtype=np.float32)
        slim = exemplar.model_copy(update={bag: [] for bag in BAGS} | {"vector": b""})
        entry = Entry(slim, Profile.of(exemplar, vector), frozenset(exemplar.actions))
        self.entries[exemplar.id] = self._by_revision[exemplar.revision] = entry
        for clue in _clues(exemplar):
            self._by_clue[clue][exemplar.id] = entry
        indexes = self._faiss[entry.group]
        if exemplar.agent not in indexes:
            indexes[exemplar.agent] = faiss.IndexIDMap(faiss.IndexFlatIP(len(vector)))
        indexes[exemplar.agent].add_with_ids(vector[None], np.array([exemplar.revision]))
        self._count(entry, 1)

    def remove(self, exemplar_ids: Iterable[str]) -> None:
        revisions: dict[tuple[Group, str], list[int]] = defaultdict(list)
        for exemplar_id in exemplar_ids:
            if entry := self.entries.pop(exemplar_id, None):
                del self._by_revision[entry.exemplar.revision]
                for clue in _clues(entry.exemplar):
                    del self._by_clue[clue][exemplar_id]
                    if not self._by_clue[clue]:
                        del self._by_clue[clue]
                revisions[entry.group, entry.exemplar.agent].append(entry.exemplar.revision)
                self._count(entry, -1)
        for (group, agent), removed in revisions.items():
            self._faiss[group][agent].remove_ids(np.array(removed))

    def agents(self, group: Group) -> list[str]:
        return list(self._faiss[group])

    def passed_runs(self, agent: str) -> int:
        return int(self._faiss["passed"][agent].ntotal) if agent in self._faiss["passed"] else 0

    def nearest(self, group: Group, agents: Iterable[str], vector: Vectors, limit: int) -> list[Entry]:
        import faiss

        faiss.omp_set_num_threads(1)  # for this thread; waking others costs more than a search this small
        found: list[tuple[float, int]] = []
        for agent in agents:
            if agent in self._faiss[group]:
                scores, revisions = self._faiss[group][agent].search(vector[None], limit)
                found += zip(scores[0].tolist(), revisions[0].tolist(), strict=True)
        return [
            self._by_revision[revision]
            for _, revision in sorted(found, reverse=True)[:limit]
            if revision >= 0
        ]

    def latest(self, clue: str, limit: int) -> list[Entry]:
        """Failures with this root cause id, or with this clue at their critical step."""
        return list(islice(reversed(self._by_clue.get(clue, {}).values()), limit))

    def changes(self, tool: str) -> bool:
        """Whether the tool changed state in any run here."""
        return change_term(tool) in self._runs_with

    def telling(self, cause_id: str | None, symptom: str) -> float:
        """Of the runs that show an error or a violation, the share that failed there from this cause."""
        return min(1.0, self._critical_in[cause_id, symptom] / max(1, self._runs_with[symptom]))

    def was_incidental(self, symptom: str) -> bool:
        """Whether a stored run showed it and yet passed, or failed for another reason."""
        return self._runs_with[symptom] > self._critical_in[None, symptom]

    def likeness(
        self, profile: Profile, entries: Sequence[Entry], bags: Sequence[Bag] = BAGS
    ) -> list[list[float]]:
        """For each entry and bag, the cosine of its terms and the run's, with rare terms counting more."""
        columns = [self._cosines(profile.bags[bag], [e.profile.bags[bag] for e in entries]) for bag in bags]
        rows: list[list[float]] = np.transpose(columns).tolist()
        return rows

    def _cosines(self, own: Terms, others: list[Terms]) -> NDArray[np.float64]:
        terms = np.concatenate([own, *others])
        owners = np.repeat(np.arange(len(others) + 1), [len(own), *map(len, others)])
        squares = np.log1p((len(self.entries) + 1) / (self._frequencies[terms] + 1)) ** 2
        in_run = np.zeros(_BUCKETS, dtype=bool)
        in_run[own] = True
        norms = np.sqrt(np.bincount(owners, squares))
        return np.asarray(np.bincount(owners, squares * in_run[terms]) / (norms * norms[0]))[1:]

    def _count(self, entry: Entry, change: int) -> None:
        exemplar = entry.exemplar
        for terms in entry.profile.bags.values():
            self._frequencies[terms] += change
        terms_at_fault = {term for mark in exemplar.marks for term in symptoms(mark)}
        critical = product([exemplar.root_cause_id, None], terms_at_fault)
        _tally(self.shelf_sizes, [exemplar.shelf_id], change)
        _tally(self.sound_calls, exemplar.sound_calls, change)
        _tally(self._runs_with, entry.actions, change)
        _tally(self._critical_in, critical, change)


def symptoms(moment: Moment | Mark) -> list[str]:
    return [error_term(moment.error), *moment.violations] if moment.error else list(moment.violations)


def clues(moment: Moment | Mark) -> list[str]:
    """What leads from a moment to the failures that had one like it, however unlike their situation."""
    return [*symptoms(moment), moment_term(moment)]


def _clues(exemplar: Exemplar) -> set[str]:
    found = {clue for mark in exemplar.marks for clue in clues(mark)}
    return found | {exemplar.root_cause_id} if exemplar.root_cause_id else found


def _hashed(bag: Bag, terms: list[str]) -> Terms:
    """Two runs that both have no terms are alike, so having none is a term."""
    salt = zlib.crc32(bag.encode())
    buckets = {zlib.crc32(term.encode(errors="replace"), salt) % _BUCKETS for term in terms or [""]}
    return np.array(sorted(buckets), dtype=np.uint16)


def _tally(counter: Counter[Any], keys: Iterable[object], change: int) -> None:
    for key in keys:
        counter[key] += change
        if not counter[key]:
            del counter[key]
