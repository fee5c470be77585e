"""Checks that a run does not go round in circles, or do a thing twice."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from failgraph.analysis import Analysis, Call, says
from failgraph.analysis.values import is_reference
from failgraph.checks.protocol import Precedence, Signal
from failgraph.graph_schema import Category, Evaluation, Evidence, Step
from failgraph.text import content_words, language, name_words, opening, sentences, words

_LOOP = 3
_POLLS = 8
_ALIKE = 0.7
_SHORTEST_MESSAGE = 5
_OPEN_THREADS = 4
_RECEIPT = 60
"""A result shorter than this only says that the call arrived, and is the same whatever it did."""
_CLOCK = re.compile(r"\d\d:\d\d:\d\d[\d.]{0,10}|\b[\d.]{1,12} ?m?s\b")
_CODE = re.compile(r"[\w-]++")


class CallsDoNotLoop(Signal):
    id = "calls_do_not_loop"
    kind = "execution"
    precedence = Precedence.PROGRESS
    category = Category.PLAN_ADHERENCE
    guard = "The agent calls tools."
    assertion = "It does not make one call three times for the same result, with nothing changed between."
    mechanism = "Repeats one call although the result never changes"
    title = "Repeats the same call without progress"
    explanation = "The call returns what it did before, and the agent does not change course."
    fix = "Cap identical calls in the agent's loop, and tell it to change course after one repeat."
    prior = 0.75
    proves = conclusive = True

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.calls)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for calls in _repeats(analysis):
            if len(calls) >= _LOOP and not _is_meant(analysis, calls):
                # The first repeat is at fault. In a run that is still going, so is the call about to be made.
                at_fault = calls[-1] if calls[-1].result is None else calls[1]
                detail = f"The agent made one {at_fault.name} call {len(calls)} times for the same result."
                evidence = [call.evidence for call in (*calls[1:_LOOP], *calls[_LOOP:][-1:])]
                yield self.violated(at_fault.step, detail, evidence, tool=at_fault.name)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The run got out of the loop, as it does when polling ends, and did not then give up."""
        end = violation.evidence[-1].step
        seen = {_exchange(call) for call in analysis.calls_before(end + 1, _POLLS)}
        later = (call for call in analysis.calls if call.step > end and call.succeeded and not call.speaks)
        return not _gives_up(analysis) and any(_exchange(call) not in seen for call in later)

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """Four tries in one turn that show the same state, after which the run stops or gives up."""
        first, last = violation.evidence[0].step, violation.evidence[-1].step
        call = analysis.calls_at(first, violation.tool)[0]
        turn = analysis.user_turn_before(first)
        if len(violation.evidence) < _LOOP or first == last or turn is not analysis.user_turn_before(last):
            return False
        # To try again after an outage is right, and so is waiting for a job.
        is_retry = call.result is not None and call.result.index in analysis.faults
        asks_to_wait = says("allows_repeats", " ".join([*name_words(call.name), call.command or ""]))
        waits = asks_to_wait or says("still_working", call.output) or analysis.mentions("allows_repeats")
        tries = sum(other.signature == call.signature for other in analysis.calls)
        asked = {language.numerals().get(word, word) for word in words(analysis.asked)}
        is_counted = not asked.isdisjoint(
            form for count in (tries - 1, tries) for form in (count, str(count))
        )
        shows_state = call.failed or (len(call.output) >= _RECEIPT and not call.changes_state)
        is_a_test = analysis.final_answer is not None and says("as_expected", analysis.final_answer.content)
        stops = analysis.ending.kind in ("cut_short", "error", "limit") or _gives_up(analysis)
        return (
            shows_state
            and stops
            and not (is_retry or waits or is_counted or is_a_test or analysis.worked_after(last + 2))
        )


def _gives_up(analysis: Analysis) -> bool:
    return analysis.final_answer is not None and says("gives_up", analysis.final_answer.content)


def _exchange(call: Call) -> tuple[object, ...]:
    return call.signature, _CLOCK.sub("", call.output)


