"""What the sandbox asks its worker, and what it gets back."""

import re
from typing import NamedTuple

from failgraph.graph_schema import Constraint, Status

# An unclosed literal runs to the end, so that no quote after it starts the search anew.
STRING_LITERAL = (
    r"""(?s:[rR]?(?:'''.*?(?:'''|\Z)|\"\"\".*?(?:\"\"\"|\Z))|[rR](?:'[^']*+'?|"[^"]*+"?)"""
    r"""|'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)"""
)
_NAME = re.compile(rf"{STRING_LITERAL}|(?<![\w.])(\w+)")


class Program(NamedTuple):
    scope: str
    guard: str
    assertion: str
    in_any_order: bool = False

    @staticmethod
    def of(constraint: Constraint) -> "Program":
        guard, assertion = constraint.guard_cel or "true", constraint.assertion_cel or "true"
        return Program(constraint.scope, guard, assertion, constraint.in_any_order)


class CelResult(NamedTuple):
    status: Status
    place: int | None
    """The position among the places of the rule's scope. None when the rule failed as a whole."""
    text: str | None = None
    """An error's message, or the sentence that broke the rule."""


def names_in(*expressions: str) -> set[str]:
    """The variables and functions that the expressions use."""
    return {name for expression in expressions for name in _NAME.findall(expression) if name}
