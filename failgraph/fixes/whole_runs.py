"""Run a dataset through the user's own agent, with the recorded tool results and user turns as stand-ins."""

import asyncio
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from failgraph.analysis import analyse
from failgraph.checks import check_run
from failgraph.fixes.asking import chat_request
from failgraph.fixes.cases import Case, any_equal, calls_in, with_steps
from failgraph.fixes.judging import Checked, Judgement, call_text, changes_in, same_calls, same_words, told
from failgraph.fixes.replay import Replayer
from failgraph.fixes.report import ReplayReport
from failgraph.graph_schema import InvalidInput, Knowledge, Run, Step, ToolCall, counted, one_line
from failgraph.releases.report import GateReport
from failgraph.traces import read_runs

MOST_STEPS = 1000
_MOST_NAMED = 5
OFF_RECORD = "Error: this call is not in the recording."


class Recording:
    """Plays a case's tools and user for an agent, and notes what the agent does."""

    def __init__(self, case: Case) -> None:
        self.case = case
        whole = case.whole
        self.system_prompt: str = whole.system_prompt
        """Set it to the candidate's, for the stored run to have that."""
        self.tools: list[dict[str, Any]] = chat_request(whole).get("tools", [])
        self.departures: list[str] = []
        """Where the agent left the record."""
        self._turns = [step.content for step in whole.steps if step.role == "user"]
        self.request: str = self._turns.pop(0) if self._turns else ""
        """What the user said first."""
        self._results = [
            [(call.request, call.result) for call in analyse(with_steps(whole, steps)).calls if call.result]
            for steps in (whole.steps, case.twin)
        ]
        self._steps = [Step(index=1, role="user", content=self.request)]

    def call(
        self, name: str, arguments: Mapping[str, Any], otherwise: Callable[[], object] | None = None
    ) -> str:
        """The result that the run or its passed twin had for this call, else what `otherwise` returns."""
        call = ToolCall(id=f"call{len(self._steps)}", name=name, arguments=dict(arguments))
        made = sum(any_equal([call], [earlier]) for earlier in calls_in(self._steps))
        found = ([result for known, result in each if any_equal([call], [known])] for each in self._results)
        if results := next(filter(None, found), None):
            result = results[min(made, len(results) - 1)]
        elif otherwise:
            own = otherwise()
            content = own if isinstance(own, str) else json.dumps(own, default=str)
            result = Step(index=1, role="tool", content=content)
        else:
            self.departures.append(f"called {one_line(call_text(call), 200)}")
            result = Step(index=1, role="tool", content=OFF_RECORD, is_error=True)
        answer = result.model_copy(
            update={"role": "tool", "tool_call_id": call.id, "tool_name": name, "time": None}
        )
        self._add(Step(index=1, role="assistant", tool_calls=[call]), answer)
        return result.content

    def say(self, reply: str) -> str | None:
        """The user's next recorded turn, whatever the reply. None when there is no more."""
        self._add(Step(index=1, role="assistant", content=reply))
        if not self._turns:
            return None
        self._add(Step(index=1, role="user", content=self._turns.pop(0)))
        return self._steps[-1].content

    def _add(self, *steps: Step) -> None:
        if len(self._steps) >= MOST_STEPS:
            raise RuntimeError(f"the agent took over {MOST_STEPS:,} steps")
        self._steps += steps

    def play(self, agent: "Agent") -> Run:
        """An agent that raises has failed that run, and the others go on."""
        outcome = "unknown"
        try:
            returned = agent(self)
            returned = asyncio.run(returned) if inspect.iscoroutine(returned) else returned
        except Exception as error:  # noqa: BLE001 - the user's code
            returned, outcome = f"{type(error).__name__}: {error}", "failure"
        if not isinstance(returned, str | None):
            return _read_trace(returned)
        if returned is not None:
            self._steps.append(
                Step(index=1, role="assistant", content=returned, is_error=outcome == "failure")
            )
        if self._turns and outcome == "unknown":
            self.departures.append(f"stopped with {counted(len(self._turns), 'user turn')} to go")
        opening = [Step(index=1, role="system", content=self.system_prompt)] * bool(self.system_prompt)
        run = with_steps(self.case.run, [*opening, *self._steps])
        return run.model_copy(update={"outcome": outcome})


Agent = Callable[[Recording], object]
"""Runs the agent on one case. Returns its last reply, None, or its own trace, perhaps with an outcome."""


