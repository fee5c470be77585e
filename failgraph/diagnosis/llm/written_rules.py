"""Rules that a model writes, and how they become constraints."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field, model_validator

from failgraph.checks.cel import CelSandbox
from failgraph.graph_schema import Category, Constraint, ToolSpec, one_line, stable_id
from failgraph.llm.replies import Reply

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
