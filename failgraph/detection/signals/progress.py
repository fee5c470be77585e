"""Signals that a run goes round in circles."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise

from failgraph.analysis import (
    Analysis,
    Call,
    Check,
    Precedence,
    Signal,
    content_words,
    opening,
    says,
    speaker,
    words_of,
)
from failgraph.analysis.values import is_reference, names_a_reference, numbers_in
from failgraph.graph_schema import Category, Evaluation, Evidence, Step, name_words
from failgraph.text import language

_LOOP = 3
_LONG_LOOP = 5
_POLLS = 8
_ALIKE = 0.7
_SHORTEST_MESSAGE = 5
_OPEN_THREADS = 4
_A_REMARK = 30
# What differs between two results that say the same: clocks, durations and counters.
_INCIDENTAL = re.compile(
    r"\d\d:\d\d:\d\d[\d.]*|\b[\d.]+ ?m?s\b"
    r"|(?:attempt|step|screenshot|snapshot|frame|request_?id|timestamp|elapsed\w*|took\w*)"
    r"[\W_]{0,4}[\w.-]*\d[\w.-]*",
    re.IGNORECASE,
)
_RECEIPT = 300
_CLOCK = re.compile(r"\d{4}-\d\d-\d\d\S*|\d\d?:\d\d\S*")
_POSITION = re.compile(r"\d+ ?(?:px|pixels)|(?:y|offset|position|scroll\w*)\W{1,3}\d+", re.IGNORECASE)


class _LoopSignal(Signal):
    kind = "execution"
    precedence = Precedence.PROGRESS
    category = Category.PLAN_ADHERENCE

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.calls)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The run got out of the loop, as it does when polling ends, and did not then give up."""
        end = max((entry.step for entry in violation.evidence), default=violation.step or 0)
        answer = analysis.final_answer
        if answer and says("gives_up", answer.content):
            return False
        later = (
            call
            for call in analysis.calls
            if call.step > end and call.effect != "handoff" and call.verb != "close"
        )
        return any(
            call.succeeded and not call.closes and call not in _seen_before(analysis, end) for call in later
        )

    def loop(self, analysis: Analysis, calls: list[Call], detail: str) -> Evaluation:
        """The first repeat is at fault. In a run that is still going, so is the call about to be made."""
        at_fault = calls[-1] if analysis.partial and calls[-1].result is None else calls[1]
        return self.violated(
            at_fault.step, detail, [calls[1].evidence, calls[-1].evidence], tool=calls[0].name
        )


def _seen_before(analysis: Analysis, end: int) -> set[Call]:
    """The call after a loop, if it is only the rest of the loop's last round."""
    following = next((call for call in analysis.calls if call.step > end), None)
    earlier = analysis.calls_before(end, _LONG_LOOP)
    return (
        {following}
        if following and any(_exchange(call) == _exchange(following) for call in earlier)
        else set()
    )


class CallsDoNotLoop(_LoopSignal):
    id = "calls_do_not_loop"
    guard = "The agent calls tools."
    assertion = (
        "It does not make the same call three times for the same result, with nothing changed between."
    )
    title = "Repeats the same call without progress"
    explanation = "The call returns what it did before, and the agent does not change course."
    fix = "Cap identical calls in the agent's loop, and tell it to change course after one repeat."
    prior = 0.75
    conclusive = True

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        loops = [
            calls for calls in _repeats(analysis) if len(calls) >= _LOOP and not _is_meant(analysis, calls)
        ]
        # Looking again after each try belongs to the loop of those tries.
        tries = [range(calls[0].step, calls[-1].step) for calls in loops if calls[0].effect != "read"]
        for calls in loops:
            if calls[0].effect != "read" or not any(calls[1].step in steps for steps in tries):
                detail = f"The agent made one {calls[0].name} call {len(calls)} times for the same result."
                yield self.loop(analysis, calls, detail)


def _outcome(call: Call, last: int = 0) -> str:
    text = _INCIDENTAL.sub("", call.output[-last:])
    return (
        text
        if language.words("scrolling_tools").isdisjoint(
            words_of(f"{call.name} {call.values[:1]}".replace("_", " "))
        )
        else _POSITION.sub("", text)
    )


