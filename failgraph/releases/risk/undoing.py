"""Whether a config takes back what a fix changed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from failgraph.graph_schema import one_line
from failgraph.memory.configs import Setup, difference
from failgraph.memory.embeddings import Embedder
from failgraph.memory.prompts import Prompt, Sentence
from failgraph.storage.models import ConfigDiff

SAME_MEANING = 0.6
MOST_COMPARED = 4
MOST_LOOKUPS = 8


class Rewordings:
    """Finds what a sentence was reworded to, and embeds only a few sentences to do so."""

    def __init__(self, embedder: Embedder) -> None:
        self._embed = cache(lambda text: embedder.embed([text])[0])
        self._found: dict[tuple[Sentence, ...], Sentence | None] = {}

    def of(self, sentence: Sentence, among: list[Sentence]) -> Sentence | None:
        words = set(sentence.key.split())
        nearest = sorted(among, key=lambda other: -len(words.intersection(other.key.split())))[:MOST_COMPARED]
        if not nearest:
            return None
        # Most rewordings keep two thirds of their words, and need no model.
        closest = nearest[0].key.split()
        if 3 * len(words.intersection(closest)) >= len(words) + len(closest):
            return nearest[0]
        question = (sentence, *nearest)
        if question not in self._found and len(self._found) < MOST_LOOKUPS:
            scores = {other: float(self._embed(sentence.text) @ self._embed(other.text)) for other in nearest}
            best = max(scores, key=scores.__getitem__)
            self._found[question] = best if scores[best] >= SAME_MEANING else None
        return self._found.get(question)


@dataclass(frozen=True)
class FixChange:
    """The part of a fix's config change that was still in place when the fix was last seen to work."""

    without: Setup
    shipped: Setup
    proven: Setup
    description: str
    rewordings: Rewordings

    def undone_by(self, candidate: Setup) -> list[str]:
        """Each way in which the candidate goes back on it, in words that follow "The candidate"."""
        checks = [self._dropped_lines, self._model]
        checks += [] if self._quoted_lines else [self._restored_lines, self._tools]
        return [change for check in checks for change in check(candidate)]

    def is_in(self, candidate: Setup) -> bool:
        """Whether another agent has made the same change."""
        if self._quoted_lines:
            return all(map(candidate.prompt.says, self._quoted_lines))
        fix = self._changes
        return (
            bool(self._added_lines or fix.tools_added or fix.models_added)
            and all(map(candidate.prompt.says, self._added_lines))
            and candidate.tool_names.issuperset(fix.tools_added)
            and candidate.models.issuperset(fix.models_added)
        )

    @cached_property
    def _changes(self) -> ConfigDiff:
        return difference(self.without, self.shipped)

    @cached_property
    def _added_lines(self) -> list[Sentence]:
        return self.shipped.prompt.beyond(self.without.prompt)

    @cached_property
    def _quoted_lines(self) -> list[Sentence]:
        """A description that quotes new lines tells the fix from the release's other lines and tools."""
        told = " ".join(sentence.key for sentence in Prompt([self.description]).sentences)
        return [line for line in self._added_lines if line.key.count(" ") >= 2 and line.key in told]

    def _dropped_lines(self, candidate: Setup) -> Iterator[str]:
        if not candidate.prompt or not self.proven.prompt:
            return
        changed = {sentence.key for sentence in self.proven.prompt.beyond(candidate.prompt)}
        missing = [
            line for line in self._guarded_lines() if line.key in changed or not candidate.prompt.says(line)
        ]
        new = candidate.prompt.beyond(self.proven.prompt) if missing else []
        for sentence in missing:
            if candidate.prompt.says(sentence):
                yield f"moves the prompt line {_quoted(sentence)} under another heading"
            elif reworded := self.rewordings.of(sentence, new):
                yield f"rewords the prompt line {_quoted(sentence)} as {_quoted(reworded)}"
            else:
                yield f"drops the prompt line {_quoted(sentence)}"

    def _guarded_lines(self) -> Iterator[Sentence]:
        """A line that was reworded since, with no harm done, is guarded in its new words."""
        new = self.proven.prompt.beyond(self.shipped.prompt)
        for sentence in self._quoted_lines or self._added_lines:
            if self.proven.prompt.says(sentence):
                yield sentence
            elif successor := self.rewordings.of(sentence, new):
                yield successor

    def _restored_lines(self, candidate: Setup) -> Iterator[str]:
        for sentence in self.without.prompt.beyond(self.shipped.prompt):
            if candidate.prompt.says(sentence) and not self.proven.prompt.says(sentence):
                yield f"brings back the prompt line {_quoted(sentence)}"

    def _model(self, candidate: Setup) -> Iterator[str]:
        """A third model undoes the fix only if the model was all that the fix changed."""
        fix = self._changes
        untried = candidate.models - self.shipped.models - self.proven.models
        only_model = fix == ConfigDiff(models_added=fix.models_added, models_removed=fix.models_removed)
        for model in sorted(untried):
            if model in fix.models_removed:
                yield f"goes back to the model {model}"
            elif only_model and self.proven.models.intersection(fix.models_added):
                yield f"replaces the model {', '.join(fix.models_added)} with {model}"

    def _tools(self, candidate: Setup) -> Iterator[str]:
        if not candidate.tools:
            return
        fix, since = self._changes, difference(self.proven, candidate)
        for name in fix.tools_added:
            if name in since.tools_removed:
                yield f"drops the tool {name}"
        for name in fix.tools_removed:
            if name in since.tools_added:
                yield f"brings back the tool {name}"
        for name in fix.tools_changed:
            if name in since.tools_changed:
                yield f"changes the tool {name} again"


def _quoted(sentence: Sentence) -> str:
    return f'"{one_line(sentence.text, 200)}"'
