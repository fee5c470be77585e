"""Take the rules out of an agent's own prompt, once per config."""

import textwrap
from typing import NamedTuple

from pydantic import Field, OnErrorOmit

from failgraph.checks.cel import CelSandbox
from failgraph.diagnosis.llm.written_rules import RULE_FIELDS, WrittenRule, as_constraint
from failgraph.graph_schema import Constraint, ToolSpec
from failgraph.llm.errors import LlmError, RejectedReply
from failgraph.llm.material import DATA_NOTICE, as_data, tools_section
from failgraph.llm.quotes import find_quote
from failgraph.llm.replies import Reply
from failgraph.llm.session import Question, Session

MAX_PROMPT_LENGTH = 200_000

_SHORTEST_POLICY = 200
"""A prompt of a line or two is not worth a call: each reading sees all of it."""
_RULES_PER_REPLY = 40
_PIECE_LENGTH = 12_000
_LINE_LENGTH = 600
_LEAST_QUOTE = 8
_CONTINUATIONS = 3

_INSTRUCTIONS = f"""You turn an AI agent's system prompt into rules that can be checked against its runs.
{DATA_NOTICE}

List, in the prompt's order, each rule that it states on what the agent says, the order of its actions, what \
must not follow what, and the arguments of its calls. One requirement a rule. Skip background facts, and add \
no rule of your own. Name only the tools and arguments that are listed.

Reply with one JSON object, {{"rules": [...]}}. Each rule has:
- quote: the words that state the rule, copied exactly from one line of the prompt.
{RULE_FIELDS}"""


class _Quoted(Reply):
    quote: str = Field(max_length=300)


class PolicyRule(WrittenRule, _Quoted):
    """The quote comes first, so that the model writes the rule with its source in view."""


class PolicyReply(Reply):
    rules: list[OnErrorOmit[PolicyRule]] = Field(max_length=_RULES_PER_REPLY)


class _Reading(NamedTuple):
    rules: list[tuple[int, PolicyRule]]
    """Each rule with the position of the line that it quotes."""
    lines_shown: int
    finished: bool


def extract_policy(
    session: Session, sandbox: CelSandbox, system_prompt: str, tools: list[ToolSpec]
) -> list[Constraint]:
    """One call for an ordinary prompt. A long one is read in pieces, and a cut-off reply is continued."""
    if len(system_prompt) > MAX_PROMPT_LENGTH:
        raise LlmError(f"rules are taken from system prompts of up to {MAX_PROMPT_LENGTH:,} characters")
    lines = _lines(system_prompt)
    if len(lines) <= 2 and sum(map(len, lines)) < _SHORTEST_POLICY:
        return []
    constraints: dict[str, Constraint] = {}
    continuations = 0
    while lines:
        reading = _read(session, lines, tools)
        for position, rule in reading.rules:
            constraint = as_constraint(rule, "policy", lines[position], tools, sandbox)
            constraints.setdefault(constraint.id, constraint)
        if reading.finished or continuations == _CONTINUATIONS:
            lines, continuations = lines[reading.lines_shown :], 0
        else:
            lines, continuations = (
                lines[max(position for position, _ in reading.rules) + 1 :],
                continuations + 1,
            )
    return list(constraints.values())


def _lines(system_prompt: str) -> list[str]:
    """The prompt's lines, word for word. A very long one counts as several."""
    wrapper = textwrap.TextWrapper(
        _LINE_LENGTH, expand_tabs=False, replace_whitespace=False, break_on_hyphens=False
    )
    return [part for line in system_prompt.splitlines() for part in wrapper.wrap(line.strip())]


def _read(session: Session, lines: list[str], tools: list[ToolSpec]) -> _Reading:
    """Ask about as many of the opening lines as fit in one call."""
    shown: list[str] = []

    def material(room: int) -> str:
        text = tools_section(tools, room // 3, described=400) + "# System prompt"
        room = min(room, len(text) + _PIECE_LENGTH)
        shown.clear()
        for line in lines:
            row = f"\n> {as_data(line)}"
            if shown and len(text) + len(row) > room:
                break
            text += row
            shown.append(line)
        return text

    def accept(reply: PolicyReply) -> _Reading:
        # The last rule of a cut-off reply may have lost its CEL, so it is asked for again.
        complete = reply.rules[:-1] if reply.cut_off and len(reply.rules) > 1 else reply.rules
        placed = [(_line_of(rule.quote, shown), rule) for rule in complete if rule.must]
        rules = [(position, rule) for position, rule in placed if position is not None]
        if not rules and (reply.rules or reply.cut_off):
            raise RejectedReply("none of the LLM's rules quotes the system prompt")
        return _Reading(rules, len(shown), not reply.cut_off and len(reply.rules) < _RULES_PER_REPLY)

    return session.ask(Question("policy", _INSTRUCTIONS, material, PolicyReply), accept)


def _line_of(quote: str, lines: list[str]) -> int | None:
    """The line that holds the quote or, in a prompt with hard line breaks, the middle of it."""
    for position, line in enumerate(lines):
        found = find_quote(quote, line)
        if found and len(found) >= min(_LEAST_QUOTE, len(line) // 2):
            return position
    whole = "\n".join(lines)
    found = find_quote(quote, whole)
    if found and len(found) >= _LEAST_QUOTE:
        return whole.count("\n", 0, whole.index(found) + len(found) // 2)
    return None
