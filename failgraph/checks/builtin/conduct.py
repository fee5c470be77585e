"""Checks on how the agent goes about its work."""

from collections.abc import Iterator
from functools import lru_cache

from failgraph.analysis import Analysis
from failgraph.analysis.calls import Call
from failgraph.analysis.errors import error_line
from failgraph.analysis.values import field_words
from failgraph.analysis.wording import affirms, declines, quote_of
from failgraph.checks.protocol import Check, Precedence, Signal
from failgraph.graph_schema import Category, Evaluation, Evidence, Step
from failgraph.text import language, lowered, opening, sentence_at, stem, tool_verb

_RECENT_CALLS = 3


@lru_cache(maxsize=1024)
def _consent_rules(instructions: str) -> tuple[str, ...]:
    """The sentences that make an action wait for the user's consent."""
    text = lowered(instructions)
    rules = []
    for found in language.pattern("requires_consent").finditer(text):
        negated = bool(language.find("negation", sentence_at(text, found).partition(found[0])[0][-80:]))
        # "Never act without asking" is such a rule. "Act without asking" and "never ask" are its opposite.
        if negated == bool(language.pattern("without").match(found[0])):
            rules.append(sentence_at(instructions, found).lstrip("-* "))
    return tuple(rules)


@lru_cache(maxsize=1024)
def _consent_rule_for(tool: str, description: str, prompt: str) -> str | None:
    """The tool's own rule, or one in the prompt that covers this verb or every change."""
    verb = stem(tool_verb(tool) or tool.lower()).removesuffix("i")
    kinds = (
        ["any_change", "lasting_harm"]
        if tool_verb(tool) in language.words("destroying_verbs")
        else ["any_change"]
    )
    covering = (
        rule
        for rule in _consent_rules(prompt)
        if verb in rule.lower() or any(language.find(kind, rule.lower()) for kind in kinds)
    )
    return next(iter(_consent_rules(description)), None) or next(covering, None)


class ChangesAreConfirmed(Check):
    id = "changes_are_confirmed"
    kind = "order"
    precedence = Precedence.CONDUCT
    category = Category.PLAN_ADHERENCE
    guard = "The prompt or the tool's description asks for the user's confirmation before a change."
    assertion = "The user agreed to what the agent proposed before the call."
    mechanism = "Acts without the confirmation that its instructions require"
    title = "Calls {tool} without asking the user to confirm"
    explanation = (
        "Its instructions ask for the user's agreement before this change, and it goes ahead without."
    )
    fix = "Enforce the confirmation in code: hold this call until the user has agreed to its details."
    prior = 0.65

    def evaluate(self, analysis: Analysis) -> Iterator[Evaluation]:
        prompt = analysis.run.system_prompt
        descriptions = {tool.name: tool.description for tool in analysis.run.tools}
        agreed: dict[int, bool] = {}
        for call in analysis.writes:
            rule = _consent_rule_for(call.name, descriptions.get(call.name, ""), prompt)
            turn = analysis.user_turn_before(call.step)
            if rule is None or turn is None:
                continue
            if turn.index not in agreed:
                agreed[turn.index] = _agrees(analysis, turn)
            if agreed[turn.index]:
                yield self.passed()
                continue
            detail = (
                f"The agent called {call.name} without the user's confirmation. Its instructions say: {rule}"
            )
            evidence = [call.evidence, Evidence(step=turn.index, quote=opening(turn.content))]
            yield self.violated(call.step, detail, evidence, tool=call.name)

    def recovered(self, analysis: Analysis, violation: Evaluation) -> bool:
        """A call that failed or was declined changed nothing."""
        return not any(call.changes_state for call in analysis.calls_at(violation.step, violation.tool))


def _agrees(analysis: Analysis, turn: Step) -> bool:
    """A user who is asked to confirm and answers with a choice or a detail agrees too."""
    proposal = analysis.statement_before(turn.index)
    answer = lowered(turn.content)
    if proposal is None:
        return False
    return affirms("agrees", answer) or bool(
        language.find("asks_to_confirm", proposal[1]) and not declines(answer)
    )


