"""Signals that a run or a reply did not come to a proper end."""

import re
from collections.abc import Iterator

from failgraph.analysis import (
    Analysis,
    Call,
    Check,
    Precedence,
    Signal,
    content_words,
    lowered,
    opening,
    quote_of,
    says,
    sentences,
    speaker,
    stem,
    words_of,
)
from failgraph.analysis.endings import OUT_OF_TOKENS
from failgraph.graph_schema import Category, Evaluation, Evidence, Step, name_words
from failgraph.text import language

_NOTHING = re.compile(
    r"[\s.…\"'`{}\[\]\u200b]*+(?:null|none|undefined|\(?no (?:content|response)\)?)?\s*", re.IGNORECASE
)
_ITEM = re.compile(r"\s*(?:[-*•]|\d{1,3}[.)]|#{1,6}|>|\|)")
_FINISHED = ("stop", "end_turn", "stop_sequence", "completed")
_NAME_OR_FIGURE = re.compile(r"\d[\d.,:]*\d|\d|(?<=[a-z,:] )[A-Z]\w+")
_CLOSING_SENTENCES = 3


class RunIsNotCutShort(Check):
    id = "run_is_not_cut_short"
    kind = "execution"
    precedence = Precedence.ENDING
    category = Category.SYSTEM_FAILURE
    guard = "The run has ended."
    assertion = "No call, result, reply or go-ahead is left waiting."
    title = "The run stops {subject}"
    explanation = "No error says why. A time limit, a killed process or a trace saved early would do this."
    fix = "Look for a turn, token or time limit in the harness, and let the agent finish its work."
    prior = 0.7

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        if analysis.partial or not analysis.steps:
            return
        loose = analysis.loose_end
        # An empty or cut-off reply has a signal of its own.
        if loose is None or (
            loose.step in analysis.replies[-1:] and (loose.certain or not loose.step.content.strip())
        ):
            yield self.passed()
            return
        step = loose.step
        quote = step.tool_calls[0].name if step.tool_calls else opening(step.content)
        evidence = [Evidence(step=step.index, quote=quote)]
        yield self.violated(step.index, f"The run stops {loose.when}.", evidence, subject=loose.when)


