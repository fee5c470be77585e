"""One team's exemplars in memory. What it answers depends on what it holds, not on how that arrived."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from failgraph.memory.matching.signatures import Signature, change_term, event_term, first_distinct, symptoms
from failgraph.storage import Above, Reader
from failgraph.storage.models import Exemplar, ExemplarFeed
from failgraph.storage.models.exemplars import term_hash
from failgraph.text import content_words

Group = Literal["passed", "failed", "corrected", "unexplained"]
Bag = Literal["asked", "said", "values", "actions"]
Scores = NDArray[np.float64]

_BAGS: tuple[Bag, ...] = ("asked", "said", "values", "actions")
_BUCKETS = 2**16
_NO_TERMS = b"\0\0"  # two runs that both have no terms are alike, so having none is a term
_NEAREST_FAILED = 96
_NEAREST = 24
_CLUES = 12
_PER_CLUE = 6
_PEERS = 10
_PEER_REACH = 0.15  # a passed run that is this much less similar than the best is about something else
_PEER_FALLOFF = 0.05
_SAME_VALUES = 0.6  # how far equal identifiers make up for other words
_NEARLY_ALL = 0.9
_FEWEST_RUNS = 3


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    exemplar: Exemplar
    group: Group
    actions: frozenset[int]
    evidence: frozenset[int]
    """Its actions and its facts."""
    failure: int
    """The same for those that failed alike, apart from their arguments."""

    @classmethod
    def of(cls, one: Exemplar) -> "Entry":
        group: Group = "corrected" if one.source == "person" else "failed"
        if one.root_cause_id is None:
            group = "unexplained" if one.source else "passed"
        events = ((e.kind, e.actor, e.error, *e.words, *e.violations) for e in one.critical)
        failure = hash((one.root_cause_id, one.source, *events))
        return cls(one, group, frozenset(_hashes(one.actions)), evidence_of(one), failure)

    def has(self, term: str) -> bool:
        return term_hash(term) in self.actions


class _Bags:
    """One bag of each of several runs, end to end, with rare terms counting more."""

    def __init__(self, runs: Sequence[Signature | Exemplar], bag: Bag, weights: Scores) -> None:
        self._bag, self._weights = bag, weights
        self._terms, sizes = _unpacked(runs, bag)
        self._starts = np.cumsum([0, *sizes[:-1]])
        self._term_weights = weights[self._terms]
        self._norms = np.sqrt(np.add.reduceat(self._term_weights, self._starts))

    def cosines(self, signature: Signature) -> Scores:
        own, _ = _unpacked([signature], self._bag)
        shared = np.zeros(_BUCKETS, dtype=bool)
        shared[own] = True
        products = np.add.reduceat(shared[self._terms] * self._term_weights, self._starts)
        return np.asarray(np.minimum(1, products / (self._norms * np.sqrt(self._weights[own].sum()))))


class TeamIndex:
    def __init__(self, team: str) -> None:
        self.team = team
        self._clear()

    def _clear(self) -> None:
        self.entries: dict[str, Entry] = {}
        self._feed: ExemplarFeed | None = None
        self._sound_calls: Counter[int] = Counter()
        self._runs_with: Counter[int] = Counter()
        self._passed_with: Counter[tuple[str, int]] = Counter()
        self._critical_in: Counter[tuple[str | None, str]] = Counter()  # by root cause, and None for any
        self._frequencies = {bag: np.zeros(_BUCKETS, dtype=np.int32) for bag in _BAGS}
        self._by_clue: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._by_agent: dict[Group, dict[str, dict[str, Entry]]] = defaultdict(lambda: defaultdict(dict))
        # These are worked out when they are needed, and last until the next change.
        self._apart: dict[tuple[str, str], frozenset[int]] = {}
        self._weights: dict[Bag, Scores] = {}
        self._searched: dict[tuple[Group, str], tuple[list[Entry], _Bags, _Bags]] = {}

    def is_at(self, feed: ExemplarFeed) -> bool:
        """Whether it has seen this state or, through another thread, a later one."""
        seen = self._feed
        if seen is None or seen.epoch != feed.epoch:
            return False
        return seen.revision >= feed.revision and seen.removals >= feed.removals

    def catch_up(self, tx: Reader, feed: ExemplarFeed) -> None:
        """Take in what any process has remembered or forgotten since the last time."""
        seen = self._feed
        removed = _removed_since(seen, feed)
        since = seen.revision if seen and removed is not None else 0
        added = tx.find(Exemplar, team=self.team, revision=Above(since), order_by="revision")
        if removed is None:
            self._clear()
        self._remove([*(removed or []), *(exemplar.id for exemplar in added)])
        self._add(added)
        self._feed, self._weights, self._searched, self._apart = feed, {}, {}, {}

    def candidates(self, agent: str, signature: Signature, cause_ids: Sequence[str]) -> list[Entry]:
        """The agent's with the nearest requests, and any with these causes or with what this run shows."""
        events = signature.events
        lasting = [event for event in events if event.kind == "error"]
        clues = first_distinct(
            [
                *([*symptoms(event), event_term(event)] for event in lasting),
                *map(symptoms, events),
                [event_term(event) for event in events if event.changes_state or event.kind == "repeat"],
            ],
            _CLUES,
        )
        found = [
            *self._nearest(["failed"], agent, signature, _NEAREST_FAILED),
            *self._nearest(["corrected"], agent, signature, _NEAREST),
            *self._nearest(["passed"], agent, signature, _NEAREST),
            *(entry for clue in (*cause_ids, *clues) for entry in self.latest(clue, _PER_CLUE)),
        ]
        return list(dict.fromkeys(found))

    def peers(self, agent: str, signature: Signature, *, failed: bool = False) -> dict[str, float]:
        """By run id, how alike the situation of the nearest passed or failed runs is, the best first."""
        nearest = self._nearest(["failed", "unexplained"] if failed else ["passed"], agent, signature, _PEERS)
        least = max(nearest.values(), default=0.0) - _PEER_REACH
        return {entry.exemplar.id: round(score, 4) for entry, score in nearest.items() if score >= least}

    def usual_tools(self, agent: str, signature: Signature) -> dict[str, float]:
        """The share of the nearest passed runs, weighted by similarity, that called each tool."""
        peers = self.peers(agent, signature)
        weights = {run_id: math.exp(score / _PEER_FALLOFF) for run_id, score in peers.items()}
        shares: dict[str, float] = defaultdict(float)
        for run_id, weight in weights.items():
            for tool in self.entries[run_id].exemplar.tools:
                shares[tool] += weight / sum(weights.values())
        return {tool: round(share, 4) for tool, share in shares.items()}

    def latest(self, clue: str, limit: int) -> list[Entry]:
        """Failures with this root cause id, or with this term at their critical step."""
        return list(islice(reversed(self._by_clue.get(clue, {}).values()), limit))

    def with_error(self, opening: Sequence[str]) -> Iterable[Entry]:
        """The failures that had, at any step, an error whose `content_words` begin so."""
        return self._by_clue.get(_had(opening), {}).values()

    def runs_with(self, term: str) -> int:
        return self._runs_with[term_hash(term)]

    def sets_apart(self, cause_id: str, agent: str) -> frozenset[int]:
        """The evidence that nearly all of a cause's runs show, and the agent's passed runs hardly ever."""
        if (cause_id, agent) not in self._apart:
            failed = [one for one in self.latest(cause_id, _NEAREST) if one.exemplar.agent == agent]
            self._apart[cause_id, agent] = self._rare_in_passed_runs(agent, failed)
        return self._apart[cause_id, agent]

    def _rare_in_passed_runs(self, agent: str, failed: Sequence[Entry]) -> frozenset[int]:
        passed = self._by_agent["passed"].get(agent, {}).values()
        if len(passed) < _FEWEST_RUNS:
            return frozenset()

        def share(term: int) -> float:
            return self._passed_with[agent, term] / len(passed)

        shown = Counter(term for entry in failed for term in entry.evidence)
        # A run or two have much that is rare by chance. It tells only where it displaces something usual.
        of_passed = {term for entry in islice(passed, _FEWEST_RUNS) for term in entry.evidence}
        if len(failed) < _FEWEST_RUNS and all(share(term) < _NEARLY_ALL for term in of_passed - shown.keys()):
            return frozenset()
        usual = (term for term, runs in shown.items() if runs >= _NEARLY_ALL * len(failed))
        return frozenset(term for term in usual if share(term) <= 1 - _NEARLY_ALL)

    def similarities(self, signature: Signature, entries: Sequence[Entry]) -> dict[Bag, Scores]:
        """For each bag, the cosine of the run's terms and each entry's."""
        return {bag: self._bags(entries, bag).cosines(signature) for bag in _BAGS}

    def passed_runs(self, agent: str) -> int:
        return len(self._by_agent["passed"].get(agent, ()))

    def changes(self, tool: str) -> bool:
        """Whether the tool changed state in any run here."""
        return term_hash(change_term(tool)) in self._runs_with

    def was_sound(self, digest: str) -> bool:
        return term_hash(digest) in self._sound_calls

    def specificity(self, cause_id: str | None, symptom: str) -> float:
        """Of the runs that show an error or a violation, the share that failed there from this cause."""
        return min(1.0, self._critical_in[cause_id, symptom] / max(1, self._runs_with[term_hash(symptom)]))

    def was_incidental(self, symptom: str) -> bool:
        """Whether a stored run showed it and yet passed, or failed for another reason."""
        return self._runs_with[term_hash(symptom)] > self._critical_in[None, symptom]

    def _nearest(
        self, groups: Sequence[Group], agent: str, signature: Signature, limit: int
    ) -> dict[Entry, float]:
        """With the similarity of their situations, best first. Of equal ones, the latest comes first."""
        found: list[tuple[float, Entry]] = []
        for group in groups:
            if not (members := self._by_agent[group].get(agent)):
                continue
            if (group, agent) not in self._searched:
                own = [*reversed(members.values())]
                self._searched[group, agent] = own, self._bags(own, "asked"), self._bags(own, "values")
            entries, asked, values = self._searched[group, agent]
            scores = situations(signature, asked.cosines(signature), values.cosines(signature))
            found += ((float(scores[i]), entries[i]) for i in np.argsort(-scores, kind="stable")[:limit])
        found.sort(key=lambda pair: (-pair[0], -pair[1].exemplar.revision))
        return {entry: score for score, entry in found[:limit]}

    def _bags(self, entries: Sequence[Entry], bag: Bag) -> _Bags:
        if bag not in self._weights:
            by_frequency = np.log1p((len(self.entries) + 1) / np.arange(1, len(self.entries) + 2)) ** 2
            self._weights[bag] = by_frequency.take(self._frequencies[bag], mode="clip")
        return _Bags([entry.exemplar for entry in entries], bag, self._weights[bag])

    def _add(self, exemplars: Sequence[Exemplar]) -> None:
        """They must come in the order of their revisions, which is how ties are broken."""
        entries = [*map(Entry.of, exemplars)]
        for entry in entries:
            exemplar = entry.exemplar
            self.entries[exemplar.id] = self._by_agent[entry.group][exemplar.agent][exemplar.id] = entry
            for clue in _clues(exemplar):
                self._by_clue[clue][exemplar.id] = entry
        self._count(entries, 1)

    def _remove(self, exemplar_ids: Iterable[str]) -> None:
        entries = [entry for name in exemplar_ids if (entry := self.entries.pop(name, None))]
        for entry in entries:
            exemplar = entry.exemplar
            del self._by_agent[entry.group][exemplar.agent][exemplar.id]
            for clue in _clues(exemplar):
                del self._by_clue[clue][exemplar.id]
                if not self._by_clue[clue]:
                    del self._by_clue[clue]
        self._count(entries, -1)

    def _count(self, entries: Sequence[Entry], change: int) -> None:
        exemplars = [entry.exemplar for entry in entries]
        for bag in _BAGS:
            np.add.at(self._frequencies[bag], _unpacked(exemplars, bag)[0], np.int32(change))
        critical = (
            (cause_id, term)
            for exemplar in exemplars
            for term in {term for event in exemplar.critical for term in symptoms(event)}
            for cause_id in (exemplar.root_cause_id, None)
        )
        explained = (entry for entry in entries if entry.group != "unexplained")
        _tally(self._sound_calls, _hashes(b"".join(exemplar.sound_calls for exemplar in exemplars)), change)
        _tally(self._runs_with, (term for entry in explained for term in entry.actions), change)
        passed = (entry for entry in entries if entry.group == "passed")
        _tally(self._passed_with, ((e.exemplar.agent, term) for e in passed for term in e.evidence), change)
        _tally(self._critical_in, critical, change)


