"""A small edit to a prompt or a tool's description, and the limits that it must keep."""

import difflib
import re
from collections.abc import Sequence
from functools import lru_cache

from pydantic import Field

from failgraph.analysis import analyse
from failgraph.fixes.cases import Case
from failgraph.graph_schema import Record, Run, ToolSpec
from failgraph.memory.prompts import Prompt
from failgraph.text import words

LONGEST_EDIT = 600
_CAPITAL_WITHIN = re.compile(r"(?:[\w,] |[\"'(_-])([^\W\d_a-z][^\W\d_]+)")
_REDACTED = re.compile(r"\[[A-Z_]+:\w+\]")


class Edit(Record):
    text: str = Field(min_length=1, max_length=4 * LONGEST_EDIT)
    tool: str | None = None
    """The tool whose description the text is added to. Otherwise it goes into the prompt."""
    line: str | None = None
    """The prompt's line that it follows. Where a prompt lacks that line, it goes at the end."""
    replaces: bool = False
    """It takes the place of that line."""

    def __str__(self) -> str:
        return f"Add to {f'the description of {self.tool}' if self.tool else 'the prompt'}: {self.text}"

    def applied_to(self, prompt: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolSpec]]:
        if self.tool:
            return prompt, [self._described(tool) if tool.name == self.tool else tool for tool in tools]
        lines = prompt.splitlines()
        place = next((n for n, line in enumerate(lines) if line.strip() == self.line), len(lines))
        lines[place + (not self.replaces) : place + 1] = self.text.splitlines()
        return "\n".join(lines) + "\n" * prompt.endswith("\n"), [*tools]

    def _described(self, tool: ToolSpec) -> ToolSpec:
        return tool.model_copy(update={"description": f"{tool.description}\n{self.text}".strip()})

    def diff(self, run: Run) -> str:
        before, after = (
            self._subject(*config).splitlines()
            for config in ((run.system_prompt, run.tools), self.applied_to(run.system_prompt, run.tools))
        )
        name = f"description of {self.tool}" if self.tool else "prompt"
        return "\n".join(difflib.unified_diff(before, after, name, name, n=1, lineterm=""))

    def is_in(self, run: Run) -> bool:
        """Whatever its layout and punctuation there."""
        return _says(self._subject(run.system_prompt, run.tools), self.text)

    def _subject(self, prompt: str, tools: Sequence[ToolSpec]) -> str:
        return "".join(tool.description for tool in tools if tool.name == self.tool) if self.tool else prompt


@lru_cache(maxsize=256)
def _says(prompt: str, text: str) -> bool:
    """Cached, since every run that arrives is asked."""
    sentences = Prompt([text]).sentences
    return bool(sentences) and all(map(Prompt([prompt]).says, sentences))


def objection_to(edit: Edit, base: Run, cases: Sequence[Case], held_lines: Sequence[str]) -> str | None:
    """Why this edit of `base`'s config may not even be tried."""
    if len(edit.text) > LONGEST_EDIT:
        return f"it is longer than {LONGEST_EDIT} characters"
    if edit.tool and edit.tool not in {tool.name for tool in base.tools}:
        return "the agent has no such tool"
    if edit.is_in(base):
        return "that is said already"
    before, after = Prompt([base.system_prompt]), Prompt([edit.applied_to(base.system_prompt, [])[0]])
    if any(before.says(line) and not after.says(line) for line in Prompt(held_lines).sentences):
        return "it drops a line that a held fix added"
    if _REDACTED.search(edit.text) or _names_a_case(edit.text, base, cases):
        return "it holds a name or a value from one of the runs"
    return None


def _names_a_case(text: str, base: Run, cases: Sequence[Case]) -> bool:
    """By an argument, a number, or a word that the runs always capitalise. The config's own are free."""
    steps = [s for case in cases for s in (*case.whole.steps, *case.twin) if s.role != "system"]
    said = "\n".join(
        text for s in steps for text in (s.content, *(c.written_arguments for c in s.tool_calls))
    )
    values = {word for word in words(said) if len(word) > 1 and any(map(str.isdigit, word))}
    lower = set(re.findall(r"[^\W_]+", said))
    values |= {name.lower() for name in _CAPITAL_WITHIN.findall(said) if name.lower() not in lower}
    values |= {value for case in cases for call in analyse(case.whole).calls for _, value in call.values}
    config = " ".join([base.system_prompt, *(tool.model_dump_json() for tool in base.tools)])
    written, free = _spaced(text), _spaced(config)
    return any(len(value) > 3 and value in written and value not in free for value in map(_spaced, values))


def _spaced(text: str) -> str:
    return f" {' '.join(words(text))} "
