"""What each of a candidate's changes touches, and which past tasks would show it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from math import ceil

from failgraph.analysis import content_words, stem
from failgraph.graph_schema import counted, name_words, one_line
from failgraph.memory.prompts import Sentence
from failgraph.releases.configs import difference
from failgraph.releases.rates import percent
from failgraph.releases.risk.evidence import Evidence
from failgraph.releases.risk.forecast import Forecast
from failgraph.releases.risk.report import Impact, SmokeTask
from failgraph.releases.risk.reverts import Rewordings

MOST_IMPACTS = 100
MOST_RULES = 1_000
MOST_PATTERNS = 5
TELLING = 0.25
"""A word in a greater share of the tools or the rules tells none of them apart."""
SHARED_WORDS = 2
"""A rule bears on a pattern whose description has so many of its words."""
SMOKE_SHARE = 0.2
FEWEST_SMOKE_TASKS = 3
MOST_SMOKE_TASKS = 20
RULE_BREAKS = 0.2
"""The chance that a changed rule breaks a task that calls its tool. A changed tool is likelier to."""
OLDER_RELEASE = 0.8
"""The weight of a task's trials, beside those of the release after."""

_NAME = re.compile(r"[\w-]+")
_MARKED_NAME = re.compile(r"`([\w-]+)|([\w-]+)(?:\(|[`*\"']* (?:tool|function)\b)")


