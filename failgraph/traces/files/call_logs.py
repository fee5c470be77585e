"""Join model calls that were logged one by one, where each prompt repeats an earlier call and goes on."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from failgraph.graph_schema import Run, Step
from failgraph.traces.files.spool import Spool
from failgraph.traces.tool_specs import merged_tools
from failgraph.traces.usage import total_usage

_FACTS = (
    "model", "domain", "task", "session", "user", "environment", "expected", "evidence", "diagnosis",
    "ended_at",
)  # fmt: skip


class _Call(NamedTuple):
    length: int
    number: int
    file: int
    offset: int


_Chain = list[tuple[_Call, int]]
"""The calls of one conversation, each with the number of its steps that those before it hold."""


class CallLog:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._calls: list[_Call] = []

    def add(self, run: Run, file: int) -> None:
        length = sum(step.role != "system" for step in _without_error(run))
        self._calls.append(_Call(length, len(self._calls), file, self._spool.put(run)))

    def conversations(self) -> Iterator[tuple[Run, int]]:
        """Each with its first file. A log may be in any order, so the shortest calls are taken first."""
        chains: list[_Chain] = []
        ending_in: dict[int, deque[_Chain]] = defaultdict(deque)
        for call in sorted(self._calls):
            run: Run = self._spool.get(call.offset)
            prefixes = list(_prefixes(run))
            # A call that equals an answered one is another conversation. One that failed may be a retry.
            earlier = prefixes if _failed(run) else prefixes[:-1]
            key, known = next((prefix for prefix in reversed(earlier) if ending_in.get(prefix[0])), (None, 0))
            chain = [] if key is None else ending_in[key].popleft()
            if not chain:
                chains.append(chain)
            chain.append((call, known))
            # A verdict closes a conversation, but the failure of one call does not.
            if prefixes and (run.outcome == "unknown" or _failed(run)):
                ending_in[prefixes[-1][0]].append(chain)
        for chain in sorted(chains, key=lambda chain: chain[0][0].number):
            yield self._joined(chain), chain[0][0].file

    def _joined(self, chain: _Chain) -> Run:
        """It keeps the first call's id, so that a log which has grown updates the stored run."""
        runs = (self._spool.get(call.offset) for call, _ in chain)
        whole: Run = next(runs)
        for run, (_, known) in zip(runs, chain[1:], strict=True):
            whole.steps += run.steps[known:]
            for fact in _FACTS:
                setattr(whole, fact, getattr(run, fact) or getattr(whole, fact))
            whole.tools = merged_tools(whole.tools, run.tools)
            whole.outcome, whole.incomplete, whole.notes = run.outcome, run.incomplete, run.notes
            whole.tags, whole.usage = whole.tags | run.tags, total_usage([whole.usage, run.usage])
        for number, step in enumerate(whole.steps, 1):
            step.index = number
        return whole


def _failed(run: Run) -> bool:
    return run.steps[-1].role == "assistant" and run.steps[-1].is_error


def _without_error(run: Run) -> list[Step]:
    return run.steps[:-1] if _failed(run) else run.steps


def _prefixes(run: Run) -> Iterator[tuple[int, int]]:
    """A key for each opening of the run, with its number of steps.

    A system prompt may hold the time, so it counts only until the model has said something.
    """
    key = hash((run.agent, run.release, run.session, run.user, run.task))
    prompt, has_reply = run.system_prompt, False
    for step in _without_error(run):
        if step.role != "system":
            calls = [(call.name, call.arguments) for call in step.tool_calls]
            key = hash((key, step.role, json.dumps(calls, sort_keys=True) if calls else step.content.strip()))
            has_reply |= step.role == "assistant"
            yield key if has_reply else hash((key, prompt)), step.index
