"""One run, indexed once for all the checks."""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property, lru_cache

from failgraph.diagnosis.reading.calls import Call, pair_calls
from failgraph.diagnosis.reading.faults import Fault, find_fault
from failgraph.diagnosis.reading.recovery import unrecovered_calls
from failgraph.diagnosis.reading.team import Delegation, find_delegations, speaker
from failgraph.diagnosis.reading.values import words_of
from failgraph.diagnosis.reading.wording import lowered
from failgraph.graph_schema import Run, Step, ToolEffect


class Timeline:
    """Everything is worked out on first use, in one pass over the steps."""

    def __init__(self, run: Run, *, partial: bool = False) -> None:
        self.run = run
        self.partial = partial
        """The run is still going, so its last step is not its end."""
        self.steps = {step.index: step for step in run.steps}

    @cached_property
    def calls(self) -> list[Call]:
        return pair_calls(self.run)

    @cached_property
    def writes(self) -> list[Call]:
        return [call for call in self.calls if call.effect == "write"]

    @cached_property
    def unrecovered(self) -> set[Call]:
        return unrecovered_calls(self.calls)

    @cached_property
    def first_successes(self) -> dict[str, Call]:
        """Each tool's first call that worked, in order."""
        first: dict[str, Call] = {}
        for call in self.calls:
            if call.succeeded:
                first.setdefault(call.name, call)
        return first

    @cached_property
    def real_tools(self) -> set[str]:
        """The tools that are known to exist. A model can make up any number of other names."""
        return {tool.name for tool in self.run.tools} | self.first_successes.keys()

    @cached_property
    def last_success(self) -> dict[ToolEffect, int]:
        """The step of the last call with each effect that worked."""
        return {call.effect: call.step for call in self.calls if call.succeeded}

    def worked_after(self, step: int | None) -> bool:
        """Whether a later call, other than a hand-off, succeeded."""
        return any(last > (step or 0) for effect, last in self.last_success.items() if effect != "handoff")

    @cached_property
    def _calls_by_place(self) -> dict[tuple[int | None, str | None], list[Call]]:
        by_place: dict[tuple[int | None, str | None], list[Call]] = defaultdict(list)
        for call in self.calls:
            for step in (call.step, call.result.index) if call.result else (call.step,):
                by_place[step, None].append(call)
                by_place[step, call.name].append(call)
        return by_place

    def calls_at(self, step: int | None, tool: str | None = None) -> list[Call]:
        """The calls that a step makes or answers."""
        return self._calls_by_place.get((step, tool), [])

    def made_good(self, step: int | None, tool: str | None) -> bool:
        """Whether a step's calls failed, and so changed nothing, and later calls achieved their purpose."""
        calls = self.calls_at(step, tool)
        return bool(calls) and all(call.failed and call not in self.unrecovered for call in calls)

    @cached_property
    def _call_steps(self) -> list[int]:
        return [call.step for call in self.calls]

    def calls_before(self, step: int, limit: int) -> list[Call]:
        """The latest calls before a step, newest first."""
        end = bisect_left(self._call_steps, step)
        return self.calls[max(0, end - limit) : end][::-1]

    @cached_property
    def delegations(self) -> list[Delegation]:
        return find_delegations(self.run.steps)

    @cached_property
    def _reports(self) -> set[int]:
        return {sent.reply.index for sent in self.delegations if sent.reply and not sent.reply.tool_calls}

    def is_observation(self, step: Step) -> bool:
        """Whether a step brings news from outside: a tool's result or a delegate's report."""
        return step.role == "tool" or step.index in self._reports

    def source_of(self, step: Step) -> str | None:
        """The tool or the agent that a step comes from."""
        if step.role != "tool":
            return speaker(step)
        return next((call.name for call in self.calls_at(step.index)), step.tool_name)

    @cached_property
    def observations(self) -> list[Step]:
        return [step for step in self.run.steps if self.is_observation(step)]

    @cached_property
    def statements(self) -> list[tuple[Step, str]]:
        """What the agent says in its own name, each with its text as the wording patterns take it."""
        return [
            (step, lowered(step.content))
            for step in self.run.steps
            if step.role == "assistant" and step.content and step.index not in self._reports
        ]

    @cached_property
    def user_turns(self) -> list[Step]:
        return [step for step in self.run.steps if step.role == "user"]

    def user_turn_before(self, step: int) -> Step | None:
        position = bisect_left(self.user_turns, step, key=lambda turn: turn.index)
        return self.user_turns[position - 1] if position else None

    def statement_before(self, step: int) -> tuple[Step, str] | None:
        position = bisect_left(self.statements, step, key=lambda statement: statement[0].index)
        return self.statements[position - 1] if position else None

    @cached_property
    def faults(self) -> dict[int, Fault]:
        found = (find_fault(step, observed=self.is_observation(step)) for step in self.run.steps)
        return {fault.step: fault for fault in found if fault}

    @cached_property
    def last_clean_turn(self) -> dict[str | None, int]:
        """The last step at which each agent spoke or acted with no fault."""
        turns = (step for step in self.run.steps if step.role == "assistant")
        return {speaker(step): step.index for step in turns if step.index not in self.faults}

    @cached_property
    def last_clean_call(self) -> dict[tuple[object, ...], int]:
        """By signature, the step of the last call that worked with no fault."""
        worked = (call for call in self.calls if call.result and call.succeeded)
        return {c.signature: c.step for c in worked if c.result and c.result.index not in self.faults}

    @cached_property
    def _first_supplied(self) -> dict[str, int]:
        first: dict[str, int] = {}
        for step in reversed(self.run.steps):
            if step.role == "system":
                first.update(dict.fromkeys(_prompt_words(step.content), step.index))
            elif step.role == "user" or (self.is_observation(step) and not step.is_error):
                first.update(dict.fromkeys(words_of(step.content), step.index))
        return first

    def supplied_at(self, word: str, before: int) -> int | None:
        """The first step at which the prompt, the user or a result gave the agent a lower-case word."""
        step = self._first_supplied.get(word, before)
        return step if step < before else None


@lru_cache(maxsize=32)
def _prompt_words(prompt: str) -> frozenset[str]:
    return frozenset(words_of(prompt))