class Impacts:
    def __init__(self, evidence: Evidence, forecasts: Sequence[Forecast], rewordings: Rewordings) -> None:
        self._evidence, self._rewordings = evidence, rewordings
        own = self._own = evidence.own
        self._forecasts = [forecast for forecast in forecasts if forecast.past is own]
        self._before = own.setup(own.latest)
        self._passed = own.latest.runs - own.latest.failed
        self._calls: Counter[str] = Counter()
        for tally in own.latest.tallies:
            self._calls.update(tally.tools)
        # Many traces list no tools, and then those that were called stand in.
        self._tools = self._before.tool_names or set(self._calls)

    @cached_property
    def changes(self) -> list[Impact]:
        """Those that bear on a pattern first, and then by how many runs relied on what they change."""
        if not self._own.latest.runs:
            return []
        found = [*islice(self._tool_changes(), MOST_IMPACTS), *islice(self._rule_changes(), MOST_IMPACTS)]
        found.sort(key=lambda each: (each.action == "added", not each.patterns, -(each.relied_on_by or 0)))
        return [*self._model_changes(), *found][:MOST_IMPACTS]

    def _model_changes(self) -> Iterator[Impact]:
        old, new = self._before.models, self._evidence.setup.models
        if old and new - old:
            subject, replacement = ", ".join(sorted(old)), ", ".join(sorted(new))
            undone = [
                each.pattern_id for each in self._forecasts if any("the model" in r for r in each.reverts)
            ]
            yield Impact(
                part="model", action="changed", subject=subject, replacement=replacement, patterns=undone
            )

    @cached_property
    def _dropped_tools(self) -> list[str]:
        offered = self._evidence.setup.tool_names
        return sorted(self._tools - offered, key=lambda name: (-self._calls[name], name)) if offered else []

    def _tool_changes(self) -> Iterator[Impact]:
        diff = difference(self._before, self._evidence.setup)
        for name in self._dropped_tools:
            yield self._about(Impact(part="tool", action="dropped", subject=name, tools=[name]))
        for name in diff.tools_changed:
            yield self._about(Impact(part="tool", action="changed", subject=name, tools=[name]))
        for name in diff.tools_added:
            yield self._about(Impact(part="tool", action="added", subject=name, tools=[name]))

    def _rule_changes(self) -> Iterator[Impact]:
        old, new = self._before.prompt, self._evidence.setup.prompt
        added = new.beyond(old)[:MOST_RULES]
        for sentence in old.beyond(new):
            impact = self._rule(sentence, Impact(part="prompt", action="dropped", subject=sentence.text))
            if successor := self._rewordings.of(sentence, added):
                added.remove(successor)
                impact.action, impact.replacement = "reworded", successor.text
            yield impact
        for sentence in added:
            yield self._rule(sentence, Impact(part="prompt", action="added", subject=sentence.text))

    def _rule(self, sentence: Sentence, impact: Impact) -> Impact:
        words = _stems(sentence.text)
        named = _names_in(sentence.text) & self._tools
        alluded = {name for word in words for name in self._tools_by_word.get(word, ())}
        impact.tools = sorted(named or alluded, key=lambda name: (-self._calls[name], name))
        return self._about(impact, words)

    @cached_property
    def _tools_by_word(self) -> dict[str, list[str]]:
        """Only the words that tell a tool from the others, and a rule from the others."""
        tools = defaultdict(list)
        for name in self._tools:
            for word in _stems(" ".join(name_words(name))):
                tools[word].append(name)
        sentences = self._before.prompt.sentences[:MOST_RULES]
        rules = Counter(word for sentence in sentences for word in _stems(sentence.text))
        return {
            word: names
            for word, names in tools.items()
            if len(names) <= max(TELLING * len(self._tools), 1)
            and rules[word] <= max(TELLING * len(sentences), 2)
        }

    def _about(self, impact: Impact, words: frozenset[str] = frozenset()) -> Impact:
        if impact.tools and impact.action != "added":
            impact.relied_on_by, impact.out_of = self._calls[impact.tools[0]], self._passed
        subject = one_line(impact.subject, 200)
        impact.patterns = [
            forecast.pattern_id
            for forecast, (tools, described) in zip(self._forecasts, self._subjects, strict=True)
            if not tools.isdisjoint(impact.tools)
            or len(words & described) >= SHARED_WORDS
            or any(subject in revert for revert in forecast.reverts)
        ][:MOST_PATTERNS]
        return impact

    @cached_property
    def _subjects(self) -> list[tuple[set[str], frozenset[str]]]:
        """For each forecast, the tools and the words of its pattern."""
        history, found = self._own.history, []
        for forecast in self._forecasts:
            causes = history.causes[forecast.pattern_id]
            text = f"{history.patterns[forecast.pattern_id].title} {causes[0].description}"
            tools = {cause.fingerprint.tool for cause in causes if cause.fingerprint.tool}
            found.append((tools | (_names_in(text) & self._tools), _stems(text)))
        return found

    def warnings(self) -> Iterator[str]:
        fixes = [each.helped.fix for each in self._forecasts if each.helped]
        for name in self._dropped_tools[:MOST_IMPACTS]:
            if 2 * self._calls[name] > self._passed:
                share = percent(self._calls[name] / self._passed)
                yield f"The candidate drops the tool {name}, which {share} of the passed runs called."
            for fix in fixes:
                changes = fix.changes
                told = " ".join([fix.description, *(changes.prompt_added if changes else [])])
                if name in _names_in(told) or (
                    changes and name in (*changes.tools_added, *changes.tools_changed)
                ):
                    yield f"The candidate drops the tool {name}, which the fix from {fix.release} needs."
        setup = self._evidence.setup
        ever = self._tools | {
            tool.name for config in self._own.setups.configs.values() for tool in config.tools
        }
        if gone := ever - setup.tool_names if setup.tools else None:
            named = _names_in("\n".join(sentence.text for sentence in setup.prompt.sentences))
            for name in sorted(gone & named)[:MOST_IMPACTS]:
                yield f"The prompt names the tool {name}, which the candidate does not have."

    def smoke_test(self) -> list[SmokeTask]:
        """The tasks that pass and that the change may well break, and then those most likely to fail."""
        own = self._own
        trials, failed = Counter[str](), Counter[str]()
        tried: dict[str, float] = defaultdict(float)
        lost: dict[str, float] = defaultdict(float)
        for age, counts in enumerate(reversed(own.lineage or [own.history.unreleased])):
            trials.update(counts.tasks.trials)
            failed.update(counts.tasks.failed)
            for task, number in counts.tasks.trials.items():
                tried[task] += OLDER_RELEASE**age
                lost[task] += OLDER_RELEASE**age * counts.tasks.failed[task] / number
        exposed = self._exposed_tasks()
        # Tasks that the last releases no longer run may be gone from the evaluation.
        current = {tally.task for counts in own.lineage[-1:] for tally in counts.tasks.tallies}
        tasks = current or set(trials) | set(exposed)

        def rank(task: str) -> tuple[float, float, str]:
            passes, exposure = 1 - (lost[task] + 0.5) / (tried[task] + 1), exposed.get(task, (0.0, ""))[0]
            # A task that fails anyway would not show what the change broke.
            return -exposure * passes * (exposure > RULE_BREAKS), passes * (1 - exposure), task

        size = min(max(ceil(SMOKE_SHARE * len(tasks)), FEWEST_SMOKE_TASKS), MOST_SMOKE_TASKS)
        return [
            SmokeTask(
                task=task,
                reason=exposed.get(task, (0.0, ""))[1]
                + f"Failed {failed[task]:,} of {counted(trials[task], 'trial')}.",
            )
            for task in sorted(tasks, key=rank)[:size]
        ]

    def _exposed_tasks(self) -> dict[str, tuple[float, str]]:
        """By task, a rough chance that the change itself breaks it, and why."""
        touched: dict[str, tuple[float, str]] = {}
        for impact in self.changes:
            chance = RULE_BREAKS if impact.part == "prompt" else 0.95 if impact.action == "dropped" else 0.5
            for name in impact.tools if impact.part == "prompt" or impact.action != "added" else []:
                touched[name] = max(
                    touched.get(name, (0.0, "")), (chance, f"Calls {name}, which the change touches. ")
                )
        exposed = {
            tally.task: max(touched[name] for name in touched.keys() & tally.tools.keys())
            for tally in self._own.latest.tasks.tallies
            if not touched.keys().isdisjoint(tally.tools)
        }
        for forecast in self._forecasts:
            title = self._own.history.patterns[forecast.pattern_id].title
            for counts in self._own.lineage if forecast.undone else []:
                reason = f'Had "{one_line(title, 80)}", whose fix is undone. '
                exposed |= dict.fromkeys(+counts.tasks.having(forecast.pattern_id), (0.99, reason))
        return exposed


def _stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, content_words(text)))


def _names_in(text: str) -> set[str]:
    """What may name a tool. A plain word such as `search` does so only when it is marked as one."""
    marked = {name for match in _MARKED_NAME.finditer(text) for name in match.groups() if name}
    return marked | {
        name for name in _NAME.findall(text) if "_" in name or "-" in name or not name[1:].islower()
    }