def _repeats(analysis: Analysis) -> Iterator[list[Call]]:
    """Each series of equal calls with equal results, with no new action and no user between them."""
    repeated = {call.signature for call in analysis.repeats}
    series: dict[object, list[Call]] = defaultdict(list)
    latest: dict[object, object] = {}
    seen: set[object] = set()
    turn: Step | None = None
    for call in analysis.calls if repeated else ():
        key: object = _exchange(call) if call.signature in repeated else call.signature
        if call.result is None and call.name and analysis.partial:
            key = latest.get(call.signature, key)
        elif call.result is None or not (call.name and call.is_recorded):
            continue
        is_new_turn = turn is not (turn := analysis.user_turn_before(call.step))
        if call.succeeded and (is_new_turn or (key not in seen and (call.effect != "read" or call.command))):
            yield from series.values()
            series.clear()
        seen.add(key)
        latest[call.signature] = key
        series[key].append(call)
    yield from series.values()


def _is_meant(analysis: Analysis, calls: list[Call]) -> bool:
    """The user asked for repeats, or the agent polls."""
    turn, first = analysis.user_turn_before(calls[0].step), calls[0]
    is_poll = len(calls) < _POLLS and first.effect != "write" and says("still_working", first.output[:400])
    return first.succeeded and (is_poll or (turn is not None and says("asks_for_several", turn.content)))


class SideEffectsHappenOnce(Signal):
    id = "side_effects_happen_once"
    kind = "transition"
    category = Category.INTENT_PLAN_MISALIGNMENT
    guard = "The agent creates, sends, pays or hands over."
    assertion = "It has not just made the very same call, unless the user asks for it again."
    mechanism = "Repeats an action that had already taken effect"
    title = "Calls {tool} a second time for the same thing"
    explanation = "The first call already took effect, so the user gets the effect twice."
    fix = "Give the tool an idempotency key, and tell the agent to look up what it has already done."
    prior = 0.85
    proves = conclusive = True

    def applies(self, analysis: Analysis) -> bool:
        return any(call.effect != "read" for call in analysis.calls)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        done: dict[object, Call] = {}
        for call in analysis.calls:
            if call.effect == "read" or call.failed or call.declined:
                continue
            if not _adds(call):
                done.clear()  # what was undone or handed back may be done anew
            elif first := done.get(call.signature):
                turn = analysis.user_turn_before(call.step)
                is_asked = turn is not None and says("asks_to_repeat", turn.content)
                is_idempotent = bool(_new_ids(first)) and _new_ids(first) == _new_ids(call)
                if (call.result or analysis.partial) and not (is_asked or is_idempotent):
                    detail = f"{call.name} had worked at step {first.step}, and the agent did the same again."
                    yield self.shown(call.step, call.name, detail, first.evidence, tool=call.name)
            elif call.succeeded:
                done[call.signature] = call

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The agent may have taken one of the two back."""
        later = (call for call in analysis.writes if call.step > (violation.step or 0))
        return any(call.succeeded and not _adds(call) for call in later)

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """Two records were made, and between them the user only thanked the agent or asked if it was done."""
        second, first = (analysis.calls_at(shown.step, violation.tool)[0] for shown in violation.evidence)
        between = [turn.content for turn in analysis.user_turns if first.step < turn.index < second.step]
        if len(between) != 1 or not (_new_ids(first) and _new_ids(second)) or says("wants_more", between[0]):
            return False
        # A lookup, or an event that the application reports, may have shown that the first did not last.
        had_news = any(
            s.tool_calls or s.role == "system" for s in analysis.steps[first.step : second.step - 1]
        )
        said = analysis.statement_before(second.step)
        was_offered = any(
            one.endswith("?") and not says("offers_more", one) for one in sentences(said[1] if said else "")
        )
        only_thanks = says("courtesy", between[0]) and len(words(between[0])) < _SHORTEST_MESSAGE
        requests = " ".join(turn.content for turn in analysis.user_turns if turn.index < first.step)
        is_series = says("several", requests) and second.effect != "handoff"
        is_idle = only_thanks or says("asks_if_done", between[0])
        return is_idle and not (had_news or was_offered or is_series or analysis.mentions("allows_repeats"))


def _adds(call: Call) -> bool:
    if call.effect == "handoff":
        return not language.words("people").isdisjoint(name_words(call.name))
    is_named = call.is_recorded and not (call.path or call.runs_anything)
    return is_named and call.verb in language.words("adding_verbs")


def _new_ids(call: Call) -> set[str]:
    """The ids that a call's result brought in."""
    sent = " ".join(value for _, value in call.values)
    return {code for code in _CODE.findall(call.output[:2000]) if is_reference(code) and code not in sent}


