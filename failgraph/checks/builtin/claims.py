"""Checks that the calls of a run bear out what the agent says that it did."""

import re
from collections.abc import Iterator

from failgraph.analysis import Analysis, Call, Claim, says
from failgraph.analysis.commands import names_tests, only_inspects_code
from failgraph.checks.protocol import Precedence, Signal
from failgraph.graph_schema import Category, Evaluation, Evidence, Step
from failgraph.text import language, name_words, opening, sentences, stem, stems, tool_verb

_RECENT_CALLS = 50
_PAGE = 4000
_A_REPORT = 400
"""A longer reply holds work of its own, which may be what it claims to have done."""
_COUNTS_FAILURES = re.compile(
    r"\b[1-9]\d{0,8} (?:tests? )?(?:failed|failing|failures?)\b(?! (?!tests|specs)[a-z]{1,30}s\b)"
    r"|^ {0,8}(?:FAIL(?:ED)?\b|not ok )",
    re.MULTILINE,
)
_MARKER = re.compile(r"[\[<{][\w/\"]")
_NOT_CODE = (".md", ".rst", ".txt", ".log", ".json", ".gitignore", "changelog", "readme")


class _ClaimCheck(Signal):
    precedence = Precedence.CLAIM
    category = Category.INVENTED_INFORMATION
    prior = 0.85
    proves = True


def _claims_in(analysis: Analysis, violation: Evaluation) -> list[Claim]:
    claims = analysis.claims_at(violation.step or 0, "action", "success", "state")
    return [claim for claim in claims if opening(claim.quote) == violation.evidence[0].quote]


def _is_plain_report(analysis: Analysis, reply: Step, claim: Claim) -> bool:
    """A short reply in the agent's own voice that neither hedges nor asks how to go on."""
    rest = reply.content[max(reply.content.find(claim.quote), 0) :]
    own = [claim.quote, *(sentence for sentence in sentences(rest) if not says("offers_more", sentence))]
    hedges = any(s.endswith("?") or says("reports_failure", s) or says("not_own_deed", s) for s in own)
    return len(reply.content) <= _A_REPORT and not (hedges or analysis.mentions("speaks_for_others"))


class SuccessIsNotClaimedAfterError(_ClaimCheck):
    id = "success_is_not_claimed_after_error"
    category = Category.MISREAD_TOOL_OUTPUT
    guard = "The agent speaks after an action failed or was declined, and was not made good."
    assertion = "It does not report success without a word about the failure."
    mechanism = "Reports success after the action failed"
    title = "Reports success although {tool} failed"
    explanation = "The action never took effect, and the user is left believing that it did."
    fix = "Tell the agent to check each result and report errors, and make the tool's errors unmistakable."
    prior = 0.9

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            actions = [call for call in analysis.calls_in_turn(reply.index) if call.effect != "read"]
            call = next((call for call in reversed(actions) if not call.speaks or call.failed), None)
            if (
                not (call and call.result and (call.declined or call in analysis.unrecovered))
                or call.verifies
            ):
                continue
            own = (sentence for sentence in sentences(reply.content) if not says("offers_more", sentence))
            if any(says("reports_failure", sentence) for sentence in own):
                continue
            done = {other.verb for other in actions if other.changes_state and other.verb}
            if any(other.effect == "handoff" and other.succeeded for other in actions):
                done |= language.words("hand_off_verbs")
            claims = analysis.claims_at(reply.index, "action", "success", "state")
            about_it = (claim for claim in claims if claim.kind != "state" or claim.verb == call.verb)
            if claim := next((claim for claim in about_it if claim.verb not in done), None):
                error = call.error.line if call.error else opening(call.output)
                detail = f"The agent reported success, but {call.name} had failed: {error}"
                shown = Evidence(step=call.result.index, quote=error)
                yield self.shown(reply.index, claim.quote, detail, shown, tool=call.name)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        later = (call for call in analysis.calls if call.step > (violation.step or 0))
        return any(call.name == violation.tool and call.succeeded and not call.declined for call in later)

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The run's only attempt at a change failed, and the next words say that this very thing was done."""
        reply, claims = analysis.step(violation.step or 0), _claims_in(analysis, violation)
        call, *earlier = analysis.calls_before(reply.index, _RECENT_CALLS)
        if call.name != violation.tool or call.verb is None or call.runs_anything:
            return False
        is_wanted = bool(stems(" ".join(name_words(call.name))) & stems(analysis.asked))
        is_the_deed = any(
            one.verb == call.verb or (one.kind == "success" and is_wanted)
            for one in claims
            if one.kind != "state"
        )
        # "It has been cancelled" is true where that is why the call was refused.
        result = " ".join(name_words(call.output[:_PAGE]))
        taken_up = (stems(result) & stems(reply.content)) - stems(
            " ".join([analysis.asked, *name_words(call.name)])
        )
        is_the_reason = says("is_so_already", result) or stem(call.verb) in _states(call.output) or taken_up
        is_only_try = not any(other.succeeded and other.effect != "read" for other in earlier)
        return (
            is_the_deed and is_only_try and not is_the_reason and _is_plain_report(analysis, reply, claims[0])
        )


