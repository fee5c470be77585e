"""The way into matching: it keeps this process's indexes in step with the store."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from failgraph.graph_schema import IncompatibleStore, Run, Verdict
from failgraph.memory.embeddings import Embedder, cosines
from failgraph.memory.index import VectorIndex, embed_description, mean_vector
from failgraph.memory.matching import exemplars
from failgraph.memory.matching.recognition import Recognition, recognise
from failgraph.memory.matching.signatures import SIGNATURE_VERSION, Signature
from failgraph.memory.patterns.placement import (
    NEIGHBOURS,
    Drafts,
    draft_causes,
    embed_waiting,
    new_cause,
    same_problem,
)
from failgraph.memory.patterns.wording import description_of
from failgraph.storage import Reader, Store, Writer
from failgraph.storage.models import Exemplar, IndexState, Pattern, RootCause, RunNode
from failgraph.storage.models.exemplars import term_hash

if TYPE_CHECKING:  # it imports numpy, which a command that matches nothing should not wait for
    from failgraph.memory.matching.index import TeamIndex

_STATE_ID = "index"
_PASSED_SAMPLE = 8  # a full pool takes one passed run in so many
_PER_CAUSE = 8
_ALIKE = 3


class Matcher:
    """Safe to share between threads. Lookups see what was stored before the team's last `refresh`."""

    def __init__(self, store: Store, embedder: Embedder, vectors: VectorIndex) -> None:
        self._store, self._embedder, self._vectors = store, embedder, vectors
        self._teams: dict[str, tuple[threading.Lock, TeamIndex]] = {}

    def check(self, tx: Reader) -> IndexState | None:
        """Raises `IncompatibleStore` for another embedding model or signature version."""
        state = tx.get(IndexState, _STATE_ID)
        if state and state.embedding_model != self._embedder.name:
            raise IncompatibleStore(
                f"the store's vectors were made with the embedding model {state.embedding_model}, not "
                f"{self._embedder.name}; set FAILGRAPH_EMBEDDING_MODEL back, or run `failgraph reindex`"
            )
        if state and state.signature_version != SIGNATURE_VERSION:
            raise IncompatibleStore(
                f"the store has signatures of version {state.signature_version}, and this Failgraph makes "
                f"version {SIGNATURE_VERSION}; run `failgraph reindex`"
            )
        return state

    def wants(self, node: RunNode) -> bool:
        """Whether a run is worth remembering. Of an agent with enough passed runs, few more are."""
        if node.failed or node.root_cause_id or term_hash(node.id) % _PASSED_SAMPLE == 0:
            return True
        loaded = self._teams.get(node.team)
        return loaded is None or loaded[1].passed_runs(node.agent) < exemplars.PASSED_ROOM

    def remember(self, tx: Writer, team: str, kept: Sequence[Exemplar]) -> None:
        """A batch takes as few queries as one run."""
        if kept:
            if self.check(tx) is None:
                self._record_versions(tx)
            exemplars.save(tx, team, kept)

    def reset(self, tx: Writer) -> None:
        """Drop every exemplar and vector, and record this embedding model and signature version."""
        exemplars.forget_all(tx)
        for cause in tx.find(RootCause):
            cause.vector, cause.revision = b"", 0
            tx.put(cause)
        self._record_versions(tx)

    def refresh(self, team: str) -> None:
        """Catch up with what any process has remembered or forgotten. Raises `IncompatibleStore`."""
        with self._store.read() as tx, self._index(team) as index:
            if not index.is_at(feed := exemplars.read_feed(tx, team)):
                self.check(tx)
                index.catch_up(tx, feed)
        embed_waiting(self._store, self._embedder, team)

    def peers(self, team: str, agent: str, signature: Signature, *, failed: bool = False) -> dict[str, float]:
        """The agent's passed runs, or else its failed ones, whose situation is most like this run's."""
        with self._index(team) as index:
            return index.peers(agent, signature, failed=failed)

    def match(
        self,
        tx: Reader,
        team: str,
        run: Run,
        signature: Signature,
        *,
        verdict: Verdict | None = None,
        partial: bool = False,
        probably_passed: bool = False,
    ) -> Recognition:
        """`verdict` is the evidence judge's. A run that is not known to have failed may be healthy."""
        from failgraph.memory.matching.comparison import Comparer
        from failgraph.memory.matching.index import Entry
        from failgraph.memory.matching.voting import Ballot, Question, Weights

        cause_id, alike = self._causes_like(tx, team, run, verdict)
        entries = [Entry.of(one) for cause in _shared_causes(tx, team) for one in _latest_of(tx, cause)]
        with self._index(team) as index:
            entries += index.candidates(run.agent, signature, [*filter(None, [cause_id]), *alike])
        cause_ids = {cause_id, *(entry.exemplar.root_cause_id for entry in entries)}
        causes = _live(tx, sorted(filter(None, cause_ids)))
        live = [one for one in entries if one.group == "passed" or one.exemplar.root_cause_id in causes]
        with self._index(team) as index:
            comparer = Comparer(index, run.agent, signature, causes, partial)
            comparisons, passed_runs = comparer.compare(live), index.passed_runs(run.agent)
        question = Question(team, run.agent, run.outcome, probably_passed, verdict, cause_id)
        ballot = Ballot(question, comparisons, passed_runs=passed_runs, fingerprint_stored=cause_id in causes)
        return recognise(ballot.supports(Weights()), causes)

    def match_text(self, tx: Reader, team: str, text: str) -> Recognition:
        """For an error message, a mechanism, or a failure in someone's own words."""
        from failgraph.memory.matching.texts import by_error, by_meaning, gist_of

        self.check(tx)
        vector = embed_description(self._embedder, gist_of(text))
        own = self.nearest(tx, team, vector)
        causes = {cause.id: cause for cause in (*own, *_shared_causes(tx, team))}
        with self._index(team) as index:
            supports = by_error(text, own, index)
        causes |= tx.get_many(RootCause, [support.cause_id for support in supports])
        supports = [support for support in supports if support.cause_id in causes]
        return recognise(supports or by_meaning(text, vector, [*causes.values()], team), causes)

    def nearest(self, tx: Reader, team: str, vector: bytes) -> list[RootCause]:
        return [*_live(tx, self._vectors.nearest(tx, team, vector, NEIGHBOURS)).values()]

    def related(self, tx: Reader, pattern: Pattern, least: float) -> list[Pattern]:
        """The team's other patterns that have a cause with this cosine to its first, the nearest first."""
        first = tx.get(RootCause, pattern.first_cause_id or "")
        if not (first and first.vector and (causes := self.nearest(tx, pattern.team, first.vector))):
            return []
        nearness = cosines([first.vector], [cause.vector for cause in causes])[0]
        near = [one for one, cosine in zip(causes, nearness, strict=True) if cosine >= least]
        pattern_ids = dict.fromkeys(one.pattern_id for one in near if one.votes.certainty == "explained")
        patterns = tx.get_many(Pattern, pattern_ids)
        return [patterns[name] for name in pattern_ids if name != pattern.id]

    def draft(self, team: str, failures: Mapping[str, tuple[Run, Verdict | None]]) -> Drafts:
        """Embed these failures, given by run id, before the write that places them."""
        with self._store.read() as tx:
            return draft_causes(tx, self._embedder, self._vectors, team, failures)

    def _causes_like(
        self, tx: Reader, team: str, run: Run, verdict: Verdict | None
    ) -> tuple[str | None, list[str]]:
        """The verdict's root cause, or the one whose pattern it would join, and those described alike."""
        cause = new_cause(team, verdict, "") if verdict and verdict.fingerprint else None
        if cause and tx.get(RootCause, cause.id):
            return cause.id, []
        if not (verdict and (description := description_of(run, verdict))):
            return None, []
        texts = cause.descriptions if cause else [description]
        vector = mean_vector([embed_description(self._embedder, text) for text in texts])
        nearest = self.nearest(tx, team, vector)
        alike = [other.id for other in nearest[:_ALIKE]]
        if cause is None:
            return None, alike
        cause.vector = vector
        same = same_problem(cause, nearest, run.agent, is_symptom=verdict.certainty != "explained")
        return same[0][0].id if same else cause.id, alike

    @contextmanager
    def _index(self, team: str) -> Iterator[TeamIndex]:
        from failgraph.memory.matching.index import TeamIndex

        if team not in self._teams:
            self._teams.setdefault(team, (threading.Lock(), TeamIndex(team)))  # another thread may be first
        lock, index = self._teams[team]
        with lock:
            yield index

    def _record_versions(self, tx: Writer) -> None:
        model = self._embedder.name
        tx.put(IndexState(id=_STATE_ID, embedding_model=model, signature_version=SIGNATURE_VERSION))


def _live(tx: Reader, cause_ids: Sequence[str]) -> dict[str, RootCause]:
    """A cause whose runs have all been explained otherwise is no answer, unless its pattern followed them."""
    causes = tx.get_many(RootCause, cause_ids).values()
    return {cause.id: cause for cause in causes if cause.total_runs or cause.superseded}


def _latest_of(tx: Reader, cause: RootCause) -> list[Exemplar]:
    return tx.find(Exemplar, root_cause_id=cause.id, order_by="revision", descending=True, limit=_PER_CAUSE)


def _shared_causes(tx: Reader, team: str) -> list[RootCause]:
    """Those of the patterns that other teams share."""
    pattern_ids = [pattern.id for pattern in tx.find(Pattern, shared=True) if pattern.team != team]
    return tx.find(RootCause, pattern_id=pattern_ids) if pattern_ids else []
