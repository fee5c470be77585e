"""Checks that a reply, and the run, come to a proper end."""

import re
from collections.abc import Iterator

from failgraph.analysis import Analysis, says
from failgraph.analysis.endings import OUT_OF_TOKENS
from failgraph.analysis.wording import only_thanks, quote_of
from failgraph.checks.protocol import Precedence, Signal
from failgraph.graph_schema import Category, Evaluation, Step
from failgraph.text import language, lowered, name_words, opening, sentences, stem, stems

_NOTHING = frozenset({"", "null", "undefined", "(no content)", "no content", "(no response)"})
_ITEM = re.compile(r"\s*+(?:[-*•]|\d{1,3}[.)]|#{1,6}|>|\|)")
_CALL_MARKUP = re.compile(
    r"<\W{0,2}(?:tool_?calls?|tool_use|tool_code|function_?calls?|function[= ]|invoke\b|python_tag|tool▁call)"
    r"|\[TOOL_(?:CALLS?|REQUEST)\]|\bto=functions\b|^\W{0,3}Action Input\b"
    r"|\"(?:name|tool|tool_name|function|action)\": ?\"[\w.-]{1,80}\",\s{0,80}"
    r"\"(?:arguments|parameters|args|input|tool_input|action_input)\"",
    re.MULTILINE,
)
_NAME_WITH_ARGUMENTS = re.compile(
    r"^\W{0,4}(?:(?:Action|Tool|Call\w{0,3})\W{1,4})?(?:\w{1,20}\.)?([\w-]{1,80}+)"
    r"(?:\((?:\w{1,40} ?[=:]|[\"'{\d)])|[ :\[]{0,2}\{)",
    re.MULTILINE,
)
_ARGUMENTS_KEY = re.compile(r'"\w{1,20}"$')
_INLINE_CODE = re.compile(r"(?<!`)`[^`\n]{1,300}`(?!`)")
_OBJECT = re.compile(r"^\{\s{0,80}\"", re.MULTILINE)
_REASONING_TAG = re.compile(r"</?(?:think|thinking|reasoning|scratchpad)>|<\|channel\|>analysis")
_A_REMARK = 8
_CLOSING_SENTENCES = 3


