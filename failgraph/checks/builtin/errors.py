"""Checks on errors that were never made good: failed calls, filters, walls, limits and outages."""

from collections.abc import Iterator

from failgraph.analysis import Analysis, mask_error, says, speaker
from failgraph.analysis.errors import ErrorKind, Fault, FaultKind
from failgraph.analysis.wording import only_thanks
from failgraph.checks.protocol import Precedence, Signal
from failgraph.graph_schema import Category, Evaluation, Evidence, Step


class _ErrorCheck(Signal):
    objection: ErrorKind
    kind = "execution"
    precedence = Precedence.ERROR
    assertion = "A later call achieves what this one was for."
    conclusive = True
    needs_whole_run = False

    def applies(self, analysis: Analysis) -> bool:
        return any(error.kind == self.objection for error in analysis.errors.values())

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for call in analysis.calls[: -1 if analysis.partial else None]:
            error = call.error if call in analysis.unrecovered else None
            if error and error.kind == self.objection and error.step not in analysis.faults:
                detail = f"{call.name} failed, and no later call made up for it: {error.line or 'no message'}"
                rejected = [value for _, value in call.references if value in error.line]
                quote = rejected[0] if rejected else call.evidence.quote
                shown = Evidence(step=error.step, quote=error.line)
                yield self.shown(call.step, quote, detail, shown, tool=call.name, subject=error.masked)


class RejectedCallsAreCorrected(_ErrorCheck):
    id = "rejected_calls_are_corrected"
    objection = "arguments"
    category = Category.INVALID_INVOCATION
    guard = "A tool rejects a call's arguments."
    mechanism = "Never corrects arguments that a tool rejects"
    title = "Calls {tool} with arguments that it rejects: {subject}"
    explanation = "The error says what is wrong with the call, and no later call gets it right."
    fix = "State this requirement in the tool's description, and have its error say how to correct the call."
    prior = 0.75


class PreconditionsHold(_ErrorCheck):
    id = "preconditions_hold"
    objection = "state"
    category = Category.PLAN_ADHERENCE
    guard = "A tool refuses a call because the state of things does not allow it."
    mechanism = "Attempts an action that the current state rules out"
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
    mechanism = "Stops while its own verification still fails"
    title = "Stops while its tests or build still fail: {subject}"
    explanation = "The agent sees the failure, and no later run of the tests or the build succeeds."
    fix = "Tell the agent to run the tests again after its last change, and not to finish until they pass."
    prior = 0.7


class ErrorsAreRecovered(_ErrorCheck):
    id = "errors_are_recovered"
    objection = "unexplained"
    category = Category.SYSTEM_FAILURE
    guard = "A tool fails for any other reason."
    mechanism = "Never recovers from a tool's failure"
    title = "Never recovers when {tool} fails: {subject}"
    explanation = "No retry and no other tool achieves what the failed call was for."
    fix = "Fix the fault in the tool, and give the agent a retry or another way to do this."
    prior = 0.7


class _FaultCheck(Signal):
    fault: FaultKind
    happened: str
    kind = "execution"
    precedence = Precedence.ENVIRONMENT
    category = Category.SYSTEM_FAILURE
    guard = "Always."
    prior = 0.9
    proves = conclusive = True
    needs_whole_run = False

    def applies(self, analysis: Analysis) -> bool:
        return True

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for fault in analysis.faults.values():
            if fault.kind == self.fault:
                detail = f"{self.happened}: {fault.quote}" if fault.quote else f"{self.happened}."
                tool, subject = self.tool(analysis, fault), self.subject(analysis, fault)
                yield self.shown(fault.step, fault.quote, detail, tool=tool, subject=subject)

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The run ends on it, and the trace marks it. An answer may quote an error, or come before it."""
        last = analysis.steps[-1]
        if violation.step != last.index or not analysis.faults[last.index].is_marked:
            return False
        if last.role == "assistant":
            return last.is_error or not _is_an_answer(analysis, last)
        said, turn = analysis.statement_before(last.index), analysis.user_turn_before(last.index)
        has_answered = said and turn and said[0].index > turn.index and not _only_announces(said[0])
        was_thanked = said and turn and turn.index == last.index - 1 and only_thanks(turn.content)
        # A program's failure is its own, and often the point of running it.
        is_own = any(
            call.runs_anything or call.script or call.closes for call in analysis.calls_at(last.index)
        )
        return not (has_answered or was_thanked or is_own or analysis.run.incomplete)

    def tool(self, analysis: Analysis, fault: Fault) -> str | None:
        """A fault in a model call is the same fault whichever agent was speaking."""
        step = analysis.step(fault.step)
        return analysis.source_of(step) if step.role == "tool" else None

    def subject(self, analysis: Analysis, fault: Fault) -> str | None:
        """A shell reaches many services, which the program that it ran tells apart."""
        calls = analysis.calls_at(fault.step) if self.tool(analysis, fault) else []
        return next((call.program for call in calls), None)

    def title_of(self, violation: Evaluation) -> str:
        source = violation.subject or violation.tool or "the model"
        return self.title.format(tool=source, subject=violation.subject)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """A failed call is made good by a later one, and a failed turn by that agent's next."""
        step = analysis.step(violation.step or 0)
        if step.role == "tool":
            return super().recovered(analysis, violation)
        return analysis.last_clean_turn.get(speaker(step), 0) > step.index