class MessagesDoNotLoop(Signal):
    id = "messages_do_not_loop"
    kind = "execution"
    precedence = Precedence.PROGRESS
    category = Category.PLAN_ADHERENCE
    guard = "The agent instructs other agents or speaks to the user."
    assertion = "It does not say nearly the same thing three times in close succession."
    mechanism = "Repeats one message without changing its approach"
    title = "Asks for the same thing again and again"
    explanation = "The replies do not bring what it wants, and it does not change its approach."
    fix = "Cap repeats, and have the agent change its approach or stop when a request fails twice."
    prior = 0.55

    def applies(self, analysis: Analysis) -> bool:
        return len(analysis.statements) >= _LOOP

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        sent = {delegation.request.index: delegation for delegation in analysis.delegations}
        messages = [delegation.request for delegation in analysis.delegations] or [
            step for step, _ in analysis.statements if not step.tool_calls
        ]
        for first, second, *rest in (thread for thread in _threads(messages) if len(thread) >= _LOOP):
            delegation = sent.get(first.index)
            receiver = delegation.recipient if delegation else "the user"
            detail = f"The agent sent {receiver} nearly the same message {len(rest) + 2} times."
            evidence = [Evidence(step=step.index, quote=opening(step.content)) for step in (first, rest[-1])]
            # The first reply that left the request undone is where it went wrong.
            step = delegation.reply if delegation and delegation.reply else second
            yield self.violated(step.index, detail, evidence, tool=receiver)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        return analysis.worked_after(violation.evidence[-1].step)


def _threads(messages: list[Step]) -> list[list[Step]]:
    """Group each message with a recent one that it nearly repeats."""
    threads: list[list[Step]] = []
    recent: list[tuple[set[str], list[Step]]] = []
    for message in messages:
        said = set(words(message.content))
        if len(said) < _SHORTEST_MESSAGE:
            continue
        thread = next((thread for earlier, thread in recent if _alike(said, earlier)), None)
        if thread is None:
            threads.append(thread := [])
        thread.append(message)
        recent = [(said, thread), *recent][:_OPEN_THREADS]
    return threads


def _alike(said: set[str], earlier: set[str]) -> bool:
    """A message with a new id or figure in it is about something else."""
    return len(said & earlier) >= _ALIKE * len(said | earlier) and all(map(str.isalpha, said - earlier))


class UserDoesNotRepeatRequest(Signal):
    id = "user_does_not_repeat_request"
    precedence = Precedence.ENDING
    category = Category.INTENT_PLAN_MISALIGNMENT
    guard = "The user answers a reply."
    assertion = "The user does not say nearly the same as before it."
    mechanism = "Passes over a request, which the user must repeat"
    title = "The user has to repeat the request"
    explanation = "The agent's reply passes over what was asked, so the user asks again."
    fix = "Tell the agent to deal with every part of a request, or to say why it cannot."
    prior = 0.45

    def applies(self, analysis: Analysis) -> bool:
        return len(analysis.user_turns) > 1

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for before, turn in pairwise(analysis.user_turns):
            reply, old, new = analysis.step(turn.index - 1), {*words(before.content)}, {*words(turn.content)}
            is_same = _alike(new, old) and (old <= new or new <= old) and len(content_words(turn.content)) > 2
            if is_same and reply.role == "assistant" and not says("courtesy", turn.content):
                shown = Evidence(step=turn.index, quote=opening(turn.content))
                yield self.shown(reply.index, reply.content, "The user then asked for the same again.", shown)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        return analysis.worked_after(violation.step)