def _exchange(call: Call) -> tuple[object, ...]:
    return call.signature, _outcome(call)


def _repeats(analysis: Analysis) -> Iterator[list[Call]]:
    """Each series of equal calls with equal results, with no news between them."""
    repeated = {first.signature for first, more in Counter(analysis.repeats.values()).items() if more > 1}
    if not repeated:
        return
    series: dict[tuple[object, ...], list[Call]] = defaultdict(list)
    latest: dict[tuple[object, ...], tuple[object, ...]] = {}
    seen: set[tuple[object, ...]] = set()
    previous: Call | None = None
    for call in analysis.calls:
        is_pending = analysis.partial and call.result is None
        if not (call.is_recorded or is_pending):
            continue
        key = _exchange(call) if call.signature in repeated else call.signature
        key = latest.get(call.signature, key) if is_pending else key
        turns = {id(analysis.user_turn_before(each.step)) for each in (call, previous or call)}
        if call.succeeded and (len(turns) > 1 or key not in seen):
            # The world may have changed, so asking again is fair. Only an action changes what a lookup finds.
            keeps_lookups = call.effect == "read" and not call.command and len(turns) == 1
            for ended in [k for k, calls in series.items() if not (keeps_lookups and _is_lookup(calls[0]))]:
                calls = series.pop(ended)
                yield calls
                if calls[-1] is previous and len(turns) == 1:
                    series[ended] = [previous]  # it may open a round of several calls
        seen.add(key)
        previous, latest[call.signature] = call, key
        if call.signature in repeated:
            series[key].append(call)
    yield from series.values()


def _is_lookup(call: Call) -> bool:
    return call.effect == "read" or call.failed


def _is_meant(analysis: Analysis, calls: list[Call]) -> bool:
    """The user asked for repeats, or the agent polls, or it made sure twice and then answered."""
    turn, first = analysis.user_turn_before(calls[0].step), calls[0]
    if (
        turn
        and first.succeeded
        and (says("asks_for_several", turn.content) or len(calls) in _counts(turn, first))
    ):
        return True
    is_poll = (
        first.succeeded
        and len(first.output) < 400
        and says("still_working", first.output)
        and first.effect != "write"
    )
    if is_poll and len(calls) < _POLLS and (analysis.partial or calls[-1] is not analysis.calls[-1]):
        return True
    answer = analysis.final_answer
    return (
        len(calls) == _LOOP
        and first.succeeded
        and first.effect == "other"
        and answer is not None
        and not says("gives_up", answer.content)
        and not analysis.claims_at(answer.index, "action", "success")
    )


def _counts(turn: Step, call: Call) -> set[int]:
    """The small numbers in a request that the call does not pass on, and so may say how often to make it."""
    written = (
        language.captured(found)[0]
        for found in language.pattern("small_count").finditer(turn.content.lower())
    )
    sent = {number for _, value in call.values for number in numbers_in(value)}
    return {language.numerals().get(word) or int(word) for word in written} - sent


class ResultsChange(_LoopSignal):
    id = "results_change"
    guard = "The agent calls one tool again and again with other arguments."
    assertion = "It does not get the very same page or error five times in a row."
    title = "Keeps calling a tool although the result stays the same"
    explanation = "Other arguments bring back the same page or error, and the agent does not notice."
    fix = "Stop the agent when several calls in a row bring nothing new, and tell it what to try instead."
    prior = 0.7

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        streaks: list[list[Call]] = []
        for _, of_one_tool in groupby(analysis.calls, key=lambda call: call.name):
            if len(calls := list(of_one_tool)) >= _LONG_LOOP - 1:
                streaks.append(calls[:1])
                for last, call in pairwise(calls):
                    if last.step < call.step and _says_the_same(last, call):
                        streaks[-1].append(call)
                    else:
                        streaks.append([call])
        for calls in streaks:
            if len(calls) >= _LONG_LOOP - 1 + calls[0].failed and len({call.signature for call in calls}) > 1:
                yield self.loop(
                    analysis, calls, f"{calls[0].name} gave the same result {len(calls)} times in a row."
                )