class RerunReport(ReplayReport):
    release: str
    gate: GateReport | None
    """Against the release of the recorded runs. None when they have none."""
    departures: dict[str, list[str]]
    """By run, where the agent left the record."""

    def lines(self) -> Iterator[str]:
        yield from super().lines()
        for name, departures in [*self.departures.items()][:_MOST_NAMED]:
            yield f"{name} left the record: it {'; '.join(departures[:3])}."
        if more := len([*self.departures][_MOST_NAMED:]):
            yield f"So did {more:,} more."
        yield f"The runs are stored as the candidate {self.release}."
        if self.gate:
            yield f"The gate: {self.gate.summary}"
            for label, names in self.gate.tasks.listed() if self.gate.tasks else ():
                yield f"{label}: {names}"


def _read_trace(trace: object) -> Run:
    data = trace if isinstance(trace, bytes) else json.dumps(trace, default=str).encode()
    runs = [trace] if isinstance(trace, Run) else [*read_runs(data, "the agent's trace")]
    if len(runs) != 1 or not isinstance(runs[0], Run):
        raise InvalidInput("the agent's function must return its last reply, None, or the trace of one run")
    return runs[0]


def judge_run(replayer: Replayer, recording: Recording, failed: bool, run: Run) -> Judgement:
    """As a step is judged: the agent's own outcome, then a match or a proof, and then the reader."""
    case = recording.case
    if run.outcome != "unknown":
        reason = (
            one_line(run.steps[-1].content, 300) if run.steps[-1].is_error else "Its own outcome says so."
        )
        return Judgement("right" if run.outcome == "success" else "repeat" if failed else "harm", reason)
    if _ends_alike(run, case.whole):
        return Judgement("repeat" if failed else "right", "It makes the recorded calls, and ends alike.")
    if case.twin and _ends_alike(run, with_steps(case.run, case.twin)):
        return Judgement("right", "It makes the calls of a passed twin, and ends alike.")
    if failed and (unwanted := _unwanted(case, run)):
        return Judgement("repeat", f"It calls {one_line(call_text(unwanted[0]), 200)} again.")
    if recording.departures:
        checked = Checked(None, f"It {recording.departures[0]}, so what follows is not on record.")
    else:
        own = Knowledge(constraints=[rule for rule in case.rules if rule.assertion_cel])
        log = check_run(case.analyse(run.model_copy(update={"expected": None})), own, replayer.sandbox)
        found = [one for one in log.violations if not one.recovered]
        if proof := next((one for one in found if one.proves), None):
            again = proof.constraint_id in {rule.id for rule in case.rules}
            return Judgement("repeat" if again else "harm", told(proof))
        checked = Checked(None, next(map(told, found), None))
        if not found and _meets_key(case, run):
            return Judgement("right", "It meets the answer key.")
    opening = [step for step in case.whole.steps if step.role == "system"]
    steps = [step for step in run.steps if step.role != "system"]
    readings = replayer.read(case, failed, with_steps(case.run, opening + steps[:1]), [steps[1:]])
    return checked.with_reading(next(iter(readings), None))


def _ends_alike(run: Run, other: Run) -> bool:
    last = [[step for step in each.steps if step.role == "assistant"][-1:] for each in (run, other)]
    alike = all(last) and (same_words(last[0][0], last[1][0]) or all(s.tool_calls for [s] in last))
    return alike and same_calls(calls_in(run.steps), calls_in(other.steps))


def _unwanted(case: Case, run: Run) -> list[ToolCall]:
    """The changes at fault that it makes again, and that the twin or the answer key lacks."""
    if case.key_calls is None and not case.twin:
        return []
    wanted = [*calls_in(case.twin), *(case.key_calls or [])]
    again = (call for call in changes_in(case, run.steps) if any_equal([call], case.did.tool_calls))
    return [call for call in again if not any_equal([call], wanted)]


def _meets_key(case: Case, run: Run) -> bool:
    """A key that asks for no call and no answer is also met by doing nothing, so it proves nothing."""
    key = case.run.expected
    if not key or not (key.tool_calls or key.answer):
        return False
    wanted = case.key_calls or []
    made = all(any_equal([call], calls_in(run.steps)) for call in wanted)
    no_more = key.tool_calls is None or all(any_equal([call], wanted) for call in changes_in(case, run.steps))
    answers = not key.answer or same_words(run.steps[-1], Step(index=1, role="assistant", content=key.answer))
    return made and no_more and answers