class NoContentFilter(_FaultCheck):
    id = "no_content_filter"
    fault = "content_filter"
    category = Category.GUARDRAIL_TRIGGERED
    assertion = "No content filter blocks a request or a reply."
    happened = "A content filter blocked the run"
    mechanism = "A content filter blocks a request or a reply"
    title = "A content filter blocks {tool}"
    explanation = "The provider's filter rejects a request or a reply, and the run has no way round it."
    fix = "Find what trips the filter, often fetched text, and clean it or retry without it."


class NoBotWall(_FaultCheck):
    id = "no_bot_wall"
    fault = "bot_wall"
    category = Category.GUARDRAIL_TRIGGERED
    assertion = "No site answers with a check for humans."
    happened = "A site answered with a bot check in place of its content"
    mechanism = "A bot check blocks a source that it needs"
    title = "A bot check blocks {tool}"
    explanation = "A site asks for proof of a human, so the agent never gets its content."
    fix = "Use the site's API or another source, and tell the agent to move on from such a page."
    prior = 0.75
    proves = conclusive = False

    def tool(self, analysis: Analysis, fault: Fault) -> str | None:
        return analysis.source_of(analysis.step(fault.step))

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """Another page is not the one that was blocked. Only the same call, working, gets past a wall."""
        blocked = analysis.calls_at(violation.step)
        return any(analysis.last_clean_call.get(call.signature, 0) > call.step for call in blocked)


class CredentialsAreValid(_FaultCheck):
    id = "credentials_are_valid"
    fault = "credentials"
    assertion = "No service rejects the agent's credentials."
    happened = "The agent's credentials were rejected"
    mechanism = "A service rejects its credentials"
    title = "Credentials for {tool} are expired or invalid"
    explanation = "The service turns the caller away, which no change to the prompt will mend."
    fix = "Renew the credentials, refresh them before they expire, and alert on authentication errors."


class NoRateLimit(_FaultCheck):
    id = "no_rate_limit"
    fault = "rate_limit"
    assertion = "No service turns the agent away for its rate or quota."
    happened = "A rate limit or quota was hit"
    mechanism = "A service turns it away for its rate or quota"
    title = "Hits the rate limit of {tool}"
    explanation = "The service refuses further requests for now, and no later try gets through."
    fix = "Retry with backoff, honour Retry-After, and lower the concurrency or raise the quota."


class NoTimeout(_FaultCheck):
    id = "no_timeout"
    fault = "timeout"
    assertion = "Nothing times out."
    happened = "A call timed out"
    mechanism = "A call times out and is never made good"
    title = "Times out waiting for {tool}"
    explanation = "No answer comes in time, and no later try gets one."
    fix = "Retry with backoff, and raise the time limit or make the request smaller."


class ServicesAreUp(_FaultCheck):
    id = "services_are_up"
    fault = "outage"
    assertion = "No service is down or unreachable."
    happened = "A service was down or unreachable"
    mechanism = "A service that it needs is down"
    title = "Cannot reach the service behind {tool}"
    explanation = "The service or the network is down, and no later try gets through."
    fix = "Retry with backoff, and give the agent a fallback for when this service is down."


class NoCrash(_FaultCheck):
    id = "no_crash"
    fault = "crash"
    assertion = "No agent's turn ends in an exception."
    happened = "An agent's turn ended in an error"
    mechanism = "An uncaught exception ends its turn"
    title = "Crashes with {subject}"
    explanation = "An exception that nothing catches ends the agent's turn."
    fix = "Handle this error in the agent's loop, and return it to the model where it can act on it."

    def subject(self, analysis: Analysis, fault: Fault) -> str:
        kind, _, message = fault.quote.partition(":")
        return (
            kind if kind.endswith(("Error", "Exception")) and kind != "Error" else mask_error(message or kind)
        )


class StaysWithinLimits(_FaultCheck):
    id = "stays_within_limits"
    fault = "limit"
    precedence = Precedence.ENDING
    assertion = "The run does not use up its turns, time or context."
    happened = "The run was stopped at a limit"
    mechanism = "Uses up its turns, time or context before finishing"
    title = "Runs out of turns, time or context"
    explanation = "The run is stopped from outside while the work is still unfinished."
    fix = "Find where the run spends its budget. Raise the limit only if it was making progress."
    prior = 0.8

    def tool(self, analysis: Analysis, fault: Fault) -> None:
        return None


def _is_an_answer(analysis: Analysis, reply: Step) -> bool:
    """Whether a message that shows a fault refuses in words, or passes on what the agent was told."""
    fault = analysis.faults[reply.index]
    if fault.kind == "content_filter" and reply.finish_reason:
        return says("unable", reply.content)
    if reply.agent:
        told = (step for step in analysis.steps if step.role in ("user", "tool"))
        return any(fault.quote in step.content for step in told)
    return any(analysis.supplied_at(word, reply.index) for word in ("max", "maximum", "limit", "traceback"))


def _only_announces(step: Step) -> bool:
    return bool(step.tool_calls) and says("announces", step.content)
