"""The user's own constraints, from a YAML or JSON file."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from failgraph.checks.cel.rules import STRING_LITERAL
from failgraph.checks.cel.sandbox import CelSandbox
from failgraph.graph_schema import Category, Constraint, ConstraintKind, InvalidInput, TooLarge, one_line

MAX_FILE_BYTES = 1_000_000

_KIND_BY_SCOPE: dict[str, ConstraintKind] = {"call": "arguments", "step": "output", "run": "execution"}
_LITERAL = re.compile(STRING_LITERAL)
_YAML_ADVICE = "indent with spaces, and put an expression in quotes if it starts with ! or holds ': '"


class _Entry(BaseModel):
    """One rule as the file spells it."""

    model_config = ConfigDict(
        extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True, defer_build=True
    )

    id: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=100)
    description: str | None = None
    scope: Literal["call", "step", "run"] = "call"
    when: str | None = None
    require: str | None = None
    agents: list[str] = Field(default_factory=list)
    kind: ConstraintKind | None = None
    category: Category = Category.PLAN_ADHERENCE
    fix: str | None = None
    proves: bool = False

    @field_validator("when", "require", mode="before")
    @classmethod
    def _booleans_are_cel(cls, value: object) -> object:
        return json.dumps(value) if isinstance(value, bool) else value

    @field_validator("scope", "kind", "category", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return "_".join(value.lower().split()) if isinstance(value, str) else value

    @field_validator("description", "fix")
    @classmethod
    def _one_line(cls, text: str) -> str:
        return one_line(text)

    @field_validator("agents", mode="before")
    @classmethod
    def _one_agent_is_a_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value


@dataclass(frozen=True)
class UserConstraints:
    rules: list[tuple[Constraint, list[str]]] = field(default_factory=list)
    """Each constraint with the agents that it is for. None named means every agent."""

    def for_agent(self, agent: str) -> list[Constraint]:
        return [constraint for constraint, agents in self.rules if not agents or agent in agents]


def load_constraints(path: Path, sandbox: CelSandbox, redact: Callable[[str], str] = str) -> UserConstraints:
    """Read and compile the file. Raises `InvalidInput` that names the file and the rule."""
    rules: dict[str, tuple[Constraint, list[str]]] = {}
    for number, fields in enumerate(_read(path), 1):
        name = fields.get("id") if isinstance(fields, dict) else None
        try:
            entry = _entry(fields)
            if entry.id in rules:
                raise InvalidInput("an earlier rule has the same id")
            refuse_redacted(f"{entry.when} {entry.require}", redact)
            rules[entry.id] = _constraint(entry, path, sandbox), entry.agents
        except InvalidInput as error:
            label = repr(one_line(name, 100)) if isinstance(name, str) else number
            raise InvalidInput(f"{path}, rule {label}: {error}") from None
    return UserConstraints(list(rules.values()))


def refuse_redacted(expression: str, redact: Callable[[str], str]) -> None:
    """Rules see runs after `redact`, so a literal that it would change can never match."""
    if any(redact(text) != text for text in _LITERAL.findall(expression)):
        raise InvalidInput(
            "it names a value that is redacted in runs, so it could never match; "
            "compare with another value of the run, or use seen()"
        )


def _entry(fields: object) -> _Entry:
    if not isinstance(fields, dict):
        raise InvalidInput("a rule is a mapping with an id, and a description or `require`")
    if unknown := [name for name in fields if name not in _Entry.model_fields]:
        raise InvalidInput(f"unknown field {unknown[0]!r}; the fields are {', '.join(_Entry.model_fields)}")
    try:
        entry = _Entry.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"`{first['loc'][0]}`: {first['msg']}") from None
    if not entry.require and (entry.when or "require" in fields or not entry.description):
        raise InvalidInput("`require` is missing; only a rule with a description alone can go without it")
    if entry.proves and not entry.require:
        raise InvalidInput("only a rule with `require` can prove a failure")
    return entry


def _constraint(entry: _Entry, path: Path, sandbox: CelSandbox) -> Constraint:
    constraint = Constraint(
        id=f"user.{entry.id}",
        source="user",
        kind=entry.kind or _KIND_BY_SCOPE[entry.scope],
        category=entry.category,
        guard=entry.when or (f"every {entry.scope}" if entry.require else "always"),
        assertion=entry.description or entry.require or "",
        evidence=f"rule {entry.id} in {path.name}",
        scope=entry.scope,
        guard_cel=entry.when or None,
        assertion_cel=entry.require or None,
        suggested_fix=entry.fix or None,
        proves=entry.proves,
    )
    for name, source in (("when", entry.when), ("require", entry.require)):
        alone = constraint.model_copy(update={"guard_cel": None, "assertion_cel": source})
        if source and (problem := sandbox.compile_error(alone)):
            raise InvalidInput(f"`{name}` does not compile: {problem}")
    return constraint


def _read(path: Path) -> list[object]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise TooLarge(f"{path} is larger than {MAX_FILE_BYTES:,} bytes")
        if path.suffix.lower() == ".json":
            documents = [json.loads(content, object_pairs_hook=_without_repeats)]
        else:
            documents = list(yaml.load_all(content, _Loader))
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{path}{line}: {error.problem}; {_YAML_ADVICE}") from None
    except (yaml.YAMLError, UnicodeDecodeError):
        raise InvalidInput(f"{path} is not plain text in UTF-8 or UTF-16") from None
    except json.JSONDecodeError as error:
        raise InvalidInput(f"{path} is not valid JSON: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path}: {one_line(str(error))}") from None
    return [entry for document in documents for entry in _entries(document, path)]


def _entries(document: object, path: Path) -> list[object]:
    if isinstance(document, dict) and list(document) == ["constraints"]:
        document = document["constraints"]
    if not isinstance(document, list | None):
        raise InvalidInput(f"{path} must hold a list of rules under `constraints:`, and nothing else")
    return document or []


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} stands twice in one mapping")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    """Refuses the two things that YAML would drop without a word: a leading `!` and a repeated key."""

    def peek(self, index: int = 0) -> str:
        # PyYAML rejects a tab between tokens, which the YAML specification allows.
        character: str = super().peek(index)
        return " " if character == "\t" else character

    def fetch_tag(self) -> None:
        raise yaml.MarkedYAMLError(problem="YAML reads ! as a tag", problem_mark=self.get_mark())

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        try:
            _without_repeats((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        except ValueError as error:
            raise ValueError(f"{error}, which starts on line {node.start_mark.line + 1}") from None
        return node