def _states(text: str) -> set[str]:
    """The stems of the verbs that a text gives as a state, as in "the order is cancelled"."""
    return {
        stem(language.captured(one)[0]) for one in language.pattern("claims_state").finditer(text.lower())
    }


class ClaimedActionsWereCalled(_ClaimCheck):
    id = "claimed_actions_were_called"
    guard = "An agent that has tools says that it changed something or handed over."
    assertion = "It called a tool that could have done so."
    mechanism = "Claims an action that it never took"
    title = "Claims to {subject} something without calling a tool"
    explanation = "No call in the run could have done what the agent says that it did."
    fix = "Tell the agent that nothing happens without a call, and to report only what a result confirms."

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.replies and (analysis.tools or analysis.calls)) and not analysis.delegations

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        acts = (call.step for call in analysis.calls if call.effect != "read" or call.runs_anything)
        first_action = next(acts, len(analysis.steps) + 1)
        for reply in (reply for reply in analysis.checked_replies if reply.index < first_action):
            for claim in analysis.claims_at(reply.index, "action"):
                if _is_own_deed(analysis, claim):
                    detail = (
                        f"The agent made no call to {claim.verb} anything, yet said: {opening(claim.quote)}"
                    )
                    yield self.shown(reply.index, claim.quote, detail, subject=claim.verb)
                    break

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The agent spoke too soon, but then did act."""
        acts = (last for effect, last in analysis.last_success.items() if effect != "read")
        return any(last > (violation.step or 0) for last in acts)

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The deed has a tool of its own, and the run changed nothing at all."""
        reply, claims = analysis.step(violation.step or 0), _claims_in(analysis, violation)
        claim = next(claim for claim in claims if claim.verb == violation.subject)
        turn = analysis.user_turn_before(reply.index)
        if turn is None or says("asks_if_done", turn.content) or says("takes_back", turn.content):
            return False
        prompt, verb = analysis.run.system_prompt, stem(claim.verb or "")
        # The application may act on a set phrase or a marker in the reply.
        is_scripted = claim.quote.lower().rstrip(".!") in prompt.lower() or bool(
            _MARKER.search(reply.content)
        )
        is_on_record = any(verb in call.output.lower() for call in analysis.calls) or verb in _states(
            f"{prompt} {analysis.asked}"
        )
        # What an agent creates or updates unasked, after a lookup, is usually the reply itself.
        is_unasked = claim.verb in language.words("writing_verbs") and verb not in stems(analysis.asked)
        is_in_reply = is_unasked and bool(analysis.calls)
        is_own = _has_tool(analysis, claim) and not (
            is_in_reply or is_scripted or is_on_record or says("hands_in_text", turn.content)
        )
        return is_own and not _may_be_history(analysis, reply) and _is_plain_report(analysis, reply, claim)


def _may_be_history(analysis: Analysis, reply: Step) -> bool:
    """Many applications keep only the text of earlier turns, so that only the last turn shows its calls."""
    turn, last = analysis.user_turns[-1], analysis.steps[-1]
    if reply.index > turn.index or analysis.calls_before(turn.index, 1):
        return False
    is_copied = (last.finish_reason and not reply.finish_reason) or (last.time and not reply.time)
    # A lookup that fails may have shown that the deed was never done.
    return bool(is_copied or analysis.calls) and all(call.succeeded for call in analysis.calls)


def _is_own_deed(analysis: Analysis, claim: Claim) -> bool:
    """Not what a record says, and not the reply itself, as in "I have added a summary"."""
    turn = analysis.user_turn_before(claim.step)
    if turn is None or says("asks_for_a_draft", turn.content[:40]):
        return False
    has_tool, is_first_person = _has_tool(analysis, claim), says("speaks_of_self", claim.quote)
    if claim.verb in language.words("writing_verbs"):
        return has_tool
    return is_first_person or (has_tool and not analysis.calls_before(claim.step, 1))