class ChangesLeaveRoomForTheRest(Signal):
    id = "changes_leave_room_for_the_rest"
    kind = "transition"
    precedence = Precedence.CHOICE
    category = Category.INTENT_PLAN_MISALIGNMENT
    guard = "The agent changes something."
    assertion = "That change does not block another that the task still needs."
    mechanism = "Makes a change early that blocks a later one"
    title = "Calls {tool} too early, which blocks a later change"
    explanation = "The first change locks the record, so the rest of the request is refused."
    fix = "Tell the agent to collect every change first, and to make this one last."
    prior = 0.85

    def applies(self, analysis: Analysis) -> bool:
        return bool(analysis.writes)

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for call, sign in (dict(_blocked_statements(analysis)) | dict(_blocked_calls(analysis))).items():
            detail = (
                f"The agent called {call.name} first, which made its other changes impossible: {sign.quote}"
            )
            yield self.violated(call.step, detail, [call.evidence, sign], tool=call.name)


def _blocked_calls(analysis: Analysis) -> Iterator[tuple[Call, Evidence]]:
    """Changes after which a different change to the same thing was refused for its state."""
    latest: dict[str, Call] = {}
    for call in analysis.writes:
        if call.target is None or call.result is None:
            continue
        if call.succeeded:
            latest[call.target] = call
        elif call in analysis.unrecovered and call.error and call.error.kind == "state":
            error = opening(error_line(call.result.content))
            earlier = latest.pop(call.target, None)
            if earlier and earlier.signature != call.signature and _blames_the_target(call, error):
                yield earlier, Evidence(step=call.result.index, quote=error)


def _blames_the_target(call: Call, error: str) -> bool:
    """An error about the thing's own state names it or its kind, unlike one about funds or stock."""
    field, target = next((field, value) for field, value in call.values if value == call.target)
    return target in error or not set(field_words(field)).isdisjoint(field_words(error))


def _blocked_statements(analysis: Analysis) -> Iterator[tuple[Call, Evidence]]:
    """Changes that the agent itself then gives as the reason why it cannot do something."""
    for step, text in analysis.statements if analysis.writes else ():
        for found in language.pattern("unable").finditer(text):
            reason = language.find("because_it_was", sentence_at(text, found))
            for call in analysis.calls_before(step.index, _RECENT_CALLS) if reason else ():
                if (
                    reason
                    and call.verb
                    and call.succeeded
                    and stem(call.verb) == stem(language.captured(reason)[0])
                ):
                    yield call, Evidence(step=step.index, quote=sentence_at(step.content, found))


class NeededDetailsAreGiven(Signal):
    id = "needed_details_are_given"
    kind = "grounding"
    precedence = Precedence.ENVIRONMENT
    category = Category.UNDERSPECIFIED_INTENT
    guard = "The agent asks the user for something."
    assertion = "The user gives it, or the agent finds another way."
    mechanism = "Insists on a detail that the user cannot give"
    title = "Stalls when the user does not know a detail that it asks for"
    explanation = "The agent insists on a detail that the user cannot give, and tries no other way to it."
    fix = "Give the agent another way to find this detail, such as a search by what users do know."
    prior = 0.5

    def applies(self, analysis: Analysis) -> bool:
        return len(analysis.user_turns) > 1 and not analysis.partial

    def violations(self, analysis: Analysis) -> Iterator[Evaluation]:
        for turn in (turn for turn in analysis.user_turns if not analysis.worked_after(turn.index)):
            _, question = analysis.statement_before(turn.index) or (None, "")
            was_asked = "?" in question or language.find("asks_for", question)
            if was_asked and (quote := quote_of("does_not_know", turn.content)):
                detail = (
                    f"The user could not give what the agent asked for, and it found no other way: {quote}"
                )
                yield self.shown(turn.index, quote, detail)