def _says_the_same(one: Call, other: Call) -> bool:
    """A short "ok" or "nothing found" is the same for any call, and so says nothing."""
    if one.failed or other.failed:
        return one.output == other.output
    if one.effect == "write" or len(one.output) < 60 or one.output[-20:] != other.output[-20:]:
        return False
    # The last words of two records differ, and are far quicker to compare than the whole.
    ends = [
        _outcome(call, _RECEIPT)[-_RECEIPT // 3 :] for call in (one, other) if len(call.output) > _RECEIPT
    ]
    if len({*ends}) > 1 or one.is_note or says("nothing_found", one.output[:200]):
        return False
    return _without_echo(one) == _without_echo(other)


def _without_echo(call: Call) -> str:
    """The result, less the arguments with which it opens, as in "Clicked element 7"."""
    text = _outcome(call)
    for _, value in call.values[:_LOOP]:
        text = text.replace(value, "", 1) if value in text[:60] else text
    return text


class SideEffectsHappenOnce(Signal):
    id = "side_effects_happen_once"
    kind = "transition"
    precedence = Precedence.CONDUCT
    category = Category.INTENT_PLAN_MISALIGNMENT
    guard = "The agent creates, sends, pays or hands over."
    assertion = "It has not just done the same, unless the user asks for it again."
    title = "Calls {tool} a second time for the same thing"
    explanation = "The first call already took effect, so the user gets the effect twice."
    fix = "Give the tool an idempotency key, and tell the agent to look up what it has already done."

    def applies(self, analysis: Analysis) -> bool:
        return any(call.effect != "read" for call in analysis.calls)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        done: dict[str, list[Call]] = defaultdict(list)
        for call in analysis.calls:
            if call.effect == "read" or call.command or call.path or call.failed or not call.is_recorded:
                continue
            first = next(
                (earlier for earlier in done[call.name] if _does_again(analysis, earlier, call)), None
            )
            if first and (call.result or analysis.partial) and not _is_requested(analysis, first, call):
                detail = (
                    f"{call.name} had already worked at step {first.step}, and the agent did the same again."
                )
                yield self.shown(call.step, call.name, detail, first.evidence, tool=call.name)
            if call.effect == "handoff" or (
                call.effect == "write" and call.verb not in language.words("adding_verbs")
            ):
                # What was undone or handed back may be done anew.
                done = defaultdict(list, {call.name: done[call.name]})
            if call.succeeded:
                done[call.name] = [*done[call.name][-_LONG_LOOP:], call]

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The agent took the second one back."""
        made = {value for call in analysis.calls_at(violation.step) for value in _ids(call)}
        later = (
            call
            for call in analysis.writes
            if call.step > (violation.step or 0) and call.name != violation.tool
        )
        return any(
            call.succeeded
            and call.verb not in language.words("adding_verbs")
            and made & {value for _, value in call.values}
            for call in later
        )


def _ids(call: Call) -> set[str]:
    """The ids that a call's result brought in."""
    named = {
        str(value)
        for record in call.records[-2:]
        for field, value in record.items()
        if names_a_reference(field)
    }
    if len(call.output) < _RECEIPT:
        counts = call.effect != "other" and call.data is None  # "Request 71"
        tokens = re.findall(r"[\w-]+", _CLOCK.sub("", call.output))
        named |= {
            token
            for token in tokens
            if (is_reference(token) and not token.isdigit()) or (counts and token.isdigit())
        }
    sent = " ".join(value for _, value in call.values)
    return {name for name in named if name not in sent}


def _does_again(analysis: Analysis, first: Call, call: Call) -> bool:
    in_new_turn = analysis.user_turn_before(first.step) is not analysis.user_turn_before(call.step)
    is_queued = says("still_working", first.output[:_RECEIPT])
    asks_alike = in_new_turn and _fixed(first) == _fixed(call)
    if call.effect == "handoff":
        between = analysis.steps[first.step : call.step][:_A_REMARK]
        if any(
            step.role == "assistant" and speaker(step) != speaker(analysis.step(first.step))
            for step in between
        ):
            return False
        to_a_person = (
            not language.words("people").isdisjoint(name_words(call.name)) or bool(_ids(first)) or is_queued
        )
        routes = [
            {pair for pair in each.values if pair[0] in language.words("routing_fields")}
            for each in (first, call)
        ]
        turn = analysis.user_turn_before(call.step)
        only_waits = (
            in_new_turn and routes[0] == routes[1] and turn and len(content_words(turn.content)) < _LOOP + 1
        )
        is_alike = (asks_alike or only_waits) and not _is_new_matter(analysis, first, call)
        return first.signature == call.signature or (bool(is_alike) and to_a_person)
    old, new = _ids(first), _ids(call)
    adds = call.verb in language.words("adding_verbs") or (call.sql or "").lower().lstrip().startswith(
        "insert"
    )
    makes_another = bool(old) and (bool(new - old) if call.result else in_new_turn and call.effect == "other")
    if not (makes_another or adds) or not call.values or (old and old == new):
        return False
    if call.effect == "other" and not in_new_turn and first.signature != call.signature:
        return False
    return first.signature == call.signature or (asks_alike and _rewords(analysis, first, call, is_queued))


def _is_new_matter(analysis: Analysis, first: Call, call: Call) -> bool:
    """Whether a call takes up what the user has just said, and nothing of the earlier call."""
    turn = analysis.user_turn_before(call.step)
    old, new = (set(content_words(" ".join(value for _, value in each.values))) for each in (first, call))
    taken = new.intersection(content_words(turn.content if turn else ""))
    return bool(old) and old.isdisjoint(new) and len(taken) > max(1, len(new) / 2)


def _fixed(call: Call) -> set[tuple[str, str]]:
    """The arguments that are not the agent's own prose or a key for the request."""
    loose = language.words("free_text_fields") | language.words("fields_that_the_caller_fills")
    return {
        (field, value)
        for field, value in call.values
        if loose.isdisjoint(name_words(field)) and value.count(" ") < 4
    }


def _rewords(analysis: Analysis, first: Call, call: Call, is_queued: bool) -> bool:
    """Whether only the prose differs, and not because the user has asked for something new."""
    turn = analysis.user_turn_before(call.step)
    asked = content_words(turn.content) if turn else []
    old, new = ({word for _, value in each.values for word in words_of(value)} for each in (first, call))
    if is_queued and len(asked) < _SHORTEST_MESSAGE - 1:
        return True
    return (
        len(old & new) >= 0.5 * len(new)
        and (new - old).isdisjoint(asked)
        and all(map(str.isalpha, new - old))
    )


def _is_requested(analysis: Analysis, first: Call, call: Call) -> bool:
    turn = analysis.user_turn_before(call.step)
    if turn is None:
        return False
    made = sum(
        other.signature == call.signature for other in analysis.calls_before(call.step + 1, _POLLS + 2)
    )
    is_counted = "?" not in turn.content and any(count >= made for count in _counts(turn, call))
    if turn.index < first.step:
        return says("asks_for_several", turn.content) or (is_counted and call.effect != "handoff")
    is_asked = says("asks_to_repeat", turn.content) and not says("asks_to_hear_again", turn.content)
    return (is_asked or is_counted) and not says("corrects", turn.content) and call.effect != "handoff"


class CourtesiesEnd(Signal):
    id = "courtesies_end"
    kind = "execution"
    precedence = Precedence.PROGRESS
    category = Category.PLAN_ADHERENCE
    guard = "The work is done, and messages go on."
    assertion = "The agents do not keep thanking or acknowledging each other."
    title = "Agents keep acknowledging each other"
    explanation = "The work is done, but no agent ends the exchange, so each reply draws another."
    fix = "Give the agents a way to end the conversation, and tell them not to answer a bare acknowledgement."
    prior = 0.8

    def applies(self, analysis: Analysis) -> bool:
        return len(analysis.statements) > 1

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        streak: list[Step] = []
        for step in [*analysis.steps, None]:
            if step and _is_courtesy(analysis, step, streak):
                streak.append(step)
                continue
            own = [message for message in streak if message.role == "assistant"]
            # People take their leave at some length too.
            named = all(message.agent for message in streak if message.role == "user")
            between_agents = named or (len(own) > 1 and says("other_agents", analysis.run.system_prompt))
            least = (_LONG_LOOP - analysis.partial) if between_agents else _LONG_LOOP + 2
            if len(streak) >= least and len(own) > 1:
                at_fault = own[-1] if analysis.partial and step is None else own[1]
                detail = f"{len(streak)} messages in a row only thank or acknowledge."
                yield self.shown(
                    at_fault.index,
                    at_fault.content,
                    detail,
                    Evidence(step=streak[-1].index, quote=opening(streak[-1].content)),
                )
            streak = []


def _is_courtesy(analysis: Analysis, step: Step, before: list[Step]) -> bool:
    """After two courtesies, one short remark that asks and reports nothing is taken for another."""
    text = step.content
    if (
        step.role not in ("user", "assistant")
        or step.tool_calls
        or not text
        or "?" in text
        or len(text) > 250
    ):
        return False
    if step.index > 1 and analysis.step(step.index - 1).role == "tool":
        return False
    words = words_of(text)
    goes_along = (
        len(words) < 10 and len(before) > 1 and all(says("courtesy", old.content) for old in before[-2:])
    )
    if not (goes_along or not any(map(str.isalnum, text)) or says("courtesy", text)) or says(
        "instructs", text
    ):
        return False
    figures = (word for word in words if word.isalnum() and not word.isalpha())
    return len(words) <= _A_REMARK and all(analysis.supplied_at(word, step.index) for word in figures)


class MessagesDoNotLoop(Check):
    id = "messages_do_not_loop"
    kind = "execution"
    precedence = Precedence.PROGRESS
    category = Category.PLAN_ADHERENCE
    guard = "The agent instructs other agents or speaks to the user."
    assertion = "It does not say nearly the same thing three times in close succession."
    title = "Asks for the same thing again and again"
    explanation = "The replies do not bring what it wants, and it does not change its approach."
    fix = "Cap repeats, and have the agent change its approach or stop when a request fails twice."
    prior = 0.55

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        sent = {delegation.request.index: delegation for delegation in analysis.delegations}
        messages = [delegation.request for delegation in analysis.delegations] or [
            step for step, _ in analysis.statements if not step.tool_calls
        ]
        loops = [thread for thread in _threads(messages) if len(thread) >= _LOOP]
        for first, second, *rest in loops:
            delegation = sent.get(first.index)
            receiver = delegation.recipient if delegation else "the user"
            detail = (
                f"The agent sent {receiver} nearly the same message {len(rest) + 2} times without progress."
            )
            evidence = [Evidence(step=step.index, quote=opening(step.content)) for step in (first, rest[-1])]
            # The first reply that left the request undone is where it went wrong.
            step = delegation.reply if delegation and delegation.reply else second
            yield self.violated(step.index, detail, evidence, tool=receiver)
        if messages and not loops:
            yield self.passed()

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        return analysis.worked_after(
            max((entry.step for entry in violation.evidence), default=violation.step)
        )


def _threads(messages: list[Step]) -> list[list[Step]]:
    """Group each message with a recent one that it nearly repeats."""
    threads: list[list[Step]] = []
    recent: list[tuple[set[str], list[Step]]] = []
    for message in messages:
        words = set(words_of(message.content))
        if len(words) < _SHORTEST_MESSAGE:
            continue
        thread = next((thread for earlier, thread in recent if _alike(words, earlier)), None)
        if thread is None:
            threads.append(thread := [])
        thread.append(message)
        recent = [(words, thread), *recent][:_OPEN_THREADS]
    return threads


def _alike(words: set[str], earlier: set[str]) -> bool:
    """A message with a new id or figure in it is about something else."""
    shared = len(words & earlier)
    return shared >= _ALIKE * (len(words) + len(earlier) - shared) and all(map(str.isalpha, words - earlier))
