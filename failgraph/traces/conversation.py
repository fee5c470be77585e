"""The steps of one run, as a reader gathers them."""

import re
from collections import Counter, deque
from copy import copy
from datetime import datetime
from itertools import islice
from typing import Any

from failgraph.graph_schema import (
    MAX_NAME_LENGTH,
    InvalidInput,
    Role,
    Run,
    RunUsage,
    Step,
    ToolCall,
    ToolSpec,
    counted,
)
from failgraph.traces.decoding import check_depth
from failgraph.traces.limits import MAX_DEPTH, check_steps
from failgraph.traces.tool_errors import reads_as_error
from failgraph.traces.usage import COST, read_usage, total_usage
from failgraph.traces.values import as_dict, as_name, as_text, first, unpacked

REASONING = "reasoning block"
ATTACHMENT = "attachment"
BOOKKEEPING = "record of bookkeeping"
UNKNOWN_PART = "part of an unknown kind"
UNKNOWN_CALL = "call of an unknown shape"
NOT_READ = (
    "Some content could not be read, so the run is incomplete and nothing is concluded from what is missing. "
    "Send it in a known format, or name its fields with --map."
)
_MOST_PARALLEL_CALLS = 100
DROPPED_NOTE = re.compile(
    r"Dropped (?P<number>\d[\d,]{0,12}) (?P<noun>[\w -]{1,80}?)(?P<rest> of [\w '-]{1,200})?\."
)


def tool_call(call_id: object, name: object, arguments: object) -> ToolCall:
    """Arguments that are no JSON object are kept as written: they are a finding about the run."""
    parsed, malformed = unpacked(arguments), None
    if not isinstance(arguments, str) or arguments.count("{") + arguments.count("[") > MAX_DEPTH:
        check_depth(parsed, MAX_DEPTH)
    if not isinstance(parsed, dict) and as_text(parsed).strip() not in ("", "null", "[]"):
        malformed = as_text(arguments)
    return ToolCall(
        id=as_name(call_id),
        name=(as_name(name) or "unknown")[:MAX_NAME_LENGTH],
        arguments=as_dict(parsed),
        malformed_arguments=malformed,
    )


def crash(message: str, index: int = 0) -> Step:
    return Step(index=index, role="assistant", content=message, is_error=True, finish_reason="error")


class Conversation:
    """Numbers steps, joins results to their calls, and counts what was left out."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.tools: list[ToolSpec] = []
        self.model: str | None = None
        self.dropped: Counter[str] = Counter()
        self.notes: list[str] = []
        self.usage: RunUsage | None = None
        self._calls_by_id: dict[str, ToolCall] = {}
        self._unanswered: deque[ToolCall] = deque()

    def fork(self) -> "Conversation":
        """A copy that can go on by itself. It shares the steps that no later message changes."""
        fork = Conversation()
        vars(fork).update({name: copy(value) for name, value in vars(self).items()})
        fork.steps[-2:] = [
            step.model_copy(update={"tool_calls": [*step.tool_calls]}) for step in self.steps[-2:]
        ]
        return fork

    def add(self, role: Role, content: str = "", **fields: Any) -> Step:
        check_steps(len(self.steps) + 1)
        step = Step(index=len(self.steps) + 1, role=role, content=content, **fields)
        if step.tool_calls:
            if not self.last_is("assistant"):
                self._unanswered.clear()
            self._expect(step.tool_calls)
        self.steps.append(step)
        return step

    def add_call(self, call: ToolCall) -> None:
        """For formats that list a turn's calls one by one, after its text."""
        if self.last_is("assistant"):
            self.steps[-1].tool_calls.append(call)
            self._expect([call])
        else:
            self.add("assistant", tool_calls=[call])

    def add_result(
        self,
        content: str,
        call_id: object = None,
        name: object = None,
        *,
        failed: bool = False,
        time: datetime | None = None,
    ) -> Step:
        answered = as_name(call_id)
        call = self._calls_by_id.get(answered) if answered else None
        tool = call.name if call else as_name(name)
        if call is None:
            # Where calls have no ids, a result has none either, or its tool's name for one.
            waiting = islice(self._unanswered, _MOST_PARALLEL_CALLS)
            fits = (one for one in waiting if (answered or tool) in (None, one.name))
            if call := next(fits, None):
                self._unanswered.remove(call)
                answered, tool = call.id, call.name
        elif self._unanswered and self._unanswered[0] is call:
            self._unanswered.popleft()
        return self.add(
            "tool",
            content,
            tool_call_id=answered,
            tool_name=tool and tool[:MAX_NAME_LENGTH],
            is_error=failed or reads_as_error(content),
            time=time,
        )

    def add_crash(self, message: str, reason: str = "error", **fields: Any) -> None:
        """An error of the model or the framework, which stands where the agent's reply would have."""
        self.add("assistant", message, is_error=True, finish_reason=reason, **fields)

    def add_usage(self, tokens: object, *, cost: object = None) -> None:
        """Count one model call. `cost` is where its price stands, if that is apart from its tokens."""
        if usage := read_usage({"cost": first(cost, *COST, "response_cost")} | as_dict(tokens)):
            self.usage = total_usage([self.usage, usage])

    def join_last_two(self) -> None:
        """Make one step of an assistant's turn that was logged in parts."""
        later = self.steps.pop()
        step = self.steps[-1]
        step.content = "\n".join(filter(None, [step.content, later.content]))
        step.tool_calls += later.tool_calls
        step.finish_reason = later.finish_reason or step.finish_reason

    @property
    def awaited(self) -> int:
        """How many calls of the latest turn have no result yet."""
        return len(self._unanswered)

    @property
    def last_calls(self) -> list[ToolCall]:
        return self.steps[-1].tool_calls if self.steps else []

    @property
    def crashed(self) -> bool:
        return self.last_is("assistant") and self.steps[-1].is_error

    def last_is(self, role: Role) -> bool:
        return bool(self.steps) and self.steps[-1].role == role

    def _expect(self, calls: list[ToolCall]) -> None:
        self._unanswered.extend(calls)
        self._calls_by_id.update((call.id, call) for call in calls if call.id)

    def run(self, **facts: Any) -> Run:
        """The run, with those of `facts` that are known."""
        if not self.steps:
            raise InvalidInput("the run has no messages")
        times = [step.time for step in self.steps if step.time]
        found = {
            "model": self.model,
            "tools": self.tools,
            "usage": self.usage,
            "started_at": min(times, default=None),
            "ended_at": max(times, default=None),
            "notes": [*self.notes, *(_dropped_note(*entry) for entry in sorted(self.dropped.items()))],
        }
        known = {name: value for name, value in facts.items() if value is not None}
        run = Run.model_validate(found | known | {"steps": self.steps})
        if self.dropped[UNKNOWN_CALL]:
            run.tools = []  # a name or arguments that were not read would break the tools' definitions
        return mark_unread(run) if self.dropped[UNKNOWN_PART] or self.dropped[UNKNOWN_CALL] else run

    def session_run(self, agent: str | None, session: str | None, **facts: Any) -> Run | None:
        """For an agent's own log, which tells of no outcome but a crash. None if nothing was said in it."""
        outcome = "failure" if self.crashed else None
        known = {"external_id": session, "session": session, "agent": agent, "outcome": outcome}
        return self.run(**known | facts) if self.steps else None


def mark_unread(run: Run) -> Run:
    run.incomplete, run.notes = True, [*dict.fromkeys([NOT_READ, *run.notes])]
    return run


def _dropped_note(what: str, number: int) -> str:
    noun, of, rest = what.partition(" of ")
    return f"Dropped {counted(number, noun)}{of}{rest}."
