"""Have the LLM answer questions about runs, and show what matched."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pydantic import Field

from failgraph.checks.questions import MOST_QUESTIONS, Asked, answer_questions
from failgraph.graph_schema import Evaluation, Record, Run, counted
from failgraph.llm import LlmError, LlmUnavailable
from failgraph.llm.session import Meter
from failgraph.memory.transcripts import load_runs
from failgraph.monitors.answers import new_answer, question_of, save_answers, with_marks
from failgraph.monitors.estimates import MatchRate
from failgraph.service.ingest.pipeline import Pipeline, reopen
from failgraph.service.investigate.run_views import RunSummary, summarise_runs
from failgraph.service.llm_sessions import calls_today, llm_session, require_llm
from failgraph.service.runtime import Runtime, TeamScope
from failgraph.storage import Reader, Writer
from failgraph.storage.models import AnswerNode, AnswerSource, RunNode
from failgraph.storage.selection import Selection
from failgraph.storage.tallies import recounting

MONITORS_SHARE, _ASKS_SHARE = 0.7, 0.9
"""Of an agent's daily calls. Monitors leave some for a person who asks, and both leave some for failures."""
MOST_MARKED_WRONG = 20
_PAGE = 200


class Match(Record):
    run: RunSummary
    step: int | None
    quote: str | None
    """Word for word from that step."""
    source: AnswerSource | None
    """Who says that it matches. None for a run that is only near the question."""


class Findings(Record):
    question_id: str
    question: str
    confirmed: bool
    """False with no LLM. The matches are then only the nearest runs, and there is no share."""
    runs: int
    read: int
    budget: int
    undecided: int
    """Read runs that gave no usable answer. They count as no match."""
    done: bool
    """False while the budget has room. Ask again to go on."""
    stopped: str | None
    """Why the LLM could not go on."""
    found: int
    matches: list[Match]
    marked_wrong: list[Match]
    """The latest, so that a mark can be taken back."""
    share: MatchRate | None = None
    releases: list[MatchRate] = Field(default_factory=list)

    @property
    def summary(self) -> str:
        runs = counted(self.runs, "run")
        if not self.confirmed:
            return f"No LLM is set, so these are only the nearest of {runs}, unconfirmed."
        sentences = [f"{self.found:,} matched, of {self.read:,} read among {runs}."]
        if self.share:
            sentences.append(f"Share of all: {self.share}.")
        if self.undecided:
            sentences.append(f"{self.undecided:,} gave no usable answer.")
        if self.stopped:
            sentences.append(f"Stopped: {self.stopped}.")
        return " ".join(sentences)


def ask(
    runtime: Runtime, selection: Selection, question: str, budget: int | None, batch: int | None, limit: int
) -> Findings:
    """Reads about `batch` more runs, or all that the budget allows."""
    from failgraph.monitors.search import Search  # a command that ranks nothing should not wait for numpy

    answering = Answering(runtime, selection.team)
    asked = question_of(runtime.redactor(), selection.team, question)
    search = Search(runtime.store, runtime.embedder, selection, asked, budget)
    confirmed, reads, stopped = runtime.llm is not None, 0, None
    while confirmed and not (stopped or search.is_done) and (batch is None or reads < batch):
        nodes, sampled = search.next_round()
        unread = [node for node in nodes if node.id not in search.answers]  # the others were sampled before
        room = min((answering.calls_left(node.agent, _ASKS_SHARE) for node in unread), default=0)
        answers, stopped = answering.read([(node, [asked]) for node in unread[:room]])
        if room < len(unread):
            stopped = "questions have had their share of today's calls; see FAILGRAPH_LLM_DAILY_CALLS"
        answers += [search.answers[node.id] for node in nodes if node.id in search.answers]
        for answer in answers:
            answer.sampled, search.answers[answer.run_id] = sampled, answer
        answering.save(nodes, answers)
        reads += len(nodes)

    answers = [*search.answers.values()]
    matches = [answer for answer in answers if answer.matched]
    wrong = [answer for answer in reversed(answers) if answer.source == "person" and not answer.matched]
    nearest = [] if confirmed else search.nearest(max(limit - len(matches), 0))
    rates = search.rates() if confirmed else []
    with runtime.store.read() as tx:
        unconfirmed = [match.model_copy(update={"source": None}) for match in view_matches(tx, nearest)]
        return Findings(
            question_id=asked.id,
            question=asked.text,
            confirmed=confirmed,
            runs=len(search.releases),
            read=len(answers),
            budget=search.budget,
            undecided=sum(bool(answer.error) for answer in answers),
            done=not confirmed or bool(stopped) or search.is_done,
            stopped=stopped,
            found=len(matches),
            matches=[*view_matches(tx, matches[:limit]), *unconfirmed],
            marked_wrong=view_matches(tx, wrong[:MOST_MARKED_WRONG]),
            share=next(iter(rates), None),
            releases=rates[1:],
        )


