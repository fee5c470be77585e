"""What the judge reads, and the shape of its answer."""

import json
from collections import Counter
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Literal

from pydantic import Field, OnErrorOmit

from failgraph.analysis import Analysis
from failgraph.diagnosis.judge import Twin
from failgraph.diagnosis.weights import check_behind, weigh
from failgraph.graph_schema import (
    Baseline,
    Category,
    Constraint,
    Evaluation,
    KnownPattern,
    ValidationLog,
)
from failgraph.llm.material import DATA_NOTICE, as_data, run_section, section, shortened, tools_section
from failgraph.llm.replies import Reply
from failgraph.llm.session import Question

MAX_OPEN_RULES = 60
MAX_PATTERNS = 20
_MAX_VIOLATIONS = 30
_TWIN_LINE = 300
_TELLING_WEIGHT = 0.3

_CHECKLIST = "\n".join(f"- {category.value}: {category.meaning}" for category in Category)
_INSTRUCTIONS = f"""You find out why a run of an AI agent failed.
{DATA_NOTICE}

Go through the run from its start. For each failure, see whether the run recovered from it. The critical \
step is the first failure that it never recovered from: often earlier than where the damage shows, and \
often not what ended the run. The validation log is a lead and not proof: successful runs break rules too. \
Where you are shown a passed run, an answer key or the evaluation's remarks, the agent never saw them: use \
them to find what this run did differently, and quote only from the run. A habit that the passed run shares \
is not the cause.

Categories:
{_CHECKLIST}

Reply with one JSON object:
- reasoning: the failures in order, and which were recovered from.
- category: one of the above. Say inconclusive rather than guess.
- step: the critical step's number, or 0 if inconclusive.
- symptom_step: the step where the failure showed.
- evidence: 1 to 4 of {{step, quote}}, each a short passage copied exactly from that step, never from the log.
- root_cause: what went wrong and why, in one or two plain sentences.
- title: the cause in under ten words that fit any run with it: no names, ids, numbers or quotes.
- suggested_fix: a change to the prompt, the tools or the code that would prevent it.
- same_as: the number of a known pattern with the same cause, or 0. Reuse one where you can, but a \
similar symptom is not enough.
- checks: for each rule to check, {{rule: its number, status: passed, violated or not_applicable, step, \
quote}}. Only a violation needs a step and an exact quote; else give 0 and ""."""


class Citation(Reply):
    step: int
    quote: str = Field(max_length=300)


class RuleCheck(Reply):
    rule: int
    status: Literal["passed", "violated", "not_applicable"]
    step: int = 0
    quote: str = Field(default="", max_length=200)


class VerdictReply(Reply):
    """The checks come last, so that a reply which is cut off among them still holds a verdict."""

    reasoning: str = Field(default="", max_length=1200)
    category: Category
    step: int = 0
    symptom_step: int = 0
    evidence: list[Citation] = Field(default_factory=list, max_length=4)
    root_cause: str = Field(max_length=500)
    title: str = Field(max_length=100)
    suggested_fix: str = Field(default="", max_length=400)
    same_as: int = 0
    checks: list[OnErrorOmit[RuleCheck]] = Field(default_factory=list, max_length=MAX_OPEN_RULES)


