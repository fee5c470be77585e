"""Ask the old config and a candidate for the next step of every case, and judge the answers."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from os import PathLike

from pydantic import JsonValue

from failgraph.checks.cel import CelSandbox
from failgraph.fixes.asking import Answer, Config, Endpoints, ReplaySettings, Respond, ask, chat_request
from failgraph.fixes.cases import Case, Dataset
from failgraph.fixes.judging import READ_AT_ONCE, Checked, Judgement, call_text, check_step, read_steps
from failgraph.fixes.report import Answers, CaseResult, Comparison, Cost, Limits, ReplayReport, decide
from failgraph.graph_schema import InvalidInput, Run, Step, counted
from failgraph.graph_schema.settings import load_settings
from failgraph.llm import LlmClient, LlmError, LlmSettings, RejectedReply, Session, estimate_tokens
from failgraph.llm.client import Completion
from failgraph.traces import read_tools

Judge = Callable[[Case, Step], bool | None]
"""Whether a step is the failure again. None leaves it to Failgraph."""

MAX_TRIALS = 50
MAX_WORKERS = 32


def replay(
    cases: Dataset | str | PathLike[str],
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
    """Does this prompt, model or tool set cure a dataset? What is left out stays as it was in each run.

    `respond` takes the place of an endpoint. `prices` are for a million tokens in, and a million out.
    """
    dataset, limits = Dataset.load(cases), Limits.checked(max_rate, tolerance)
    with closing(Replayer(base_url, respond, judge, trials=trials, workers=workers)) as replayer:
        model = model or replayer.settings.model
        if (system_prompt, model, tools) == (None, None, None):
            raise InvalidInput("give the candidate's prompt, model or tools")
        candidate = Config(model or old_model, system_prompt, None if tools is None else read_tools(tools))
        failed, passed = replayer.compare(dataset, Config(old_model), candidate)
    verdict, summary = decide(failed, passed, limits)
    return ReplayReport(
        pattern_id=dataset.pattern_id,
        title=dataset.title,
        verdict=verdict,
        summary=summary,
        failed=failed,
        passed=passed,
        limits=limits,
        cost=replayer.meter.total(prices),
        notes=[*dataset.notes, *dataset.step_notes(), *replayer.notes(failed)],
    )


class Meter:
    """Counts calls, and is the reader's account. A replay has no store, so it caches nothing."""

    def __init__(self, progress: Callable[[int], None] | None = None) -> None:
        self._cost, self._lock, self._progress = Cost(), threading.Lock(), progress

    def add(self, read: int, written: int, *, estimated: bool = False) -> None:
        with self._lock:
            self._cost.calls += 1
            self._cost.input_tokens += read
            self._cost.output_tokens += written
            self._cost.estimated |= estimated
            if self._progress:
                self._progress(1)

    def total(self, prices: tuple[float, float] | None = None) -> Cost:
        return self._cost.priced(prices)

    def cached(self, key: str) -> None:
        return None

    def cache(self, key: str, text: str) -> None:
        pass

    def reserve(self) -> str:
        return ""

    def settle(self, call_id: str, completion: Completion | None) -> None:
        if completion:
            self.add(completion.prompt_tokens, completion.completion_tokens)


