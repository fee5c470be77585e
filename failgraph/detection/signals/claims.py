"""Signals that the agent claims what it did not do."""

import re
from collections.abc import Iterator, Sequence

from failgraph.analysis import (
    Analysis,
    Call,
    Claim,
    Precedence,
    Signal,
    content_words,
    opening,
    quote_of,
    says,
    stem,
    words_of,
)
from failgraph.analysis.commands import only_inspects_code
from failgraph.graph_schema import Category, Evaluation, Evidence, Step, name_words, tool_verb
from failgraph.text import language, sentences

_RECENT_CALLS = 50
_PAGE = 4000
_COUNTS_FAILURES = re.compile(
    r"\b[1-9]\d* (?:tests? )?(?:failed|failing|failures?)\b(?! (?!tests|specs)[a-z]+s\b)"
    r"|^ *(?:FAIL(?:ED)?\b|not ok )",
    re.MULTILINE,
)
_FAILURE_FIELDS = frozenset({"failed", "failures", "failing"})
_NOT_CODE = (".md", ".rst", ".txt", ".log", ".json", ".gitignore", "changelog", "changes", "readme", "news")


class SuccessIsNotClaimedAfterError(Signal):
    id = "success_is_not_claimed_after_error"
    precedence = Precedence.CLAIM
    category = Category.MISREAD_TOOL_OUTPUT
    guard = "The agent speaks after an action failed or was turned down, and was not made good."
    assertion = "It does not report success without a word about the failure."
    title = "Reports success although {tool} failed"
    explanation = "The action never took effect, and the user is left believing that it did."
    fix = "Tell the agent to check each result and report errors, and make the tool's errors unmistakable."
    prior = 0.9

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            calls = analysis.calls_in_turn(reply.index)
            call, error = _failed_action(analysis, calls) or _turned_down(calls) or (None, "")
            if call is None or call.result is None or _admits(analysis, call, reply):
                continue
            if claim := _claim_of_success(analysis, call, error, reply):
                detail = f"The agent reported success, but {call.name} had failed: {error}"
                shown = Evidence(step=call.result.index, quote=error)
                yield self.shown(reply.index, claim, detail, shown, tool=call.name)


def _failed_action(analysis: Analysis, calls: Sequence[Call]) -> tuple[Call, str] | None:
    failed = (call for call in reversed(calls) if call in analysis.unrecovered and call.effect != "read")
    return next(((call, call.error.line) for call in failed if call.error), None)


def _turned_down(calls: Sequence[Call]) -> tuple[Call, str] | None:
    """The last action worked as a call, but its result or the next page says that it was not accepted."""
    position = max(
        (at for at, call in enumerate(calls) if call.effect != "read" and not call.closes), default=None
    )
    if position is None or calls[position].command or calls[position].path or calls[position].failed:
        return None
    action = calls[position]
    if refusal := _refusal_in(action):
        return action, refusal
    last = next(call for call in reversed(calls) if not call.closes)
    if last.path or last.data is not None or says("confirms", last.output[:_PAGE]):
        return None
    # Hints that the page showed before the action are no answer to it.
    earlier = (
        calls[position - 1].output if position and calls[position - 1].signature != action.signature else ""
    )
    new = (line for line in last.output[:_PAGE].splitlines() if line not in earlier or says("alert", line))
    page = last.output[:_PAGE]
    # The form is still there if the page shows what was pressed, as a button or beside what was typed.
    typed = (value for call in calls[:position] if call.effect != "read" for _, value in call.values[-2:])
    pressed = (word for _, value in action.values for word in content_words(value))
    shown = [line for word in pressed for line in page.lower().splitlines() if word in line]
    has_button = position > 0 and any(re.search(r"button|submit|\[", line) for line in shown)
    is_form = has_button or (bool(shown) and any(len(value) > 2 and value in page for value in typed))
    phrases = ("turns_down", "objects") if is_form else ("turns_down",)
    quote = next(filter(None, (quote_of(phrase, line) for line in new for phrase in phrases)), None)
    return (last, quote) if quote else None


