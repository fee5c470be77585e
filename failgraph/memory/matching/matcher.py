"""The way into matching: it keeps this process's indexes in step with the store."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from failgraph.graph_schema import (
    InvalidInput,
    Outcome,
    Peers,
    Run,
    ValidationLog,
    Verdict,
    mask_values,
)
from failgraph.graph_schema.nodes import Exemplar, IndexState, Pattern, RootCause, RunNode
from failgraph.memory.embeddings import Embedder
from failgraph.memory.matching import shelves
from failgraph.memory.matching.candidates import own_candidates, shared_candidates
from failgraph.memory.matching.comparison import Comparer
from failgraph.memory.matching.index import Profile, TeamIndex
from failgraph.memory.matching.peers import find_peers
from failgraph.memory.matching.recognition import Recognition, recognise
from failgraph.memory.matching.signatures import Signature, request_of, sign
from failgraph.memory.matching.texts import TextQuery
from failgraph.memory.matching.voting import Question, vote
from failgraph.memory.patterns import cause_id_for, patterns_of_causes
from failgraph.memory.stores.protocol import Above, Reader, Store, Writer

_TEXT_CHARACTERS = 2000


class Matcher:
    """Safe to share between threads. Lookups see what was stored before the last `refresh`."""

    def __init__(self, store: Store, embedder: Embedder) -> None:
        self._store, self._embedder = store, embedder
        self._state: IndexState | None = None
        self._teams: dict[str, TeamIndex] = defaultdict(TeamIndex)
        self._refreshing = threading.Lock()
        self._indexes = threading.Lock()

    def sign(self, run: Run, log: ValidationLog) -> Signature:
        """Embeds nothing, and reads neither the run's ids, its outcome nor its diagnosis."""
        return sign(run, log)

    @contextmanager
    def embedding_meanwhile(self, runs: Iterable[Run]) -> Iterator[None]:
        """Embed on another core while the block runs, so that a match or a write finds the vectors cached."""
        with ThreadPoolExecutor(1) as pool:
            embedded = pool.submit(self._embedder.embed, [request_of(run) for run in runs])
            yield
            embedded.result()

    def wants(self, tx: Reader, node: RunNode) -> bool:
        """Whether `remember` would keep this run."""
        return shelves.wants(tx, node)

    def check(self, tx: Reader) -> None:
        """Raises `IncompatibleStore` for another embedding model or signature version."""
        shelves.checked_state(tx, self._embedder)

    def remember(self, tx: Writer, node: RunNode, signature: Signature, verdict: Verdict | None) -> None:
        """Keep a passed run, or with a verdict a diagnosed failure, in place of what was kept of it."""
        shelves.remember(tx, self._embedder, node, signature, verdict)

    def forget(self, tx: Writer, run_ids: Iterable[str]) -> None:
        shelves.forget(tx, run_ids)

    def reset(self, tx: Writer) -> None:
        """Drop every exemplar, and record this embedding model and signature version."""
        shelves.reset(tx, self._embedder)

    def refresh(self) -> None:
        """Catch up with what any process has remembered or forgotten. Raises `IncompatibleStore`."""
        with self._refreshing, self._store.read() as tx:
            state, seen = shelves.checked_state(tx, self._embedder), self._state
            if state == seen:
                return
            removed = _removed_since(seen, state)
            since = seen.revision if seen and removed is not None else 0
            added = tx.find(Exemplar, revision=Above(since), order_by="revision")
            with self._indexes:
                if removed is None:
                    self._teams.clear()
                for index in self._teams.values():
                    index.remove([*(removed or []), *(exemplar.id for exemplar in added)])
                for exemplar in added:
                    self._teams[exemplar.team].add(exemplar)
            self._state = state

    def peers(self, team: str, agent: str, signature: Signature) -> Peers:
        profile = self._profile(signature)
        with self._indexes:
            return find_peers(self._teams[team], agent, profile)

    def match(
        self,
        tx: Reader,
        team: str,
        agent: str,
        signature: Signature,
        *,
        verdict: Verdict | None = None,
        partial: bool = False,
        outcome: Outcome = "unknown",
    ) -> Recognition:
        """`verdict` is the evidence judge's. Unless `outcome` is a failure, the run may also be healthy."""
        cause_id = cause_id_for(team, verdict.fingerprint) if verdict and verdict.fingerprint else None
        question = Question(team, agent, outcome, verdict, cause_id)
        profile, shared = self._profile(signature), _shared_causes(tx, team)
        with self._indexes:
            index = self._teams[team]
            entries = own_candidates(index, agent, signature, profile.vector, question.cause_id)
            for cause in shared:
                entries += shared_candidates(self._teams[cause.team], cause.id)
            peers, passed_runs = find_peers(index, agent, profile), index.passed_runs(agent)
            comparisons = Comparer(index, signature, profile, peers, partial).compare(entries)
        cause_ids = {question.cause_id, *(entry.exemplar.root_cause_id for entry in entries)}
        patterns = patterns_of_causes(tx, sorted(filter(None, cause_ids)))
        live = [
            c for c in comparisons if c.entry.group == "passed" or c.entry.exemplar.root_cause_id in patterns
        ]
        supports = vote(
            question, live, passed_runs=passed_runs, fingerprint_stored=question.cause_id in patterns
        )
        return recognise(supports, patterns)

    def match_text(self, tx: Reader, team: str, text: str) -> Recognition:
        """For an error message, or a failure in someone's own words."""
        if len(text := text.strip()) > _TEXT_CHARACTERS:
            # A traceback names its error last, and the embedding reads only the start.
            text = f"{text[-_TEXT_CHARACTERS // 4 :]} {text[: _TEXT_CHARACTERS // 2]}"
        masked = mask_values(text)
        if not masked:
            raise InvalidInput("the text to triage is empty")
        causes = [*tx.find(RootCause, team=team), *_shared_causes(tx, team)]
        if not causes:
            return Recognition()
        with self._indexes:
            exemplars = [entry.exemplar for entry in self._teams[team].entries.values()]
        supports = TextQuery(masked, self._embedder.embed([masked])[0]).supports(team, causes, exemplars)
        patterns = patterns_of_causes(tx, [support.cause_id for support in supports])
        return recognise((support for support in supports if support.cause_id in patterns), patterns)

    def _profile(self, signature: Signature) -> Profile:
        return Profile.of(signature, self._embedder.embed([signature.request])[0])


def _removed_since(seen: IndexState | None, state: IndexState | None) -> list[str] | None:
    """None when the store no longer lists them all, so that everything has to be loaded again."""
    if seen is None or state is None or seen.epoch != state.epoch or state.revision < seen.revision:
        return None
    missed = state.removals - seen.removals
    return state.removed[len(state.removed) - missed :] if missed <= len(state.removed) else None


def _shared_causes(tx: Reader, team: str) -> list[RootCause]:
    """Those of the patterns that other teams share."""
    pattern_ids = [pattern.id for pattern in tx.find(Pattern, shared=True) if pattern.team != team]
    return tx.find(RootCause, pattern_id=pattern_ids) if pattern_ids else []
