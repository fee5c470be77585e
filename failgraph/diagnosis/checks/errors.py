"""Checks on the calls that failed and were never made good."""

from collections.abc import Iterator

from failgraph.analysis import Analysis, Call
from failgraph.analysis.checks import Check, Precedence
from failgraph.analysis.errors import ErrorKind, error_line
from failgraph.graph_schema import Category, Evaluation, Evidence
from failgraph.text import opening


class _ErrorCheck(Check):
    objection: ErrorKind
    kind = "execution"
    precedence = Precedence.ERROR
    assertion = "A later call achieves what this one was for."
    conclusive = True
    needs_whole_run = False

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        for call in analysis.calls:
            result = call.result
            if not result or not call.failed or result.index in analysis.faults:
                continue
            if not self.covers(call):
                continue
            if call not in analysis.unrecovered:
                yield self.passed(call.step, call.name)
            elif not (analysis.partial and call is analysis.calls[-1]):
                error = opening(error_line(result.content))
                detail = f"{call.name} failed, and no later call made up for it: {error or 'no message'}"
                evidence = [*_rejected_value(call, error), Evidence(step=result.index, quote=error)]
                yield self.violated(call.step, detail, evidence, tool=call.name, subject=self.subject(call))

    def covers(self, call: Call) -> bool:
        return call.error is not None and call.error.kind == self.objection and not call.is_code

    def subject(self, call: Call) -> str | None:
        return call.error.masked if call.error else None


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
    explanation = "The error says what is wrong with the call, and no later call gets it right."
    fix = "State this requirement in the tool's description, and have its error say how to correct the call."
    prior = 0.75


class PreconditionsHold(_ErrorCheck):
    id = "preconditions_hold"
    objection = "state"
    category = Category.PLAN_ADHERENCE
    guard = "A tool refuses a call because the state of things does not allow it."
    title = "Calls {tool} when it is not allowed: {subject}"
    explanation = "The state of things rules the call out, and the agent finds no other way."
    fix = "Tell the agent to check this condition before it acts, and what to do when it does not hold."
    prior = 0.75


class FailingTestsAreFixed(_ErrorCheck):
    id = "failing_tests_are_fixed"
    objection = "verification"
    category = Category.PLAN_ADHERENCE
    guard = "Tests or a build fail."
    assertion = "They later pass."
    title = "Stops while its tests or build still fail: {subject}"
    explanation = "The agent sees the failure, and no later run of the tests or the build succeeds."
    fix = "Tell the agent to run the tests again after its last change, and not to finish until they pass."
    prior = 0.7


class ErrorsAreRecovered(_ErrorCheck):
    id = "errors_are_recovered"
    objection = "unexplained"
    category = Category.SYSTEM_FAILURE
    guard = "A tool fails for any other reason."
    title = "Never recovers when {tool} fails: {subject}"
    explanation = "No retry and no other tool achieves what the failed call was for."
    fix = "Fix the fault in the tool, and give the agent a retry or another way to do this."
    prior = 0.7


class WrittenCodeRuns(_ErrorCheck):
    id = "written_code_runs"
    category = Category.INVALID_INVOCATION
    guard = "A block of code in the agent's message is run, and fails."
    title = "Writes code that keeps failing: {subject}"
    explanation = "A block of code ends in an error, and no later version of it runs through."
    fix = "Tell the agent to fix the error and run the code again before it answers."
    prior = 0.7

    def covers(self, call: Call) -> bool:
        return call.is_code