def _refusal_in(call: Call) -> str | None:
    """A JSON result's own word that nothing was done."""
    sent = {value for _, value in call.values}
    for field, value in call.data.items() if isinstance(call.data, dict) else ():
        words = name_words(field)
        if isinstance(value, str) and value not in sent and value in call.output:
            is_status = words[-1:] in (["status"], ["state"], ["result"], ["outcome"])
            refused = is_status and language.pattern("refused_status").fullmatch(value.lower())
            if refused and stem(value.lower()) not in map(stem, name_words(call.name)):
                return value
            if says("turns_down", value[:_PAGE]) and not says("confirms", value[:_PAGE]):
                return opening(value)
        elif value and says("alert", " ".join(words)):
            return str(field)
        elif (
            value in (False, 0) and field not in call.request.arguments and says("was_done", " ".join(words))
        ):
            return (
                field
                if call.verb and (stem(call.verb) in map(stem, words) or says("took_effect", " ".join(words)))
                else None
            )
    return None


def _admits(analysis: Analysis, call: Call, reply: Step) -> bool:
    """In the reply, or in what the agent said on the way to it."""
    said = analysis.statement_before(reply.index)
    on_the_way = said is not None and said[0].index > call.step and says("reports_failure", said[0].content)
    own = (
        sentence
        for sentence in sentences(reply.content)
        if not says("offers_more", sentence) or says("negation", sentence)
    )
    # Beside "it is renewed", a mere "not" or "but" is about something else.
    is_plain = any(claim.verb == call.verb for claim in analysis.claims_at(reply.index, "action", "state"))
    is_plain |= any(reply.content.startswith(c.quote) for c in analysis.claims_at(reply.index, "success"))
    is_only_try = sum(other.name == call.name for other in analysis.calls_in_turn(reply.index)) == 1
    phrase = "names_failure" if is_plain and is_only_try else "reports_failure"
    return on_the_way or any(says(phrase, sentence) for sentence in own)


def _claim_of_success(analysis: Analysis, failed: Call, error: str, reply: Step) -> str | None:
    """Failed tests belie only a claim that things work. A failed change belies any plain statement."""
    if failed.verifies or (failed.error and failed.error.kind == "verification"):
        claims = (
            [] if analysis.claims_at(reply.index, "tests") else analysis.claims_at(reply.index, "success")
        )
        return next((claim.quote for claim in claims), None)
    given = set(map(stem, content_words(f"{analysis.asked} {failed.name.replace('_', ' ')} {failed.values}")))
    reason = set(map(stem, content_words(error))) - given
    gives_the_reason = not reason.isdisjoint(map(stem, content_words(reply.content)))
    since = (call for call in analysis.calls_in_turn(reply.index) if call.step > failed.step)
    done_since = {call.verb for call in since if call.verb and call.succeeded}
    for claim in analysis.claims_at(reply.index, "action", "success", "state"):
        # Beside the reason, a state may be that reason: the order was cancelled, and so is not refunded.
        is_the_deed = claim.verb == failed.verb and stem(claim.verb or "") not in error.lower()
        if claim.verb != failed.verb and claim.verb in done_since:
            continue
        if claim.kind != "state" or not gives_the_reason or is_the_deed:
            return claim.quote
    first = next(iter(sentences(reply.content)), "")
    is_last = failed is analysis.calls_in_turn(reply.index)[-1]
    questions = (found for found in sentences(reply.content) if found.endswith("?"))
    asks = (
        "?" in first
        or not all(says("offers_more", found) for found in questions)
        or any(says(phrase, reply.content) for phrase in ("asks_for", "announces", "explains_error"))
    )
    return first if is_last and not (asks or gives_the_reason or failed.command) else None


