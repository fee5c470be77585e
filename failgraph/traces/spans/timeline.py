"""Merge model calls, whose prompts repeat the history, and tool runs into steps that each stand once."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime

from failgraph.graph_schema import Step, ToolCall
from failgraph.traces.conversation import Conversation
from failgraph.traces.spans.tool_calls import ToolRun

_OBSERVATIONS = ("Observation:", "Call id:")


@dataclass(eq=False)
class Slot:
    """One call, and what is known of it so far."""

    call: ToolCall
    result: Step | None = None
    ran: bool = False
    """A tool's span has been matched with it."""
    shown: bool = False
    """Its result has been seen in a prompt."""
    lacks_arguments: bool = False
    lacks_result: bool = False


@dataclass
class _Prompt:
    """How far one model call's history has been matched."""

    agent: str | None
    time: datetime | None
    occurrences: Counter[Hashable] = field(default_factory=Counter)
    awaiting: dict[Hashable, deque[Slot]] = field(default_factory=lambda: defaultdict(deque))
    continues: bool = False
    replies: int = 0
    last_reply: str = ""

    def count(self, key: Hashable) -> int:
        self.occurrences[key] += 1
        return self.occurrences[key]


def _keys(call: ToolCall) -> list[Hashable]:
    """What a call can be known by, surest first."""
    content = ("content", call.name, json.dumps(call.arguments, sort_keys=True), call.malformed_arguments)
    return [("id", call.id, call.name), content] if call.id else [content]


