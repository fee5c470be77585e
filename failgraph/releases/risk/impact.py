"""What each of a candidate's changes touches, and which past tasks would show it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import ceil
from typing import Literal

from pydantic import Field

from failgraph.graph_schema import Record, counted, one_line, percent
from failgraph.memory.configs import Setup, difference
from failgraph.releases.counts import Counts, pooled, recent
from failgraph.releases.history import History
from failgraph.releases.risk.undoing import Rewordings
from failgraph.text import name_words, stems

Action = Literal["dropped", "reworded", "changed", "added"]

MOST_IMPACTS = 100
MOST_RULES = 1_000
MOST_PATTERNS = 5
TELLING = 0.25
"""A word in a greater share of the tools or the rules tells none of them apart."""
SHARED_WORDS = 2
"""A rule bears on a pattern whose description has so many of its words."""
SMOKE_SHARE, FEWEST_SMOKE_TASKS, MOST_SMOKE_TASKS = 0.2, 3, 20

_NAME = re.compile(r"[\w-]+")
_MARKED_NAME = re.compile(r"`([\w-]+)|(?<![\w-])([\w-]++)(?:\(|[`*\"']{0,4} (?:tool|function)\b)")


class Impact(Record):
    """One change of the candidate, and what the history says that it touches."""

    part: Literal["model", "prompt", "tool"]
    action: Action
    subject: str
    """The prompt rule, or the name of the tool or model."""
    replacement: str | None = None
    tools: list[str] = Field(default_factory=list)
    """Those that the change is about."""
    patterns: list[str] = Field(default_factory=list)
    """The ids of the patterns that it bears on."""
    relied_on_by: int | None = None
    """The latest release's runs that called the most used of those tools and are not known to have failed."""
    out_of: int | None = None

    def __str__(self) -> str:
        name, new = (
            f'"{one_line(text or "", 160)}"' if self.part == "prompt" else text
            for text in (self.subject, self.replacement)
        )
        parts = [f"{self.part.capitalize()} {self.action}: {name}" + f" → {new}" * bool(self.replacement)]
        if self.relied_on_by is not None:
            runs = f"{self.relied_on_by:,} of {self.out_of:,} runs"
            parts.append(f"{runs} with no known failure used {self.tools[0]}")
        if self.patterns:
            parts.append(f"bears on {', '.join(self.patterns)}")
        return "; ".join(parts)


class SmokeTask(Record):
    task: str
    reason: str


