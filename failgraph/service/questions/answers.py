"""Get, keep and show answers. Asks and monitors both go through here."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from failgraph.checks.questions import MOST_MARKS, MOST_QUESTIONS, Asked, Mark, answer_questions
from failgraph.graph_schema import Evaluation, InvalidInput, Record, Run, one_line, stable_id
from failgraph.llm import LlmError, LlmUnavailable
from failgraph.llm.session import Meter
from failgraph.memory.transcripts import load_runs
from failgraph.service.ingest.pipeline import Pipeline, reopen
from failgraph.service.investigate.run_views import RunSummary, summarise_runs
from failgraph.service.llm_sessions import calls_today, llm_session, require_llm
from failgraph.service.runtime import TeamScope
from failgraph.storage import Reader, Writer
from failgraph.storage.models import (
    AnswerNode,
    AnswerSource,
    DiagnosisNode,
    MonitorNode,
    RunNode,
    RunProfile,
)
from failgraph.storage.tallies import recounting

if TYPE_CHECKING:  # a command that ranks nothing should not wait for numpy
    from failgraph.monitors.ranking import Example

MAX_QUESTION_LENGTH = 500
MOST_LABELS = 400
"""The latest answers that a ranking or a classifier learns from."""
_BUDGET_SHARE = 0.8
"""Questions stop at this share of an agent's daily calls, so that its failures still get read."""


class Match(Record):
    run: RunSummary
    step: int | None
    quote: str | None
    """Word for word from that step."""
    source: AnswerSource | None
    """Who says that it matches. None for a run that is only near the question."""


def view_matches(tx: Reader, answers: Sequence[AnswerNode]) -> list[Match]:
    nodes = tx.get_many(RunNode, [answer.run_id for answer in answers])
    runs = {run.id: run for run in summarise_runs(tx, [*nodes.values()])}
    return [
        Match(run=runs[answer.run_id], step=answer.step, quote=answer.quote, source=answer.source)
        for answer in answers
        if answer.run_id in runs
    ]


def new_answer(
    question_id: str, node: RunNode, source: AnswerSource, found: Evaluation | None = None
) -> AnswerNode:
    answer = AnswerNode(
        id=AnswerNode.id_for(question_id, node.id),
        team=node.team,
        agent=node.agent,
        question_id=question_id,
        run_id=node.id,
        step_count=node.step_count,
        day=node.occurred_at.date().isoformat(),
        source=source,
    )
    if found:
        answer.matched, answer.step = found.status == "violated", found.step
        answer.error = found.detail if found.status == "error" else None
        for evidence in found.evidence[:1]:
            answer.step, answer.quote = evidence.step, evidence.quote
    return answer