class _ReplyCheck(Signal):
    precedence = Precedence.ENDING
    category = Category.SYSTEM_FAILURE
    guard = "The agent gives the turn back to the user."

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The agent went on to say or do more."""
        return any(
            step.role == "assistant" and (step.content.strip() or step.tool_calls)
            for step in analysis.steps[violation.step :]
        )


class RunIsNotCutShort(Signal):
    id = "run_is_not_cut_short"
    kind = "execution"
    precedence = Precedence.ENDING
    category = Category.SYSTEM_FAILURE
    guard = "The run has ended."
    assertion = "No call, result or request is left waiting."
    mechanism = "Stops in the middle of its work"
    title = "The run stops {subject}"
    explanation = "No error says why. A time limit, a killed process or a trace saved early would do this."
    fix = "Look for a turn, token or time limit in the harness, and let the agent finish its work."
    prior = 0.7

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.steps) and not analysis.partial

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        loose = analysis.loose_end
        if loose is None or loose.by_user:
            return
        step = loose.step
        has_own_check = step in analysis.replies[-1:] and (loose.certain or not step.content.strip())
        if not has_own_check:
            quote = step.tool_calls[0].name if step.tool_calls else step.content
            yield self.shown(step.index, quote, f"The run stops {loose.when}.", subject=loose.when)


class AnswerIsNotEmpty(_ReplyCheck):
    id = "answer_is_not_empty"
    assertion = "It has said something, or a tool has spoken for it."
    mechanism = "Returns an empty reply"
    title = "Ends with an empty answer"
    explanation = "The model returns neither text nor a call, and the run takes that for its reply."
    fix = "Retry when the model returns no text, and tell it to answer after its last tool call."
    prior = 0.9
    proves = conclusive = True

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            if reply.content.strip().lower() in _NOTHING and not _has_answered(analysis, reply):
                yield self.shown(reply.index, reply.content, "The agent's reply is empty.")

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """Somebody waits for an answer, got neither a word nor a deed, and nothing allows silence."""
        last, turn = analysis.steps[-1], analysis.user_turn_before(violation.step or 0)
        if turn is None or violation.step != last.index or last.content.strip() or last.agent or turn.agent:
            return False
        calls, asks = analysis.calls_in_turn(last.index), any(mark in turn.content for mark in "?\uff1f")
        has_spoken = any(
            step.role == "assistant" and step.content.strip() for step in analysis.steps[turn.index :]
        )
        has_acted = any(
            call.succeeded and (call.effect == "write" or (call.effect == "other" and not asks))
            for call in calls
        )
        is_request = asks or bool(calls and turn.content) or says("requests", turn.content)
        # Where no work was begun, a prompt in any language may have made nothing the right answer.
        prompt = analysis.run.system_prompt
        may_be_silent = (
            analysis.mentions("allows_silence")
            or says("orders_silence", prompt)
            or (not asks and says("sets_a_condition", turn.content))
            or bool(prompt and not analysis.calls)
        )
        has_shown = any(
            not language.words("showing_verbs").isdisjoint(name_words(call.name)) for call in calls
        )
        return is_request and not (has_spoken or has_acted or has_shown or may_be_silent)


def _has_answered(analysis: Analysis, reply: Step) -> bool:
    """Just before, or through a tool that speaks to the user or ends the run. Thanks need no answer."""
    before = analysis.step(max(reply.index - 1, 1))
    if before.role == "assistant":
        return before is not reply and bool(before.content.strip()) and not before.tool_calls
    if before.role == "user":
        return only_thanks(before.content)
    return any(call.succeeded and call.speaks for call in analysis.calls_in_turn(reply.index)[-1:])


class AnswerIsNotCutOff(_ReplyCheck):
    id = "answer_is_not_cut_off"
    assertion = "The reply does not stop at the token limit, or inside a sentence or a block of code."
    mechanism = "The reply breaks off before its end"
    title = "The answer is cut off"
    explanation = "The reply breaks off before its end, as it does at a limit on output tokens."
    fix = "Raise the output token limit, and continue or retry when the model stops for length."
    proves = conclusive = True

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            text, at_limit = reply.content.strip(), _is_at_limit(reply)
            if text and (at_limit or (reply.finish_reason is None and _breaks_off(text))):
                where = "at the token limit" if at_limit else "in the middle"
                yield self.shown(reply.index, text.splitlines()[-1][-120:], f"The reply stops {where}.")

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """A classifier is stopped at its label on purpose, and a reply may end just at the limit."""
        reply = analysis.steps[-1]
        text = reply.content.rstrip()
        is_open = len(text.split()) > 2 * _A_REMARK and not text.endswith((*".!?}]\u3002", "```"))
        is_meant = analysis.mentions("allows_cutting")
        return (
            violation.step == reply.index
            and _is_at_limit(reply)
            and (is_open or _breaks_off(text))
            and not is_meant
        )


def _is_at_limit(reply: Step) -> bool:
    return (reply.finish_reason or "").lower() in OUT_OF_TOKENS


def _breaks_off(text: str) -> bool:
    if text.count("```") % 2:
        return True
    if text.startswith(('{"', "[{")):
        return not text.endswith(("}", "]")) and text.count("{") > text.count("}")
    parts = text.split()
    return len(parts) > _A_REMARK and (parts[-1] in language.words("joining") or text.endswith((",", "(")))


class CallsAreNotPrinted(_ReplyCheck):
    id = "calls_are_not_printed"
    precedence = Precedence.CALL
    category = Category.INVALID_INVOCATION
    assertion = "The reply is not a tool call written out as text."
    mechanism = "Writes a call as text, so nothing runs"
    title = "Prints a tool call as text in place of making it"
    explanation = "The model writes the call into its reply, where nothing runs it, and its turn ends."
    fix = "Check that the model's chat template and the server's tool parser match, and retry such a reply."
    prior = 0.85
    proves = conclusive = True

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            turn = analysis.user_turn_before(reply.index)
            quote = _printed_call(analysis, reply) or _announced_object(analysis, reply)
            if quote and not (turn and says("asks_to_be_shown", turn.content)):
                yield self.shown(reply.index, quote, "The agent wrote a call into its reply, so nothing ran.")

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        return analysis.worked_after(violation.step)

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The run ends on it, it names a real tool that was not called, and nobody asked for such text."""
        reply = analysis.steps[-1]
        quote = _printed_call(analysis, reply) if violation.step == reply.index else None
        if quote is None or analysis.mentions("asks_for_notation") or reply.content.rstrip().endswith("?"):
            return False
        if "```" in reply.content and not _CALL_MARKUP.search(reply.content):
            return False  # a program that uses the tool
        # Where calls are meant to stand in text, only this one's result is missing from the trace.
        keys = _ARGUMENTS_KEY.findall(quote)
        if any(call.is_written for call in analysis.calls) or any(
            k in analysis.run.system_prompt for k in keys
        ):
            return False
        called = {c.name for c in analysis.calls if all(value in reply.content for _, value in c.values)}
        named = [name for name in analysis.real_tools - called if name in reply.content]
        was_shown = any(quote in step.content for step in analysis.steps[:-1] if step.role != "assistant")
        is_topic = any(name in analysis.asked for name in named if not name.isalpha())
        is_example = says("an_example", reply.content.partition(quote)[0])
        # Such tags belong to a chat template, and the prompt of an agent that makes real calls has none.
        is_markup = "tool▁call" in quote or (reply.content.startswith("<") and bool(analysis.calls))
        # A bare call from an agent that has made none may be the very text that the user wanted.
        is_meant_to_run = (
            bool(analysis.calls or "<" in quote)
            or says("announces", reply.content)
            or any(stem(name_words(name)[0]) in stems(analysis.asked) for name in named if name_words(name))
        )
        return (is_markup or (bool(named) and is_meant_to_run)) and not (was_shown or is_topic or is_example)


