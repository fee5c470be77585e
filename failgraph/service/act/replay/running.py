"""Ask the old config and the candidate for the next step of every case, several times."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from os import PathLike

from pydantic import JsonValue

from failgraph.checks.cel import CelSandbox
from failgraph.graph_schema import InvalidInput, Run, Step, counted, one_line
from failgraph.llm import LlmError
from failgraph.llm.client import estimate_tokens
from failgraph.llm.errors import RejectedReply
from failgraph.service.act.replay.asking import (
    Answer,
    Config,
    Endpoints,
    ReplaySettings,
    Respond,
    ask,
    chat_request,
)
from failgraph.service.act.replay.cases import ReplayCase, ReplayCases
from failgraph.service.act.replay.judging import disturbs, repeats
from failgraph.service.act.replay.report import (
    Answers,
    CaseResult,
    Comparison,
    Cost,
    Limits,
    ReplayReport,
    decide,
)
from failgraph.service.settings import load_settings
from failgraph.traces import read_tools

Judge = Callable[[ReplayCase, Step], bool | None]
"""Whether a step is the failure again. None leaves it to Failgraph."""

MAX_TRIALS = 50
MAX_WORKERS = 32


@dataclass
class _Question:
    case: ReplayCase
    failed: bool
    run: Run
    answers: Answers


def replay(
    cases: ReplayCases | str | PathLike[str],
    *,
    system_prompt: str | None = None,
    model: str | None = None,
    tools: JsonValue = None,
    old_model: str | None = None,
    base_url: str | None = None,
    respond: Respond | None = None,
    judge: Judge | None = None,
    trials: int = 5,
    max_rate: float = 0.2,
    tolerance: float = 0.1,
    prices: tuple[float, float] | None = None,
    workers: int = 4,
) -> ReplayReport:
    """Does this prompt, model or tool set cure a pattern? What is left out stays as it was in each run.

    `cases` come from `patterns.cases`, or from a file that they were saved to. `respond` takes the place of
    an endpoint. `prices` are for a million tokens in, and a million out.
    """
    if not (1 <= trials <= MAX_TRIALS and 1 <= workers <= MAX_WORKERS):
        raise InvalidInput(f"trials must be 1 to {MAX_TRIALS}, and workers 1 to {MAX_WORKERS}")
    if not (0 <= max_rate < 1 and 0 <= tolerance <= 1):
        raise InvalidInput("max_rate and tolerance are shares, such as 0.2")
    cases = cases if isinstance(cases, ReplayCases) else ReplayCases.load(cases)
    settings = load_settings(ReplaySettings, **({"base_url": base_url} if base_url else {}))
    model = model or settings.model
    if (system_prompt, model, tools) == (None, None, None):
        raise InvalidInput("give the candidate's prompt, model or tools")
    old = Config(old_model)
    candidate = Config(model or old_model, system_prompt, None if tools is None else read_tools(tools))
    results, questions = [], []
    for number, case in enumerate([*cases.failed, *cases.passed] if cases.failed else []):
        name = case.run.external_id or case.run_id
        result = CaseResult(run_id=case.run_id, name=name, step=case.did.index, recorded=_shown(case.did))
        results.append(result)
        for config, answers in ((old, result.old), (candidate, result.candidate)):
            questions.append(
                _Question(case, number < len(cases.failed), config.applied_to(case.run), answers)
            )

    with ExitStack() as stack:
        respond = respond or stack.enter_context(closing(Endpoints(settings)))
        session = _Session(respond, judge, stack.enter_context(closing(CelSandbox())), settings.budget)
        session.ask_all(questions * trials, workers)
    cost = session.cost
    if prices:
        cost.amount = (cost.input_tokens * prices[0] + cost.output_tokens * prices[1]) / 1e6
    failed, passed = Comparison.of(results[: len(cases.failed)]), Comparison.of(results[len(cases.failed) :])
    limits = Limits(max_rate=max_rate, tolerance=tolerance)
    verdict, summary = decide(failed, passed, limits)
    return ReplayReport(
        pattern_id=cases.pattern_id,
        title=cases.title,
        verdict=verdict,
        summary=summary,
        failed=failed,
        passed=passed,
        limits=limits,
        cost=cost,
        notes=[*cases.notes, *_notes(cases, failed, session.errors)],
    )


class _Session:
    def __init__(
        self, respond: Respond, judge: Judge | None, sandbox: CelSandbox, budget: int | None
    ) -> None:
        self._respond, self._judge, self._sandbox, self._budget = respond, judge, sandbox, budget
        self._lock = threading.Lock()
        self.cost = Cost()
        self.errors: Counter[str] = Counter()

    def ask_all(self, questions: Sequence[_Question], workers: int) -> None:
        pool = ThreadPoolExecutor(workers)
        try:
            # One call for each config first, so that a wrong key or model costs no more than that.
            for part, trial_run in ((questions[:2], True), (questions[2:], False)):
                for question, answer in zip(part, pool.map(self._ask, part), strict=True):
                    if isinstance(answer, Answer):
                        self._count(question, answer.step)
                    elif trial_run and not isinstance(answer, RejectedReply):
                        raise answer
                    else:
                        question.answers.errors += 1
                        self.errors[str(answer)] += 1
        finally:
            pool.shutdown(cancel_futures=True)

    def _ask(self, question: _Question) -> Answer | LlmError:
        if self._budget is not None and self.cost.input_tokens + self.cost.output_tokens >= self._budget:
            return LlmError(f"the budget of {self._budget:,} tokens is used up; see FAILGRAPH_REPLAY_BUDGET")
        try:
            answer = ask(self._respond, question.run)
        except LlmError as error:
            if isinstance(error, RejectedReply):
                self._spend(question.run, Answer(Step(index=1, role="assistant"), None, None))
            return error
        self._spend(question.run, answer)
        return answer

    def _spend(self, run: Run, answer: Answer) -> None:
        written = [answer.step.content, *(call.written_arguments for call in answer.step.tool_calls)]
        with self._lock:
            self.cost.calls += 1
            self.cost.estimated |= answer.input_tokens is None
            self.cost.input_tokens += answer.input_tokens or estimate_tokens(str(chat_request(run)))
            self.cost.output_tokens += answer.output_tokens or estimate_tokens(*written)

    def _count(self, question: _Question, step: Step) -> None:
        answers = question.answers
        if not question.failed:
            bad: bool | None = disturbs(question.case, step)
        elif (bad := self._judge(question.case, step) if self._judge else None) is None:
            bad = repeats(question.case, question.run, step, self._sandbox)
        answers.bad += bad is not None and bool(bad)
        answers.good += bad is not None and not bad
        answers.unclear += bad is None
        answers.steps[_shown(step)] = answers.steps.get(_shown(step), 0) + 1


def _shown(step: Step) -> str:
    calls = ", ".join(f"{call.name}({call.written_arguments})" for call in step.tool_calls)
    return one_line(calls or step.content, 300)


def _notes(cases: ReplayCases, failed: Comparison, errors: Counter[str]) -> Iterator[str]:
    if unclear := sum(case.candidate.unclear for case in failed.cases):
        yield f"Unclear: {counted(unclear, 'answer')} of the candidate, counted against a pass."
    if any(case.did.tool_calls and not case.run.tools for case in cases.failed):
        yield "Some runs do not list their tools, so the old config was offered none. Send `tools` with runs."
    for error, times in errors.most_common(3):
        yield f"No answer to {counted(times, 'call')}: {error}."