class Impacts:
    def __init__(
        self,
        history: History,
        timeline: Sequence[Counts],
        setup: Setup,
        undone: Mapping[str, list[str]],
        rewordings: Rewordings,
    ) -> None:
        """`undone` has each pattern to expect, with the ways in which the candidate undoes its fix."""
        self._history, self._timeline, self._setup = history, timeline, setup
        self._undone, self._rewordings = undone, rewordings
        self._latest = latest = timeline[-1]
        self._before, self._calls = history.setup(latest), latest.tools
        self._unfailed = latest.runs - latest.seen()
        # Many traces list no tools, and then those that were called stand in.
        self._tools = self._before.tool_names or set(self._calls)
        self._dropped = self._most_used_first(self._tools - setup.tool_names) if setup.tools else []

    @cached_property
    def changes(self) -> list[Impact]:
        """Those that bear on a pattern first, and then by how many runs relied on what they change."""
        found = [*islice(self._tool_changes(), MOST_IMPACTS), *islice(self._rule_changes(), MOST_IMPACTS)]
        found.sort(key=lambda each: (each.action == "added", not each.patterns, -(each.relied_on_by or 0)))
        old, new = self._before.models, self._setup.models
        if old and new - old:
            was, now = ", ".join(sorted(old)), ", ".join(sorted(new))
            undone = [name for name, ways in self._undone.items() if any("the model" in way for way in ways)]
            model = Impact(part="model", action="changed", subject=was, replacement=now, patterns=undone)
            found.insert(0, model)
        return found[:MOST_IMPACTS]

    def _tool_changes(self) -> Iterator[Impact]:
        diff = difference(self._before, self._setup)
        actions: list[Action] = ["dropped", "changed", "added"]
        for action, names in zip(actions, (self._dropped, diff.tools_changed, diff.tools_added), strict=True):
            for name in names:
                yield self._tied(Impact(part="tool", action=action, subject=name, tools=[name]))

    def _rule_changes(self) -> Iterator[Impact]:
        old, new = self._before.prompt, self._setup.prompt
        added = new.beyond(old)[:MOST_RULES]
        for sentence in old.beyond(new):
            impact = Impact(part="prompt", action="dropped", subject=sentence.text)
            if successor := self._rewordings.of(sentence, added):
                added.remove(successor)
                impact.action, impact.replacement = "reworded", successor.text
            yield self._tied(impact)
        yield from (self._tied(Impact(part="prompt", action="added", subject=each.text)) for each in added)

    def _tied(self, impact: Impact) -> Impact:
        """To the tools and the patterns that it is about."""
        words = stems(impact.subject) if impact.part == "prompt" else set()
        if impact.part == "prompt":
            alluded = {name for word in words for name in self._tools_by_word.get(word, ())}
            impact.tools = self._most_used_first(names_in(impact.subject) & self._tools or alluded)
        if impact.tools and impact.action != "added":
            impact.relied_on_by, impact.out_of = self._calls[impact.tools[0]], self._unfailed
        impact.patterns = [
            name
            for name, (tools, described) in self._subjects.items()
            if not tools.isdisjoint(impact.tools)
            or len(words & described) >= SHARED_WORDS
            or any(one_line(impact.subject, 200) in way for way in self._undone[name])
        ][:MOST_PATTERNS]
        return impact

    def _most_used_first(self, tools: set[str]) -> list[str]:
        return sorted(tools, key=lambda name: (-self._calls[name], name))

    @cached_property
    def _tools_by_word(self) -> dict[str, list[str]]:
        """Only the words that tell a tool from the others, and a rule from the others."""
        tools = defaultdict(list)
        for name in self._tools:
            for word in stems(" ".join(name_words(name))):
                tools[word].append(name)
        sentences = self._before.prompt.sentences[:MOST_RULES]
        rules = Counter(word for sentence in sentences for word in stems(sentence.text))
        most_tools, most_rules = max(TELLING * len(self._tools), 1), max(TELLING * len(sentences), 2)
        return {
            word: own for word, own in tools.items() if len(own) <= most_tools and rules[word] <= most_rules
        }

    @cached_property
    def _subjects(self) -> dict[str, tuple[set[str], set[str]]]:
        """Each pattern's tools and words."""
        found = {}
        for name in self._undone:
            causes = self._history.causes[name]
            text = f"{self._history.patterns[name].title} {causes[0].description}"
            tools = {cause.fingerprint.tool for cause in causes if cause.fingerprint.tool}
            found[name] = tools | (names_in(text) & self._tools), stems(text)
        return found

    def warnings(self) -> Iterator[str]:
        for name in self._dropped[:MOST_IMPACTS]:
            if 2 * self._calls[name] > self._unfailed:
                share = percent(self._calls[name] / self._unfailed)
                yield f"The candidate drops the tool {name}, used by {share} of runs with no known failure."
            for fix in self._history.fixes:
                added = fix.changes.prompt_added if fix.changes else []
                if name in names_in(" ".join([fix.description, *added])):
                    yield f"The candidate drops the tool {name}, which the fix from {fix.release} needs."
        ever = self._tools.union(*(self._history.setup(each).tool_names for each in recent(self._timeline)))
        if gone := ever - self._setup.tool_names if self._setup.tools else None:
            named = names_in("\n".join(sentence.text for sentence in self._setup.prompt.sentences))
            for name in sorted(gone & named)[:MOST_IMPACTS]:
                yield f"The prompt names the tool {name}, which the candidate does not have."

    def smoke_test(self) -> list[SmokeTask]:
        """The tasks that pass and that the change may well break, and then those most likely to fail."""
        past, tasks = pooled(self._timeline).tasks, self._latest.tasks
        touched = {name for each in self.changes if each.action != "added" for name in each.tools}
        changed = {each.subject for each in self.changes if each.part == "tool" and each.action != "added"}
        undone = [name for name, ways in self._undone.items() if ways]
        ranked = []
        for task, (now,) in tasks.items():
            trials, failed = sum(one.runs for one in past[task]), sum(one.failed for one in past[task])
            reason, urgency = "", 0
            if had := next((name for name in undone if any(each.rate(name) for each in past[task])), None):
                title = one_line(self._history.patterns[had].title, 80)
                reason, urgency = f'Had "{title}", whose fix is undone. ', 2
            elif called := min(now.tools & changed or now.tools & touched, default=None):
                reason, urgency = f"Calls {called}, which the change touches. ", called in changed
            # A task that fails anyway would not show what the change broke.
            is_telling, chance = now.rate() < 0.5, (failed + 0.5) / (trials + 1)
            rank = -urgency * is_telling, bool(urgency), -chance, not reason, task
            ranked.append((rank, f"{reason}Failed {failed:,} of {counted(trials, 'trial')}."))
        size = min(max(ceil(SMOKE_SHARE * len(tasks)), FEWEST_SMOKE_TASKS), MOST_SMOKE_TASKS)
        return [SmokeTask(task=rank[-1], reason=reason) for rank, reason in sorted(ranked)[:size]]


def names_in(text: str) -> set[str]:
    """What may name a tool. A plain word such as `search` does so only when it is marked as one."""
    marked = {name for match in _MARKED_NAME.finditer(text) for name in match.groups() if name}
    coined = {name for name in _NAME.findall(text) if "_" in name or "-" in name or not name[1:].islower()}
    return marked | coined