class Replayer:
    """The agent's model, the checks and the reader. It asks and judges nothing twice."""

    def __init__(
        self,
        base_url: str | None = None,
        respond: Respond | None = None,
        judge: Judge | None = None,
        *,
        trials: int = 1,
        workers: int = 4,
        progress: Callable[[int], None] | None = None,
    ) -> None:
        if not (1 <= trials <= MAX_TRIALS and 1 <= workers <= MAX_WORKERS):
            raise InvalidInput(f"trials must be 1 to {MAX_TRIALS}, and workers 1 to {MAX_WORKERS}")
        self.settings = load_settings(ReplaySettings, **({"base_url": base_url} if base_url else {}))
        llm, self.meter, self._open = load_settings(LlmSettings), Meter(progress), ExitStack()
        self.reader = (
            Session(self._open.enter_context(closing(LlmClient(llm))), self.meter) if llm.model else None
        )
        self.sandbox = self._open.enter_context(closing(CelSandbox()))
        self._respond = respond or self._open.enter_context(closing(Endpoints(self.settings)))
        self._pool = ThreadPoolExecutor(workers)
        self._open.callback(self._pool.shutdown, cancel_futures=True)
        self._judge, self._trials = judge, trials
        self._results: dict[tuple[str, str], Answers] = {}
        self.errors: Counter[str] = Counter()

    def close(self) -> None:
        self._open.close()

    def compare(self, dataset: Dataset, old: Config, candidate: Config) -> tuple[Comparison, Comparison]:
        """On the failed cases, and on the passed."""
        sides = [[case for case in side if not case.whole_only] for side in (dataset.failed, dataset.passed)]
        cases = [(case, side is sides[0]) for side in sides for case in side if sides[0]]
        configs = {"old": old, repr(candidate): candidate}
        new = {
            (case.run_id, name): config.applied_to(case.run)
            for case, _ in cases
            for name, config in configs.items()
            if (case.run_id, name) not in self._results
        }
        replies = self._ask_all([*new.values()] * self._trials)
        answered: dict[str, list[tuple[Answers, Run, Step]]] = {case.run_id: [] for case, _ in cases}
        for key, reply in zip([*new] * self._trials, replies, strict=True):
            answers = self._results.setdefault(key, Answers())
            if isinstance(reply, Answer):
                answered[key[0]].append((answers, new[key], reply.step))
            else:
                answers.errors += 1
                self.errors[str(reply)] += 1
        [*self._pool.map(lambda pair: self._mark(pair[0], pair[1], answered[pair[0].run_id]), cases)]
        results: dict[bool, list[CaseResult]] = {True: [], False: []}
        for case, failed in cases:
            was, now = (self._results[case.run_id, name] for name in configs)
            results[failed].append(CaseResult.of(case, old=was, candidate=now))
        return Comparison.of(results[True]), Comparison.of(results[False])

    def _ask_all(self, runs: Sequence[Run]) -> list[Answer | LlmError]:
        """Two calls go first, so that a wrong key or model costs no more than that."""
        first = [*self._pool.map(self._ask, runs[: 0 if self._results else 2])]
        for reply in first:
            if isinstance(reply, LlmError) and not isinstance(reply, RejectedReply):
                raise reply
        return [*first, *self._pool.map(self._ask, runs[len(first) :])]

    def _ask(self, run: Run) -> Answer | LlmError:
        spent, budget = self.meter.total(), self.settings.budget
        if budget is not None and spent.input_tokens + spent.output_tokens >= budget:
            return LlmError(f"the budget of {budget:,} tokens is used up; see FAILGRAPH_REPLAY_BUDGET")
        try:
            answer = ask(self._respond, run)
        except LlmError as error:
            if isinstance(error, RejectedReply):
                self.meter.add(request_tokens(run), 0, estimated=True)
            return error
        written = [answer.step.content, *(call.written_arguments for call in answer.step.tool_calls)]
        read, wrote = answer.input_tokens, answer.output_tokens
        self.meter.add(read or request_tokens(run), wrote or estimate_tokens(*written), estimated=not read)
        return answer

    def _mark(self, case: Case, failed: bool, answered: Sequence[tuple[Answers, Run, Step]]) -> None:
        """All that the checks leave open in one case is read together, since the run is most of the cost."""
        checked = [self._check(case, failed, run, step) for _, run, step in answered]
        steps = [step for _, _, step in answered]
        open_steps = {_key(step): step for step, one in zip(steps, checked, strict=True) if not one.judgement}
        keys, readings = sorted(open_steps), dict[tuple[str, ...], Judgement]()
        for start in range(0, len(keys), READ_AT_ONCE):
            part = keys[start : start + READ_AT_ONCE]
            marks = self.read(case, failed, case.run, [[open_steps[key]] for key in part])
            readings |= zip(part, marks, strict=False)
        for (answers, _, step), one in zip(answered, checked, strict=True):
            strays = not failed and bool(step.tool_calls or case.did.tool_calls)
            otherwise = Judgement("harm", "It leaves the course of the passed run.") if strays else None
            answers.add(one.with_reading(readings.get(_key(step)), otherwise), step)

    def _check(self, case: Case, failed: bool, run: Run, step: Step) -> Checked:
        if failed and self._judge and (again := self._judge(case, step)) is not None:
            return Checked(Judgement("repeat" if again else "right", "Your judge says so."))
        return check_step(case, failed, run, step, self.sandbox)

    def read(self, case: Case, failed: bool, before: Run, continuations: list[list[Step]]) -> list[Judgement]:
        """Nothing where there is no reader."""
        try:
            return read_steps(self.reader, case, failed, before, continuations) if self.reader else []
        except LlmError as error:
            self.errors[f"the reader: {error}"] += 1
            return [Judgement("unclear", "The reader gave no answer.")] * len(continuations)

    def notes(self, failed: Comparison | None = None) -> Iterator[str]:
        if failed and failed.unclear[1] and not self.reader:
            yield "Set FAILGRAPH_LLM_MODEL to have the unclear answers read."
        for error, times in self.errors.most_common(3):
            yield f"No answer to {counted(times, 'call')}: {error}."


def request_tokens(run: Run) -> int:
    return estimate_tokens(str(chat_request(run)))


def _key(step: Step) -> tuple[str, ...]:
    return step.content, *map(call_text, step.tool_calls)