class Timeline:
    def __init__(self) -> None:
        self.conversation = Conversation()
        self._texts: Counter[Hashable] = Counter()
        self._replies = 0
        self._slots: dict[Hashable, list[Slot]] = defaultdict(list)
        self._not_run: dict[Hashable, deque[Slot]] = defaultdict(deque)
        self._not_shown: deque[Slot] = deque()
        self._held: deque[Step] = deque()
        self._held_calls: Counter[str] = Counter()
        self._held_prompt = _Prompt(None, None)

    def add_prompt(self, history: list[Step], agent: str | None, time: datetime | None) -> None:
        """Add the messages that no earlier span has shown."""
        self._add_history(history, _Prompt(agent, time))

    def hold(self, steps: list[Step]) -> None:
        """Keep a whole conversation back, to be added in step with the tools' spans."""
        self._held.extend(steps)
        self._held_calls.update(call.name for step in steps for call in step.tool_calls)
        while self._held and self._held[0].role != "assistant":
            self._release_one()

    def release(self) -> None:
        while self._held:
            self._release_one()

    def _release_one(self) -> None:
        step = self._held.popleft()
        self._held_calls.subtract(call.name for call in step.tool_calls)
        self._add_history([step], self._held_prompt)

    def _add_history(self, history: list[Step], prompt: _Prompt) -> None:
        for step in history:
            if step.role == "tool":
                self._add_shown_result(step, prompt)
            elif step.role == "assistant":
                self._add_earlier_reply(step, prompt)
            elif step.content and not self._is_new(step, prompt):
                prompt.continues |= step.role == "user"
            elif step.content.startswith(_OBSERVATIONS) and (slot := self._just_called(prompt)):
                self._show(slot, step, prompt)
            elif step.content:
                self.conversation.add(step.role, step.content, time=prompt.time)

    def add_reply(self, steps: list[Step], agent: str | None, time: datetime | None) -> None:
        for step in steps:
            if step.role == "tool":  # the provider ran the tool itself
                self._add_shown_result(step, _Prompt(agent, time))
            elif step.role == "assistant" and not self._is_logged_twice(step):
                self._replies += 1
                self._texts["assistant", step.content.strip()] += 1
                self._add_assistant(step, step.tool_calls, agent, time)

    def start_tool(self, run: ToolRun, agent: str | None, time: datetime | None) -> Slot:
        """The call that this run of a tool answers. It is added if no model's reply holds it."""
        call = run.call
        while self._held_calls[call.name] and not self._next_not_run(("name", call.name)):
            self._release_one()
        slot = next(filter(None, map(self._next_not_run, _keys(call))), None) or self.awaits(call.name)
        if slot is None:
            [slot] = self._add_assistant(Step(index=0, role="assistant"), [call], agent, time)
            slot.lacks_arguments = not run.has_arguments
        slot.ran, slot.lacks_result = True, not run.has_result
        return slot

    def lacks_content(self) -> bool:
        """Whether a tool ran whose arguments or result no span holds."""
        slots = (slot for listed in self._slots.values() for slot in listed)
        return any(slot.lacks_arguments or (slot.lacks_result and not slot.shown) for slot in slots)

    def awaits(self, tool: str) -> Slot | None:
        """The oldest call of `tool` that has neither run nor been answered."""
        waiting = self._not_run["name", tool]
        while waiting and (waiting[0].ran or waiting[0].shown):
            waiting.popleft()
        return waiting[0] if waiting else None

    def end_tool(self, slot: Slot, run: ToolRun, time: datetime | None) -> None:
        if slot.result is None:
            slot.result = self.conversation.add_result(run.result, slot.call.id, slot.call.name, time=time)
            slot.result.tool_name = slot.call.name
        slot.result.is_error |= run.failed

    def _next_not_run(self, key: Hashable) -> Slot | None:
        waiting = self._not_run[key]
        while waiting and waiting[0].ran:
            waiting.popleft()
        return waiting[0] if waiting else None

    def _is_new(self, step: Step, prompt: _Prompt) -> bool:
        """A text is new when this history holds it more often than the run does so far."""
        key = (step.role, step.content.strip())
        is_new = prompt.count(key) > self._texts[key]
        self._texts[key] += is_new
        return is_new

    def _is_logged_twice(self, step: Step) -> bool:
        """Two instrumentations may record one model call side by side."""
        earlier = self.conversation.last_calls
        return bool(earlier) and all(call.id for call in earlier) and earlier == step.tool_calls

    def _add_assistant(
        self, step: Step, calls: list[ToolCall], agent: str | None, time: datetime | None
    ) -> list[Slot]:
        self.conversation.add(
            "assistant",
            step.content,
            agent=step.agent or agent,
            tool_calls=calls,
            is_error=step.is_error,
            finish_reason=step.finish_reason,
            time=time,
        )
        slots = [Slot(call) for call in calls]
        for slot in slots:
            self._not_shown.append(slot)
            for key in [*_keys(slot.call), ("name", slot.call.name), ("result", slot.call.id)]:
                self._slots[key].append(slot)
                self._not_run[key].append(slot)
        return slots

    def _add_earlier_reply(self, step: Step, prompt: _Prompt) -> None:
        known = [self._known(call, prompt) for call in step.tool_calls]
        new_calls = [call for call, slot in zip(step.tool_calls, known, strict=True) if slot is None]
        has_new_text = bool(step.content) and self._is_new(step, prompt)
        # Frameworks reword the model's replies for its history. Those have been added from their own spans.
        is_retold = prompt.continues and prompt.replies < self._replies
        prompt.replies += 1
        prompt.last_reply = step.content
        added: list[Slot] = []
        if new_calls or (has_new_text and not known and not is_retold):
            unseen = step if has_new_text else step.model_copy(update={"content": ""})
            added = self._add_assistant(unseen, new_calls, prompt.agent, prompt.time)
        fresh = iter(added)
        for call, slot in zip(step.tool_calls, known, strict=True):
            if slot and slot.lacks_arguments:
                slot.call.arguments, slot.lacks_arguments = call.arguments, False
            prompt.awaiting[call.id].append(slot or next(fresh))

    def _known(self, call: ToolCall, prompt: _Prompt) -> Slot | None:
        """The nth call with some id or content in a history is the nth in the run."""
        found = []
        for key in _keys(call):
            number, slots = prompt.count(key), self._slots.get(key, [])
            found += slots[number - 1 : number]
        return found[0] if found else None

    def _add_shown_result(self, step: Step, prompt: _Prompt) -> None:
        slot = self._answered_by(step, prompt)
        is_new = self._is_new(step, prompt)
        if slot is None and is_new and not step.tool_call_id:
            slot = self._oldest_not_shown()
        if slot:
            self._show(slot, step, prompt)
        elif is_new:
            self.conversation.add_result(
                step.content, step.tool_call_id, step.tool_name, failed=step.is_error, time=prompt.time
            )

    def _answered_by(self, step: Step, prompt: _Prompt) -> Slot | None:
        if waiting := prompt.awaiting[step.tool_call_id]:
            return waiting.popleft()
        key = ("result", step.tool_call_id)
        slots = self._slots.get(key, []) if step.tool_call_id else []
        return slots[min(prompt.count(key), len(slots)) - 1] if slots else None

    def _oldest_not_shown(self) -> Slot | None:
        while self._not_shown and self._not_shown[0].shown:
            self._not_shown.popleft()
        return self._not_shown[0] if self._not_shown else None

    def _just_called(self, prompt: _Prompt) -> Slot | None:
        """The call in the last step. A ReAct agent gets its result as a user message."""
        calls = self.conversation.last_calls
        is_retold = len(calls) == 1 and calls[0].name in prompt.last_reply
        return self._slots["name", calls[0].name][-1] if is_retold else None

    def _show(self, slot: Slot, step: Step, prompt: _Prompt) -> None:
        """What the model was shown counts for more than what the tool's span says that it returned."""
        if slot.shown:
            return
        slot.shown = True
        self.end_tool(slot, ToolRun(slot.call, step.content, step.is_error), prompt.time)
        if slot.result and step.content:
            slot.result.content = step.content
