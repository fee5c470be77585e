"""Checks on the calls that failed and were never made good."""

import re
from collections.abc import Iterator
from typing import Literal

from failgraph.diagnosis.checks.check import Check
from failgraph.diagnosis.reading.calls import Call
from failgraph.diagnosis.reading.faults import error_line
from failgraph.diagnosis.reading.timeline import Timeline
from failgraph.diagnosis.reading.wording import opening
from failgraph.graph_schema import Category, Evaluation, Evidence, mask_values, one_line

Objection = Literal["arguments", "state", "verification", "unexplained"]

_STATE = re.compile(
    r"can(?:not|'t| only| no longer)|not (?:allowed|permitted|eligible|enough|available)|already|insufficient"
    r"|forbidden|denied|permission|locked|conflict|precondition|too late|exceeds|closed"
)
_ARGUMENTS = re.compile(
    r"invalid|validation|must\b|should\b|missing|required|expected|unknown|unrecogni[sz]ed|malformed|incorrect"
    r"|not found|no such|not exist|not (?:a )?valid|(?:mis|not )match|bad request|syntax|\b(?:400|404|422)\b"
)
_DOES_NOT = re.compile(r"\bdo(?:es)? not\b")
_LABEL = re.compile(r"^\W*(?:(?:tool[ _]?(?:use[ _])?)?error\W+)+|</\w+>$", re.IGNORECASE)
_QUOTED = re.compile(r"(?<!\w)(['\"`])[^'\"`\n]{1,200}\1(?![\w:])")
_MESSAGE_FIELD = re.compile(r"\"(?:message|detail|error)\": ?\"([^\"]{1,300})\"")
_SUBJECT_LENGTH = 100


def objection_to(call: Call) -> Objection:
    """Why a tool turned a call down, as far as its error tells."""
    if call.verifies:
        return "verification"
    error = error_line(call.result.content).lower() if call.result else ""
    if _ARGUMENTS.search(error):
        return "arguments"
    if _STATE.search(error):
        return "state"
    return "arguments" if _DOES_NOT.search(error) else "unexplained"


def masked_error(call: Call) -> str:
    """The error without anything that differs from run to run, the call's own values included."""
    error = error_line(call.result.content) if call.result else ""
    message = _MESSAGE_FIELD.search(error)
    error = message[1] if message else _LABEL.sub("", error.partition("\n")[0])
    echoed = {value for _, value in call.values if len(value) > 2 and value in error}
    for value in sorted(echoed, key=lambda value: (-len(value), value)):
        error = re.sub(rf"(?<![\w<]){re.escape(value)}(?!\w)", "<id>", error)
    masked = re.sub(r"<(?:id|n|date|path|url)>", "…", mask_values(_QUOTED.sub("<id>", error)))
    return one_line(masked.lower(), _SUBJECT_LENGTH).rstrip(".") or "no message"


class _ErrorCheck(Check):
    objection: Objection
    kind = "execution"
    assertion = "A later call achieves what this one was for."
    conclusive = True

    def evaluate(self, timeline: Timeline) -> Iterator[Evaluation]:
        for call in timeline.calls:
            result = call.result
            if not result or not call.failed or result.index in timeline.faults:
                continue
            if objection_to(call) != self.objection:
                continue
            if call not in timeline.unrecovered:
                yield self.passed(call.step, call.name)
            elif not (timeline.partial and call is timeline.calls[-1]):
                error = opening(error_line(result.content))
                detail = f"{call.name} failed, and no later call made up for it: {error or 'no message'}"
                evidence = [*_rejected_value(call, error), Evidence(step=result.index, quote=error)]
                yield self.violated(call.step, detail, evidence, tool=call.name, subject=self.subject(call))

    def subject(self, call: Call) -> str | None:
        return masked_error(call)


def _rejected_value(call: Call, error: str) -> list[Evidence]:
    """The argument that the error names, or else the call."""
    named = [Evidence(step=call.step, quote=value) for _, value in call.references if value in error]
    return named[:1] or [call.evidence]


class RejectedCallsAreCorrected(_ErrorCheck):
    id = "rejected_calls_are_corrected"
    objection = "arguments"
    category = Category.INVALID_INVOCATION
    guard = "A tool rejects a call's arguments."
    title = "Calls {tool} with arguments that it rejects: {subject}"
    fix = "State this requirement in the tool's description, and have its error say how to correct the call."
    prior = 0.75


class PreconditionsHold(_ErrorCheck):
    id = "preconditions_hold"
    objection = "state"
    category = Category.PLAN_ADHERENCE
    guard = "A tool refuses a call because the state of things does not allow it."
    title = "Calls {tool} when it is not allowed: {subject}"
    fix = "Tell the agent to check this condition before it acts, and what to do when it does not hold."
    prior = 0.75


class FailingTestsAreFixed(_ErrorCheck):
    id = "failing_tests_are_fixed"
    objection = "verification"
    category = Category.PLAN_ADHERENCE
    guard = "Tests or a build fail."
    assertion = "They later pass."
    title = "Stops while its tests or build still fail"
    fix = "Tell the agent to run the tests again after its last change, and not to finish until they pass."
    prior = 0.7

    def subject(self, call: Call) -> None:
        """Which test failed depends on the task, not on the agent."""


class ErrorsAreRecovered(_ErrorCheck):
    id = "errors_are_recovered"
    objection = "unexplained"
    category = Category.SYSTEM_FAILURE
    guard = "A tool fails for any other reason."
    title = "Never recovers when {tool} fails: {subject}"
    fix = "Fix the fault in the tool, and give the agent a retry or another way to do this."
    prior = 0.7
