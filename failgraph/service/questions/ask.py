"""Find the runs that match a question, by reading the likeliest and a random sample of the rest.

The stored answers are an ask's only state. So asking again goes on from where it stood, and to stop is to
ask no more.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from heapq import nsmallest
from math import log
from typing import TYPE_CHECKING

from sqlalchemy import select

from failgraph.checks.questions import nearest_steps, step_text
from failgraph.graph_schema import InvalidInput, Record, counted
from failgraph.llm.quotes import find_evidence
from failgraph.memory.transcripts import load_runs
from failgraph.monitors.estimates import MatchRate, estimated_rates, unranked
from failgraph.service.questions.answers import MOST_LABELS, Answers, Match, new_answer, view_matches
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage.models import AnswerNode, RunNode
from failgraph.storage.search import runs_with_words
from failgraph.storage.selection import Selection
from failgraph.text import content_words, opening, sentences

if TYPE_CHECKING:
    from failgraph.monitors.ranking import Example

MOST_RUNS = 500_000
ROUND = 8
"""So many runs are read at once, and then the ranking learns from them."""
_LEAST_BUDGET, _MOST_BUDGET = 30, 150
_SAMPLE_SHARE = 0.2
_CANDIDATES = 300
"""Among more runs than this, the search index picks those that are ranked."""
_SEARCHED_WORDS = 20


class Findings(Record):
    question_id: str
    question: str
    confirmed: bool
    """False with no LLM. The matches are then only the nearest runs, and there is no share."""
    runs: int
    read: int
    budget: int
    undecided: int = 0
    """Read runs that gave no usable answer. They count as no match."""
    done: bool = True
    """False while the budget has room. Ask again to go on."""
    stopped: str | None = None
    """Why the LLM could not go on."""
    found: int = 0
    matches: list[Match]
    share: MatchRate | None = None
    releases: list[MatchRate] = []  # noqa: RUF012

    @property
    def summary(self) -> str:
        if not self.confirmed:
            return (
                f"No LLM is set, so these are only the nearest of {counted(self.runs, 'run')}, unconfirmed."
            )
        text = f"{self.found:,} matched, of {self.read:,} read among {counted(self.runs, 'run')}."
        text += f" Share of all: {self.share}." * bool(self.share)
        text += f" {self.undecided:,} gave no usable answer." * bool(self.undecided)
        return text + f" Stopped: {self.stopped}." * bool(self.stopped)


class Ask(TeamScope):
    def __init__(self, runtime: Runtime, selection: Selection, question: str, budget: int | None) -> None:
        super().__init__(runtime, selection.team)
        self._keeper, self._selection = Answers(runtime, self._team), selection
        self._asked = self._keeper.question(question)
        self._with_word: dict[str, list[str]] = {}
        with self._store.read() as tx:
            where = selection.where(tx)
            rows = tx.execute(select(RunNode.id, RunNode.release).where(where).limit(MOST_RUNS + 1)).all()
            if len(rows) > MOST_RUNS:
                raise InvalidInput(f"a question takes up to {MOST_RUNS:,} runs; choose an agent or a time")
            # A run that has grown since is read again, and a classifier's word is no reading.
            is_current = (AnswerNode.step_count == RunNode.step_count) | (AnswerNode.source == "person")
            known = select(AnswerNode).join(RunNode, RunNode.id == AnswerNode.run_id).where(where, is_current)
            known = known.where(AnswerNode.question_id == self._asked.id, AnswerNode.source != "classifier")
            self._answers = {one.run_id: one for one in tx.scalars(known.order_by(AnswerNode.created_at))}
        self._releases = {run_id: release or "" for run_id, release in rows}
        usual = min(max(len(rows) // 3, _LEAST_BUDGET), _MOST_BUDGET)
        self._budget = min(usual if budget is None else budget, len(rows))
        self._sample = 0 if self._budget == len(rows) else round(_SAMPLE_SHARE * self._budget)

    def findings(self, batch: int | None, limit: int) -> Findings:
        """Reads about `batch` more runs, or all that the budget allows."""
        if self._runtime.llm is None:
            return self._nearest(limit)
        reads, stopped = 0, None
        while not stopped and (batch is None or reads < batch) and any(self._wanted()):
            ranked, sample = self._wanted()
            picked = self._likeliest(min(ranked, ROUND)) if ranked else sample[: 2 * ROUND]
            reads, stopped = reads + len(picked), self._read(picked, sampled=not ranked)
        groups = defaultdict(list)
        for run_id, release in sorted(self._releases.items(), key=lambda pair: pair[1]):
            groups[release].append(run_id)
        rates = estimated_rates(groups, self._answers)
        matches = [answer for answer in self._answers.values() if answer.matched]
        findings = self._view(matches[:limit])
        findings.found, findings.stopped = len(matches), stopped
        findings.done = bool(stopped) or not any(self._wanted())
        findings.undecided = sum(bool(answer.error) for answer in self._answers.values())
        findings.share, findings.releases = next(iter(rates), None), rates[1:]
        return findings

    def _wanted(self) -> tuple[int, list[str]]:
        """How many more likely runs are to be read, and which of the sample that follows them."""
        rest = unranked([*self._releases], self._answers)
        ranked = max(self._budget - self._sample - (len(self._releases) - len(rest)), 0)
        return min(ranked, len(rest)), [
            run_id for run_id in rest[: self._sample] if run_id not in self._answers
        ]

    def _read(self, run_ids: Sequence[str], *, sampled: bool) -> str | None:
        """A sampled run that the ranking comes to is not read again."""
        with self._store.read() as tx:
            nodes = tx.get_many(RunNode, run_ids)
        for run_id in set(run_ids) - nodes.keys():  # deleted meanwhile
            del self._releases[run_id]
            self._answers.pop(run_id, None)
        unread = [node for node in nodes.values() if node.id not in self._answers]
        if not all(map(self._keeper.affordable, {node.agent for node in unread})):
            return "questions have had their share of today's calls; see FAILGRAPH_LLM_DAILY_CALLS"
        answers, stopped = self._keeper.read([(node, [self._asked]) for node in unread])
        answers += [self._answers[run_id] for run_id in nodes if run_id in self._answers]
        for answer in answers:
            answer.sampled, self._answers[answer.run_id] = sampled, answer
        self._keeper.save(answers)
        return stopped

    @cached_property
    def _examples(self) -> Callable[..., list["Example"]]:
        return self._keeper.example_maker(self._asked.text)

    def _likeliest(self, count: int) -> list[str]:
        from failgraph.monitors.ranking import rank

        known = [one for one in self._answers.values() if not (one.sampled or one.error)][-MOST_LABELS:]
        candidates = self._candidates([one.quote for one in known if one.matched and one.quote])
        if not candidates:
            return []
        read = self._examples([one.run_id for one in known], self._answers)
        labelled = [(example, one.matched) for example, one in zip(read, known, strict=True)]
        scores = rank(self._asked.text, self._examples(candidates, {}), labelled)
        return [candidates[place] for place in (-scores).argsort(kind="stable")[:count]]

    def _candidates(self, quotes: Sequence[str]) -> list[str]:
        """The unranked runs that have the rarest words of the question, and of the matches' quotes."""
        rest, scores = unranked([*self._releases], self._answers), defaultdict[str, float](float)
        if len(rest) <= _CANDIDATES:
            return rest
        quoted = Counter(word for quote in quotes for word in content_words(quote))
        weights = {word: count / len(quotes) for word, count in quoted.most_common(_SEARCHED_WORDS)}
        weights |= dict.fromkeys(content_words(self._asked.text)[:_SEARCHED_WORDS], 1.0)
        with self._store.read() as tx:
            for word in weights.keys() - self._with_word.keys():
                found = tx.scalars(runs_with_words(tx, self._team, word))
                self._with_word[word] = [run_id for run_id in found if run_id in self._releases]
        for word, weight in weights.items():
            for run_id in self._with_word[word]:
                scores[run_id] += weight * log((len(self._releases) + 1) / len(self._with_word[word]))
        return nsmallest(_CANDIDATES, rest, key=lambda run_id: -scores[run_id])

    def _nearest(self, limit: int) -> Findings:
        known = [answer for answer in self._answers.values() if answer.matched][:limit]
        run_ids = [one for one in self._likeliest(limit - len(known)) if one not in self._answers]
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
        findings = self._view([*known, *guesses])
        for match in findings.matches:
            match.source = None if match.source == "classifier" else match.source
        findings.found = len(known)
        return findings

    def _view(self, answers: Sequence[AnswerNode]) -> Findings:
        with self._store.read() as tx:
            return Findings(
                question_id=self._asked.id,
                question=self._asked.text,
                confirmed=self._runtime.llm is not None,
                runs=len(self._releases),
                read=len(self._answers),
                budget=self._budget,
                matches=view_matches(tx, answers),
            )
