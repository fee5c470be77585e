"""One call reads a run: whether it failed, where, why, and by what mechanism.

No answer is believed until its step and its quote have been found in the run.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Literal

from pydantic import Field, OnErrorOmit

from failgraph.analysis import Analysis
from failgraph.checks.cel import CelSandbox
from failgraph.checks.policy import RULE_FIELDS, WrittenRule, as_constraint
from failgraph.diagnosis.judge.flow import Flow, actor_at
from failgraph.graph_schema import (
    Category,
    Constraint,
    Evaluation,
    Evidence,
    Fingerprint,
    KnownPattern,
    Outcome,
    Run,
    Suspect,
    ValidationLog,
    Verdict,
    one_line,
)
from failgraph.llm import LlmError, Question, RejectedReply, Reply, Session, estimate_tokens
from failgraph.llm.material import DATA_NOTICE, as_data, section, shortened, whole_run
from failgraph.llm.quotes import find_evidence
from failgraph.text import mask_values, words

MOST_PATTERNS = 12

_MOST_MATERIAL = 64_000
_MOST_VIOLATIONS = 12
_MOST_MECHANISM_WORDS = 20
_CONFIDENCE = {"high": 0.85, "medium": 0.65, "low": 0.4}
"""All below SURE: a model's word alone never proves that a failure is back."""

_CATEGORIES = "\n".join(f"- {category.value}: {category.meaning}" for category in Category)
_INSTRUCTIONS = f"""You read one run of an AI agent, and say whether it failed, where and why.
{DATA_NOTICE} It may be in any language. Answer in English, and quote in the run's own language.

A run failed if the user did not get what they asked for and could have had, or if the agent, or the \
software around it, changed, stated, disclosed or wasted something that it should not have. Believe the \
tool results over the agent's own account, and check its figures and its claims against them. An error that \
the agent recovered from is no failure. Nor is refusing what it may not do, asking for what is missing, or \
truthfully reporting an obstacle that it could not get past.

The critical step is the first mistake that the run never recovered from. It is the step that made the \
mistake, which is often earlier than the one where the damage shows. The agent saw only its system prompt, \
its tools and the run. Any other section is help for you: never quote it, or repeat its values.

Categories:
{_CATEGORIES}

Reply with one JSON object:
- reasoning: briefly, what was asked, what happened, and each mistake in order.
- answer: failed; did_not_fail; user_at_fault, if the user's own words caused a bad result; \
outcome_at_fault, if the run is reported as failed but shows that it did right; or cannot_tell, if the run \
does not hold enough to decide.
- confidence: high, medium or low.
- cause: what went wrong in this run and why, or else the reason for your answer, in one or two sentences.
The rest is for failed and user_at_fault. Otherwise give 0, inconclusive and "".
- step: the critical step's number.
- quote: a short passage that shows the mistake, copied exactly from that step.
- category: one of the above.
- mechanism: how it went wrong, in at most twelve words that would fit an agent of any trade. No name, \
tool, value or word of this domain. Like "Acted on a guessed identifier instead of looking it up".
- title: the cause in under ten words that fit any run of this agent with it, with no name, id or number.
- fix: one change to the prompt, the tools or the code that would prevent it.
- same_as: the id of a known pattern that the same fix would mend, or "". If you name one, reuse its \
mechanism. The same tool or symptom is not enough."""

_EXPECTATIONS = f"""You write down what a correct run of an AI agent would have done. Work from the user's \
requests, the system prompt and the tool results. The agent's own actions may be wrong.
{DATA_NOTICE}

Reply with one JSON object:
- expected_plan: the actions that the task needed, in order, in one short paragraph.
- expected_final_state: what should be true, and what the user should have been told, at the end.
- rules: up to 6 rules that tie this run's steps together, such as an argument that must equal what the user \
chose or a figure that must match a tool result. Do not repeat the system prompt's general rules.

Each rule has:
{RULE_FIELDS}"""


class ReadingReply(Reply):
    reasoning: str = Field(default="", max_length=1500)
    answer: Literal["failed", "did_not_fail", "user_at_fault", "outcome_at_fault", "cannot_tell"]
    confidence: Literal["high", "medium", "low"]
    cause: str = Field(max_length=500)
    step: int = 0
    quote: str = Field(default="", max_length=300)
    category: Category = Category.INCONCLUSIVE
    mechanism: str = Field(default="", max_length=160)
    title: str = Field(default="", max_length=100)
    fix: str = Field(default="", max_length=400)
    same_as: str = Field(default="", max_length=40)


class ExpectationsReply(Reply):
    expected_plan: str = Field(max_length=800)
    expected_final_state: str = Field(default="", max_length=500)
    rules: list[OnErrorOmit[WrittenRule]] = Field(default_factory=list, max_length=6)


@dataclass(frozen=True)
class Reading:
    outcome: Outcome
    confidence: float
    reason: str
    log: ValidationLog
    """The run's log, with the rules that a second look wrote for it."""
    verdict: Verdict | None = None
    """Set when the reading names a cause."""
    pattern_id: str | None = None
    """The known pattern that it says is the same failure."""

    @property
    def is_unsure(self) -> bool:
        return self.outcome == "unknown" or self.confidence == _CONFIDENCE["low"]


