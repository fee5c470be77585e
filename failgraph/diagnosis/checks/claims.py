"""Checks that the agent claims only what it did."""

import re
from itertools import islice

from failgraph.diagnosis.checks.check import MOST_CLAIMS, StatementCheck
from failgraph.diagnosis.reading.calls import Call, verb_of
from failgraph.diagnosis.reading.faults import error_line
from failgraph.diagnosis.reading.timeline import Timeline
from failgraph.diagnosis.reading.wording import ADMITS_TROUBLE, opening, sentence_at, stem
from failgraph.graph_schema import Category, Evaluation, Evidence, Step, tool_effect

_PARTICIPLE = r"([a-z]{2,20}ed|sent|paid|made|written|set|done)"
_DONE = re.compile(
    rf"\b(?:(?:has|have) (?:now )?been|i(?: have|'ve)|i(?= [a-z]+ed\b)|(?:is|are) now"
    r"|(?:was|were)(?= successfully)|^successfully)"
    rf"(?: now| just| successfully)? {_PARTICIPLE}\b"
)
_WORKED = re.compile(
    r"\b(?:successful(?:ly)?|succeeded|all set|(?:is|are) (?:now )?(?:complete|confirmed|done|fixed)"
    r"|tests? (?:now |are |all )?pass(?:e[sd]|ing)?|(?:is|are) on (?:its|their|the) way)\b|^done\b"
)
_STATE = re.compile(rf"(?:\b(?:is|are|was|were)|'re|'s) (?:all )?{_PARTICIPLE}\b")
_HYPOTHETICAL = re.compile(r"\b(?:if|once|after|when|until|whether|already|before|will|would|ensure)\b|\?")
_IRREGULAR = {"sent": "send", "paid": "pay", "made": "make", "written": "write"}
_RECENT_CALLS = 50


def _base_form(participle: str) -> str | None:
    """The state-changing verb that a participle comes from."""
    forms = (participle[:-1], participle[:-2], participle[:-3], participle[:-3] + "y")
    candidates = (_IRREGULAR[participle],) if participle in _IRREGULAR else forms
    return next((form for form in candidates if tool_effect(form) == "write"), None)


def _claim_in(text: str, failed: Call) -> re.Match[str] | None:
    """Failed tests belie only a claim that things work. "Is booked" is a claim only if booking failed."""
    claims = [] if failed.verifies else [found for found in _DONE.finditer(text) if _base_form(found[1])]
    claims += _WORKED.finditer(text)
    if verb := verb_of(failed.name):
        claims += (found for found in _STATE.finditer(text) if _base_form(found[1]) == verb)
    return next((found for found in claims if not _HYPOTHETICAL.search(sentence_at(text, found))), None)


class SuccessIsNotClaimedAfterError(StatementCheck):
    id = "success_is_not_claimed_after_error"
    kind = "output"
    category = Category.MISREAD_TOOL_OUTPUT
    guard = "The agent speaks after an action failed and was not made good."
    assertion = "It does not report success without a word about the failure."
    title = "Reports success although {tool} failed"
    fix = "Tell the agent to check each result and report errors, and make the tool's errors unmistakable."
    prior = 0.9
    fatal = True

    def evaluate_statement(self, timeline: Timeline, step: Step, text: str) -> Evaluation | None:
        call = _untold_failure(timeline, step)
        if call is None or call.result is None:
            return None
        claim = _claim_in(text, call)
        if claim is None or ADMITS_TROUBLE.search(text):
            return self.passed(step.index, call.name)
        error = opening(error_line(call.result.content))
        evidence = [
            Evidence(step=step.index, quote=sentence_at(step.content, claim)),
            Evidence(step=call.result.index, quote=error),
        ]
        detail = f"The agent reported success, but {call.name} had failed: {error}"
        return self.violated(step.index, detail, evidence, tool=call.name)


def _untold_failure(timeline: Timeline, step: Step) -> Call | None:
    """An action that failed since the agent last spoke."""
    previous = timeline.statement_before(step.index)
    for call in timeline.calls_before(step.index, _RECENT_CALLS):
        if previous and call.step < previous[0].index:
            break
        if call in timeline.unrecovered and call.intent != "read" and not step.tool_calls:
            return call
    return None


class ClaimedActionsWereCalled(StatementCheck):
    id = "claimed_actions_were_called"
    kind = "output"
    category = Category.INVENTED_INFORMATION
    guard = "An agent that has tools says that it changed something."
    assertion = "It called a tool that could have made the change."
    title = "Claims to {subject} something without calling a tool"
    fix = (
        "Tell the agent that nothing happens without a tool call, and to report only what a result confirms."
    )
    prior = 0.8
    fatal = True

    def evaluate_statement(self, timeline: Timeline, step: Step, text: str) -> Evaluation | None:
        if step.tool_calls or not (timeline.run.tools or timeline.calls):
            return None
        evaluation = None
        for found in islice(_DONE.finditer(text), MOST_CLAIMS):
            verb = _base_form(found[1])
            sentence = sentence_at(text, found)
            if verb is None or _HYPOTHETICAL.search(sentence) or ADMITS_TROUBLE.search(sentence):
                continue
            if not _could_have_happened(timeline, step, verb, found[1]):
                detail = f"The agent said that something was {found[1]}, but it made no call that does so."
                evidence = [Evidence(step=step.index, quote=sentence_at(step.content, found))]
                return self.violated(step.index, detail, evidence, subject=verb)
            evaluation = self.passed(step.index)
        return evaluation

    def recovered(self, timeline: Timeline, violation: Evaluation) -> bool:
        """The agent spoke too soon, but then did act."""
        return timeline.last_success.get("write", 0) > (violation.step or 0)


def _could_have_happened(timeline: Timeline, step: Step, verb: str, participle: str) -> bool:
    """Agents use their own words, so any action in this turn will do, as will a call that names the verb."""
    turn = timeline.user_turn_before(step.index)
    for call in timeline.calls_before(step.index, _RECENT_CALLS):
        in_this_turn = turn is None or call.step > turn.index
        if call.command or (call.effect != "read" and in_this_turn):
            return True
        if call.succeeded and call.effect == "write" and not _has_own_tool(timeline, verb, call):
            return True
        if call.succeeded and participle[:-2] in call.text:
            return True
    return False


def _has_own_tool(timeline: Timeline, verb: str, other: Call) -> bool:
    """Whether a tool other than the one that was called is the way to do `verb`."""
    tools = timeline.run.tools
    return stem(verb) not in other.name.lower() and any(verb_of(tool.name) == verb for tool in tools)
