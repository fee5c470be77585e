"""The CEL functions that look back. They use indexes, so that a rule stays linear in the run's length."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from itertools import islice
from typing import Any

from failgraph.checks.cel.facts import Facts
from failgraph.text import words


class LookBack:
    """What happened before the place that a rule is looking at."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.step = 0
        self.calls_made = 0
        self.calls_returned = 0
        self._indexes: dict[tuple[str, tuple[str, ...]], dict[Hashable, list[int]]] = {}
        self._successes: dict[str, list[int]] = defaultdict(list)
        for position, call in enumerate(facts.calls):
            if not call.failed:
                self._successes[call.tool].append(position)

    def count(self, tool: str, args: dict[str, Any] | None = None) -> int:
        return bisect_left(self._matching(tool, args or {}), self.calls_made)

    def called(self, tool: str, args: dict[str, Any] | None = None) -> bool:
        return self.count(tool, args) > 0

    def result_of(self, tool: str, args: dict[str, Any] | None = None) -> Any:
        earlier = bisect_left(self._matching(tool, args or {}), self.calls_returned)
        return self.facts.calls[self._matching(tool, args or {})[earlier - 1]].result if earlier else None

    def seen(self, value: str | float) -> bool:
        """Whether the prompt, the user or a tool has given these whole words, in any case."""
        text = value.casefold() if isinstance(value, str) else str(_whole(value))
        postings = [self._steps_by_word.get(word, []) for word in words(text)]
        rarest = min(postings, key=len, default=[])
        earlier = islice(rarest, bisect_left(rarest, self.step))
        return any(text in self._inputs[step] for step in earlier)

    def _matching(self, tool: str, args: dict[str, Any]) -> list[int]:
        names = tuple(sorted(args))
        if (tool, names) not in self._indexes:
            index: dict[Hashable, list[int]] = defaultdict(list)
            for position in self._successes.get(tool, []):
                given = self.facts.calls[position].args
                if all(name in given for name in names):
                    index[_hashable([given[name] for name in names])].append(position)
            self._indexes[tool, names] = index
        return self._indexes[tool, names].get(_hashable([args[name] for name in names]), [])

    @cached_property
    def _inputs(self) -> dict[int, str]:
        return {m.step: m.text.casefold() for m in self.facts.messages if m.role != "assistant"}

    @cached_property
    def _steps_by_word(self) -> dict[str, list[int]]:
        steps: dict[str, list[int]] = defaultdict(list)
        for step, text in self._inputs.items():
            for word in set(words(text)):
                steps[word].append(step)
        return steps


def _whole(number: float) -> float:
    return int(number) if float(number).is_integer() else number


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(_hashable(item) for item in value)
    return isinstance(value, bool), value