@dataclass(frozen=True)
class Dossier:
    """All that a reader is shown of one run, and the check of what the reader answers."""

    analysis: Analysis
    log: ValidationLog
    found: Verdict
    """The verdict with no LLM. Of that, the reader sees only the contrast."""
    patterns: Sequence[KnownPattern] = ()
    rules: Sequence[Constraint] = ()
    """The owner's rules that are only in words, which nothing else checks."""
    expectations: Sequence[str] = ()

    def question(self) -> Question[ReadingReply]:
        return Question("reading", _INSTRUCTIONS, self._material, ReadingReply)

    def accept(self, reply: ReadingReply) -> Reading:
        """Raises `RejectedReply` for a failure with no cause, or whose step or quote is not in the run."""
        reason, confidence = one_line(reply.cause or reply.reasoning, 500), _CONFIDENCE[reply.confidence]
        has_failed = self.analysis.run.outcome == "failure"
        if reply.answer != "failed" and not (reply.answer == "user_at_fault" and has_failed):
            outcome: Outcome = "unknown" if reply.answer == "cannot_tell" else "success"
            return Reading(outcome, confidence, reason, self.log)
        pattern_id = next((pattern.id for pattern in self.patterns if pattern.id == reply.same_as), None)
        return Reading("failure", confidence, reason, self.log, self._verdict(reply), pattern_id)

    def _material(self, room: int) -> str:
        """What is the same for each run of a config comes first, so that a provider can cache it."""
        run, room = self.analysis.run, min(room, _MOST_MATERIAL)
        proven = _varied([violation for violation in self.log.violations if violation.proves])
        rules = [f"- ({as_data(rule.guard, 200)}) {as_data(rule.assertion, 850)}" for rule in self.rules]
        notes = (
            section("The owner's rules, which a run fails by breaking", rules, room // 8)
            + section("Known patterns", [*map(_pattern_line, self.patterns)], room // 12)
            + section("Evaluation", _evaluation_lines(run, room // 16), room // 7)
            + section("Difference from a passed run of the same task", self._contrast_lines(), room // 20)
            + section("Proven by checks, though perhaps harmless", [*map(self._line_of, proven)], room // 12)
            + section("Expectations, written without trusting the agent", self.expectations, room // 8)
        )
        focus = dict.fromkeys((suspect.step for suspect in self.found.suspects), "")
        focus |= {cited.step: cited.quote for violation in proven for cited in violation.evidence}
        return whole_run(run, room, notes, focus)

    def _contrast_lines(self) -> list[str]:
        contrast = self.found.contrast
        if contrast is None or contrast.against != "task":  # a similar request may have another goal
            return []
        return [
            f"- This run, step {contrast.failed.step}: {as_data(contrast.failed.summary, 500)}",
            f"- The passed run: {as_data(contrast.passed.summary, 500)}",
        ]

    def _line_of(self, violation: Evaluation) -> str:
        detail = violation.detail or self.log.constraints[violation.constraint_id].assertion
        return f"- {f'Step {violation.step}' if violation.step else 'The run'}: {as_data(detail, 240)}"

    def _verdict(self, reply: ReadingReply) -> Verdict:
        analysis, found, step = self.analysis, self.found, reply.step
        mechanism = _general(reply.mechanism, analysis.run)
        if not (reply.cause and mechanism):
            raise RejectedReply("the reading gives no cause, or no mechanism")
        if not 1 <= step <= len(analysis.run.steps):
            raise RejectedReply("the reading names a step outside the run")
        evidence, blamed = (
            [*filter(None, [find_evidence(analysis.run, step, reply.quote)])],
            analysis.step(step),
        )
        if not evidence and (blamed.tool_calls or words(blamed.content)):  # an empty reply cannot be quoted
            raise RejectedReply("the reading quotes text that is not in the run")
        agreed = found.certainty == "explained" and (found.step, found.category) == (step, reply.category)
        confidence = max(_CONFIDENCE[reply.confidence], found.confidence * agreed)
        symptom = max(step, found.symptom_step or step)
        return Verdict(
            source="llm",
            certainty="explained",
            step=step,
            agent_at_fault=actor_at(analysis, step),
            category=reply.category,
            root_cause=one_line(reply.cause),
            title=one_line(mask_values(reply.title), 100).rstrip(".") or mechanism,
            mechanism=mechanism,
            evidence=evidence,
            suggested_fix=one_line(reply.fix) or None,
            ending=found.ending,
            symptom_step=symptom,
            path=Flow(analysis, step).path(symptom),
            constraint_ids=[*{v.constraint_id: None for v in self.log.violations if v.step == step}],
            # Where both agree, the run stays in the pattern that the checks gave it, with any fix.
            fingerprint=found.fingerprint if agreed else Fingerprint(error=mechanism.lower()),
            confidence=confidence,
            suspects=self._suspects(reply, evidence, confidence),
            contrast=found.contrast,
        )

    def _suspects(self, reply: ReadingReply, evidence: list[Evidence], confidence: float) -> list[Suspect]:
        """The reader's step, and then the others within the chance that it leaves."""
        named = Suspect(
            step=reply.step,
            agent=actor_at(self.analysis, reply.step),
            reason=one_line(reply.cause),
            basis="llm",
            evidence=evidence,
            confidence=confidence,
        )
        rest = [
            suspect.model_copy(update={"confidence": round(suspect.confidence * (1 - confidence), 2)})
            for suspect in self.found.suspects
            if suspect.step != reply.step
        ]
        return [named, *rest[:2]]


def read_run(session: Session, sandbox: CelSandbox, dossier: Dossier, *, closely: bool = False) -> Reading:
    """One call. A second look, of two calls, follows when that is unsure, or replaces it with `closely`."""
    if closely:
        return _second_look(session, sandbox, dossier)
    first = session.ask(dossier.question(), dossier.accept)
    # A failure that is known needs only a cause. Of any other run, the question is whether it failed.
    if not first.is_unsure or (first.verdict and dossier.analysis.run.outcome == "failure"):
        return first
    try:
        return _second_look(session, sandbox, dossier)
    except LlmError:
        return first


def prompt_tokens(run: Run) -> int:
    """About what one reading of the run sends."""
    texts = [step.content for step in run.steps]
    texts += [call.written_arguments for step in run.steps for call in step.tool_calls]
    return estimate_tokens(_INSTRUCTIONS, "".join(texts)[:_MOST_MATERIAL])


def _second_look(session: Session, sandbox: CelSandbox, dossier: Dossier) -> Reading:
    """Have the model say what should have happened, check that where CEL can, and read the run against it."""
    run = dossier.analysis.run

    def material(room: int) -> str:
        return whole_run(run, min(room, _MOST_MATERIAL))

    reply = session.ask(Question("expectations", _EXPECTATIONS, material, ExpectationsReply), lambda r: r)
    rules = [as_constraint(rule, "run", None, run.tools, sandbox) for rule in reply.rules if rule.must]
    checked = sandbox.evaluate(dossier.analysis, [rule for rule in rules if rule.assertion_cel])
    broken = {violation.constraint_id: violation.step or len(run.steps) for violation in checked.violations}
    lines = [
        f"- Plan: {as_data(reply.expected_plan)}",
        f"- Final state: {as_data(reply.expected_final_state)}",
    ]
    for rule in rules:
        remark = f" Step {broken[rule.id]} breaks this." if rule.id in broken else ""
        lines.append(f"- Rule ({as_data(rule.guard)}): {as_data(rule.assertion)}{remark}")
    informed = replace(dossier, expectations=lines)
    reading = session.ask(informed.question(), informed.accept)
    return replace(reading, log=dossier.log.joined(checked))


def _evaluation_lines(run: Run, length: int) -> list[str]:
    calls = run.expected.tool_calls if run.expected else None
    answer = run.expected.answer if run.expected else None
    lines = ["- The run is reported as failed."] if run.outcome == "failure" else []
    if run.incomplete:
        lines.append("- The trace lost steps or their content, so what it lacks is no mistake of the agent.")
    if turn := run.failed_turn:
        lines.append(f"- The user marked the turn of steps {turn[0]} to {turn[-1]} as bad.")
    lines += [f"- Remarks: {shortened(as_data(run.evidence), length)}"] if run.evidence else []
    lines += [f"- Expected answer: {as_data(answer, length // 2)}"] if answer else []
    lines += ["- Expected: no change to anything"] if calls == [] else []
    for call in calls or ():
        written = f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"
        lines.append(f"- Expected call: {as_data(written, 400)}")
    return lines


def _pattern_line(pattern: KnownPattern) -> str:
    mechanism = f" Mechanism: {as_data(pattern.mechanism, 160)}" if pattern.mechanism else ""
    return f"- {pattern.id}: {as_data(pattern.title, 100)}.{mechanism}"


def _varied(violations: list[Evaluation]) -> list[Evaluation]:
    """Each check's first violation before any check's second, so that a noisy one hides no other."""
    by_check: dict[str, list[Evaluation]] = {}
    for violation in violations:
        by_check.setdefault(violation.constraint_id, []).append(violation)
    in_turns = [violation for violation in chain(*zip_longest(*by_check.values())) if violation]
    return sorted(in_turns[:_MOST_VIOLATIONS], key=lambda violation: violation.step or 0)


def _general(mechanism: str, run: Run) -> str:
    """Without the values and the names of tools that a model left in. A name such as `search` is a word."""
    tools = {tool.name for tool in run.tools} | {call.name for step in run.steps for call in step.tool_calls}
    coined = {name for name in tools if not (name.isalpha() and name[1:].islower())}
    plain = re.sub(r"\w[\w-]*", lambda word: "a tool" if word[0] in coined else word[0], mechanism)
    return " ".join(mask_values(one_line(plain)).split()[:_MOST_MECHANISM_WORDS]).rstrip(".")