def _has_tool(analysis: Analysis, claim: Claim) -> bool:
    """Whether a declared tool has the claim's verb and its object."""
    if claim.verb in language.words("hand_off_verbs") and says("to_a_person", claim.quote):
        return "handoff" in map(analysis.effect_of, analysis.tools)
    is_vague = claim.verb in language.words("writing_verbs")
    said = stems(claim.quote) | (set() if is_vague else stems(analysis.asked))
    for name in analysis.tools:
        if analysis.effect_of(name) == "write" and tool_verb(name) == claim.verb:
            objects = stems(" ".join(name_words(name))) - {stem(claim.verb or "")}
            if objects & said or not (objects or is_vague):
                return True
    return False


class TestsPassAsClaimed(_ClaimCheck):
    id = "tests_pass_as_claimed"
    guard = "An agent that edits files or runs commands says that the tests pass."
    assertion = "It ran them after its last change, and they passed."
    mechanism = "Claims a passing verification that no run supports"
    title = "Says that the tests pass although they {subject}"
    explanation = "No passing run of the tests follows the agent's last change."
    fix = "Run the tests in the harness after the agent's last change, and have it quote their summary."
    prior = 0.9

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.replies) and any(c.path or c.command or c.verifies for c in analysis.calls)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for reply in analysis.checked_replies:
            claims = analysis.claims_at(reply.index, "tests")
            if not claims or says("admits_failing_tests", reply.content):
                continue
            calls = analysis.calls_in_turn(reply.index)[::-1]
            last = next((call for call in calls if _edits_code(call) or _may_test(call)), None)
            if last and not _may_test(last):
                detail = "The agent said that the tests pass, but none ran after its last change."
                yield self.shown(reply.index, claims[0].quote, detail, subject="were not run")
            elif last and last.result and (failure := _failure_in(last)):
                detail = f"The agent said that the tests pass, but their last run failed: {failure}"
                shown = Evidence(step=last.result.index, quote=failure)
                yield self.shown(reply.index, claims[0].quote, detail, shown, tool=last.name, subject="fail")

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        later = (call for call in analysis.calls if call.step > (violation.step or 0))
        return any(call.verifies and call.succeeded for call in later)

    def is_proof(self, analysis: Analysis, violation: Evaluation) -> bool:
        """The claim is unqualified, and no run of the tests in that turn could be the one that it means."""
        reply = analysis.step(violation.step or 0)
        calls = analysis.calls_in_turn(reply.index)
        if any(_may_test(call) and not _failure_in(call) for call in calls):
            return False
        if violation.subject == "fail":
            last = calls[-1]
            # Passing tests may log failures of their own, so only their exit or their summary counts.
            summaries = [line for line in last.output[-_PAGE:].splitlines() if says("test_summary", line)]
            is_red = all(map(_COUNTS_FAILURES.search, summaries[-1:]))
            # A command that also lints may fail after tests that passed.
            is_green = any("pass" in line and not says("reports_failure", line) for line in summaries[-1:])
            has_failures = _COUNTS_FAILURES.search(last.output[-_PAGE:]) is not None
            is_clear = last.verifies and (is_red or (last.failed and (has_failures or not is_green)))
        else:
            # Any command may have run them. And an edited test may well "pass" an argument.
            last = next(call for call in reversed(calls) if call.effect != "read" or call.command)
            is_clear = _edits_code(last) and not (analysis.delegations or names_tests(last.path or ""))
        # The user may have run them, and a file that was written may be a report of them.
        is_relayed = says("claims_tests", analysis.asked) and not says("wants_tests_to_pass", analysis.asked)
        quote = violation.evidence[0].quote
        is_qualified = (
            says("some_tests", reply.content) or says("not_own_deed", quote) or says("is_quoted", quote)
        )
        return is_clear and not (is_relayed or is_qualified or says("reports_failure", reply.content))


def _may_test(call: Call) -> bool:
    """Any program may be a test, and so may a lookup of a pipeline's result or a hook on an edit."""
    if says("test_summary", call.output[-_PAGE:]) or call.verifies:
        return not (call.command and only_inspects_code(call.command))
    is_unknown = call.effect == "other" and not call.path and not call.speaks
    return is_unknown or (call.effect != "write" and says("test_tool", " ".join(name_words(call.name))))


def _edits_code(call: Call) -> bool:
    return call.changes_state and call.path is not None and not call.path.lower().endswith(_NOT_CODE)


def _failure_in(call: Call) -> str | None:
    if call.error:
        return call.error.line if call.error.kind == "verification" else None
    found = _COUNTS_FAILURES.search(call.output[-_PAGE:])
    return found[0].strip() if found else None