@dataclass(frozen=True)
class JudgePrompt:
    analysis: Analysis
    log: ValidationLog
    open_rules: list[Constraint]
    """The rules without CEL, which the judge checks."""
    patterns: list[KnownPattern]
    baseline: Baseline
    suspects: dict[int, str]
    """The steps that the evidence judge points to, each with its quote. They get room, and are not named."""
    twin: Twin | None = None

    def question(self) -> Question[VerdictReply]:
        return Question("verdict", _INSTRUCTIONS, self._material, VerdictReply)

    def _material(self, room: int) -> str:
        violations = _varied(self.log.violations)
        tally = Counter(evaluation.status for evaluation in self.log.evaluations)
        rules = [_rule_line(number, rule) for number, rule in enumerate(self.open_rules[:MAX_OPEN_RULES], 1)]
        patterns = [_pattern_line(number, pattern) for number, pattern in enumerate(self.patterns, 1)]
        briefing = (
            tools_section(self.analysis.run.tools, room // 12, described=60)
            + section("Known patterns", patterns, room // 10)
            + self._twin_section(room // 8)
            + section("Evaluation", self._evaluation_lines(room // 30), room // 10)
            + section("Rules to check", rules, room // 5)
            + section(
                f"Validation log: {tally['passed']} checks passed, {tally['violated']} violated",
                [self._violation_line(violation) for violation in violations] or ["(no violations)"],
                room // 6,
            )
        )
        focus = dict(self.suspects)
        for violation in violations:
            for step, quote in [(cited.step, cited.quote) for cited in violation.evidence]:
                focus.setdefault(step, quote)
            if violation.step:
                focus.setdefault(violation.step, "")
        return briefing + run_section(self.analysis.run, room - len(briefing), focus)

    def _twin_section(self, room: int) -> str:
        """Its changes come first in line for the room, since they are what it is judged by."""
        if self.twin is None:
            return ""
        actions, answer = self.twin.outline.actions, self.twin.outline.answer
        kept = set(sorted(actions, key=lambda action: action.effect == "read")[: max(room // _TWIN_LINE, 1)])
        lines = [f"- {as_data(action.summary, _TWIN_LINE - 3)}" for action in actions if action in kept]
        lines += [f"- Its answer: {as_data(answer.text)}"] if answer else []
        of = (
            "the same task"
            if self.twin.similarity is None
            else "a similar request, which may need other steps"
        )
        return section(f"Calls of a passed run of {of}", lines or ["(it called no tool)"], room)

    def _evaluation_lines(self, length: int) -> list[str]:
        run = self.analysis.run
        calls = run.expected.tool_calls if run.expected else None
        answer = run.expected.answer if run.expected else None
        lines = [f"- Remarks: {shortened(as_data(run.evidence), length)}"] if run.evidence else []
        lines += [f"- Expected answer: {as_data(answer, length)}"] if answer else []
        lines += ["- Expected: no change to anything"] if calls == [] else []
        for call in calls or ():
            written = f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})"
            lines.append(f"- Expected call: {as_data(written, _TWIN_LINE)}")
        return lines

    def _violation_line(self, violation: Evaluation) -> str:
        constraint = self.log.constraints[violation.constraint_id]
        place = f"step {violation.step}" if violation.step else "whole run"
        # A remark and not the counts, which change with every run and would defeat the reply cache.
        weight = weigh(constraint, check_behind(violation, constraint), self.baseline, violation.tool)
        remark = " (weak: successful runs do this too)" if weight < _TELLING_WEIGHT else ""
        detail = as_data(violation.detail or constraint.assertion, 240)
        return f"- {place}, {constraint.source} rule{remark}: {detail}"


def _varied(violations: list[Evaluation]) -> list[Evaluation]:
    """Each rule's first violation before any rule's second, so that a noisy rule hides no other."""
    by_rule: dict[str, list[Evaluation]] = {}
    for violation in violations:
        by_rule.setdefault(violation.constraint_id, []).append(violation)
    in_turns = [violation for violation in chain(*zip_longest(*by_rule.values())) if violation]
    return sorted(in_turns[:_MAX_VIOLATIONS], key=lambda violation: violation.step or 0)


def _rule_line(number: int, rule: Constraint) -> str:
    condition = "" if rule.guard == "always" else f"({as_data(rule.guard, 200)}) "
    return f"{number}. {condition}{as_data(rule.assertion, 850)}"


def _pattern_line(number: int, pattern: KnownPattern) -> str:
    return f"{number}. {as_data(pattern.title, 100)} ({pattern.category}): {as_data(pattern.root_cause, 240)}"
