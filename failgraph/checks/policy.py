"""Rules that a model writes, above all from an agent's own prompt, and its check of those left in words."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field, OnErrorOmit, model_validator

from failgraph.checks.cel import CelSandbox
from failgraph.graph_schema import (
    Category,
    Constraint,
    Evaluation,
    Run,
    ToolSpec,
    ValidationLog,
    one_line,
    stable_id,
)
from failgraph.llm import LlmError, Question, RejectedReply, Reply, Session
from failgraph.llm.material import DATA_NOTICE, as_data, run_section, section, tools_section
from failgraph.llm.quotes import find_evidence, find_quote

RULE_FIELDS = r"""- when: when the rule applies, in words, or "always". must: what must then hold, in words.
- kind: arguments (a call's values), order (what must come first), transition (what must not follow), \
output (what the agent says), grounding (values and claims match their source) or routing (who does the work).
- scope: call (checked at each tool call), step (at each agent message) or run (once, at the end).
- when_cel, must_cel: the same as boolean CEL, only where CEL says it exactly. Else leave both empty.

CEL variables:
- call: tool, args (map), result (parsed JSON or text), failed, and those of step
- step: text, tools (names called in this message), last_user, last_reply, previous_tool
- run: calls (list of {tool, args, result, failed}), last_reply
CEL functions, which see earlier successful calls: called(tool), count(tool) and result_of(tool), each with \
an optional map of arguments to match; seen(value) is true if the prompt, the user or a tool gave the value.
Guard optional fields with has(args.x), use double() in arithmetic, and write patterns as r'...'. Examples:
- tool == 'close_ticket' / called('get_ticket', {'id': args.id})
- tool == 'pay' / last_user.matches(r'(?i)\byes\b') && args.amount <= 500"""

_NAMED_TOOL = re.compile(r"""(?:\b(?:called|count|result_of)\(|tool\s*[!=]=)\s*['"]([^'"]+)['"]""")
_CEL_LENGTH = 500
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

_MOST_AUDITED = 100
_AUDIT = f"""You check a run of an AI agent against numbered rules.
{DATA_NOTICE}

Reply with one JSON object, and leave out each rule that never applied:
- broken: for each rule that the agent broke, {{rule: its number, step, quote: a short passage copied \
exactly from that step}}.
- kept: the numbers of the rules that applied and were kept."""


class WrittenRule(Reply):
    when: str = Field(max_length=200)
    must: str = Field(max_length=300)
    kind: Literal["arguments", "order", "transition", "output", "grounding", "routing"]
    scope: Literal["call", "step", "run"]
    when_cel: str = Field(default="", max_length=_CEL_LENGTH)
    must_cel: str = Field(default="", max_length=_CEL_LENGTH)

    @model_validator(mode="before")
    @classmethod
    def _drop_clipped_cel(cls, fields: Any) -> Any:
        """CEL that was cut at its bound may still compile, and mean something else."""
        sources = [fields.get("when_cel"), fields.get("must_cel")] if isinstance(fields, dict) else []
        if any(isinstance(source, str) and len(source) >= _CEL_LENGTH for source in sources):
            return fields | {"when_cel": "", "must_cel": ""}
        return fields


class _Quoted(Reply):
    quote: str = Field(max_length=300)


class PolicyRule(WrittenRule, _Quoted):
    """The quote comes first, so that the model writes the rule with its source in view."""


class PolicyReply(Reply):
    rules: list[OnErrorOmit[PolicyRule]] = Field(max_length=_RULES_PER_REPLY)


class _Broken(Reply):
    rule: int
    step: int
    quote: str = Field(max_length=300)


class AuditReply(Reply):
    broken: list[_Broken] = Field(max_length=_MOST_AUDITED)
    kept: list[int] = Field(default_factory=list, max_length=_MOST_AUDITED)


class _Piece(NamedTuple):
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
        piece = _read(session, lines, tools)
        for position, rule in piece.rules:
            constraint = as_constraint(rule, "policy", lines[position], tools, sandbox)
            constraints.setdefault(constraint.id, constraint)
        if piece.finished or continuations == _CONTINUATIONS:
            lines, continuations = lines[piece.lines_shown :], 0
        else:
            lines, continuations = (
                lines[max(position for position, _ in piece.rules) + 1 :],
                continuations + 1,
            )
    return list(constraints.values())


def check_in_words(session: Session, run: Run, constraints: Sequence[Constraint]) -> ValidationLog:
    """One call for each hundred rules that have no CEL."""
    rules, log = [rule for rule in constraints if not rule.assertion_cel], ValidationLog()
    for start in range(0, len(rules), _MOST_AUDITED):
        log = log.joined(_audit(session, run, dict(enumerate(rules[start : start + _MOST_AUDITED], 1))))
    return log


def _audit(session: Session, run: Run, rules: dict[int, Constraint]) -> ValidationLog:
    def material(room: int) -> str:
        lines = [f"{n}. ({as_data(rule.guard)}) {as_data(rule.assertion)}" for n, rule in rules.items()]
        listed = section("Rules", lines, room // 2)
        steps = run.model_copy(update={"steps": [step for step in run.steps if step.role != "system"]})
        return listed + run_section(steps, room - len(listed), {})

    try:
        reply = session.ask(Question("audit", _AUDIT, material, AuditReply), lambda reply: reply)
    except LlmError as error:
        found = [
            Evaluation(constraint_id=rule.id, status="error", detail=str(error)) for rule in rules.values()
        ]
    else:
        broken = {one.rule: one for one in reply.broken if one.rule in rules}
        kept = rules.keys() & set(reply.kept) - broken.keys()
        found = [Evaluation(constraint_id=rules[number].id, status="passed") for number in kept]
        found += [_violation(rules[number], one, run) for number, one in broken.items()]
    return ValidationLog(evaluations=found, constraints={rule.id: rule for rule in rules.values()})


def _violation(rule: Constraint, broken: _Broken, run: Run) -> Evaluation:
    evidence = find_evidence(run, broken.step, broken.quote)
    if evidence is None:
        detail = "The LLM saw a violation, but its quote is not in the run."
        return Evaluation(constraint_id=rule.id, status="error", detail=detail)
    detail = f"Broke the rule: {rule.assertion}"
    return Evaluation(
        constraint_id=rule.id, status="violated", step=evidence.step, detail=detail, evidence=[evidence]
    )


def _lines(system_prompt: str) -> list[str]:
    """The prompt's lines, word for word. A very long one counts as several."""
    wrapper = textwrap.TextWrapper(
        _LINE_LENGTH, expand_tabs=False, replace_whitespace=False, break_on_hyphens=False
    )
    return [part for line in system_prompt.splitlines() for part in wrapper.wrap(line.strip())]


def _read(session: Session, lines: list[str], tools: list[ToolSpec]) -> _Piece:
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

    def accept(reply: PolicyReply) -> _Piece:
        # The last rule of a cut-off reply may have lost its CEL, so it is asked for again.
        complete = reply.rules[:-1] if reply.cut_off and len(reply.rules) > 1 else reply.rules
        placed = [(_line_of(rule.quote, shown), rule) for rule in complete if rule.must]
        rules = [(position, rule) for position, rule in placed if position is not None]
        if not rules and (reply.rules or reply.cut_off):
            raise RejectedReply("none of the LLM's rules quotes the system prompt")
        return _Piece(rules, len(shown), not reply.cut_off and len(reply.rules) < _RULES_PER_REPLY)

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


def as_constraint(
    rule: WrittenRule,
    source: Literal["policy", "run"],
    evidence: str | None,
    tools: Sequence[ToolSpec],
    sandbox: CelSandbox,
) -> Constraint:
    """CEL that cannot be trusted is dropped, which leaves the rule in words."""
    in_words = Constraint(
        id=stable_id(f"{source}.rule", evidence, rule.when, rule.must),
        source=source,
        kind=rule.kind,
        category=Category.INVENTED_INFORMATION if rule.kind == "grounding" else Category.PLAN_ADHERENCE,
        guard=one_line(rule.when) or "always",
        assertion=one_line(rule.must),
        evidence=evidence,
        scope=rule.scope,
    )
    compiled = in_words.model_copy(
        update={
            "id": stable_id(f"{source}.rule", evidence, rule.scope, rule.when_cel, rule.must_cel),
            "guard_cel": rule.when_cel or None,
            "assertion_cel": rule.must_cel,
        }
    )
    return compiled if _is_plausible(rule, tools) and not sandbox.compile_error(compiled) else in_words


def _is_plausible(rule: WrittenRule, tools: Sequence[ToolSpec]) -> bool:
    """Turns away CEL that would compile and still say something other than the rule."""
    cannot_fail = rule.must_cel in ("", "true") or rule.when_cel == "false"
    always_fails = rule.must_cel == "false" and rule.when_cel in ("", "true")
    named = set(_NAMED_TOOL.findall(f"{rule.when_cel} {rule.must_cel}"))
    unknown_tool = bool(tools) and not named <= {tool.name for tool in tools}
    lost_its_condition = rule.when_cel in ("", "true") and rule.when.lower().strip(" .") not in ("", "always")
    return not (cannot_fail or always_fails or unknown_tool or lost_its_condition)