class Answers(TeamScope):
    def question(self, text: str) -> Asked:
        """Redacted, as the runs are. Case, spacing and the closing mark make no new question."""
        if len(text) > MAX_QUESTION_LENGTH or not any(map(str.isalnum, text)):
            raise InvalidInput(f"a question needs words, and at most {MAX_QUESTION_LENGTH} characters")
        text = one_line(self._runtime.redactor().text(text))
        return Asked(stable_id("question", self._team, text.casefold().rstrip(".?! ")), text)

    def affordable(self, agent: str) -> int:
        """How many calls questions may still make today."""
        daily = require_llm(self._runtime).settings.daily_calls
        with self._store.read() as tx:
            return max(int(_BUDGET_SHARE * daily) - calls_today(tx, self._team, agent), 0)

    def read(self, wanted: Sequence[tuple[RunNode, Sequence[Asked]]]) -> tuple[list[AnswerNode], str | None]:
        """One call a run. Returns the answers, unsaved, and why the LLM stopped short, if it did."""
        with self._store.read() as tx:
            runs = load_runs(tx, [node.id for node, _ in wanted])
            marked = {one.id: one for _, own in wanted for one in own}
            marked = {name: one._replace(marks=self._marks(tx, name)) for name, one in marked.items()}
        answers, stopped = [], None
        with ThreadPoolExecutor(require_llm(self._runtime).settings.parallel) as pool:
            calls = [
                pool.submit(self._ask, node, runs[node.id], [marked[one.id] for one in part])
                for node, own in wanted
                for part in (
                    own[start : start + MOST_QUESTIONS] for start in range(0, len(own), MOST_QUESTIONS)
                )
                if node.id in runs
            ]
        for call in calls:
            try:
                answers += call.result()
            except LlmUnavailable as error:
                stopped = str(error)
        return answers, stopped

    def _marks(self, tx: Reader, question_id: str) -> list[Mark]:
        marked = tx.find(
            AnswerNode,
            AnswerNode.quote.is_not(None),
            question_id=question_id,
            source="person",
            order_by="created_at",
            descending=True,
            limit=MOST_MARKS,
        )
        return [Mark(answer.quote or "", answer.matched) for answer in marked]

    def _ask(self, node: RunNode, run: Run, questions: Sequence[Asked]) -> list[AnswerNode]:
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

    def save(self, answers: Sequence[AnswerNode]) -> None:
        """A person's mark stays. A run goes through the pipeline again where its match is a failure."""
        changed = set()
        with self._store.write(self._team) as tx:
            present = tx.get_many(RunNode, [answer.run_id for answer in answers])
            stored = tx.get_many(AnswerNode, [answer.id for answer in answers])
            question_ids = sorted({answer.question_id for answer in answers})
            monitors = tx.find(MonitorNode, team=self._team, question_id=question_ids)
            failing = {(one.agent, one.question_id) for one in monitors if one.is_failure}
            for answer in (answer.model_copy() for answer in answers if answer.run_id in present):
                before = stored.get(answer.id)
                was_match = bool(before and before.monitored and before.matched)
                if before and before.source == "person" and answer.source != "person":
                    answer = before.model_copy(
                        update={"step_count": answer.step_count, "monitored": answer.monitored}
                    )
                answer.monitored |= bool(before and before.monitored)
                tx.put(answer)
                is_match = answer.monitored and answer.matched
                if was_match != is_match and (answer.agent, answer.question_id) in failing:
                    changed.add(answer.run_id)
            for monitor in monitors:
                monitor.revision += 1
            tx.put(*monitors)
            reopened = reopen_runs(tx, sorted(changed))
        if reopened:
            Pipeline(self._runtime, self._team).finish(reopened)

    def example_maker(
        self, question: str
    ) -> Callable[[Sequence[str], Mapping[str, AnswerNode]], list["Example"]]:
        """A function from run ids, and the answers to learn from, to examples. It remembers what it made."""
        import numpy as np

        from failgraph.detection.linear import unpack_columns
        from failgraph.monitors.ranking import Example, step_columns

        [vector], nothing = self._runtime.embedder.embed([question]), np.empty(0, np.uint32)
        made: dict[str, Example] = {}
        quoted: set[str] = set()

        def examples(run_ids: Sequence[str], answers: Mapping[str, AnswerNode]) -> list[Example]:
            for run_id, profile in self._profiles([one for one in run_ids if one not in made]).items():
                nearness = (
                    np.frombuffer(profile.vectors, np.float16).reshape(-1, len(vector)) @ vector
                ).max()
                made[run_id] = Example(unpack_columns(profile.columns), float(nearness), nothing)
            matches = [one for one in run_ids if one in made and one in answers and answers[one].matched]
            for run_id in set(matches) - quoted:
                with self._store.read() as tx:
                    run, answer = load_runs(tx, [run_id]).get(run_id), answers[run_id]
                if run and answer.quote and answer.step and answer.step <= len(run.steps):
                    made[run_id] = made[run_id]._replace(quoted=step_columns(run, answer.step, answer.quote))
                quoted.add(run_id)
            return [made.get(run_id, Example(nothing, 0.0, nothing)) for run_id in run_ids]

        return examples

    def _profiles(self, run_ids: Sequence[str]) -> dict[str, RunProfile]:
        from failgraph.detection.linear import pack_columns
        from failgraph.monitors.ranking import passages, run_columns

        embedder, fresh = self._runtime.embedder, []
        with self._store.read() as tx:
            nodes, profiles = tx.get_many(RunNode, run_ids), tx.get_many(RunProfile, run_ids)
            diagnoses = tx.get_many(DiagnosisNode, [node.diagnosis_id or "" for node in nodes.values()])
        for node in nodes.values():
            diagnosis = diagnoses.get(node.diagnosis_id or "")
            is_read = diagnosis and diagnosis.source != "rules"
            reading = f"{diagnosis.mechanism or ''} {diagnosis.root_cause}" if diagnosis and is_read else ""
            stamp = stable_id("profile", embedder.name, node.step_count, reading)
            if node.id in profiles and profiles[node.id].stamp == stamp:
                continue
            with self._store.read() as tx:
                runs = load_runs(tx, [node.id])
            for run in runs.values():
                columns = pack_columns(run_columns(run, reading))
                vectors = embedder.embed(passages(run, reading)).astype("float16").tobytes()
                profile = RunProfile(
                    id=node.id,
                    team=node.team,
                    agent=node.agent,
                    stamp=stamp,
                    columns=columns,
                    vectors=vectors,
                )
                fresh.append(profile)
        if fresh:
            with self._store.write(self._team) as writer:
                present = writer.get_many(RunNode, [profile.id for profile in fresh])
                writer.put(*(profile.model_copy() for profile in fresh if profile.id in present))
        return profiles | {profile.id: profile for profile in fresh}


def reopen_runs(tx: Writer, run_ids: Sequence[str]) -> list[str]:
    """Leave the runs to be checked again, but for those whose outcome says that they passed."""
    nodes = [node for node in tx.get_many(RunNode, run_ids).values() if node.outcome != "success"]
    for node in nodes:
        with recounting(tx, node):
            reopen(node, wait=True)
    return [node.id for node in nodes]