def situations(signature: Signature, asked: Scores, values: Scores) -> Scores:
    """From 0 to 1, how far other runs are of this one's task, by their users' words and their identifiers."""
    return np.asarray(1 - (1 - np.sqrt(asked)) * (1 - _SAME_VALUES * values * bool(signature.values)))


def evidence_of(run: Signature | Exemplar) -> frozenset[int]:
    return frozenset(_hashes(run.actions + run.facts))


def _unpacked(runs: Sequence[Signature | Exemplar], bag: Bag) -> tuple[NDArray[np.intp], list[int]]:
    """The runs' terms end to end, and how many each has. Of an action's four bytes, two are enough here."""
    step = 2 if bag == "actions" else 1
    packed = [getattr(run, bag) or _NO_TERMS * step for run in runs]
    terms = np.frombuffer(b"".join(packed), dtype="<u2")[::step].astype(np.intp)
    return terms, [len(one) // (2 * step) for one in packed]


def _hashes(packed: bytes) -> list[int]:
    hashes: list[int] = np.frombuffer(packed, dtype="<u4").tolist()
    return hashes


def _clues(exemplar: Exemplar) -> set[str]:
    """What leads from a run to this failure, however unlike their situations."""
    found = {clue for event in exemplar.critical for clue in (*symptoms(event), event_term(event))}
    errors = {_had(content_words(error)) for error in exemplar.errors}
    return found | errors | {*filter(None, [exemplar.root_cause_id])}


def _had(words: Sequence[str]) -> str:
    return f"had {' '.join(words[:2])}"


def _removed_since(seen: ExemplarFeed | None, feed: ExemplarFeed) -> list[str] | None:
    """None when the store no longer lists them all, so that everything has to be loaded again."""
    if seen is None or seen.epoch != feed.epoch:
        return None
    missed = feed.removals - seen.removals
    return feed.removed[len(feed.removed) - missed :] if missed <= len(feed.removed) else None


def _tally(counter: Counter[Any], keys: Iterable[object], change: int) -> None:
    for key, count in Counter(keys).items():
        counter[key] += change * count
        if not counter[key]:
            del counter[key]
