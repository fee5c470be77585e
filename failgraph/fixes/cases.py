"""A dataset: failed and passed runs, each split at the agent's turn that matters. It needs no store."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from os.path import relpath
from pathlib import Path
from typing import Self

from pydantic import Field, JsonValue, ValidationError

from failgraph.analysis import Analysis, analyse
from failgraph.graph_schema import (
    Category,
    Constraint,
    Difference,
    InvalidInput,
    Record,
    Run,
    Step,
    ToolCall,
    counted,
)
from failgraph.text import ToolEffect
from failgraph.traces import decode_text


class Case(Record):
    run_id: str
    run: Run
    """The run, with only the steps before the turn in question."""
    did: Step
    """What the agent did next."""
    after: list[Step] = Field(default_factory=list)
    category: Category | None = None
    cause: str | None = None
    """What went wrong, where a diagnosis says."""
    whole_only: bool = False
    """No turn of the agent's is known to be at fault, as in an outage, so only a whole run can test it."""
    rules: list[Constraint] = Field(default_factory=list)
    """The checks that the diagnosis cites."""
    difference: Difference | None = None
    """How `did` differs from passed runs, or from the answer key."""
    faulty_tool: str | None = None
    faulty_arguments: list[str] = Field(default_factory=list)
    right_calls: list[ToolCall] = Field(default_factory=list)
    """What a passed twin or the answer key has in its place."""
    twin: list[Step] = Field(default_factory=list)
    """The steps of a passed run of the same task."""
    effects: dict[str, ToolEffect] = Field(default_factory=dict)
    """The owner's word on what each tool does."""

    def analyse(self, run: Run, *, partial: bool = False) -> Analysis:
        """This run, or another of the same agent."""
        return analyse(run, partial=partial, effects=self.effects)

    @property
    def name(self) -> str:
        return self.run.external_id or self.run_id

    @property
    def task(self) -> str:
        return self.run.task or self.run_id

    @property
    def tools_at_fault(self) -> list[str]:
        names = self.faulty_tool, *(call.name for call in self.did.tool_calls)
        return [name for name in dict.fromkeys(names) if name]

    @property
    def key_calls(self) -> list[ToolCall] | None:
        """Those of the answer key. None where it does not say."""
        key = self.run.expected.tool_calls if self.run.expected else None
        return None if key is None else [ToolCall(name=call.name, arguments=call.arguments) for call in key]

    @property
    def whole(self) -> Run:
        return self.run.model_copy(update={"steps": [*self.run.steps, self.did, *self.after]})


class Dataset(Record):
    title: str
    pattern_id: str | None = None
    failed: list[Case]
    passed: list[Case]
    """Runs that a fix should leave as they are."""
    notes: list[str] = Field(default_factory=list)

    def __str__(self) -> str:
        return f"{len(self.failed):,} failed and {counted(len(self.passed), 'passed run')}"

    def step_notes(self) -> Iterator[str]:
        """What limits a replay of single steps."""
        if left_out := sum(case.whole_only for case in self.failed):
            yield f"Left out {counted(left_out, 'run')} in which no turn is at fault; rerun those whole."
        if any(case.did.tool_calls and not case.run.tools for case in self.failed):
            yield "Some runs do not list their tools, so the model was offered none. Send `tools` with runs."

    def as_json(self) -> str:
        return self.model_dump_json(indent=1, exclude_defaults=True)

    def save(self, path: str | PathLike[str]) -> None:
        write_file(Path(path), self.as_json())

    @classmethod
    def load(cls, source: "Self | str | PathLike[str]") -> Self:
        if not isinstance(source, str | PathLike):
            return source
        try:
            return cls.model_validate_json(decode_text(Path(source).read_bytes()))
        except OSError as error:
            raise InvalidInput(f"{source}: {error.strerror}") from None
        except ValidationError:
            raise InvalidInput(f"{source}: not what `failgraph datasets save` writes") from None

    def save_test(self, test: Path, prompt: Path) -> Path:
        """Write a pytest file that replays this with the prompt in a file. Returns the dataset's own file."""
        if test.suffix != ".py":
            raise InvalidInput(f"{test}: a pytest file's name ends in .py")
        if test.exists():
            raise InvalidInput(f"{test} exists; remove it, or give another name")
        data = test.with_suffix(".json")
        self.save(data)
        beside = Path(relpath(prompt, test.parent)).as_posix()
        write_file(test, _TEST.format(data=data.name, prompt=beside))
        return data


_TEST = """\
from pathlib import Path

from failgraph import replay

HERE = Path(__file__).parent


def test_the_failure_is_gone():
    prompt = (HERE / {prompt!r}).read_text(encoding="utf-8-sig")
    replay(HERE / {data!r}, system_prompt=prompt).assert_passed()
"""


def write_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None


def with_steps(run: Run, steps: Iterable[Step]) -> Run:
    numbered = [step.model_copy(update={"index": index}) for index, step in enumerate(steps, 1)]
    return run.model_copy(update={"steps": numbered})


def calls_in(steps: Iterable[Step]) -> list[ToolCall]:
    return [call for step in steps for call in step.tool_calls]


def any_equal(some: Sequence[ToolCall], others: Sequence[ToolCall], names: Sequence[str] = ()) -> bool:
    """With `names`, only those arguments count."""
    return any(_equal(one, other, names) for one in some for other in others)


def _equal(one: ToolCall, other: ToolCall, names: Sequence[str]) -> bool:
    both = one.arguments.keys() | other.arguments.keys()
    return (
        one.name == other.name
        and bool(one.malformed_arguments) == bool(other.malformed_arguments)
        and all(
            _plain(one.arguments.get(name)) == _plain(other.arguments.get(name))
            for name in both.intersection(names) or both
        )
    )


def _plain(value: JsonValue) -> JsonValue:
    return " ".join(value.split()) if isinstance(value, str) else value