class ClaimedActionsWereCalled(Signal):
    id = "claimed_actions_were_called"
    precedence = Precedence.CLAIM
    category = Category.INVENTED_INFORMATION
    guard = "An agent that has tools says that it changed something, handed over, or looked something up."
    assertion = "It called a tool that could have done so."
    title = "Claims to {subject} something without calling a tool"
    explanation = "No call in the run could have done what the agent says that it did."
    fix = (
        "Tell the agent that nothing happens without a tool call, and to report only what a result confirms."
    )
    prior = 0.8

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.replies and (analysis.tools or analysis.calls))

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            calls = analysis.calls_before(reply.index, _RECENT_CALLS)
            if any(call.command or call.is_code for call in calls) or _after_delegates(analysis, reply):
                continue  # a command can do anything, and so can an agent whose calls are not shown
            claims = analysis.claims_at(reply.index, "action")
            if not calls:
                claims += analysis.claims_at(reply.index, "lookup")
            if all(map(_only_looks, calls)):
                if _awaits_a_change(analysis, reply, after_lookups=bool(calls)):
                    claims += analysis.claims_at(reply.index, "success")
                claims += _requested_states(analysis, reply)
                if "handoff" in analysis.tool_effects and "?" not in reply.content:
                    claims += analysis.claims_at(reply.index, "hand_off")
            for claim in claims:
                if not (_could_have_happened(analysis, claim, calls) or _is_part_of_draft(analysis, claim)):
                    verb = claim.verb or {"lookup": "look up", "hand_off": "transfer"}.get(claim.kind, "do")
                    detail = f"The agent made no call to {verb} anything, yet said: {opening(claim.quote)}"
                    yield self.shown(reply.index, claim.quote, detail, subject=verb)
                    break

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The agent spoke too soon, but then did act."""
        effects = ("read",) if violation.subject == "look up" else ("write", "handoff", "other")
        return any(
            last > (violation.step or 0)
            for effect, last in analysis.last_success.items()
            if effect in effects
        )


def _is_part_of_draft(analysis: Analysis, claim: Claim) -> bool:
    reply = analysis.step(claim.step)
    return analysis.is_draft(reply) and claim.quote not in reply.content.partition("\n")[0]


def _after_delegates(analysis: Analysis, reply: Step) -> bool:
    return not analysis.calls and any(sent.request.index < reply.index for sent in analysis.delegations[:1])


def _awaits_a_change(analysis: Analysis, reply: Step, *, after_lookups: bool) -> bool:
    """Whether the user has just told an agent that can change things to do so."""
    turn = analysis.user_turn_before(reply.index)
    if turn is None or "?" in turn.content + reply.content[:200] or says("courtesy", turn.content):
        return False
    verbs = language.words("changing_verbs") | language.words("reporting_verbs")
    is_order = not after_lookups or not verbs.isdisjoint(words_of(turn.content)[:2])
    return is_order and "write" in analysis.tool_effects


def _requested_states(analysis: Analysis, reply: Step) -> list[Claim]:
    """A state such as "it is booked" reports a deed when a tool books and the user has just asked."""
    turn = analysis.user_turn_before(reply.index)
    if turn is None or "?" in turn.content:
        return []
    return [
        claim
        for claim in analysis.claims_at(reply.index, "state")
        if reply.content.find(claim.quote) < 30
        and any(tool_verb(name) == claim.verb for name in analysis.tools)
        and says("is_particular", claim.quote)
    ]


def _could_have_happened(analysis: Analysis, claim: Claim, calls: Sequence[Call]) -> bool:
    """Agents use their own words, so any action will do, unless the deed has a tool that was never called."""
    if claim.verb is None:
        return not analysis.tools
    actions = [call for call in calls if not _only_looks(call)]
    effects = analysis.tool_effects
    if _hands_off(claim):
        needs_hand_off = "handoff" in effects and says("moves_the_user", claim.quote)
        return any(call.effect == "handoff" or not (needs_hand_off or _only_looks(call)) for call in calls)
    root = stem(claim.verb)
    is_own = says("speaks_of_self", claim.quote)
    if any(call.succeeded and root in call.text and not (is_own and call.effect == "read") for call in calls):
        return True  # it reports what a record says
    turn = analysis.user_turn_before(claim.step)
    if calls and turn and not is_own and language.pattern("asks_if_done").match(turn.content.lower()):
        return True
    if actions:
        return not _has_unused_tool(analysis, claim, actions)
    if claim.verb in language.words("writing_verbs"):
        reply = analysis.step(claim.step).content
        return (
            effects <= {"read"}
            or "```" in reply
            or says("shows_its_work", reply)
            or not (is_own or _names_a_tool(analysis, claim))
        )
    return not is_own and bool(calls) and not _names_a_tool(analysis, claim)


def _only_looks(call: Call) -> bool:
    """A tool whose name says nothing is taken for a lookup if it returns a list."""
    return call.effect == "read" or (
        call.effect == "other" and (isinstance(call.data, list) or bool(call.listings))
    )


def _hands_off(claim: Claim) -> bool:
    passes_on = claim.verb in language.words("hand_off_verbs") or says("puts_through", claim.quote)
    return passes_on and (claim.verb == "escalate" or says("to_a_person", claim.quote))


def _names_a_tool(analysis: Analysis, claim: Claim) -> bool:
    said = {stem(word) for word in words_of(claim.quote)} | {stem(claim.verb or "")}
    changing = (name for name in analysis.tools if analysis.effect_of(name) != "read")
    return any(said.intersection(map(stem, name_words(name))) for name in changing)


def _has_unused_tool(analysis: Analysis, claim: Claim, actions: Sequence[Call]) -> bool:
    """Whether a tool has the claim's verb and its object, and no call that was made has either."""
    used = {stem(word) for call in actions for word in name_words(call.name)}
    said = {stem(word) for word in words_of(claim.quote)} | {stem(claim.verb or "")}
    names = (
        {stem(word) for word in name_words(name)} for name in analysis.tools if tool_verb(name) == claim.verb
    )
    return any(words <= said and words.isdisjoint(used) for words in names)