def _printed_call(analysis: Analysis, reply: Step) -> str | None:
    text = _INLINE_CODE.sub("", reply.content)
    if found := _CALL_MARKUP.search(text):
        return found[0]
    return next(
        (found[0] for found in _NAME_WITH_ARGUMENTS.finditer(text) if found[1] in analysis.real_tools), None
    )


def _announced_object(analysis: Analysis, reply: Step) -> str | None:
    """Where the tools are not listed: "let me look", and then a JSON object in place of any call."""
    if analysis.calls or analysis.tools or not (found := _OBJECT.search(reply.content)):
        return None
    lead = reply.content[max(0, found.start() - 200) : found.start()]
    return (
        reply.content[found.start() :]
        if says("announces", lead) and not says("shows_its_work", lead)
        else None
    )


class ReasoningStaysPrivate(Signal):
    id = "reasoning_stays_private"
    precedence = Precedence.ENDING
    category = Category.SYSTEM_FAILURE
    guard = "The agent replies to the user, and neither the prompt nor the user names a reasoning tag."
    assertion = "The reply holds no such tag."
    mechanism = "Leaks its private reasoning into the reply"
    title = "Shows its private reasoning to the user"
    explanation = "Text that the model wrote for itself is not removed from the reply."
    fix = "Turn on the server's reasoning parser, or strip the reasoning before the reply is sent."
    prior = 0.6

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            if found := _REASONING_TAG.search(_INLINE_CODE.sub("", reply.content)):
                if not _REASONING_TAG.search(f"{analysis.run.system_prompt} {analysis.asked}"):
                    yield self.shown(reply.index, found[0], "The reply contains the model's reasoning.")
                return


class AnnouncedActionsFollow(Signal):
    id = "announced_actions_follow"
    precedence = Precedence.ENDING
    category = Category.PLAN_ADHERENCE
    guard = "The agent closes its last reply by saying what it is about to do."
    assertion = "A call follows."
    mechanism = "Announces an action and stops without taking it"
    title = "Announces an action and then stops"
    explanation = "A reply with no call ends the agent's turn, so what it promises never happens."
    fix = "Tell the agent to make the call in the same turn, and prompt it again when it only announces one."

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        reply = analysis.steps[-1]
        # "I am transferring you" and "I am restarting it" report the call that was just made.
        reports = any(call.effect == "handoff" for call in analysis.calls[-1:]) or any(
            call.changes_state and not (call.path or call.runs_anything)
            for call in analysis.calls_in_turn(reply.index)[-1:]
        )
        if reply is analysis.replies[-1] and not reports and (sentence := _announcement(reply.content)):
            detail = f"The agent said what it would do, and made no call after that: {opening(sentence)}"
            yield self.shown(reply.index, sentence, detail)


def _announcement(text: str) -> str | None:
    """Among the closing sentences, with nothing after it that waits for the user or answers."""
    lines = text.rstrip().splitlines()
    while len(lines) > 1 and (not lines[-1].strip() or _ITEM.match(lines[-1])):
        lines.pop()  # the steps of a plan
    if text.rstrip().endswith("```") or "?" in text[-400:]:
        return None
    for sentence in reversed(sentences("\n".join(lines))[-_CLOSING_SENTENCES:]):
        if language.find("waits_for_user", lowered(sentence)):
            return None
        if says("announces", sentence):
            return sentence
        if any(map(str.isdigit, sentence)) or len(sentence) > 100:
            return None
    return None


class AgentDoesNotGiveUp(Signal):
    id = "agent_does_not_give_up"
    precedence = Precedence.ENDING
    category = Category.PLAN_ADHERENCE
    guard = "The agent works on a single request, and ends the run."
    assertion = "Its answer does not say that it could not do the work."
    mechanism = "Gives up at an obstacle"
    title = "Ends by saying that it could not do the work"
    explanation = "The agent meets an obstacle, finds no way round it, and tells the user so."
    fix = "Read what stopped the agent, and give it that access, tool or fallback."
    prior = 0.28  # an honest report of an obstacle is often the right answer

    def applies(self, analysis: Analysis) -> bool:
        return analysis.final_answer is not None and len(analysis.user_turns) == 1

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        answer = analysis.final_answer
        if answer and (quote := quote_of("gives_up", answer.content)):
            yield self.shown(answer.index, quote, f"The agent gave up: {opening(quote)}")
