"""Choose the runs to read for a question: the likeliest, and then a random sample of the rest.

The stored answers are a search's only state. So asking again goes on from where it stood, and to stop is to
ask no more.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from heapq import nsmallest
from math import log

from sqlalchemy import select

from failgraph.checks.questions import Asked, nearest_steps, step_text
from failgraph.graph_schema import InvalidInput
from failgraph.llm.quotes import find_evidence
from failgraph.memory.embeddings import Embedder
from failgraph.memory.transcripts import load_runs
from failgraph.monitors.answers import new_answer
from failgraph.monitors.estimates import MatchRate, estimated_rates, in_release_order, unranked
from failgraph.monitors.examples import Examples
from failgraph.monitors.ranking import MOST_LABELS, rank
from failgraph.storage import Store
from failgraph.storage.models import AnswerNode, RunNode
from failgraph.storage.search import runs_with_words
from failgraph.storage.selection import Selection, shipped
from failgraph.text import content_words, opening, sentences

MOST_RUNS = 500_000
_ROUND = 8
"""So many runs are read at once, and then the ranking learns from them."""
_LEAST_BUDGET, _MOST_BUDGET = 30, 150
_SAMPLE_SHARE = 0.2
_CANDIDATES = 300
"""Among more runs than this, the search index picks those that are ranked."""
_SEARCHED_WORDS = 20


class Search:
    def __init__(
        self, store: Store, embedder: Embedder, selection: Selection, asked: Asked, budget: int | None
    ) -> None:
        self._store, self._team, self._asked = store, selection.team, asked
        self._examples = Examples(store, embedder, selection.team, asked.text)
        self._with_word: dict[str, list[str]] = {}
        with store.read() as tx:
            where = selection.where(tx) & shipped(selection.team, selection.filters.get("release"))
            runs = select(RunNode.id, RunNode.release, RunNode.agent).where(where)
            rows = tx.execute(runs.limit(MOST_RUNS + 1)).all()
            if len(rows) > MOST_RUNS:
                raise InvalidInput(f"a question takes up to {MOST_RUNS:,} runs; choose an agent or a time")
            # A run that has grown since is read again, and a classifier's word is no reading.
            is_current = (AnswerNode.step_count == RunNode.step_count) | (AnswerNode.source == "person")
            known = tx.scalars(
                select(AnswerNode)
                .join(RunNode, RunNode.id == AnswerNode.run_id)
                .where(where, is_current, AnswerNode.question_id == asked.id)
                .where(AnswerNode.source != "classifier")
                .order_by(AnswerNode.created_at)
            )
            self.answers = {answer.run_id: answer for answer in known}
        self.releases = {run_id: release or "" for run_id, release, _ in rows}
        """Of each run that is searched. Those of a candidate are searched only where it is named."""
        self._agents = {agent for *_, agent in rows}
        usual = min(max(len(rows) // 3, _LEAST_BUDGET), _MOST_BUDGET)
        self.budget = min(usual if budget is None else budget, len(rows))
        self._sample = 0 if self.budget == len(rows) else round(_SAMPLE_SHARE * self.budget)

    @property
    def is_done(self) -> bool:
        return not any(self._wanted())

    def next_round(self) -> tuple[list[RunNode], bool]:
        """The runs to read next, and whether they are of the random sample."""
        ranked, sample = self._wanted()
        run_ids = self._likeliest(min(ranked, _ROUND)) if ranked else sample[: 2 * _ROUND]
        with self._store.read() as tx:
            nodes = tx.get_many(RunNode, run_ids)
        for run_id in set(run_ids) - nodes.keys():  # deleted meanwhile
            del self.releases[run_id]
            self.answers.pop(run_id, None)
        return [*nodes.values()], not ranked

    def rates(self) -> list[MatchRate]:
        """For all the runs, and then for each release."""
        groups = defaultdict(list)
        for run_id, release in self.releases.items():
            groups[release].append(run_id)
        rates = estimated_rates(groups, self.answers)
        with self._store.read() as tx:
            return [*rates[:1], *in_release_order(tx, self._team, self._agents, rates[1:])]

    def nearest(self, count: int) -> list[AnswerNode]:
        """Guesses, each with the sentence that shares most of the question's words. They are never stored."""
        run_ids = [run_id for run_id in self._likeliest(count) if run_id not in self.answers]
        with self._store.read() as tx:
            nodes, runs = tx.get_many(RunNode, run_ids), load_runs(tx, run_ids)
        guesses = [new_answer(self._asked.id, node, "classifier") for node in nodes.values()]
        for guess in guesses:
            run = runs[guess.run_id]
            for step, word in nearest_steps(run, self._asked.text)[:1]:
                parts = sentences(step_text(run.steps[step - 1]))
                quote = opening(next((part for part in parts if word in part.casefold()), word))
                evidence = find_evidence(run, step, quote) or find_evidence(run, step, word)
                guess.step, guess.quote = (evidence.step, evidence.quote) if evidence else (step, None)
        return guesses

    def _wanted(self) -> tuple[int, list[str]]:
        """How many more likely runs are to be read, and which of the sample that follows them."""
        rest = unranked(self.releases, self.answers)
        room = self.budget - self._sample - (len(self.releases) - len(rest))
        sample = [run_id for run_id in rest[: self._sample] if run_id not in self.answers]
        return min(max(room, 0), len(rest)), sample

    def _likeliest(self, count: int) -> list[str]:
        known = [one for one in self.answers.values() if not (one.sampled or one.error)][-MOST_LABELS:]
        candidates = self._candidates([one.quote for one in known if one.matched and one.quote])
        if not candidates:
            return []
        scores = rank(self._asked.text, self._examples.unread(candidates), self._examples.read(known))
        return [candidates[place] for place in (-scores).argsort(kind="stable")[:count]]

    def _candidates(self, quotes: Sequence[str]) -> list[str]:
        """The unranked runs that have the rarest words of the question, and of the matches' quotes."""
        rest, scores = unranked(self.releases, self.answers), defaultdict[str, float](float)
        if len(rest) <= _CANDIDATES:
            return rest
        quoted = Counter(word for quote in quotes for word in content_words(quote))
        weights = {word: count / len(quotes) for word, count in quoted.most_common(_SEARCHED_WORDS)}
        weights |= dict.fromkeys(content_words(self._asked.text)[:_SEARCHED_WORDS], 1.0)
        with self._store.read() as tx:
            for word in weights.keys() - self._with_word.keys():
                found = tx.scalars(runs_with_words(tx, self._team, word))
                self._with_word[word] = [run_id for run_id in found if run_id in self.releases]
        for word, weight in weights.items():
            for run_id in self._with_word[word]:
                scores[run_id] += weight * log((len(self.releases) + 1) / len(self._with_word[word]))
        return nsmallest(_CANDIDATES, rest, key=lambda run_id: -scores[run_id])