class _ReplySignal(Signal):
    precedence = Precedence.ENDING

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The conversation went on to a later reply."""
        return analysis.replies[-1].index > (violation.step or 0)


class AnswerIsNotEmpty(_ReplySignal):
    id = "answer_is_not_empty"
    category = Category.SYSTEM_FAILURE
    guard = "The agent gives the turn back to the user."
    assertion = "It has said something."
    title = "Ends with an empty answer"
    explanation = "The model returns neither text nor a call, and the run takes that for its reply."
    fix = "Retry when the model returns no text, and tell it to answer after its last tool call."
    prior = 0.9
    conclusive = True

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.replies or analysis.calls)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            if (
                _NOTHING.fullmatch(reply.content)
                and reply.content.strip().lower() not in ("none", "none.", "[]")
                and not _has_answered(analysis, reply)
            ):
                yield self.shown(reply.index, reply.content, "The agent's reply is empty.")
        for call in analysis.calls[-1:]:
            if call.closes and call.values and not any(value.strip() for _, value in call.values):
                yield self.shown(call.step, call.name, f"The agent called {call.name} with an empty answer.")

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        return any(
            reply.index > (violation.step or 0) and reply.content.strip() for reply in analysis.replies[-1:]
        )


def _has_answered(analysis: Analysis, reply: Step) -> bool:
    """Just before, or through a tool that speaks to the user or ends the run."""
    before = analysis.step(reply.index - 1) if reply.index > 1 else reply
    if before.role == "assistant" and before.content.strip() and not before.tool_calls:
        return True
    last = analysis.calls_in_turn(reply.index)[-1:]
    if not last and before.role == "user" and _is_only_thanks(before):
        return True
    speaks = language.words("replying_tools")
    return any(
        call.succeeded
        and (
            call.closes
            or call.effect == "handoff"
            or (call.effect != "read" and speaks.intersection(name_words(call.name)))
        )
        for call in last
    )


def _is_only_thanks(turn: Step) -> bool:
    return len(turn.content.split()) < 8 and "?" not in turn.content and says("courtesy", turn.content)


class AnswerIsNotCutOff(_ReplySignal):
    id = "answer_is_not_cut_off"
    category = Category.SYSTEM_FAILURE
    guard = "The agent replies."
    assertion = (
        "The reply does not stop at the token limit, or inside a sentence, a table row or a block of code."
    )
    title = "The answer is cut off"
    explanation = "The reply breaks off before its end, as it does at a limit on output tokens."
    fix = "Raise the output token limit, and continue or retry when the model stops for length."

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            reason, text = (reply.finish_reason or "").lower(), reply.content.strip()
            if text and (reason in OUT_OF_TOKENS or _breaks_off(text, said_finished=reason in _FINISHED)):
                where = "at the token limit" if reason in OUT_OF_TOKENS else "in the middle"
                yield self.shown(
                    reply.index, text.splitlines()[-1][-120:], f"The agent's reply stops {where}."
                )

    def is_conclusive(self, analysis: Analysis, violation: Evaluation) -> bool:
        return (analysis.step(violation.step or 0).finish_reason or "").lower() in OUT_OF_TOKENS


def _breaks_off(text: str, *, said_finished: bool) -> bool:
    if len(re.findall(r"^ *```", text, re.MULTILINE)) % 2 and not text.endswith("```"):
        return True
    if text.startswith(("{", '["', "[{")):
        return not text.endswith(("}", "]")) and text.count("{") + text.count("[") > text.count(
            "}"
        ) + text.count("]")
    *above, last = [line.rstrip() for line in text.splitlines() if line.strip()]
    words = last.split()
    if last.startswith("|"):
        return bool(above) and above[-1].endswith("|") and last.count("|") < above[-1].count("|")
    is_heading = last.startswith("##") and any(line.startswith(f"{words[0]} ") for line in above)
    leads_in = last.endswith(":") and says("shows_its_work", last) and not says("instructs", last)
    if not said_finished and (leads_in or (is_heading and not any(map(str.isdigit, last)))):
        return True
    if len(text.split()) < 8 or not (last[-1].isalnum() or last[-1] in ",(-"):
        return bool(above) and bool(re.fullmatch(r"\d{1,2}\.", last)) and bool(_ITEM.match(above[-1]))
    if (last[-1] in ",(" or words[-1] in language.words("joining")) and (
        len(words) > 2 or bool(_ITEM.match(last))
    ):
        return True
    hangs = words[-1] in language.words("prepositions") and len(words) > 6
    return not said_finished and (
        hangs
        or last.count("(") > last.count(")")
        or last.count("**") % 2 == 1
        or last.count("`") == 1
        or _lacks_full_stop(above, last)
    )


def _lacks_full_stop(above: list[str], last: str) -> bool:
    """Whether a writer who ends sentences with a stop has left the last one open."""
    tail = sentences(last)[-1] if sentences(last) else ""
    words = tail.split()
    if not words or not words[-1].replace("'", "").isalnum() or len(" ".join([*above, last]).split()) < 12:
        return False
    is_prose = (
        sum(word in language.words("common") or word in language.words("joining") for word in words_of(tail))
        > 0
    )
    if tail != last.strip() and len(sentences(_ITEM.sub("", last, count=1))) > 1:
        return is_prose and ":" not in tail
    alike = [
        line
        for line in above
        if bool(_ITEM.match(line)) == bool(_ITEM.match(last)) and not line.endswith(":")
    ]
    closed = alike and all(line.rstrip("*\"')")[-1:] in ".!?" for line in alike[-3:])
    return bool(closed) and (bool(_ITEM.match(last)) or (is_prose and len(words) > 3 and ":" not in tail))


class AnnouncedActionsFollow(Signal):
    id = "announced_actions_follow"
    precedence = Precedence.ENDING
    category = Category.PLAN_ADHERENCE
    guard = "The agent closes a reply by saying what it is about to do."
    assertion = "A call follows."
    title = "Announces an action and then stops"
    explanation = "A reply with no call ends the agent's turn, so what it promises never happens."
    fix = "Tell the agent to make the call in the same turn, and prompt it again when it only announces one."
    prior = 0.8

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        last_call = analysis.calls[-1] if analysis.calls else None
        if last_call and last_call.effect == "handoff" and not analysis.delegations:
            return  # "I am transferring you" then reports the call
        for reply in analysis.checked_replies:
            sentence = (
                _announcement(reply, reply is analysis.steps[-1])
                if last_call is None or last_call.step < reply.index
                else None
            )
            if sentence and analysis.is_draft(reply) and says("concerns_the_user", sentence):
                continue
            if sentence and not (last_call and _describes(analysis, reply, sentence, last_call)):
                detail = f"The agent said what it would do, and made no call after that: {opening(sentence)}"
                yield self.shown(reply.index, sentence, detail)
                return


def _describes(analysis: Analysis, reply: Step, sentence: str, call: Call) -> bool:
    """Whether "I am restarting it" tells of the call just made, and promises no other."""
    if call.effect == "read" or not call.succeeded or call.path or call.runs_anything:
        return False
    if any(claim.quote == sentence for claim in analysis.claims_at(reply.index, "action")):
        return True
    is_under_way = says("still_working", call.output[:300]) or (
        call.effect == "write" and not says("promises", sentence)
    )
    return is_under_way or (
        call.verb is not None
        and stem(call.verb) in map(stem, words_of(sentence))
        and not says("promises", sentence)
    )


def _announcement(reply: Step, is_last: bool) -> str | None:
    """Among the closing sentences, with nothing after it that waits for the user."""
    lines = reply.content.rstrip().splitlines()
    while len(lines) > 1 and (not lines[-1].strip() or _ITEM.match(lines[-1])) and "?" not in lines[-1]:
        lines.pop()  # the steps of a plan
    closing = sentences("\n".join(lines))[-_CLOSING_SENTENCES:]
    if reply.content.rstrip().endswith("```") or "?" in reply.content[-400:]:
        return None
    for position, sentence in enumerate(reversed(closing)):
        text = lowered(sentence)
        found = language.find("announces", text)
        waits = language.find("waits_for_user", text)
        is_own_plan = language.find("at_once", text) or (
            is_last and not language.find("concerns_the_user", text)
        )
        if found and not (waits and (waits.start() < found.start() or not is_own_plan)):
            return sentence
        if waits and not language.find("will_report", text):
            return None
        if (
            position == 0
            and not language.find("will_report", text)
            and (any(map(str.isdigit, text)) or len(text) > 100)
        ):
            return None  # it went on to answer
    return None


class DelegatesAnswersAreRelayed(Signal):
    id = "delegates_answers_are_relayed"
    kind = "routing"
    precedence = Precedence.ENDING
    category = Category.PLAN_ADHERENCE
    guard = "One agent found the answer, and another has the last word."
    assertion = "The last word carries that answer."
    title = "Leaves the answer of {tool} out of the reply"
    explanation = "One agent finds the answer, and the one with the last word does not pass it on."
    fix = "Tell the supervisor that the user sees only its message, or forward the delegate's reply."
    prior = 0.8

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        answer = analysis.final_answer
        turn = analysis.user_turn_before(answer.index) if answer else None
        reports = _reports(analysis, turn, answer) if answer and turn else []
        if (
            not (answer and turn and reports)
            or says("reports_failure", answer.content)
            or says("answer_marker", answer.content)
        ):
            return
        asked, said = set(words_of(turn.content)), set(words_of(answer.content))
        report = max(reports[-2:], key=lambda step: len(step.content))
        details = {
            word
            for step in reports
            for found in _NAME_OR_FIGURE.findall(step.content)
            for word in words_of(found)
        } - asked
        news = set(content_words(report.content)) - asked
        wants_answer = "?" in turn.content or says("asks_question", turn.content)
        details |= {word.lower() for word in re.findall(r"\b[A-Z][a-z]+", report.content)} & news & said
        details |= {word for word in words_of(report.content) if not word.isalpha()} & said - asked
        is_bare = (
            not details & said
            and len(news & said) <= 0.2 * len(news)
            and not any(map(str.isdigit, said - asked))
        )
        is_unrelated = set(content_words(answer.content)).isdisjoint(
            content_words(f"{report.content} {turn.content}")
        )
        points_away = says("refers_elsewhere", answer.content) or (is_unrelated and not analysis.writes)
        if is_bare and len(details) + len(news) > 1 and (wants_answer + points_away + bool(details) > 1):
            name = analysis.source_of(report)
            detail = f"{name} gave the answer, and the reply to the user has none of it."
            shown = Evidence(step=report.index, quote=opening(report.content))
            yield self.shown(answer.index, answer.content, detail, shown, tool=name)


def _reports(analysis: Analysis, turn: Step, answer: Step) -> list[Step]:
    """What other agents told the one that answers in this turn, as speakers or as tools."""
    as_tools = {
        call.result.index
        for call in analysis.calls_in_turn(answer.index)
        if call.result and _asks_an_agent(call)
    }
    steps = analysis.steps[turn.index : answer.index - 1]
    spoken = [step for step in steps if step.role == "assistant" and step.agent]
    leads = bool(spoken) and speaker(spoken[0]) == speaker(answer)
    leads |= says("a_lead", " ".join(name_words(speaker(answer) or "")))
    others = [step for step in spoken if leads and step.content and speaker(step) != speaker(answer)]
    return sorted([*others, *(step for step in steps if step.index in as_tools)], key=lambda step: step.index)


def _asks_an_agent(call: Call) -> bool:
    words = name_words(call.name)
    if not call.succeeded or len(call.output) <= 20 or not language.words("people").isdisjoint(words):
        return False
    if call.effect == "handoff":
        return len(call.output) > 50 and bool(call.values) and not says("still_working", call.output[:200])
    return call.effect == "other" and not language.words("agents_as_tools").isdisjoint(words)


class AgentDoesNotGiveUp(Signal):
    id = "agent_does_not_give_up"
    precedence = Precedence.ENDING
    category = Category.PLAN_ADHERENCE
    guard = "The agent works on a single request, and ends the run."
    assertion = "Its answer does not say that it could not do the work."
    title = "Ends by saying that it could not do the work"
    explanation = "The agent meets an obstacle, finds no way round it, and tells the user so."
    fix = "Read what stopped the agent, and give it that access, tool or fallback."
    # An honest report of an obstacle is often the right answer, so this only raises the odds.
    prior = 0.28
    fatal = False

    def applies(self, analysis: Analysis) -> bool:
        return analysis.final_answer is not None and len(analysis.user_turns) == 1

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        answer = analysis.final_answer
        if answer and (quote := quote_of("gives_up", answer.content)):
            yield self.shown(answer.index, quote, f"The agent gave up: {opening(quote)}")