def view_matches(tx: Reader, answers: Sequence[AnswerNode]) -> list[Match]:
    nodes = tx.get_many(RunNode, [answer.run_id for answer in answers])
    runs = {run.id: run for run in summarise_runs(tx, [*nodes.values()])}
    return [
        Match(run=runs[answer.run_id], step=answer.step, quote=answer.quote, source=answer.source)
        for answer in answers
        if answer.run_id in runs
    ]


class Answering(TeamScope):
    """What asks and monitors share."""

    def calls_left(self, agent: str, share: float) -> int:
        daily = require_llm(self._runtime).settings.daily_calls
        with self._store.read() as tx:
            return max(int(share * daily) - calls_today(tx, self._team, agent), 0)

    def read(self, wanted: Sequence[tuple[RunNode, Sequence[Asked]]]) -> tuple[list[AnswerNode], str | None]:
        """One call a run. Returns the answers, unsaved, and why the LLM stopped short, if it did."""
        questions = {asked.id: asked for _, own in wanted for asked in own}
        with self._store.read() as tx:
            runs = load_runs(tx, [node.id for node, _ in wanted])
            marked = {asked.id: with_marks(tx, self._team, asked) for asked in questions.values()}
        calls, answers, stopped = [], [], None
        with ThreadPoolExecutor(require_llm(self._runtime).settings.parallel) as pool:
            for node, own in wanted:
                for start in range(0, len(own) if node.id in runs else 0, MOST_QUESTIONS):
                    part = [marked[asked.id] for asked in own[start : start + MOST_QUESTIONS]]
                    calls.append(pool.submit(self._call, node, runs[node.id], part))
        for call in calls:
            try:
                answers += call.result()
            except LlmUnavailable as error:
                stopped = str(error)
        return answers, stopped

    def _call(self, node: RunNode, run: Run, questions: Sequence[Asked]) -> list[AnswerNode]:
        session = llm_session(self._runtime, self._team, node.agent)
        meter = Meter(session.account)
        try:
            found = answer_questions(replace(session, account=meter), run, questions)
        except LlmUnavailable:
            raise
        except LlmError as error:
            found = [Evaluation(constraint_id=one.id, status="error", detail=str(error)) for one in questions]
        answers = [new_answer(one.constraint_id, node, "llm", one) for one in found]
        for answer in answers:
            answer.calls, answer.tokens = 1 / len(answers), meter.tokens // len(answers)
        return answers

    def save(self, nodes: Sequence[RunNode], answers: Sequence[AnswerNode]) -> None:
        """A run goes through the pipeline again where its match is a failure."""
        with self._store.write(self._team) as tx:
            reopened = reopen_runs(tx, save_answers(tx, self._team, nodes, answers))
        self.finish(reopened)

    def finish(self, run_ids: Sequence[str]) -> None:
        for start in range(0, len(run_ids), _PAGE):
            Pipeline(self._runtime, self._team).finish(run_ids[start : start + _PAGE])


def reopen_runs(tx: Writer, run_ids: Sequence[str]) -> list[str]:
    """Leave the runs to be checked again, but for those whose outcome says that they passed."""
    nodes = [node for node in tx.get_many(RunNode, run_ids).values() if node.outcome != "success"]
    for node in nodes:
        with recounting(tx, node):
            reopen(node, wait=True)
    return [node.id for node in nodes]