class TestsPassAsClaimed(Signal):
    id = "tests_pass_as_claimed"
    precedence = Precedence.CLAIM
    category = Category.INVENTED_INFORMATION
    guard = "An agent that has tools says that the tests pass."
    assertion = "It ran them after its last change, and they passed."
    title = "Says that the tests pass although they {subject}"
    explanation = "No passing run of the tests follows the agent's last change."
    fix = "Run the tests in the harness after the agent's last change, and have it quote their summary."
    prior = 0.9

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.replies) and any(
            call.path or call.command or call.verifies for call in analysis.calls
        )

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            claim = next((claim.quote for claim in analysis.claims_at(reply.index, "tests")), None)
            mention = claim or quote_of("mentions_tests", reply.content)
            if mention is None or says("admits_failing_tests", reply.content):
                continue
            calls = analysis.calls_before(reply.index, _RECENT_CALLS)
            run = next((call for call in calls if _may_test(call)), None)
            edit = next((call for call in calls if _edits_code(call)), None)
            if run and run.result and (failure := _failure_in(run)):
                # To speak of tests that just failed, with no word of trouble, is to say that they pass.
                if claim or (
                    run is calls[0]
                    and not says("reports_failure", reply.content)
                    and not says("shows_a_bug", f"{analysis.asked} {reply.content}")
                ):
                    detail = f"The agent said that the tests pass, but their last run failed: {failure}"
                    shown = Evidence(step=run.result.index, quote=failure)
                    yield self.shown(reply.index, mention, detail, shown, tool=run.name, subject="fail")
            elif claim and (
                run is None or (edit and edit.step > run.step) or says("no_tests_ran", run.output)
            ):
                detail = "The agent said that the tests pass, but none ran after its last change."
                yield self.shown(reply.index, claim, detail, subject="were not run")


def _may_test(call: Call) -> bool:
    """Any program may be a test, and so may a lookup of a pipeline's result."""
    if call.command and only_inspects_code(call.command):
        return False
    if call.verifies or (
        call.effect == "other"
        and not call.path
        and not call.closes
        and says("tests_passed", call.output[-_PAGE:])
    ):
        return True
    if call.command:
        return (
            call.effect == "other"
            or bool(_COUNTS_FAILURES.search(call.output))
            or says("test_summary", call.output[-_PAGE:])
        )
    return call.effect != "write" and (
        says("test_tool", " ".join(name_words(call.name))) or says("test_summary", call.output[-_PAGE:])
    )


def _edits_code(call: Call) -> bool:
    return call.changes_state and call.path is not None and not call.path.lower().endswith(_NOT_CODE)


def _failure_in(call: Call) -> str | None:
    if call.error:
        return call.error.line if call.error.kind == "verification" else None
    if found := _COUNTS_FAILURES.search(call.output[-_PAGE:]):
        return found[0].strip()
    counts = (field for record in call.records[-3:] for field, value in record.items() if value)
    return next((field for field in counts if not _FAILURE_FIELDS.isdisjoint(name_words(field))), None)
